"""Tables as plain text."""

from collections.abc import Sequence
from typing import Any


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Rows in aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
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
