"""MuJoCo Playground environments, inside the compiled program."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs.adapters.suite import Step, Suite, raw_key, typed_like


class Playground(Suite):
    """A MuJoCo Playground task. Every episode has a starting state of its own.

    Options are entries of the task's configuration, and the physics is `impl="jax"` unless you
    choose another. With `PPO(actor_obs=("state",))`, only the critic sees "privileged_state".
    `last_info` and `summed_info` take keys of the state's `metrics` and `info`.
    """

    library = "playground"
    costly_reset = True

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("mujoco_playground", "playground").registry.ALL_ENVS)

    def _make(self, name: str, **options: Any) -> Any:
        registry = require("mujoco_playground", "playground").registry
        config = registry.get_default_config(name)
        for option in options.keys() - set(config):
            raise unknown(f"setting of {name}:", option, config)
        physics = {"impl": "jax"} if "impl" in config else {}
        return registry.load(name, config, physics | options)

    def _check(self, inner: Any) -> None:
        if getattr(inner, "unwrapped", None) is not inner:
            raise InputError("Pass a Playground environment without wrappers, or its name.")

    @property
    def _repeats(self) -> int:
        return int(self._inner._config.get("action_repeat", 1))  # Playground has no public field

    def _own_limit(self) -> int:
        return ceil_div(self._inner._config.get("episode_length", 1000), self._repeats)

    @property
    def action_space(self) -> Box:
        return Box(-1.0, 1.0, (self._inner.action_size,))

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        state = self._inner.reset(raw_key(key))
        return state, state.obs

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        def once(before: Any, _: None) -> tuple[Any, jax.Array]:
            after = typed_like(self._inner.step(jax.tree.map(lambda x: x, before), action), before)
            return after, after.reward

        if self._repeats == 1:
            after = self._inner.step(state, action)
            reward = after.reward
        else:
            after, rewards = jax.lax.scan(once, state, length=self._repeats)
            reward = rewards.sum()
        terminated = jnp.asarray(after.done) > 0
        return Step(after, after.obs, reward, terminated, after.info | after.metrics)
