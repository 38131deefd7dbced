"""Schedules over progress t, which goes from 0 to 1."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

ScheduleName = Literal["constant", "linear", "exponential", "cosine", "step", "inverse_time"]


def schedule_factor(
    name: ScheduleName, progress: jax.Array, *, decay: ArrayLike, floor: ArrayLike
) -> jax.Array:
    """The factor at `progress`, never below `floor`. `decay` is k.

    | constant | linear | exponential | cosine          | step       | inverse_time  |
    | 1        | 1 − t  | exp(−k t)   | (1 + cos πt)/2  | 2^−⌊k t⌋   | 1 / (1 + k t) |

    >>> float(schedule_factor("inverse_time", jnp.array(0.5), decay=6.0, floor=0.1))
    0.25
    """
    match name:
        case "constant":
            factor = jnp.ones_like(progress)
        case "linear":
            factor = 1 - progress
        case "exponential":
            factor = jnp.exp(-progress * decay)
        case "cosine":
            factor = 0.5 + 0.5 * jnp.cos(jnp.pi * progress)
        case "step":
            factor = jnp.exp2(-jnp.floor(progress * decay))
        case "inverse_time":
            factor = 1 / (1 + progress * decay)
    return jnp.maximum(factor, floor)


def restarted_progress(iteration: jax.Array, horizon: jax.Array) -> jax.Array:
    """Beyond the horizon, a progress that goes from 0 to 1 again each time the run doubles.

    >>> restarted_progress(jnp.array([4, 6, 8, 14]), jnp.array(4)).tolist()
    [0.0, 0.5, 0.0, 0.75]
    """
    start = horizon << (31 - jax.lax.clz(jnp.maximum(iteration // horizon, 1)))
    return jnp.maximum(iteration - start, 0).astype(jnp.float32) / start.astype(jnp.float32)


def ramp(start: float | jax.Array, end: float, fraction: float, progress: jax.Array) -> jax.Array:
    """From `start` to `end` in a line over the first `fraction` of the budget, then `end`.

    >>> float(ramp(1.0, 0.5, 0.5, jnp.array(0.25)))
    0.75
    """
    falling = progress < fraction
    return start + jnp.where(falling, progress / jnp.where(falling, fraction, 1), 1) * (end - start)
