"""The dueling networks, and the policy that they make: which option, and in what order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.record import static_field
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.dialogue.simulator import Observation
from openclaw_jax.recommender.published.encoder import (
    Nodes,
    Weights,
    interests,
    linear,
    linear_init,
    rows_at,
)

ASK = 0  # option 0 asks, and option 1 recommends
_FEW = 2 * SHORTLIST  # candidates that two recommendations exhaust


class Encoded(NamedTuple):
    """A batch of observations as the dueling networks take it."""

    interests: jax.Array  # [B, interests, H]
    entries: jax.Array  # [B, 2, SHORTLIST, A]: the attribute shortlist, then the item shortlist
    present: jax.Array  # [B, 2, SHORTLIST] bool
    allowed: jax.Array  # [B, 2] bool: the options


def dueling_init(key: jax.Array, interest: int, entry: int, width: int) -> Weights:
    """V(h) and A([h; x]), each with one hidden layer."""
    keys = draws.split(key, 5)
    return {
        "value": [linear_init(keys[0], interest, width, 1.4), linear_init(keys[1], width, 1, 0.1)],
        "interest": linear_init(keys[2], interest, width),
        "entry": linear_init(keys[3], entry, width)["kernel"],
        "advantage": linear_init(keys[4], width, 1, 0.1)["kernel"][:, 0],
    }


def dueling(params: Weights, h: jax.Array, entries: jax.Array, present: jax.Array) -> jax.Array:
    """`[B, n]`: the best interest's V(h) + A([h; x]) − mean A over those present."""
    value = linear(params["value"][1], jax.nn.relu(linear(params["value"][0], h)))
    hidden = linear(params["interest"], h)[:, :, None] + (entries @ params["entry"])[:, None]
    advantage = jax.nn.relu(hidden) @ params["advantage"]
    q = value + advantage - masked_mean(advantage, present[:, None])[..., None]
    # The gradient of `max` looks for equal numbers, and is NaN if XLA recomputes them unequally.
    return (q * jax.nn.one_hot(q.argmax(1), q.shape[1], axis=1)).sum(1)


def masked_mean(x: jax.Array, present: jax.Array) -> jax.Array:
    """Over the last axis; 0 where nothing is present."""
    return (x * present).sum(-1) / jnp.maximum(present.sum(-1), 1)


def option_values(params: Weights, x: Encoded) -> jax.Array:
    """`[B, 2]`: the mean of the option network's values over each option's shortlist."""
    count = len(x.present)
    entries = x.entries.reshape(count, 2 * SHORTLIST, -1)
    values = dueling(params, x.interests, entries, x.present.reshape(count, -1))
    return masked_mean(values.reshape(x.present.shape), x.present)


def entry_values(params: list[Weights], x: Encoded) -> jax.Array:
    """`[B, 2, SHORTLIST]`: Q_ask and Q_rec of their own shortlists."""
    values = [dueling(params[o], x.interests, x.entries[:, o], x.present[:, o]) for o in (0, 1)]
    return jnp.stack(values, 1)


def action_for(option: jax.Array, preference: jax.Array) -> jax.Array:
    """The environment's action `[B, 21]` for preferences `[B, 2, SHORTLIST]`."""
    keys = jnp.tanh(preference).reshape(len(option), -1)
    return jnp.concatenate([2.0 * option[:, None] - 1, keys], 1)


def choice_in(action: jax.Array, obs: Observation) -> tuple[jax.Array, jax.Array]:
    """The option that actions `[..., 21]` take, and which entry of its shortlist they put first."""
    present = obs["shortlists"] >= 0
    keys = jnp.where(present, action[..., 1:].reshape(present.shape), -jnp.inf)
    first = jax.lax.argmax(keys, keys.ndim - 1, jnp.int32)
    recommends = (action[..., 0] > 0) | ~present[..., ASK, 0]
    return recommends.astype(jnp.int32), jnp.where(recommends, first[..., 1], first[..., ASK])


class RecommenderPolicy(Policy):
    """Takes the option of higher value, and orders its shortlist by Q.

    With at most 20 candidates, and on the last turn, it recommends in the given order.
    """

    params: Weights  # "encoder", "options", and "entries" (Q_ask and Q_rec)
    nodes: Nodes
    order_weight: jax.Array
    first_item: int = static_field()
    features: bool = static_field()

    def encode(self, obs: Observation, keep: jax.Array | None = None) -> Encoded:
        """The inputs of the dueling networks. `keep` is the dropout mask of `interests`."""
        h = interests(self.params["encoder"], self.nodes.convolved, self.first_item, obs, keep)
        offsets = jnp.array([[0], [self.first_item]])
        entries = rows_at(self.nodes.table, obs["shortlists"], offsets)
        if self.features:
            summary = jnp.repeat(obs["summary"][:, None], h.shape[1], 1)
            h = jnp.concatenate([h, 3 * summary], -1)
            entries = jnp.concatenate([entries, 3 * obs["details"]], -1)
        askable, candidates, turn = obs["counts"].T
        may_ask = (askable > 0) & (candidates > _FEW) & (turn < TURNS - 1)
        allowed = jnp.stack([may_ask, jnp.ones_like(may_ask)], 1)
        return Encoded(h, entries, obs["shortlists"] >= 0, allowed)

    def options(self, x: Encoded) -> jax.Array:
        """`[B, 2]`: the options' values, −∞ if not allowed."""
        return jnp.where(x.allowed, option_values(self.params["options"], x), -jnp.inf)

    def preferences(self, x: Encoded) -> jax.Array:
        """`[B, 2, SHORTLIST]`: what the shortlists are sorted by, −∞ for padding."""
        q = jnp.where(x.allowed[:, ASK, None, None], entry_values(self.params["entries"], x), 0)
        return jnp.where(x.present, q - self.order_weight * jnp.arange(SHORTLIST), -jnp.inf)

    def act_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        x = self.encode(obs)
        return action_for(self.options(x).argmax(1), self.preferences(x))

    def value_batch(self, obs: Observation, action_mask: jax.Array | None) -> jax.Array:
        return self.options(self.encode(obs)).max(1)
