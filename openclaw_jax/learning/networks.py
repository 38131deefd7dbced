"""Networks, and the encoding of observations that they all share."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree, Record, structure_of
from openclaw_jax.core.spaces import Box, Choices, Space, Spec
from openclaw_jax.learning.normalization import Moments

Activation = Literal["tanh", "relu", "silu", "elu"]


class Encoder(Record):
    """Turns observations into float32 network inputs of the same pytree structure.

    Choices become one-hot vectors. Boxes keep their shape, and are standardised if the encoder
    keeps moments.
    """

    spec: Spec
    moments: tuple[Moments | None, ...]  # one entry per leaf of the observation

    @classmethod
    def create(cls, spec: Spec, *, normalize: bool) -> "Encoder":
        """An encoder that has seen nothing."""
        spaces = jax.tree.leaves(spec.observation_space)
        moments = (
            Moments.create(s.shape) if normalize and isinstance(s, Box) else None for s in spaces
        )
        return cls(spec, tuple(moments))

    def __call__(self, obs: PyTree) -> PyTree:
        """Encode observations with any leading axes."""
        spaces, structure = (
            jax.tree.leaves(self.spec.observation_space),
            structure_of(self.spec.observation_space),
        )
        return structure.unflatten(map(_encode, spaces, self.moments, jax.tree.leaves(obs)))

    def update(self, obs: PyTree) -> "Encoder":
        """Add observations with any leading axes to the moments."""
        pairs = zip(self.moments, jax.tree.leaves(obs), strict=True)
        return self.replace(moments=tuple(m and m.update(x) for m, x in pairs))


def _encode(space: Space, moments: Moments | None, x: jax.Array) -> jax.Array:
    if isinstance(space, Choices):
        heads = space.to_index(x) if space.shape else space.to_index(x)[..., None]
        codes = [
            jax.nn.one_hot(heads[..., i], n, dtype=jnp.float32) for i, n in enumerate(space.sizes)
        ]
        return jnp.concatenate(codes, axis=-1)
    x = x.astype(jnp.float32)
    return x if moments is None else moments.standardize(x)


def flatten_features(inputs: PyTree) -> jax.Array:
    """Every leaf `[B, ...]` flattened and joined: `[B, features]`."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(inputs)], axis=-1)


def orthogonal(gain: float) -> nn.initializers.Initializer:
    """Uniformly drawn orthogonal weights (Saxe et al. 2014), times `gain`."""

    def initialize(
        key: jax.Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None
    ) -> jax.Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        basis = _orthonormalize(draws.normal(key, (min(rows, columns), max(rows, columns))))
        return (gain * (basis if rows < columns else basis.T)).reshape(shape).astype(dtype)

    return initialize


def _orthonormalize(vectors: jax.Array) -> jax.Array:
    """Gram-Schmidt over rows. LAPACK's QR is slow to load, and can deadlock under `vmap`."""

    def add(index: jax.Array, basis: jax.Array) -> jax.Array:
        vector = jax.lax.dynamic_index_in_dim(vectors, index, keepdims=False)
        for _ in range(2):  # the second pass removes the first one's rounding
            overlaps = jax.lax.dot(basis, vector, precision="highest")
            vector -= jax.lax.dot(overlaps, basis, precision="highest")
        unit = vector * jax.lax.rsqrt((vector**2).sum())
        return jax.lax.dynamic_update_index_in_dim(basis, unit, index, 0)

    return jax.lax.fori_loop(0, len(vectors), add, jnp.zeros_like(vectors))


def dense(size: int, gain: float, name: str) -> nn.Dense:
    """A linear layer with orthogonal weights of the given gain."""
    return nn.Dense(size, kernel_init=orthogonal(gain), name=name)


class MLP(nn.Module):
    """Dense layers over the flattened inputs."""

    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, inputs: PyTree) -> jax.Array:
        x = flatten_features(inputs)
        for i, size in enumerate(self.hidden):
            x = getattr(jax.nn, self.activation)(dense(size, math.sqrt(2), f"dense_{i}")(x))
        return x


class ConvNet(nn.Module):
    """Convolutions over each image `[B, height, width(, planes)]`, then an MLP over all inputs."""

    channels: tuple[int, ...]
    kernel_size: int
    stride: int
    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, inputs: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(inputs)
        if not any(x.ndim in (3, 4) for x in leaves):
            raise InputError(
                f"channels={self.channels} needs an observation of shape (height, width) or "
                f"(height, width, planes), got {[x.shape[1:] for x in leaves]}. Try channels=()."
            )
        features = [self._convolve(x, i) if x.ndim in (3, 4) else x for i, x in enumerate(leaves)]
        return MLP(self.hidden, self.activation, name="mlp")(features)

    def _convolve(self, x: jax.Array, leaf: int) -> jax.Array:
        x = x.reshape(*x.shape[:3], -1)
        for i, size in enumerate(self.channels):
            layer = nn.Conv(
                size,
                (self.kernel_size, self.kernel_size),
                self.stride,
                kernel_init=orthogonal(math.sqrt(2)),
                name=f"conv_{leaf}_{i}",
            )
            x = getattr(jax.nn, self.activation)(layer(x))
        return x


class Headed(nn.Module):
    """A torso with a linear head of `outputs` numbers."""

    torso: nn.Module
    outputs: int
    gain: float

    @nn.compact
    def __call__(self, inputs: PyTree) -> jax.Array:
        return dense(self.outputs, self.gain, "head")(flatten_features(self.torso(inputs)))


def init_params(module: nn.Module, key: jax.Array, *inputs: PyTree) -> PyTree:
    """The parameters of a module, which must have no other variables."""
    variables = module.init(key, *inputs)
    if extra := sorted(set(variables) - {"params"}):
        raise InputError(
            f"The network keeps {extra} beside its parameters. They would differ between acting "
            "and learning; use a layer without running statistics, such as nn.LayerNorm."
        )
    return variables["params"]
