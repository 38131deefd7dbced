"""Recommend-v0: the published protocol, in which answers prune the candidates for good."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.recommender.data.world import SHORTLIST
from openclaw_jax.recommender.dialogue import rules
from openclaw_jax.recommender.dialogue.rules import NO, TURNS, YES, Move, slots_of
from openclaw_jax.recommender.dialogue.simulator import Observation, Person, Simulator, Visit
from openclaw_jax.recommender.published import pruning, shortlists
from openclaw_jax.recommender.published.pruning import Dialogue
from openclaw_jax.recommender.published.shortlists import Outlook, Ranking

ACCEPTED, REFUSED, HIT, MISS, TIMEOUT = 0.01, -0.1, 1.0, -0.1, -0.6


class Recommend(Simulator):
    """Ask about attributes, or show ten items, until one of the user's two targets is shown.

    An action is 21 numbers. The first, if above 0, recommends. The others sort the attribute
    and the item shortlist, highest first; zeros leave them in order.

    Making the environment reads the catalogue and pretrains on it. A saved run holds the result.
    """

    ranking: Ranking = setting("informed", "How the two shortlists are chosen.")
    caution: float = setting(1.0, "How strongly informed shortlists avoid misleading questions.")
    end_when_lost: bool = setting(
        False, "In training, fail a conversation at once when both targets have been pruned."
    )

    action_space = Box(-1.0, 1.0, (1 + 2 * SHORTLIST,))

    @property
    def observation_space(self) -> dict[str, Box]:
        def whole(*shape: int) -> Box:
            return Box(-1, np.iinfo(np.int32).max - 1, shape, np.int32)

        asked = TURNS * self.questions
        return {
            "accepted": whole(1 + asked),
            "refused": whole(asked),
            "rejected": whole(TURNS * SHORTLIST),
            "local": Box(
                -np.inf, np.inf, (1 + asked, self.world.item_vectors.shape[1]), np.float16
            ),
            "shortlists": whole(2, SHORTLIST),  # attributes, then items
            "counts": whole(3),  # askable attributes, candidates, turns taken
            "summary": Box(-np.inf, np.inf, (shortlists.SUMMARY,)),
            "details": Box(-np.inf, np.inf, (2, SHORTLIST, shortlists.DETAILS)),
        }

    def step(
        self, key: jax.Array, state: Visit, action: jax.Array
    ) -> tuple[Visit, Observation, jax.Array, jax.Array]:
        state, obs, reward, ended = super().step(key, state, action)
        if not self.end_when_lost:
            return state, obs, reward, ended
        # With both targets pruned, failure is certain, but no observation shows it. Ending here
        # charges the failure to the question that caused it, at the cost of missing in every
        # remaining turn.
        lost = ~state.dialogue.live[state.targets].any() & ~ended
        rest = TIMEOUT + MISS * (TURNS - state.dialogue.turn)
        return state, obs, reward + lost * rest, ended | lost

    def arrive(self, pair: jax.Array, opening: jax.Array) -> Visit:
        dialogue = pruning.begin(self.arrays, pair[0], opening, self.questions)
        targets = jax.lax.argmax(dialogue.items == pair[1:, None], 1, jnp.int32)
        nothing = jnp.full(SHORTLIST, -1, jnp.int32)
        outlook = Outlook(nothing, nothing, jnp.zeros(len(self.world.types), jnp.float32))
        return Visit(dialogue, outlook, targets, jnp.int32(0), None)

    def meet(self, person: Person) -> Visit:
        state = self.arrive(jnp.stack([person.user] * 3), person.opening)
        items = state.dialogue.items
        live = state.dialogue.live & (slots_of(person.allowed, items) >= 0)
        prior = state.dialogue.prior if person.odds is None else person.odds[items]
        dialogue = state.dialogue.replace(live=live, possible=live, prior=prior)
        return self.look(state.replace(dialogue=dialogue))[0]  # which notes the opening's shares

    def look(self, state: Visit) -> tuple[Visit, Observation]:
        outlook, obs = shortlists.look(
            self.arrays, state.dialogue, state.outlook, self.ranking, self.caution
        )
        return state.replace(outlook=outlook), obs

    def move(self, outlook: Outlook, action: jax.Array) -> Move:
        return pruning.choose_move(
            self.arrays, outlook.attributes, outlook.slots, action, self.questions
        )

    def hear(self, dialogue: Dialogue, move: Move, answers: jax.Array) -> Dialogue:
        affinity = rules.affinities(self.arrays, dialogue.items, move.asked)
        return pruning.advance(dialogue, move, affinity, answers)

    def refused(self, dialogue: Dialogue) -> jax.Array:
        return dialogue.refused

    def reward(
        self, move: Move, answers: jax.Array, found: jax.Array, late: jax.Array
    ) -> jax.Array:
        each = jnp.select([answers == YES, answers == NO], [ACCEPTED, REFUSED]) * (move.asked >= 0)
        return each.sum() + TIMEOUT * late + jnp.where(found, HIT, MISS * (move.shown[0] >= 0))
