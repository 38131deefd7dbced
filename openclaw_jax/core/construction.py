"""What a node was constructed with, so that it can be constructed again."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.replaying import (
    RandomState,
    as_compared,
    drawing_from,
    has_drawn_since,
    random_state,
    snapshot,
)

_NUMBERS = (int, float, np.generic, np.ndarray, jax.Array)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
SELF = "self"  # what a node's own methods are bound to while they are apart from it
_is_stored = contextvars.ContextVar("is_stored", default=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """One call of a constructor. Copies of a node share it, also inside compiled programs.

    Attributes:
        given: The arguments by name, with ones in place of traced arrays.
        kept: For each argument that an attribute holds unchanged, that attribute's name.
        made: The attributes as the constructor left them, apart from traced ones.
        held: Attributes that are no arguments, and keep their values when it runs again.
        key: Tells apart nodes whose attributes agree, but which would derive different ones.
        derived: For each setting that has been examined, the attributes derived from it.
        drew_from: The state of the global generators, if the constructor drew from them.
    """

    given: dict[str, Any]
    kept: dict[str, str]
    made: dict[str, Any]
    held: frozenset[str] = frozenset()
    key: Any = None
    derived: dict[Any, frozenset[str]] = dataclasses.field(default_factory=dict)
    drew_from: RandomState | None = None


@contextlib.contextmanager
def as_stored() -> Iterator[None]:
    """A block that rebuilds what was stored. A setting without effect is not refused in it."""
    token = _is_stored.set(True)
    try:
        yield
    finally:
        _is_stored.reset(token)


def is_stored() -> bool:
    """Whether this is inside `as_stored`."""
    return _is_stored.get()


def is_ours(code: Any) -> bool:
    """Whether a class or function belongs to this library."""
    return getattr(code, "__module__", "").startswith("openclaw_jax.")


def record_calls(cls: Any) -> None:
    """Make the constructor of a class of nodes leave an `Origin` in each."""
    for name, recording in (("__init__", _recording_init), ("__post_init__", _recording_post_init)):
        method = getattr(cls, name, None)
        if not inspect.isfunction(method) or hasattr(method, "records"):
            continue
        owner = cls
        if name == "__init__" and name not in vars(cls):
            # `dataclass`, which may follow, writes no __init__ for a class that has one.
            if dataclasses.is_dataclass(cls) or method.__module__ == "typing":
                continue
            if inspect.get_annotations(cls):
                owner = method_owner(cls, name)  # a mixin
        recorder: Any = functools.wraps(method)(recording(owner, method))
        recorder.records = True
        setattr(owner, name, recorder)


def _recording_init(cls: type, init: Callable[..., None]) -> Callable[..., None]:
    def recorder(node: Any, /, *args: Any, **kwargs: Any) -> None:
        kind = type(node)
        if not hasattr(kind, "_origin") or cls is not method_owner(kind, "__init__"):
            return init(node, *args, **kwargs)
        given = _by_name(kind, args, kwargs)
        given, state = (given, None) if is_ours(kind) else (snapshot(given), random_state())
        init(node, *args, **kwargs)
        return _remember(node, given, state)

    return recorder


def _recording_post_init(cls: type, post_init: Callable[..., None]) -> Callable[..., None]:
    def recorder(node: Any, /, *args: Any) -> None:
        kind: Any = type(node)
        needs_none = is_ours(kind) or hasattr(kind.__init__, "records")
        if needs_none or cls is not method_owner(kind, "__post_init__"):
            return post_init(node, *args)
        fields = {field.name for field in dataclasses.fields(kind)}
        rest = iter(args)  # the values of any `InitVar`
        names = [name for name in kind.__dataclass_fields__ if name in parameters(kind)]
        given = {name: getattr(node, name) if name in fields else next(rest) for name in names}
        given, state = snapshot(given), random_state()
        post_init(node, *args)
        # The library's own settings hold what it has read from their files.
        ours = [x for x in kind.__mro__ if is_ours(x) and dataclasses.is_dataclass(x)]
        read = {field.name for base in ours for field in dataclasses.fields(base)}
        given |= {name: getattr(node, name) for name in read & given.keys()}
        return _remember(node, given, state)

    return recorder


def method_owner(cls: type, method: str) -> type:
    """The class whose method is called first. The others are reached through `super`."""
    return next(base for base in cls.__mro__ if method in vars(base))


def _remember(node: Any, given: dict[str, Any], state: RandomState | None) -> None:
    own, kept = vars(node), {}
    for inherited in [] if is_ours(type(node)) else list(_signatures(type(node)))[1:]:
        defaults = {p.name: p.default for p in inherited if isinstance(p.default, float)}
        given = {name: x for name, x in defaults.items() if is_same(own.get(name), x)} | given
    for name, value in given.items():
        if name in own and is_same(own[name], value):
            kept[name] = name
        elif hasattr(value, "_origin") and own.get("env") is value:
            kept[name] = "env"  # a wrapper may have any name for what it wraps
    lost = {name: x for name, x in given.items() if name not in kept and not is_ours(type(node))}
    numbers = {name: x for name, x in lost.items() if is_number(x) and not isinstance(x, int)}
    examples = {name: _untraced(x) for name, x in given.items()}
    # The other arguments matter inside a compiled program only if it can change a number.
    matters = any(isinstance(x, float) or hasattr(x, "_origin") for x in examples.values())
    others = {k: as_compared(examples[k]) for k in lost.keys() - numbers.keys() if matters}
    made = {name: x for name, x in own.items() if not has_tracers(x)}
    drew_from = state if state and has_drawn_since(state) else None
    origin = Origin(examples, kept, made, key=value_key(others), drew_from=drew_from)
    object.__setattr__(node, "_origin", origin)
    object.__setattr__(node, "_unkept", numbers)


def _untraced(value: Any) -> Any:
    def example(x: Any) -> Any:
        if not isinstance(x, jax.core.Tracer) or not isinstance(x.dtype, np.dtype):
            return None if isinstance(x, jax.core.Tracer) else x
        return np.ones(x.shape, x.dtype) if x.ndim else np.ones((), x.dtype).item()

    return jax.tree.map(example, value) if has_tracers(value) else value


def _signatures(cls: type) -> Iterator[list[inspect.Parameter]]:
    """The parameters of a constructor, and of each inherited one that it may pass `**` on to."""
    for init in dict.fromkeys(vars(base).get("__init__") for base in cls.__mro__):
        if inspect.isfunction(init):
            yield (own := _parameters_of(init))
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                return


@functools.lru_cache(maxsize=512)
def _parameters_of(init: Callable[..., None]) -> list[inspect.Parameter]:
    return list(inspect.signature(init).parameters.values())[1:]


def parameters(cls: type) -> list[str]:
    """The names of the arguments that a class's constructor declares."""
    found = (p for own in _signatures(cls) for p in own)
    return list({p.name: p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)})


