"""What a corridor's agent sees, and the way back from that to the readings."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.cells import MERGE_ROOM, Vehicles
from openclaw_jax.traffic.model.meters import OFF
from openclaw_jax.traffic.model.readings import Readings, measured_density
from openclaw_jax.traffic.model.signs import Posted

# An observation holds (value − centre) / unit. Flows are per lane, and speeds are shares of the
# highest limit. They do not depend on the `[model]`, so a run can act on a recalibrated road.
_FLOW, _SPEED, _DENSITY, _RAMP = (1500, 400), (0.7, 0.3), (20, 15), (800, 400)
_SHARE = (0.5, 0.3)


def size(env: Any) -> int:
    """The length of an observation."""
    count = 3 * len(env.layout.detectors) + env.entries + 2 * len(env.layout.signs)
    count += 4 * len(env.layout.meters)
    if env.sensors == "everything":
        count += len(env.cells.lanes) + env.entries
    return count


def observe(env: Any, readings: Readings, posted: Posted, vehicles: Vehicles) -> jax.Array:
    """The observation. It includes `vehicles` only with `sensors="everything"`."""
    lanes, top = env.cells.lanes, env.layout.km * env.rules.limits[-1]
    flows = readings.flows / lanes[env.cells.detector_cells]
    parts = [
        _centred(flows, _FLOW),
        _centred(readings.speeds / top, _SPEED),
        _centred(measured_density(flows, readings.speeds), _DENSITY),
        _centred(readings.entering[:1] / lanes[0], _FLOW),
        _centred(readings.entering[1:], _RAMP),
        _centred(env.rules.shares(posted.levels), _SPEED),
        posted.locked / env.rules.hold,
    ]
    if env.layout.meters:
        parts += [
            _centred(readings.arriving, _RAMP),
            _centred(readings.queues / env.meters.storage, _SHARE),
            _centred(jnp.minimum(readings.merging / MERGE_ROOM, 1), _SHARE),
            _centred(posted.meters / OFF, _SHARE),
        ]
    if env.sensors == "everything":
        parts += [_centred(vehicles.density, _DENSITY), jnp.log1p(vehicles.queues / 50)]
    return jnp.concatenate(parts, dtype=jnp.float32)


def read_sensors(env: Any, obs: jax.Array) -> tuple[Readings, jax.Array, jax.Array]:
    """The readings in an observation, the limits as shares, and the meters' levels."""
    count, lanes, meters = len(env.layout.detectors), env.cells.lanes, len(env.layout.meters)
    sizes = [*[count] * 3, 1, env.entries - 1, *[len(env.layout.signs)] * 2, *[meters] * 4]
    flows, speeds, _, origin, ramps, limits, _, arriving, queues, merging, levels, _ = jnp.split(
        obs, np.cumsum(sizes)
    )
    readings = Readings(
        _restored(flows, _FLOW) * lanes[env.cells.detector_cells],
        _restored(speeds, _SPEED) * env.layout.km * env.rules.limits[-1],
        jnp.concatenate([_restored(origin, _FLOW) * lanes[0], _restored(ramps, _RAMP)]),
        _restored(arriving, _RAMP),
        _restored(queues, _SHARE) * env.meters.storage,
        _restored(merging, _SHARE) * MERGE_ROOM,
    )
    levels = jnp.round(_restored(levels, _SHARE) * OFF).astype(jnp.int32)
    return readings, _restored(limits, _SPEED), levels


def _centred(values: jax.Array, scale: tuple[float, float]) -> jax.Array:
    return (values - scale[0]) / scale[1]


def _restored(values: jax.Array, scale: tuple[float, float]) -> jax.Array:
    return values * scale[1] + scale[0]
