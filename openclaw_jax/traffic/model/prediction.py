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


def draw_luck(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """`[tries, days, minutes, places]`: standard normal numbers that drift by the minute."""
    tries, days, minutes, places = shape
    luck = np.random.default_rng(seed).standard_normal((minutes, tries, days, places), np.float32)
    for minute in range(1, minutes):
        luck[minute] = drifted(luck[minute - 1], luck[minute])
    return np.moveaxis(luck, 0, 2)


def simulate(cells: Cells, diagram: Diagram, days: Inputs, block: int, luck: Any) -> Observed:
    """The readings on some days, with one luck `[days, minutes, bottlenecks]`."""

    def one_minute(vehicles: Vehicles, given: tuple[Inputs, jax.Array]) -> tuple[Vehicles, Minute]:
        now, luck = given
        limits = jnp.ones(cells.signs.max() + 1) if now.limits is None else now.limits
        rates = np.inf if now.rates is None else now.rates
        return cells.advance(diagram, vehicles, limits, now.entering, now.exit_shares, rates, luck)

    def one_day(day: Inputs, luck: jax.Array) -> Minute:
        start = cells.at_start(diagram, day.entering[0], day.exit_shares[0])
        return jax.lax.scan(one_minute, start, (day, luck))[1]

    return Observed.of(jax.vmap(one_day)(days, luck), block)


def predicted(layout: Layout, days: Inputs, block: int) -> Observed:
    """`simulate` for a corridor file, averaged over luck."""
    cells, diagram = Cells.of(layout), Diagram.of(layout)
    count = _TRIES if diagram.capacity_spread else 1
    luck = draw_luck((count, *days.entering.shape[:2], cells.is_bottleneck.sum()), seed=0)
    tries = jax.vmap(lambda luck: simulate(cells, diagram, days, block, luck))
    flows, speeds, waiting = jax.device_get(jax.jit(tries)(luck))
    # The mean flow over the mean density keeps the mean number of vehicles.
    speeds = (flows + 1).mean(0) / ((flows + 1) / speeds).mean(0)
    return Observed(flows.mean(0), speeds, waiting.mean(0))
