"""Domain randomisation."""

import collections
import math
import numbers
from typing import Any

import jax

from openclaw_jax.core import draws
from openclaw_jax.core.construction import has_tracers, is_stored
from openclaw_jax.core.dataflow import used_inputs
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.node import attributes, with_attributes, with_numbers
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree, structure_of
from openclaw_jax.core.remaking import FixedInPythonError, derived_from, is_scalar
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.multi_agent import world_state_of
from openclaw_jax.wrappers.base import State, StatefulWrapper, Wrapper

Range = tuple[float, float]
# Tracing a step takes time, and a grid makes the same wrapper for each of its points.
_found_used: collections.deque[Any] = collections.deque(maxlen=64)


class Randomize(StatefulWrapper):
    """Draws float parameters of the environment anew for each episode, uniformly in a range.

    The environment steps as if it had been constructed with the drawn values. A parameter is
    refused if that cannot be: if it is derived from another, if nothing uses it, or if the
    constructor computes with it in Python. The agent does not see the values, and the spaces stay
    as they are. Each is reported as a metric.

    >>> from openclaw_jax import make_env
    >>> Randomize(make_env("Pendulum-v1"), gravity=(8, 12)).gravity
    (8.0, 12.0)
    """

    _derives = True  # False in a stored run whose parameters would be refused

    def __init__(self, env: Env, **ranges: Range) -> None:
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
        try:
            for name, ends in self._ranges.items():
                _check_follows(_layer_with(env, name), name, ends)
            _check_used(env, list(self._ranges))
        except InputError:
            if not is_stored():
                raise
            self._derives = False

    @property
    def _ranges(self) -> dict[str, Range]:
        own = attributes(self)
        return {name: own[name] for name in sorted(own) if name not in ("env", "_derives")}

    def _drawn_env(self, drawn: dict[str, Any]) -> Env:
        return _with_parameters(self.env, drawn, derive=self._derives)

    def reset(self, key: Key) -> tuple[State, Obs]:
        reset_key, *keys = draws.split(key, 1 + len(self._ranges))
        drawn = {
            name: draws.uniform(key, (), *ends)
            for key, (name, ends) in zip(keys, self._ranges.items(), strict=True)
        }
        inner, obs = self._drawn_env(drawn).reset(reset_key)
        return State(inner, drawn), obs

    def step(self, key: Key, state: State, action: Action) -> tuple[State, Obs, Any, Any]:
        inner, obs, reward, terminated = self._drawn_env(state.own).step(key, state.inner, action)
        return state.replace(inner=inner), obs, reward, terminated

    def truncated(self, state: State) -> Any:
        return self._drawn_env(state.own).truncated(state.inner)

    def action_mask(self, state: State) -> Any:
        return self._drawn_env(state.own).action_mask(state.inner)

    def metrics(self, state: State) -> dict[str, Any]:
        return state.own | self._drawn_env(state.own).metrics(state.inner)

    def own_return(self, state: State) -> Any:
        return self._drawn_env(state.own).own_return(state.inner)

    def world_state(self, state: State) -> PyTree:
        return world_state_of(self._drawn_env(state.own), state.inner)


def _checked_range(name: str, ends: Any) -> Range:
    is_pair = isinstance(ends, tuple | list) and len(ends) == 2
    if is_pair and has_tracers(ends):
        return ends[0], ends[1]
    if is_pair and all(_is_finite(x) for x in ends):
        low, high = map(float, ends)
        if low <= high:
            return low, high
    raise InputError(
        f"{name} needs a finite range (low, high), got {ends!r}. Try {name}=(0.5, 1.5)."
    )


def _is_finite(x: Any) -> bool:
    return (isinstance(x, numbers.Real) or getattr(x, "shape", None) == ()) and math.isfinite(x)


def _check_follows(layer: Env, name: str, ends: Range) -> None:
    """Refuse a parameter unless the layer can be as if constructed with any value in its range."""
    if not layer._takes(name):
        for source in [other for other in _own_floats(layer) if other != name]:
            try:
                derived = derived_from(layer, source, 1.0)
            except FixedInPythonError as error:
                derived = error.derived
            if name in derived and (source in vars(layer) or len(derived) > 1):
                raise InputError(
                    f"{type(layer).__name__} derives {name} from {source} when it is constructed. "
                    f"Randomise that instead, as {source}=(low, high)."
                )
    if has_tracers((layer, ends)):
        return
    derived_from(layer, name, ends[0], tries=ends)
    for end in ends if layer._takes(name) else ():
        layer.replace(**{name: end})  # which refuses a value outside the parameter's own range


def _check_used(env: Env, names: list[str]) -> None:
    """Refuse a parameter on which nothing in an episode depends."""
    if (case := (structure_of(env), names)) in _found_used:
        return

    def play(drawn: list[Any], env: Env) -> Any:
        env, key = _with_parameters(env, dict(zip(names, drawn, strict=False))), jax.random.key(0)
        first = env.reset(key)
        state, *outcome = env.step(key, first[0], zeros_in(env.action_space, *env.agent_shape))
        hooks = [env.truncated, env.action_mask, env.metrics, env.own_return]
        world = world_state_of(env, state) if env.agent_shape else None
        return first, state, outcome, world, [hook(state) for hook in hooks]

    try:
        used = used_inputs(jax.make_jaxpr(play)([1.0] * len(names), env))
    except FixedInPythonError:
        raise
    except Exception as error:
        try:
            jax.eval_shape(play, [], env)
        except Exception:
            return  # it needs its hook before it can be reset, or has a fault that training names
        raise InputError(
            f"{type(env.unwrapped).__name__} computes with {' or '.join(names)} in Python, so it "
            "cannot be drawn for each episode. Use jax.numpy, and jnp.where in place of `if`."
        ) from error
    for name in [name for name, is_used in zip(names, used, strict=False) if not is_used]:
        raise InputError(
            f"Nothing in an episode of {type(env.unwrapped).__name__} depends on {name}, so "
            f"randomising it would change nothing. Use self.{name} in reset or step, or randomise "
            "the parameter that they use."
        )
    _found_used.append(case)


def _own_floats(env: Env) -> list[str]:
    """The names of this layer's traceable floats, with an adapter's default parameters."""
    declared = {name: getattr(type(env), name) for name in dir(type(env))}
    if not isinstance(env, Wrapper):
        declared |= getattr(env, "default_parameters", {})
    return [
        name
        for name, x in (declared | env._unkept | attributes(env)).items()
        if is_scalar(x) and not isinstance(x, int) and name not in env._always_static
    ]


def _float_parameters(env: Env) -> list[str]:
    return _own_floats(env) + (_float_parameters(env.env) if isinstance(env, Wrapper) else [])


def _layer_with(env: Env, name: str) -> Env:
    is_further_in = isinstance(env, Wrapper) and name not in _own_floats(env)
    return _layer_with(env.env, name) if is_further_in else env  # type: ignore[attr-defined]


def _with_parameters(env: Env, values: dict[str, Any], *, derive: bool = True) -> Env:
    """A copy with each value set in the outermost layer that has a float of that name."""
    own = {name: values[name] for name in _own_floats(env) if name in values}
    if not isinstance(env, Wrapper):
        return with_numbers(env, own) if derive else with_attributes(env, own)
    rest = {name: x for name, x in values.items() if name not in own}
    inner = _with_parameters(env.env, rest, derive=derive) if rest else env.env
    return env._with_numbers(own, inner) if derive else with_attributes(env, own | {"env": inner})
