"""One spelling for each id, in all tables."""

import collections
import dataclasses
import decimal
import re
from collections.abc import Collection, Mapping

from openclaw_jax.io.tables import Table
from openclaw_jax.io.text import name_key, without_controls

# For each kind of id: the columns that hold it, and the tables that may list all of them.
_KINDS = {
    "user": (("user", "friend"), ()),
    "item": (("item", "item_a", "item_b"), ("items", "item_attributes")),
    "attribute": (("attribute",), ("attribute_types",)),
    "type": (("type",), ()),
}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(REF|VALUE|NUM|NULL|DIV/0)!|NAME\?)")
_EXPONENT = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d\d)")
_LONG_NUMBER = 11  # from this exponent on, spreadsheets save only the first digits of a number


def respelled(tables: Mapping[str, Table]) -> tuple[dict[str, Table], list[str]]:
    """The tables with each id in its listed or else its commonest spelling, and any notes.

    Spellings are compared by `name_key`. Letter case counts only among users, and where a table
    lists two ids that differ in nothing else, since generated ids often do.
    """
    cells, notes = {name: dict(table.cells) for name, table in tables.items()}, []
    for kind, (columns, listings) in _KINDS.items():
        places = [(name, column) for name in cells for column in columns if column in cells[name]]
        uses: collections.Counter[str] = collections.Counter()
        for name, column in places:
            uses.update(cells[name][column])
        for text in uses:
            if problem := _problem(text):
                name, column = next((n, c) for n, c in places if text in cells[n][c])
                raise tables[name].error(cells[name][column].index(text), f"{column} is {problem}")
        listed = next((set(cells[name][kind]) for name in listings if name in cells), set())
        twins = _case_twins(uses if kind == "user" else listed)
        if twins and kind == "user":
            notes.append(f"The users {twins} count as two, since they differ in letter case.")
        chosen, spelling = dict[str, str](), {}
        for text in sorted(uses, key=lambda text: (text not in listed, -uses[text], text)):
            key = name_key(_in_full(text), keep_case=bool(twins))
            if kind in ("attribute", "type") and text not in listed and key not in chosen:
                key = key.removesuffix(".") or key
            spelling[text] = chosen.setdefault(
                key, key if key.isdecimal() else without_controls(text)
            )
        for text, twin in _padded_twins(spelling.keys() - listed, listed).items():
            spelling[text] = spelling[twin]
        for name, column in places:
            cells[name][column] = list(map(spelling.__getitem__, cells[name][column]))
    for own in cells.values():
        if "name" in own:
            own["name"] = list(map(without_controls, own["name"]))
    return {name: dataclasses.replace(x, cells=cells[name]) for name, x in tables.items()}, notes


def _padded_twins(unlisted: Collection[str], listed: Collection[str]) -> dict[str, str]:
    """The one listed id that each of these is but for leading zeros, which spreadsheets drop."""
    by_number = collections.defaultdict(list)
    for text in filter(str.isdecimal, listed if unlisted else ()):
        by_number[text.lstrip("0")].append(text)
    found = {text: by_number.get(text.lstrip("0"), []) for text in filter(str.isdecimal, unlisted)}
    return {text: twins[0] for text, twins in found.items() if len(twins) == 1}


def _problem(text: str) -> str:
    """What a spreadsheet has done to an id, if it has destroyed it."""
    if _SPREADSHEET_ERROR.fullmatch(text):
        return f"{text}. Mend or remove the row."
    number = _EXPONENT.fullmatch(text)
    if number and int(number[2]) >= max(_LONG_NUMBER, len(number[1] or "") + 1):
        return (
            f"{text}, a long number that has lost digits. Save the column as text, from its source."
        )
    return ""


def _in_full(text: str) -> str:
    """A whole number without its exponent.

    >>> _in_full("1.200000e+01"), _in_full("1.25e+01"), _in_full("2e5")
    ('12', '1.25e+01', '2e5')
    """
    if not _EXPONENT.fullmatch(text):
        return text
    number = decimal.Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def _case_twins(ids: Collection[str]) -> str:
    """In words, two ids that differ only in letter case, if there are any."""
    seen: dict[str, str] = {}
    for text in sorted({name_key(text, keep_case=True) for text in ids}):
        if (other := seen.setdefault(text.casefold(), text)) != text:
            return f"{other!r} and {text!r}"
    return ""
