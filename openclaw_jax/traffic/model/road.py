"""The cell transmission model (Daganzo 1994, 1995), with speed limits and a capacity drop.

Density is in vehicles per km and lane, flow in vehicles per hour, speed in km/h.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import Settings, is_concrete, setting


class Road(Settings):
    """A chain of cells with one on-ramp, and zones in which a limit can be posted."""

    cells: int = setting(14, "Cells in the road.", low=2, high=2000)
    cell_length: float = setting(0.5, "km.", above=0)
    lanes: int = setting(3, "Lanes of the mainline.", high=20)
    zones: tuple[tuple[int, ...], ...] = setting(
        ((1, 3), (4, 6), (7, 9)), "First and last cell of each speed-limit zone.", low=0
    )
    ramp_cell: int = setting(12, "The cell into which the ramp merges.")
    ramp_capacity: float = setting(2000.0, "veh/h.")
    capacity_drop: float = setting(0.15, "Share of the merge's capacity lost in a queue.", below=1)
    free_speed: float = setting(100.0, "km/h; also the highest limit.", above=0)
    wave_speed: float = setting(20.0, "Speed at which congestion travels upstream, km/h.", above=0)
    jam_density: float = setting(120.0, "Vehicles per km and lane at a standstill.", above=0)
    min_limit: float = setting(20.0, "The lowest limit, km/h.", above=0)
    levels: int = setting(9, "Evenly spaced limits from min_limit to free_speed.", low=2, high=200)
    substeps: int = setting(4, "Simulation steps per minute.", high=600)

    def validate(self) -> None:
        if self.ramp_cell >= self.cells:
            raise InputError(
                f"ramp_cell={self.ramp_cell} is not among the {self.cells} cells, which count from "
                f"0. Try ramp_cell={max(1, self.cells - 2)}."
            )
        edges = [cell for zone in self.zones for cell in zone]
        if (
            not self.zones
            or any(len(zone) != 2 or zone[0] > zone[1] for zone in self.zones)
            or any(
                end >= start
                for end, start in zip(edges[1::2], [*edges[2::2], self.cells], strict=True)
            )
        ):
            raise InputError(
                f"zones must be (first, last) pairs of cells from 0 to {self.cells - 1}, in order "
                f"and without overlap, got {self.zones}. Try zones=((0, "
                f"{max(0, self.ramp_cell - 3)}),)."
            )
        if not is_concrete(self.free_speed, self.wave_speed, self.cell_length, self.min_limit):
            return
        if self.min_limit >= self.free_speed:
            raise InputError(
                f"min_limit={self.min_limit:g} must be below free_speed={self.free_speed:g}. "
                f"Try min_limit={self.free_speed / 5:g}."
            )
        fastest = max(self.free_speed, self.wave_speed)
        needed = math.ceil(fastest / 60 / self.cell_length - 1e-9)
        if self.substeps < needed:
            raise InputError(
                f"This road breaks the CFL condition: at {fastest:g} km/h, one of substeps="
                f"{self.substeps} per minute covers {fastest * self.hours_per_substep:.3g} "
                "km, more "
                f"than cell_length={self.cell_length:g}. Try substeps={needed}, or longer cells."
            )

    @property
    def hours_per_substep(self) -> float:
        """Δt."""
        return 1 / (60 * self.substeps)

    @property
    def critical_density(self) -> Any:
        """The density at which flow without a limit is highest."""
        return self.wave_speed * self.jam_density / (self.free_speed + self.wave_speed)

    def capacity(self, speed: Any) -> Any:
        """The highest flow under a limit: the peak of its triangular fundamental diagram."""
        return self.lanes * self.wave_speed * self.jam_density * speed / (speed + self.wave_speed)

    def limit(self, level: Any) -> Any:
        """The speed limit of a level."""
        return self.min_limit + level * ((self.free_speed - self.min_limit) / (self.levels - 1))

    def speeds(self, limits: jax.Array) -> jax.Array:
        """Each cell's speed `[cells]`, from each zone's limit `[zones]`."""
        zone = np.full(self.cells, -1)
        for index, (first, last) in enumerate(self.zones):
            zone[first : last + 1] = index
        return jnp.where(zone >= 0, limits[zone], self.free_speed)

    def vehicles(self, density: jax.Array, queues: jax.Array) -> jax.Array:
        """How many vehicles are on the road or waiting to enter it."""
        return self.lanes * self.cell_length * density.sum() + queues.sum()

    def substep(
        self, density: jax.Array, queues: jax.Array, speeds: jax.Array, demand: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Advance by Δt: the densities `[cells]`, the queues, and the flow that left the road.

        `queues` and `demand` are `[2]`: at the origin, and on the ramp.
        """
        dt, merge, capacity = self.hours_per_substep, self.ramp_cell, self.capacity(speeds)
        sending = jnp.minimum(self.lanes * speeds * density, capacity)
        receiving = jnp.minimum(
            self.lanes * self.wave_speed * (self.jam_density - density), capacity
        )
        waiting = demand + queues / dt

        # The drop sets in above the critical density, and is complete at 1.5 times that.
        queued = jnp.clip(2 * (density[merge - 1] / self.critical_density - 1), 0, 1)
        supply = jnp.minimum(
            receiving[merge], self.capacity(self.free_speed) * (1 - self.capacity_drop * queued)
        )
        # The ramp is owed the share of one more lane, and takes what the mainline leaves.
        offered = jnp.maximum(supply / (self.lanes + 1), supply - sending[merge - 1])
        ramp = jnp.minimum(jnp.minimum(waiting[1], self.ramp_capacity), offered)

        at_merge = np.arange(self.cells) == merge
        room = jnp.where(at_merge, supply - ramp, receiving)
        entering = jnp.minimum(jnp.concatenate([waiting[:1], sending[:-1]]), room)
        leaving = jnp.concatenate([entering[1:], sending[-1:]])
        net = entering + jnp.where(at_merge, ramp, 0) - leaving
        density = density + net * (dt / (self.lanes * self.cell_length))
        return density, dt * (waiting - jnp.stack([entering[0], ramp])), sending[-1]