def takes_any(cls: type) -> bool:
    """Whether a class's constructor takes arguments that nothing declares."""
    last = [[], *_signatures(cls)][-1]
    return any(p.kind is p.VAR_KEYWORD for p in last)


def _by_name(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments of a call, with its defaults. Positional ones without a name are under "*"."""
    signatures = list(_signatures(cls))
    names = next(
        filter(None, ([p.name for p in x if p.kind in _POSITIONAL] for x in signatures)), []
    )
    defaults = {p.name: p.default for p in signatures[0] if p.default is not p.empty}
    rest = {"*": args[len(names) :]} if len(args) > len(names) else {}
    return defaults | dict(zip(names, args, strict=False)) | rest | kwargs


def arguments(node: Any) -> dict[str, Any]:
    """By name, the arguments with which a node's class constructs it as it is now."""
    own, origin = vars(node), node._origin
    if origin is None:
        return {name: own[name] for name in parameters(type(node)) if name in own}
    found = origin.given | node._unkept
    for name, attribute in origin.kept.items():
        if not is_same(own[attribute], found[name]) or hasattr(own[attribute], "_origin"):
            found[name] = own[attribute]
    return found


def construct(like: Any, given: Mapping[str, Any], held: Mapping[str, Any]) -> Any:
    """A node of the class of `like`, made from these arguments and the same random numbers.

    The constructor finds the attributes `held`, and cannot change them.
    """
    cls = type(like)
    named = dict(given) if is_ours(cls) else snapshot(dict(given))
    first = next(_signatures(cls), [])
    kinds = _POSITIONAL if "*" in named else _POSITIONAL[:1]
    args = [named.pop(p.name) for p in first if p.kind in kinds] + list(named.pop("*", ()))
    node = cls.__new__(cls, *args, **named)
    vars(node).update(held)
    object.__setattr__(node, "_held", frozenset(held))
    # Only what depends on a traced value is to be traced.
    with jax.ensure_compile_time_eval(), drawing_from(like._origin and like._origin.drew_from):
        node.__init__(*args, **named)
    object.__setattr__(node, "_held", frozenset())
    vars(node).update(held)
    return holding(node, held)


def holding(node: Any, names: Any) -> Any:
    """The node, marked so that these attributes keep their values whenever it is made again."""
    if node._origin is not None and not node._origin.held.issuperset(names):
        origin = dataclasses.replace(node._origin, held=node._origin.held.union(names))
        object.__setattr__(node, "_origin", origin)
    return node


def rebound(values: Mapping[str, Any], old: Any, new: Any) -> dict[str, Any]:
    """Attributes, in which each method of `old` has become that of `new`."""
    return {
        name: types.MethodType(x.__func__, new) if inspect.ismethod(x) and x.__self__ is old else x
        for name, x in values.items()
    }


def unbound(node: Any) -> dict[str, Any]:
    """A node's attributes. Those that are its own methods no longer refer to it."""
    return rebound(vars(node), node, SELF)


def cached_names(node: Any) -> list[str]:
    """The attributes that a `functools.cached_property` has derived, which any change outdates."""
    kind = type(node)
    return [k for k in vars(node) if isinstance(getattr(kind, k, None), functools.cached_property)]


def is_number(value: Any) -> bool:
    """Whether a value is a number, or an array of them."""
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    return isinstance(value, _NUMBERS) and kind in "biufc"


def has_tracers(tree: Any) -> bool:
    """Whether any leaf of a pytree is traced."""
    try:
        return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))
    except ValueError:  # a dict whose keys cannot be sorted is no pytree
        return False


