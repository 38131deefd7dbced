"""What the recommender sees of a dialogue: two shortlists, and features. It knows no targets."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.special import entr

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.pytree import Record, take
from openclaw_jax.recommender.rules import TURNS, Dialogue
from openclaw_jax.recommender.world import SHORTLIST, World

Ranking = Literal["informed", "plain", "entropy"]
SUMMARY, DETAILS = 10, 6
LOCAL_SCALE = 0.01  # of the sums of candidates' vectors, which keeps them near 1
_CHUNK = 128  # rows of attributes that are surveyed at once
_MATCH = 1.5  # log odds that an item gains for each accepted attribute it has


class Outlook(Record):
    """The shortlists of one turn."""

    attributes: jax.Array  # [SHORTLIST]
    slots: jax.Array  # [SHORTLIST]
    opening_shares: jax.Array  # [attributes]: their weight among the first turn's candidates


def _survey(
    world: World, items: jax.Array, weights: jax.Array, accepted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Per attribute, the total weight of its candidates; per accepted one, their summed vectors."""
    zeros = jnp.zeros(len(world.types), jnp.float32)
    arrays = world.rows, world.row_starts, world.item_vectors, zeros, items, weights, accepted
    return jax.lax.platform_dependent(*arrays, cpu=_survey_candidates, default=_survey_all_rows)


