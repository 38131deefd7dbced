"""Domain randomisation."""

import math
import numbers
from typing import Any

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.node import attributes, with_attributes
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.multi_agent import world_state_of
from openclaw_jax.wrappers.base import State, StatefulWrapper, Wrapper


class Randomize(StatefulWrapper):
    """Draws float parameters of the environment anew for each episode, uniformly in a range.

    The agent does not see them; the spaces stay as they are. Each is reported as a metric.

    >>> from openclaw_jax import make_env
    >>> Randomize(make_env("Pendulum-v1"), gravity=(8, 12)).gravity
    (8.0, 12.0)
    """

    def __init__(self, env: Env, **ranges: tuple[float, float]) -> None:
        super().__init__(env)
        known = _float_parameters(env)
        if not ranges:
            raise InputError(
                f"Randomize needs a range, as NAME=(low, high). Choose from: {', '.join(known)}."
            )
        for name, ends in ranges.items():
            if name not in known:
                raise unknown("float parameter to randomise:", name, known)
            vars(self)[name] = _checked_range(name, ends)

    def _drawn_env(self, state: State) -> Env:
        return _with_parameters(self.env, state.own)

    def reset(self, key: Key) -> tuple[State, Obs]:
        ranges = sorted((name, x) for name, x in attributes(self).items() if name != "env")
        reset_key, *keys = draws.split(key, 1 + len(ranges))
        drawn = {
            name: draws.uniform(key, (), *ends)
            for key, (name, ends) in zip(keys, ranges, strict=True)
        }
        inner, obs = _with_parameters(self.env, drawn).reset(reset_key)
        return State(inner, drawn), obs

    def step(self, key: Key, state: State, action: Action) -> tuple[State, Obs, Any, Any]:
        inner, obs, reward, terminated = self._drawn_env(state).step(key, state.inner, action)
        return state.replace(inner=inner), obs, reward, terminated

    def truncated(self, state: State) -> Any:
        return self._drawn_env(state).truncated(state.inner)

    def action_mask(self, state: State) -> Any:
        return self._drawn_env(state).action_mask(state.inner)

    def metrics(self, state: State) -> dict[str, Any]:
        return state.own | self._drawn_env(state).metrics(state.inner)

    def world_state(self, state: State) -> PyTree:
        return world_state_of(self._drawn_env(state), state.inner)


def _checked_range(name: str, ends: Any) -> tuple[float, float]:
    is_pair = isinstance(ends, tuple | list) and len(ends) == 2
    if is_pair and all(isinstance(x, numbers.Real) and math.isfinite(x) for x in ends):
        low, high = map(float, ends)
        if low <= high:
            return low, high
    raise InputError(
        f"{name} needs a finite range (low, high), got {ends!r}. Try {name}=(0.5, 1.5)."
    )


def _own_floats(env: Env) -> list[str]:
    """The names of this layer's traceable floats, with an adapter's default parameters."""
    declared = {name: getattr(type(env), name) for name in dir(type(env))}
    if not isinstance(env, Wrapper):
        declared |= getattr(env, "default_parameters", {})
    return [
        name
        for name, x in (declared | attributes(env)).items()
        if (isinstance(x, float) or getattr(x, "shape", None) == ())
        and name not in env._always_static
    ]


def _float_parameters(env: Env) -> list[str]:
    return _own_floats(env) + (_float_parameters(env.env) if isinstance(env, Wrapper) else [])


def _with_parameters(env: Env, values: dict[str, Any]) -> Env:
    """A copy with each value set in the outermost layer that has a float of that name."""
    own = {name: values[name] for name in _own_floats(env) if name in values}
    if isinstance(env, Wrapper):
        own["env"] = _with_parameters(env.env, {k: x for k, x in values.items() if k not in own})
    return with_attributes(env, own)
