"""Stepping Gymnasium's environments, singly or as a vector, without losing final observations."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spaces import Space
from openclaw_jax.core.spec import Spec, flat_mask
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, stacked
from openclaw_jax.envs.adapters.info import LogsInfo, numbers_in
from openclaw_jax.envs.python_env import Outcome

Seen = tuple[Any, np.ndarray | None]  # one environment's observation and flat mask


def mask_of(env: Any, obs: Any, info: Any) -> Any:
    """The action mask, from wherever an environment keeps it; or None."""
    for holder in (info, obs):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return holder["action_mask"]
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


def called_masks(env: Any) -> Any:
    """Each environment's `action_masks()`, if all in a vector environment have that method."""
    inner = env.unwrapped
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks")):
        return inner.call("action_masks")
    return None


def _seen(spec: Spec, obs: Any, mask: Any) -> Seen:
    """An observation with its flat mask. A missing mask, as at an episode's end, allows all."""
    if not spec.masked or mask is None:
        return obs, np.ones(spec.mask_size, bool) if spec.masked else None
    if isinstance(spec.action_space, Space):
        mask = np.concatenate(mask if isinstance(mask, tuple | list) else [mask], axis=None) != 0
    return obs, flat_mask(spec.action_space, mask, np)


def _batch(spec: Spec, seen: Sequence[Seen]) -> tuple[Obs, np.ndarray | None]:
    obs, masks = zip(*seen, strict=True)
    return stacked(spec.observation_space, obs), np.array(masks) if spec.masked else None


def _column(values: Any, dtype: type, name: str) -> np.ndarray:
    """One number from each environment, which may have wrapped it in an array."""
    try:
        return np.array([np.asarray(x, dtype).item() for x in values], dtype)
    except (TypeError, ValueError):
        raise InputError(f"The environment's {name} must be one number, got {values!r}.") from None


class _InfoReader:
    """Reads the logged numbers. An environment may give one in only some of its steps."""

    def __init__(self, logged: LogsInfo) -> None:
        self._logged, self._is_checked = logged, False
        self._met: dict[str, Any] = {}

    def added_to(self, outcome: Outcome, info_of: Callable[[int], Mapping[str, Any]]) -> Outcome:
        if not (names := self._logged.info_names):
            return outcome
        each = [numbers_in(info_of(i)) for i in range(len(outcome.reward))]
        if not self._is_checked:
            self._met |= {name: x for numbers in each for name, x in numbers.items()}
            if (outcome.terminated | outcome.truncated).any():
                self._is_checked = True
                for name in set(names) - self._met.keys():
                    warnings.warn(str(unknown("number in info:", name, self._met)), stacklevel=2)
        means = {name: np.array([np.mean(x.get(name, 0)) for x in each]) for name in names}
        return outcome._replace(info=means)


class Singles:
    """Environments stepped one after another, and reset here.

    Args:
        busy: Given if the first environment is the user's own instance. The list holds that
            instance until `close`, to mark it as in use. The instance itself is never closed.
    """

    def __init__(
        self,
        envs: list[Any],
        spec: Spec,
        limit: int,
        seeds: list[int],
        busy: list[Any] | None,
        logged: LogsInfo,
    ) -> None:
        self._info = _InfoReader(logged)
        self._envs, self._spec, self._limit, self._busy = envs, spec, limit, busy
        self._lengths = np.zeros(len(envs), int)
        starts = zip(envs, seeds, strict=True)
        self._view = _batch(spec, [self._seen(env, *env.reset(seed=seed)) for env, seed in starts])
        if busy is not None:
            busy.append(envs[0])

    def _seen(self, env: Any, obs: Any, info: Any) -> Seen:
        return _seen(self._spec, obs, mask_of(env, obs, info) if self._spec.masked else None)

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._view

    def step(self, action: Action) -> Outcome:
        space = self._envs[0].action_space
        results = [env.step(in_their_form(space, action, i)) for i, env in enumerate(self._envs)]
        seen = [self._seen(env, x[0], x[4]) for env, x in zip(self._envs, results, strict=True)]
        _, reward, terminated, truncated, infos = zip(*results, strict=True)
        self._lengths += 1
        obs, mask = self._view = _batch(self._spec, seen)
        outcome = Outcome(
            _column(reward, np.float32, "reward"),
            obs,
            _column(terminated, bool, "terminated"),
            _column(truncated, bool, "truncated") | (self._lengths >= self._limit),
            mask,
        )
        outcome = self._info.added_to(outcome, lambda i: infos[i])
        if len(ended := np.flatnonzero(outcome.terminated | outcome.truncated)):
            self._lengths[ended] = 0
            for i in ended:
                seen[i] = self._seen(self._envs[i], *self._envs[i].reset())
            self._view = _batch(self._spec, seen)
        return outcome

    def close(self) -> None:
        for env in self._envs if self._busy is None else self._envs[1:]:
            env.close()
        if self._busy is not None:
            self._busy.clear()


