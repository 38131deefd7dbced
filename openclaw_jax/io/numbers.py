"""Numbers as people write them, with a decimal point or comma and any digit grouping."""

import math
import re
from collections.abc import Sequence

_USUAL_RATIO = 10  # how far apart the numbers in one column plausibly are
_GROUPING = re.compile(r"(?<=\d)[\s'’_](?=\d{3}\b)")
_SIGNS = str.maketrans("−－．，", "--.,")


class StoredNumber(str):
    """The text of a number that a workbook stores as one, so its point is a decimal point."""

    __slots__ = ()


def read_numbers(cells: Sequence[str], delimiter: str, decimal: str | None) -> list[float] | None:
    """A column's numbers, with NaN for each cell that holds none; None if they are ambiguous.

    >>> read_numbers(["950", "1.250", "n/a"], ";", None), read_numbers(["1.250"], ";", None)
    ([950.0, 1250.0, nan], None)
    """
    texts = [
        _GROUPING.sub("", cell if cell.isascii() else cell.translate(_SIGNS)) for cell in cells
    ]
    if decimal is None:
        # Stored numbers tell how large the typed ones are likely to be, but not how they are typed.
        evidence = [
            f"{min(abs(float(cell)), 999):.0f}" if type(cell) is StoredNumber else text
            for cell, text in zip(cells, texts, strict=True)
        ]
        if (decimal := _decimal_mark(evidence, delimiter)) is None:
            return None
    group = "," if decimal == "." else "."
    pattern = re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?"
    )

    def number(cell: str, text: str) -> float:
        if type(cell) is StoredNumber:
            return float(cell)
        try:
            value = float(text.replace(group, "").replace(decimal, "."))
        except ValueError:
            return math.nan
        return value if math.isfinite(value) and pattern.fullmatch(text) else math.nan

    return list(map(number, cells, texts))


def _decimal_mark(texts: Sequence[str], delimiter: str) -> str | None:
    """A column's decimal mark, "." or ","; the other groups thousands. None if unclear."""
    marked = [
        x for x in texts if ("." in x or "," in x) and re.fullmatch(r"[-+.,eE]*\d[-+.,eE\d]*", x)
    ]
    votes = {".": 0, ",": 0}
    for text in marked:
        last = max(".,", key=text.rfind)
        if text.count(last) > 1:
            votes["," if last == "." else "."] += 1
        elif not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
            votes[last] += 1
    if any(votes.values()) or not marked:
        return max(votes, key=votes.__getitem__)
    # Every mark has three digits after it, as in 1,250. The rest of the column must tell.
    mark, other = (".", ",") if "." in marked[0] else (",", ".")
    if any(re.fullmatch(r"[-+]?\d{4,}", text) for text in texts):
        return mark  # thousands are not grouped here
    if len(marked) == len(texts):
        if mark == "," == delimiter:
            return other
        return mark if all(text.endswith("000") for text in marked) else None
    # Beside 950, 1,250 must group thousands. Beside 80, 83,333 could be read either way.
    plain = max((int(text) for text in texts if text.isdecimal()), default=0)
    whole = [abs(int(re.sub("[.,]", "", text))) for text in marked]
    fits = min(whole) <= _USUAL_RATIO * plain and max(whole) / 1000 < plain / _USUAL_RATIO
    return other if fits and (delimiter != "," or mark == ",") else None
