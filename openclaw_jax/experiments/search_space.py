"""What a search may try for each setting."""

import inspect
import itertools
import math
import numbers
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.experiments.settings_file import BUDGET, typable
from openclaw_jax.experiments.variants import Point, Vary, choices, shared_out
from openclaw_jax.wrappers.by_name import labelled_layers

_CHECKED = 512  # how many combinations of the choices and the ranges' ends are checked


class Range(NamedTuple):
    """Numbers from `low` to `high`, inclusive; whole ones if both are ints."""

    low: Any
    high: Any
    log: bool


Space = dict[str, Range | list[Any]]


def checked_space(space: Any, agent: Agent, env: Env, vary: Vary, *, is_new: bool) -> Space:
    """A user's space, after checking that each setting takes its choices or its range's ends."""
    if not isinstance(space, Mapping) or not space:
        raise InputError(
            f"space must name settings to search, got {space!r}. "
            "Try {'learning_rate': (1e-4, 1e-2, 'log'), 'epochs': [2, 4]}."
        )
    hints = {name: hint for name, (_, hint) in typable(type(agent)).items()}
    hints |= {f"env.{name}": hint for name, (_, hint) in typable(type(env.unwrapped)).items()}
    hints[BUDGET] = int
    hints |= {name: _kind_of_number(name, env) for name in space if name not in hints}
    checked = {
        name: _range(name, entry, hints.get(name))
        if isinstance(entry, tuple | Mapping)
        else choices(name, entry)
        for name, entry in space.items()
    }
    ends = {name: x[:2] if isinstance(x, Range) else x for name, x in checked.items()}
    for steps in ends.get(BUDGET, ()):
        iterations_for(agent, steps)
    corners = itertools.islice(itertools.product(*ends.values()), _CHECKED)
    agents = [vary(agent, env, dict(zip(checked, x, strict=True)))[0] for x in corners]
    if is_new:
        check_new_runs(agents, Spec(env.observation_space, env.action_space))
    return checked


def _kind_of_number(name: str, env: Env) -> type | None:
    """`int` for an argument of a wrapper or of a plain class that is a whole number by type."""
    own, rest = shared_out(env, {str(name).removeprefix("env."): None})
    layers = [(layer, own[label]) for label, layer in labelled_layers(env).items()]
    for holder, names in (*layers, (env.unwrapped, rest)):
        for key in names:
            parameter = inspect.signature(type(holder)).parameters.get(key)
            return int if parameter is not None and parameter.annotation in (int, "int") else None
    return None


def _range(name: str, entry: Any, hint: Any) -> Range:
    given = entry
    if isinstance(entry, Mapping) and {"low", "high"} <= set(entry) <= set(Range._fields):
        ends = entry["low"], entry["high"]
        entry = (*ends, "log") if entry.get("log") is True else ends
    ends = tuple(entry)[:2]
    if (
        len(ends) < 2
        or tuple(entry)[2:] not in ((), ("log",))
        or not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in ends)
        or ends[0] >= ends[1]
    ):
        raise InputError(
            f"The range of {name} is {given!r}. Write (low, high) or (low, high, 'log') with low "
            "below high, or a list for choices."
        )
    if entry[2:] and ends[0] <= 0:
        raise InputError(f"The log range of {name} must lie above 0. Try low={ends[1] / 1000:g}.")
    whole = int in (hint, *typing.get_args(hint)) and all(x == int(x) for x in ends)
    low, high = map(int if whole else float, ends)
    return Range(low, high, bool(entry[2:]))


def suggest(trial: Any, space: Space) -> Point:
    """Draw an Optuna trial's point. Choices are stored as text, as Optuna stores no tuples."""
    point = {}
    for name, entry in space.items():
        if isinstance(entry, Range):
            draw = trial.suggest_int if isinstance(entry.low, int) else trial.suggest_float
            point[name] = draw(name, entry.low, entry.high, log=entry.log)
        else:
            point[name] = trial.suggest_categorical(name, [repr(x) for x in entry])
    return decoded(point, space)


def encoded(point: Point, space: Space) -> Point:
    """A point as a trial stores it."""
    return {name: x if isinstance(space[name], Range) else repr(x) for name, x in point.items()}


def decoded(params: Point, space: Space) -> Point:
    """The point that a trial's stored parameters stand for."""
    return {
        name: params[name]
        if isinstance(entry, Range)
        else {repr(x): x for x in entry}[params[name]]
        for name, entry in space.items()
    }
