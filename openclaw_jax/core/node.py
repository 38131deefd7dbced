"""Objects whose numbers are traced, and whose other attributes are static."""

import contextlib
import contextvars
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from openclaw_jax.core import construction, remaking
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import is_numeric, type_name

T = TypeVar("T")

# What a node keeps beside its attributes, and the value that each starts with.
_BOOKKEEPING: dict[str, Any] = {
    # Set when a node is rebuilt from leaves. The leaves may then be anything (axes, shapes,
    # partition specs), so their types no longer tell which attributes are traced.
    "_traced_names": None,
    "_origin": None,  # how it was constructed
    "_unkept": {},  # the floats and arrays among its arguments that no attribute keeps
    "_replaced": frozenset(),  # the settings that `replace` has given it
    "_typed": frozenset(),  # those, and the settings that its constructor was given
    "_held": frozenset(),  # while it is constructed, the attributes that stay as they are
}
_in_program = contextvars.ContextVar("in_program", default=False)


class _Kept:
    """An entry of a node's bookkeeping, which is not among its attributes."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, node: Any, owner: type) -> Any:
        return self if node is None else _books(node)[self.name]

    def __set__(self, node: Any, value: Any) -> None:
        object.__setattr__(node, "_books", _books(node) | {self.name: value})


def _books(node: Any) -> dict[str, Any]:
    return getattr(node, "_books", _BOOKKEEPING)


class Node:
    """An object that is a pytree of its instance attributes.

    Attributes that hold floats or arrays are leaves: they are arguments of a compiled program,
    and changing them compiles nothing. All others (ints, flags, strings, spaces, modules) are
    static. Subclasses may be dataclasses or have an ordinary `__init__`.
    """

    __slots__ = ("__dict__", "__weakref__", "_books")
    _traced_names, _origin, _unkept, _replaced, _typed, _held = (_Kept() for _ in _BOOKKEEPING)
    _always_static: ClassVar[frozenset[str]] = frozenset()  # attributes that are never traced

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).get("__slots__"):
            raise InputError(
                f"{cls.__name__} cannot have __slots__, since compiled programs get its attributes "
                "from its __dict__. Remove __slots__ or slots=True."
            )
        construction.record_calls(cls)

        def unflatten(aux: tuple[tuple[str, ...], _Static], leaves: Any) -> Node:
            traced, static = aux
            node = object.__new__(cls)
            vars(node).update(construction.rebound(static.values, construction.SELF, node))
            vars(node).update(zip(traced, leaves, strict=True))
            books = {"_origin": static.origin, "_unkept": vars(node).pop("_unkept", {})}
            books["_traced_names"] = tuple(name for name in traced if name != "_unkept")
            object.__setattr__(node, "_books", _BOOKKEEPING | books)
            return node

        jax.tree_util.register_pytree_with_keys(cls, _flatten, unflatten)

    def __repr__(self) -> str:
        shown = {name: x for name, x in attributes(self).items() if not name.startswith("_")}
        return call_text(type(self).__name__, shown)

    def __getstate__(self) -> Any:
        return vars(self), _books(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[0])
        object.__setattr__(self, "_books", state[1])

    if not TYPE_CHECKING:  # a type checker would take it to allow any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            if name not in self._held:
                super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy that equals one constructed with these arguments, or with these attributes.

        Whatever the constructor derives from them is derived again. Other attributes that have
        changed since it ran, as by a hook, stay as they are. Floats and arrays may be traced.
        """
        for name in changes:
            if not self._takes(name) and not hasattr(self, name):
                known = [*construction.parameters(type(self)), *attributes(self)]
                raise unknown(f"{type(self).__name__} attribute", name, known)
            if not self._takes(name) and isinstance(getattr(type(self), name, None), property):
                raise InputError(
                    f"{type(self).__name__} computes {name}, so it cannot be replaced. Change one "
                    f"of {', '.join(construction.parameters(type(self))) or 'its attributes'}."
                )
        if changes_only_numbers(self, changes):
            return with_numbers(self, changes)
        if any(map(self._takes, changes)) or any(_may_be_read(self, x) for x in changes.values()):
            return remaking.made_again(self, changes)
        return with_attributes(self, changes)

    def _takes(self, name: str) -> bool:
        """Whether `name` is an argument of the constructor."""
        kind = type(self)
        if name in construction.parameters(kind) or (self._origin and name in self._origin.given):
            return True
        declared = getattr(kind, name, None)
        is_free = not hasattr(kind, name) or isinstance(declared, overridable)
        # The library's classes keep nothing but their options under public names.
        is_option = name not in vars(self) or construction.is_ours(kind)
        return construction.takes_any(kind) and is_free and is_option and not name.startswith("_")


