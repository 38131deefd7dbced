"""Recommend-v1: answers shift a belief over the items, so that a wrong one can be outweighed."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender.belief import belief, questions
from openclaw_jax.recommender.belief.belief import Assumptions, Belief
from openclaw_jax.recommender.data.catalogue import Catalogue
from openclaw_jax.recommender.data.edits import read_edited
from openclaw_jax.recommender.data.world import ROW, SHORTLIST, World, has_attributes
from openclaw_jax.recommender.dialogue.rules import NO, TURNS, YES, Move
from openclaw_jax.recommender.dialogue.simulator import Observation, Person, Simulator, Visit
from openclaw_jax.recommender.dialogue.survey import best, entropy

_LIST = -0.1  # the reward for a list that is read
_FAILURE = -1.0  # times the cost of a list, or giving up would be cheaper than showing more
ITEMS = 50  # on the shortlist, of which ten are shown
PRIVATE = ("wanted", "secrets")  # observations that only training may use
_SMALLEST = 1e-7  # added to a probability before its logarithm is taken


class Outlook(Record):
    """The shortlists of one turn."""

    questions: jax.Array  # [SHORTLIST, K] attributes
    slots: jax.Array  # [ITEMS]


class RecommendV1(Simulator):
    """Ask about attributes or show ten items, to find a target of a user who makes mistakes.

    An action is 61 numbers. The first, if above 0, recommends. The next ten pick a question, and
    the last fifty sort the items, highest first. Zeros leave both shortlists in order.

    Making the environment reads the catalogue and pretrains on it. A saved run holds the result.
    """

    wrong_rate: float = 0.1
    unsure_rate: float = 0.05
    varied_users: bool = setting(True, "Give each user from 0 to 2 times the two error rates.")
    newcomer_share: float = setting(0.15, "Share of the users whose history is hidden.", high=1)
    habit_share: float = setting(
        0.1, "Share of the users who say no to what they do not need.", high=1, if_not_stored=0.0
    )
    list_cost: float = setting(
        3.0,
        "How many questions cost a user as much as reading ten items.",
        low=1,
        high=10,
        if_not_stored=1.0,
    )
    doubt: float = setting(0.08, "The belief's chance that an answer is wrong.", above=0, below=0.5)
    second_wish: float = setting(
        0.3, "The belief's chance that the user has a second item in mind.", high=1
    )

    action_space = Box(-1.0, 1.0, (1 + SHORTLIST + ITEMS,))

    @property
    def observation_space(self) -> dict[str, Box]:
        def numbers(*shape: int) -> Box:
            return Box(-np.inf, np.inf, shape)

        def marks(*shape: int) -> Box:
            return Box(0, 1, shape, np.int8)

        asked = TURNS * self.questions
        return {
            "chances": Box(0.0, 1.0, (ITEMS,)),
            "information": Box(0.0, np.inf, (SHORTLIST,)),
            "turn": Box(0, TURNS, (), np.int32),
            "summary": numbers(11),
            "items": numbers(ITEMS, 6),
            "answers": numbers(asked, 6),
            "questions": numbers(SHORTLIST, self.questions, 4),
            "has_answered": marks(asked, ITEMS),  # which item has which attribute
            "has_offered": marks(SHORTLIST, self.questions, ITEMS),
            "wanted": marks(ITEMS),
            "secrets": numbers(8),
        }

    @property
    def assumptions(self) -> Assumptions:
        """How the belief models users, which may differ from how they are simulated."""
        return Assumptions(self.doubt, self.second_wish, self.habit_share)

    def catalogue(self, data: PathLike | None = None) -> Catalogue:
        """Read the catalogue as it is now. A policy reads no ids here, so it may have changed."""
        try:
            return read_edited(self.folder(data), self.encoding)
        except InputError:
            with contextlib.suppress(InputError):  # an older run may have read it less strictly
                return super().catalogue(data)
            raise

    def reset(self, key: jax.Array) -> tuple[Visit, Observation]:
        pair_key, rate_key, history_key = draws.split(key, 3)
        pair, opening = self.draw_user(pair_key)
        is_new = draws.uniform(history_key, ()) < self.newcomer_share
        newcomer = len(self.world.boosts) - 1
        state = self.arrive(pair.at[0].set(jnp.where(is_new, newcomer, pair[0])), opening)
        if self.varied_users:
            state = state.replace(fallibility=draws.uniform(rate_key, (), 0, 2))
        has_habit, unneeded = draws.uniform(draws.split_at(rate_key, jnp.int32(0)), (2,))
        unneeded = (has_habit < self.habit_share) * (0.3 + 0.5 * unneeded)
        return self.look(state.replace(unneeded=unneeded))

    def arrive(self, pair: jax.Array, opening: jax.Array) -> Visit:
        dialogue = belief.begin(self.arrays, pair[0], opening, self.questions)
        return self._visit(dialogue, jax.lax.argmax(dialogue.items == pair[1:, None], 1, jnp.int32))

    def meet(self, person: Person) -> Visit:
        items = person.allowed
        dialogue = belief.among(
            items, person.odds[items], person.is_new, person.opening, self.questions
        )
        return self._visit(dialogue, jnp.zeros(2, jnp.int32))

    def _visit(self, dialogue: Belief, targets: jax.Array) -> Visit:
        shapes = (SHORTLIST, self.questions), (ITEMS,)
        outlook = Outlook(*(jnp.full(shape, -1, jnp.int32) for shape in shapes))
        return Visit(dialogue, outlook, targets, jnp.int32(0), jnp.float32(0), jnp.float32(1))

    def look(self, state: Visit) -> tuple[Visit, Observation]:
        world, known = self.arrays, state.dialogue
        offered = questions.shortlist(world, known, self.questions, self.assumptions)
        slots = best(known.prior + known.evidence, known.live, ITEMS)
        obs = _observe(world, known, offered, slots) | _secrets(world, state, slots)
        return state.replace(outlook=Outlook(offered.attributes, slots)), obs

    def move(self, outlook: Outlook, action: jax.Array) -> Move:
        askable = outlook.questions[:, 0] >= 0
        recommend = (action[0] > 0) | ~askable.any()
        asked = outlook.questions[jnp.where(askable, action[1 : 1 + SHORTLIST], -jnp.inf).argmax()]
        places = best(action[1 + SHORTLIST :], outlook.slots >= 0)
        shown = jnp.where(recommend & (places >= 0), outlook.slots[places], -1)
        return Move(shown, jnp.where(recommend, -1, asked))

    def hear(self, dialogue: Belief, move: Move, answers: jax.Array) -> Belief:
        return belief.advance(self.arrays, dialogue, move, answers, self.assumptions)

    def refused(self, dialogue: Belief) -> jax.Array:
        return jnp.where(dialogue.answers == NO, dialogue.asked, -1)

    def reward(
        self, move: Move, answers: jax.Array, found: jax.Array, late: jax.Array
    ) -> jax.Array:
        turn = jnp.where(move.asked[0] < 0, _LIST, _LIST / self.list_cost)
        return turn + _FAILURE * self.list_cost * late


def _log(chance: jax.Array) -> jax.Array:
    """A logarithm on a scale that suits a network."""
    return jnp.log(chance + _SMALLEST) / 4 + 1


def _features(*columns: jax.Array) -> jax.Array:
    return jnp.stack(columns, -1, dtype=jnp.float32)


def _commonness(world: World, attributes: jax.Array) -> jax.Array:
    return _log(jnp.diff(world.holder_starts)[attributes] / len(world.general))


def _attribute_count(world: World, items: jax.Array) -> jax.Array:
    """The logarithm of how many attributes each item has."""
    end = world.row_starts[items + 1]
    padding = (world.rows[end - 1] == len(world.types)).sum(-1)
    return jnp.log1p(jnp.maximum(ROW * (end - world.row_starts[items]) - padding, 0)) / 2 - 1


def _observe(
    world: World, known: Belief, offered: questions.Questions, slots: jax.Array
) -> Observation:
    """The observations that a policy may use. None of them depends on the targets."""
    everyone, at_first = known.chances, jax.nn.softmax(known.prior, where=known.items >= 0)
    listed, items = slots >= 0, jnp.where(slots >= 0, known.items[slots], -1)
    chances = everyone[slots] * listed
    top = chances[:SHORTLIST].sum()
    yes, no, asked = known.answers == YES, known.answers == NO, offered.attributes
    has = has_attributes(world, items, jnp.append(known.asked, asked)).astype(jnp.int8)
    # If the answers fit no item well, the user has probably made a mistake.
    fit = jax.nn.logsumexp(known.evidence, b=at_first * known.live + _SMALLEST * at_first)
    summary = _features(
        _log(top),
        top,
        chances.sum(),
        entr(everyone).sum() / 4,
        known.turn / TURNS,
        jnp.exp((known.turn - TURNS) / 2),
        (known.rejected >= 0).sum() / (4 * SHORTLIST),
        offered.information[0],
        known.is_new,
        _log((known.items >= 0).sum() / len(world.general)),
        (fit + jnp.log(2) * (yes | no).sum()) / 2,
    )
    general = world.general[items]
    of_items = _features(
        _log(chances),
        _log(at_first[slots]),
        jnp.where(known.is_new, 0, known.prior[slots] - general) / 2,
        (general - world.general.mean()) / 2,
        _attribute_count(world, items),
        jnp.log1p(jnp.arange(ITEMS)) / 2 - 1,
    )
    first_yes = yes & (jnp.cumsum(yes) == 1)
    times = jnp.arange(len(yes)) / len(yes)
    of_answers = _features(yes, no, known.shares, _commonness(world, known.asked), times, first_yes)
    of_questions = _features(
        asked >= 0, offered.shares, entropy(offered.shares), _commonness(world, asked)
    )
    return {
        "chances": jnp.where(listed, jnp.maximum(chances, _SMALLEST), 0),
        "information": offered.information,
        "turn": known.turn,
        "summary": summary,
        "items": of_items * listed[:, None],
        "answers": of_answers * (yes | no)[:, None],
        "questions": of_questions * (asked >= 0)[..., None],
        "has_answered": has[: len(yes)],
        "has_offered": has[len(yes) :].reshape(*asked.shape, ITEMS),
    }


def _secrets(world: World, state: Visit, slots: jax.Array) -> Observation:
    """Which shortlisted items are targets, and other private features for the critic."""
    everyone = state.dialogue.chances
    targets = state.targets[jnp.argsort(-everyone[state.targets])]
    ranks = (everyone > everyone[targets, None]).sum(1)
    secrets = [
        _log(everyone[targets]),
        jnp.log1p(ranks / SHORTLIST) / 2,
        _attribute_count(world, state.dialogue.items[targets]),
        _features(targets[0] == targets[1], jnp.asarray(state.fallibility)),
    ]
    return {
        "wanted": jnp.isin(slots, targets).astype(jnp.int8),
        "secrets": jnp.concatenate(secrets),
    }
