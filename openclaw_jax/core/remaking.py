"""Changing a node's settings, so that it equals one that was constructed with them.

Outside a compiled program, the constructor runs again. Inside one, it runs again only if it derives
other attributes from the numbers that change. One trial finds that out for each setting.
"""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.construction import (
    Origin,
    arguments,
    cached_names,
    construct,
    is_number,
    is_ours,
    is_same,
    is_traced,
    unbound,
)
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.spaces import Space


class FixedInPythonError(InputError):
    """A constructor derives the attributes `derived` in a way that cannot be traced."""

    derived: frozenset[str] = frozenset()


def is_scalar(value: Any) -> bool:
    """Whether a value is a single number."""
    return is_number(value) and np.ndim(value) == 0


def made_again(node: Any, changes: Mapping[str, Any]) -> Any:
    """A node constructed with the changes. What has happened to it since it was made is kept."""
    kind, own, given = type(node), vars(node), arguments(node)
    passed = {name: x for name, x in changes.items() if node._takes(name)}
    held = _held(node)
    holds = {name: x for name, x in changes.items() if name not in passed and is_scalar(x)}
    new = construct(node, given | passed, held | holds)
    origin = node._origin or Origin(given, {name: name for name in given}, {})
    # A user's constructor may give something else this time: it may read a file, say.
    is_edited = is_ours(kind) or not all(is_same(x, origin.given.get(k)) for k, x in given.items())
    expected = origin.made if is_edited else vars(new)
    since = [
        name
        for name, x in own.items()
        if name not in (*origin.kept.values(), *changes, *cached_names(node))
        if name not in origin.made or not is_same(x, expected.get(name))
    ]
    before = vars(construct(node, given, held)) if vars(new).keys() & since else {}
    for name in since:
        if is_same(before.get(name), vars(new).get(name)):  # so the changes have no part in it
            vars(new)[name] = own[name]
    for name, attribute in origin.kept.items():  # the caller's object, not the constructor's copy
        if name not in passed and is_same(own[attribute], vars(new).get(attribute)):
            vars(new)[attribute] = own[attribute]
    vars(new).update({name: x for name, x in changes.items() if name not in passed})
    return new


