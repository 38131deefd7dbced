"""What the adapters of suites that are written in JAX share."""

import collections
import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.node import attributes, call_text, overridable
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree, is_key, structure_of
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import unbounded, zeros_in
from openclaw_jax.envs.adapters.info import LogsInfo, Names, numbers_in
from openclaw_jax.envs.base import NO_LIMIT, Adapter, Env

T = TypeVar("T")
_REFUSALS = (
    TypeError,
    ValueError,
    LookupError,
    AssertionError,
    AttributeError,
    ImportError,
    NotImplementedError,
)
_KEPT = 256
_found: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


class Step(NamedTuple):
    """One step of a suite's environment. Its time limit is not in `terminated`."""

    state: PyTree
    obs: Obs
    reward: Any
    terminated: Any
    info: Mapping[str, Any]


class WithMetrics(Record):
    """A suite's state, with the metrics that were asked of its `info`."""

    inner: PyTree
    metrics: dict[str, jax.Array]


class Suite(Env, Adapter, LogsInfo):
    """An environment of another library, inside the compiled program.

    A subclass gives `tasks`, `_make`, `_begin`, `_advance` and `action_space`. Each argument is
    kept in an attribute, so that it can be stored and swept.

    Args:
        source: A registered name, or an environment of that library without wrappers.
        max_steps: The time limit, if not the task's own.
        last_info: Keys of `info` whose values in an episode's last step are logged.
        summed_info: Keys of `info` whose sums over an episode are logged, as `total_KEY`.
        options: For the library's constructor.
    """

    _needed_method: ClassVar[str] = "step"  # every environment of the library has this method

    def __init__(
        self,
        source: Any,
        *,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        self.source = self.find_task(source) if isinstance(source, str) else source
        vars(self).update(options)
        if max_steps is not None:
            self.max_steps = whole_number("max_steps", max_steps, example=1000)
        self.keep_info_names(last_info, summed_info)
        if not isinstance(source, str):
            if self._construction:
                raise InputError(
                    f"{', '.join(self._construction)} cannot change an environment that exists. "
                    "Pass its name."
                )
            if isinstance(source, type) or not hasattr(type(source), self._needed_method):
                raise InputError(
                    f"{source!r} is no {self.library} environment. Pass a name, or one without "
                    "wrappers."
                )
        self._check(self._inner)
        if self._options:
            with self._explained():
                self._first_types  # noqa: B018, as some arguments fail only when an episode starts
        if self.info_names:
            self.check_info(self._step_types.info)

    def _make(self, name: str, **options: Any) -> Any:
        """The library's environment."""
        raise NotImplementedError

    def _check(self, inner: Any) -> None:
        """Refuse an environment or an argument that cannot work."""

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        raise NotImplementedError

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        raise NotImplementedError

    def _own_limit(self) -> int:
        return NO_LIMIT

    def _cut_short(self, state: Any) -> Any:
        """Whether the library has truncated the episode, which it may do before `max_steps`."""
        return False

    def _legal(self, state: Any) -> Any:
        return None

    def _measure(self, state: Any) -> dict[str, Any]:
        return {}

    def _picture(self, state: Any) -> Any:
        """What the suite's own renderer makes of a state, or None if it has none."""
        return None

    @property
    def _options(self) -> dict[str, Any]:
        """The arguments for the library: the attributes that the adapter does not declare."""
        named = {"source", *inspect.signature(type(self)).parameters}
        own = attributes(self).items()
        return {k: x for k, x in own if k not in named and not hasattr(type(self), k)}

    @property
    def _construction(self) -> dict[str, Any]:
        """The options that `_make` takes. The library computes with them, so they are static."""
        return self._options

    @property
    def _always_static(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"source", *self._construction})

    @property
    def _inner(self) -> Any:
        if not isinstance(self.source, str):
            return self.source
        options = self._construction

        def make() -> Any:
            quiet = contextlib.redirect_stdout(sys.stderr)
            with self._explained(), quiet, jax.ensure_compile_time_eval():
                return self._make(self.source, **options)

        kind: type = type(self)
        return remembered((kind, self.source, value_key(options)), make)

    @property
    def _is_users(self) -> bool:
        """Whether the task's class is not one of the library's own, whose rules are known."""
        return not type(self._inner).__module__.startswith(f"{self.library}.")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Report the library's refusal together with the arguments that it was given."""
        try:
            yield
        except InputError:
            raise
        except _REFUSALS as error:
            given = call_text("", self._options)[1:-1]
            raise InputError(
                f"{self.library} cannot make {self.source}{given and f' with {given}'}: {error}"
            ) from error

    def _once(self, name: str, find: Callable[[], T]) -> T:
        """Cache the result of a slow `find`, which must not depend on any traced value."""
        shapes = tuple(getattr(x, "shape", ()) for x in jax.tree.leaves(self))
        return remembered((name, structure_of(self), shapes), find)

    @property
    def _first_types(self) -> tuple[PyTree, Obs]:
        return self._once("begin", lambda: jax.eval_shape(lambda: self._begin(jax.random.key(0))))

    @property
    def _step_types(self) -> Step:
        def step(state: PyTree) -> Step:
            action = zeros_in(self.action_space, *self.agent_shape)
            stepped = self._advance(jax.random.key(0), state, action)
            return stepped._replace(info=numbers_in(stepped.info))

        return self._once("advance", lambda: jax.eval_shape(step, self._first_types[0]))

    @overridable
    def max_steps(self) -> int:
        return self._own_limit()

    @property
    def observation_space(self) -> Any:
        return unbounded(self._first_types[1])

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, obs = self._begin(key)
        # Some states start with whole numbers where steps put floats.
        state = typed_like(state, self._step_types.state)
        if self.info_names:
            zeros = dict.fromkeys(self.info_names, jnp.float32(0))
            state = WithMetrics(state, self.info_metrics(zeros, {}))
        return state, obs

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        before = self._own_state(state)
        # Some libraries write into the dicts of the state that they are given.
        after, obs, reward, terminated, info = self._advance(
            key, jax.tree.map(lambda x: x, before), jax.tree.map(jnp.asarray, action)
        )
        after = typed_like(after, before)
        if self.info_names:
            numbers = numbers_in(info)
            means = {name: jnp.float32(numbers[name]).mean() for name in self.info_names}
            after = WithMetrics(after, self.info_metrics(means, state.metrics))
        return after, obs, reward, terminated

    def truncated(self, state: Any) -> Any:
        return self._cut_short(self._own_state(state))

    def action_mask(self, state: Any) -> Any:
        return self._legal(self._own_state(state))

    def metrics(self, state: Any) -> dict[str, Any]:
        return self._measure(self._own_state(state)) | (state.metrics if self.info_names else {})

    def render(self, state: Any) -> Any:
        if (picture := self._picture(self._own_state(state))) is None:
            raise InputError(
                f"{self.library} has no picture of {self.source}. Put a Wrapper around it that has "
                "a method render(state), which gives an RGB image."
            )
        return picture

    def _own_state(self, state: Any) -> PyTree:
        return state.inner if isinstance(state, WithMetrics) else state


