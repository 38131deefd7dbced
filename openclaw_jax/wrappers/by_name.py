"""Wrappers as names and arguments, which is how files hold them."""

import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from openclaw_jax.core import registry
from openclaw_jax.core.construction import arguments
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.envs.base import Env
from openclaw_jax.wrappers.base import Wrapper, layers

_EXAMPLE = '[[wrappers]], then name = "FrameStack" and frames = 4 on lines of their own'


def built_in_wrappers() -> dict[str, type[Wrapper]]:
    """The library's wrappers by name."""
    package = importlib.import_module("openclaw_jax.wrappers")
    names = sorted(set(package.__all__) - {"State", "StatefulWrapper"})
    return {name: getattr(package, name) for name in names}


def wrapper_class(name: str | type[Wrapper]) -> type[Wrapper]:
    """A built-in wrapper, in any letter case and with or without underscores, or `module:Class`."""
    if isinstance(name, type):
        return name
    if ":" in name:
        kind = registry.imported(name)
        if not (isinstance(kind, type) and issubclass(kind, Wrapper)):
            raise InputError(f"{name} is no subclass of openclaw_jax.wrappers.Wrapper.")
        return kind
    plain = name.lower().replace("_", "").replace("-", "")
    for known, kind in built_in_wrappers().items():
        if known.lower() == plain:
            return kind
    raise unknown("wrapper", name, built_in_wrappers())


def wrapped(env: Env, tables: Sequence[Mapping[str, Any]]) -> Env:
    """An environment inside the wrappers that a settings file lists, innermost first."""
    for table in tables:
        if not isinstance(table, Mapping) or not isinstance(table.get("name"), str | type):
            raise InputError(f"Each wrapper is a table with a name, got {table!r}. Try {_EXAMPLE}.")
        kind = wrapper_class(table["name"])
        taken = list(inspect.signature(kind).parameters)[1:]
        given = {
            key if key in taken or hasattr(env, key) else key.lower(): x
            for key, x in table.items()
            if key != "name"
        }
        given = {key: tuple(x) if isinstance(x, list) else x for key, x in given.items()}
        try:
            inspect.signature(kind).bind(env, **given)
        except TypeError as error:
            raise InputError(
                f"Cannot make {kind.__name__}: {error}. It takes {', '.join(taken) or 'nothing'}."
            ) from None
        env = kind(env, **given)
    return env


def wrapper_tables(env: Env) -> list[dict[str, Any]]:
    """The inverse of `wrapped`. A user's wrapper has its class in place of a name."""
    tables = []
    for layer in layers(env):
        kind = type(layer)
        name = kind.__name__ if kind in built_in_wrappers().values() else kind
        own = {key: x for key, x in arguments(layer).items() if not isinstance(x, Env)}
        tables.append({"name": name} | {key: x for key, x in own.items() if key != "name"})
    return tables


def labelled_layers(env: Env) -> dict[str, Wrapper]:
    """The wrappers by class name, innermost first. The second of one class is `NAME2`."""
    names = [type(layer).__name__ for layer in layers(env)]
    counts = [names[: i + 1].count(name) for i, name in enumerate(names)]
    labels = [name if n == 1 else f"{name}{n}" for name, n in zip(names, counts, strict=True)]
    return dict(zip(labels, layers(env), strict=True))
