"""Running mean and variance, for normalising observations and rewards."""

import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import Record

# Standardised values are clipped here, so that a feature that has hardly varied so far
# cannot swamp a network the first time it does.
CLIP = 10.0


class Moments(Record):
    """Mean and variance of everything seen, merged batch by batch (Chan et al. 1979)."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array  # [] float32: unlike an int32, it cannot wrap round

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Moments of no data, which leave values as they are."""
        zero = jnp.zeros(shape, jnp.float32)
        return cls(zero, zero + 1, jnp.zeros((), jnp.float32))

    def update(self, batch: jax.Array) -> "Moments":
        """Add samples `[..., *shape]`."""
        batch = batch.reshape(-1, *self.mean.shape).astype(jnp.float32)
        count = self.count + len(batch)
        weight = len(batch) / count
        shift = batch.mean(0) - self.mean
        variance = self.variance + weight * (batch.var(0) - self.variance + (1 - weight) * shift**2)
        return Moments(self.mean + weight * shift, jnp.maximum(variance, 0), count)

    @property
    def std(self) -> jax.Array:
        """The standard deviation, kept above zero."""
        return jnp.sqrt(self.variance + 1e-8)

    def standardize(self, x: jax.Array) -> jax.Array:
        """(x − mean) / std, clipped to ±10 once there is data."""
        limit = jnp.where(self.count > 0, CLIP, jnp.inf)
        return jnp.clip((x - self.mean) / self.std, -limit, limit)
