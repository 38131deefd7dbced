"""A conversation between a trained recommender and a person."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.text import name_key
from openclaw_jax.recommender.baselines import best_rule
from openclaw_jax.recommender.belief.env import RecommendV1
from openclaw_jax.recommender.data.prior import newcomer_odds
from openclaw_jax.recommender.dialogue import rules
from openclaw_jax.recommender.dialogue.rules import NO, UNSURE, YES, Move
from openclaw_jax.recommender.dialogue.simulator import Simulator, Visit
from openclaw_jax.recommender.protocols import as_protocol, env_of
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import chosen

_WORDS = {YES: "yes", NO: "no", UNSURE: "not sure"}


class Prompt(NamedTuple):
    """One turn: attributes to accept or refuse, or items to pick from."""

    kind: Literal["ask", "recommend"]
    names: list[str]
    ids: list[str]


class Reason(NamedTuple):
    """How a shown item fits the answers so far. Each list holds names of attributes."""

    id: str
    name: str
    has: list[str]  # wanted, and it has them
    lacks: list[str]  # wanted, but it lacks them
    despite: list[str]  # refused, but it has them


class _Turn(NamedTuple):
    """One turn, with everything that `undo` needs to restore it."""

    state: Visit
    move: Move
    prompt: Prompt
    heard: dict[int, int]  # the answers before this turn, by attribute


class Conversation:
    """Call `start` with something that the person wants, then `answer` until `prompt` is None.

    Args:
        run: A run on Recommend-v1 or Recommend-v0. If it kept a best checkpoint, that one talks.
        user: An id in the catalogue; None for somebody it has never seen. A known user is not
            shown the items that they rated low.
        data: The catalogue's folder, if it has moved since training.
        liked: For a new user, the names or ids of a few items that they like.
        tolerant: True keeps a belief, so that later answers can outweigh a wrong one. False prunes
            items for good. The default is the protocol that the run was trained in. With the
            other protocol, the best simple rule acts in the agent's place.

    Attributes:
        prompt: The prompt that awaits an answer, or None.
        chosen, chosen_id: The name and the id of the item that the person picked, if any.
    """

    def __init__(
        self,
        run: Run,
        user: str | None = None,
        *,
        data: PathLike | None = None,
        liked: Iterable[str] = (),
        tolerant: bool | None = None,
    ) -> None:
        env, (run, standing) = env_of(run), chosen(run)
        standing.warn_if_diverged()
        policy = run.policy
        if tolerant is not None and tolerant != isinstance(env, RecommendV1):
            env = as_protocol(env, RecommendV1 if tolerant else Recommend)
            policy = best_rule(env)
        self._catalogue = catalogue = env.catalogue(data)
        if user is not None and str(user) not in catalogue.users:
            key = name_key(str(user), keep_case=True)
            user = next((x for x in catalogue.users if name_key(x, keep_case=True) == key), user)
        if user is not None and str(user) not in catalogue.users:
            raise InputError(
                f"The catalogue has no user {user!r}. Name one such as {catalogue.users[0]!r}, "
                "or none to be a new user."
            )
        self._user = len(catalogue.users) if user is None else catalogue.users.index(str(user))
        disliked = catalogue.dislikes[catalogue.dislikes[:, 0] == self._user, 1]
        self._disliked = np.isin(np.arange(len(catalogue.items)), disliked)
        if liked := _listed(liked):
            env = self._with_newcomer(env, liked)
        self._questions, self._policy_and_env = env.questions, jax.device_put((policy, env))
        counts = catalogue.features.sum(0)
        self._by_use = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)]
        self._turns: list[_Turn] = []
        self.prompt: Prompt | None = None
        self.chosen: str | None = None
        self.chosen_id: str | None = None

    def suggestions(self, count: int = 8) -> list[str]:
        """The commonest attributes, as things to start with."""
        return [self._catalogue.attribute_names[a] for a in self._by_use[:count]]

    def start(self, attribute: str) -> Prompt:
        """Begin anew with an attribute's name or id. Every item that is shown will have it."""
        c = self._catalogue
        labels = [[known[a] for a in self._by_use] for known in (c.attribute_names, c.attributes)]
        opening = self._by_use[_index_of("attribute", attribute, *labels, offered=labels[0])]
        pair = np.array([self._user, 0, 0], np.int32)
        state, move = _open(*self._policy_and_env, pair, np.int32(opening), self._disliked)
        self.chosen, self.chosen_id, self._turns = None, None, []
        return self._show(state, move, {int(opening): YES})

    def answer(self, liked: Iterable[str] = (), *, unsure: Iterable[str] = ()) -> Prompt | None:
        """Accept some of the prompt's ids or names, and refuse the rest. Gives the next prompt.

        Attributes in `unsure` are neither accepted nor refused. The conversation is over once an
        item is picked, after 14 turns, or when all that is left has been shown.
        """
        if (prompt := self.prompt) is None:
            raise InputError("Nothing awaits an answer. Call start() with an attribute.")
        yes, open_ended = (
            [
                _index_of("choice", x, prompt.ids, prompt.names, offered=prompt.names)
                for x in _listed(xs)
            ]
            for xs in (liked, unsure)
        )
        if open_ended and prompt.kind == "recommend":
            raise InputError('"Not sure" answers a question. Pick one of these items, or none.')
        if both := set(yes) & set(open_ended):
            raise InputError(
                f"{prompt.names[min(both)]!r} is both wanted and not sure. Choose one."
            )
        self.prompt = None
        if prompt.kind == "recommend" and yes:
            self.chosen, self.chosen_id = prompt.names[yes[0]], prompt.ids[yes[0]]
            return None
        turn, answers = self._turns[-1], np.full(self._questions, NO, np.int32)
        if prompt.kind == "ask":
            answers[yes], answers[open_ended] = YES, UNSURE
        heard = {
            a: x for a, x in zip(turn.move.asked.tolist(), answers.tolist(), strict=True) if a >= 0
        }
        state, move, over = _go_on(*self._policy_and_env, turn.state, turn.move, answers)
        return None if over else self._show(state, move, turn.heard | heard)

    def undo(self) -> Prompt:
        """Take back the last answer, even one that ended the conversation. Gives its prompt."""
        if len(self._turns) < (1 if self.prompt is None else 2):
            raise InputError("There is no answer to take back. Call start() to begin anew.")
        if self.prompt is not None:
            self._turns.pop()
        self.prompt, self.chosen, self.chosen_id = self._turns[-1].prompt, None, None
        return self.prompt

    @property
    def answers(self) -> list[tuple[str, str]]:
        """The answers before the latest prompt, as (attribute, "yes", "no" or "not sure")."""
        heard = self._turns[-1].heard if self._turns else {}
        return [(self._catalogue.attribute_names[a], _WORDS[x]) for a, x in heard.items()]

    def reasons(self) -> list[Reason]:
        """The answers for and against each item of the latest prompt. A question has none."""
        if not self._turns or self._turns[-1].prompt.kind == "ask":
            return []
        c, (state, move, _, heard) = self._catalogue, self._turns[-1]

        def reason(item: int) -> Reason:
            held = set(c.features[[item]].indices.tolist())
            groups = (
                [c.attribute_names[a] for a, x in heard.items() if (x, a in held) == kind]
                for kind in ((YES, True), (YES, False), (NO, True))
            )
            return Reason(c.items[item], c.item_names[item], *groups)

        return [reason(item) for item in _shown(state, move)]

    def _with_newcomer(self, env: Simulator, liked: list[str]) -> Simulator:
        """The environment in which a new user has the taste of somebody who likes these items."""
        c = self._catalogue
        if self._user < len(c.users):
            raise InputError("Liked items are for a new user. Name either a user or liked items.")
        if isinstance(env, Recommend) and env.ranking != "informed":
            raise InputError(
                f"The {env.ranking} ranking cannot use liked items. Try tolerant=True, which is "
                "--protocol belief."
            )
        items = [_index_of("item", x, c.item_names, c.items, offered=c.item_names) for x in liked]
        is_new = np.arange(len(c.users) + 1) == self._user
        return env.replace(
            world=env.world._replace(newcomer=newcomer_odds(c, items), is_new=is_new)
        )

    def _show(self, state: Visit, move: Move, heard: dict[int, int]) -> Prompt:
        c = self._catalogue
        if asked := [a for a in move.asked.tolist() if a >= 0]:
            names, ids = ([known[a] for a in asked] for known in (c.attribute_names, c.attributes))
            self.prompt = Prompt("ask", names, ids)
        else:
            shown = _shown(state, move)
            names, ids = ([known[v] for v in shown] for known in (c.item_names, c.items))
            self.prompt = Prompt("recommend", names, ids)
        self._turns.append(_Turn(state, move, self.prompt, heard))
        return self.prompt


