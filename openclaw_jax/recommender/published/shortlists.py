"""The observation of Recommend-v0: two shortlists and their features, without the targets."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

from openclaw_jax.core.record import Record
from openclaw_jax.recommender.data.world import SHORTLIST, World
from openclaw_jax.recommender.dialogue.rules import TURNS
from openclaw_jax.recommender.dialogue.survey import best, entropy, survey
from openclaw_jax.recommender.published.pruning import Dialogue

Ranking = Literal["informed", "plain", "entropy"]
SUMMARY, DETAILS = 10, 6  # features of the whole dialogue, and of each shortlisted entry
LOCAL_SCALE = 0.01  # keeps the sums of the candidates' vectors near 1
_MATCH = 1.5  # log odds that an item gains for each accepted attribute it has


class Outlook(Record):
    """The shortlists of one turn."""

    attributes: jax.Array  # [SHORTLIST]
    slots: jax.Array  # [SHORTLIST]
    opening_shares: jax.Array  # [attributes]: their weight among the first turn's candidates


def look(
    world: World, dialogue: Dialogue, earlier: Outlook, ranking: Ranking, caution: Any
) -> tuple[Outlook, dict[str, jax.Array]]:
    """The shortlists and the observation. docs/recommender-method.md explains the rankings."""
    d, count = dialogue, dialogue.live.sum()
    known = (d.accepted >= 0).astype(jnp.float32) @ world.attribute_vectors[d.accepted]
    query = world.user_vectors[d.user] + known
    if ranking == "informed":
        scores = d.prior + _MATCH * d.matches - 20 * ~d.possible
        odds = jnp.exp(jnp.maximum(scores - jnp.where(d.live, scores, -jnp.inf).max(), -30))
    else:
        scores, odds = (world.item_vectors @ query)[d.items] - d.penalty, jnp.ones(len(d.live))
    odds = jnp.where(d.live, odds, 0)
    shares, local = survey(world, d.items, odds, d.accepted)
    # Entropy is ranked by whole counts, so that a share and its complement tie exactly.
    balance = jnp.minimum(shares, odds.sum() - shares)
    shares, chances = shares / odds.sum(), odds / odds.sum()
    opening = jnp.where(d.turn == 0, shares, earlier.opening_shares)

    # If one target is already pruned, a yes that refers to it can prune the other target as well.
    first_odds = jax.nn.softmax(d.prior, where=d.items >= 0) * d.possible
    pruned = (first_odds * ~d.live).sum() / (first_odds.sum() + 1e-20)
    risk = (1 - shares) * opening * pruned
    if ranking == "informed":
        worth = shares * (1 - shares) - caution * risk
    else:
        worth = balance if ranking == "entropy" else world.attribute_vectors @ query
    answered = jnp.concatenate([d.accepted, d.refused, -2 - d.refused])
    askable = (shares > 0).at[answered].set(False, mode="drop", wrap_negative_indices=False)
    attributes, slots = best(worth, askable), best(scores, d.live)

    top, share = jnp.where(slots >= 0, chances[slots], 0), shares[attributes]
    ranks, types = jnp.arange(SHORTLIST) / SHORTLIST, world.types[attributes]
    mates = (types[:, None] == types).mean(1)
    of_attributes = [
        jnp.ones(SHORTLIST),
        ranks,
        share,
        entropy(share),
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
        jnp.where(attributes[0] >= 0, entropy(share[0]), 0),
    ]
    details = jnp.stack([jnp.stack(x, -1, dtype=jnp.float32) for x in (of_attributes, of_items)])
    return Outlook(attributes, slots, opening), {
        "accepted": d.accepted,
        "refused": jnp.maximum(d.refused, -1),
        "rejected": d.rejected,
        "local": (LOCAL_SCALE * local).astype(jnp.float16),
        "shortlists": jnp.stack([attributes, jnp.where(slots >= 0, d.items[slots], -1)]),
        "counts": jnp.stack([askable.sum(), count, d.turn], dtype=jnp.int32),
        "summary": jnp.stack(summary, dtype=jnp.float32),
        "details": details * (jnp.stack([attributes, slots]) >= 0)[..., None],
    }
