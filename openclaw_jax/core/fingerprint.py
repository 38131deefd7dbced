"""Keys that change whenever tracing a function again could give another program.

A program depends on its arguments' types, on JAX's settings and on code. This library's own code
is watched for edits, which is quick. A user's code can reach anything, so it is traced again, and
the trace itself is the key.
"""

import contextlib
import contextvars
import hashlib
import itertools
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import is_key

T = TypeVar("T")

_PACKAGE = __name__.partition(".")[0]
_PLAIN = (type(None), int, float, str, bytes, PurePath, np.ndarray, np.generic, np.dtype, jax.Array)
_first_seen: dict[str, dict[str, Hashable]] = {}
_traces = itertools.count()
_remembered: contextvars.ContextVar[dict[Hashable, Any] | None] = contextvars.ContextVar(
    "remembered", default=None
)


def surroundings() -> Hashable:
    """What every trace depends on: JAX's settings, and any edits to this library."""
    # JAX traces a function anew when one of its settings that matter has changed.
    return jax.eval_shape(_count_trace).shape, remembered("edits", _library_edits)


def _count_trace() -> jax.Array:
    return jax.numpy.zeros(next(_traces))


def holds_users_code(value: Any) -> bool:
    """Whether a value holds a function or an object whose class is not of this library."""
    if isinstance(value, _PLAIN):
        return False
    if isinstance(value, Mapping):
        return any(map(holds_users_code, value.values()))
    if type(value) in (list, tuple, set, frozenset):
        return any(map(holds_users_code, value))
    if not type(value).__module__.startswith(f"{_PACKAGE}."):
        return True
    fields = getattr(value, "__dict__", {})
    return any(holds_users_code(x) for name, x in fields.items() if name != "_state")  # Flax's


def trace_key(closed: Any) -> Hashable:
    """A digest of a closed jaxpr with all its constants."""
    digest = hashlib.blake2b(str(closed.jaxpr).encode())
    for constant in _constants(closed):
        digest.update(
            np.asarray(jax.random.key_data(constant) if is_key(constant) else constant).tobytes()
        )
    return digest.digest()


@contextlib.contextmanager
def code_unchanged() -> Iterator[None]:
    """A block, such as one call of `train`, in which `remembered` works things out only once."""
    outer = _remembered.get()
    token = _remembered.set({} if outer is None else outer)
    try:
        yield
    finally:
        _remembered.reset(token)


def remembered(key: Hashable, work: Callable[[], T]) -> T:
    """The result of `work`, which is reused until the outermost `code_unchanged` block ends."""
    known = _remembered.get()
    if known is None:
        return work()
    if key not in known:
        known[key] = work()
    return known[key]


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Printing a jaxpr leaves its arrays out, and rounds its numbers."""
    yield from (x if hasattr(x, "dtype") else np.asarray(x) for x in getattr(jaxpr, "consts", ()))
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    for atom in [*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars]:
        if isinstance(atom, core.Literal):
            yield atom.val if hasattr(atom.val, "dtype") else np.asarray(atom.val)
    for value in (value for equation in jaxpr.eqns for value in equation.params.values()):
        for inner in value if isinstance(value, tuple) else (value,):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _library_edits() -> Hashable:
    """The functions and constants that are no longer what they were when first seen."""
    edits = set()
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{_PACKAGE}."):
            now = dict(_definitions(vars(module), name))
            first = _first_seen.setdefault(name, now)
            edits |= {(name, path, x) for path, x in now.items() if first.get(path) != x}
    return frozenset(edits)


def _definitions(names: Mapping[str, Any], module: str, owner: str = "") -> Iterator[Any]:
    for name, value in list(names.items()):
        if isinstance(value, property | classmethod | staticmethod):
            value = value.fget if isinstance(value, property) else value.__func__
        if isinstance(value, types.FunctionType):
            # Reloading a module in a notebook swaps the code inside the old function.
            yield owner + name, (value, value.__code__)
        elif isinstance(value, type) and not owner:
            yield name, value
            if value.__module__ == module:
                yield from _definitions(vars(value), module, f"{name}.")
        elif (owner or name.isupper()) and not name.startswith("__") and _is_constant(value):
            yield owner + name, value_key(value)


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return all(map(_is_constant, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | np.ndarray | np.generic | types.FunctionType)
