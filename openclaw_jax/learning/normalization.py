"""Normalising observations, rewards and advantages."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.differentiation import finite_sqrt
from openclaw_jax.core.pytree import Obs, PyTree, structure_of
from openclaw_jax.core.record import Record, marked_field, static_field
from openclaw_jax.core.shapes import check_shapes
from openclaw_jax.core.spaces import Box, Choices, Space
from openclaw_jax.core.spec import Spec

# Standardised values are clipped here, so that a feature that has hardly varied so far
# cannot swamp a network the first time it does.
CLIP = 10.0


class Moments(Record):
    """Mean and variance of everything seen, merged batch by batch (Chan et al. 1979).

    >>> moments = Moments.create().update(jnp.array([1.0, 5.0]))
    >>> float(moments.mean), float(moments.variance)
    (3.0, 4.0)
    """

    # These span many orders of magnitude, so they are never quantised.
    mean: jax.Array = marked_field(exact=True)
    variance: jax.Array = marked_field(exact=True)
    count: jax.Array  # [] float32: unlike an int32, it cannot wrap round

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Moments of no data, which leave values as they are."""
        zero = jnp.zeros(shape, jnp.float32)
        return cls(zero, zero + 1, jnp.zeros((), jnp.float32))

    def update(self, batch: jax.Array, where: jax.Array | None = None) -> "Moments":
        """Add samples `[..., *shape]`, or only those that `where` `[...]` marks (at least one)."""
        batch = batch.reshape(-1, *self.mean.shape).astype(jnp.float32)
        if where is not None:
            where = where.reshape(-1, *[1] * self.mean.ndim)
        added = len(batch) if where is None else where.sum()
        count = self.count + added
        weight = added / count
        shift, spread = batch.mean(0, where=where) - self.mean, batch.var(0, where=where)
        variance = self.variance + weight * (spread - self.variance + (1 - weight) * shift**2)
        return Moments(self.mean + weight * shift, jnp.maximum(variance, 0), count)

    @property
    def std(self) -> jax.Array:
        """The standard deviation, kept above zero."""
        return jnp.sqrt(self.variance + 1e-8)

    def standardize(self, x: jax.Array) -> jax.Array:
        """(x − mean) / std, clipped to ±10 once there is data."""
        limit = jnp.where(self.count > 0, CLIP, jnp.inf)
        return jnp.clip((x - self.mean) / self.std, -limit, limit)


def standardize(advantage: jax.Array) -> jax.Array:
    """(A − mean A) / std A along the last axis, which needs two or more entries.

    >>> standardize(jnp.array([1.0, 5.0])).tolist()
    [-1.0, 1.0]
    """
    check_shapes("standardize", least_rank=1, advantage=advantage)
    centred = advantage - advantage.mean(-1, keepdims=True)
    return centred / (finite_sqrt((centred**2).mean(-1, keepdims=True)) + 1e-8)


class Encoder(Record):
    """Turns observations into float32 network inputs of the same pytree structure.

    Choices become one-hot vectors. A Box keeps its shape. It is standardised if the encoder keeps
    moments; otherwise, with `scale_pixels`, bytes from 0 to 255 are scaled to [0, 1].

    >>> encoder = Encoder.create(Spec(Box(0, 255, (2,), np.uint8), None))
    >>> encoder(jnp.array([0, 255], jnp.uint8)).tolist()
    [0.0, 1.0]
    """

    spec: Spec
    moments: tuple[Moments | None, ...]  # one entry per leaf of the observation
    scale_pixels: bool = static_field(default=True)

    @classmethod
    def create(cls, spec: Spec, *, normalize: bool = False, scale_pixels: bool = True) -> "Encoder":
        """An encoder that has seen nothing."""
        spaces = jax.tree.leaves(spec.observation_space)
        moments = (
            Moments.create(s.shape) if normalize and isinstance(s, Box) else None for s in spaces
        )
        return cls(spec, tuple(moments), scale_pixels)

    @property
    def scaled_spaces(self) -> list[Space]:
        """The spaces whose bytes are divided by 255."""
        pairs = zip(jax.tree.leaves(self.spec.observation_space), self.moments, strict=True)
        raw = [space for space, moments in pairs if moments is None and self.scale_pixels]
        return [
            s for s in raw if isinstance(s, Box) and s.dtype == np.uint8 and s.high.max() == 255
        ]

    def __call__(self, obs: Obs, keys: Sequence[str] = ()) -> PyTree:
        """Encode observations with any leading axes; with `keys`, only those of a dict."""
        spaces = self.spec.observation_space
        moments = structure_of(spaces).unflatten(self.moments)
        if keys:
            spaces, moments, obs = ({key: x[key] for key in keys} for x in (spaces, moments, obs))
        return jax.tree.map(self._encode, spaces, moments, obs)

    def update(self, obs: Obs, where: jax.Array | None = None) -> "Encoder":
        """Add observations with any leading axes to the moments, or those that `where` marks."""
        pairs = zip(self.moments, jax.tree.leaves(obs), strict=True)
        return self.replace(
            moments=tuple(None if m is None else m.update(x, where) for m, x in pairs)
        )

    def _encode(self, space: Space, moments: Moments | None, x: jax.Array) -> jax.Array:
        if isinstance(space, Choices):
            heads = space.to_index(x).reshape(*x.shape[: x.ndim - len(space.shape)], -1)
            if len(set(space.sizes)) == 1:  # encode all at once, as a grid has many choices
                alike = jax.nn.one_hot(heads, space.sizes[0], dtype=jnp.float32)
                return alike.reshape(*heads.shape[:-1], sum(space.sizes))
            codes = [
                jax.nn.one_hot(heads[..., i], size, dtype=jnp.float32)
                for i, size in enumerate(space.sizes)
            ]
            return jnp.concatenate(codes, axis=-1)
        x = x.astype(jnp.float32)
        if moments is not None:
            return moments.standardize(x)
        return x / 255 if space in self.scaled_spaces else x
