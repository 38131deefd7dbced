"""The cell transmission model (Daganzo 1994, 1995), which both environments run.

It has speed limits, ramps with meters, and a capacity drop at every merge and lane drop.
Density is in vehicles per km and lane, flow in vehicles per hour, speed in km/h.
"""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.layout import LEAST_GAP, Layout

CELL_LENGTH = 0.5  # km, as nearly as ramps, sections and signs allow
MERGE_ROOM = 35  # the vehicles that can wait to merge: on the ramp, and on its acceleration lane
_JAMMED = 15  # with so many of them, the capacity drop is complete


class Vehicles(Record):
    """Where the vehicles are. The entries are the origin and then each on-ramp."""

    density: Any  # [cells]
    queues: Any  # [entries]
    merging: Any = None  # [on-ramps]: the front of each queue, which waits for gaps; if it matters


class Minute(Record):
    """What happened in one minute, in the model or in SUMO."""

    time_spent: Any  # vehicle-hours, on the road and waiting to enter it
    distance: Any  # vehicle-km
    queues: Any  # [entries]: the vehicles that wait at its end
    entering: Any  # [entries] veh/h
    exiting: Any  # [off-ramps] veh/h
    flows: Any  # [detectors] veh/h
    speeds: Any  # [detectors] km/h
    merging: Any = None  # [on-ramps]: the part of each queue that is past the meter, if it matters


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """A road as a chain of cells, and the flow of traffic through it."""

    edges: Any  # [cells + 1] km from the start; may be traced
    lengths: Any  # [cells] km; may be traced
    lanes: np.ndarray  # [cells]
    factors: Any = 1.0  # [cells]: for the capacity and the jam density; may be traced
    signs: np.ndarray  # [cells]: the sign whose limit holds there, or -1
    entry_cells: np.ndarray  # [entries]: cell 0, then the cell into which each on-ramp merges
    exit_cells: np.ndarray  # [off-ramps]: the cell at whose end each one leaves
    detector_cells: np.ndarray  # [detectors]
    ramp_capacities: Any  # [on-ramps] veh/h; may be traced
    has_meters: bool = False
    substeps: int  # per minute; enough that no vehicle or wave crosses a whole cell in one

    @classmethod
    def of(cls, layout: Layout, fastest: float = 0.0) -> "Cells":
        """The cells of a corridor file, with substeps for its own speeds and for `fastest` km/h."""
        edges = _edges(layout)
        middles = (edges[:-1] + edges[1:]) / 2
        lengths = np.diff(edges * layout.km).astype(np.float32)

        def cell_from(points: Any) -> np.ndarray:
            places = [point.at for point in points]
            return np.searchsorted(edges[1:-1], places, side="right").astype(int)

        signs = np.full(len(middles), -1)
        for index, (start, end) in enumerate(layout.zones):
            signs[(start <= middles) & (middles < end)] = index
        factors = np.ones(len(middles), np.float32)
        for stretch in layout.stretches or ():
            factors[(stretch.at <= middles) & (middles < stretch.until)] = stretch.factor
        diagram = Diagram.of(layout)
        ends = (max(layout.intervals.get(name, [0])) for name in ("free_speed", "wave_speed"))
        fastest = max(fastest, diagram.free_speed, diagram.wave_speed, layout.km * max(ends))
        return cls(
            edges=edges * layout.km,
            lengths=lengths,
            lanes=np.array([layout.lanes_at(middle) for middle in middles], np.float32),
            factors=factors,
            signs=signs,
            entry_cells=np.array([0, *cell_from(layout.on_ramps)]),
            exit_cells=cell_from(layout.off_ramps) - 1,
            detector_cells=cell_from(layout.detectors),
            ramp_capacities=np.array([ramp.capacity for ramp in layout.on_ramps], np.float32),
            has_meters=bool(layout.meters),
            substeps=math.ceil(fastest / 60 / lengths.min() - 1e-4),
        )

    @property
    def is_bottleneck(self) -> np.ndarray:
        """`[cells]`: whether an on-ramp merges into the cell, or a lane ends before it."""
        has_merge = np.isin(np.arange(len(self.lanes)), self.entry_cells[1:])
        return has_merge | (np.diff(self.lanes, prepend=0) < 0)

    @property
    def widths(self) -> Any:
        """`[cells]`: how many lanes of the diagram each cell is worth. Densities are by those."""
        return self.lanes * self.factors

    def count(self, vehicles: Vehicles) -> jax.Array:
        """How many vehicles are on the road or waiting to enter it."""
        return (self.widths * self.lengths * vehicles.density).sum() + vehicles.queues.sum()

    def passing(self, demand: Any, exit_shares: Any) -> jax.Array:
        """The flow through each cell, if all of a steady demand is served."""
        staying = jnp.cumprod(1 - _in_cells(exit_shares, self.exit_cells + 1, len(self.lanes)))
        # [cells, entries]: an entry's vehicles meet only the exits downstream of it.
        reaching = staying[:, None] / jnp.maximum(staying[self.entry_cells], 1e-30)
        is_downstream = np.arange(len(self.lanes))[:, None] >= self.entry_cells
        return jnp.where(is_downstream, reaching * demand, 0).sum(1)

    def at_start(self, diagram: Diagram, demand: Any, exit_shares: Any) -> Vehicles:
        """A road on which the first minute's demand flows freely."""
        density = diagram.free_density(self.passing(demand, exit_shares) / self.widths)
        queues, matters = jnp.zeros_like(demand), self.has_meters or diagram.ramp_share is not None
        merging = queues[1:] if matters else None
        return Vehicles(jnp.minimum(density, diagram.jam_density), queues, merging)

    def advance(
        self,
        diagram: Diagram,
        vehicles: Vehicles,
        limit_shares: jax.Array,
        demand: jax.Array,
        exit_shares: Any,
        rates: Any = np.inf,
        luck: Any = None,
    ) -> tuple[Vehicles, Minute]:
        """Simulate one minute.

        `limit_shares` `[signs]` are the posted limits as shares of the highest one. `demand`
        `[entries]` is in veh/h, and `exit_shares` `[off-ramps]` of the passing vehicles leave.
        `rates` `[on-ramps]` are the meters'. `luck` `[bottlenecks]` is for `Diagram.dip`.
        """
        speeds = diagram.speed_under(jnp.append(limit_shares, 1)[self.signs])
        rates = jnp.minimum(rates, self.ramp_capacities)
        staying = 1 - _in_cells(exit_shares, self.exit_cells, len(self.lanes))

        def substep(_: int, carry: Any) -> Any:
            before, sums = carry
            after, leaving = self.substep(diagram, before, speeds, staying, demand, rates, luck)
            return after, jax.tree.map(jnp.add, sums, (before.density, leaving, self.count(after)))

        zeros = jnp.zeros_like(vehicles.density)
        after, sums = jax.lax.fori_loop(
            0, self.substeps, substep, (vehicles, (zeros, zeros, zeros[0]))
        )
        density, leaving, present = (x / self.substeps for x in sums)
        # The small terms give an empty cell the speed that its sign allows.
        driven = (leaving + 1e-3 * speeds) / (self.widths * density + 1e-3)
        return after, Minute(
            time_spent=present / 60,
            distance=(leaving * self.lengths).sum() / 60,
            queues=after.queues,
            entering=demand - 60 * (before_meters(after) - before_meters(vehicles)),
            exiting=leaving[self.exit_cells] * exit_shares,
            flows=leaving[self.detector_cells],
            speeds=diagram.as_detected(driven, speeds)[self.detector_cells],
            merging=after.merging,
        )

    def substep(
        self,
        diagram: Diagram,
        vehicles: Vehicles,
        speeds: jax.Array,
        staying: jax.Array,
        demand: jax.Array,
        rates: Any,
        luck: Any = None,
    ) -> tuple[Vehicles, jax.Array]:
        """The vehicles one substep later, and the flow out of each cell.

        `speeds` `[cells]` are those of free traffic. `staying` `[cells]` is the share of each
        cell's outflow that takes no exit.
        """
        hours, density, count = 1 / (60 * self.substeps), vehicles.density, len(self.lanes)
        capacity = diagram.capacity_at(speeds)
        sending = self.widths * diagram.sending(speeds, density)
        receiving = jnp.clip(diagram.wave_speed * (diagram.jam_density - density), 0, capacity)
        waiting = demand + vehicles.queues / hours

        def queued(cells: np.ndarray) -> jax.Array:
            """The drop sets in above the critical density, and is complete at 1.5 times that."""
            return jnp.clip(2 * (density[cells - 1] / diagram.critical_density - 1), 0, 1)

        def supply(cells: np.ndarray, share_of_drop: jax.Array) -> jax.Array:
            """The flow that these bottlenecks can take in."""
            lost = diagram.capacity_drop * share_of_drop
            if luck is not None:
                own = np.cumsum(self.is_bottleneck)[cells] - 1
                lost = jnp.maximum(lost, diagram.dip(luck[own]))
            return self.widths[cells] * jnp.minimum(receiving[cells], diagram.capacity * (1 - lost))

        merges, through = self.entry_cells[1:], sending * staying
        broken, lanes = queued(merges), self.lanes[merges] + 1
        if diagram.mainline_drop is not None:
            broken *= diagram.mainline_drop
        if diagram.ramp_share is not None:
            broken = jnp.maximum(broken, jnp.minimum(vehicles.merging / _JAMMED, 1))
            lanes /= diagram.ramp_share
        # A ramp may fill its share of what one more lane would, or what the mainline leaves.
        shared = supply(merges, broken)
        offered = jnp.maximum(shared / lanes, shared - through[merges - 1])
        if (past := vehicles.merging) is None:
            ramps = jnp.minimum(jnp.minimum(waiting[1:], rates), offered)
        else:
            pressing = jnp.minimum(waiting[1:], rates + past / hours)
            ramps = jnp.minimum(jnp.minimum(pressing, self.ramp_capacities), offered)
            past = jnp.minimum(hours * (pressing - ramps), MERGE_ROOM)
        merging = _in_cells(ramps, merges, count)

        drops = np.setdiff1d(np.flatnonzero(self.is_bottleneck), merges)  # lane drops
        narrowed = supply(drops, queued(drops))
        reduced = _in_cells(shared - ramps, merges, count) + _in_cells(narrowed, drops, count)
        room = jnp.where(self.is_bottleneck, reduced, self.widths * receiving)
        entering = jnp.minimum(jnp.concatenate([waiting[:1], through[:-1]]), room)
        # Vehicles bound for an exit queue with those that drive on (first in, first out).
        leaving = jnp.concatenate([entering[1:] / staying[:-1], sending[-1:]])
        density += (entering + merging - leaving) * (hours / (self.widths * self.lengths))
        queues = hours * (waiting - jnp.concatenate([entering[:1], ramps]))
        return Vehicles(density, queues, past), leaving


