"""Declared, validated settings: the base of every agent and of the built-in environments."""

import dataclasses
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, Self, dataclass_transform

import jax
import numpy as np

from openclaw_jax.core.construction import parameters
from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.node import Node, call_text, changes_only_numbers
from openclaw_jax.core.setting_field import setting as setting

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings(Node):
    """A frozen, keyword-only dataclass that checks its `setting` fields when it is made.

    A subclass may give an inherited setting another default by plain assignment; help text and
    range are inherited.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherited = getattr(cls, "__dataclass_fields__", {})
        # A dataclass would silently pass over a new default that has no annotation.
        overrides = {name: inherited[name].type for name in vars(cls) if name in inherited}
        cls.__annotations__ = overrides | inspect.get_annotations(cls)
        description = inspect.cleandoc(cls.__doc__ or f"A kind of {cls.__bases__[0].__name__}.")
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)
        for field in fields(cls):
            if not field.metadata and field.name in inherited:
                field.metadata = inherited[field.name].metadata
        cls._always_static = frozenset(f.name for f in fields(cls) if f.metadata.get("static"))
        lines = [f"    {f.name}={f.default!r}\n        {setting_help(f)}" for f in fields(cls)]
        cls.__doc__ = "\n".join([description, "", "Settings:", *map(str.rstrip, lines)])

    def __repr__(self) -> str:
        """Only the settings that differ from their defaults."""
        defaults = {field.name: repr(field.default) for field in fields(type(self))}
        changed = {name: x for name, x in values(self).items() if repr(x) != defaults[name]}
        return call_text(type(self).__name__, changed)

    def __new__(cls, *args: Any, **given: Any) -> Self:
        names = [*(field.name for field in fields(cls)), *parameters(cls)]
        for name in given:
            if name not in names:
                raise unknown(f"{cls.__name__} setting", name, names)
        new = super().__new__(cls)
        object.__setattr__(new, "_typed", frozenset(given))
        return new

    def __post_init__(self) -> None:
        kind: type = type(self)
        hints = type_hints(kind)
        for field in fields(kind):
            value = getattr(self, field.name)
            if hints[field.name] is float or field.metadata:
                vars(self)[field.name] = _checked(field, hints[field.name], value)
        self.validate()

    def validate(self) -> None:
        """Raise `InputError` if the settings do not fit together."""

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some settings changed, which equals one constructed with them."""
        kind: type = type(self)
        declared, hints = {field.name: field for field in fields(kind)}, type_hints(kind)
        for name, value in changes.items():
            if name in declared and hints[name] is float:
                changes[name] = _checked_float(declared[name], value)
            # A hook may also fill in an attribute that only the class has so far.
            is_state = hasattr(self, name) and changes_only_numbers(self, changes)
            if not (self._takes(name) or name in vars(self) or is_state):
                raise unknown(f"{kind.__name__} setting", name, declared)
        changed = super().replace(**changes)
        object.__setattr__(changed, "_replaced", self._replaced.union(changes))
        object.__setattr__(changed, "_typed", self._typed.union(changes))
        return changed


def fields(cls: type) -> tuple[dataclasses.Field[Any], ...]:
    """The declared settings of a class."""
    return dataclasses.fields(cls)


def values(settings: Settings) -> dict[str, Any]:
    """Every setting by name."""
    return {field.name: getattr(settings, field.name) for field in fields(type(settings))}


def setting_help(field: dataclasses.Field[Any]) -> str:
    """What a setting means, and its choices if it has some."""
    hints = [field.type, *typing.get_args(field.type)]
    choices = [x for h in hints if typing.get_origin(h) is Literal for x in typing.get_args(h)]
    choices += field.metadata.get("choices", list)()
    doc = field.metadata.get("doc", "")
    return f"{doc} One of: {', '.join(map(str, choices))}.".lstrip() if choices else doc


@functools.cache
def type_hints(cls: type) -> dict[str, Any]:
    """The resolved annotations of a class."""
    return typing.get_type_hints(cls)


def fixed_by_storage(cls: type, stored: dict[str, Any]) -> dict[str, Any]:
    """The values of a stored run for the settings that have `if_not_stored`.

    These settings change how saved arrays are read, so the checkpoint's values override the
    caller's.
    """
    later = [field for field in fields(cls) if "if_not_stored" in field.metadata]
    return {field.name: stored.get(field.name, field.metadata["if_not_stored"]) for field in later}


def is_concrete(*settings: Any) -> bool:
    """Whether Python may branch on these values: none is traced or a batch."""
    return all(isinstance(value, numbers.Real) for value in settings)


def positive_number(name: str, value: Any, *, example: float) -> float:
    """An argument that is checked like a float setting above 0."""
    field = setting(example, "", above=0)
    field.name = name
    return _checked_float(field, value)


def _checked(field: dataclasses.Field[Any], hint: Any, value: Any) -> Any:
    name, origin, arguments = field.name, typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        others = [typing.get_origin(other) or other for other in arguments[1:]]
        if (value is None and type(None) in others) or (callable(value) and Callable in others):
            return value
        if Callable in others and not isinstance(value, str) and arguments[0] is not bool:
            raise InputError(f"{name} cannot be a {type(value).__name__}. {setting_help(field)}")
        if set(others) <= {type(None), Callable}:
            return _checked(field, arguments[0], value)
        return value
    if "choices" in field.metadata and not callable(value):
        word = str(value).lower().replace("-", "_")
        if word not in (choices := list(field.metadata["choices"]())):
            raise unknown(name, value, choices)
        return word
    if origin is Literal:
        if not isinstance(value, str) or value not in arguments:
            raise unknown(name, value, arguments)
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            example = field.default or ((value,) if arguments[0] is str else (16,))
            raise InputError(f"{name} must be a sequence, got {value!r}. Try {name}={example}.")
        return tuple(_checked(field, arguments[0], item) for item in value)
    if hint is bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be true or false, got {value!r}.")
        return bool(value)
    if hint is int:
        low, high = field.metadata.get("low", 1), field.metadata.get("high", 2**31 - 1)
        return whole_number(name, value, low=low, high=high, example=field.default or None)
    if hint is float:
        return _checked_float(field, value)
    if isinstance(hint, type) and hint is not Any and not isinstance(value, hint):
        raise InputError(f"{name} must be a {hint.__module__}.{hint.__name__}, got {value!r}.")
    return value


def _checked_float(field: dataclasses.Field[Any], value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    limits = dict(field.metadata)
    if limits and "above" not in limits:
        limits.setdefault("low", 0)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if (
        is_number
        and abs(value) <= _FLOAT32_MAX
        and limits.get("low", -math.inf) <= value <= limits.get("high", math.inf)
        and limits.get("above", -math.inf) < value < limits.get("below", math.inf)
    ):
        return float(value)
    words = {"low": "at least", "above": "above", "high": "at most", "below": "below"}
    wanted = [
        f"{word} {limits[k]:g}"
        for k, word in words.items()
        if math.isfinite(limits.get(k, math.inf))
    ]
    usual = 100 if limits.get("low") == -math.inf else 0.001  # such as a score, or else a rate
    example = field.default if isinstance(field.default, float) else usual
    raise InputError(
        f"{field.name} must be a finite number {' and '.join(wanted)}".rstrip()
        + f", got {value!r}. Try {field.name}={example:g}."
    )
