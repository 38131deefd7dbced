"""Making, copying and inspecting what is handed to `Gymnasium`."""

import contextlib
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.gymnasium_copies import copy_of, is_made_again
from openclaw_jax.envs.adapters.gymnasium_effects import Effect, effects_of
from openclaw_jax.envs.adapters.gymnasium_harness import Rules
from openclaw_jax.envs.adapters.gymnasium_inspection import (
    check_whole_games,
    declarations_of,
    own_limit,
)
from openclaw_jax.envs.adapters.gymnasium_layers import Patches, SubEnvs
from openclaw_jax.envs.adapters.gymnasium_simulators import Harnessed, Singles
from openclaw_jax.envs.adapters.gymnasium_spaces import ours
from openclaw_jax.envs.adapters.gymnasium_statistics import names_for
from openclaw_jax.envs.adapters.gymnasium_vectors import Vector
from openclaw_jax.envs.base import NO_LIMIT
from openclaw_jax.envs.python_check import Played, are_alike, random_play
from openclaw_jax.envs.python_env import (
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
        effects: What stands between the bare environment and a policy, from the innermost.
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
        sub_envs = SubEnvs.of(env) if self.is_vector else SubEnvs([env])
        check_whole_games(env)
        self.declared = (sub_envs.each(declarations_of) or [declarations_of(env)])[0]
        for hook in self.declared.pop("hooks"):
            raise refuse_hook(env.unwrapped, hook)
        self.limit = own_limit(env, sub_envs, NO_LIMIT)
        self.can_lengthen = bool(sub_envs) or "max_episode_steps" in vars(env.unwrapped)
        self.is_made_again = any(sub_envs.each(is_made_again))
        self.spec = Spec(*self.spaces_of(env))
        rules = Rules(self.limit, masked=bool(choice_sizes(self.spec.action_space)), scoring=True)
        with contextlib.closing(self.simulators(rules)) as probe:
            probe.take([env])
            probe.use_statistics({})
            probe.restart(np.zeros(self.num_envs or 1, np.uint32))
            self.statistics = probe.statistics
            self.spec = Spec(*self.spaces_of(env), probe.found_mask)
            inner = (sub_envs.each(effects_of) or [[]])[0]
            self._note_effects(inner + effects_of(env) if self.is_vector else inner)

    def _note_effects(self, effects: list[Effect]) -> None:
        names = iter(names_for([name for effect in effects for name in effect.estimators]))
        effects = [x._replace(estimators=tuple(next(names) for _ in x.estimators)) for x in effects]
        self.effects = [effect for effect in effects if effect.kind != "none"]
        # The wrappers of an id are part of its task, unless they hold what a run has learned.
        while isinstance(self.given, str) and self.effects and not self.effects[0].estimators:
            del self.effects[0]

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
        seen, actions = self.spec.observation_space, self.spec.action_space
        spec = Spec(seen, actions, self.spec.masked and rules.masked)
        return (Vector if self.is_vector else Singles)(spec, rules, logged)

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
            may_differ = self.is_made_again and not Patches.on(self.given)
            if may_differ and not are_alike(self._play(self.given), self._play(duplicate)):
                raise self._cannot_copy("a copy plays differently")

    def _play(self, env: Any) -> Played:
        with contextlib.closing(self.simulators(Rules(self.limit, scoring=True))) as simulators:
            simulators.take([env])
            simulators.use_statistics({})
            simulators.restart(episode_seeds(0, self.num_envs or 1))
            return random_play(simulators, self.spec, _COMPARED_STEPS, 0)

    def _cannot_copy(self, reason: str) -> InputError:
        return InputError(
            f"More than one {type(self.given.unwrapped).__name__} is needed, and this instance "
            f"cannot be copied: {reason}. {_USE_A_FACTORY}, or try "
            f"num_envs={getattr(self.given, 'num_envs', 1)} without a monitor."
        )

    def untrained_statistics(self, simulators: Harnessed) -> Statistics:
        """The statistics that a new run starts from, without what a run has left in an instance."""
        now = {name: x[0].moments for name, x in simulators.read_statistics().items()}
        if not self.is_instance or value_key(now) != value_key(self._left):
            self.statistics = now
        simulators.closing.callback(lambda: setattr(self, "_left", simulators.statistics))
        return self.statistics


Source = _Source  # stored settings hold the class's name, so that keeps its underscore