def with_derived(node: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that take new values when these numbers do. Any of them may be traced."""
    derived = {name: derived_from(node, name, x) for name, x in changes.items()}
    plain = {name: x for name, x in changes.items() if not _is_unkept(node, name)}
    wanted = frozenset().union(*derived.values()) - _held(node).keys()
    if not wanted:
        return plain
    now = arguments(node) | _held(node)
    try:
        new = _constructed(node, now | dict(changes))
    except Exception:
        # It may treat another number in Python, which is harmless if that has no part in these.
        examples = node._origin.given | {name: node._origin.made.get(name) for name in _held(node)}
        apart = {
            name: examples[name]
            for name, x in now.items()
            if is_traced(x) and name not in changes and not derived_from(node, name, x) & wanted
        }
        try:
            new = _constructed(node, now | apart | dict(changes))
        except Exception as error:
            raise _cannot_follow(node, [k for k, x in derived.items() if x], wanted) from error
    found = {name: vars(new)[name] for name in wanted}
    return found | {name: x for name, x in plain.items() if name not in derived[name]}


def derived_from(node: Any, name: str, value: Any, tries: Iterable[Any] = ()) -> frozenset[str]:
    """The attributes that the constructor derives from a setting, which is to become `value`.

    Raises:
        FixedInPythonError: If it derives some, and cannot do so from a traced value. `tries` are
            values to try beside the usual ones in that case.
    """
    origin = node._origin
    if origin is None or not (node._takes(name) or (is_scalar(value) and not is_ours(type(node)))):
        return frozenset()
    current = vars(node).get(origin.kept.get(name, name))
    leaves, old = _by_path(value), _by_path(current)
    is_whole = is_number(value) or current is value
    changed = tuple(path for path, x in leaves.items() if is_whole or x is not old.get(path))
    tries = tuple(tries)
    if tries or (name, changed) not in origin.derived:
        origin.derived[name, changed] = _find_derived(node, name, value, changed, tries)
    return origin.derived[name, changed]


def is_derived(node: Any, name: str) -> bool:
    """Whether an attribute has been found to derive from one of the node's settings."""
    return node._origin is not None and any(name in x for x in node._origin.derived.values())


def _find_derived(
    node: Any, name: str, value: Any, changed: tuple[Any, ...], tries: tuple[Any, ...]
) -> frozenset[str]:
    origin, leaves = node._origin, _by_path(value)
    now = {k: x for k, x in (arguments(node) | _held(node)).items() if not is_traced(x)}
    held = {k: origin.made.get(k, getattr(type(node), k, 1.0)) for k in (name, *_held(node))}
    settings = held | origin.given | now
    known = _by_path(settings[name])
    example = {path: _example(x, known.get(path)) for path, x in leaves.items()}
    itself = origin.kept.get(name, name)

    def tried_with(numbers: Iterable[Any]) -> tuple[Any, dict[str, Any]]:
        own = example | dict(zip(changed, numbers, strict=True))
        tried = jax.tree.unflatten(jax.tree.structure(value), own.values())
        return tried, unbound(_constructed(node, settings | {name: tried}))

    def attributes_with(numbers: Iterable[Any]) -> dict[str, Any]:
        tried, made = tried_with(numbers)
        # An attribute that only keeps the setting is not derived from it.
        return {k: x for k, x in made.items() if k != itself or not is_same(x, tried)}

    found: set[str] = set()
    usual = [example[path] for path in changed]
    with contextlib.suppress(Exception):
        jax.eval_shape(
            lambda *x: found.update(k for k, y in attributes_with(x).items() if is_traced(y)),
            *usual,
        )
        if is_ours(type(node)) or not _tells_numbers_apart(lambda x: tried_with(x)[1], usual):
            return frozenset(found)

    # The constructor needs Python's numbers, perhaps only to check them. See what others change.
    results, failure = [], None
    for numbers in (usual, usual, *_nearby(usual), *([x] for x in tries)):
        try:
            results.append(attributes_with(numbers))
        except Exception as error:
            failure = error
    if len(results) < 3:
        raise InputError(
            f"{type(node).__name__} cannot be constructed again to see what it derives from "
            f"{name} ({failure}). Make it in a function, and pass what that reads to __init__."
        ) from failure
    first, again, *others = results
    found = {k for x in others for k in x.keys() | first if not is_same(x.get(k), first.get(k))}
    found -= {k for k in first if not is_same(first[k], again.get(k))}  # drawn at random
    found -= {k for k in found if _is_only_descriptive(node, k, results)}
    if found:
        raise _cannot_follow(node, [name], found)
    return frozenset()


def _constructed(node: Any, settings: Mapping[str, Any]) -> Any:
    given = {name: x for name, x in settings.items() if name == "*" or node._takes(name)}
    return construct(node, given, {k: x for k, x in settings.items() if k not in given})


def _held(node: Any) -> dict[str, Any]:
    return {name: vars(node)[name] for name in node._origin.held} if node._origin else {}


def _is_unkept(node: Any, name: str) -> bool:
    """Whether it is an argument for which there is no attribute."""
    origin = node._origin
    return origin is not None and name in origin.given and name not in vars(node)


def _by_path(value: Any) -> dict[Any, Any]:
    return dict(jax.tree.leaves_with_path(value))


def _example(like: Any, known: Any) -> Any:
    """A value that is not traced, in the shape of `like`."""
    if not is_number(like):
        return like
    is_float = np.issubdtype(jax.numpy.result_type(like), np.floating)
    if is_number(known) and not is_traced(known) and np.shape(known) == np.shape(like):
        return known * 1.0 if is_float else known
    if not is_traced(like):
        return like
    ones = np.ones(like.shape, like.dtype)
    return ones if ones.ndim else ones.item()


def _nearby(numbers: list[Any]) -> Iterator[list[Any]]:
    for factor, offset in ((0.1, 0), (0.9, 0.01), (10, 1)):
        moved = (np.asarray(np.asarray(x) * factor + offset, np.asarray(x).dtype) for x in numbers)
        yield [x if x.ndim else x.item() for x in moved]


def _tells_numbers_apart(make: Callable[[list[Any]], dict[str, Any]], numbers: list[Any]) -> bool:
    """Whether a constructor treats Python's numbers and arrays differently, as by `np.isscalar`."""
    with jax.ensure_compile_time_eval():
        arrays = [jax.numpy.asarray(x) for x in numbers]
    first, again, other = (
        {k: x for k, x in made.items() if is_number(x) and not is_traced(x)}
        for made in map(make, (numbers, numbers, arrays))
    )
    return any(
        np.shape(x) != np.shape(other[k]) or not np.allclose(x, other[k], 1e-3, 1e-5, True)
        for k, x in first.items()
        if k in other and is_same(x, again.get(k))
    )


def _is_only_descriptive(node: Any, name: str, results: list[dict[str, Any]]) -> bool:
    """Whether only the constructor names it, and it is a label or a space that keeps its shape."""
    values = [jax.tree.leaves(made.get(name)) for made in results]
    if not all(isinstance(x, Space | str) for own in values for x in own):
        return False
    spaces = [[x for x in own if isinstance(x, Space)] for own in values]
    forms = {tuple((x.shape, str(getattr(x, "sizes", ""))) for x in own) for own in spaces}
    return len(forms) == 1 and not users_code_names(type(node), name)


def users_code_names(cls: type, name: str) -> bool:
    """Whether a method that a user has written for this class, bar its constructor, uses a name."""
    members = (x for base in cls.__mro__ if not is_ours(base) for x in vars(base).items())
    # A dataclass writes `__eq__` and `__hash__`, which name every field.
    skipped = ("__init__", "__post_init__", "__eq__", "__hash__")
    methods = (getattr(x, "fget", x) for k, x in members if k not in skipped)
    functions = (inspect.unwrap(x) for x in methods if callable(x))
    return any(inspect.isfunction(x) and _names(x.__code__, name) for x in functions)


def _names(code: types.CodeType, name: str) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return name in code.co_names or any(_names(x, name) for x in inner)


def _cannot_follow(node: Any, names: Iterable[str], derived: Iterable[str]) -> InputError:
    settings, kind = " and ".join(names), type(node).__name__
    error = FixedInPythonError(
        f"{kind} computes {', '.join(sorted(derived))} from {settings} in Python when it is "
        f"constructed, so {settings} cannot change inside a compiled program. Compute that in "
        "step, or with jax.numpy and without `if`, float() or NumPy."
    )
    error.derived = frozenset(derived)
    return error
