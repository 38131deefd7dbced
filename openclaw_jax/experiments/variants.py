"""An agent and an environment with some settings changed. `env.NAME` is the environment's."""

import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.node import attributes
from openclaw_jax.core.settings import Settings
from openclaw_jax.envs.base import Adapter, Env
from openclaw_jax.io.files import safe_name
from openclaw_jax.wrappers.base import Wrapper, wrapper_arguments
from openclaw_jax.wrappers.by_name import labelled_layers

Point = dict[str, Any]
MAX_POINTS = 65_536


def variant(agent: Agent, env: Env, point: Point) -> tuple[Agent, Env]:
    """The agent and the environment with the settings of `point`, which are checked."""
    own = {name: value for name, value in point.items() if not name.startswith("env.")}
    theirs = {name[4:]: value for name, value in point.items() if name not in own}
    return agent.replace(**own) if own else agent, remade(env, theirs) if theirs else env


def arguments_of(env: Env) -> Point:
    """The attributes that an environment's constructor takes."""
    parameters = inspect.signature(type(env)).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    own = attributes(env).items()
    return {k: x for k, x in own if k in parameters or (takes_any and not k.startswith("_"))}


def remade(env: Env, changes: Point) -> Env:
    """The environment with these changes. Its constructor runs again, to update derived values."""
    if isinstance(env, Wrapper):
        return _rewrapped(env, changes)
    parameters = inspect.signature(type(env)).parameters
    if isinstance(env, Settings) or not (
        isinstance(env, Adapter) or set(changes) & set(parameters)
    ):
        return env.replace(**changes)
    kind: Any = type(env)
    try:
        faithful = value_key(attributes(kind(**arguments_of(env)))) == value_key(attributes(env))
        changed = kind(**arguments_of(env) | changes)
    except TypeError:
        faithful = False
    if not faithful:
        raise InputError(
            f"{kind.__name__} cannot be made again with another {', '.join(changes)}. Vary only "
            "arguments of its __init__, and keep each of those in an attribute of the same name."
        )
    return changed


def _rewrapped(env: Wrapper, changes: Point) -> Env:
    """A change goes to the wrapper in `LABEL.NAME`, else to the outermost layer that takes it."""
    layers, rest = labelled_layers(env), dict(changes)
    arguments = {label: wrapper_arguments(layer) for label, layer in layers.items()}
    for label, own in reversed(arguments.items()):
        for name in own:
            for typed in [key for key in rest if key.lower() in (name, f"{label.lower()}.{name}")]:
                own[name] = rest.pop(typed)
    inner = remade(env.unwrapped, rest) if rest else env.unwrapped
    for label, layer in layers.items():
        try:
            inner = type(layer)(inner, **arguments[label])
        except TypeError as error:
            raise InputError(
                f"{type(layer).__name__} cannot be made again ({error}). Keep each argument of "
                "its __init__ in an attribute of the same name."
            ) from error
    return inner


def choices(name: str, values: Any) -> list[Any]:
    """The distinct values that a setting is to take."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} needs a list of values, got {values!r}. Try [{values!r}].")
    listed = [as_setting(value) for value in itertools.islice(values, MAX_POINTS + 1)]
    if not listed or len(set(map(repr, listed))) < len(listed):
        raise InputError(f"{name} needs at least one value, and each once; got {listed[:20]}.")
    return listed


def as_setting(value: Any) -> Any:
    """The value with Python numbers in place of NumPy's, and tuples in place of lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(as_setting, value)) if isinstance(value, list | tuple) else value


def grid_points(grid: Mapping[str, Any] | None) -> list[Point]:
    """Every combination; the last setting changes fastest.

    >>> grid_points({"gamma": [0.9, 0.99], "epochs": [2]})
    [{'gamma': 0.9, 'epochs': 2}, {'gamma': 0.99, 'epochs': 2}]
    """
    if not isinstance(grid, Mapping | None):
        raise InputError(f"grid must be a dict, got {grid!r}. Try {{'gamma': [0.9, 0.99]}}.")
    columns = {str(name): choices(name, values) for name, values in (grid or {}).items()}
    rows = list(itertools.islice(itertools.product(*columns.values()), MAX_POINTS + 1))
    if len(rows) > MAX_POINTS:
        raise InputError(f"The grid has over {MAX_POINTS:,} points. List fewer values, or tune.")
    return [dict(zip(columns, row, strict=True)) for row in rows]


def point_name(point: Point) -> str:
    """A point as the name of a folder.

    >>> point_name({"gamma": 0.9, "hidden": (8, 8)})
    'gamma=0.9,hidden=8x8'
    """

    def text(value: Any) -> str:
        return "x".join(map(text, value)) if isinstance(value, tuple) else str(value)

    return ",".join(safe_name(f"{name}={text(value)}") for name, value in point.items())
