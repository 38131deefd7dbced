"""Gymnasium environments, which step in Python between compiled calls."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from openclaw_jax.core.conversion import Conversion, Standardize
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari import AtariSource, is_atari
from openclaw_jax.envs.adapters.gymnasium_effects import Effect
from openclaw_jax.envs.adapters.gymnasium_harness import Rules
from openclaw_jax.envs.adapters.gymnasium_layers import Patches
from openclaw_jax.envs.adapters.gymnasium_simulators import Harnessed
from openclaw_jax.envs.adapters.gymnasium_source import Source
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.base import NO_LIMIT, Adapter
from openclaw_jax.envs.python_env import (
    PythonEnv,
    Simulators,
    Statistics,
    episode_seeds,
)


def _takes_a_limit(source: Any) -> bool:
    """Whether `max_episode_steps` can be passed on."""
    if not callable(source):
        return isinstance(source, str)
    parameters = inspect.signature(source).parameters.values()
    return any(x.name == "max_episode_steps" or x.kind is x.VAR_KEYWORD for x in parameters)


class Gymnasium(PythonEnv, Adapter):
    """A Gymnasium environment. Its state is not saved, so a resumed run starts new episodes.

    Returns are reported in the reward of the environment under all its wrappers, unless it has a
    method `own_return()`. The statistics of normalising wrappers are saved with a run. An action
    mask is read from `info["action_mask"]`, from that key of the observation, or from a method
    `action_masks()`.

    Args:
        source: A registered id; a single or vector environment, in any auto-reset mode; or a
            function that makes one. Instances are stepped directly. If more are needed, they are
            copied, provided that the copies behave the same.
        max_steps: The time limit. By default the environment's own, or else 100,000.
        last_info: Keys of `info` to log at an episode's end. Where one is missing, it is 0.
        summed_info: Keys of `info` to sum over an episode.
        score: What ranks policies: "return", "length" or a logged number.
        score_direction: Whether a higher ("max") or a lower ("min") score is better.
        atari_preprocessing: Pass False to play an Atari game's id without the standard
            preprocessing.
        options: For `gymnasium.make`, for the function, or for `ale_py.AtariVectorEnv`.
    """

    library = "gymnasium"

    def __init__(
        self,
        source: Any,
        *,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        score: str | None = None,
        score_direction: Literal["max", "min"] | None = None,
        atari_preprocessing: bool | None = None,
        **options: Any,
    ) -> None:
        self.source = source
        if is_atari(source):
            self.atari_preprocessing = atari_preprocessing = atari_preprocessing in (None, True)
        elif atari_preprocessing:
            raise InputError(f"{source!r} is no Atari game's id. Try 'ALE/Pong-v5'.")
        if "max_episode_steps" in options and not _takes_a_limit(source):
            alias = options.pop("max_episode_steps")
            max_steps = alias if max_steps is None else max_steps
        kind: Any = AtariSource if atari_preprocessing else Source
        self._made: Any = kind(source, options)
        declared = getattr(self._made, "declared", {})
        if score is None and "score" in declared:
            score = str(declared["score"])
            self.keep_info_names(last_info, summed_info)
            last_info = self.last_info if score in self.metric_names else (*self.last_info, score)
        score_direction = score_direction or declared.get("score_direction")
        self.keep_options(last_info, summed_info, score, score_direction)
        vars(self).update(options)
        limit = self._made.limit if max_steps is None else max_steps
        self.max_steps = whole_number("max_steps", limit, example=1000)
        is_longer = NO_LIMIT != self._made.limit < self.max_steps
        if is_longer and self._made.is_vector and not self._made.can_lengthen:
            raise InputError(
                f"This vector environment ends its episodes after {self._made.limit:,} steps, "
                f"which max_steps={self.max_steps} cannot lengthen. Make it with a longer limit."
            )

    @classmethod
    def tasks(cls) -> list[str]:
        with contextlib.suppress(InputError):
            require("ale_py", "atari")  # which registers its games
        return sorted(require("gymnasium", "gymnasium").registry)

    @property
    def observation_space(self) -> Any:
        return self._made.spec.observation_space

    @property
    def action_space(self) -> Any:
        return self._made.spec.action_space

    @property
    def masked(self) -> bool:  # type: ignore[override]
        return self._made.spec.masked and not self._ignores_mask

    def __repr__(self) -> str:
        return f"Gymnasium({self.source!r})"

    @property
    def effects(self) -> list[Effect]:
        """What its wrappers do to observations and actions, from the innermost."""
        return getattr(self._made, "effects", [])

    @property
    def statistics(self) -> Statistics:
        """The "mean", "var" and "count" of each normalising wrapper, by its attribute's name."""
        return getattr(self._made, "statistics", {}) | (self._statistics or {})

    def with_policy_conversions(self, conversions: Sequence[Conversion]) -> Self:
        """The environment whose `NormalizeObservation` has the statistics of a served policy."""
        own, found = self.statistics, {}
        names = [x.estimators[0] for x in self.effects if x.kind == "normalize"]
        trained = [x for x in conversions if isinstance(x, Standardize)]
        trained = [x for x in trained if x.origin == "NormalizeObservation"]
        for name, one in zip(names, trained, strict=False):
            moments = {"mean": one.mean, "var": one.variance}
            if any(not np.array_equal(np.float32(own[name][k]), x) for k, x in moments.items()):
                found[name] = moments | {"count": np.array(2.0**31)}
        return self.with_statistics(found)

    @property
    def can_stagger(self) -> bool:
        is_single = not isinstance(self._made, AtariSource) and not self._made.is_vector
        return is_single and self.max_steps < NO_LIMIT

    def for_rendering(self) -> Self:
        can_ask = isinstance(self.source, str) and not isinstance(self._made, AtariSource)
        if not can_ask or getattr(self, "render_mode", None) == "rgb_array":
            return self
        return self.replace(render_mode="rgb_array").with_statistics(self._statistics)

    def batch_for(self, wanted: int) -> int:
        if self._made.is_vector:
            return self._made.num_envs
        return 1 if self._made.is_instance else wanted

    def check_can_open_twice(self) -> None:
        if self._made.is_instance:
            self._made.check_copies()

    def open(self, count: int, seed: int, *, scoring: bool = False) -> Simulators:
        source = self._made
        if isinstance(source, AtariSource):
            return source.open(count, seed, self.max_steps, self)
        if source.is_vector and count != source.num_envs:
            raise InputError(
                f"The vector environment has {source.num_envs} environments, and the agent "
                f"{count}. Try num_envs={source.num_envs}."
            )
        rules = Rules(self.max_steps, self.max_steps != source.limit, self.masked, scoring)
        simulators = source.simulators(rules, self.info_names)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(simulators.close)
            simulators.take(self._environments(1 if source.is_vector else count, simulators))
            untrained = {} if scoring else source.untrained_statistics(simulators)
            simulators.use_statistics(untrained | (self._statistics or {}))
            simulators.restart(episode_seeds(seed, count))
            on_failure.pop_all()
        return simulators

    def _environments(self, count: int, simulators: Harnessed) -> list[Any]:
        """The user's own instance if it is free, and new ones, which close with `simulators`."""
        source = self._made
        envs = [source.given] if source.is_instance and not Patches.on(source.given) else []
        if envs and count > 1:
            source.check_copies()
        while len(envs) < count:
            envs.append(source.make(None if self.max_steps == source.limit else self.max_steps))
            simulators.closing.callback(envs[-1].close)
        seen, actions = source.spaces_of(envs[0])
        if Spec(seen, actions, source.spec.masked) != source.spec:
            raise InputError(
                f"The spaces of {self.source!r} have changed since it was wrapped. Wrap it again."
            )
        return envs
