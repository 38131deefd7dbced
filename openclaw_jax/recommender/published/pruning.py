"""The published rules of a conversation, in which answers remove candidates for good."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.recommender.data.world import SHORTLIST, World
from openclaw_jax.recommender.dialogue.rules import (
    NO,
    TURNS,
    UNSURE,
    YES,
    Move,
    first_candidates,
    noted,
    shown_items,
    shown_slots,
)


class Dialogue(Record):
    """What the recommender knows so far. `dialogue/rules.py` explains the shapes."""

    user: jax.Array
    turn: jax.Array  # turns taken
    accepted: jax.Array  # [1 + TURNS K] attributes
    refused: jax.Array  # [TURNS K] attributes; "not sure" of attribute n is noted as −2 − n
    rejected: jax.Array  # [TURNS SHORTLIST] items
    items: jax.Array  # [W]: those with the opening attribute, in rising order
    live: jax.Array  # [W] bool: not yet pruned
    possible: jax.Array  # [W] bool: not yet shown, and has no refused attribute
    matches: jax.Array  # [W]: how many attributes accepted since the opening it has
    penalty: jax.Array  # [W]: Σ σ(e_n · e_v) over its refused attributes n
    prior: jax.Array  # [W] log odds


def begin(world: World, user: jax.Array, opening: jax.Array, questions: int) -> Dialogue:
    """The dialogue after a user has named one attribute that they want."""
    items, prior = first_candidates(world, user, opening)
    live, zeros = items >= 0, jnp.zeros(len(items), jnp.float32)
    return Dialogue(
        user=user,
        turn=jnp.int32(0),
        accepted=jnp.full(1 + TURNS * questions, -1, jnp.int32).at[0].set(opening),
        refused=jnp.full(TURNS * questions, -1, jnp.int32),
        rejected=jnp.full(TURNS * SHORTLIST, -1, jnp.int32),
        items=items,
        live=live,
        possible=live,
        matches=zeros,
        penalty=zeros,
        prior=prior,
    )


def choose_move(
    world: World, attributes: jax.Array, slots: jax.Array, action: jax.Array, questions: int
) -> Move:
    """Apply an action to the two shortlists. If nothing can be asked, the move recommends.

    Each attribute votes for its type with the weight 1 / rank. The first attributes of the winning
    type are asked. In a tie, the type that reached the total first wins.
    """

    def reordered(entries: jax.Array, keys: jax.Array) -> jax.Array:
        return entries[jnp.argsort(jnp.where(entries >= 0, -keys, jnp.inf), stable=True)]

    recommend = (action[0] > 0) | (attributes[0] < 0)
    attributes = reordered(attributes, action[1 : 1 + SHORTLIST])
    types = jnp.where(attributes >= 0, world.types[attributes], -1)
    votes = 2520 // np.arange(1, SHORTLIST + 1, dtype=np.int32)  # whole numbers, so ties are exact
    running = (jnp.tril(types[:, None] == types) * votes).sum(1) * (types >= 0)
    winners = jnp.where(types == types[running.argmax()], attributes, -1)
    asked = reordered(winners, jnp.zeros(SHORTLIST))[:questions]
    shown = reordered(slots, action[1 + SHORTLIST :])
    return Move(jnp.where(recommend, shown, -1), jnp.where(recommend, -1, asked))


def advance(dialogue: Dialogue, move: Move, affinity: jax.Array, answers: jax.Array) -> Dialogue:
    """The dialogue after the answers `[K]` to a question, or after shown items were rejected."""
    d, has = dialogue, affinity > 0
    yes, no, unsure = ((move.asked >= 0) & (answers == x) for x in (YES, NO, UNSURE))
    wanted, unwanted = (has & yes[:, None]).sum(0), (has & no[:, None]).any(0)
    kept = d.live & ((wanted > 0) | ~yes.any()) & ~unwanted
    shown = shown_slots(d, move)
    live = jnp.where(kept.any(), kept, d.live) & ~(shown & (d.live.sum() > SHORTLIST))

    return d.replace(
        turn=d.turn + 1,
        accepted=noted(d.turn, d.accepted, jnp.where(yes, move.asked, -1), 1),
        refused=noted(
            d.turn, d.refused, jnp.select([no, unsure], [move.asked, -2 - move.asked], -1)
        ),
        rejected=noted(d.turn, d.rejected, shown_items(d, move)),
        live=live,
        possible=d.possible & ~unwanted & ~shown,
        matches=d.matches + wanted,
        penalty=d.penalty + (affinity * no[:, None]).sum(0),
    )
