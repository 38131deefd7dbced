"""A conversation between a trained recommender and a person."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender import rules
from openclaw_jax.recommender.env import Recommend, Visit
from openclaw_jax.recommender.evaluation import env_of
from openclaw_jax.recommender.rules import Move
from openclaw_jax.training.run import Run


class Prompt(NamedTuple):
    """One turn: attributes to accept or refuse, or items to pick from."""

    kind: Literal["ask", "recommend"]
    names: list[str]
    ids: list[str]


class Conversation:
    """Call `start` with something that the person wants, then `answer` until `prompt` is None.

    Args:
        run: A run on Recommend-v0.
        user: An id in the catalogue; None for somebody it has never seen.
        data: The catalogue's folder, if it has moved since training.

    Attributes:
        prompt: What awaits an answer.
        chosen, chosen_id: The name and the id of the item that the person picked, if any.
    """

    def __init__(self, run: Run, user: str | None = None, *, data: PathLike | None = None) -> None:
        self._env = env_of(run)
        self._catalogue = catalogue = self._env.catalogue(data)
        if user is not None and str(user) not in catalogue.users:
            raise InputError(
                f"The catalogue has no user {user!r}. Name one such as {catalogue.users[0]!r}, "
                "or none to be a new user."
            )
        self._user = len(catalogue.users) if user is None else catalogue.users.index(str(user))
        self._placed = jax.device_put((run.policy, self._env))
        counts = catalogue.features.sum(0)
        self._by_use = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)]
        self.prompt: Prompt | None = None
        self.chosen: str | None = None
        self.chosen_id: str | None = None

    def suggestions(self, count: int = 8) -> list[str]:
        """The commonest attributes, as things to start with."""
        return [self._catalogue.attribute_names[a] for a in self._by_use[:count]]

    def start(self, attribute: str) -> Prompt:
        """Begin anew with an attribute's name or id."""
        c = self._catalogue
        labels = [[known[a] for a in self._by_use] for known in (c.attribute_names, c.attributes)]
        opening = self._by_use[_place("attribute", attribute, *labels)]
        pair = np.array([self._user, 0, 0], np.int32)
        self.chosen = self.chosen_id = None
        return self._show(*_open(*self._placed, pair, np.int32(opening)))

    def answer(self, liked: Iterable[str] = ()) -> Prompt | None:
        """Accept some of the prompt's ids or names, and refuse the rest. Gives the next prompt.

        The conversation is over once an item is picked, after 14 turns, or when all that is left
        has been shown.
        """
        prompt, liked = self.prompt, [liked] if isinstance(liked, str) else liked
        if prompt is None:
            raise InputError("Nothing awaits an answer. Call start() with an attribute.")
        places = [_place("choice", text, prompt.ids, prompt.names) for text in liked]
        self.prompt = None
        if prompt.kind == "recommend" and places:
            self.chosen, self.chosen_id = prompt.names[places[0]], prompt.ids[places[0]]
            return None
        yes = np.isin(np.arange(self._env.questions), places)
        state, move = _go_on(*self._placed, self._state, self._move, yes)
        shown = np.asarray(rules.shown_items(state.dialogue, move))
        stale = shown[0] >= 0 and np.isin(shown, np.append(state.dialogue.rejected, -1)).all()
        return None if stale or state.dialogue.turn >= rules.TURNS else self._show(state, move)

    def _show(self, state: Visit, move: Move) -> Prompt:
        self._state, self._move, c = state, move, self._catalogue
        if asked := [a for a in move.asked.tolist() if a >= 0]:
            names, ids = ([known[a] for a in asked] for known in (c.attribute_names, c.attributes))
            self.prompt = Prompt("ask", names, ids)
        else:
            shown = [v for v in rules.shown_items(state.dialogue, move).tolist() if v >= 0]
            names, ids = ([known[v] for v in shown] for known in (c.item_names, c.items))
            self.prompt = Prompt("recommend", names, ids)
        return self.prompt


def _place(kind: str, text: object, first: Sequence[str], second: Sequence[str]) -> int:
    """Where a label is in either of two parallel lists; failing that, in any letter case."""
    for form in (str, lambda x: str(x).strip().casefold()):
        for labels in ([form(x) for x in known] for known in (first, second)):
            if form(text) in labels:
                return labels.index(form(text))
    raise unknown(kind, text, first if kind == "attribute" else second)


def _next_move(policy: Policy, env: Recommend, state: Visit) -> tuple[Visit, Move]:
    state, obs = env.look(state)
    return state, env.move(state.outlook, policy.act(obs))


@jax.jit
def _open(policy: Policy, env: Recommend, pair: jax.Array, opening: jax.Array) -> Any:
    return _next_move(policy, env, env.arrive(pair, opening))


@jax.jit
def _go_on(policy: Policy, env: Recommend, state: Visit, move: Move, yes: jax.Array) -> Any:
    affinity = rules.affinities(env.arrays, state.dialogue, move.asked)
    dialogue = rules.advance(state.dialogue, move, affinity, yes)
    return _next_move(policy, env, state.replace(dialogue=dialogue))
