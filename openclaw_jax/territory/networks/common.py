"""What several architectures share: initial scales, the value head and summary features."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.learning.layers import dense
from openclaw_jax.learning.networks import MLP
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.sight import Sight

HIDDEN_GAIN, ACTOR_GAIN = math.sqrt(2), 0.01  # of orthogonal initial weights
HUNTER_BIAS = 2.0  # a fixed bonus on the logits of the moves that the hunter would make


class ValueHead(nn.Module):
    """Values `[B, 1]` from features `[B, features]`."""

    torso: MLP

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return dense(1, 0.1, "head")(self.torso(features))


def compressed(x: jax.Array) -> jax.Array:
    """A count or a difference of counts as a network's input: ±ln(1 + |x|) / 3."""
    x = x.astype(jnp.float32)
    return jnp.sign(x) * jnp.log1p(jnp.abs(x)) / 3


def totals(sight: Sight) -> jax.Array:
    """A vector of how much land and army of each kind a player knows of."""
    own, enemy, cities = sight.own, sight.enemy, sight.cities
    neutral, lost = cities & sight.visible & ~own & ~enemy, sight.seen & ~sight.visible
    land = [own, sight.unexplored, own & cities, enemy, enemy & cities, neutral, lost]
    cells = grid.count(jnp.stack([*land, lost & cities]))
    holders = jnp.stack([own, enemy, sight.crowns & own, sight.crowns & ~own])
    armies = grid.unpack(holders) * sight.army
    counts = jnp.concatenate([cells, armies.sum((1, 2)), armies[:2].max((1, 2))])
    plain = [cells[0] / sight.size**2, cells[1] / sight.size**2, cells[2] / 10, sight.phase]
    return jnp.concatenate([compressed(counts), jnp.stack(plain), holders[1::2].any(-1)])
