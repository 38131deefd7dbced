"""The folder of files from which SUMO runs a corridor's days."""

import functools
import itertools
from pathlib import Path

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.guard import check_replaceable, remove_file, reserve, write_file
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.layout import RAMP_CAPACITY
from openclaw_jax.traffic.sumo.network import (
    NETWORK_FILES,
    Drivers,
    Network,
    Trips,
    day_files,
    undated,
)


class Scenario:
    """A corridor and its recorded days, as SUMO's files."""

    def __init__(self, env: Corridor, seed: int, drivers: Drivers) -> None:
        self.env, self.seed, self.network = env, seed, Network(env.layout, drivers)
        self.flows = np.asarray(env.demand)
        # Minutes in which the road fills before time counts: enough to cross it at 60 km/h.
        self.warm_up = int(np.ceil(env.cells.edges[-1])) + 1
        for ramp, flows in zip(env.layout.on_ramps, self.flows.T[1:], strict=True):
            if min(ramp.capacity, flows.max()) > RAMP_CAPACITY:
                raise InputError(
                    f"In SUMO, the ramp {env.layout.label(ramp)} has one lane, which cannot carry "
                    f"its {flows.max():,.0f} veh/h. Give it capacity = {RAMP_CAPACITY:.0f}, or "
                    "describe each of its lanes as a ramp of its own."
                )

    def check(self, folder: Path) -> list[str]:
        """Refuse a folder in which a file of someone else's would be replaced.

        The guard has no record of what an earlier release wrote. Such a file may be replaced if it
        holds nothing but what it is to hold, or the start of that. Their names are returned.
        """
        days = {name: day for day in range(len(self.flows)) for name in day_files(day)}
        unrecorded = []
        for name in (*NETWORK_FILES, *days):
            try:
                check_replaceable(folder / name)
            except InputError:
                if not (folder / name).is_file():
                    raise
                found = undated((folder / name).read_bytes())
                # Release 0.2.0 held no vehicle back on a ramp.
                versions = (self._day(days[name], holds)[0] for holds in (True, False))
                if not any(
                    files[name].startswith(found)
                    for files in (versions if name in days else [self._network])
                ):
                    raise
                unrecorded.append(name)
        return unrecorded

    def write(self, folder: Path) -> list[Trips]:
        """Write all files, and give each day's vehicles."""
        reserve(folder, self.check(folder), adopt=True)
        for name, content in self._network.items():
            write_file(folder / name, content)
        days = []
        for day in range(len(self.flows)):
            files, trips = self._day(day)
            days.append(trips)
            for name, content in files.items():
                write_file(folder / name, content)
        # An earlier call's further days would not fit this network.
        for names in map(day_files, itertools.count(len(days))):
            if not any((folder / name).exists() for name in names):
                break
            for name in names:
                remove_file(folder / name)
        return days

    @functools.cached_property
    def _network(self) -> dict[str, bytes]:
        return self.network.files()

    def _day(self, day: int, holds: bool = True) -> tuple[dict[str, bytes], Trips]:
        minutes = np.maximum(np.arange(-self.warm_up, self.env.max_steps), 0)
        shape = len(minutes), len(self.network.off_ramps)
        shares = np.broadcast_to(self.env.exit_shares_at(day, minutes), shape)
        return self.network.day(day, self.flows[day, minutes], shares, self.seed, holds)
