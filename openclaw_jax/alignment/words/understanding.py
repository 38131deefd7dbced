"""What a message says about the way of working, in English or Chinese.

A set phrase is looked up. Any other message is classified by kernel ridge regression on labelled
ones, from its embedding and its words. `bench/corrections.py` fits and measures that classifier.
"""

import functools
import itertools
import re
import threading
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from openclaw_jax.alignment.terms import Action
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.embeddings import SentenceEncoder, has_embeddings, is_at_hand
from openclaw_jax.io.text import name_key

EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PHRASES, CLASSIFIER = (
    Path(__file__).with_name(x) for x in ("phrases.tsv", "classifier.safetensors")
)
# Each label's correction, or whether it accepts the work. The classifier's last label is "none".
LABELS: dict[str, Action | bool] = {
    "brief": {"communication_style": "brief"},
    "detailed": {"communication_style": "detailed"},
    "discuss": {"communication_style": "interactive"},
    "go_ahead": {"confirmation_needed": False},
    "ask_first": {"confirmation_needed": True},
    "on_its_own": {"automation_level": "high"},
    "small_steps": {"automation_level": "low"},
    "rejected": False,
    "praised": True,
}
SHARPNESS = 1.5  # of the kernel
# By how much a label must beat "none": in a whole message, and in only a part of one.
_MARGIN, _PART_MARGIN = 0.2, 0.45
_LONGEST = 160  # characters of a message or a part that can be feedback
_ONCE = re.compile(
    r"(?:just |only )?\b(?:this time|this once|for now|for this (?:one|task|pr)|on this one)\b"
    r"(?: only)?|就?(?:这一?次|这回|本次|暂时|这个任务)"
)
_ANSWERING = re.compile(
    r"(?:yes|yeah|yep|sure|ok|okay|fine)\b|(?:好的?|可以|行|嗯|是的?|对)[,，\s]"
)
_LASTING = re.compile(r"\b(?:always|never|from now on|next time)\b|以后|下次|每次")
# What shows a remark to be about the assistant's ways, and not about the request beside it.
_COMPLAINING = re.compile(r"\b(?:you|your|too|stop|quit|again|asking|ask me)\b|太|别再|不要再|问")
_BREAKS = re.compile(r"[.!?;,]\s+(?:(?i:and|but|also)\s+)?|\s+[-–]+\s+|[\n。！？；，]+")
_NEGATIVE = re.compile(
    r"\b(?:too|dont|stop|quit|no|not|never|less|fewer|skip|enough|over)\b|n't|[太别不少勿甭]|过于"
)
_SLOTS = 8192  # into which words are hashed
_loading = threading.Lock()


class Meaning(NamedTuple):
    """Some words, and what they were taken for."""

    words: str
    labels: tuple[str, ...]  # the clearest first, and at most one for each choice
    once: bool  # it is meant for this task only

    @property
    def correction(self) -> Action:
        """The options that are asked for."""
        meant = (LABELS[label] for label in self.labels)
        return {head: x for own in meant if isinstance(own, dict) for head, x in own.items()}

    @property
    def accepted(self) -> bool | None:
        """The verdict on the work, if there is one."""
        return next((x for x in map(LABELS.get, self.labels) if isinstance(x, bool)), None)

    def fields(self) -> dict[str, Any]:
        """The fields of the feedback that these words amount to."""
        verdict = {} if self.accepted is None else {"accepted": self.accepted}
        return verdict | (
            {"correction": self.correction, "once": self.once} if self.correction else {}
        )


