"""How flow depends on density. Units are vehicles per km and lane, veh/h and km/h."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record
from openclaw_jax.traffic.model.layout import Layout

_DEFAULT_WAVE_SPEED = 20.0
_LASTING = 0.92  # the correlation of luck from minute to minute: it lasts about twelve


class Diagram(Record):
    """The fundamental diagram of one lane, and how drivers react to a limit.

    It is a triangle. With a `slowdown`, the speed of free traffic falls in a straight line with its
    density, by that share at capacity (Smulders 1990).
    """

    free_speed: Any
    capacity: Any
    wave_speed: Any
    capacity_drop: Any
    compliance: Any
    highest_limit: Any
    slowdown: Any = None
    speed_bias: Any = None
    capacity_spread: Any = None
    ramp_share: Any = None
    mainline_drop: Any = None

    @classmethod
    def of(cls, layout: Layout) -> "Diagram":
        """The `[model]` of a corridor file."""
        model, highest = layout.model, layout.km * layout.rules.limits[-1]
        free_speed = layout.km * model.free_speed if model.free_speed else highest
        wave_speed = layout.km * model.wave_speed if model.wave_speed else _DEFAULT_WAVE_SPEED
        drop, compliance = model.capacity_drop, model.compliance
        return cls(
            free_speed,
            model.capacity,
            wave_speed,
            drop,
            compliance,
            highest,
            model.slowdown,
            model.speed_bias,
            model.capacity_spread,
            model.ramp_share,
            model.mainline_drop,
        )

    @property
    def critical_density(self) -> Any:
        """The density at which flow without a limit is highest."""
        return self.capacity / self.critical_speed(self.free_speed)

    @property
    def jam_density(self) -> Any:
        """The density at a standstill."""
        return self.critical_density + self.capacity / self.wave_speed

    def speed_under(self, limit_share: Any) -> jax.Array:
        """The speed of free traffic under a limit that is this share of the highest one."""
        return self.free_speed * (1 - self.compliance * (1 - limit_share))

    def capacity_at(self, speed: Any) -> Any:
        """The highest flow of a lane whose free traffic has this speed."""
        speed = self.critical_speed(speed)
        return self.wave_speed * self.jam_density * speed / (speed + self.wave_speed)

    def critical_speed(self, speed: Any) -> Any:
        """The speed at capacity, on a lane that has this speed when it is empty."""
        return speed if self.slowdown is None else speed * (1 - self.slowdown)

    def sending(self, speed: Any, density: Any) -> jax.Array:
        """The flow that would leave a lane with that speed, if nothing were in its way."""
        capacity = self.capacity_at(speed)
        if self.slowdown is not None:
            fullness = jnp.minimum(density * self.critical_speed(speed) / capacity, 1)
            speed *= 1 - self.slowdown * fullness
        return jnp.minimum(speed * density, capacity)

    def free_density(self, flow: Any) -> Any:
        """The density at which this flow moves freely, without a limit."""
        if self.slowdown is None:
            return flow / self.free_speed
        load = 4 * self.slowdown * (1 - self.slowdown) * jnp.minimum(flow / self.capacity, 1)
        return 2 * flow / (self.free_speed * (1 + jnp.sqrt(1 - load)))

    def as_detected(self, driven: Any, speed: Any) -> Any:
        """What a detector reads of traffic at `driven` km/h, on a lane with that speed if empty.

        It averages over the vehicles that pass. In stop-and-go traffic those are the faster ones.
        """
        if self.speed_bias is None:
            return driven
        return driven + self.speed_bias * jnp.clip(
            self.critical_speed(speed) - driven, 0, driven * 2
        )

    def dip(self, luck: Any) -> Any:
        """The share of its capacity that a bottleneck lacks by chance, for a standard normal luck.

        It never passes less than it would out of a queue.
        """
        if self.capacity_spread is None:
            return 0.0
        return jnp.clip(-self.capacity_spread * luck, 0, self.capacity_drop)


def drifted(luck: Any, noise: Any) -> Any:
    """A bottleneck's luck a minute later. Both it and the noise are standard normal."""
    return _LASTING * luck + math.sqrt(1 - _LASTING**2) * noise
