"""What a corridor's model says its detectors would read on recorded days without control."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.agreement import Observed
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.diagram import Diagram, drifted
from openclaw_jax.traffic.model.layout import Layout

_TRIES = 16  # how often each day is simulated, if chance has a part in it


def draw_luck(cells: Cells, tries: int, days: int, minutes: int, seed: int) -> np.ndarray:
    """`[tries, days, minutes, bottlenecks]`: each one's luck."""
    shape = minutes, tries, days, cells.is_bottleneck.sum()
    luck = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for minute in range(1, minutes):
        luck[minute] = drifted(luck[minute - 1], luck[minute])
    return np.moveaxis(luck, 0, 2)


def simulate(
    cells: Cells, diagram: Diagram, entering: Any, exit_shares: Any, block: int, luck: Any
) -> Observed:
    """The readings without control on some days, from their flows, shares and luck by minute."""
    no_limits = jnp.ones(cells.signs.max() + 1)

    def one_day(entering: jax.Array, exit_shares: jax.Array, luck: jax.Array) -> Any:
        return jax.lax.scan(
            lambda vehicles, now: cells.advance(
                diagram, vehicles, no_limits, *now[:2], luck=now[2]
            ),
            cells.at_start(diagram, entering[0], exit_shares[0]),
            (entering, exit_shares, luck),
        )[1]

    minutes = jax.vmap(one_day)(entering, exit_shares, luck)
    return Observed.in_blocks(minutes.flows, minutes.speeds, minutes.queues.sum(2), block)


def predicted(layout: Layout, entering: Any, exit_shares: Any, block: int) -> Observed:
    """`simulate` for a corridor file, averaged over luck."""
    cells, diagram = Cells.of(layout), Diagram.of(layout)
    luck = draw_luck(cells, _TRIES if diagram.capacity_spread else 1, *entering.shape[:2], seed=0)
    tries = jax.vmap(lambda luck: simulate(cells, diagram, entering, exit_shares, block, luck))
    flows, speeds, waiting = jax.device_get(jax.jit(tries)(luck))
    # The mean flow over the mean density keeps the mean number of vehicles.
    speeds = (flows + 1).mean(0) / ((flows + 1) / speeds).mean(0)
    return Observed(flows.mean(0), speeds, waiting.mean(0))
