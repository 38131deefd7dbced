"""Whether two standing preferences say the same, or cannot both hold.

Only plain cases are recognised: the same words, the same words with a negation, or the same words
about another of some tools that exclude each other. For the rest, the assistant names the id.
"""

import functools
import re

_RIVALS = (
    "npm pnpm yarn bun",
    "pip uv poetry pipenv conda pdm",
    "tabs spaces",
    "pytest unittest",
    "jest vitest mocha",
    "maven gradle",
    "docker podman",
    "rebase merge",
    "single double",
    "camelcase snake_case kebab-case",
    "brief short concise detailed long verbose",
    "english chinese german french spanish japanese 中文 英文",
)
_GROUP = {word: f"<{words}>" for words in _RIVALS for word in words.split()}
_ANY = "|".join(_GROUP)
_REJECTED = (
    rf"(?:instead of|rather than|not|never|over|而不是|不要用|不用|别用) ?(?:use )?(?:{_ANY})\b"
)
_NEGATION = r"\b(?:don['’]?t|do not|never|not|no longer|no|avoid|stop)\b|不要|不再|[别不]"
_FILLER = (
    r"\b(?:always|please|the|a|an|we|you|should|must|use(?: only)?|using|prefer|switch to"
    r"|from now on|now|i(?= (?:always |now |only )?(?:use|prefer))|only(?= use|\W*$)"
    r"|instead|actually|here|(?:in|for) this (?:repo|repository|project))\b"
    r"|总是|一律|始终|以后|现在|这里|这个项目|使用|改用|[请用要]"
)
# A number is a choice only in these phrases. Elsewhere, "port 80" and "port 443" can both hold.
_AMOUNT = r"\d+(?=[ -](?:spaces?|columns?|characters?)\b)|(?<=line length )\d+"


def is_repeated(old: str, new: str) -> bool:
    """Whether two texts differ only in letter case, punctuation and words such as "always"."""
    return _reading(old) == _reading(new)


def is_replaced(old: str, new: str) -> bool:
    """Whether the new text leaves no room for the old one.

    >>> is_replaced("use pnpm", "Use npm, not pnpm."), is_replaced("use pnpm", "never use npm")
    (True, False)
    """
    (a, a_negated), (b, b_negated) = _reading(old), _reading(new)
    return a == b or (not (a_negated or b_negated) and _topic(a) == _topic(b))


@functools.lru_cache(256)
def _reading(text: str) -> tuple[str, list[int]]:
    """The words that matter, and after how many of them each negation stands."""
    text = " ".join(text.casefold().split())
    if re.search(rf"(?a)\b(?:{_ANY})\b|[中英]文", chosen := re.sub(_REJECTED, "", text)):
        text = chosen
    parts = [
        re.findall(r"[中英]文|[\u4e00-\u9fff]|(?:[^\W\u4e00-\u9fff]|[+#=<>*]|[./-](?=\w))+", x)
        for x in re.split(_NEGATION, re.sub(_FILLER, " ", text))
    ]
    words = " ".join(word for part in parts for word in part)
    return words or text, [len(part) for part in parts[:-1]]


@functools.lru_cache(256)
def _topic(words: str) -> list[str]:
    """The words, with each choice replaced by its kind. "Before you merge" chooses nothing."""
    words = re.sub(r"\b(before|after|when|if|without) ", r"\1_", words)
    return [_GROUP.get(word, word) for word in re.sub(_AMOUNT, "<number>", words).split()]
