"""gymnax environments, inside the compiled program."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.suite import Step, SuiteWithParameters
from openclaw_jax.envs.base import NO_LIMIT


def space_of(space: Any) -> PyTree:
    """Our form of a space of gymnax, or of a suite that follows it."""
    if hasattr(space, "n"):
        return Discrete(space.n)
    if hasattr(space, "low"):
        shape = (space.shape,) if isinstance(space.shape, int) else space.shape
        return Box(np.asarray(space.low), np.asarray(space.high), shape)
    if isinstance(getattr(space, "spaces", None), dict):
        return {name: space_of(inner) for name, inner in space.spaces.items()}
    if hasattr(space, "spaces"):
        return tuple(map(space_of, space.spaces))
    raise InputError(f"The space {space!r} is not supported. Use Box, Discrete, Dict or Tuple.")


class Gymnax(SuiteWithParameters):
    """A gymnax environment, with either the five-value or the six-value `step`.

    Args:
        source: A registered name, or an environment without wrappers.
        params: Its parameters, if not the defaults.
        max_steps: The time limit, which gymnax calls `max_steps_in_episode`.
        last_info: Keys of `info` to log at an episode's end.
        summed_info: Keys of `info` to sum over an episode.
        changes: Single parameters. Floats among them can be swept.
    """

    library = "gymnax"
    _needed_method = "step_env"

    def __init__(
        self,
        source: Any,
        *,
        params: Any = None,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **changes: Any,
    ) -> None:
        if max_steps is not None:
            changes["max_steps_in_episode"] = whole_number("max_steps", max_steps, example=1000)
        if params is not None:
            defaults = Gymnax(source).default_parameters
            given = {name: getattr(params, name) for name in defaults}
            if given["max_steps_in_episode"] == defaults["max_steps_in_episode"] == 1:
                del given["max_steps_in_episode"]  # the base class's default, which may be unused
            changes = given | changes
        super().__init__(source, last_info=last_info, summed_info=summed_info, **changes)

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("gymnax", "gymnax").registered_envs)

    def _make(self, name: str, **options: Any) -> Any:
        return require("gymnax", "gymnax").make(name)[0]

    @property
    def _spaces(self) -> tuple[PyTree, Any]:
        """The observation and action spaces, with every float parameter at its default."""
        params, defaults = self._params, self._inner.default_params
        floats = {k: v for k, v in vars(defaults).items() if isinstance(v, float)}
        with jax.ensure_compile_time_eval():
            params = params.replace(**floats)
            return space_of(self._inner.observation_space(params)), space_of(
                self._inner.action_space(params)
            )

    @property
    def observation_space(self) -> Any:
        return self._spaces[0]

    @property
    def action_space(self) -> Any:
        return self._spaces[1]

    def _own_limit(self) -> int:
        if self._ignores_its_limit:
            return int(getattr(self._inner, "max_steps_in_episode", NO_LIMIT))
        return int(self._params.max_steps_in_episode)

    @property
    def _ignores_its_limit(self) -> bool:
        """Whether the limit in the parameters is just the default of gymnax's base class, 1.

        An environment that enforces a time limit of its own may leave that default unused.
        """
        params, inner = self._params, self._inner
        if params.max_steps_in_episode != 1 or "max_steps_in_episode" in vars(self):
            return False
        declared = "max_steps_in_episode" in inspect.get_annotations(type(params))
        used = declared and hasattr(inner, "is_truncated")
        return hasattr(inner, "max_steps_in_episode") or not used

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        obs, state = self._inner.reset_env(key, self._params)
        return state, obs

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        inner, params = self._inner, self._params
        obs, after, reward, done, info = inner.step_env(key, state, action, params)
        done = jnp.asarray(done, bool).reshape(())
        if hasattr(inner, "max_steps_in_episode") and "truncated" in info:
            done &= ~jnp.asarray(info["truncated"], bool).reshape(())  # its own limit is in `done`
        elif hasattr(after, "time") and not hasattr(inner, "is_truncated"):
            # The five-value step counts the time limit as done. Ask again without a limit.
            unlimited = params.replace(max_steps_in_episode=2**31 - 1)
            done &= (after.time < self.max_steps) | inner.is_terminal(after, unlimited)
        return Step(after, obs, jnp.reshape(reward, ()), done, info)
