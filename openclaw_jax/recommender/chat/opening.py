"""Understanding what a person opens with, such as "a comedy like The Matrix, but no horror".

The words that join and deny wishes are English. Attributes and titles may be in any language.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from openclaw_jax.recommender.chat.titles import Titles
from openclaw_jax.recommender.chat.vocabulary import Vocabulary, words_of

_DENIALS = set(
    words_of("no not non nothing without except don't never hate avoid nor neither dislike")
)
_FILLERS = _DENIALS | set(
    words_of(
        """a about all also am an and any anything are at be bit but can could do for from get give
        good great has have i i'd i'm in is it it's i've just kind like liked little looking loved
        maybe me mood more my need nice of on one or perhaps please prefer quite really recommend
        see show similar so some something sort stuff surprise that the thing things this to today
        tonight too type very want wanna watch what whatever which with would you
        book books dish dishes film films food item items meal movie movies music"""
    )
)
_LONGEST = 6  # words in an attribute's name
_MOST_ENDS = 4  # places at which a title might end that are tried
_QUOTED = re.compile(r'["“„«]([^"“”«»]+)["”“»]')
_CUE = re.compile(r"(?i)(?<!'d )(?<!’d )(?<!\bid )(?<!would )\b(?:liked?|loved|similar to)\s+")
_TITLE_END = re.compile(r"(?i)\s*[,;]|\s+(?:but|and|or|with|without|only)\b|$")


class Wish(NamedTuple):
    """Some of the person's words, and what they were taken for."""

    words: str
    kind: Literal["wanted", "refused", "liked", "unknown"]
    numbers: tuple[int, ...] = ()  # attributes, of which any one will do; or the liked item


class Reader:
    """Reads openings about one catalogue."""

    def __init__(self, vocabulary: Vocabulary, titles: Titles) -> None:
        self._vocabulary, self._titles = vocabulary, titles

    def wishes(self, text: str) -> list[Wish]:
        """All that a text asks for, and the words that could not be placed."""
        if not self._is_spelt_out(text) and (found := self._titles.find(text)):
            return [Wish(text, "liked", (found[0],))]
        liked, rest = self._without_titles(text)
        wishes = liked + [x for part in re.split(r"[,;!?\n]|\.\s", rest) for x in self._read(part)]
        is_unclear = not liked and any(wish.kind == "unknown" for wish in wishes)
        if is_unclear and (found := self._titles.find(text, mistyped=True)):
            return [Wish(text, "liked", (found[0],))]
        return wishes

    def _is_spelt_out(self, text: str) -> bool:
        """Whether a text is only attributes and fillers, and so is not meant as a title."""
        return all(x.kind != "unknown" for x in self._read(text, guess=False))

    def _without_titles(self, text: str) -> tuple[list[Wish], str]:
        """The titles that a text names, and the rest of it."""
        wishes = []
        while found := next(self._titles_in(text), None):
            start, end, item = found
            clause = re.split(r"[,;.!?]|\bbut\b", text[:start])[-1]
            title, text = text[start:end].strip(' ,;.!?"“”„«»'), f"{text[:start]},{text[end:]}"
            is_liked = _DENIALS.isdisjoint(words_of(clause))
            wishes.append(Wish(title, "liked", (item,)) if is_liked else Wish(title, "unknown"))
        return wishes, text

    def _titles_in(self, text: str) -> Iterator[tuple[int, int, int]]:
        """The start, end and item of a title that stands in quotes, or after a word like "like"."""
        for quoted in _QUOTED.finditer(text):
            for item in self._titles.find(quoted[1], mistyped=True):
                yield *quoted.span(), item
        for cue in _CUE.finditer(text):
            ends = [x.start() for x in _TITLE_END.finditer(text, cue.end())][:_MOST_ENDS]
            for mistyped, end in itertools.product((False, True), reversed(ends)):
                if not self._is_spelt_out(title := text[cue.end() : end]):
                    for item in self._titles.find(title, mistyped=mistyped):
                        yield cue.end(), end, item

    def _read(self, clause: str, *, guess: bool = True) -> list[Wish]:
        """The wishes in a clause. A denial holds until "but" or "with"."""
        words, wishes, place = words_of(clause), list[Wish](), 0
        is_denied = is_alternative = False
        while place < len(words):
            length, found = self._phrase(words[place:], guess=guess)
            phrase = " ".join(words[place : place + length])
            if found or phrase not in _FILLERS:
                kind: Literal["wanted", "refused"] = "refused" if is_denied else "wanted"
                wish = Wish(phrase, kind, tuple(found)) if found else Wish(phrase, "unknown")
                if is_alternative and wishes and wishes[-1].kind == wish.kind == "wanted":
                    last = wishes.pop()
                    wish = Wish(f"{last.words} or {phrase}", kind, last.numbers + wish.numbers)
                wishes.append(wish)
                is_alternative = False
            elif phrase in ("but", "with"):
                after_any = words[place - 1] in ("anything", "all") and place > 0
                awaits_object = is_denied and words[place - 1] in _FILLERS  # "nothing with"
                is_denied = after_any if phrase == "but" else awaits_object
            else:
                is_denied |= phrase in _DENIALS
                is_alternative |= phrase == "or"
            place += length
        return wishes

    def _phrase(self, words: list[str], *, guess: bool) -> tuple[int, list[int]]:
        """How many of the first words belong together, and the attributes that they stand for."""
        vocabulary = self._vocabulary
        for length in range(min(len(words), _LONGEST), 0, -1):
            is_filler = _FILLERS.issuperset(words[:length])
            if not is_filler and (found := vocabulary.spelt(words[:length])):
                return length, found
        if not guess or words[0] in _FILLERS:
            return 1, []
        if found := vocabulary.nearly_spelt(words[0]):
            return 1, found
        # Two words, as in "science fiction", go together if they fit better than either does.
        phrases = [words[0]]
        if words[1:] and words[1] not in _FILLERS and not vocabulary.spelt(words[1:2]):
            phrases += [" ".join(words[:2]), words[1]]
        alone, *others = vocabulary.meant(phrases)
        is_pair = others and others[0][1] and others[0][0] > max(alone[0], others[1][0])
        return (2, others[0][1]) if is_pair else (1, alone[1])
