"""Traffic-v0: a benchmark with one merge, whose agent sees the whole road."""

from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import Box, MultiDiscrete
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.reading import Days, read_merge_demand
from openclaw_jax.traffic.model.cells import Vehicles
from openclaw_jax.traffic.model.demand import RushHour
from openclaw_jax.traffic.model.recorded import DemandEnv
from openclaw_jax.traffic.model.road import Road

# An observation holds (value − centre) / unit.
_DENSITY, _LIMIT = (20, 20), (60, 40)
_DEMAND = (np.array([4000, 1000], np.float32), np.array([1000, 500], np.float32))
_NO_EXITS = np.zeros(0, np.float32)


class TrafficState(Record):
    """The road after `minute` minutes."""

    density: jax.Array  # [cells]
    queues: jax.Array  # [2]: vehicles waiting at the origin and on the ramp
    limits: jax.Array  # [zones] km/h
    flows: jax.Array  # [2]: the last minute's demand
    day: Any  # a RushHour, or the index of a recorded day
    minute: jax.Array
    total_time_spent: jax.Array  # vehicle-hours


class Traffic(DemandEnv, Road):
    """Post a speed limit in each zone every minute, so that the merge does not break down.

    The reward is the fall in the number of vehicles present, over 20. Its sum is nearly the same
    for every policy, so the score is the total time spent, in vehicle-hours.

    `demand` is "random", "nominal", a file of counts, the result of `read_counts`, or an
    array `[days, minutes, 2]` of flows at the origin and on the ramp. Each episode draws a day.

    >>> Traffic(lanes=2, zones=((2, 5), (6, 9))).action_space
    MultiDiscrete([9, 9])
    """

    former_defaults: ClassVar[dict[str, Any]] = {"scale": 0.95}  # for finishing studies of 0.2.0

    @property
    def entries(self) -> int:
        return 2

    def read_days(self, path: str | Path, options: dict[str, Any]) -> Days:
        return read_merge_demand(path, CountOptions(**options))

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, (self.cells + len(self.zones) + 4,))

    @property
    def action_space(self) -> MultiDiscrete:
        return MultiDiscrete([self.levels] * len(self.zones))

    def reset(self, key: jax.Array) -> tuple[TrafficState, jax.Array]:
        day: Any
        if not isinstance(self.demand, str):
            day = jax.random.randint(key, (), 0, len(jnp.asarray(self.demand)), jnp.int32)
        else:
            day = RushHour.random(key) if self.demand == "random" else RushHour.nominal()
        minute = jnp.int32(0)
        flows = self._flows(day, minute)
        vehicles = self.model.at_start(self.diagram, flows, _NO_EXITS)
        limits = jnp.full(len(self.zones), self.free_speed, vehicles.density.dtype)
        state = TrafficState(
            vehicles.density, vehicles.queues, limits, flows, day, minute, jnp.zeros_like(flows[0])
        )
        return state, self._observe(state)

    def render(self, state: TrafficState) -> object:
        from openclaw_jax.traffic.model.scene import freeway  # Matplotlib is slow to import

        return freeway(self, state)

    def step(
        self, key: jax.Array, state: TrafficState, action: jax.Array
    ) -> tuple[TrafficState, jax.Array, jax.Array, bool]:
        limits = self.limit(jnp.clip(action, 0, self.levels - 1).astype(state.limits.dtype))
        model, flows = self.model, self._flows(state.day, state.minute)
        before = Vehicles(state.density, state.queues)
        vehicles, minute = model.advance(
            self.diagram, before, limits / self.free_speed, flows, _NO_EXITS
        )
        after = TrafficState(
            density=vehicles.density,
            queues=vehicles.queues,
            limits=limits,
            flows=flows,
            day=state.day.a_minute_later(key) if self.has_random_demand else state.day,
            minute=state.minute + 1,
            total_time_spent=state.total_time_spent + minute.time_spent,
        )
        reward = (model.count(before) - model.count(vehicles)) / 20
        return after, self._observe(after), reward, False

    def read_sensors(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The densities `[..., cells]` and the last minute's demand `[..., 2]` in observations."""
        density, demand = obs[..., : self.cells], obs[..., -2:]
        return density * _DENSITY[1] + _DENSITY[0], demand * _DEMAND[1] + _DEMAND[0]

    def _flows(self, day: Any, minute: jax.Array) -> jax.Array:
        if isinstance(self.demand, str):
            return self.demand_scale * day.flows(minute)
        return self.recorded_demand(day, minute)

    def _observe(self, state: TrafficState) -> jax.Array:
        return jnp.concatenate(
            [
                (state.density - _DENSITY[0]) / _DENSITY[1],
                jnp.log1p(state.queues / 50),
                (state.limits - _LIMIT[0]) / _LIMIT[1],
                (state.flows - _DEMAND[0]) / _DEMAND[1],
            ]
        )