class Vector:
    """A user's vector environment, which resets its environments in its own way.

    Args:
        busy: A list that holds `env` until `close`, to mark it as in use. `env` is never closed.
    """

    def __init__(
        self, env: Any, spec: Spec, seeds: list[int], busy: list[Any], logged: LogsInfo
    ) -> None:
        self._info = _InfoReader(logged)
        self._env, self._spec, self._busy = env, spec, busy
        self._tools = require("gymnasium", "gymnasium").vector
        # Gymnasium's own vector environments write their mode into metadata that instances share.
        declared = env.metadata.get("autoreset_mode", "NextStep")
        mode = getattr(env.unwrapped, "autoreset_mode", declared)
        self._mode = self._tools.AutoresetMode(mode).name
        if len(seeds) != env.num_envs:
            raise InputError(
                f"The vector environment has {env.num_envs} environments, and the agent "
                f"{len(seeds)}. Try num_envs={env.num_envs}."
            )
        self._now, self._ended = self._seen(*env.reset(seed=seeds[0])), np.zeros(len(seeds), bool)
        busy.append(env)

    def _seen(self, obs: Any, info: Mapping[str, Any]) -> list[Seen]:
        each = self._tools.utils.iterate(self._env.observation_space, copy.deepcopy(obs))
        if self._spec.masked and "action_mask" not in info and (masks := called_masks(self._env)):
            info = {"action_mask": masks}
        return [self._one(one, info, i) for i, one in enumerate(each)]

    def _one(self, obs: Any, info: Mapping[str, Any], index: int) -> Seen:
        if "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][index]):
            masks = info["action_mask"]
            if isinstance(masks, Mapping):  # one per part, and Gymnasium's `_NAME` presence flags
                mask = {name: x[index] for name, x in masks.items() if not name.startswith("_")}
                return _seen(self._spec, obs, mask)
            return _seen(self._spec, obs, masks[index])
        return _seen(self._spec, obs, mask_of(None, obs, {}))

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return _batch(self._spec, self._now)

    def step(self, action: Action) -> Outcome:
        actions = in_their_form(self._env.single_action_space, action)
        obs, reward, terminated, truncated, info = self._env.step(actions)
        terminated = _column(terminated, bool, "terminated")
        truncated = _column(truncated, bool, "truncated")
        self._now = self._seen(obs, info)
        last, resetting = list(self._now), self._ended if self._mode == "NEXT_STEP" else None
        self._ended = terminated | truncated
        if self._mode == "DISABLED" and self._ended.any():
            fresh = self._seen(*self._env.reset(options={"reset_mask": self._ended.copy()}))
            self._now = [
                new if x else old for x, new, old in zip(self._ended, fresh, last, strict=True)
            ]
        if self._mode == "SAME_STEP":
            for i in np.flatnonzero(self._ended).tolist():
                last[i] = self._one(info["final_obs"][i], info.get("final_info", {}), i)
        obs, mask = _batch(self._spec, last)
        reward = _column(reward, np.float32, "reward")

        def info_of(i: int) -> dict[str, Any]:
            has_final = self._mode == "SAME_STEP" and self._ended[i]
            whole = info.get("final_info", {}) if has_final else info
            return {name: x[i] for name, x in numbers_in(whole).items()}

        outcome = Outcome(reward, obs, terminated, truncated, mask, resetting)
        return self._info.added_to(outcome, info_of)

    def close(self) -> None:
        self._busy.clear()
