"""gymnax environments, inside the compiled program."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.envs.base import NO_LIMIT, Adapter, Env, typed_like


@functools.cache
def _registered(name: str) -> tuple[Any, Any]:
    gymnax = require("gymnax", "gymnax")
    if name not in (known := list(gymnax.registered_envs)):
        raise unknown("gymnax environment", name, known)
    return gymnax.make(name)


def _space(space: Any) -> PyTree:
    if hasattr(space, "n"):
        return Discrete(space.n)
    if hasattr(space, "low"):
        shape = (space.shape,) if isinstance(space.shape, int) else space.shape
        return Box(np.asarray(space.low), np.asarray(space.high), shape)
    if isinstance(getattr(space, "spaces", None), dict):
        return {name: _space(inner) for name, inner in space.spaces.items()}
    if hasattr(space, "spaces"):
        return tuple(map(_space, space.spaces))
    raise InputError(f"The space {space!r} is not supported. Use Box, Discrete, Dict or Tuple.")


class Gymnax(Env, Adapter):
    """A gymnax environment, with either the five-value or the six-value `step`.

    Args:
        source: A registered name, or an environment without wrappers.
        params: Its parameters, if not the defaults.
        max_steps: The time limit, which gymnax calls `max_steps_in_episode`.
        changes: Single parameters. Floats among them can be swept.
    """

    library = "gymnax"

    def __init__(
        self, source: Any, *, params: Any = None, max_steps: int | None = None, **changes: Any
    ) -> None:
        self.source = source
        if max_steps is not None:
            changes["max_steps_in_episode"] = whole_number("max_steps", max_steps, example=1000)
        if not hasattr(type(self._inner), "step_env"):
            raise InputError(f"{source!r} is no gymnax environment. Pass one without wrappers.")
        fields = [field.name for field in dataclasses.fields(self._inner.default_params)]
        for name in set(changes) - set(fields):
            raise unknown("gymnax parameter", name, fields)
        given = {} if params is None else {name: getattr(params, name) for name in fields}
        if (
            given.get("max_steps_in_episode")
            == self._inner.default_params.max_steps_in_episode
            == 1
        ):
            del given["max_steps_in_episode"]  # it was not chosen, and may mean nothing
        # Each parameter is an attribute, so that its whole numbers stay static.
        vars(self).update(given | changes)

    @property
    def _inner(self) -> Any:
        return _registered(self.source)[0] if isinstance(self.source, str) else self.source

    @property
    def _params(self) -> Any:
        defaults = self._inner.default_params
        return defaults.replace(**{k: v for k, v in vars(self).items() if hasattr(defaults, k)})

    @property
    def _spaces(self) -> tuple[PyTree, Any]:
        """Bounds that follow from a float parameter are those of its default."""
        params, defaults = self._params, self._inner.default_params
        floats = {k: v for k, v in vars(defaults).items() if isinstance(v, float)}
        with jax.ensure_compile_time_eval():
            params = params.replace(**floats)
            return _space(self._inner.observation_space(params)), _space(
                self._inner.action_space(params)
            )

    @property
    def observation_space(self) -> Any:
        return self._spaces[0]

    @property
    def action_space(self) -> Any:
        return self._spaces[1]

    @property
    def max_steps(self) -> int:  # type: ignore[override]
        if self._ignores_its_limit:
            return int(getattr(self._inner, "max_steps_in_episode", NO_LIMIT))
        return int(self._params.max_steps_in_episode)

    @property
    def _ignores_its_limit(self) -> bool:
        """Whether the limit is the 1 of gymnax's base class, which an environment that ends its
        episodes by a limit of its own leaves as it is."""
        params, inner = self._params, self._inner
        if params.max_steps_in_episode != 1 or "max_steps_in_episode" in vars(self):
            return False
        declared = "max_steps_in_episode" in inspect.get_annotations(type(params))
        used = declared and hasattr(inner, "is_truncated")
        return hasattr(inner, "max_steps_in_episode") or not used

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        obs, state = self._inner.reset_env(key, self._params)
        action = jnp.zeros(self.action_space.shape, self.action_space.dtype)
        # Some states start with whole numbers where steps put floats.
        later = jax.eval_shape(lambda: self._inner.step_env(key, state, action, self._params)[1])
        return typed_like(state, later), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, PyTree, Any, Any]:
        inner, params = self._inner, self._params
        obs, after, reward, done, info = inner.step_env(key, state, action, params)
        done = jnp.asarray(done, bool).reshape(())
        if hasattr(inner, "max_steps_in_episode") and "truncated" in info:
            done &= ~jnp.asarray(info["truncated"], bool).reshape(())  # its own limit is in `done`
        elif hasattr(after, "time") and not hasattr(inner, "is_truncated"):
            # The five-value step counts the time limit as done. Ask again without a limit.
            unlimited = params.replace(max_steps_in_episode=2**31 - 1)
            done &= (after.time < self.max_steps) | inner.is_terminal(after, unlimited)
        return typed_like(after, state), obs, jnp.reshape(reward, ()), done
