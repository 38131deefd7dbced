"""Policies that learn nothing: the best rule of each protocol, and the two usual baselines."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.recommender.belief.env import RecommendV1
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.dialogue.simulator import Observation, Simulator
from openclaw_jax.recommender.published.env import Recommend


def in_given_order(recommend: jax.Array, spec: Spec) -> jax.Array:
    """Actions `[B, ...]` that ask or recommend, and leave the shortlists in their order."""
    others = spec.action_space.shape[0] - 1
    return jnp.pad(jnp.where(recommend, 1.0, -1.0)[:, None], ((0, 0), (0, others)))


class BeliefRule(Policy):
    """Asks the most informative question, until it is better to show the ten likeliest items.

    It shows them once their total probability reaches `base + per_nat × information − per_turn ×
    turn`. The three numbers were tuned on LastFM*'s validation pairs, for a list that costs as
    much as a question.
    """

    base: ArrayLike = 0.1
    per_nat: ArrayLike = 0.25
    per_turn: ArrayLike = 0.005

    def act_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        needed = self.base + self.per_nat * obs["information"][:, 0] - self.per_turn * obs["turn"]
        enough = obs["chances"][:, :SHORTLIST].sum(1) >= needed
        return in_given_order(enough | (obs["turn"] >= TURNS - 1), self.spec)


class PruningRule(Policy):
    """For Recommend-v0: recommends once the ten items' total probability reaches `enough`.

    With `by_entropy`, it sorts the attributes by how evenly they split the candidates.
    """

    enough: ArrayLike = 0.25
    by_entropy: ArrayLike = False

    def act_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        ready = (obs["summary"][:, 2] >= self.enough) | (obs["counts"][:, 2] >= TURNS - 1)
        keys = obs["details"][:, 0, :, 3] * self.by_entropy
        return in_given_order(ready, self.spec).at[:, 1 : 1 + SHORTLIST].set(keys)


class AbsGreedy(Policy):
    """Always recommends."""

    def act_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        return in_given_order(jnp.ones(len(obs["counts"]), bool), self.spec)


class MaxEntropy(Policy):
    """Recommends with probability min(1, 10 / candidates), and otherwise asks."""

    def sample_batch(
        self, key: jax.Array, obs: Observation, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        chance = jnp.minimum(1, SHORTLIST / obs["counts"][:, 1])
        recommend = draws.uniform(key, chance.shape) < chance
        log_prob = jnp.log(jnp.where(recommend, chance, 1 - chance))
        return in_given_order(recommend, self.spec), log_prob


def best_rule(env: Simulator) -> Policy:
    """The best simple rule on an environment's shortlists, as tuned on validation pairs."""
    if isinstance(env, RecommendV1):
        cost = env.list_cost  # the dearer a list is, the more a question is worth
        return BeliefRule(env.spec, base=0.1 / cost**0.5, per_nat=0.25 * cost)
    if isinstance(env, Recommend) and env.ranking == "informed":
        return PruningRule(env.spec)
    return PruningRule(env.spec, enough=0.1, by_entropy=True)
