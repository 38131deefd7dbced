"""When two static values are the same: for reusing a compiled program, and across processes."""

import dataclasses
import enum
import types
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_DEPTH = 6  # of objects within objects; it also ends cycles
_ATOMS = (type(None), bool, int, float, complex, str, bytes, enum.Enum)
_CODE = (type, types.FunctionType, types.ModuleType)


def value_key(value: Any, depth: int = _DEPTH) -> Any:
    """A hashable key that changes when `value` does, or anything inside it."""
    if isinstance(value, _ATOMS + _CODE):
        return value
    if _is_data(value):
        return value.shape, value.dtype, hash(np.asarray(value).tobytes())
    if depth and isinstance(value, Mapping):
        return frozenset((name, value_key(item, depth - 1)) for name, item in value.items())
    if depth and isinstance(value, list | tuple):
        return tuple(value_key(item, depth - 1) for item in value)
    if isinstance(value, set):
        return frozenset(value)
    try:
        hash(value)
        own = value
    except TypeError:
        own = None
    hashes_by_value = own is not None and hash(own) != object.__hash__(own)
    if hashes_by_value or (own is not None and not depth):
        return own
    if depth and getattr(value, "__dict__", None):
        # A callable may hold more than its attributes, as a partial does.
        return type(value), own if callable(value) else None, value_key(vars(value), depth - 1)
    return repr(value) if own is None else own


def checksum(value: Any, depth: int = _DEPTH) -> int:
    """A CRC of the data in `value` that is the same in every process. Code counts by its name."""
    parts: list[Any]
    if _is_data(value):
        return zlib.crc32(np.ravel(value).view(np.uint8).data)
    if isinstance(value, _ATOMS):
        parts = [value]
    elif depth and isinstance(value, Mapping):
        parts = sorted((checksum(k, 0), checksum(v, depth - 1)) for k, v in value.items())
    elif depth and isinstance(value, list | tuple):
        parts = [checksum(item, depth - 1) for item in value]
    elif depth and dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        parts = [type(value).__name__, checksum([getattr(value, n, None) for n in names], depth)]
    else:
        parts = [getattr(value, "__name__", type(value).__name__)]
    return zlib.crc32(repr(parts).encode())


def _is_data(value: Any) -> bool:
    if isinstance(value, jax.core.Tracer) or not isinstance(
        value, np.ndarray | np.generic | jax.Array
    ):
        return False
    return isinstance(value.dtype, np.dtype) and not value.dtype.hasobject
