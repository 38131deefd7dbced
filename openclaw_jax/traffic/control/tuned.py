"""A corridor's feedback rules as one policy, tuned on the days that an agent trains on."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.traffic.control import alinea, feedback
from openclaw_jax.traffic.model.corridor import Corridor

_RANGES = {"feedback": feedback.ranges, "alinea": alinea.ranges}


class Search(NamedTuple):
    """The size of a search by the cross-entropy method."""

    rounds: int
    candidates: int
    elite: int
    days: int


_SEARCH = Search(12, 48, 8, 128)  # 8.8 million steps, a little more than PPO's preset has


class Rules(Policy):
    """Limits by feedback, rates by ALINEA, or both. Without parameters, a rule does nothing."""

    road: Corridor
    parameters: dict[str, jax.Array]  # by rule

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        return jax.vmap(self._act)(obs)

    def _act(self, obs: jax.Array) -> jax.Array:
        env, signs, meters = self.road, self.road.rules.blank().levels, self.road.meters.off()
        if "feedback" in self.parameters:
            signs = feedback.limits(env, obs, self.parameters["feedback"])
        if "alinea" in self.parameters:
            meters = alinea.rates(env, obs, self.parameters["alinea"])
        return jnp.concatenate([signs, meters], dtype=jnp.int32)


def tuned(env: Corridor, rules: Collection[str]) -> Rules:
    """Search for the parameters of these rules with the least time spent."""
    ranges = {name: found for name in rules if (found := _RANGES[name](env)).size}
    policy = Rules(Spec(env.observation_space, env.action_space), env.unlabelled(), {})
    if not ranges:
        return policy

    def parameters(shares: np.ndarray) -> dict[str, jax.Array]:
        parts = np.split(shares, np.cumsum([low.size for low, _ in ranges.values()])[:-1], -1)
        return {
            name: jnp.float32(low + (high - low) * part.reshape(*shares.shape[:-1], *low.shape))
            for (name, (low, high)), part in zip(ranges.items(), parts, strict=True)
        }

    random = np.random.default_rng(0)
    candidates = random.random((_SEARCH.candidates, sum(low.size for low, _ in ranges.values())))
    for round_ in range(_SEARCH.rounds):
        days = draws.split(jax.random.key(np.uint32(2**31 + round_)), _SEARCH.days)
        spent = _time_spent(policy, parameters(candidates), days)
        elite = candidates[np.argsort(spent)[: _SEARCH.elite]]
        candidates = random.normal(elite.mean(0), elite.std(0) + 0.02, candidates.shape).clip(0, 1)
    return policy.replace(parameters=parameters(elite.mean(0)))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None))
def _time_spent(policy: Rules, parameters: dict[str, jax.Array], days: jax.Array) -> jax.Array:
    """Each candidate's mean time spent, on the same days."""
    env, policy = policy.road, policy.replace(parameters=parameters)

    def day(key: jax.Array) -> jax.Array:
        def minute(carry: tuple, key: jax.Array) -> tuple:
            return env.advance(key, carry[0], policy.act(carry[1]))[:2], None

        keys = draws.split(key, env.max_steps + 1)
        return jax.lax.scan(minute, env.reset(keys[0]), keys[1:])[0][0].total_time_spent

    return jax.vmap(day)(days).mean()
