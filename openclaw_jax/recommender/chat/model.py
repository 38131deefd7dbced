"""A run's policy on one state of a catalogue, which all conversations in a process share."""

import functools
import threading
import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender.baselines import best_rule
from openclaw_jax.recommender.belief.env import RecommendV1
from openclaw_jax.recommender.chat.shelf import Shelf
from openclaw_jax.recommender.chat.story import SKIPPED, Story, Turn
from openclaw_jax.recommender.data.edits import signature
from openclaw_jax.recommender.data.world import SHORTLIST, bare_world
from openclaw_jax.recommender.dialogue import rules
from openclaw_jax.recommender.dialogue.rules import NO, TURNS, UNSURE, YES, Move
from openclaw_jax.recommender.dialogue.simulator import Person, Simulator
from openclaw_jax.recommender.presets import Protocol
from openclaw_jax.recommender.protocols import as_protocol, env_of
from openclaw_jax.recommender.published.env import Recommend
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import chosen

_ANSWERS = {"y": YES, "n": NO, "?": UNSURE}
_UNSURE_RUN = 2  # so many questions in a row that get only "not sure" end the questions


class Source(NamedTuple):
    """What a model is made from, beside its run."""

    folder: str | None
    tolerant: bool
    embeddings: str | None

    @classmethod
    def of(
        cls, run: Run, data: PathLike | None, tolerant: bool | None, embeddings: PathLike | None
    ) -> "Source":
        """With the run's own folder and protocol, unless others are given."""
        env = env_of(run)
        tolerant = isinstance(env, RecommendV1) if tolerant is None else bool(tolerant)
        return cls(env.folder(data), tolerant, None if embeddings is None else str(embeddings))


class Model:
    """Gives the next turn of any conversation, by going through its turns again.

    That takes about as long as one turn, since only the last needs shortlists and the policy.
    """

    def __init__(self, run: Run, source: Source) -> None:
        self.source, self.signature, self.run_id = source, signature(source.folder), run.run_id
        env, policy = env_of(run), chosen(run)[0].policy
        if source.tolerant != isinstance(env, RecommendV1):
            env = as_protocol(env, RecommendV1 if source.tolerant else Recommend)
            policy = best_rule(env)
        self.shelf = shelf = Shelf(env.catalogue(source.folder), source.embeddings)
        if source.tolerant:
            env = env.replace(world=bare_world(shelf.catalogue, shelf.odds.general))
        self.env = env
        self._arrays, self._structure = jax.tree.flatten(jax.device_put((policy, env)))

    @property
    def protocol(self) -> Protocol:
        """Its name in a story."""
        return "belief" if self.source.tolerant else "published"

    def next_turn(self, story: Story, available: np.ndarray) -> Turn | None:
        """What to ask or show after a story's turns, which are all answered; None at the end."""
        shelf, taken = self.shelf, [x for x in story.turns if x.answers != SKIPPED]
        allowed, opening = shelf.fitting(story, available)
        if len(taken) >= TURNS or not allowed.any():
            return None
        # A row for each turn: the items shown, the attributes asked, and their answers.
        past = np.full((TURNS, 3, SHORTLIST), -1, np.int32)
        for row, turn in zip(past, taken, strict=False):
            index = shelf.attributes if turn.kind == "ask" else shelf.items
            numbers = list(map(index.number, turn.marks.split()))
            row[int(turn.kind == "ask"), : len(numbers)] = numbers
            row[2, : len(numbers)] = [_ANSWERS[letter] for letter in turn.answers]
        person, must_show = self._person(story, allowed, opening), questions_are_over(story)
        counts = np.array([len(taken), must_show], np.int32)
        found = _compiled(self._structure)(self._arrays, person, past, counts)
        shown, asked = ([x for x in row if x >= 0] for row in np.asarray(found).tolist())
        if asked:
            return Turn("ask", shelf.attributes.marked(asked))
        is_fresh = not set(shown) <= set(past[:, 0].flat)
        return Turn("recommend", shelf.items.marked(shown)) if is_fresh else None

    def _person(self, story: Story, allowed: np.ndarray, opening: int) -> Person:
        shelf, env = self.shelf, self.env
        user, odds, is_new = shelf.users.number(story.user), None, False
        if isinstance(env, Recommend) and opening < 0:
            raise InputError(
                "The published protocol begins with one attribute that the item must have, such "
                f"as {shelf.attributes.names[shelf.commonest[0]]!r}."
            )
        if isinstance(env, Recommend) and (story.liked or story.similar):
            self.check_can_use_liked()
        if story.liked or story.similar or self.source.tolerant:
            odds, is_new = shelf.odds_for(story)
        user = len(shelf.users.ids) if user < 0 else user
        # A turn's time grows with this list, and each length is compiled, so there are only two.
        found, usual = np.flatnonzero(allowed), len(env.world.slots)
        items = np.full(usual if len(found) <= usual else len(allowed), -1, np.int32)
        items[: len(found)] = found
        return Person(np.int32(user), np.bool(is_new), np.int32(opening), items, odds)

    def check_can_use_liked(self) -> None:
        """Refuse liked items if the shortlists would take no notice of them."""
        if isinstance(self.env, Recommend) and self.env.ranking != "informed":
            raise InputError(
                f"The {self.env.ranking} ranking cannot use liked items. Try tolerant=True, which "
                "is --protocol belief."
            )


def questions_are_over(story: Story) -> bool:
    """Whether the person has asked to just be shown items, or has run out of opinions."""
    unsure = "".join(
        "?" if set(x.answers) == {"?"} else " " for x in story.turns if x.kind == "ask"
    )
    return "?" * _UNSURE_RUN in unsure or any(x.answers == SKIPPED for x in story.turns)


_models: weakref.WeakKeyDictionary[Run, dict[Source, Model]] = weakref.WeakKeyDictionary()
_building = threading.Lock()
_MOST_MODELS = 4  # for one run


def shared_model(run: Run, source: Source) -> Model:
    """The model of a run, which is made anew only if the catalogue's files have changed."""
    with _building:
        models = _models.setdefault(run, {})
        model = models.get(source)
        if model is None or model.signature != signature(source.folder):
            model = models[source] = Model(run, source)
        if len(models) > _MOST_MODELS:
            del models[next(iter(models))]
        return model


@functools.lru_cache(_MOST_MODELS)
def _compiled(structure: Any) -> Any:
    """`_next_move` on the leaves of a policy and its environment, which are quicker to pass."""
    return jax.jit(lambda arrays, *rest: _next_move(*structure.unflatten(arrays), *rest))


def _next_move(
    policy: Policy, env: Simulator, person: Person, past: jax.Array, counts: jax.Array
) -> jax.Array:
    """`[2, SHORTLIST]`: the items to show, and the attributes to ask about."""
    taken, must_show = counts
    state, size = env.meet(person), env.questions

    def hear(turn: jax.Array, dialogue: Any) -> Any:
        shown, asked, answers = past[turn]
        return env.hear(
            dialogue, Move(rules.slots_of(dialogue.items, shown), asked[:size]), answers[:size]
        )

    dialogue = jax.lax.fori_loop(0, taken, hear, state.dialogue)
    state, obs = env.look(state.replace(dialogue=dialogue))
    action = policy.act(obs)
    move = env.move(state.outlook, action.at[0].max(2 * must_show - 1))
    asked = jnp.pad(move.asked, (0, SHORTLIST - size), constant_values=-1)
    return jnp.stack([rules.shown_items(dialogue, move), asked])