def _closure(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]


def is_traced(value: Any, depth: int = 6) -> bool:
    """Whether a value holds a traced array, also in an object's attributes or in a closure."""
    if isinstance(value, jax.core.Tracer):
        return True
    if not depth or isinstance(value, (*_NUMBERS, str, type, types.ModuleType)):
        return False
    if structure_of(value).num_nodes != 1 or not jax.tree.leaves(value):
        return any(is_traced(x, depth - 1) for x in jax.tree.leaves(value))
    inside = [*getattr(value, "__dict__", {}).values(), getattr(value, "__self__", None)]
    if isinstance(value, functools.partial):
        inside += [value.func, value.args, value.keywords]
    elif isinstance(value, types.FunctionType):
        inside += [value.__defaults__, *_closure(value)]
    return any(is_traced(x, depth - 1) for x in inside)


def is_same(first: Any, second: Any) -> bool:
    """Whether two values are equal, as far as float32 can tell. A list may equal an array."""
    if first is second:
        return True
    if isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return False
    x, y = _as_array(first), _as_array(second)
    if x is not None and y is not None:
        if "f" in (x.dtype.kind, y.dtype.kind):
            with np.errstate(over="ignore"):
                return np.array_equal(x.astype(np.float32), y.astype(np.float32), equal_nan=True)
        return np.array_equal(x, y)
    if (structure := structure_of(first)) == structure_of(second) and structure.num_nodes > 1:
        return all(map(is_same, jax.tree.leaves(first), jax.tree.leaves(second)))
    if isinstance(first, types.FunctionType) and isinstance(second, types.FunctionType):
        closures = ((x.__defaults__, _closure(x)) for x in (first, second))
        return first.__code__ is second.__code__ and len(set(map(value_key, closures))) == 1
    return not is_traced((first, second)) and value_key(first) == value_key(second)


def _as_array(value: Any) -> np.ndarray | None:
    if not isinstance(value, (*_NUMBERS, list, tuple)):
        return None
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # random keys, traced values, or rows of different lengths
        return None
    return array if array.dtype.kind in "biuf" else None
