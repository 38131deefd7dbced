"""The rules for ramp meters, which hold whatever a controller asks for."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.traffic.model.layout import Layout

OFF = 16  # the level of a meter that stays green; those below it are evenly spaced rates
_AIM, _FULL = 0.8, 0.95  # shares of the storage
_MINUTES_TO_AIM = 2


class MeterRules:
    """Turns requested rates into rates that keep each ramp's queue within its storage.

    This is the queue override of Smaragdis and Papageorgiou (2003). A meter lets in at least what
    arrives, plus what brings the queue back to 80% of the storage in two minutes. It stays green
    if that exceeds its greatest rate, or if the storage is full.
    """

    def __init__(self, layout: Layout) -> None:
        meters = layout.meters
        self.entries = np.array(list(meters), int)  # [meters]
        self.storage = np.array([x.storage for x in meters.values()], np.float32)
        rates = [[*np.linspace(x.min_rate, x.max_rate, OFF), np.inf] for x in meters.values()]
        self.table = np.array(rates, np.float32).reshape(len(meters), OFF + 1)  # veh/h

    def off(self) -> jax.Array:
        """The levels of meters that all stay green."""
        return jnp.full(len(self.entries), OFF, jnp.int32)

    def post(self, requested: jax.Array, arriving: jax.Array, queues: jax.Array) -> jax.Array:
        """The next minute's levels `[meters]`, from the flows that arrive and the queues."""
        needed = arriving + (queues - _AIM * self.storage) * (60 / _MINUTES_TO_AIM)
        least = jnp.where(queues < _FULL * self.storage, self.level_for(needed), OFF)
        return jnp.clip(requested, least, OFF).astype(jnp.int32)

    def level_for(self, rates: jax.Array) -> jax.Array:
        """Each meter's lowest level that lets in this rate."""
        return (self.table < rates[:, None]).sum(1)

    def rates(self, levels: jax.Array) -> jax.Array:
        """The rates of these levels `[..., meters]`, in veh/h. That of `OFF` is infinite."""
        return jnp.asarray(self.table)[np.arange(len(self.entries)), levels]
