"""Stepping Gymnasium's single environments, and what its vector environments have in common."""

import contextlib
import difflib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.pytree import Action, Obs
from openclaw_jax.core.spaces import Space
from openclaw_jax.core.spec import Spec, flat_mask
from openclaw_jax.envs.adapters import gymnasium_statistics as statistics
from openclaw_jax.envs.adapters.gymnasium_harness import (
    OWN_RETURN,
    PLAYS_ON,
    Harness,
    Rules,
    mask_in,
)
from openclaw_jax.envs.adapters.gymnasium_layers import SubEnvs
from openclaw_jax.envs.adapters.gymnasium_spaces import in_their_form, stacked
from openclaw_jax.envs.adapters.info import numbers_in
from openclaw_jax.envs.python_env import FirstEpisodes, Outcome, Simulators, Statistics

Seen = tuple[Any, np.ndarray | None]  # one environment's observation and flat mask


def column(values: Any, dtype: type, name: str) -> np.ndarray:
    """One number from each environment, which may have wrapped it in an array."""
    with contextlib.suppress(TypeError, ValueError):
        return np.array(values, dtype).reshape(len(values))
    try:  # only some are wrapped
        return np.array([np.asarray(x, dtype).item() for x in values], dtype)
    except (TypeError, ValueError):
        raise InputError(f"The environment's {name} must be one number, got {values!r}.") from None


class Harnessed(Simulators):
    """Gymnasium's environments while the library plays in them.

    Attributes:
        closing: What `close` undoes.
        statistics: Those of the wrappers, as they were last handed out.
        found_mask: Whether an environment has given an action mask.
    """

    def __init__(self, spec: Spec, rules: Rules, logged: Sequence[str]) -> None:
        self.closing = contextlib.ExitStack()
        self._spec, self._rules, self._logged = spec, rules, logged
        self._met: dict[str, Any] | None = {}  # the numbers in `info`, until an episode has ended
        self._levels: list[SubEnvs] = []  # single environments; then any vector that holds them
        self.statistics: Statistics = {}
        self._now: list[Seen] = []
        self.found_mask = False

    def take(self, envs: list[Any]) -> None:
        """Play in these until `close`: single environments, or one vector environment."""
        raise NotImplementedError

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._batch(self._now)

    def close(self) -> None:
        self.closing.close()

    def _picture(self, env: Any) -> Any:
        if env.render_mode != "rgb_array":
            raise InputError(
                f"{type(env.unwrapped).__name__} has render_mode={env.render_mode!r}, so it gives "
                "no pictures. Make it with render_mode='rgb_array', and pass that to replay as env."
            )
        return env.render()

    def _seen(self, obs: Any, mask: Any) -> Seen:
        """An observation with its flat mask. A missing mask, as at an episode's end, allows all."""
        spec = self._spec
        self.found_mask |= mask is not None and self._rules.masked
        if not spec.masked or mask is None:
            return obs, np.ones(spec.mask_size, bool) if spec.masked else None
        if isinstance(spec.action_space, Space):
            parts = mask if isinstance(mask, tuple | list) else [mask]
            mask = np.concatenate(parts, axis=None) != 0
        return obs, flat_mask(spec.action_space, mask, np)

    def _batch(self, seen: Sequence[Seen]) -> tuple[Obs, np.ndarray | None]:
        obs, masks = zip(*seen, strict=True)
        space = self._spec.observation_space
        return stacked(space, obs), np.array(masks) if self._spec.masked else None

    def _with_info(self, outcome: Outcome, info_of: Callable[[int], Mapping[str, Any]]) -> Outcome:
        """Add the logged numbers. An environment may give one in only some of its steps."""
        if not self._logged:
            return outcome
        each = [numbers_in(info_of(i)) for i in range(len(outcome.reward))]
        if self._met is not None:
            self._met |= {name: x for numbers in each for name, x in numbers.items()}
            if (outcome.terminated | outcome.truncated).any():
                self._check_logged([x for x in self._met if x not in (OWN_RETURN, PLAYS_ON)])
                self._met = None
        means = {k: np.array([np.mean(x.get(k, 0)) for x in each]) for k in self._logged}
        return outcome._replace(info=means)

    def _check_logged(self, met: list[str]) -> None:
        """Refuse a misspelt name. Any other may yet appear, as a flag for success does."""
        for name in set(self._logged) - set(met):
            error = unknown("number in info:", name, met)
            if difflib.get_close_matches(name, set(met) - set(self._logged), cutoff=0.75):
                raise error
            warnings.warn(f"{error} It counts as 0 until it appears.", stacklevel=2)

    def read_statistics(self) -> dict[str, list[statistics.Reading]]:
        """By name, from the innermost: every environment's reading of each running statistic."""
        found: list[list[statistics.Reading]] = []
        self._counts = []
        for level in self._levels:
            each = level.each(statistics.read)
            if len({tuple(x.attribute for x in readings) for readings in each}) > 1:
                raise InputError(
                    "These environments differ in their normalising wrappers, and one policy is "
                    "to act in all. Give each the same NormalizeObservation and NormalizeReward."
                )
            found += map(list, zip(*each, strict=True))
            self._counts.append(len(each[0]) if each else 0)
        return dict(zip(statistics.names_for([x[0].attribute for x in found]), found, strict=True))

    def use_statistics(self, given: Statistics) -> None:
        """Start from these. Where none is given, the first environment's own counts for all."""
        readings = self.read_statistics()
        self.statistics = {k: given.get(k, x[0].moments) for k, x in readings.items()}
        self._hand_out(statistics.hold if self._rules.scoring else statistics.write)

    def pool_statistics(self) -> Statistics:
        if self.statistics:
            readings, before = self.read_statistics(), self.statistics
            self.statistics = {k: statistics.pooled(before[k], x) for k, x in readings.items()}
            self._hand_out(statistics.write)
        return self.statistics

    def _hand_out(self, function: Callable[..., None]) -> None:
        values = iter(self.statistics.values())
        for level, count in zip(self._levels, self._counts, strict=True):
            if count:
                level.each(function, [next(values) for _ in range(count)])


