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
) | set(words_of("isn't aren't can't"))
_JOINING = {"and", "or", "nor", "a", "an", "any", "the"}  # which carry a denial on
_DEGREES = {"too", "very", "so", "that"}
_FILLERS = _DENIALS | set(
    words_of(
        """a about all also am an and any anything are at be bit but can could do for from get give
        good great has have i i'd i'm in is it it's i've just kind like liked little looking loved
        maybe me mood more my need nice of on one or perhaps please prefer quite really recommend
        see show similar so some something sort stuff surprise that the thing things this to today
        tonight too type very want wanna watch what whatever which with would you
        hello help hey hi stand thank thanks
        book books dish dishes film films food item items meal movie movies music"""
    )
)
_OPEN_MINDED = re.compile(
    r"(?i)\b(?:do(?:n['’]?t| not) (?:(?:mind|care)\b(?:(?!\bbut\b)[^,;.!?])*|know\b)"
    r"|no (?:idea|preference)\b|not sure\b|dunno\b)"
)
_LOVING = re.compile(r"(?i)\b(i|and|but) love\b")  # a verb, unlike in "a love story"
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


class _Phrase(NamedTuple):
    words: str
    found: tuple[int, ...]  # attributes
    before: tuple[str, ...]  # the fillers since the last phrase


class Reader:
    """Reads openings about one catalogue."""

    def __init__(self, vocabulary: Vocabulary, titles: Titles) -> None:
        self._vocabulary, self._titles = vocabulary, titles

    def wishes(self, text: str) -> list[Wish]:
        """All that a text asks for, and the words that could not be placed."""
        plain = _LOVING.sub(r"\1 like", _OPEN_MINDED.sub(",", text))
        if not self._is_spelt_out(plain):
            for titles in ([text], re.split(r"(?i)\s*(?:,|\band\b|\bor\b)\s*", text)):
                if all(self._titles.find(x) and not self._is_spelt_out(x) for x in titles):
                    return [Wish(x, "liked", (self._titles.find(x)[0],)) for x in titles]
        liked, rest = self._without_titles(plain)
        wishes = liked + [x for clause in self._clauses(rest) for x in self._read(clause)]
        is_unclear = not liked and any(wish.kind == "unknown" for wish in wishes)
        if is_unclear and (found := self._titles.find(text, mistyped=True)):
            return [Wish(text, "liked", (found[0],))]
        return wishes

    def _is_spelt_out(self, text: str) -> bool:
        """Whether a text is only attributes and fillers, and so is not meant as a title."""
        return all(phrase.found for phrase in self._phrases(text, guess=False)[0])

    def _clauses(self, text: str) -> list[str]:
        """The parts between punctuation. A list such as "red, blue or green" stays in one."""
        clauses: list[str] = []
        for part in reversed(re.split(r"[,;!?\n]|\.\s", text)):
            own, trailing = self._phrases(part, guess=False)
            later = self._phrases(clauses[0], guess=False)[0] if clauses else []
            goes_on = [x.before for x in later[:2]] == [(), ("or",)] or (
                bool(later) and later[0].before == ("or",)
            )
            if own and not trailing and goes_on and self._are_alike(own[-1], later[0]):
                clauses[0] = f"{part} {'' if later[0].before else 'or'} {clauses[0]}"
            else:
                clauses.insert(0, part)
        return clauses

    def _are_alike(self, one: _Phrase, other: _Phrase) -> bool:
        """Whether two phrases are values of one column, as far as can be told."""
        first, second = (set(map(self._vocabulary.column, x.found)) for x in (one, other))
        return not (first and second and first.isdisjoint(second))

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

    def _read(self, clause: str) -> list[Wish]:
        """The wishes in a clause. A denial covers the next phrase, and any that are joined on."""
        phrases, trailing = self._phrases(clause, guess=True)
        wishes, is_denied = list[Wish](), False
        for place, phrase in enumerate(phrases):
            words, found, before = phrase
            if words == "free" and place and not before and wishes[-1].kind == "wanted":
                wishes[-1] = wishes[-1]._replace(kind="refused")  # as in "gluten-free"
                continue
            if is_denied and not before:
                # "No leather shoes" asks for shoes, but "no romantic comedies" not for comedies.
                denied = phrases[place - 1]
                if self._are_alike(denied, phrase) and _DEGREES.isdisjoint(denied.before[-1:]):
                    wishes.append(Wish(words, "unknown"))
                    continue
            is_denied = _denies(before) or (is_denied and bool(before) and set(before) <= _JOINING)
            kind: Literal["wanted", "refused"] = "refused" if is_denied else "wanted"
            wish = Wish(words, kind, found) if found else Wish(words, "unknown")
            if "or" in before and wishes and wishes[-1].kind == wish.kind == "wanted":
                last = wishes.pop()
                wish = Wish(f"{last.words} or {words}", kind, last.numbers + found)
            wishes.append(wish)
        if wishes and wishes[-1].kind == "wanted" and _denies(trailing) and "but" not in trailing:
            wishes[-1] = wishes[-1]._replace(kind="refused")  # as in "horror is not my thing"
        return wishes

    def _phrases(self, clause: str, *, guess: bool) -> tuple[list[_Phrase], tuple[str, ...]]:
        """A clause's phrases, and the fillers after the last."""
        words, phrases, fillers = words_of(clause), list[_Phrase](), list[str]()
        while words:
            length, found = self._phrase(words, guess=guess)
            phrase, words = " ".join(words[:length]), words[length:]
            if found or phrase not in _FILLERS:
                phrases.append(_Phrase(phrase, tuple(found), tuple(fillers)))
                fillers = []
            else:
                fillers.append(phrase)
        return phrases, tuple(fillers)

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


def _denies(fillers: tuple[str, ...]) -> bool:
    """Whether these words deny what follows, as "nothing with" and "anything but" do."""
    earlier, but, later = " ".join(fillers).rpartition("but")
    is_exception = bool(but) and earlier.split()[-1:] in (["anything"], ["all"])
    return is_exception or not _DENIALS.isdisjoint(later.split())
