"""Our environments as Gymnasium's."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from openclaw_jax.core import fingerprint, registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import Choices, Space
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.adapters.gymnasium_spaces import theirs
from openclaw_jax.envs.base import Env, call_hook, declarations, with_changes
from openclaw_jax.envs.check import RandomPolicy, check_types
from openclaw_jax.envs.multi_agent import check_single_agent


def _reset(env: Env, hook_seed: jax.Array, seed: jax.Array) -> tuple[Env, vectorized.Episodes]:
    policy = RandomPolicy(Spec(env.observation_space, env.action_space))
    env = with_changes(env, call_hook(env, jax.random.key(hook_seed), jax.numpy.int32(0), policy))
    return env, vectorized.start(env, jax.random.key(seed)[None])


def _step(env: Env, seed: jax.Array, episodes: vectorized.Episodes, action: Action) -> Any:
    action = jax.tree.map(lambda x: x[None], action)
    episodes, step = vectorized.step(env, jax.random.key(seed)[None], episodes, action)
    results = vectorized.results(env, episodes)
    return episodes, (step.reward, step.terminated, step.truncated, results)


@functools.lru_cache(16)
def _compiled(key: Hashable) -> tuple[Any, Any]:
    """Jitted `reset` and `step` for the code that `key` identifies. Edited code gets new ones."""
    return jax.jit(lambda *args: _reset(*args)), jax.jit(lambda *args: _step(*args))


def _checked_action(space: Space, action: Any) -> np.ndarray:
    fits = np.shape(action) == space.shape and np.isfinite(action).all()
    if not fits or (isinstance(space, Choices) and not space.contains(action)):
        raise InputError(f"The action {action!r} is not in {space}.")
    return np.asarray(action, space.dtype)


def to_gymnasium(env: Env | str) -> Any:
    """An environment, or a built-in one's name, as a `gymnasium.Env`.

    `info` holds any `action_mask`, which `action_masks()` gives too, and at an episode's end its
    metrics. `own_return()` is the return so far without any reward wrappers. A `between_iterations`
    hook is called anew before each episode, as at iteration 0.
    """
    gymnasium = require("gymnasium", "gymnasium")
    source: Env = registry.make_env(env) if isinstance(env, str) else env
    traced = check_types(source)
    check_single_agent(source, "Gymnasium")
    reset, step = _compiled((traced and fingerprint.trace_key(traced), declarations(source)))
    on_device = jax.device_put(source)

    class OpenClawEnv(gymnasium.Env):  # type: ignore[name-defined]
        def __init__(self) -> None:
            self.observation_space = theirs(source.observation_space)
            self.action_space = theirs(source.action_space)
            self._episodes: Any = None
            self._return = 0.0

        def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PyTree, dict]:
            super().reset(seed=seed)
            self._env, self._episodes = reset(on_device, self._seed(), self._seed())
            self._return = 0.0
            return self._seen()

        def step(self, action: Any) -> tuple[PyTree, float, bool, bool, dict]:
            self._check_was_reset()
            action = jax.tree.map(_checked_action, source.action_space, action)
            self._episodes, outcome = step(self._env, self._seed(), self._episodes, action)
            reward, terminated, truncated, metrics = jax.tree.map(lambda x: x.item(), outcome)
            self._return = metrics["return"]
            obs, info = self._seen()
            info |= metrics if terminated or truncated else {}
            return obs, reward, terminated, truncated, info

        def action_masks(self) -> np.ndarray | None:
            self._check_was_reset()
            mask = self._episodes.action_mask
            return None if mask is None else np.array(mask)[0]

        def own_return(self) -> float:
            return self._return

        def _check_was_reset(self) -> None:
            if self._episodes is None:
                raise gymnasium.error.ResetNeeded("Call reset first.")

        def _seed(self) -> np.uint32:
            return self.np_random.integers(2**32, dtype=np.uint32)

        def _seen(self) -> tuple[PyTree, dict]:
            def element(space: Any, x: jax.Array) -> Any:
                one = np.array(x, np.int64 if isinstance(space, Choices) else None)
                return one[0] if isinstance(space, Choices) else one[0, ...]

            mask = self.action_masks()
            obs = jax.tree.map(element, source.observation_space, self._episodes.obs)
            return obs, {} if mask is None else {"action_mask": mask.astype(np.int8)}

    if (source.score, source.score_direction) != (Env.score, Env.score_direction):
        OpenClawEnv.score, OpenClawEnv.score_direction = source.score, source.score_direction
    return OpenClawEnv()
