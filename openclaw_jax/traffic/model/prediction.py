"""What a corridor's model says its detectors would read on recorded days without control."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.agreement import Observed
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.layout import Layout

_LUCKS = np.array([-1.28, -0.52, 0, 0.52, 1.28])  # the middles of a standard normal's fifths


def simulate(
    cells: Cells, diagram: Diagram, entering: Any, exit_shares: Any, block: int
) -> Observed:
    """The readings without control on some days, from their flows and shares by the minute."""

    def one_day(entering: jax.Array, exit_shares: jax.Array) -> Any:
        no_limits = jnp.ones(cells.signs.max() + 1)
        return jax.lax.scan(
            lambda vehicles, now: cells.advance(diagram, vehicles, no_limits, *now),
            cells.at_start(diagram, entering[0], exit_shares[0]),
            (entering, exit_shares),
        )[1]

    minutes = jax.vmap(one_day)(entering, exit_shares)
    return Observed.in_blocks(minutes.flows, minutes.speeds, minutes.queues.sum(2), block)


def predicted(layout: Layout, entering: Any, exit_shares: Any, block: int) -> Observed:
    """`simulate` for a corridor file, averaged over lucky and unlucky days."""
    cells, diagram = Cells.of(layout), Diagram.of(layout)

    def with_luck(factor: jax.Array) -> Observed:
        return simulate(cells, diagram.with_luck(factor), entering, exit_shares, block)

    factors = 1 + (layout.model.capacity_spread or 0) * _LUCKS
    flows, speeds, waiting = jax.device_get(jax.jit(jax.vmap(with_luck))(factors))
    # The mean flow over the mean density keeps the mean number of vehicles.
    speeds = (flows + 1).mean(0) / ((flows + 1) / speeds).mean(0)
    return Observed(flows.mean(0), speeds, waiting.mean(0))
