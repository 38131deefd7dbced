"""Spaces: what observations and actions look like. They are static, and compare by value."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import PyTree, structure_of


class Space:
    """A set of arrays of one shape and dtype."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def sample(self, key: jax.Array) -> jax.Array:
        """Draw one element."""
        raise NotImplementedError

    def contains(self, x: ArrayLike) -> bool:
        """Whether `x` is one element of the space."""
        x = np.asarray(x)
        return x.shape == self.shape and bool(self.within(x).all())

    def within(self, x: np.ndarray) -> np.ndarray:
        """Which entries of `x` `[..., *shape]` have an allowed value."""
        raise NotImplementedError

    def _identity(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


class Box(Space):
    """Arrays between `low` and `high`, inclusive. Bounds broadcast, and may be infinite.

    >>> Box(-1.0, 1.0, (2,)).contains([0.5, -1.0])
    True
    """

    def __init__(
        self,
        low: ArrayLike | Sequence[Any],
        high: ArrayLike | Sequence[Any],
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        # 64-bit types would be narrowed by JAX with a warning at every use.
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
        try:
            if shape is None:
                shape = np.broadcast_shapes(np.shape(low), np.shape(high))
            self.shape = tuple(whole_number("shape", size) for size in shape)
            self.low = np.broadcast_to(np.array(low, self.dtype), self.shape)
            self.high = np.broadcast_to(np.array(high, self.dtype), self.shape)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"Box needs constant bounds that broadcast to a tuple shape, got low={low!r}, "
                f"high={high!r}, shape={shape!r}. Try Box(-1.0, 1.0, (2,))."
            ) from error
        if not np.all(self.low <= self.high):
            raise InputError(
                f"Box needs low <= high, got low={low!r}, high={high!r}. Try Box(-1.0, 1.0, (2,))."
            )
        self._key = (self.shape, self.dtype, self.low.tobytes(), self.high.tobytes())

    @property
    def size(self) -> int:
        """How many numbers one element holds."""
        return math.prod(self.shape)

    @property
    def bounded(self) -> bool:
        """Whether every bound is finite."""
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    def sample(self, key: jax.Array) -> jax.Array:
        """Uniform between finite bounds; elsewhere a standard normal, clipped."""
        if not jnp.issubdtype(self.dtype, jnp.floating):
            high = self.high.astype(np.int32) + 1
            drawn = jax.random.randint(key, self.shape, self.low.astype(np.int32), high)
            return drawn.astype(self.dtype)
        finite = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(finite, self.low, 0), np.where(finite, self.high, 0)
        share = jax.random.uniform(key, self.shape, jnp.float32, minval=1e-7)
        drawn = jnp.where(finite, low * (1 - share) + high * share, jax.scipy.special.ndtri(share))
        return jnp.clip(drawn, self.low, self.high).astype(self.dtype)

    def within(self, x: np.ndarray) -> np.ndarray:
        return (self.low <= x) & (x <= self.high)

    def _identity(self) -> tuple[Any, ...]:
        return self._key

    def nearest(self, x: jax.Array) -> jax.Array:
        """The elements nearest to float32 values `[..., *shape]`."""
        if jnp.issubdtype(self.dtype, jnp.floating):
            return jnp.clip(x, self.low, self.high).astype(self.dtype)
        # Large whole bounds are not exact in float32, so they are applied again afterwards.
        rounded = jnp.clip(jnp.floor(x + 0.5), *np.array([self.low, self.high], np.float32))
        if self.dtype == bool:  # its bounds are exact, and XLA cannot always clamp booleans
            return rounded.astype(bool)
        return jnp.clip(rounded.astype(self.dtype), self.low, self.high)

    def __repr__(self) -> str:
        def short(bound: np.ndarray) -> str:
            if np.all(bound == bound.flat[0]):
                return f"{float(bound.flat[0]):g}"
            text = np.array2string(
                bound.astype(float), separator=", ", threshold=8, formatter={"all": "{:g}".format}
            )
            return " ".join(text.split())

        dtype = "" if self.dtype == np.float32 else f", {self.dtype}"
        return f"Box({short(self.low)}, {short(self.high)}, {self.shape}{dtype})"


class Choices(Space):
    """One or more independent choices, each among `start .. start + size - 1`."""

    sizes: tuple[int, ...]
    start: Any  # an int, or one for each choice
    dtype: np.dtype[Any] = np.dtype(np.int32)

    def sample(self, key: jax.Array) -> jax.Array:
        sizes = np.reshape(self.sizes, self.shape)
        return self.from_index(jax.random.randint(key, self.shape, 0, sizes, jnp.int32))

    def from_index(self, index: Any) -> Any:
        """The elements at places that count from 0."""
        return (index + self._starts if np.any(self.start) else index).astype(self.dtype)

    def to_index(self, x: Any) -> Any:
        """The inverse of `from_index`."""
        return x - self._starts if np.any(self.start) else x

    @property
    def _starts(self) -> np.ndarray:
        return np.array(self.start, np.int32).reshape(self.shape)

    def within(self, x: np.ndarray) -> np.ndarray:
        x = self.to_index(x)
        return (x >= 0) & (x < np.reshape(self.sizes, self.shape)) & (x == np.floor(x))

    def _identity(self) -> tuple[Any, ...]:
        return self.sizes, self.start, self.shape, self.dtype


class Discrete(Choices):
    """The `n` integers from `start`. An action mask has shape `[n]`."""

    def __init__(self, n: int, *, start: int = 0, dtype: DTypeLike = np.int32) -> None:
        self.n, self.start = whole_number("n", n, example=2), _start(start)
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
        self.sizes, self.shape = (self.n,), ()

    def __repr__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"


class MultiDiscrete(Choices):
    """An array of choices; entry `i` is one of the `nvec[i]` integers from `start[i]`, or 0.

    An action mask is the heads' masks end to end, `[sum(nvec)]`, or a tuple with one per head.
    """

    def __init__(
        self,
        nvec: Sequence[Any] | np.ndarray | jax.Array,
        *,
        start: Any = 0,
        dtype: DTypeLike = np.int32,
    ) -> None:
        sizes = np.array(nvec, object)
        if not sizes.ndim or not sizes.size:
            raise InputError(
                f"MultiDiscrete needs a list of sizes, got {nvec!r}. Try MultiDiscrete([3, 2])."
            )
        self.nvec = tuple(whole_number("nvec", size, example=[3, 2]) for size in sizes.flat)
        self.sizes, self.shape = self.nvec, sizes.shape
        if np.shape(start) not in ((), self.shape):
            raise InputError(f"start needs one number, or {len(self.nvec)}; got {start!r}. Try 0.")
        self.start = tuple(map(_start, np.broadcast_to(start, self.shape).flat))
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    def __repr__(self) -> str:
        start = f", start={self._starts.tolist()}" if any(self.start) else ""
        dtype = "" if self.dtype == np.int32 else f", dtype={self.dtype}"
        return f"MultiDiscrete({np.reshape(self.nvec, self.shape).tolist()}{start}{dtype})"


def _start(value: Any) -> int:
    return whole_number("start", value, low=-(2**30), high=2**30, example=0)


def choice_sizes(space: PyTree) -> tuple[int, ...]:
    """The number of options in each choice of a space, or of a dict or tuple of spaces."""
    parts = [part for part in jax.tree.leaves(space) if isinstance(part, Choices)]
    return tuple(size for part in parts for size in part.sizes)


def zeros_in(space: PyTree, *batch: int, library: Any = jnp) -> PyTree:
    """Zeros with the structure, shapes and dtypes of a space, and leading axes `batch`."""
    return jax.tree.map(lambda part: library.zeros((*batch, *part.shape), part.dtype), space)


def unbounded(arrays: PyTree) -> PyTree:
    """For each array, the widest Box of its shape and dtype. The arrays may be abstract."""

    def widest(x: Any) -> Box:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return Box(-np.inf, np.inf, x.shape)
        limits = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return Box(*limits, x.shape, x.dtype)

    return jax.tree.map(widest, arrays)


def same_actions(ours: PyTree, theirs: PyTree) -> bool:
    """Whether two action spaces hold the same actions, apart from dtypes and their rounding."""

    def same(a: Space, b: Space) -> bool:
        if isinstance(a, Choices) and isinstance(b, Choices):
            return (type(a), a.sizes, a.start) == (type(b), b.sizes, b.start)
        if isinstance(a, Box) and isinstance(b, Box) and a.shape == b.shape:
            return np.allclose([a.low, a.high], [b.low, b.high], rtol=1e-6, atol=0)
        return False

    return structure_of(ours) == structure_of(theirs) and jax.tree.all(
        jax.tree.map(same, ours, theirs)
    )


def sizes_of(space: PyTree) -> PyTree:
    """The shape of each Box, and the sizes of each choice: all that a network depends on."""
    return jax.tree.map(lambda part: getattr(part, "sizes", part.shape), space)
