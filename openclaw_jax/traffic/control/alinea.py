"""ALINEA (Papageorgiou et al. 1991): a ramp meter that holds its merge at a set density."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.cells import MERGE_ROOM
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.readings import measured_density

# The range of each meter's gain (veh/h), set point, headroom (veh/h) and weight of merging cars.
_RANGE = np.array([[0, 0.5, 0, 0], [12000, 1.5, 1000, 1]])
_SLOWEST_MERGE = 30  # km/h, at which a ramp's vehicles are taken to merge into a queue


def ranges(env: Corridor) -> np.ndarray:
    """`[2, meters, 4]`: the lowest and the highest parameters of `rates` worth trying."""
    return np.repeat(_RANGE[:, None], len(env.layout.meters), 1)


def rates(env: Corridor, obs: jax.Array, parameters: jax.Array) -> jax.Array:
    """The level to request of each meter: rate = last rate + gain (set point − ρ).

    ρ is the merge's density over the critical one, raised by the vehicles that wait to merge. The
    last rate counts as at most the ramp's flow plus the headroom, so that it does not wind up while
    few vehicles come. The corridor's own rules add the queue override.
    """
    readings, _, levels = env.read_sensors(obs)
    cells, meters = env.cells, env.meters
    gain, set_point, headroom, weight = parameters.T
    merges, places = cells.entry_cells[meters.entries], cells.detector_cells
    density = measured_density(readings.flows / cells.widths[places], readings.speeds)
    entering = readings.entering[meters.entries]
    after = np.searchsorted(places, merges)
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(places) - 1)
    # A queue stands before the merge, where a detector after it cannot see it. So the density is
    # also estimated from upstream, with the ramp's vehicles (Smaragdis and Papageorgiou 2003).
    joining = entering / jnp.maximum(readings.speeds[before], _SLOWEST_MERGE)
    from_upstream = density[before] * cells.widths[places[before]] + joining
    from_upstream *= (places[before] < merges) / cells.widths[merges]
    load = jnp.maximum(from_upstream, density[after]) / env.diagram.critical_density
    load += weight * readings.merging / MERGE_ROOM
    step = meters.table[:, 1] - meters.table[:, 0]
    last = jnp.minimum(meters.rates(levels), meters.table[:, -2] + step)
    rate = jnp.minimum(last, entering + headroom) + gain * (set_point - load)
    return meters.level_for(rate - step / 2)
