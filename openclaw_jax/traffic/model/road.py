"""The settings of Traffic-v0's road, and the cells and fundamental diagram that they describe.

Density is in vehicles per km and lane, flow in vehicles per hour, speed in km/h.
"""

import math
import numbers
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.diagram import Diagram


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
        checked = self.free_speed, self.wave_speed, self.cell_length, self.min_limit
        if not all(isinstance(value, numbers.Real) for value in checked):
            return  # traced values cannot be compared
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
                f"{self.substeps} per minute covers {fastest / 60 / self.substeps:.3g} km, more "
                f"than cell_length={self.cell_length:g}. Try substeps={needed}, or longer cells."
            )

    @property
    def diagram(self) -> Diagram:
        """How traffic behaves. Drivers keep to every limit."""
        critical_density = self.wave_speed * self.jam_density / (self.free_speed + self.wave_speed)
        return Diagram(
            free_speed=self.free_speed,
            capacity=self.free_speed * critical_density,
            wave_speed=self.wave_speed,
            capacity_drop=self.capacity_drop,
            compliance=1.0,
            highest_limit=self.free_speed,
        )

    @property
    def model(self) -> Cells:
        """The road in the cell transmission model. It has no off-ramps and no detectors."""
        signs, none = np.full(self.cells, -1), np.zeros(0, int)
        for index, (first, last) in enumerate(self.zones):
            signs[first : last + 1] = index
        return Cells(
            edges=self.cell_length * np.arange(self.cells + 1),
            lengths=self.cell_length * np.ones(self.cells, np.float32),
            lanes=np.full(self.cells, self.lanes, np.float32),
            signs=signs,
            entry_cells=np.array([0, self.ramp_cell]),
            exit_cells=none,
            detector_cells=none,
            ramp_capacities=self.ramp_capacity * np.ones(1, np.float32),
            substeps=self.substeps,
        )

    def limit(self, level: Any) -> Any:
        """The speed limit of a level."""
        return self.min_limit + level * ((self.free_speed - self.min_limit) / (self.levels - 1))
