"""What a corridor's detectors read."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record

TOP_SPEED = 250  # km/h; a higher reading is a detector's fault


class Readings(Record):
    """One minute's readings, or their moving average. The last three are None without meters."""

    flows: Any  # [detectors] veh/h
    speeds: Any  # [detectors] km/h
    entering: Any  # [entries] veh/h onto the mainline
    arriving: Any = None  # [meters] veh/h into a meter's storage
    queues: Any = None  # [meters]: the vehicles that wait in it
    merging: Any = None  # [meters]: those past the meter that wait for a gap

    def updated(self, last: "Readings") -> "Readings":
        """The readings a minute later. Flows are smoothed, with weight 0.5 on that minute.

        A jammed ramp moves by fits and starts, so its count of merging vehicles only fades.
        """
        smoothed = jax.tree.map(lambda old, new: (old + new) / 2, self, last)
        merging = jax.tree.map(jnp.maximum, smoothed.merging, last.merging)
        return smoothed.replace(speeds=last.speeds, queues=last.queues, merging=merging)


def measured_density(lane_flows: jax.Array, speeds: jax.Array) -> jax.Array:
    """Flow over speed, capped at 100. The small terms give a standstill that density too."""
    return jnp.minimum((lane_flows + 10) / (speeds + 0.1), 100)
