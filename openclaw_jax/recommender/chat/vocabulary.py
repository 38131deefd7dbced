"""Finding the attributes that some words stand for: by spelling, and by meaning."""

import functools
import re
import warnings
from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Prefix

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.embeddings import SentenceEncoder, has_embeddings
from openclaw_jax.recommender.chat.titles import unaccented

EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"
_EMBEDDED = 1000  # the commonest attributes, whose meaning is known
# The letters in a word that may be mistyped, and its similarity in percent.
_SHORTEST, _NEAR = 5, 83
# Single words all resemble each other. A frame around them, and taking away a share of the
# attributes' mean vector, bring out the differences. bench/openings.toml has the examples.
_FRAME, _CENTRING = "something {}", 0.6
_ALIKE = 0.4  # the least cosine between a word and the attribute that it means
_CLEAR = 0.1  # the least lead of that attribute over another of its column


def words_of(text: str) -> list[str]:
    """The words of a text, in the form in which they are compared."""
    return re.findall(r"\w+[+#]*", unaccented(text).replace("'", "").replace("&", " and "))


def _key(words: Sequence[str]) -> str:
    """Spacing, a plural's ending and an adjective's do not count.

    >>> _key(["comedies"]) == _key(["comedy"]), _key(["lemon"]) == _key(["lemony"])
    (True, True)
    """
    return re.sub(r"(?<=\w{3})(ies|es|s|y|e)$", "", "".join(words))


class Vocabulary:
    """The attributes, commonest first. One such as "colour: red" is also known as "red"."""

    def __init__(self, names: dict[int, str], embeddings: str | None) -> None:
        self._embeddings, self._embedded = embeddings, list(names)[:_EMBEDDED]
        self._values = {number: name.rpartition(": ")[2] for number, name in names.items()}
        self._columns = {number: name.rpartition(": ")[0] for number, name in names.items()}
        self._written: dict[str, list[int]] = {}
        self._stems: dict[str, list[int]] = {}
        for number, name in names.items():
            for words in dict.fromkeys(tuple(words_of(x)) for x in (name, self._values[number])):
                self._written.setdefault("".join(words), []).append(number)
                self._stems.setdefault(_key(words), []).append(number)
        self._spellings = list(self._written)

    def column(self, number: int) -> str:
        """Such as "colour"; empty if the catalogue has only one column of attributes."""
        return self._columns[number]

    def spelt(self, words: Sequence[str]) -> list[int]:
        """The attributes of this name."""
        return self._written.get("".join(words)) or self._stems.get(_key(words), [])

    def nearly_spelt(self, word: str) -> list[int]:
        """Those whose name differs by a slip, or by its ending, as "romantic" does from Romance."""
        if len(word) < _SHORTEST or not word.isalpha():
            return []
        near = process.extract(word, self._spellings, scorer=fuzz.ratio, score_cutoff=60)
        for name, similarity, _ in near:
            shared = Prefix.similarity(name, word)
            is_slip = similarity >= _NEAR and shared > 0 and abs(len(name) - len(word)) <= 1
            if is_slip or shared >= max(_SHORTEST, len(name) - 3, len(word) - 3):
                return self._written[name]
        return []

    def meant(self, phrases: Sequence[str]) -> list[tuple[float, list[int]]]:
        """For each phrase, how alike the nearest attribute is; and that one, if it will do."""
        if not phrases or self.meanings is None:
            return [(0.0, [])] * len(phrases)
        encoder, centre, attributes = self.meanings
        alike = _unit(encoder([_FRAME.format(x) for x in phrases]) - centre) @ attributes.T
        return [(x.max(), self._nearest(x)) for x in alike]

    def _nearest(self, alike: np.ndarray) -> list[int]:
        """A word that resembles several values of a column, as "purple" does, is none of them."""
        near = [self._embedded[x] for x in np.argsort(-alike)[:2] if alike[x] >= _ALIKE]
        is_unclear = len(near) == 2 and self.column(near[0]) == self.column(near[1]) != ""
        return [] if is_unclear and np.ptp(np.sort(alike)[-2:]) < _CLEAR else near[:1]

    @functools.cached_property
    def meanings(self) -> tuple[SentenceEncoder, np.ndarray, np.ndarray] | None:
        """The model, the centre and the attributes' vectors; None if only spelling counts."""
        if self._embeddings is None or (self._embeddings == EMBEDDINGS and not has_embeddings()):
            return None
        try:
            encoder = _encoder(self._embeddings)
        except InputError as error:
            if self._embeddings != EMBEDDINGS:
                raise
            warnings.warn(f"Words are matched by their spelling alone. {error}", stacklevel=2)
            return None
        vectors = encoder([_FRAME.format(self._values[x].lower()) for x in self._embedded])
        centre = _CENTRING * vectors.mean(0)
        return encoder, centre, _unit(vectors - centre)


_encoder = functools.lru_cache(1)(SentenceEncoder)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
