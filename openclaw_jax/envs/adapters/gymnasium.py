"""Gymnasium environments, which step in Python between compiled calls."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Choices, Space
from openclaw_jax.envs.adapters.gymnasium_spaces import ours, stacked
from openclaw_jax.envs.base import Adapter
from openclaw_jax.envs.python_env import Outcome, PythonEnv, Simulators

_NO_LIMIT = 100_000  # steps, after which an environment without a time limit is truncated


class _Source:
    """How to make the environment, and what it declares. It is static, and equal only to itself."""

    __slots__ = "busy", "given", "limit", "masked", "options", "spaces", "vector"

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        gymnasium = require("gymnasium", "gymnasium")
        self.given, self.options, self.busy = given, options, False
        self.vector = isinstance(given, gymnasium.vector.VectorEnv)
        env = given if self.vector else self.make()
        prefix = "single_" * self.vector
        observation, action = (
            getattr(env, f"{prefix}{x}_space") for x in ("observation", "action")
        )
        self.spaces = ours(observation), ours(action, action=True)
        self.limit = getattr(env.spec, "max_episode_steps", None) or _NO_LIMIT
        obs, info = env.reset(seed=0)
        self.masked = isinstance(self.spaces[1], Choices) and (
            _mask(env, obs, info) is not None or _called_masks(env) is not None
        )
        if not self.vector:
            env.close()

    def make(self, limit: int | None = None) -> Any:
        gymnasium, options = require("gymnasium", "gymnasium"), self.options
        if isinstance(self.given, gymnasium.Env):
            return copy.deepcopy(self.given)
        if callable(self.given):
            return self.given(**options)
        try:
            return gymnasium.make(self.given, **{"max_episode_steps": limit} | options)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            raise InputError(f"Gymnasium cannot make {self.given!r}: {error}") from error


class _Key:
    """Compares by the source's identity or name, and by the options' values."""

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        self.parts, self._key = (given, options), (given, value_key(options))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._key == other._key


@functools.lru_cache(16)
def _source(key: _Key) -> _Source:
    """Equal environments share one, and so share their compiled programs."""
    return _Source(*key.parts)


class Gymnasium(PythonEnv, Adapter):
    """A Gymnasium environment. Its state is not saved, so a resumed run starts new episodes.

    An action mask is read from `info["action_mask"]`, from that key of the observation, or from
    a method `action_masks()`.

    Args:
        source: A registered id; a function that makes an environment; an environment, which is
            copied; or a vector environment in any auto-reset mode, which is used as it is.
        max_steps: The time limit. By default the environment's own, or else 100,000. One that
            is already wrapped in a limit can only be cut shorter, and a vector one not at all.
        options: For `gymnasium.make`, or for the function.
    """

    library = "gymnasium"

    def __init__(self, source: Any, *, max_steps: int | None = None, **options: Any) -> None:
        self.source = source
        self._made = _source(_Key(source, options))
        vars(self).update(options)
        limit = self._made.limit if max_steps is None else max_steps
        self.max_steps = whole_number("max_steps", limit, example=1000)
        if self._made.vector and self.max_steps != self._made.limit:
            raise InputError("A vector environment keeps its own time limit. Leave max_steps out.")

    @property
    def observation_space(self) -> Any:
        return self._made.spaces[0]

    @property
    def action_space(self) -> Any:  # type: ignore[override]
        return self._made.spaces[1]

    @property
    def masked(self) -> bool:  # type: ignore[override]
        return self._made.masked

    def batch_for(self, wanted: int) -> int:
        return self.source.num_envs if self._made.vector else wanted

    def open(self, count: int, seed: int) -> Simulators:
        seeds = np.random.SeedSequence(seed).generate_state(count).tolist()
        if self._made.vector:
            return _Vector(self._made, seeds)
        return _Singles(self._made, self.max_steps, seeds)


def _mask(env: Any, obs: Any, info: Mapping[str, Any]) -> Any:
    for holder in (info, obs):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return holder["action_mask"]
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


def _called_masks(env: Any) -> Any:
    """Each environment's `action_masks()`, if a vector environment's have that method."""
    inner = env.unwrapped
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks")):
        return inner.call("action_masks")
    return None


def _flat(mask: Any, space: Space) -> np.ndarray:
    """One environment's mask. At the end of an episode it may give none."""
    assert isinstance(space, Choices)
    if mask is None:
        return np.ones(sum(space.sizes), bool)
    flat = np.concatenate(mask if isinstance(mask, tuple) else [mask], axis=None).astype(bool)
    if len(flat) != sum(space.sizes):
        raise InputError(
            f"An action mask for {space} has {sum(space.sizes)} entries, got {len(flat)}."
        )
    return flat


def _for_env(action: np.ndarray, space: Any) -> np.ndarray:
    return action.astype(space.dtype).reshape(len(action), *space.shape)


