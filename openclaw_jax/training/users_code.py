"""Noticing that a user's own code has been edited between two calls that share a folder."""

import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

from openclaw_jax.core.construction import is_ours
from openclaw_jax.core.identity import checksum

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DEPTH = 12  # of wrappers, containers and calls within each other


def checksums(things: Iterable[Any]) -> dict[str, Any]:
    """A checksum of each function of the user's that these objects hold or call, or nothing.

    Comments, docstrings and line numbers have no part in it. Numbers in closures do, as do
    constants in capitals.
    """
    found: dict[str, list[int]] = {}
    for function in _functions_in(list(things), set(), _DEPTH):
        numbers = {k: x for k, x in _named_by(function).items() if type(x) in (int, float)}
        mark = checksum([_instructions(function.__code__, function.__doc__), numbers], _DEPTH)
        found.setdefault(function.__qualname__, []).append(mark)
    marks = {name: checksum(own) for name, own in found.items()}
    return {"python": sys.implementation.cache_tag, "functions": marks} if marks else {}


def edited(stored: dict[str, Any] | None, now: dict[str, Any]) -> str | None:
    """The name of a function that differs. Another version of Python gives no way to tell."""
    if not stored or not now or stored["python"] != now["python"]:
        return None
    old, new = stored["functions"], now["functions"]
    return next((name for name in new | old if old.get(name) != new.get(name)), None)


def _functions_in(value: Any, seen: set[int], depth: int) -> Iterator[types.FunctionType]:
    if not depth or id(value) in seen or isinstance(value, types.ModuleType | str | int | float):
        return
    seen.add(id(value))
    inside: list[Any]
    if isinstance(value, list | tuple | dict):
        inside = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, functools.partial | property | staticmethod | types.MethodType):
        inside = [getattr(value, name, None) for name in ("func", "fget", "__func__")]
    elif isinstance(value, type):
        inside = [x for base in value.__mro__ if _is_users(base) for x in vars(base).values()]
    elif callable(value) and inspect.isfunction(function := inspect.unwrap(value)):
        if not _is_users(function) or function.__name__ in ("__repr__", "__eq__", "__hash__"):
            return
        yield function
        inside = [x for x in _named_by(function).values() if callable(x)]
    else:  # only the library's objects are searched, since others may change as they are used
        is_settings = any(map(is_ours, type(value).__mro__))
        inside = [type(value), *(getattr(value, "__dict__", {}).values() if is_settings else ())]
    for item in inside:
        yield from _functions_in(item, seen, depth - 1)


def _is_users(code: Any) -> bool:
    module = str(getattr(code, "__module__", ""))
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_library = is_ours(code) or module.partition(".")[0] in sys.stdlib_module_names
    return module == "__main__" or not (is_library or file.startswith(_INSTALLED))


def _named_by(function: types.FunctionType) -> dict[str, Any]:
    """What a function finds in its closure, and the functions and constants of its module."""
    names = [name for code in _nested(function.__code__) for name in code.co_names]
    shared = {name: function.__globals__[name] for name in names if name in function.__globals__}
    found = {name: x for name, x in shared.items() if name.isupper() or callable(x)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():  # which is empty
            found[name] = cell.cell_contents
    return found


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType, doc: str | None) -> list[Any]:
    def constants(part: types.CodeType) -> list[Any]:
        kept = (x for x in part.co_consts if not isinstance(x, types.CodeType) and x is not doc)
        return [sorted(map(repr, x)) if isinstance(x, frozenset) else repr(x) for x in kept]

    return [[part.co_code, part.co_names, constants(part)] for part in _nested(code)]
