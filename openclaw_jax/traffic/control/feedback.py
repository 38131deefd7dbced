"""Feedback controllers, which hold traffic back to what the bottleneck ahead can take.

Traffic-v0's has fixed parameters and reads true densities. A corridor's reads noisy detectors, and
is tuned for its road.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.policy import Policy
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.traffic.model.readings import measured_density

# The range of each bottleneck's target, gain, set point and trigger, as `limits` defines them.
_RANGE = np.array([[0.8, 0.0, 0.5, 0.6], [1.4, 1.0, 1.5, 1.3]])
_LOOK_UPSTREAM = 1.5  # detectors up to this many km before a sign measure what arrives at it


class Feedback(Policy):
    """Meters Traffic-v0's mainline with the last zone, when more arrives than the merge can take.

    On the default road, the target flow is F = 6350 − ramp demand − 100 max(ρ₁₁ − 18, 0). For
    other roads these figures are scaled by capacity and critical density, without tuning.
    """

    road: Traffic

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        road, diagram, top = self.road, self.road.diagram, self.road.levels - 1
        density, demand = road.read_sensors(obs)
        excess = jnp.maximum(density[:, road.ramp_cell - 1] / diagram.critical_density - 0.9, 0)
        target = road.lanes * diagram.capacity / 6000 * (6350 - 2000 * excess) - demand[:, 1]
        first = max(road.zones[-1][0], 1)
        arriving = road.lanes * road.free_speed * density[:, max(first - 3, 0) : first].mean(1)
        capacities = road.lanes * diagram.capacity_at(road.limit(jnp.arange(road.levels)))
        level = jnp.where(arriving > target, _highest_level(capacities, target), top)
        free = jnp.full((len(obs), len(road.zones)), top, jnp.int32)
        return free.at[:, -1].set(level.astype(jnp.int32))


def _highest_level(capacities: jax.Array, flow: jax.Array) -> jax.Array:
    """The highest level whose capacity is at most `flow`, or else the lowest level."""
    return jnp.maximum((capacities <= flow[..., None]).sum(-1) - 1, 0)


@dataclasses.dataclass(frozen=True)
class _Bottleneck:
    """A merge or a lane drop, with the last sign before it."""

    sign: int
    lanes: float  # downstream of the bottleneck
    sign_lanes: float
    detector: int  # the one that sees a queue first
    arriving: np.ndarray  # the detectors at and before the sign
    ramps: np.ndarray  # the entries between the sign and the bottleneck
    staying: float  # the share of the sign's traffic that takes no exit on the way


def _bottlenecks(env: Corridor) -> list[_Bottleneck]:
    cells, found = env.cells, []
    detectors = np.array([detector.at for detector in env.layout.detectors]) * env.layout.km
    shares = np.array([ramp.share for ramp in env.layout.off_ramps])
    for cell in np.flatnonzero(cells.is_bottleneck):
        if (sign := cells.signs[:cell].max()) < 0:
            continue
        zone = np.flatnonzero(cells.signs[:cell] == sign)
        start, end, place = cells.edges[[zone[0], zone[-1] + 1, cell]]
        near = np.flatnonzero((start - _LOOK_UPSTREAM <= detectors) & (detectors < end))
        before = np.flatnonzero(detectors < place)
        exits = (zone[-1] <= cells.exit_cells) & (cells.exit_cells < cell)
        found.append(
            _Bottleneck(
                sign=sign,
                lanes=cells.widths[cell],
                sign_lanes=cells.widths[zone].min(),
                detector=before[-1] if len(before) else 0,
                arriving=near if len(near) else np.abs(detectors - start).argmin(keepdims=True),
                ramps=np.flatnonzero((zone[-1] < cells.entry_cells) & (cells.entry_cells <= cell)),
                staying=np.prod(1 - shares[exits]),
            )
        )
    return found


def ranges(env: Corridor) -> np.ndarray:
    """`[2, bottlenecks, 4]`: the lowest and the highest parameters of `limits` worth trying."""
    return np.repeat(_RANGE[:, None], len(_bottlenecks(env)), 1)


def limits(env: Corridor, obs: jax.Array, parameters: jax.Array) -> jax.Array:
    """Meter the mainline to what each merge or lane drop can take, with the last sign before it.

    With C the bottleneck's capacity and ρ the density before it, relative to the critical one,
    the target flow is F = C (target − gain max(ρ − set point, 0)) − the ramps' flow. While more
    than trigger × F arrives at the sign, it requests the highest limit with a capacity up to F.
    """
    cells, rules, diagram = env.cells, env.rules, env.diagram
    readings, posted, _ = env.read_sensors(obs)
    widths, signs = cells.widths[cells.detector_cells], cells.signs[cells.detector_cells]
    density = measured_density(readings.flows / widths, readings.speeds)
    # The flow at each detector if traffic moved freely. In a queue, it exceeds the true flow.
    free = diagram.critical_speed(diagram.speed_under(jnp.append(posted, 1)[signs]))
    pressing = widths * density * jnp.maximum(free, readings.speeds)
    capacities = diagram.capacity_at(diagram.speed_under(rules.limits / rules.limits[-1]))
    requested = rules.blank().levels
    for x, (target, gain, set_point, trigger) in zip(_bottlenecks(env), parameters, strict=True):
        excess = jnp.maximum(density[x.detector] / diagram.critical_density - set_point, 0)
        room = x.lanes * diagram.capacity * (target - gain * excess)
        flow = (room - readings.entering[x.ramps].sum()) / x.staying
        level = _highest_level(x.sign_lanes * capacities, flow)
        is_needed = pressing[x.arriving].mean() > trigger * flow
        requested = requested.at[x.sign].min(jnp.where(is_needed, level, rules.top))
    return requested
