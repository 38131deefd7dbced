"""A catalogue as conversations with people use it: by name, by mark, and with all its ratings."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.text import name_key
from openclaw_jax.recommender.chat.opening import Reader, Wish
from openclaw_jax.recommender.chat.story import Story, mark
from openclaw_jax.recommender.chat.titles import Titles
from openclaw_jax.recommender.chat.vocabulary import Vocabulary
from openclaw_jax.recommender.data.catalogue import Catalogue, matrix, row_of
from openclaw_jax.recommender.data.prior import Odds

_KEPT_ODDS = 2**23  # numbers, which is 32 MB; a person's odds take milliseconds to work out


class Index:
    """The items, the attributes or the users."""

    def __init__(
        self, ids: Sequence[str], names: Sequence[str], *, keep_case: bool = False
    ) -> None:
        self.ids, self.names, self.marks = ids, names, [mark(x) for x in ids]
        self._numbers = {text: number for number, text in enumerate(self.marks)}
        self._key = functools.partial(name_key, keep_case=keep_case)
        self._labels: dict[str, list[int]] = {}
        for labels in (ids, names, map(self._key, ids), map(self._key, names)):
            found: dict[str, list[int]] = {}
            for number, label in enumerate(labels):
                found.setdefault(label, []).append(number)
            self._labels = found | self._labels

    def named(self, label: object) -> list[int]:
        """Those with this id, or else this name. An exact match beats another spelling."""
        return self._labels.get(str(label)) or self._labels.get(self._key(str(label)), [])

    def number(self, marked: str) -> int:
        """That of a mark, or −1 if it has left the catalogue."""
        return self._numbers.get(marked, -1)

    def numbers(self, marks: str) -> list[int]:
        """Those of some marks that are still in the catalogue."""
        return [number for number in map(self.number, marks.split()) if number >= 0]

    def marked(self, numbers: Iterable[int]) -> str:
        """The marks of some numbers, each once."""
        return " ".join(self.marks[number] for number in dict.fromkeys(numbers))


class Shelf:
    """One state of a catalogue. It never changes, so all conversations share it."""

    def __init__(self, catalogue: Catalogue, embeddings: str | None) -> None:
        self.catalogue = c = catalogue
        self.items = Index(c.items, c.item_names)
        self.attributes = Index(c.attributes, c.attribute_names)
        self.users = Index(c.users, (), keep_case=True)
        self.odds, self._holders = Odds(c, for_people=True), c.features.T.tocsr()
        self._liked, self._disliked = (
            matrix(edges, *c.history.shape) for edges in (c.interactions[:, :2], c.dislikes)
        )
        self.holder_counts = counts = np.diff(self._holders.indptr)
        self.commonest = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)].tolist()
        self.vocabulary = Vocabulary({x: c.attribute_names[x] for x in self.commonest}, embeddings)
        self._odds_of = functools.lru_cache(max(8, _KEPT_ODDS // len(c.items)))(self._worked_out)

    @functools.cached_property
    def titles(self) -> Titles:
        """The index of the items' names."""
        return Titles(self.catalogue.item_names, self._liked.sum(0))

    def find(self, label: object, *, mistyped: bool = False) -> list[int]:
        """The items of an id or a title. A bare number is an id, even if a film has that title."""
        if (found := self.items.named(label)) or str(label).isdecimal():
            return found
        return self.titles.find(str(label), mistyped=mistyped)

    def item(self, label: object) -> int:
        """The likeliest of them."""
        if found := self.find(label, mistyped=True):
            return found[0]
        near = self.titles.nearest(str(label))
        raise InputError(f"Unknown item {str(label)[:100]!r}. Did you mean {near!r}?")

    def wishes(self, text: str) -> list[Wish]:
        """What an opening asks for. It may also be one attribute's id."""
        if found := [x for x in self.attributes.named(text) if self.holder_counts[x]]:
            return [Wish(text, "wanted", (found[0],))]
        return Reader(self.vocabulary, self.titles).wishes(text)

    def has(self, item: int) -> np.ndarray:
        """An item's attributes."""
        return row_of(self.catalogue.features, item)

    def available(self, story: Story, excluded: Sequence[int]) -> np.ndarray:
        """`[items]` bool: those that this person may be shown."""
        available, user = np.ones(len(self.items.ids), bool), self.users.number(story.user)
        available[[*excluded, *self.items.numbers(f"{story.liked} {story.similar}")]] = False
        for rated in (self._disliked, self._liked)[: 2 - story.show_rated] if user >= 0 else ():
            available[row_of(rated, user)] = False
        return available

    def fitting(self, story: Story, available: np.ndarray) -> tuple[np.ndarray, int]:
        """The available items that meet most of the opening, and an attribute that they all have.

        That is the rarest one which was asked for, or −1.
        """
        allowed, met = available.copy(), np.zeros(len(available), np.int8)
        for attribute in self.attributes.numbers(story.refused):
            allowed[row_of(self._holders, attribute)] = False
        groups = [
            [x for x in self.attributes.numbers(own) if self.holder_counts[x]]
            for own in story.wanted
        ]
        for group in filter(None, groups):
            met[np.concatenate([row_of(self._holders, x) for x in group])] += 1
        allowed &= met >= max(any(groups), (met * allowed).max())
        count = allowed.sum()
        shared = [
            x for own in groups for x in own if allowed[row_of(self._holders, x)].sum() == count
        ]
        return allowed, min(shared, key=self.holder_counts.__getitem__, default=-1)

    def odds_for(self, story: Story) -> tuple[np.ndarray, bool]:
        """`[items]`: this person's log odds; and whether they are those of a new user."""
        liked = tuple(sorted(self.items.numbers(f"{story.liked} {story.similar}")))
        user = self.users.number(story.user)
        if liked or user < 0 or not len(row_of(self._liked, user)):
            return self._odds_of(-1, liked), True
        return self._odds_of(user, ()), False

    def _worked_out(self, user: int, liked: tuple[int, ...]) -> np.ndarray:
        if user >= 0:
            return (self.odds.general + self.odds.personal(np.array([user]))[0]).astype(np.float32)
        return self.odds.of_liked(liked) if liked else self.odds.newcomer
