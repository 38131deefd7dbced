"""Finding an item by its title, as people type it."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from openclaw_jax.io.text import name_key

_ARTICLES = "the|an|a|les|le|la|l'|los|las|el|il|der|die|das"
_ARTICLE = re.compile(rf"^(?:{_ARTICLES})(?:\s+|(?<='))|,\s*(?:{_ARTICLES})\s*$")
_YEAR = re.compile(r"[\s,]+\(?((?:18|19|20)\d\d)\)?$")
_BRACKETS = re.compile(r"\((?:a\.k\.a\.\s*)?([^()]*)\)")
_SAME = {"&": "and", "part": "", "episode": ""}
_SAME |= {x: str(n) for n, x in enumerate(["ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"], 2)}
_ALIKE = OSA.normalized_similarity  # in which two swapped letters are one slip
_NEAR = 0.83  # the least similarity of a mistyped title: one slip in six letters
_BEGINNING = 8  # the fewest letters that stand for a longer title


def unaccented(text: str) -> str:
    """`name_key`, without the accents of Latin letters."""
    plain = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", name_key(text)))
    return unicodedata.normalize("NFC", plain)


def _key(title: str) -> str:
    """What the spellings of an unaccented title have in common.

    >>> _key("godfather: part ii, the"), _key("the godfather 2")
    ('godfather2', 'godfather2')
    """
    words = re.findall(r"\w+|&", _ARTICLE.sub("", title.strip()).replace("'", ""))
    return "".join(_SAME.get(word, word) for word in words)


def _keys(name: str) -> Iterator[tuple[int, str]]:
    """A name's keys, each after its rank: the whole title, a title in brackets, or a part."""
    title = _BRACKETS.sub("", name)
    yield 0, _key(title)
    yield from ((1, _key(x)) for x in _BRACKETS.findall(name) if not x.isdecimal())
    if len(parts := re.split(r": | - ", title)) > 1:
        yield from ((2, _key(part)) for part in (parts[0], parts[-1], " ".join(parts[:-1])))


class Titles:
    """An index of the items' names. Of several items that fit, the most popular comes first."""

    def __init__(self, names: Sequence[str], popularity: np.ndarray) -> None:
        self._names, ranked = names, []
        for item, name in enumerate(map(unaccented, names)):
            ranked += [(rank, -popularity[item], item, key) for rank, key in _keys(name) if key]
        best: dict[str, int] = {}
        self._items: dict[str, list[int]] = {}
        for rank, _, item, key in sorted(ranked):
            if best.setdefault(key, rank) == rank:
                self._items.setdefault(key, []).append(item)
        self._keys = list(self._items)

    def find(self, typed: str, *, mistyped: bool = False) -> list[int]:
        """The items of this title, and of its year if it ends in one.

        With `mistyped`, it may have slips or lack its end.
        """
        title = unaccented(typed)
        readings = [(title, "")]
        if year := _YEAR.search(title):  # which, without brackets, may be a part of the title
            readings = [(title[: year.start()], year[1]), *readings[: not title.endswith(")")]]
        for lookup in (self._exactly, self._nearly, self._beginning)[: 3 if mistyped else 1]:
            for words, when in readings:
                found = lookup(_key(_BRACKETS.sub("", words)))
                if found := [item for item in found if when in self._names[item]]:
                    return found
        return []

    def nearest(self, typed: str) -> str:
        """A name to suggest in place of one that was not found."""
        found = process.extractOne(_key(unaccented(typed)), self._keys, scorer=_ALIKE)
        return self._names[self._items[found[0]][0] if found else 0]

    def _exactly(self, key: str) -> list[int]:
        return self._items.get(key, [])

    def _nearly(self, key: str) -> list[int]:
        """Another number is another film of a series, and no slip."""
        for near, _, _ in process.extract(key, self._keys, scorer=_ALIKE, score_cutoff=_NEAR):
            if re.findall(r"\d+", near) == re.findall(r"\d+", key):
                return self._items[near]
        return []

    def _beginning(self, key: str) -> list[int]:
        longer = (x for x in self._keys if x.startswith(key)) if len(key) >= _BEGINNING else ()
        return next((self._items[x] for x in longer), [])
