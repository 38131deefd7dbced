"""Stepping a vector environment in any auto-reset mode, without losing final observations."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action
from openclaw_jax.envs.adapters import gymnasium_harness as harness
from openclaw_jax.envs.adapters.gymnasium_harness import MASK, OWN_RETURN, PLAYS_ON
from openclaw_jax.envs.adapters.gymnasium_layers import Patches, SubEnvs, layers
from openclaw_jax.envs.adapters.gymnasium_randomness import Randomness
from openclaw_jax.envs.adapters.gymnasium_simulators import Harnessed, Seen, column
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form
from openclaw_jax.envs.python_env import Outcome


def info_of(infos: Any, index: int) -> Mapping[str, Any]:
    """One environment's `info`, from a list of them or from a dict of arrays."""
    if not isinstance(infos, Mapping):
        return infos[index] or {}
    own = {}
    for name, values in infos.items():
        is_flag = str(name).startswith("_") and name[1:] in infos  # where that entry is present
        if is_flag or (f"_{name}" in infos and not infos[f"_{name}"][index]):
            continue
        if isinstance(values, Mapping):
            own[name] = info_of(values, index)
        else:
            is_column = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[name] = values[index] if is_column and len(values) > index else values
    return own


def _same(first: Any, second: Any) -> bool:
    first, second = jax.tree.leaves(first), jax.tree.leaves(second)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


class _Tap:
    """Listens to the vector environment under all wrappers, and takes the harnesses' entries."""

    def __init__(self, env: Any, patches: Patches, keeps_finals: bool) -> None:
        base = layers(env)[0]
        self._step, self._count, self._keeps_finals = base.step, base.num_envs, keeps_finals
        self.clear()
        patches.set(base, "step", self.step)

    def clear(self) -> None:
        self.reward = np.zeros(self._count)
        self.heard: dict[str, np.ndarray] = {OWN_RETURN: np.full(self._count, np.nan)}
        self.heard[PLAYS_ON] = np.zeros(self._count, bool)
        self.finals: Any = None

    def step(self, actions: Any) -> Any:
        obs, reward, _, _, infos = result = self._step(actions)
        self.reward += column(reward, float, "reward")
        if not isinstance(infos, dict):
            return result
        for info in (infos, infos.get("final_info")):
            for name, heard in self.heard.items():
                if isinstance(info, dict) and name in info:
                    np.copyto(heard, info.pop(name), where=info.pop(f"_{name}"))
        if self._keeps_finals and "final_obs" in infos:
            finals = list(infos["final_obs"])
            self.finals = copy.deepcopy(obs), finals, copy.deepcopy(finals)
        return result


