"""Numbers and tables as people read them, and results as JSON."""

import json
import math
import os
import re
from collections.abc import Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def format_count(count: float) -> str:
    """A count to three digits, such as 1.25M."""
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.3g}{unit}"
    return f"{count:.0f}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, whose plural ends in s.

    >>> counted(1, "fresh seed"), counted(2000, "trial")
    ('1 fresh seed', '2,000 trials')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a terminal obeys none but line ends.

    >>> print(printable("red\\x1b[31m"))
    red\\x1b[31m
    """
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Rows in aligned columns."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def format_number(value: float) -> str:
    """A score with about four significant digits, and no exponent for a large one."""
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"


def format_estimate(estimate: Sequence[Any]) -> str:
    """A value, and the ends of its interval if it has one."""
    value, low, high = (format_number(float(x)) for x in estimate)
    return value if low == "nan" else f"{value} ({low} to {high})"


def to_json(result: dict[str, Any]) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_plain(result), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