def _shown(state: Visit, move: Move) -> list[int]:
    slots = np.asarray(move.shown)
    return np.asarray(state.dialogue.items)[slots[slots >= 0]].tolist()


def _listed(labels: Iterable[str]) -> list[str]:
    return [labels] if isinstance(labels, str) else list(labels)


def _index_of(
    kind: str, text: object, first: Sequence[str], second: Sequence[str], *, offered: Sequence[str]
) -> int:
    """A label's index in either of two parallel lists. An exact match beats another spelling."""
    for form in (str, lambda x: name_key(str(x))):
        for labels in ([form(x) for x in known] for known in (first, second)):
            if form(text) in labels:
                return labels.index(form(text))
    raise unknown(kind, text, offered)


def _next_move(policy: Policy, env: Simulator, state: Visit) -> tuple[Visit, Move]:
    state, obs = env.look(state)
    return state, env.move(state.outlook, policy.act(obs))


@jax.jit
def _open(
    policy: Policy, env: Simulator, pair: jax.Array, opening: jax.Array, disliked: jax.Array
) -> Any:
    """The first state and move. Disliked items are left out, unless there are no others."""
    state = env.arrive(pair, opening)
    dialogue = state.dialogue
    live = dialogue.live & ~disliked[dialogue.items]
    dialogue = dialogue.replace(live=jnp.where(live.any(), live, dialogue.live))
    return _next_move(policy, env, state.replace(dialogue=dialogue))


@jax.jit
def _go_on(policy: Policy, env: Simulator, state: Visit, move: Move, answers: jax.Array) -> Any:
    """The next state and move, and whether the turns or the items have run out."""
    dialogue = env.hear(state.dialogue, move, answers)
    state, move = _next_move(policy, env, state.replace(dialogue=dialogue))
    shown = rules.shown_items(dialogue, move)
    stale = (move.asked[0] < 0) & (jnp.isin(shown, dialogue.rejected) | (shown < 0)).all()
    return state, move, stale | (dialogue.turn >= rules.TURNS)
