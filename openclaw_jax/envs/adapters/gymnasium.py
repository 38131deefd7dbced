"""Gymnasium environments, which step in Python between compiled calls."""

import contextlib
import copy
from typing import Any, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.node import attributes
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.atari import AtariSource, is_atari, vector_options
from openclaw_jax.envs.adapters.gymnasium_simulators import Singles, Vector, called_masks, mask_of
from openclaw_jax.envs.adapters.gymnasium_spaces import ours, stacked
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.base import NO_LIMIT, Adapter
from openclaw_jax.envs.python_env import PythonEnv, Simulators

_COMPARED_STEPS = 100
_USE_A_FACTORY = "Pass a function that makes it, as in Gymnasium(lambda: MyEnv())"


class _Source:
    """Makes or copies the environment. Two sources are equal if their spaces and limits are.

    Attributes:
        busy: Holds the user's own instance while it is being stepped.
    """

    __slots__ = "busy", "given", "is_instance", "is_vector", "limit", "options", "spec"

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        gymnasium = require("gymnasium", "gymnasium")
        self.given, self.options = given, options
        self.busy: list[Any] = []
        self.is_vector = isinstance(given, gymnasium.vector.VectorEnv)
        self.is_instance = self.is_vector or isinstance(given, gymnasium.Env)
        if self.is_instance and options:
            raise InputError(
                f"{', '.join(options)} cannot change an environment that exists. {_USE_A_FACTORY}."
            )
        env = given if self.is_instance else self.make()
        spaces = self.spaces_of(env)
        self.limit = getattr(env.spec, "max_episode_steps", None) or NO_LIMIT
        obs, info = env.reset(seed=0)
        mask = mask_of(env, obs, info)
        mask = called_masks(env) if mask is None and self.is_vector else mask
        self.spec = Spec(*spaces, bool(choice_sizes(spaces[1])) and mask is not None)
        if not self.is_instance:
            env.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and (self.spec, self.limit) == (other.spec, other.limit)

    def __hash__(self) -> int:
        return hash(self.spec)

    def spaces_of(self, env: Any) -> tuple[Any, Any]:
        """Our forms of an environment's observation and action spaces."""
        if self.is_vector:
            return ours(env.single_observation_space), ours(env.single_action_space, action=True)
        return ours(env.observation_space), ours(env.action_space, action=True)

    def make(self, limit: int | None = None) -> Any:
        """One more environment."""
        gymnasium = require("gymnasium", "gymnasium")
        if self.is_instance:
            return self._copy()
        if callable(self.given):
            return self.given(**self.options)
        try:
            return gymnasium.make(self.given, **{"max_episode_steps": limit} | self.options)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            raise InputError(f"Gymnasium cannot make {self.given!r}: {error}") from error

    def _copy(self) -> Any:
        try:
            duplicate = copy.deepcopy(self.given)
        except Exception as error:
            raise self._cannot_copy(str(error)) from error
        # Some environments are copied by calling their constructor again, which forgets changes.
        plain = int | float | str | np.generic
        own = vars(self.given.unwrapped).items()
        vars(duplicate.unwrapped).update({name: x for name, x in own if isinstance(x, plain)})
        return duplicate

    def check_copies(self) -> None:
        """Refuse an instance whose copies would play differently from it."""
        duplicate = self._copy()
        if isinstance(duplicate.unwrapped, require("gymnasium", "gymnasium").utils.EzPickle):
            actions = [duplicate.action_space.sample() for _ in range(_COMPARED_STEPS)]
            played = (self._play(env, actions) for env in (self.given, duplicate))
            if not all(map(np.array_equal, *played)):
                raise self._cannot_copy("a copy plays differently")
        duplicate.close()

    def _play(self, env: Any, actions: list[Any]) -> list[Any]:
        seen = [stacked(self.spec.observation_space, [env.reset(seed=0)[0]])]
        for action in actions:
            obs, reward, terminated, truncated, _ = env.step(action)
            seen += [stacked(self.spec.observation_space, [obs]), reward]
            if terminated or truncated:
                break
        return jax.tree.leaves(seen)

    def _cannot_copy(self, reason: str) -> InputError:
        return InputError(
            f"More than one {type(self.given.unwrapped).__name__} is needed, and this instance "
            f"cannot be copied: {reason}. {_USE_A_FACTORY}, or try num_envs=1 without a monitor."
        )


class Gymnasium(PythonEnv, Adapter):
    """A Gymnasium environment. Its state is not saved, so a resumed run starts new episodes.

    An action mask is read from `info["action_mask"]`, from that key of the observation, or from
    a method `action_masks()`.

    Args:
        source: A registered id; a function that makes an environment; an environment; or a
            vector environment in any auto-reset mode. Instances are stepped directly. If more
            are needed, a single environment is copied, provided that its copies behave the same.
        max_steps: The time limit. By default the environment's own, or else 100,000. A limit
            that already wraps the environment can only be shortened. A vector environment's limit
            cannot be changed.
        last_info: Keys of `info` to log at an episode's end. Where one is missing, it is 0.
        summed_info: Keys of `info` to sum over an episode.
        atari_preprocessing: Whether an Atari game's id stands for ALE's vector environment with
            the standard preprocessing. By default it does, if ALE accepts all of `options`.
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
        atari_preprocessing: bool | None = None,
        **options: Any,
    ) -> None:
        self.source = source
        self.keep_info_names(last_info, summed_info)
        if is_atari(source):
            if atari_preprocessing is None:
                atari_preprocessing = options.keys() <= set(vector_options())
            self.atari_preprocessing = bool(atari_preprocessing)
        elif atari_preprocessing:
            raise InputError(f"{source!r} is no Atari game's id. Try 'ALE/Pong-v5'.")
        self._made: Any = (AtariSource if atari_preprocessing else _Source)(source, options)
        vars(self).update(options)
        limit = self._made.limit if max_steps is None else max_steps
        self.max_steps = whole_number("max_steps", limit, example=1000)
        if self._made.is_vector and self.max_steps != self._made.limit:
            raise InputError("A vector environment keeps its own time limit. Leave max_steps out.")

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
        arguments = {name: x for name, x in attributes(self).items() if name != "_made"}
        return type(self)(**arguments | changes)

    def batch_for(self, wanted: int) -> int:
        if self._made.is_vector:
            return self.source.num_envs
        return 1 if self._made.is_instance else wanted

    def check_can_open_twice(self) -> None:
        if self._made.is_vector:
            raise InputError(
                "A monitor cannot evaluate in the vector environment that is being trained in. "
                f"{_USE_A_FACTORY}, or its id."
            )
        if self._made.is_instance:
            self._made.check_copies()

    def open(self, count: int, seed: int) -> Simulators:
        source, seeds = self._made, np.random.SeedSequence(seed).generate_state(count).tolist()
        if isinstance(source, AtariSource):
            return source.open(count, seed, self.max_steps, self)
        if source.is_vector:
            if source.busy:
                self.check_can_open_twice()
            return Vector(source.given, source.spec, seeds, source.busy, self)
        own = [source.given] if source.is_instance and not source.busy else []
        if own and count > 1:
            source.check_copies()
        envs = own + [source.make(self.max_steps) for _ in range(count - len(own))]
        seen, actions = source.spaces_of(envs[0])
        if Spec(seen, actions, self.masked) != source.spec:
            raise InputError(
                f"The spaces of {self.source!r} have changed since it was wrapped. Wrap it again."
            )
        return Singles(envs, source.spec, self.max_steps, seeds, source.busy if own else None, self)
