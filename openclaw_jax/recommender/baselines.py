"""The two usual baselines. Each plays on its own ranking of the shortlists."""

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.recommender.world import SHORTLIST


def in_given_order(recommend: jax.Array) -> jax.Array:
    """Actions `[B, 21]` that leave the shortlists as they are."""
    return jnp.pad(jnp.where(recommend, 1.0, -1.0)[:, None], ((0, 0), (0, 2 * SHORTLIST)))


class AbsGreedy(Policy):
    """Always recommends."""

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        return in_given_order(jnp.ones(len(obs["counts"]), bool))


class MaxEntropy(Policy):
    """Recommends with probability min(1, 10 / candidates), and else asks."""

    def sample_batch(
        self, key: jax.Array, obs: PyTree, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        chance = jnp.minimum(1, SHORTLIST / obs["counts"][:, 1])
        recommend = draws.uniform(key, chance.shape) < chance
        return in_given_order(recommend), jnp.log(jnp.where(recommend, chance, 1 - chance))