def _survey_all_rows(
    rows: jax.Array,
    row_starts: jax.Array,
    vectors: jax.Array,
    zeros: jax.Array,
    items: jax.Array,
    weights: jax.Array,
    accepted: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """`_survey` without a loop, for an accelerator. An item that is no candidate weighs 0."""
    owner = jnp.repeat(
        jnp.arange(len(vectors)), jnp.diff(row_starts), total_repeat_length=len(rows)
    )
    weight = jnp.zeros(len(vectors), jnp.float32).at[items].add(weights)[owner]
    has = (rows.T[:, None] == accepted[:, None]).any(0) & (weight > 0)
    shares = zeros.at[rows].add(weight[:, None], mode="drop")
    return shares, has.astype(jnp.float32) @ take(vectors, owner)


@sequential_vmap
def _survey_candidates(
    rows: jax.Array,
    row_starts: jax.Array,
    vectors: jax.Array,
    zeros: jax.Array,
    items: jax.Array,
    weights: jax.Array,
    accepted: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """`_survey` over only the rows of candidates, which are few after a turn or two.

    A batch goes one dialogue at a time, or each would wait for the one with most candidates.
    """
    counts = jnp.where(weights > 0, row_starts[items + 1] - row_starts[items], 0)
    ends = jnp.cumsum(counts)

    def visit(chunk: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        places = chunk * _CHUNK + jnp.arange(_CHUNK, dtype=jnp.int32)
        inside, places = places < ends[-1], jnp.minimum(places, ends[-1] - 1)
        slot = jnp.searchsorted(ends, places, side="right", method="scan_unrolled")
        item = take(items, slot)
        held = take(rows, take(row_starts, item + 1) + places - take(ends, slot))
        shares = sums[0].at[held].add((take(weights, slot) * inside)[:, None], mode="drop")
        has = (held.T[:, None] == accepted[:, None]).any(0) & inside
        return shares, sums[1] + has.astype(jnp.float32) @ take(vectors, item)

    local = jnp.zeros((len(accepted), vectors.shape[1]), jnp.float32)
    return jax.lax.fori_loop(0, ceil_div(ends[-1], _CHUNK), visit, (zeros, local))


def _best(scores: jax.Array, allowed: jax.Array) -> jax.Array:
    """The indices of the best allowed scores, the lowest first among equals."""
    short = max(0, SHORTLIST - len(scores))
    scores = jnp.pad(jnp.where(allowed, scores, -jnp.inf), (0, short), constant_values=-jnp.inf)
    values, indices = jax.lax.top_k(scores, SHORTLIST)
    return jnp.where(values > -jnp.inf, indices, -1)


def _entropy(share: jax.Array) -> jax.Array:
    share = jnp.clip(share, 0, 1)
    return entr(share) + entr(1 - share)


def look(
    world: World, dialogue: Dialogue, earlier: Outlook, ranking: Ranking, caution: Any
) -> tuple[Outlook, dict[str, jax.Array]]:
    """The shortlists and the observation. docs/recommender.md explains the three rankings."""
    d, count = dialogue, dialogue.live.sum()
    known = (d.accepted >= 0).astype(jnp.float32) @ world.attribute_vectors[d.accepted]
    query = world.user_vectors[d.user] + known
    if ranking == "informed":
        scores = d.prior + _MATCH * d.matches - 20 * ~d.possible
        odds = jnp.exp(jnp.maximum(scores - jnp.where(d.live, scores, -jnp.inf).max(), -30))
    else:
        scores, odds = (world.item_vectors @ query)[d.items] - d.penalty, jnp.ones(len(d.live))
    odds = jnp.where(d.live, odds, 0)
    shares, local = _survey(world, d.items, odds, d.accepted)
    # Entropy is ranked by whole counts, so that a share and its complement tie exactly.
    balance = jnp.minimum(shares, odds.sum() - shares)
    shares, chances = shares / odds.sum(), odds / odds.sum()
    opening = jnp.where(d.turn == 0, shares, earlier.opening_shares)

    # A yes that is owed to a target already pruned can prune the other target as well.
    first_odds = jax.nn.softmax(d.prior, where=d.items >= 0) * d.possible
    pruned = (first_odds * ~d.live).sum() / (first_odds.sum() + 1e-20)
    risk = (1 - shares) * opening * pruned
    if ranking == "informed":
        worth = shares * (1 - shares) - caution * risk
    else:
        worth = balance if ranking == "entropy" else world.attribute_vectors @ query
    answered = jnp.concatenate([d.accepted, d.refused])
    askable = (shares > 0).at[answered].set(False, mode="drop", wrap_negative_indices=False)
    attributes, slots = _best(worth, askable), _best(scores, d.live)

    top, share = jnp.where(slots >= 0, chances[slots], 0), shares[attributes]
    ranks, types = jnp.arange(SHORTLIST) / SHORTLIST, world.types[attributes]
    mates = (types[:, None] == types).mean(1)
    of_attributes = [
        jnp.ones(SHORTLIST),
        ranks,
        share,
        _entropy(share),
        4 * risk[attributes],
        mates,
    ]
    of_items = [-jnp.ones(SHORTLIST), ranks, top, jnp.cumsum(top), d.possible[slots], 0 * top]
    summary = [
        jnp.log(count) / 4,
        entr(chances).sum() / 4,
        top.sum(),
        jnp.sqrt(top.sum()),
        pruned,
        d.turn / TURNS,
        jnp.exp((d.turn - TURNS) / 2),
        (d.accepted >= 0).sum() / 4,
        (d.rejected >= 0).sum() / (4 * SHORTLIST),
        jnp.where(attributes[0] >= 0, _entropy(share[0]), 0),
    ]
    details = jnp.stack([jnp.stack(x, -1, dtype=jnp.float32) for x in (of_attributes, of_items)])
    return Outlook(attributes, slots, opening), {
        "accepted": d.accepted,
        "refused": d.refused,
        "rejected": d.rejected,
        "local": (LOCAL_SCALE * local).astype(jnp.float16),
        "shortlists": jnp.stack([attributes, jnp.where(slots >= 0, d.items[slots], -1)]),
        "counts": jnp.stack([askable.sum(), count, d.turn], dtype=jnp.int32),
        "summary": jnp.stack(summary, dtype=jnp.float32),
        "details": details * (jnp.stack([attributes, slots]) >= 0)[..., None],
    }
