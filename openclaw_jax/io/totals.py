"""Telling the rows that sum up a table, or comment on it, from its records."""

import functools
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence

from openclaw_jax.io.numbers import read_numbers

_WORDS = (
    r"(?:sub)?totals?|sum|average|avg|mean|count|source|notes?"
    r"|summe|gesamt\w*|ergebnis|mittelwert|quelle|totale|totaal|somme|moyenne|suma|итого|всего"
    r"|合計|総計|合计|总计"
)
_MENTION = re.compile(rf"\b(?:{_WORDS}|exported|generated|printed)\b", re.IGNORECASE)
_LABEL = re.compile(rf"(?:grand |overall )?(?:{_WORDS})(?: général| general)?[ :.]*", re.IGNORECASE)
_UNIT = re.compile(r"[-–—]?|[(\[].*[)\]]")
_FIGURE = re.compile(r"[-+\d.,\s]*")


def summary_rows(
    cells: Mapping[str, Sequence[str]], keys: Collection[str], delimiter: str
) -> list[int]:
    """The indices of totals, averages, footnotes and a row of units.

    A word alone never decides, since a band may be called Total. The row must also lack a cell that
    records have, or hold its column's sum, mean or count. Every record fills the columns `keys`.

    >>> summary_rows({"item": ["a", "Total", "Total"], "n": ["2", "3", "5"]}, ["item"], ",")
    [2]
    """
    height = len(next(iter(cells.values())))
    has_units = height > 1 and all(_UNIT.fullmatch(cells[name][0]) for name in keys)
    has_units = has_units and not any(re.search(r"\d", column[0]) for column in cells.values())
    suspects = {0} if has_units else set()
    for name, column in cells.items():
        marks = {x for x in set(column) if _LABEL.fullmatch(x) or (name in keys and not x)}
        if marks:
            suspects.update(itertools.compress(itertools.count(), map(marks.__contains__, column)))

    @functools.cache
    def numbers(name: str) -> list[float]:
        return read_numbers(cells[name], delimiter, None) or [math.nan] * height

    @functools.cache
    def is_always_filled(name: str) -> bool:
        return all(cell or index in suspects for index, cell in enumerate(cells[name]))

    def sums_up(name: str, index: int) -> bool:
        above = [number for number in numbers(name)[:index] if not math.isnan(number)]
        value, total = numbers(name)[index], math.fsum(above)
        is_mean = bool(above) and value % 1 > 0 and abs(value - total / len(above)) < 0.051
        return index > 1 and (
            math.isclose(value, total) or is_mean or (value == index and not above)
        )

    def is_summary(index: int) -> bool:
        row = {name: column[index] for name, column in cells.items()}
        words = [cell for cell in row.values() if not _FIGURE.fullmatch(cell)]
        lacking = [name for name in keys if not row[name]]
        if lacking and any(map(_MENTION.search, words)):
            return True
        if has_units and index == 0:
            return True
        labelled = len(words) == 1 and any(_LABEL.fullmatch(row[name]) for name in keys)
        if labelled and any(not cell and is_always_filled(name) for name, cell in row.items()):
            return True
        return (
            (labelled or (len(lacking) == len(keys) and not words))
            and index >= height - 3
            and any(sums_up(name, index) for name in row)
        )

    return sorted(filter(is_summary, suspects))
