"""Synthetic rush hours: flows in veh/h at the origin and on the ramp, for 120 minutes."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.record import Record

MINUTES = 120

_BASE = np.array([3000, 400], np.float32)
_NOISE = np.array([0.03, 0.05], np.float32)
# A day's shape: the peak flows of the mainline and the ramp, the minute at which the mainline
# starts to rise, the ramp's lag behind it, and the minutes for which each peak lasts.
_LOW = np.array([4900, 800, 5, 0, 30, 20], np.float32)
_HIGH = np.array([5600, 1500, 20, 15, 45, 35], np.float32)
_NOMINAL = np.array([5250, 1200, 10, 5, 40, 30], np.float32)


class RushHour(Record):
    """One day: each flow rises for 10 minutes, holds its peak, and falls for 10."""

    shape: jax.Array  # [6], in the order of _NOMINAL
    noise: jax.Array  # [2] standard normal, correlated from minute to minute

    @classmethod
    def nominal(cls) -> "RushHour":
        """The typical day, without noise."""
        return cls(jnp.asarray(_NOMINAL), jnp.zeros(2, jnp.float32))

    @classmethod
    def random(cls, key: jax.Array) -> "RushHour":
        """A day of uniformly drawn shape."""
        shares = draws.uniform(key, (8,))
        return cls(shares[:6] * (_HIGH - _LOW) + _LOW, jax.scipy.special.ndtri(shares[6:]))

    def a_minute_later(self, key: jax.Array) -> "RushHour":
        """The same day with the next minute's noise."""
        return self.replace(noise=0.8 * self.noise + 0.6 * draws.normal(key, (2,)))

    def flows(self, minute: jax.Array) -> jax.Array:
        """`[2]`: the demand during this minute."""
        peak, hold = self.shape[:2], self.shape[4:]
        since = minute - (self.shape[2] + self.shape[3] * np.array([0, 1], np.float32))
        height = jnp.clip(jnp.minimum(since, 20 + hold - since) / 10, 0, 1)
        return ((peak - _BASE) * height + _BASE) * (1 + self.noise * _NOISE)

    def shares_of_peak(self, minute: jax.Array) -> jax.Array:
        """`[2]`: `flows`, as shares of the nominal day's peaks."""
        return self.flows(minute) / _NOMINAL[:2]
