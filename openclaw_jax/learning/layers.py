"""Layers with orthogonal initial weights."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core import draws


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
    # A CPU always multiplies in full precision, and JAX 0.12 takes 40 times as long if asked to.
    precision = "default" if jax.default_backend() == "cpu" else "highest"

    def add(index: jax.Array, basis: jax.Array) -> jax.Array:
        vector = jax.lax.dynamic_index_in_dim(vectors, index, keepdims=False)
        for _ in range(2):  # the second pass removes the first one's rounding
            overlaps = jax.lax.dot(basis, vector, precision=precision)
            vector -= jax.lax.dot(overlaps, basis, precision=precision)
        unit = vector * jax.lax.rsqrt((vector**2).sum())
        return jax.lax.dynamic_update_index_in_dim(basis, unit, index, 0)

    return jax.lax.fori_loop(0, len(vectors), add, jnp.zeros_like(vectors))


def dense(size: int, gain: float, name: str) -> nn.Dense:
    """A linear layer with orthogonal weights of the given gain."""
    return nn.Dense(size, kernel_init=orthogonal(gain), name=name)