class SuiteWithParameters(Suite):
    """A suite whose functions take parameters. Float parameters can be swept and randomised."""

    @property
    def _defaults(self) -> Any:
        return self._inner.default_params

    @property
    def _constructor_names(self) -> Collection[str]:
        """The options that go to the constructor of a task that is given by name."""
        return ()

    @property
    def _construction(self) -> dict[str, Any]:
        names = self._constructor_names if isinstance(self.source, str) else ()
        return {name: x for name, x in self._options.items() if name in names}

    @property
    def default_parameters(self) -> dict[str, Any]:
        """The library's parameters by name."""
        defaults = self._defaults
        return {field.name: getattr(defaults, field.name) for field in dataclasses.fields(defaults)}

    @property
    def _params(self) -> Any:
        known = self.default_parameters
        return self._defaults.replace(**{k: x for k, x in vars(self).items() if k in known})

    def _check(self, inner: Any) -> None:
        known = [*self.default_parameters, *self._constructor_names]
        for name in self._options.keys() - {*known, *self._construction}:
            raise unknown(f"{self.library} parameter", name, known)


def raw_key(key: Key) -> jax.Array:
    """The same key as two numbers, which is the form that most suites keep in their states."""
    return jax.random.key_data(key) if is_key(key) else key


def typed_like(tree: PyTree, example: PyTree) -> PyTree:
    """`tree` in the dtypes and shapes of `example`, since some libraries' steps change them."""
    return jax.tree.map(
        lambda x, like: x if is_key(like) else jnp.asarray(x, like.dtype).reshape(like.shape),
        tree,
        example,
    )


def remembered(key: Hashable, find: Callable[[], T]) -> T:
    """What `find` gave for this key, among the most recent ones."""
    value = _found.pop(key) if key in _found else find()
    _found[key] = value
    while len(_found) > _KEPT:
        _found.popitem(last=False)
    return value
