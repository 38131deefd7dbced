"""Objects whose numbers are traced, and whose other attributes are static."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from openclaw_jax.core.errors import unknown
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import type_name

T = TypeVar("T")

# Set when a node is rebuilt from leaves. The leaves may then be anything (axes, shapes,
# partition specs), so their types no longer tell which attributes are traced.
_TRACED = "_traced_names"


class Node:
    """An object that is a pytree of its instance attributes.

    Attributes that hold floats or arrays are leaves: they are arguments of a compiled program,
    and changing them compiles nothing. All others (ints, flags, strings, spaces, modules) are
    static. Subclasses may be dataclasses or have an ordinary `__init__`.
    """

    _always_static: ClassVar[frozenset[str]] = frozenset()  # attributes that are never traced

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)

        def unflatten(aux: tuple[tuple[str, ...], _Static], leaves: Any) -> Node:
            traced, static = aux
            node = object.__new__(cls)
            vars(node).update(static.values, **dict(zip(traced, leaves, strict=True)))
            vars(node)[_TRACED] = traced
            return node

        jax.tree_util.register_pytree_with_keys(cls, _flatten, unflatten)

    def __repr__(self) -> str:
        shown = {name: x for name, x in attributes(self).items() if not name.startswith("_")}
        return call_text(type(self).__name__, shown)

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        for name in changes:
            if not hasattr(self, name):
                raise unknown(f"{type(self).__name__} attribute", name, attributes(self))
        return with_attributes(self, changes)


class overridable:
    """A property that an instance attribute of the same name overrides."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, node: Any, owner: type) -> Any:
        return self if node is None else self.getter(node)


def with_attributes(node: T, changes: dict[str, Any]) -> T:
    """A copy of a node with attributes changed or added, and nothing checked."""
    node = copy.copy(node)
    vars(node).update(changes)
    if _TRACED in vars(node):
        kept = set(vars(node)[_TRACED]) - set(changes)
        added = {name for name, value in changes.items() if holds_numbers(value)}
        vars(node)[_TRACED] = tuple(sorted(kept | added))
    return node


def attributes(node: Node) -> dict[str, Any]:
    """The instance attributes of a node, traced and static."""
    return {name: value for name, value in vars(node).items() if name != _TRACED}


def call_text(name: str, arguments: dict[str, Any]) -> str:
    """`name(key=value, ...)` on one short line, with arrays shown by their dtype and shape."""

    def short(value: Any) -> str:
        if isinstance(value, np.ndarray | jax.Array) and value.ndim:
            return type_name(value)
        text = repr(value)
        return text if len(text) <= 60 and "\n" not in text else f"{type(value).__name__}(...)"

    return f"{name}({', '.join(f'{key}={short(value)}' for key, value in arguments.items())})"


def holds_numbers(value: Any) -> bool:
    """Whether an attribute with this value is traced."""
    return any(
        isinstance(leaf, float | np.floating | np.ndarray | jax.Array)
        for leaf in jax.tree.leaves(value)
    )


def _flatten(node: Node) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, ...], "_Static"]]:
    values = attributes(node)
    traced = vars(node).get(_TRACED)
    if traced is None:
        names = values.keys() - node._always_static
        traced = tuple(sorted(name for name in names if holds_numbers(values[name])))
    children = [(jax.tree_util.GetAttrKey(name), values.pop(name)) for name in traced]
    return children, (traced, _Static(values))


class _Static:
    """Static attributes, compared by value even where they are lists or dicts."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self._key = value_key(values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.values)
