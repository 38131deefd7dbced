"""The questions whose answers would tell most about the wanted item.

A question is up to K attributes of one type. It is ranked by the mutual information between its
answers and the item, under the belief. For K = 2 that is I(A; v) + I(B; v) − I(A; B). For more
attributes, every pair's I(A; B) is subtracted, which is an approximation.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

from openclaw_jax.core.pytree import take
from openclaw_jax.core.record import Record
from openclaw_jax.recommender.belief.belief import Assumptions, Belief
from openclaw_jax.recommender.data.world import World, has_attributes
from openclaw_jax.recommender.dialogue.survey import best, entropy, survey

_SAMPLE = 128  # items in the systematic sample that stands in for the belief
_POOL = 32  # attributes from which questions are put together
_LEAST_INFORMATION = 1e-3  # nats


class Questions(Record):
    """The shortlist of questions, best first."""

    attributes: jax.Array  # [SHORTLIST, K]; −1 pads a question, and the list
    shares: jax.Array  # [SHORTLIST, K]
    information: jax.Array  # [SHORTLIST] nats


def shortlist(world: World, belief: Belief, size: int, assumed: Assumptions) -> Questions:
    """The most informative questions of up to `size` attributes.

    The pool holds the attributes that split the sample most evenly. Each of them starts one
    question, which is filled greedily with later attributes of the same type.
    """
    drawn = jnp.round(_SAMPLE * jnp.cumsum(belief.chances))  # draws up to and including each slot
    marks = jnp.arange(_SAMPLE, dtype=jnp.float32)
    slots = jnp.minimum(jnp.searchsorted(drawn, marks, side="right"), len(drawn) - 1)
    sample, times = take((belief.items, jnp.diff(drawn, prepend=0)), slots)
    # An item that was drawn several times is counted once, at its last draw.
    weights = times * (take(drawn, slots) == marks + 1) / _SAMPLE
    everywhere, _ = survey(world, sample, weights, jnp.full(1, -1))

    used = jnp.append(belief.asked, belief.opening)
    fresh = (everywhere > 0).at[used].set(False, mode="drop", wrap_negative_indices=False)
    pool = best(everywhere * (1 - everywhere), fresh, _POOL)
    has = has_attributes(world, sample, pool).astype(jnp.float32)
    shares = has.mean(1)
    habit = belief.chances @ belief.habit_chances(assumed)
    alone, overlap = information(has, assumed.with_habit(habit))

    places, types = jnp.arange(_POOL), world.types[pool]
    may_join = (types[:, None] == types) & (places[:, None] < places) & (pool >= 0)
    columns, total, gains = [places], alone, alone - overlap
    for _ in range(size - 1):
        offered = jnp.where(may_join, gains, 0)
        choice, gain = offered.argmax(1), offered.max(1)
        joins = gain > _LEAST_INFORMATION
        columns.append(jnp.where(joins, choice, -1))
        total, gains = total + joins * gain, gains - overlap[choice]
        may_join &= (places != choice[:, None]) & joins[:, None]

    chosen = best(total, (pool >= 0) & (alone > _LEAST_INFORMATION))
    picked = jnp.where(chosen[:, None] >= 0, jnp.stack(columns, 1)[chosen], -1)
    return Questions(
        jnp.where(picked >= 0, pool[picked], -1),
        jnp.where(picked >= 0, shares[picked], 0),
        jnp.where(chosen >= 0, total[chosen], 0),
    )


def information(has: jax.Array, assumed: Assumptions) -> tuple[jax.Array, jax.Array]:
    """I(A; v) `[M]` and I(A; B) `[M, M]`, if `has` `[M, n]` describes n equally likely items."""
    shares = has.mean(1)
    with_it, without = (assumed.chance_of_yes(jnp.full_like(shares, x), shares) for x in (1, 0))
    yes = assumed.chance_of_yes(shares, shares)
    alone = entropy(yes) - shares * entropy(with_it) - (1 - shares) * entropy(without)
    given_item = assumed.chance_of_yes(has, shares[:, None])
    both = given_item @ given_item.T / has.shape[1]
    outcomes = both, yes[:, None] - both, yes - both, 1 - yes[:, None] - yes + both
    together = sum(entr(jnp.maximum(chance, 0)) for chance in outcomes)
    return alone, entropy(yes)[:, None] + entropy(yes) - together
