"""The controllers that an agent must beat. They see the same observations as an agent."""

import jax
import jax.numpy as jnp

from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.traffic.control.feedback import BASELINES
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.env import Traffic


class _LastZone(Policy):
    """Posts a limit in the last zone alone."""

    road: Traffic

    def level(self, obs: jax.Array) -> jax.Array:
        """The last zone's level `[B]`."""
        raise NotImplementedError

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        free = jnp.full((len(obs), len(self.road.zones)), self.road.levels - 1, jnp.int32)
        return free.at[:, -1].set(self.level(obs))


class Constant(_LastZone):
    """Always the limit nearest to `limit`."""

    limit: float

    def level(self, obs: jax.Array) -> jax.Array:
        limits = self.road.limit(jnp.arange(self.road.levels))
        return jnp.full(len(obs), jnp.abs(limits - self.limit).argmin(), jnp.int32)


class Feedback(_LastZone):
    """Meters the mainline to what the merge can take, when more than that is arriving.

    On the default road, the target flow is F = 6350 − ramp demand − 100 max(ρ₁₁ − 18, 0). For
    other roads these figures scale with capacity and critical density; they were not retuned.
    """

    def level(self, obs: jax.Array) -> jax.Array:
        road = self.road
        density, demand = road.read_sensors(obs)
        excess = jnp.maximum(density[:, road.ramp_cell - 1] / road.critical_density - 0.9, 0)
        target = road.capacity(road.free_speed) / 6000 * (6350 - 2000 * excess) - demand[:, 1]
        first = max(road.zones[-1][0], 1)
        arriving = road.lanes * road.free_speed * density[:, max(first - 3, 0) : first].mean(1)
        fitting = road.capacity(road.limit(jnp.arange(road.levels))) <= target[:, None]
        level = jnp.maximum(fitting.sum(1) - 1, 0)
        return jnp.where(arriving > target, level, road.levels - 1).astype(jnp.int32)


def baselines(env: Traffic | Corridor) -> dict[str, Policy]:
    """The policies `no_control` and `feedback`.

    On a corridor, `feedback` is tuned now, on the environment's demand, which takes some seconds.
    Traffic-v0 also has `constant`: 40 km/h in the last zone.
    """
    if isinstance(env, Corridor):
        return {name: make(env) for name, make in BASELINES.items()}
    spec, road = Spec(env.observation_space, env.action_space), env.replace(demand="nominal")
    return {
        "no_control": Constant(spec, road, env.free_speed),
        "constant": Constant(spec, road, 40.0),
        "feedback": Feedback(spec, road),
    }