def before_meters(x: Vehicles | Minute) -> Any:
    """`[..., entries]`: the queues, without the vehicles that are past a meter."""
    if x.merging is None:
        return x.queues
    return x.queues - jnp.concatenate([0 * x.queues[..., :1], x.merging], -1)


def _in_cells(values: Any, cells: np.ndarray, count: int) -> jax.Array:
    """`[count]`, with each value in its cell and 0 elsewhere."""
    # On CPU, a corridor's step takes about half as long with this chain as with a masked sum.
    spread = jnp.zeros(count, values.dtype)
    for index, cell in enumerate(cells):
        spread += jnp.where(np.arange(count) == cell, values[index], 0)
    return spread


def _edges(layout: Layout) -> np.ndarray:
    """Where cells meet, in the file's units.

    A sign within 50 m of a ramp or a section's end is moved there, to avoid a very short cell.
    """
    cuts = {0.0, *layout.section_ends, *(ramp.at for ramp in layout.ramps)}
    for place in itertools.chain(*layout.zones):
        if min(abs(place - cut) for cut in cuts) * layout.km >= LEAST_GAP / 2:
            cuts.add(place)
    edges = [0.0]
    for start, end in itertools.pairwise(sorted(cuts)):
        count = max(1, round((end - start) * layout.km / CELL_LENGTH))
        edges += np.linspace(start, end, count + 1)[1:].tolist()
    return np.array(edges)
