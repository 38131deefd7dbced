"""Actions as numbers in [−1, 1], and their places in a bounded space."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.spaces import Box, MultiDiscrete, Space


def from_unit(space: Space, unit: jax.Array) -> jax.Array:
    """Actions `[B, size]` in [−1, 1], stretched over a Box, or rounded to the nearest choice."""
    unit = unit.reshape(len(unit), *space.shape)
    if isinstance(space, MultiDiscrete):
        last = np.reshape(space.sizes, space.shape).astype(np.float32) - 1
        return space.from_index(jnp.floor(last / 2 * (unit + 1) + 0.5).astype(jnp.int32))
    assert isinstance(space, Box)
    low, high = np.array([space.low, space.high], np.float32) / 2
    return space.nearest((high + low) + (high - low) * unit)


def to_unit(space: Space, action: jax.Array) -> jax.Array:
    """Undo `from_unit`, for actions with any leading axes. They keep their shape."""
    if isinstance(space, MultiDiscrete):
        last = np.reshape(space.sizes, space.shape).astype(np.float32) - 1
        return 2 * space.to_index(action) / np.maximum(last, 1) - (last > 0)
    assert isinstance(space, Box)
    low, high = np.array([space.low, space.high], np.float32) / 2
    return (action - (high + low)) / np.where(high > low, high - low, 1)


def uniform_from_normal(noise: jax.Array) -> jax.Array:
    """Standard normal noise as uniform actions in (−1, 1). Correlated noise stays correlated."""
    return jax.lax.erf(noise / math.sqrt(2))


def log_reach(space: Space) -> float:
    """By how much a log density falls when `from_unit` stretches it over a Box."""
    if not isinstance(space, Box):
        return 0.0
    reach = space.high / 2 - space.low / 2
    return float(np.log(reach[reach > 0]).sum())
