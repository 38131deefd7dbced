"""A catalogue as the arrays that compiled code reads, with its pretrained vectors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from openclaw_jax.core.pytree import take
from openclaw_jax.recommender.data import transe
from openclaw_jax.recommender.data.catalogue import (
    TEST,
    TRAIN,
    VALID,
    Catalogue,
    of_split,
    starts_of,
)
from openclaw_jax.recommender.data.prior import Odds, fit_prior

SHORTLIST = 10  # items shown in one turn, and the length of a shortlist
ROW = 8  # an item's attributes are stored in rows of this many


class World(NamedTuple):
    """A catalogue's arrays, each linear in its size. A run stores them in this order."""

    user_vectors: Any  # [users + 1, D]; the last row is for a new user
    item_vectors: Any
    attribute_vectors: Any
    types: Any  # [attributes]
    holders: Any  # the items of attribute 0, of attribute 1, ...; then `slots` of padding
    affinities: Any  # σ(e_attribute · e_item), beside `holders`
    holder_starts: Any  # [attributes + 1]
    slots: Any  # 0, 1, ...: one for each item of the commonest attribute
    rows: Any  # [rows, ROW]: the attributes of item 0, of item 1, ...; padded with `attributes`
    row_starts: Any  # [items + 1]
    row_slots: Any  # 0, 1, ...: one for each row of the item with most attributes
    general: Any  # these three are the `Prior`
    boosted: Any
    boosts: Any
    user_items: Any  # edges, for the agent's graph
    user_attributes: Any
    item_attributes: Any
    valid_pairs: Any  # [pairs, 3], by user
    pair_starts: Any  # [users with such pairs + 1]
    test_pairs: Any
    # Some stored runs lack these two. They give a new user the `general` odds.
    newcomer: Any = None  # [items]: the log odds for a user without a history
    is_new: Any = None  # [users + 1] bool


def has_attributes(world: World, items: jax.Array, attributes: jax.Array) -> jax.Array:
    """`[attributes, items]` bool, by bisecting each item's rows. Padding gives False."""
    listed, known = world.rows.ravel(), jnp.maximum(items, 0)
    first, last = ROW * take(world.row_starts, known), ROW * take(world.row_starts, known + 1) - 1
    steps = (ROW * len(world.row_slots) - 1).bit_length()

    def halve(step: jax.Array, place: jax.Array) -> jax.Array:
        further = jnp.minimum(place + (1 << (steps - 1 - step)), jnp.maximum(last, 0))
        return jnp.where(take(listed, further) <= attributes[:, None], further, place)

    start = jnp.broadcast_to(jnp.minimum(first, len(listed) - 1), (len(attributes), len(items)))
    place = jax.lax.fori_loop(0, steps, halve, start)
    return (take(listed, place) == attributes[:, None]) & (items >= 0) & (last >= first)


def bare_world(catalogue: Catalogue, general: np.ndarray) -> World:
    """Only the arrays that a belief reads in a conversation, which need no pretraining."""
    items, attributes, edges = len(catalogue.items), len(catalogue.types), catalogue.item_attributes
    holders, held = edges[np.argsort(edges[:, 1], stable=True)].T
    holder_starts = starts_of(held, attributes)
    slots = max(SHORTLIST, int(np.diff(holder_starts).max()))

    item_starts = starts_of(edges[:, 0], items)
    row_counts = (np.diff(item_starts) + ROW - 1) // ROW
    row_starts = np.append(0, np.cumsum(row_counts)).astype(np.int32)
    rows = np.full(row_starts[-1] * ROW, attributes, np.int32)
    rows[np.arange(len(edges)) + (row_starts * ROW - item_starts)[edges[:, 0]]] = edges[:, 1]
    return World(*[None] * len(World._fields))._replace(
        item_vectors=np.zeros((items, 1), np.float32),
        types=catalogue.types,
        holders=np.pad(holders, (0, slots)),
        affinities=np.ones(len(holders) + slots, np.float32),
        holder_starts=holder_starts,
        slots=np.arange(slots, dtype=np.int32),
        rows=rows.reshape(-1, ROW),
        row_starts=row_starts,
        row_slots=np.arange(row_counts.max(), dtype=np.int32),
        general=general,
    )


def build_world(catalogue: Catalogue, *, seed: int, trust_user_attributes: bool) -> World:
    """Pretrain on a catalogue's training split."""
    users, items, attributes = map(len, (catalogue.users, catalogue.items, catalogue.attributes))
    user_items, edges = of_split(catalogue.interactions, TRAIN), catalogue.item_attributes
    tastes = catalogue.user_attributes
    if not trust_user_attributes:
        tastes = catalogue.backed_user_attributes()

    ends = np.cumsum([0, users, items, attributes])
    kinds = np.array([(0, 1), (0, 0), (0, 2), (1, 2)])
    triples = [
        np.column_stack([pairs + ends[kinds[relation]], np.full(len(pairs), relation)])
        for relation, pairs in enumerate((user_items, catalogue.friends, tastes, edges))
    ]
    spans = np.stack([ends[kinds], ends[kinds + 1]], -1).astype(np.int32)
    vectors = transe.pretrain(np.concatenate(triples).astype(np.int32), spans, seed)
    user_vectors, item_vectors, attribute_vectors = np.split(vectors, ends[1:3])

    prior = fit_prior(catalogue)
    world, valid = bare_world(catalogue, prior.general), of_split(catalogue.pairs, VALID)
    holders, held = world.holders[: len(edges)], np.sort(edges[:, 1])
    affinities = special.expit(np.vecdot(item_vectors[holders], attribute_vectors[held]))
    return world._replace(
        user_vectors=np.concatenate([user_vectors, user_vectors.mean(0, keepdims=True)]),
        item_vectors=item_vectors,
        attribute_vectors=attribute_vectors,
        affinities=np.pad(affinities, (0, len(world.slots))),
        boosted=prior.boosted,
        boosts=prior.boosts,
        user_items=user_items,
        user_attributes=tastes,
        item_attributes=edges,
        valid_pairs=valid,
        pair_starts=np.unique(starts_of(valid[:, 0], users)),
        test_pairs=of_split(catalogue.pairs, TEST),
        newcomer=Odds(catalogue).newcomer,
        is_new=np.bincount(user_items[:, 0], minlength=users + 1) == 0,
    )
