"""A probability for each item, which an answer can lower but never bring to 0.

If the user wants item v, a yes to an attribute has the chance

    P(yes | v) = ρ (ε + (1 − 2ε) (1 if v has it, else ω s)),

where ε is the chance of a wrong answer, s the belief's share of items that have the attribute, and
ω the chance that the user also has a second item in mind. Most users have ρ = 1. Some have the
habit of saying no to whatever they do not need, and ρ is then the share that they do need. Bayes'
rule updates the belief over both the item and the habit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.recommender.data.world import SHORTLIST, World
from openclaw_jax.recommender.dialogue import rules
from openclaw_jax.recommender.dialogue.rules import NO, TURNS, UNSURE, YES, Move

_NEED_RATE = 0.4  # ρ of a user with the habit


class Assumptions(NamedTuple):
    """The belief's model of how users answer."""

    doubt: float | jax.Array  # ε
    second_wish: float | jax.Array  # ω
    habit_share: float | jax.Array = 0.0  # the chance of the habit, before any answer
    need_rate: float | jax.Array = 1.0  # ρ

    def with_habit(self, chance: float | jax.Array) -> "Assumptions":
        """The model of a user who has the habit with this chance."""
        return self._replace(need_rate=1 - chance * (1 - _NEED_RATE))

    def chance_of_yes(self, has: jax.Array, share: jax.Array) -> jax.Array:
        """P(yes | v). With the share in place of `has`, it is the chance over all items."""
        truth = has + (1 - has) * self.second_wish * share
        return self.need_rate * (self.doubt + (1 - 2 * self.doubt) * truth)


class Belief(Record):
    """What the recommender knows so far. `dialogue/rules.py` explains the shapes."""

    turn: jax.Array  # turns taken
    is_new: jax.Array  # whether the user has no history
    opening: jax.Array
    asked: jax.Array  # [TURNS K] attributes
    answers: jax.Array  # [TURNS K]
    shares: jax.Array  # [TURNS K]: s, when each was asked
    rejected: jax.Array  # [TURNS SHORTLIST] items
    items: jax.Array  # [W]: those with the opening attribute, in rising order
    live: jax.Array  # [W] bool: not yet shown
    prior: jax.Array  # [W] log odds before any answer
    evidence: jax.Array  # [W] log likelihood of the answers
    # [W]: by how much the answers raise the log odds of the habit, if the user wants this item
    habit: jax.Array = marked_field(zero_if_not_stored=True)

    def habit_chances(self, assumed: Assumptions) -> jax.Array:
        """`[W]`: the probability of the habit, if the user wants each item."""
        return jax.nn.sigmoid(logit(jnp.float32(assumed.habit_share)) + self.habit)

    @property
    def chances(self) -> jax.Array:
        """`[W]`: the probability of each item. All are 0 once every item has been shown."""
        return jax.nn.softmax(self.prior + self.evidence, where=self.live)


def begin(world: World, user: jax.Array, opening: jax.Array, questions: int) -> Belief:
    """The belief after a user has named the opening attribute, which is taken as certain."""
    is_new = jnp.bool(False) if world.is_new is None else world.is_new[user]
    items, prior = rules.first_candidates(world, user, opening)
    return among(items, prior, is_new, opening, questions)


def among(
    items: jax.Array, prior: jax.Array, is_new: jax.Array, opening: jax.Array, questions: int
) -> Belief:
    """The belief over some candidates, before any question."""
    count = TURNS * questions
    return Belief(
        turn=jnp.int32(0),
        is_new=is_new,
        opening=opening,
        asked=jnp.full(count, -1, jnp.int32),
        answers=jnp.full(count, UNSURE, jnp.int32),
        shares=jnp.zeros(count, jnp.float32),
        rejected=jnp.full(TURNS * SHORTLIST, -1, jnp.int32),
        items=items,
        live=items >= 0,
        prior=prior,
        evidence=jnp.zeros_like(prior),
        habit=jnp.zeros_like(prior),
    )


def advance(
    world: World, belief: Belief, move: Move, answers: jax.Array, assumed: Assumptions
) -> Belief:
    """The belief after the answers `[K]` to a question, or after shown items were rejected."""
    answers = jnp.where(move.asked >= 0, answers, UNSURE)
    has = (rules.affinities(world, belief.items, move.asked) > 0).astype(jnp.float32)
    shares, said = has @ belief.chances, answers[:, None]

    def log_likelihood(user: Assumptions) -> jax.Array:
        # It takes only two values for each answer: with the attribute, and without it.
        yes = user.chance_of_yes(jnp.array([1.0, 0.0]), shares[:, None])
        with_it, without = jnp.log(jnp.select([said == YES, said == NO], [yes, 1 - yes], 1)).T
        return with_it @ has + without @ (1 - has)

    usual = log_likelihood(assumed)
    habit = log_likelihood(assumed.with_habit(1)) - usual
    either = usual + jnp.log1p(belief.habit_chances(assumed) * jnp.expm1(habit))
    return belief.replace(
        turn=belief.turn + 1,
        asked=rules.noted(belief.turn, belief.asked, move.asked),
        answers=rules.noted(belief.turn, belief.answers, answers),
        shares=rules.noted(belief.turn, belief.shares, shares),
        rejected=rules.noted(belief.turn, belief.rejected, rules.shown_items(belief, move)),
        live=belief.live & ~rules.shown_slots(belief, move),
        evidence=belief.evidence + either,
        habit=belief.habit + habit,
    )