class Singles(Harnessed):
    """Environments stepped one after another, and reset here."""

    def take(self, envs: list[Any]) -> None:
        self._envs, self._levels, self._harnesses = envs, [SubEnvs(envs)], []
        for env in envs:
            self._harnesses.append(Harness(env, self._rules))
            self.closing.callback(self._harnesses[-1].close)

    def _reset(self, index: int, seed: int | None = None) -> Seen:
        obs, info = self._harnesses[index].reset(seed=seed)
        return self._seen(obs, mask_in(info))

    def restart(self, seeds: np.ndarray) -> None:
        self._now = [self._reset(i, seed) for i, seed in enumerate(seeds.tolist())]
        self._view: Any = None
        self._first = FirstEpisodes(np.zeros(len(seeds), int))

    def cut_short(self, lengths: np.ndarray) -> None:
        self._first = FirstEpisodes(lengths)

    def render(self) -> np.ndarray | None:
        return self._picture(self._envs[0])

    def look(self) -> tuple[Obs, np.ndarray | None]:
        return self._view or super().look()

    def step(self, action: Action, playing: np.ndarray | None = None) -> Outcome:
        space, now, results = self._envs[0].action_space, self._now, []
        for i, harness in enumerate(self._harnesses):
            if playing is None or playing[i]:
                obs, *rest, info = harness.step(in_their_form(space, action, i))
                now[i] = self._seen(obs, mask_in(info))
                results.append((*rest, info))
            else:
                results.append((0.0, False, False, {}))
        reward, terminated, truncated, infos = zip(*results, strict=True)
        obs, mask = self._view = self._batch(now)
        outcome = Outcome(
            column(reward, np.float32, "reward"),
            obs,
            np.array(terminated),
            np.array(truncated),
            mask,
            own_return=np.array([info.get(OWN_RETURN, np.nan) for info in infos]),
            plays_on=(plays_on := np.array([PLAYS_ON in x and x[PLAYS_ON] for x in infos])),
        )
        outcome = self._first.staggered(self._with_info(outcome, infos.__getitem__))
        ended = outcome.terminated | outcome.truncated if playing is None else plays_on
        for i in np.flatnonzero(ended).tolist():
            now[i], self._view = self._reset(i), None
        return outcome
