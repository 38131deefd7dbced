"""The moves and answers of a conversation, and its candidates.

The candidates are the items that have the attribute with which the user opens. Each keeps one
index, its slot, for the whole conversation. In shapes, `W` is the number of slots and `K` the most
attributes in one question. Lists have fixed lengths, and are padded with −1.
"""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record
from openclaw_jax.recommender.data.world import World

TURNS = 14  # the longest conversation; in the metrics, a failure counts as one turn more
YES, NO, UNSURE = 1, -1, 0


class Move(Record):
    """One turn of the recommender: it either shows items or asks about attributes."""

    shown: jax.Array  # [SHORTLIST] slots
    asked: jax.Array  # [K] attributes


def _holders(world: World, attribute: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[W]`: an attribute's items, padded with the number of items; and their affinities."""
    start, end = world.holder_starts[attribute], world.holder_starts[attribute + 1]
    items, affinities = (
        jax.lax.dynamic_slice_in_dim(x, start, len(world.slots))
        for x in (world.holders, world.affinities)
    )
    present = (world.slots < end - start) & (attribute >= 0)
    return jnp.where(present, items, len(world.item_vectors)), affinities


def first_candidates(world: World, user: jax.Array, opening: jax.Array) -> tuple[jax.Array, ...]:
    """`[W]`: the items with the opening attribute, in rising order; and their log odds."""
    items, _ = _holders(world, opening)
    prior = world.general.at[world.boosted[user]].add(world.boosts[user])
    if world.newcomer is not None:
        prior = jnp.where(world.is_new[user], world.newcomer, prior)
    return jnp.where(items < len(prior), items, -1), prior.at[items].get(mode="clip")


def affinities(world: World, items: jax.Array, asked: jax.Array) -> jax.Array:
    """`[K, W]`: σ(e_attribute · e_item) if the item has the asked attribute, and otherwise 0."""

    def of(attribute: jax.Array) -> jax.Array:
        holders, values = _holders(world, attribute)
        spread = jnp.zeros(len(world.item_vectors) + 1, jnp.float32).at[holders].set(values)
        return jnp.where(items >= 0, spread[items], 0)

    return jax.vmap(of)(asked)


def slots_of(candidates: jax.Array, items: jax.Array) -> jax.Array:
    """Where some items are among the candidates, which are in rising order; or −1."""
    rising = jnp.where(candidates >= 0, candidates, jnp.iinfo(jnp.int32).max)
    slots = jnp.searchsorted(rising, items, method="scan_unrolled")
    return jnp.where(rising.at[slots].get(mode="clip") == items, slots, -1)


def shown_items(dialogue: Any, move: Move) -> jax.Array:
    """The items in the slots that a move shows."""
    return jnp.where(move.shown >= 0, dialogue.items[move.shown], -1)


def shown_slots(dialogue: Any, move: Move) -> jax.Array:
    """`[W]` bool: the slots that a move shows."""
    return (jnp.arange(len(dialogue.items))[:, None] == move.shown).any(1)


def noted(turn: jax.Array, entries: jax.Array, new: jax.Array, offset: int = 0) -> jax.Array:
    """Write this turn's `new` entries into a list that has room for those of every turn."""
    return jax.lax.dynamic_update_slice_in_dim(entries, new, offset + turn * len(new), 0)
