"""A conversation between a trained recommender and a person."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.text import name_key
from openclaw_jax.recommender.chat.model import Model, Source, questions_are_over, shared_model
from openclaw_jax.recommender.chat.opening import Wish
from openclaw_jax.recommender.chat.story import (
    MOST_CARRIED,
    MOST_LIKED,
    MOST_WISHES,
    SKIPPED,
    Story,
    Turn,
    mark,
)
from openclaw_jax.recommender.chat.vocabulary import EMBEDDINGS
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import chosen

MOST_CHARACTERS = 300  # in an opening
_JUST_SHOW = re.compile(r"(?i)\bjust show\b")
_WORDS = {"y": "yes", "n": "no", "?": "not sure"}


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


class Understood(NamedTuple):
    """Some words of the opening, and the attributes or the item that they were taken for."""

    words: str
    kind: Literal["wanted", "refused", "liked", "unknown"]
    names: list[str]


class Conversation:
    """Call `start` with what the person wants, then `answer` until `prompt` is None.

    Args:
        run: A run on Recommend-v1 or Recommend-v0. If it kept a best checkpoint, that one talks.
        user: An id in the catalogue; None for somebody it has never seen.
        data: The catalogue's folder, if it is not where it was in training. It may have changed,
            unless the protocol is the published one.
        liked: For a new user, the titles or ids of up to 20 items that they like.
        exclude: The ids or titles of items that must not be shown, such as those out of stock.
        show_rated: Also show a known user what they have already liked.
        tolerant: True keeps a belief, so that later answers can outweigh a wrong one. False prunes
            items for good. The default is the protocol that the run was trained in. With the
            other protocol, the best simple rule acts in the agent's place.
        embeddings: The model that finds attributes by their meaning, if the extra `embeddings` is
            installed: its name on the Hugging Face Hub, or its folder. None goes by spelling alone.

    Attributes:
        understood: What `start` made of the opening, also of the words that it could not place.
    """

    def __init__(
        self,
        run: Run | Model,
        user: str | None = None,
        *,
        data: PathLike | None = None,
        liked: Iterable[str] = (),
        exclude: Iterable[str] = (),
        show_rated: bool = False,
        tolerant: bool | None = None,
        embeddings: PathLike | None = EMBEDDINGS,
    ) -> None:
        self._model = model = _model_of(run, data, tolerant, embeddings)
        self._shelf = shelf = model.shelf
        users, liked = [] if user is None else shelf.users.named(user), _listed(liked)
        if user is not None and not users:
            raise InputError(
                f"The catalogue has no user {user!r}. Name one such as {shelf.users.ids[0]!r}, "
                "or none to be a new user."
            )
        if liked and users:
            raise InputError("Liked items are for a new user. Name either a user or liked items.")
        if len(liked) > MOST_LIKED:
            raise InputError(f"The limit is {MOST_LIKED} liked items, got {len(liked):,}.")
        if liked:
            model.check_can_use_liked()
        self._story = Story(
            run=model.run_id,
            protocol=model.protocol,
            user=shelf.users.marked(users[:1]),
            liked=shelf.items.marked(map(shelf.item, liked)),
            show_rated=bool(show_rated),
        )
        self.understood: list[Understood] = []
        self._exclude(exclude)

    def to_json(self) -> str:
        """The conversation as JSON of under 4 kB, from which any process can go on."""
        return self._story.to_json()

    @classmethod
    def from_json(
        cls,
        run: Run | Model,
        saved: str | bytes | Mapping[str, Any],
        *,
        data: PathLike | None = None,
        exclude: Iterable[str] | None = None,
        embeddings: PathLike | None = EMBEDDINGS,
    ) -> Self:
        """Go on with the result of `to_json`, also if the catalogue has changed since.

        `exclude` replaces the items that were excluded. If those were more than 64, they were not
        saved, and it is needed.
        """
        story = Story.from_json(saved)
        if story.run != getattr(run, "run_id", story.run):
            raise InputError(
                "The saved conversation is from another run. Open it with that one, or start a "
                "new conversation."
            )
        talk = cls(run, data=data, tolerant=story.protocol == "belief", embeddings=embeddings)
        if story.protocol != talk._model.protocol:
            raise InputError(f"The saved conversation needs --protocol {story.protocol}.")
        talk._story = story
        if exclude is not None:
            talk._exclude(exclude)
        elif story.excluded is None:
            raise InputError(
                f"The saved conversation excluded more than {MOST_CARRIED} items, which it does "
                "not hold. Give them again as `exclude`, or an empty list to exclude nothing."
            )
        else:
            talk._excluded = talk._shelf.items.numbers(story.excluded)
        return talk

    def suggestions(self, count: int = 8) -> list[str]:
        """The commonest attributes, as things to start with."""
        return [self._shelf.attributes.names[x] for x in self._shelf.commonest[:count]]

    def start(self, attribute: str | Iterable[str] = ()) -> Prompt:
        """Begin anew with ordinary words, or with the names or ids of some attributes, or nothing.

        Only the items that meet the most of these wishes are shown, and none that is refused.
        """
        texts, shelf = [str(x).strip() for x in _listed(attribute)], self._shelf
        if sum(map(len, texts)) > MOST_CHARACTERS:
            raise InputError(f"An opening has at most {MOST_CHARACTERS} characters. Shorten it.")
        wishes = [wish for text in texts if text for wish in shelf.wishes(text)]
        if wishes and all(wish.kind == "unknown" for wish in wishes):
            raise InputError(
                f"Nothing in the catalogue matches {', '.join(texts)!r}. Try a title, or a word "
                f"such as {', '.join(self.suggestions(5))}."
            )
        story = self._story.model_copy(update={"turns": (), **self._opening(wishes)})
        if (turn := self._model.next_turn(story, shelf.available(story, self._excluded))) is None:
            fitting = f" that fits {', '.join(texts)!r}" if any(texts) else ""
            raise InputError(f"No item is left{fitting}. Ask for less, or exclude fewer items.")
        self._story, self.understood = story, list(map(self._understood, wishes))
        self._set_turns(turn)
        wants_items = any(_JUST_SHOW.search(text) for text in texts)
        return (self.show_items() if wants_items else None) or self._prompt_of(turn)

    @property
    def prompt(self) -> Prompt | None:
        """The prompt that awaits an answer, or None."""
        if (turn := self._awaiting) is None:
            return None
        prompt = self._prompt_of(turn)
        # If all of its entries have left the catalogue, another one takes its place.
        return prompt if prompt.ids else self._go_on(*self._story.turns[:-1])

    def answer(self, liked: Iterable[str] = (), *, unsure: Iterable[str] = ()) -> Prompt | None:
        """Accept some of the prompt's ids or names, and refuse the rest. Gives the next prompt.

        Attributes in `unsure` are neither accepted nor refused. The conversation is over once an
        item is picked, after 14 turns, or when all that is left has been shown.
        """
        turn = self._to_answer()
        prompt, marks = self._prompt_of(turn), turn.marks.split()
        yes, open_ended = (
            [_marked(x, prompt, marks) for x in _listed(xs)] for xs in (liked, unsure)
        )
        if open_ended and turn.kind == "recommend":
            raise InputError('"Not sure" answers a question. Pick one of these items, or none.')
        for name, text in zip(prompt.names, prompt.ids, strict=True):
            if mark(text) in yes and mark(text) in open_ended:
                raise InputError(f"{name!r} is both wanted and not sure. Choose one.")
        yes = yes if turn.kind == "ask" else yes[:1]
        letters = "".join("y" if x in yes else "?" if x in open_ended else "n" for x in marks)
        turns = *self._story.turns[:-1], turn._replace(answers=letters)
        if yes and turn.kind == "recommend":
            self._set_turns(*turns)
            return None
        return self._go_on(*turns)

    def show_items(self) -> Prompt | None:
        """End the questions: this prompt and all later ones are lists of items."""
        turn = self._to_answer()
        if questions_are_over(self._story):
            return self.prompt
        return self._go_on(*self._story.turns[:-1], turn._replace(answers=SKIPPED))

    @property
    def can_undo(self) -> bool:
        """Whether anything has been answered."""
        return any(turn.answers for turn in self._story.turns)

    def undo(self) -> Prompt | None:
        """Take back the last answer, even one that ended the conversation. Gives its prompt."""
        if not self.can_undo:
            raise InputError("There is no answer to take back. Start again to change the opening.")
        *earlier, last = (turn for turn in self._story.turns if turn.answers)
        self._set_turns(*earlier, last._replace(answers=""))
        return self.prompt

    @property
    def chosen(self) -> str | None:
        """The name of the item that the person picked, if any."""
        return None if self._picked < 0 else self._shelf.items.names[self._picked]

    @property
    def chosen_id(self) -> str | None:
        """Its id."""
        return None if self._picked < 0 else self._shelf.items.ids[self._picked]

    @property
    def liked(self) -> list[str]:
        """The names of the liked items, also of those in the opening."""
        items, story = self._shelf.items, self._story
        return [items.names[x] for x in items.numbers(f"{story.liked} {story.similar}")]

    @property
    def answers(self) -> list[tuple[str, str]]:
        """The opening's attributes and the answers, as (attribute, "yes", "no" or "not sure")."""
        names = self._shelf.attributes.names
        return [(" or ".join(names[x] for x in own), _WORDS[said]) for own, said in self._heard()]

    def reasons(self) -> list[Reason]:
        """The answers for and against each item of the latest prompt. A question has none."""
        # Reading `prompt` first replaces a turn whose entries have all left the catalogue.
        if self.prompt is None and not self._story.turns:
            return []
        shelf, turn, heard = self._shelf, self._story.turns[-1], self._heard()

        def reason(item: int) -> Reason:
            held, groups = set(shelf.has(item).tolist()), {x: list[str]() for x in ("y", "-", "n")}
            for own, said in heard:
                names = [shelf.attributes.names[x] for x in own if x in held]
                if names and said != "?":
                    groups[said] += names
                elif said == "y":
                    groups["-"].append(" or ".join(shelf.attributes.names[x] for x in own))
            return Reason(shelf.items.ids[item], shelf.items.names[item], *groups.values())

        return [] if turn.kind == "ask" else list(map(reason, self._entries(turn)))

    def _exclude(self, labels: Iterable[str]) -> None:
        shelf, labels = self._shelf, _listed(labels)
        # An id that the catalogue lacks is kept too, since it may be added later.
        found = ([shelf.items.marks[n] for n in shelf.find(x)] or [mark(str(x))] for x in labels)
        marks = dict.fromkeys(x for own in found for x in own)
        self._excluded = shelf.items.numbers(" ".join(marks))
        saved = " ".join(marks) if len(marks) <= MOST_CARRIED else None
        self._story = self._story.model_copy(update={"excluded": saved})

    def _opening(self, wishes: list[Wish]) -> dict[str, Any]:
        """The wishes, as fields of a story."""
        if sum(len(wish.numbers) for wish in wishes) > MOST_WISHES:
            raise InputError(f"An opening names at most {MOST_WISHES} things. Leave some out.")
        wanted, refused, similar = (
            [wish.numbers for wish in wishes if wish.kind == kind]
            for kind in ("wanted", "refused", "liked")
        )
        return {
            "wanted": tuple(dict.fromkeys(map(self._shelf.attributes.marked, wanted))),
            "refused": self._shelf.attributes.marked(x for own in refused for x in own),
            "similar": self._shelf.items.marked(own[0] for own in similar),
        }

    def _understood(self, wish: Wish) -> Understood:
        index = self._shelf.items if wish.kind == "liked" else self._shelf.attributes
        return Understood(
            wish.words, wish.kind, [index.names[x] for x in dict.fromkeys(wish.numbers)]
        )

    def _heard(self) -> list[tuple[list[int], str]]:
        """Attributes, of which any one will do, and the letter of their answer."""
        story = self._story
        said = [(own, "y") for own in story.wanted] + [(x, "n") for x in story.refused.split()]
        for turn in (x for x in story.turns if x.kind == "ask" and x.answers != SKIPPED):
            said += zip(turn.marks.split(), turn.answers, strict=False)
        return [(own, x) for marks, x in said if (own := self._shelf.attributes.numbers(marks))]

    @property
    def _awaiting(self) -> Turn | None:
        turns = self._story.turns
        return turns[-1] if turns and not turns[-1].answers else None

    @property
    def _picked(self) -> int:
        turns = self._story.turns
        if not turns or turns[-1].kind == "ask" or "y" not in turns[-1].answers:
            return -1
        return self._shelf.items.number(turns[-1].marks.split()[turns[-1].answers.index("y")])

    def _to_answer(self) -> Turn:
        if (turn := self._awaiting) is None:
            raise InputError(
                "Nothing awaits an answer. Start a conversation, or undo the last answer."
            )
        return turn

    def _set_turns(self, *turns: Turn) -> None:
        self._story = self._story.model_copy(update={"turns": turns})

    def _go_on(self, *answered: Turn) -> Prompt | None:
        story = self._story.model_copy(update={"turns": answered})
        turn = self._model.next_turn(story, self._shelf.available(story, self._excluded))
        self._set_turns(*answered, *([turn] if turn else []))
        return self._prompt_of(turn) if turn else None

    def _entries(self, turn: Turn) -> list[int]:
        """A turn's attributes or items, without those that have since gone."""
        if turn.kind == "ask":
            return self._shelf.attributes.numbers(turn.marks)
        available = self._shelf.available(self._story, self._excluded)
        return [item for item in self._shelf.items.numbers(turn.marks) if available[item]]

    def _prompt_of(self, turn: Turn) -> Prompt:
        index = self._shelf.attributes if turn.kind == "ask" else self._shelf.items
        numbers = self._entries(turn)
        return Prompt(turn.kind, [index.names[x] for x in numbers], [index.ids[x] for x in numbers])


def _model_of(
    run: Run | Model, data: PathLike | None, tolerant: bool | None, embeddings: PathLike | None
) -> Model:
    if isinstance(run, Model):  # the service chooses when to change to a newer one
        return run
    source = Source.of(run, data, tolerant, embeddings)
    chosen(run)[1].warn_if_diverged()
    return shared_model(run, source)


def _listed(labels: Iterable[str] | None) -> list[str]:
    if labels is None:
        return []
    return [labels] if isinstance(labels, str | int) else list(labels)


def _marked(label: object, prompt: Prompt, marks: Sequence[str]) -> str:
    """The mark of the entry with this id or name. An exact match beats another spelling."""
    for form in (str, lambda x: name_key(str(x))):
        for labels in ([form(x) for x in known] for known in (prompt.ids, prompt.names)):
            if form(label) in labels:
                return mark(prompt.ids[labels.index(form(label))])
    if mark(str(label)) not in marks:
        raise unknown("choice", label, prompt.names)
    if prompt.kind == "recommend":
        raise InputError(f"The item {label!r} is no longer offered. Pick another, or none.")
    return mark(str(label))  # an attribute that has left the catalogue since it was asked about
