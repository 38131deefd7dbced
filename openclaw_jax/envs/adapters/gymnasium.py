"""Gymnasium environments, which step in Python between compiled calls."""

import contextlib
import copy
import inspect
from typing import Any, Literal, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.node import attributes, with_attributes
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari import AtariSource, is_atari
from openclaw_jax.envs.adapters.gymnasium_copies import copy_of, is_made_again
from openclaw_jax.envs.adapters.gymnasium_harness import Rules
from openclaw_jax.envs.adapters.gymnasium_inspection import (
    check_whole_games,
    declarations_of,
    own_limit,
)
from openclaw_jax.envs.adapters.gymnasium_layers import Members, Patches
from openclaw_jax.envs.adapters.gymnasium_simulators import Harnessed, Singles
from openclaw_jax.envs.adapters.gymnasium_spaces import ours
from openclaw_jax.envs.adapters.gymnasium_vectors import Vector
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.base import NO_LIMIT, Adapter
from openclaw_jax.envs.python_check import random_play
from openclaw_jax.envs.python_env import (
    PythonEnv,
    Simulators,
    Statistics,
    episode_seeds,
    refuse_hook,
)

_COMPARED_STEPS = 100
_USE_A_FACTORY = "Pass a function that makes it, as in Gymnasium(lambda: MyEnv())"


class _Source:
    """Makes or copies the environment. Two sources are equal if their spaces and limits are.

    Attributes:
        num_envs: That of a vector environment; else None.
        declared: The `score` and `score_direction` that the environment has as attributes.
        statistics: Those that its wrappers have before any training.
    """

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        gymnasium = require("gymnasium", "gymnasium")
        self.given, self.options = given, options
        self.is_instance = isinstance(given, gymnasium.vector.VectorEnv | gymnasium.Env)
        if self.is_instance and options:
            raise InputError(
                f"{', '.join(options)} cannot change an environment that exists. {_USE_A_FACTORY}."
            )
        self._left: Statistics = {}  # in the user's instance, by the last training
        with contextlib.ExitStack() as closing:
            env = given if self.is_instance and not Patches.on(given) else self.make()
            if env is not given:
                closing.callback(env.close)
            self._inspect(env)

    def _inspect(self, env: Any) -> None:
        self.is_vector = isinstance(env, require("gymnasium", "gymnasium").vector.VectorEnv)
        self.num_envs = env.num_envs if self.is_vector else None
        members = Members.of(env) if self.is_vector else Members([env])
        check_whole_games(env)
        self.declared = (members.each(declarations_of) or [declarations_of(env)])[0]
        for hook in self.declared.pop("hooks"):
            raise refuse_hook(env.unwrapped, hook)
        self.limit = own_limit(env, members, NO_LIMIT)
        self.can_lengthen = bool(members) or "max_episode_steps" in vars(env.unwrapped)
        self.is_made_again = any(members.each(is_made_again))
        self.spec = Spec(*self.spaces_of(env))
        rules = Rules(self.limit, masked=bool(choice_sizes(self.spec.action_space)), scoring=True)
        with contextlib.closing(self.simulators(rules)) as probe:
            probe.take([env])
            probe.use_statistics({})
            probe.restart(np.zeros(self.num_envs or 1, np.uint32))
            self.statistics = probe.statistics
            self.spec = Spec(*self.spaces_of(env), probe.found_mask)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and (self.spec, self.limit) == (other.spec, other.limit)

    def __hash__(self) -> int:
        return hash(self.spec)

    def spaces_of(self, env: Any) -> tuple[Any, Any]:
        """Our forms of an environment's observation and action spaces."""
        if self.is_vector:
            return ours(env.single_observation_space), ours(env.single_action_space, action=True)
        return ours(env.observation_space), ours(env.action_space, action=True)

    def simulators(self, rules: Rules, logged: tuple[str, ...] = ()) -> Harnessed:
        """What steps such environments, once it is given them."""
        return (Vector if self.is_vector else Singles)(self.spec, rules, logged)

    def make(self, limit: int | None = None) -> Any:
        """One more environment."""
        gymnasium = require("gymnasium", "gymnasium")
        if self.is_instance:
            try:
                return copy_of(self.given)
            except Exception as error:
                raise self._cannot_copy(str(error)) from error
        if callable(self.given):
            env = self.given(**self.options)
            if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
                raise InputError(
                    f"{self.given!r} must make a gymnasium.Env, and gave {env!r}. "
                    "Try lambda: gymnasium.make('CartPole-v1')."
                )
            return env
        options = self.options | ({} if limit is None else {"max_episode_steps": limit})
        try:
            return gymnasium.make(self.given, **options)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            raise InputError(f"Gymnasium cannot make {self.given!r}: {error}") from error

    def check_copies(self) -> None:
        """Refuse an instance whose copies would play differently from it."""
        with contextlib.closing(self.make()) as duplicate:
            if self.is_made_again and not Patches.on(self.given):
                played = map(self._play, (self.given, duplicate))
                if not all(map(np.array_equal, *played)):
                    raise self._cannot_copy("a copy plays differently")

    def _play(self, env: Any) -> list[Any]:
        with contextlib.closing(self.simulators(Rules(self.limit, scoring=True))) as simulators:
            simulators.take([env])
            simulators.use_statistics({})
            simulators.restart(episode_seeds(0, self.num_envs or 1))
            return jax.tree.leaves(random_play(simulators, self.spec, _COMPARED_STEPS, 0))

    def _cannot_copy(self, reason: str) -> InputError:
        return InputError(
            f"More than one {type(self.given.unwrapped).__name__} is needed, and this instance "
            f"cannot be copied: {reason}. {_USE_A_FACTORY}, or try "
            f"num_envs={getattr(self.given, 'num_envs', 1)} without a monitor."
        )

    def untrained_statistics(self, simulators: Harnessed) -> Statistics:
        """Those that a new run starts from. What an earlier run left in an instance is not."""
        now = {name: x[0].moments for name, x in simulators.read_statistics().items()}
        if not self.is_instance or value_key(now) != value_key(self._left):
            self.statistics = now
        simulators.closing.callback(lambda: setattr(self, "_left", simulators.statistics))
        return self.statistics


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
        self._made: Any = (AtariSource if atari_preprocessing else _Source)(source, options)
        declared = getattr(self._made, "declared", {})
        if score is None and (score := declared.get("score")) not in (None, "return", "length"):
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
        return self._made.spec.masked

    def __repr__(self) -> str:
        return f"Gymnasium({self.source!r})"

    def replace(self, **changes: Any) -> Self:
        """The environment made again, with other options."""
        arguments = {name: x for name, x in attributes(self).items() if not name.startswith("_")}
        if self.max_steps == self._made.limit or "max_episode_steps" in changes:
            del arguments["max_steps"]  # which then follows from the options
        return type(self)(**arguments | changes).with_statistics(self._statistics)

    def without_mask(self) -> Self:
        source = copy.copy(self._made)
        source.spec = Spec(self.observation_space, self.action_space)
        return with_attributes(self, {"_made": source})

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
        if Spec(*source.spaces_of(envs[0]), self.masked) != source.spec:
            raise InputError(
                f"The spaces of {self.source!r} have changed since it was wrapped. Wrap it again."
            )
        return envs