class _Singles:
    """Environments stepped one after another, and reset here."""

    def __init__(self, source: _Source, limit: int, seeds: list[int]) -> None:
        self._source, self._limit, self._lengths = source, limit, np.zeros(len(seeds), int)
        self._envs = [source.make(limit) for _ in seeds]
        self._now = [
            self._seen(e, *e.reset(seed=s)) for e, s in zip(self._envs, seeds, strict=True)
        ]
        self._view = self._batch(self._now)

    def _seen(self, env: Any, obs: Any, info: Mapping[str, Any]) -> tuple[Any, Any]:
        return obs, _flat(
            _mask(env, obs, info), self._source.spaces[1]
        ) if self._source.masked else None

    def _batch(self, seen: list[tuple[Any, Any]]) -> tuple[PyTree, np.ndarray | None]:
        obs, masks = zip(*seen, strict=True)
        return stacked(self._source.spaces[0], obs), np.array(
            masks
        ) if self._source.masked else None

    def look(self) -> tuple[PyTree, np.ndarray | None]:
        return self._view

    def step(self, action: np.ndarray) -> Outcome:
        actions = _for_env(action, self._envs[0].action_space)
        results = [env.step(one) for env, one in zip(self._envs, actions, strict=True)]
        self._now = [self._seen(e, x[0], x[4]) for e, x in zip(self._envs, results, strict=True)]
        _, reward, terminated, truncated, _ = zip(*results, strict=True)
        self._lengths += 1
        obs, mask = self._view = self._batch(self._now)
        late = np.array(truncated, bool) | (self._lengths >= self._limit)
        outcome = Outcome(
            np.array(reward, np.float32).ravel(), obs, np.array(terminated, bool), late, mask
        )
        if len(ended := np.flatnonzero(outcome.terminated | late)):
            self._lengths[ended] = 0
            for i in ended:
                self._now[i] = self._seen(self._envs[i], *self._envs[i].reset())
            self._view = self._batch(self._now)
        return outcome

    def close(self) -> None:
        for env in self._envs:
            env.close()


class _Vector:
    """A user's vector environment. Unless it resets within the step, it is told to at once."""

    def __init__(self, source: _Source, seeds: list[int]) -> None:
        self._source, self._env = source, source.given
        self._tools = require("gymnasium", "gymnasium").vector
        mode = self._env.metadata.get("autoreset_mode", self._tools.AutoresetMode.NEXT_STEP)
        self._same_step = self._tools.AutoresetMode(mode) is self._tools.AutoresetMode.SAME_STEP
        resettable = self._tools.SyncVectorEnv, self._tools.AsyncVectorEnv
        if len(seeds) != self._env.num_envs:
            raise InputError(
                f"The vector environment has {self._env.num_envs} environments, and the agent "
                f"{len(seeds)}. Try num_envs={self._env.num_envs}."
            )
        if mode == self._tools.AutoresetMode.NEXT_STEP and not isinstance(
            self._env.unwrapped, resettable
        ):
            raise InputError(
                f"{type(self._env.unwrapped).__name__} cannot reset single environments, so it "
                "would spend steps on resets. Try make_vec(..., vectorization_mode='sync')."
            )
        if source.busy:
            raise InputError(
                "The vector environment is in use. To evaluate in training, give an id."
            )
        self._now, source.busy = self._seen(*self._env.reset(seed=seeds[0])), True

    def _seen(self, obs: Any, info: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        each = list(self._tools.utils.iterate(self._env.observation_space, copy.deepcopy(obs)))
        if (
            self._source.masked
            and "action_mask" not in info
            and (masks := _called_masks(self._env))
        ):
            info = {"action_mask": masks}
        return [(one, self._lane_mask(one, info, i)) for i, one in enumerate(each)]

    def _lane_mask(self, obs: Any, info: Mapping[str, Any], lane: int) -> np.ndarray | None:
        if not self._source.masked:
            return None
        given = "action_mask" in info and info.get("_action_mask", [True] * (lane + 1))[lane]
        mask = info["action_mask"][lane] if given else _mask(None, obs, {})
        return _flat(mask, self._source.spaces[1])

    _batch = _Singles._batch

    def look(self) -> tuple[PyTree, np.ndarray | None]:
        return self._batch(self._now)  # type: ignore[misc]

    def step(self, action: np.ndarray) -> Outcome:
        obs, reward, *ends, info = self._env.step(_for_env(action, self._env.single_action_space))
        self._now = self._seen(obs, info)
        terminated, truncated = np.array(ends, bool)
        last, ended = list(self._now), terminated | truncated
        if ended.any() and not self._same_step:
            fresh = self._seen(*self._env.reset(options={"reset_mask": ended}))
        for i in np.flatnonzero(ended).tolist():
            if self._same_step:
                final = info["final_obs"][i]
                last[i] = final, self._lane_mask(final, info.get("final_info", {}), i)
            else:
                self._now[i] = fresh[i]
        obs, mask = self._batch(last)  # type: ignore[misc]
        return Outcome(np.array(reward, np.float32), obs, terminated, truncated, mask)

    def close(self) -> None:
        self._source.busy = False
