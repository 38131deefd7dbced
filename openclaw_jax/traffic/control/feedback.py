"""Feedback controllers, which hold traffic back to what the bottleneck ahead can take.

Traffic-v0's has fixed parameters and reads true densities. A corridor's reads noisy detectors, and
is tuned for its road.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.traffic.model.corridor import Corridor, measured_density
from openclaw_jax.traffic.model.env import Traffic

# The range of each bottleneck's target, gain, set point and trigger, as `Metering` defines them.
_LOW, _HIGH = np.array([0.8, 0.0, 0.5, 0.6]), np.array([1.4, 1.0, 1.5, 1.3])
_LOOK_UPSTREAM = 1.5  # detectors up to this many km before a sign measure what arrives at it


class Search(NamedTuple):
    """The size of a search by the cross-entropy method."""

    rounds: int
    candidates: int
    elite: int
    days: int


_SEARCH = Search(12, 48, 8, 32)  # about 2 million steps, which is more than TD3's preset has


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
                lanes=cells.lanes[cell],
                sign_lanes=cells.lanes[zone].min(),
                detector=before[-1] if len(before) else 0,
                arriving=near if len(near) else np.abs(detectors - start).argmin(keepdims=True),
                ramps=np.flatnonzero((zone[-1] < cells.entry_cells) & (cells.entry_cells <= cell)),
                staying=np.prod(1 - shares[exits]),
            )
        )
    return found


class Metering(Policy):
    """Meters the mainline to what each merge or lane drop can take, with the last sign before it.

    With C the bottleneck's capacity and ρ the density before it, relative to the critical one,
    the target flow is F = C (target − gain max(ρ − set point, 0)) − the ramps' flow. While more
    than trigger × F arrives at the sign, it requests the highest limit with a capacity up to F.
    """

    road: Corridor
    parameters: jax.Array  # [bottlenecks, 4]

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        return jax.vmap(self._act)(obs)

    def _act(self, obs: jax.Array) -> jax.Array:
        cells, rules, diagram = self.road.cells, self.road.rules, self.road.diagram
        readings, posted = self.road.read_sensors(obs)
        lanes, signs = cells.lanes[cells.detector_cells], cells.signs[cells.detector_cells]
        density = measured_density(readings.flows / lanes, readings.speeds)
        # The flow at each detector if traffic moved freely. In a queue, it exceeds the true flow.
        pressing = lanes * density * diagram.speed_under(jnp.where(signs >= 0, posted[signs], 1))
        capacities = diagram.capacity_at(diagram.speed_under(rules.limits / rules.limits[-1]))
        requested = rules.blank().levels
        for x, (target, gain, set_point, trigger) in zip(
            _bottlenecks(self.road), self.parameters, strict=True
        ):
            excess = jnp.maximum(density[x.detector] / diagram.critical_density - set_point, 0)
            room = x.lanes * diagram.capacity * (target - gain * excess)
            flow = (room - readings.entering[x.ramps].sum()) / x.staying
            level = _highest_level(x.sign_lanes * capacities, flow)
            is_needed = pressing[x.arriving].mean() > trigger * flow
            requested = requested.at[x.sign].min(jnp.where(is_needed, level, rules.top))
        return requested


def has_bottleneck_to_meter(env: Corridor) -> bool:
    """Whether any merge or lane drop has a sign upstream of it."""
    return bool(_bottlenecks(env))


def tuned_metering(spec: Spec, env: Corridor) -> Metering:
    """Search for the parameters with the least time spent, on the days that an agent trains on."""
    count = len(_bottlenecks(env))
    random = np.random.default_rng(0)
    policy = Metering(spec, env, jnp.zeros((count, 4)))
    candidates = random.uniform(_LOW, _HIGH, (_SEARCH.candidates, count, 4))
    for round_ in range(_SEARCH.rounds):
        days = draws.split(jax.random.key(np.uint32(2**31 + round_)), _SEARCH.days)
        spent = _time_spent(policy, candidates.astype(np.float32), days)
        elite = candidates[np.argsort(spent)[: _SEARCH.elite]]
        spread = elite.std(0) + 0.02 * (_HIGH - _LOW)
        candidates = np.clip(random.normal(elite.mean(0), spread, candidates.shape), _LOW, _HIGH)
    return policy.replace(parameters=jnp.asarray(elite.mean(0), jnp.float32))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None))
def _time_spent(policy: Metering, parameters: jax.Array, days: jax.Array) -> jax.Array:
    """Each candidate's mean time spent, on the same days."""
    env, policy = policy.road, policy.replace(parameters=parameters)

    def day(key: jax.Array) -> jax.Array:
        def minute(carry: tuple, key: jax.Array) -> tuple:
            return env.advance(key, carry[0], policy.act(carry[1]))[:2], None

        keys = draws.split(key, env.max_steps + 1)
        return jax.lax.scan(minute, env.reset(keys[0]), keys[1:])[0][0].total_time_spent

    return jax.vmap(day)(days).mean()