class Listener:
    """Reads messages.

    Args:
        embeddings: The profile's setting: None, "none", or a folder with a copy of the model.
        download: Fetch the model if a message needs it. A hook cannot wait for that.
    """

    def __init__(self, embeddings: str | None, *, download: bool = False) -> None:
        self._model, self._download = embeddings or EMBEDDINGS, download

    def meaning(self, message: str) -> Meaning | None:
        """What a message means, or None if it is no feedback.

        The whole message is read, and so are its first two sentences and its last.
        """
        text = message.strip()[:1000]
        parts = [] if "```" in text else [x for x in _BREAKS.split(text) if x.strip()]
        pieces = [
            x for x in dict.fromkeys([text, *parts[:2], *parts[-1:]]) if 0 < len(x) <= _LONGEST
        ]
        found = self._labelled(pieces, text)
        follows = bool(parts) and not {text, parts[0]} & found.keys()  # some other request
        if follows and not _ANSWERING.match(text.lower()):  # as in "Login fails. It doesn't work."
            found = {x: label for x, label in found.items() if isinstance(LABELS[label], dict)}
        labels: dict[str, str] = {}  # the clearest one about each subject
        for label in found.values():
            labels.setdefault(_subject(label), label)
        if not labels:
            return None
        words, lower = text if len(found) > 1 else next(iter(found)), text.lower()
        meaning = Meaning(words, tuple(labels.values()), False)
        is_passing = (follows or _ANSWERING.match(lower)) and not _COMPLAINING.search(words.lower())
        once = (_ONCE.search(lower) or is_passing) and not _LASTING.search(lower)
        return meaning._replace(once=bool(once and meaning.correction))

    def _labelled(self, pieces: list[str], text: str) -> dict[str, str]:
        """The label of each piece that is feedback, the clearest first."""
        plain = [_ONCE.sub("", name_key(x)).strip(" ,，") for x in pieces]
        labels = [_phrases().get(phrase_key(x)) for x in plain]
        if pieces[:1] == [text] and labels[0] is not None:
            return {text: labels[0]} if labels[0] in LABELS else {}
        clarity = [np.inf if label in LABELS else 0.0 for label in labels]
        if None in labels and (encoder := self.load(download=self._download)):
            for place, scores in enumerate(classified(plain, encoder(plain))):
                if labels[place] is None:
                    labels[place] = list(LABELS)[scores[:-1].argmax()]
                    needed = _MARGIN if pieces[place] == text else _PART_MARGIN
                    clarity[place] = scores[:-1].max() - scores[-1] - needed
        clear = [x for x in np.argsort(-np.array(clarity), stable=True) if clarity[x] > 0]
        # The whole adds nothing to parts that are clearer.
        kept = [x for x in clear if pieces[x] != text or x == clear[0]]
        return {pieces[x]: str(labels[x]) for x in kept}

    def load(self, *, download: bool) -> SentenceEncoder | None:
        """The model; None if it is turned off, not installed, or not downloaded."""
        if self._model == "none" or (self._model == EMBEDDINGS and not has_embeddings()):
            return None
        try:
            if not download and self._model == EMBEDDINGS and not is_at_hand(self._model):
                return None
            with _loading:
                return _encoder(self._model)
        except InputError as error:
            warnings.warn(f"Only set phrases are understood. {error}", stacklevel=2)
            return None


def _subject(label: str) -> str:
    meant = LABELS[label]
    return "verdict" if isinstance(meant, bool) else next(iter(meant))


def phrase_key(text: str) -> str:
    """A phrase without its punctuation, its spacing and its "please"."""
    return re.sub(r"\bplease\b|\bpls\b|^请|[\W_]+", "", name_key(text))


def classified(texts: list[str], vectors: np.ndarray) -> np.ndarray:
    """`[texts, labels + 1]`: a score for each label, and for none."""
    arrays = _classifier()
    by_meaning = kernel(standardised(vectors, arrays), arrays["examples"]) @ arrays["weights"]
    return by_meaning + _unit(word_marks(texts) * arrays["rarity"]) @ arrays["word_weights"]


def word_marks(texts: list[str]) -> np.ndarray:
    """`[texts, slots]`: 1 for each stem and pair of stems, also with whether the text negates.

    Embeddings hardly tell "too brief" from "be brief", and these do.
    """
    marks = np.zeros((len(texts), _SLOTS), np.float32)
    for row, text in zip(marks, texts, strict=True):
        stems = [x[:5] for x in re.findall(r"[a-z']+|[^\W\d_a-z]", text)]
        negates = bool(_NEGATIVE.search(text))
        for term in (*stems, *map(" ".join, itertools.pairwise(["^", *stems, "$"]))):
            for form in (term, f"{term}{negates}"):
                row[zlib.crc32(form.encode()) % _SLOTS] = 1
    return marks


def standardised(vectors: np.ndarray, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Embeddings on the examples' principal axes, with a length of 1."""
    return _unit((vectors - arrays["mean"]) @ arrays["axes"])


def kernel(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How alike each of some standardised vectors is to each of the others."""
    return np.exp(SHARPNESS * (some @ others.T - 1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@functools.cache
def _classifier() -> dict[str, np.ndarray]:
    arrays = {k: x.astype(np.float32) for k, x in safetensors.numpy.load_file(CLASSIFIER).items()}
    return arrays | {"examples": _unit(arrays["examples"])}


@functools.cache
def _phrases() -> dict[str, str]:
    rows = (line.split("\t") for line in PHRASES.read_text("utf-8").splitlines())
    return {phrase_key(text): label for label, text in rows}


_encoder = functools.lru_cache(1)(SentenceEncoder)
