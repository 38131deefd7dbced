"""An agent and an environment with some settings changed. `env.NAME` is the environment's."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.construction import arguments
from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.base import Env
from openclaw_jax.io.files import safe_name
from openclaw_jax.wrappers.by_name import labelled_layers

Point = dict[str, Any]
Vary = Callable[[Agent, Env, Point], tuple[Agent, Env]]
MAX_POINTS = 65_536


def variant(agent: Agent, env: Env, point: Point) -> tuple[Agent, Env]:
    """The agent and the environment with the settings of `point`, which are checked."""
    own = {name: value for name, value in point.items() if not name.startswith("env.")}
    theirs = {name[4:]: value for name, value in point.items() if name not in own}
    return agent.replace(**own) if own else agent, remade(env, theirs) if theirs else env


def remade(env: Env, changes: Point) -> Env:
    """The environment as if it had been constructed with these changes.

    A change goes to the wrapper in `LABEL.NAME`, else to the outermost layer that takes it.
    """
    own, rest = shared_out(env, changes)
    inner = env.unwrapped.replace(**rest) if rest else env.unwrapped
    for label, layer in labelled_layers(env).items():
        is_unchanged = inner is layer.env and not own[label]
        inner = layer if is_unchanged else layer.replace(env=inner, **own[label])
    return inner


def shared_out(env: Env, changes: Point) -> tuple[dict[str, Point], Point]:
    """The changes for each wrapper by its label, and those for the environment inside them."""
    own: dict[str, Point] = {}
    rest = dict(changes)
    for label, layer in reversed(labelled_layers(env).items()):
        names = {name: name for name, x in arguments(layer).items() if not isinstance(x, Env)}
        names |= {f"{label}.{name}".lower(): name for name in names}
        found = {
            key: names.get(key, names.get(key.lower()) if "." in key else None) for key in rest
        }
        own[label] = {name: rest.pop(key) for key, name in found.items() if name}
    return own, rest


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
