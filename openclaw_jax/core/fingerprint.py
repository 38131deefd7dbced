"""Keys that change whenever tracing a function again could give another program.

A program depends on its arguments' types, on JAX's settings and on code. The methods of this
library's agents, environments and networks are part of the key, so replacing one takes effect. A
user's code can reach anything, so it is traced again, and the trace itself is the key.
"""

import contextlib
import contextvars
import hashlib
import itertools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from openclaw_jax.core.construction import is_ours
from openclaw_jax.core.pytree import is_key

T = TypeVar("T")

_PLAIN = (type(None), int, float, str, bytes, PurePath, np.ndarray, np.generic, np.dtype, jax.Array)
_traces = itertools.count()
_remembered: contextvars.ContextVar[dict[Hashable, Any] | None] = contextvars.ContextVar(
    "remembered", default=None
)


def jax_settings() -> Hashable:
    """A value that changes with any setting of JAX that affects tracing, and on `clear_caches`."""
    # JAX runs a function again exactly when it cannot reuse the earlier trace.
    return jax.eval_shape(_count_trace).shape


def _count_trace() -> jax.Array:
    return jax.numpy.zeros(next(_traces))


def holds_users_code(value: Any) -> bool:
    """Whether a value holds a function or an object whose class is not of this library."""
    return not all(map(is_ours, _classes_in(value)))


def methods_in(value: Any) -> Hashable:
    """The present methods of the library's classes that a value holds."""
    classes = {base for kind in _classes_in(value) for base in kind.__mro__ if is_ours(base)}
    members = (x for kind in classes for x in vars(kind).values())
    functions = (x.fget if isinstance(x, property) else x for x in members)
    # Reloading a module in a notebook swaps the code inside the old function.
    return frozenset((x, x.__code__) for x in functions if isinstance(x, types.FunctionType))


def _classes_in(value: Any) -> Iterator[type]:
    """The classes of all objects in a value, leaving out plain data and containers."""
    if isinstance(value, _PLAIN):
        return
    if isinstance(value, Mapping):
        inside: Iterable[Any] = value.values()
    elif type(value) in (list, tuple, set, frozenset):
        inside = value
    else:
        yield type(value)
        fields = getattr(value, "__dict__", {}) if is_ours(type(value)) else {}
        inside = (x for name, x in fields.items() if name != "_state")  # Flax's bookkeeping
    for item in inside:
        yield from _classes_in(item)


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
