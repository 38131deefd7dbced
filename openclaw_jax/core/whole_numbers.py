"""Whole numbers as people type them."""

import contextlib
import re


def read_whole_number(word: str) -> int:
    """Read 100000, 100_000, 100,000, 1e5 or 100k. Nothing is rounded."""
    text = word.replace("_", "")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    with contextlib.suppress(ValueError):
        return int(text)
    power = {"k": 3, "m": 6, "g": 9}.get(text[-1:].lower())
    number = float(f"{text[:-1]}e{power}" if power else text)
    if not number.is_integer():
        raise ValueError(word)
    return int(number)
