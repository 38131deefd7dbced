"""Users' text without the characters that nobody sees, and names as people compare them."""

import re
import unicodedata

# Terminal colour codes, and all control characters but the tab and the line feed.
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BREAKS = re.compile(r" *[\t\n\r\x0b\x0c\x85\u2028\u2029]+ *")
_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f]")
_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# Joiners belong to the spelling of emoji, and of scripts such as Persian and Malayalam.
_IDLE_JOINERS = re.compile("[\u200c\u200d](?<![\u0600-\U0010ffff].)")
_TYPED = str.maketrans("‘’“”‐‑‒–—−", "''\"\"------", "\u200c\u200d\ufe0e\ufe0f")


def visible(text: str) -> str:
    r"""Text as it looks: composed (NFC), with plain spaces, and without invisible characters.

    >>> visible("Elm\u00a0St\u200b"), visible("Cafe\u0301") == "Café"
    ('Elm St', True)
    """
    text = _CONTROLS.sub("", text)
    if text.isascii():
        return text
    text = _IDLE_JOINERS.sub("", _INVISIBLE.sub("", _SPACES.sub(" ", text)))
    return unicodedata.normalize("NFC", text)


def without_controls(text: str) -> str:
    r"""Text on one line, without control characters or terminal colour codes.

    >>> without_controls("\x1b[31mred\x1b[0m\nwine\n")
    'red wine'
    """
    if text.isprintable():
        return text
    return " ".join(filter(None, (_CONTROLS.sub("", part) for part in _BREAKS.split(text))))


def name_key(name: str, *, keep_case: bool = False) -> str:
    """What the spellings of one name have in common, for comparing them.

    Spacing, letter case, full-width letters, and curly quotes or dashes do not count. Neither does
    the `.0` that a whole number gains when it passes through a column of floats.

    >>> name_key("St  John’s") == name_key("st john's"), name_key("12.0"), name_key("007")
    (True, '12', '007')
    """
    name = " ".join(unicodedata.normalize("NFKC", visible(name)).translate(_TYPED).split())
    name = name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name
    return name if keep_case else name.casefold()
