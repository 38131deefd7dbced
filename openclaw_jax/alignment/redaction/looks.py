"""What a value looks like: a password that someone made up, a token, or something harmless."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

Span = tuple[int, int]

_QUOTED = (
    r""""(?:\\.|[^"\n\\]){1,500}"|'[^'\n]{1,500}'|`[^`\n]{1,500}`|[“‘「][^”’」\n]{1,500}[”’」]"""
)
# A value is quoted, or ends at a space or where Chinese text begins.
VALUE = rf"(?P<value>{_QUOTED}|[^\s\u3000-\u9fff\uff00-\uffef]{{1,2000}}+)"
# What points to a secret without being one: a variable, a call, a placeholder or a type.
REFERENCE = (
    r"\$[{(].*|(?-i:\$[A-Z_]+)|%\w+%|\{\{.*|\{\w*\}?|<[\w -]*>?|\[secret\].*|[*.…=]*|xxx+"
    r"|(?:os|process|env|self|this|settings|config|secrets|args|req|request|user)\.[a-z_].*"
    r"|[a-z_.]+[(\[](?:[\"'].*|[a-z_.]*[)\]]?)|true|false|none|null|nil|undefined|str|string|int"
    r"|bool|yes|no|token|include|same-origin|[a-z_]+(?:\.[a-z_]+)+\(.*"
)
# What has digits or signs and is still no password: a file, a version, a standard, an amount.
TECHNICAL = (
    r"[a-z_.~-]*/[a-z_./-]*\d?[a-z_./-]*|\w+://.*|.*\]\(.*|[a-z_]+(?:\.[a-z_]+){2,}"
    r"|[\w./-]*\.(?:py|[jt]sx?|go|rs|rb|java|kt|php|c|h|cs|cpp|sh|sql|md|txt|json|ya?ml|toml|env"
    r"|ini|cfg|conf|xml|html|css|vue|pem|key|pub|log|com|org|net|io)(?::\d+)*|\w+[=>]=[\d.]+"
    r"|[\w.+-]+@[\w-]+\.[a-z.]+|v?\d+(?:[.:-]\d+)+|#\d+|(?-i:[A-Z]{2,8}-\d+)|[a-z_-]+[_-]v\d"
    r"|\d{1,4}-?(?:[a-z]{1,2}|(?:bit|byte|char|character|digit|min|minute|sec|second|hour|day)s?)"
    r"|--?[a-z].*|(?:sha|md|aes|rsa|[hrep]s|ed|x|utf|base|oauth|argon|pbkdf|pkcs|tls|https?|ipv"
    r"|u?int|float|python|node|uuid|rfc|iso|varchar|auth|fido|chacha)[v(#-]?\d+[a-z]{0,2}(?:-\w+)*"
    r"|(?:(?:ctrl|cmd|alt|shift)\+)+\w+"
)
_WORD = r"[A-Z]?(?=.*[aeiouy])[a-z]{2,10}|By|Id|Or|To|Of|In|On|As|Is|At"
_CHECKSUM = r"sha\d|md5|commit|hash|checksum|digest|revision|trace|\bid\b"


class Value(NamedTuple):
    """A value without its quotes or the sentence's punctuation, and where it stands."""

    text: str
    start: int
    is_quoted: bool

    @property
    def span(self) -> Span:
        """Its start and its end."""
        return self.start, self.start + len(self.text)

    @property
    def is_made_up(self) -> bool:
        """Whether it looks more like a password than like language or code."""
        if len(self.text) < 5 or is_a(TECHNICAL, self.text) or is_a(REFERENCE, self.text):
            return False
        return bool(re.search(r"\d|[!@#$%^&*+~].|\w[@#$%^&*]", self.text)) or _is_random(self.text)


@functools.cache
def rule(pattern: str) -> re.Pattern[str]:
    """A pattern for any letter case. In ASCII mode, a word also ends where Chinese text begins."""
    return re.compile(pattern, re.IGNORECASE | re.ASCII)


def is_a(kind: str, word: str) -> bool:
    """Whether the whole word matches a pattern."""
    return bool(rule(kind).fullmatch(word))


def value_of(match: re.Match[str]) -> Value:
    """The group `value` of a match."""
    text, start = match["value"], match.start("value")
    if is_a(_QUOTED, text):
        return Value(text[1:-1], start + 1, True)
    if text[0] in "\"'`" and match.string.find(text[0], start + 1) < 0 and text[1:2].isalnum():
        return Value(match.string[start + 1 :], start + 1, True)  # the text was cut short
    return Value(text.rstrip(".,;:?)}\"'`"), start, False)


def spans(text: str) -> Iterator[Span]:
    """The long words that are secrets by their look. Commits, checksums and UUIDs are not."""
    for match in rule(r"(?:\d{8,10}:)?[\w+/.-]{20,}={0,2}").finditer(text):
        word, start = match[0].rstrip("."), match.start()
        if rule(_CHECKSUM).search(text[max(0, start - 20) : start + 7]) and (
            is_a(r"[0-9a-f]+|sha\d+-.*", word)
        ):
            continue
        # In a path or an address, only the random part is hidden. Base64 has slashes of its own.
        is_base64 = is_a(r"[a-z0-9+][a-z0-9+/]{38,}=*", word)
        is_whole = is_base64 and not re.search(r"\b[a-z]{4,}/", word)
        for part in re.finditer(r".+" if is_whole else r"[^/]{20,}", word):
            # A key of AWS has 40 characters, and far more capitals than a path.
            is_key = is_whole and len(word) == 40 and 12 <= sum(map(str.isupper, word)) <= 28
            if is_key or _is_token(part[0]):
                yield start + part.start(), start + part.end()


def _is_token(word: str) -> bool:
    if is_a(r"[0-9a-f]+", word):
        return len(word) >= 32 and len(word) != 40 and not word.isdigit()
    if re.fullmatch(r"[\w.-]+\.[a-z]{1,4}", word):  # a file's name
        return False
    may_be_one = re.search(r"\d", word) and re.search(r"[A-Za-z0-9]{20}", word)
    return _is_random(word) or bool(may_be_one and any(x.search(word) for x in _vendors()))


def _is_random(word: str) -> bool:
    """Whether a word has a long stretch that does not split into the words of an identifier."""
    for stretch in re.findall(r"[A-Za-z0-9+]{16,}", word):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", stretch)
        words = [x for x in pieces if re.fullmatch(_WORD, x)]
        is_choppy = len(pieces) >= 7 and len(stretch) < 3.5 * len(pieces)
        if is_choppy and len("".join(words)) < 0.6 * len(stretch):
            return True
    return False


@functools.cache
def _vendors() -> list[re.Pattern[str]]:
    """The patterns of detect-secrets, which takes 0.1 s to load. Its online checks are not used."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: dict[str, Any] = get_mapping_from_secret_type_to_class()
    return [pattern for x in detectors.values() for pattern in getattr(x, "denylist", ())]
