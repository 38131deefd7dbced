"""Spaces: what observations and actions look like. They are static, and compare by value."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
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
    dtype = np.dtype(np.int32)

    def sample(self, key: jax.Array) -> jax.Array:
        sizes = np.reshape(self.sizes, self.shape)
        return self.from_index(jax.random.randint(key, self.shape, 0, sizes, jnp.int32))

    def from_index(self, index: Any) -> Any:
        """The elements at places that count from 0."""
        return index + np.array(self.start, np.int32) if np.any(self.start) else index

    def to_index(self, x: Any) -> Any:
        """The inverse of `from_index`."""
        return x - np.array(self.start, np.int32) if np.any(self.start) else x

    def within(self, x: np.ndarray) -> np.ndarray:
        x = self.to_index(x)
        return (x >= 0) & (x < np.reshape(self.sizes, self.shape)) & (x == np.floor(x))

    def _identity(self) -> tuple[Any, ...]:
        return self.sizes, self.start


class Discrete(Choices):
    """The `n` integers from `start`. An action mask has shape `[n]`."""

    def __init__(self, n: int, *, start: int = 0) -> None:
        self.n, self.start = whole_number("n", n, example=2), _start(start)
        self.sizes, self.shape = (self.n,), ()

    def __repr__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"


class MultiDiscrete(Choices):
    """A vector of choices; entry `i` is one of the `nvec[i]` integers from `start[i]`, or 0.

    An action mask is the heads' masks end to end, `[sum(nvec)]`, or a tuple with one per head.
    """

    def __init__(self, nvec: Sequence[int] | np.ndarray | jax.Array, *, start: Any = 0) -> None:
        if np.ndim(nvec) != 1 or len(nvec) == 0:
            raise InputError(
                f"MultiDiscrete needs a list of sizes, got {nvec!r}. Try MultiDiscrete([3, 2])."
            )
        self.nvec = tuple(whole_number("nvec", size, example=[3, 2]) for size in nvec)
        self.sizes, self.shape = self.nvec, (len(self.nvec),)
        if np.shape(start) not in ((), self.shape):
            raise InputError(f"start needs one number, or {len(self.nvec)}; got {start!r}. Try 0.")
        self.start = tuple(map(_start, np.broadcast_to(start, self.shape)))

    def __repr__(self) -> str:
        start = f", start={list(self.start)}" if any(self.start) else ""
        return f"MultiDiscrete({list(self.nvec)}{start})"


def _start(value: Any) -> int:
    return whole_number("start", value, low=-(2**30), high=2**30, example=0)


def flat_mask(space: Space, mask: Any, library: Any = jnp) -> Any:
    """An action mask in its one internal form: boolean, `[..., sum of the heads' sizes]`."""
    if not isinstance(space, Choices):
        raise InputError(f"An action mask needs a Discrete or MultiDiscrete space, not {space}.")
    heads, total = len(space.sizes), sum(space.sizes)
    if isinstance(space, MultiDiscrete) and isinstance(mask, list | tuple):
        parts = [library.asarray(part) for part in mask]
        if [part.shape[-1:] for part in parts] == [(size,) for size in space.sizes]:
            mask = library.concatenate(parts, axis=-1)
    try:
        mask = library.asarray(mask)
    except (TypeError, ValueError):
        raise InputError(f"An action mask for {space} has {total} entries, got {mask!r}.") from None
    if heads > 1 and len(set(space.sizes)) == 1 and mask.shape[-2:] == (heads, space.sizes[0]):
        mask = mask.reshape(*mask.shape[:-2], total)
    if mask.shape[-1:] != (total,):
        raise InputError(f"An action mask for {space} has {total} entries, got shape {mask.shape}.")
    if jnp.issubdtype(mask.dtype, jnp.floating):
        raise InputError(f"An action mask must be boolean, True meaning legal; got {mask.dtype}.")
    return mask.astype(bool)


def _check_entries(space: Space, x: np.ndarray) -> None:
    if not np.isfinite(x).all():
        raise InputError("The observation holds NaN or infinity; every entry must be finite.")
    if isinstance(space, Choices) and not space.within(x).all():
        raise InputError(f"The observation holds {x[~space.within(x)].flat[0]}, outside {space}.")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Spec:
    """What an agent may know about an environment before acting in it.

    Attributes:
        observation_space: A space, or a pytree (usually a dict) of spaces.
        action_space: A space.
        masked: Whether steps come with an action mask.
    """

    observation_space: PyTree
    action_space: Space
    masked: bool = False

    def __hash__(self) -> int:
        spaces = tuple(jax.tree.leaves(self.observation_space))
        return hash((spaces, self.action_space, self.masked))

    def zero_obs(self, *batch: int) -> PyTree:
        """An all-zero observation with leading axes `batch`."""
        return jax.tree.map(
            lambda s: jnp.zeros((*batch, *s.shape), s.dtype), self.observation_space
        )

    def on_host(self, obs: PyTree, mask: Any) -> tuple[PyTree, np.ndarray | None, tuple[int, ...]]:
        """A user's observations and masks as checked NumPy arrays, and their leading axes."""
        space = self.observation_space
        batch: tuple[int, ...]
        if (
            type(obs) is np.ndarray
            and type(space) is Box
            and (obs.shape, obs.dtype) == (space.shape, space.dtype)
        ):
            batch = ()  # the usual case, kept quick
            _check_entries(space, obs)
        else:
            obs, batch = self.conform_obs(obs)
            obs = jax.tree.map(np.asarray, obs)
            jax.tree.map(_check_entries, space, obs)
        if mask is not None:
            mask = self.conform_mask(mask, batch, np)
        return obs, mask, batch

    def conform_mask(self, mask: Any, batch: tuple[int, ...], library: Any = jnp) -> Any:
        """A flat mask for each observation of a batch."""
        mask = flat_mask(self.action_space, mask, library)
        if mask.shape[:-1] not in ((), batch):
            raise InputError(
                f"The action mask has shape {mask.shape}; for these observations it must be "
                f"{batch + mask.shape[-1:]}."
            )
        return (
            mask
            if mask.shape[:-1] == batch
            else library.broadcast_to(mask, batch + mask.shape[-1:])
        )

    def conform_obs(self, obs: PyTree) -> tuple[PyTree, tuple[int, ...]]:
        """`obs` as arrays of the space's dtypes, and the leading axes that they share."""
        spaces, structure = (
            jax.tree.leaves(self.observation_space),
            structure_of(self.observation_space),
        )
        try:
            parts = structure.flatten_up_to(dict(obs) if isinstance(obs, Mapping) else obs)
            arrays = [x if isinstance(x, jax.Array) else np.asarray(x) for x in parts]
            given = arrays
            with np.errstate(all="ignore"):
                arrays = [x.astype(s.dtype) for x, s in zip(arrays, spaces, strict=True)]
        except jax.errors.TracerArrayConversionError:
            return self.conform_obs(structure.unflatten([jnp.asarray(x) for x in parts]))
        except (TypeError, ValueError):
            raise InputError(
                f"The observation does not have the structure of {self.observation_space}: "
                f"got {jax.tree.map(np.shape, obs)}."
            ) from None
        for before, x, space in zip(given, arrays, spaces, strict=True):
            if isinstance(x, np.ndarray) and x.dtype.kind != "f" and (changed := before != x).any():
                raise InputError(
                    "The observation holds "
                    f"{str(before[changed][0]).replace('nan', 'NaN')}, "
                    f"and {space} holds {space.dtype}."
                )
        batch = arrays[0].shape[: max(0, arrays[0].ndim - len(spaces[0].shape))]
        for x, space in zip(arrays, spaces, strict=True):
            if x.shape != batch + space.shape:
                raise InputError(
                    f"The observation has shape {x.shape}, which does not fit {space}: "
                    f"expected {batch + space.shape}."
                )
        return structure.unflatten(arrays), batch