class overridable:
    """A property that an instance attribute of the same name overrides."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, node: Any, owner: type) -> Any:
        return self if node is None else self.getter(node)


@contextlib.contextmanager
def as_if_traced() -> Iterator[None]:
    """A block in which `replace` works as inside a compiled program, whatever the values are."""
    token = _in_program.set(True)
    try:
        yield
    finally:
        _in_program.reset(token)


def changes_only_numbers(node: Node, changes: Mapping[str, Any]) -> bool:
    """Whether these are changes that a compiled program makes to a node's leaves."""
    if _in_program.get():
        return True
    return construction.has_tracers((vars(node), changes)) and all(
        holds_numbers(x) and name not in node._always_static for name, x in changes.items()
    )


def with_numbers(node: T, changes: Mapping[str, Any]) -> T:
    """`replace` for floats and arrays, which may be traced. All else stays the same object."""
    assert isinstance(node, Node)
    numbers = {k: x for k, x in changes.items() if all(map(is_numeric, jax.tree.leaves(x) or [""]))}
    for name in node._always_static.intersection(numbers):
        raise InputError(
            f"{name} is fixed when {type(node).__name__} is constructed, so it cannot change "
            "inside a compiled program. Make one for each value."
        )
    token = _in_program.set(False)  # the constructor may call `replace` too
    try:
        found = remaking.with_derived(node, numbers)
    finally:
        _in_program.reset(token)
    new = with_attributes(node, {k: x for k, x in changes.items() if k not in numbers} | found)
    unkept = {name: numbers.get(name, x) for name, x in node._unkept.items()}
    object.__setattr__(new, "_unkept", unkept)
    held = [k for k, x in numbers.items() if not node._takes(k) and _may_be_read(node, x)]
    return construction.holding(new, held)


def _may_be_read(node: Node, value: Any) -> bool:
    """Whether a constructor may derive something from an attribute that is not its argument."""
    is_users = node._origin is not None and not construction.is_ours(type(node))
    return is_users and remaking.is_scalar(value)


def with_attributes(node: T, changes: Mapping[str, Any]) -> T:
    """A copy of a node with attributes changed or added, and nothing checked or derived."""
    old, node, outdated = node, copy.copy(node), construction.cached_names(node)
    vars(node).update(construction.rebound(vars(node), old, node))
    for name in outdated:
        del vars(node)[name]
    vars(node).update(changes)
    if (traced := getattr(node, "_traced_names", None)) is not None:
        added = {name for name, value in changes.items() if holds_numbers(value)}
        names = tuple(sorted(set(traced) - {*changes, *outdated} | added))
        object.__setattr__(node, "_traced_names", names)
    return node


def attributes(node: Node) -> dict[str, Any]:
    """The instance attributes of a node, traced and static."""
    return dict(vars(node))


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
    values = construction.unbound(node)
    traced = node._traced_names
    if traced is None:
        names = values.keys() - node._always_static
        traced = tuple(sorted(name for name in names if holds_numbers(values[name])))
    if node._unkept:
        traced, values["_unkept"] = (*traced, "_unkept"), node._unkept
    children = [(jax.tree_util.GetAttrKey(name), values.pop(name)) for name in traced]
    return children, (traced, _Static(values, node._origin))


class _Static:
    """Static attributes, compared by value even where they are lists or dicts."""

    def __init__(self, values: dict[str, Any], origin: construction.Origin | None) -> None:
        self.values, self.origin = values, origin
        self._key = value_key(values), (origin and origin.key) or None

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.values)
