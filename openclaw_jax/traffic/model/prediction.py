"""What a corridor's model says its detectors would read on recorded days."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.agreement import Observed
from openclaw_jax.traffic.model.cells import Cells, Minute, Vehicles
from openclaw_jax.traffic.model.diagram import Diagram, drifted
from openclaw_jax.traffic.model.layout import Layout

_TRIES = 16  # how often each day is simulated, if chance has a part in it


class Inputs(NamedTuple):
    """What drives a road on some days. Each array starts with the axes `[days, minutes]`."""

    entering: Any  # [entries] veh/h
    exit_shares: Any  # [off-ramps]
    limits: Any = None  # [signs], as shares of the highest one; None without control
    rates: Any = None  # [on-ramps] veh/h; None without control
    doubt: Any = None  # [entries] veh/h: the standard error of `entering`, if some are estimates


class Chance(NamedTuple):
    """Standard normal numbers that drift by the minute, as `[tries, days, minutes, places]`."""

    luck: Any  # of the bottlenecks
    errors: Any  # of the flows at the entries

    @classmethod
    def draw(cls, cells: Cells, days: Inputs, tries: int, seed: int) -> "Chance":
        """For so many tries of each day."""
        count, minutes, entries = days.entering.shape

        def drifting(places: int, seed: int) -> np.ndarray:
            shape = minutes, tries, count, places
            values = np.random.default_rng(seed).standard_normal(shape, np.float32)
            for minute in range(1, minutes):
                values[minute] = drifted(values[minute - 1], values[minute])
            return np.moveaxis(values, 0, 2)

        return cls(drifting(cells.is_bottleneck.sum(), seed), drifting(entries, seed + 1000))


def simulate(cells: Cells, diagram: Diagram, days: Inputs, block: int, chance: Chance) -> Observed:
    """The readings on some days, in one try."""
    # Without errors in the ramps' estimates, the capacity's spread would have to explain them.
    if days.doubt is not None:
        entering = jnp.maximum(days.entering + days.doubt * chance.errors, 0)
        days = days._replace(entering=entering, doubt=None)

    def one_minute(vehicles: Vehicles, given: tuple[Inputs, jax.Array]) -> tuple[Vehicles, Minute]:
        now, luck = given
        limits = jnp.ones(cells.signs.max() + 1) if now.limits is None else now.limits
        rates = np.inf if now.rates is None else now.rates
        return cells.advance(diagram, vehicles, limits, now.entering, now.exit_shares, rates, luck)

    def one_day(day: Inputs, luck: jax.Array) -> Minute:
        start = cells.at_start(diagram, day.entering[0], day.exit_shares[0])
        return jax.lax.scan(one_minute, start, (day, luck))[1]

    return Observed.of(jax.vmap(one_day)(days, chance.luck), block)


def predicted(layout: Layout, days: Inputs, block: int) -> Observed:
    """`simulate` for a corridor file, averaged over chance."""
    cells, diagram = Cells.of(layout), Diagram.of(layout)
    count = _TRIES if diagram.capacity_spread or np.any(days.doubt) else 1
    tries = jax.vmap(lambda chance: simulate(cells, diagram, days, block, chance))
    flows, speeds, waiting = jax.device_get(jax.jit(tries)(Chance.draw(cells, days, count, 0)))
    # The mean flow over the mean density keeps the mean number of vehicles.
    speeds = (flows + 1).mean(0) / ((flows + 1) / speeds).mean(0)
    return Observed(flows.mean(0), speeds, waiting.mean(0))