class Vector(Harnessed):
    """A vector environment, which resets its environments in its own way."""

    def take(self, envs: list[Any]) -> None:
        [env] = envs
        self._env, self._tools, stack = env, require("gymnasium", "gymnasium").vector, layers(env)
        if Patches.on(env) is not None:
            raise InputError(
                "This vector environment is already being played in. A function that makes one "
                "must give a new one at each call."
            )
        # Gymnasium's own vector environments write their mode into metadata that instances share.
        declared = env.metadata.get("autoreset_mode", "NextStep")
        self._mode = self._tools.AutoresetMode(getattr(stack[0], "autoreset_mode", declared)).name
        self._sub_envs, self._masks = SubEnvs.of(env), harness.method_of(env, "action_masks")
        self._levels, self._randomness = [self._sub_envs, SubEnvs(envs)], Randomness(stack)
        self.closing.callback(self._randomness.restore)
        patches = Patches(env, self)
        self.closing.callback(patches.undo)
        self._tap = _Tap(env, patches, self._mode == "SAME_STEP" and len(stack) > 1)
        self.closing.callback(self._release_sub_envs)
        self._sub_envs.each(harness.put_on, self._rules)
        if self._rules.is_chosen and "max_episode_steps" in vars(stack[0]):
            patches.set(stack[0], "max_episode_steps", self._rules.limit)

    def _release_sub_envs(self) -> None:
        with contextlib.suppress(Exception):  # the workers have ended, which is reported already
            self._sub_envs.each(harness.take_off)

    def restart(self, seeds: np.ndarray) -> None:
        self._randomness.seed(int(seeds[0]))
        self._reset_all(seed=seeds.tolist() if self._sub_envs else int(seeds[0] >> 1))
        base = layers(self._env)[0]
        if self._sub_envs and not getattr(base, "shared_memory", True):
            # Such workers would reset once more, if their last episode had just ended.
            self._sub_envs.each(harness.stand_still)
            base.step(base.action_space.sample())

    def render(self) -> np.ndarray | None:
        is_reset = self._mode == "SAME_STEP" and self._ended[0]
        return None if is_reset else self._picture(self._env)[0]

    def _reset_all(self, **options: Any) -> None:
        self._now = self._all_seen(*self._env.reset(**options))
        self._ended, self._lengths = np.zeros(len(self._now), bool), np.zeros(len(self._now), int)

    def _all_seen(self, obs: Any, infos: Any) -> list[Seen]:
        each = list(self._tools.utils.iterate(self._env.observation_space, copy.deepcopy(obs)))
        if not self._rules.masked:
            return [(one, None) for one in each]
        if isinstance(infos, Mapping):
            infos = {name: infos[name] for name in (MASK, f"_{MASK}") if name in infos}
        masks = [harness.mask_in(info_of(infos, i), one) for i, one in enumerate(each)]
        if self._masks is not None and all(mask is None for mask in masks):
            masks = self._masks()
        return list(map(self._seen, each, masks))

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        self._tap.clear()
        actions = in_their_form(self._env.single_action_space, action)
        obs, reward, terminated, truncated, infos = self._env.step(actions)
        terminated = column(terminated, bool, "terminated")
        truncated = column(truncated, bool, "truncated")
        resetting = self._ended & (self._mode == "NEXT_STEP")
        self._now, self._ended = self._all_seen(obs, infos), terminated | truncated
        last, finals = list(self._now), {}
        for i in np.flatnonzero(self._ended).tolist() if self._mode == "SAME_STEP" else ():
            info = info_of(infos, i)
            final, finals[i] = info["final_obs"], info.get("final_info", {})
            last[i] = self._seen(final, harness.mask_in(finals[i], final))
            if not terminated[i]:
                self._check_final(obs, final, i)
        self._lengths += ~resetting
        overdue = ~self._ended & (self._lengths >= self._rules.limit)
        abandoned = self._reset_where_needed(overdue, resetting)
        seen, masks = self._batch(last)
        outcome = Outcome(
            column(reward, np.float32, "reward"),
            seen,
            terminated,
            truncated | overdue | abandoned,
            masks,
            resetting,
            own_reward=self._tap.reward,
            own_return=self._tap.heard[OWN_RETURN],
            plays_on=self._tap.heard[PLAYS_ON],
            abandoned=abandoned,
        )
        return self._with_info(outcome, lambda i: finals[i] if i in finals else info_of(infos, i))

    def _reset_where_needed(self, overdue: np.ndarray, resetting: np.ndarray) -> np.ndarray:
        """Start the episodes that the vector will not. Returns which others that has cut off."""
        ended = self._ended | overdue
        self._lengths[ended] = 0
        if self._mode == "DISABLED" and ended.any():
            fresh = self._all_seen(*self._env.reset(options={"reset_mask": ended.copy()}))
            self._now = [fresh[i] if x else self._now[i] for i, x in enumerate(ended)]
        elif overdue.any():  # one that resets by itself need not be able to reset only some
            self._reset_all()
            return ~ended & ~resetting
        return np.zeros_like(ended)

    def _check_final(self, obs: Any, final: Any, index: int) -> None:
        if self._tap.finals is None:
            return
        inner_obs, finals, copies = self._tap.finals
        if final is finals[index] and _same(final, copies[index]) and not _same(obs, inner_obs):
            raise InputError(
                f"A wrapper of {self._env} changes observations, but not info['final_obs'], so "
                "an episode's last one is wrong. Change that too, or use autoreset_mode='NextStep'."
            )
