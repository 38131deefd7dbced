"""The attributes in a table of items: listed in one column, or spread over several."""

import collections
import re
import unicodedata

from openclaw_jax.core.errors import unknown
from openclaw_jax.io.tables import Table, heading_key
from openclaw_jax.io.text import name_key, without_controls
from openclaw_jax.recommender.data.options import BLANK, Ratings

_NO_ATTRIBUTE = (*BLANK, "(no genres listed)")
# Spreadsheets save truth values in their own language.
_SET = {"1", "true", "yes", "x", "t", "y", "✓", "✔", "wahr", "vrai", "verdadero", "vero", "waar"}
_UNSET = {"0", "false", "no", "f", "n", "falsch", "faux", "falso", "onwaar", *BLANK}
_WORD = re.compile(r"(?!\S*://)\D")  # how a value begins that is no number, date or address
_Found = list[tuple[int, str]]  # attributes, each with the index of its row


def attribute_columns(table: Table, options: Ratings) -> list[str]:
    """Which of a table's other columns hold attributes, if it has no one column that lists them.

    Unless the options name them, they are its flags if most columns are flags, and else the columns
    of words that repeat. A flag among those, such as in_stock, seldom says what somebody wants.
    """
    if named := options.attributes_column:
        by_key = {heading_key(heading): heading for heading in table.others}
        wanted = [x.strip() for x in named.split(",") if x.strip()]
        for name in (x for x in wanted if len(wanted) > 1 and heading_key(x) not in by_key):
            raise unknown(f"column of {table.path}", name, list(table.others))
        return [by_key[key] for x in wanted if (key := heading_key(x)) in by_key]
    flags = [heading for heading, cells in table.others.items() if _holds_flags(cells)]
    if len(flags) >= max(2, len(table.others) / 2):
        options.refuse(("separator",), f"{table.path} has a column for each attribute.")
        return flags
    return [x for x, cells in table.others.items() if x not in flags and _holds_kinds(cells)]


def _holds_flags(cells: list[str]) -> bool:
    values = set(map(name_key, set(cells)))
    return values <= _SET | _UNSET and bool(values.difference(BLANK))


def _holds_kinds(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in BLANK]
    values = {word for cell in set(filled) for word in cell.split("|")}
    words = [value for value in values if _WORD.match(value)]
    repeat = 2 <= len(values) <= len(filled) / 2
    return repeat and len(words) > len(values) / 2


def item_tables(listing: Table, separator: str | None) -> tuple[set[str], dict[str, Table]]:
    """The items that have attributes, and the tables about them."""
    if "attributes" in listing.cells:
        found = _listed_attributes(listing, listing.cells["attributes"], separator)
        kinds: dict[str, str] = {}
    else:
        found, kinds = _from_columns(listing, separator)
    spellings = collections.Counter(word for _, word in found)
    keys = {word: name_key(word) for word in spellings}
    names = {keys[word]: without_controls(word) for word, _ in reversed(spellings.most_common())}
    names = {key: name for key, name in names.items() if key not in _NO_ATTRIBUTE}
    found = [(index, keys[word]) for index, word in found if keys[word] in names]
    owners = [listing.cells["item"][index] for index, _ in found]

    def table(rows: list[int], **columns: list[str]) -> Table:
        return Table(listing.path, listing.delimiter, rows, columns)

    items, rows = set(owners), [listing.rows[index] for index, _ in found]
    return items, {
        "items": listing.only([item in items for item in listing.cells["item"]]),
        "item_attributes": table(rows, item=owners, attribute=[key for _, key in found]),
        "attribute_types": table(
            rows[: len(names)],
            attribute=[*names],
            name=[*names.values()],
            type=[kinds.get(key, "") for key in names],
        ),
    }


def _from_columns(listing: Table, separator: str | None) -> tuple[_Found, dict[str, str]]:
    """The attributes in several columns, and the column of each that is one of its values."""
    found, kinds = _Found(), {}
    for heading, cells in listing.others.items():
        if _holds_flags(cells):
            marks = {cell for cell in set(cells) if name_key(cell) in _SET}
            found += [(index, heading) for index, cell in enumerate(cells) if cell in marks]
            continue
        for index, word in _listed_attributes(listing, cells, separator):
            if name_key(word) not in _NO_ATTRIBUTE:
                found.append((index, name := f"{heading}: {word}"))
                kinds[name_key(name)] = heading
    return found, kinds


def _listed_attributes(listing: Table, cells: list[str], separator: str | None) -> _Found:
    """Each attribute in one column's cells."""
    plain = [unicodedata.normalize("NFKC", cell) * (cell.lower() not in BLANK) for cell in cells]
    counts = {mark: sum(mark in cell for cell in plain) for mark in "|,;/、"}
    if separator is None and (mark := max(counts, key=counts.__getitem__)) != "|":
        index = next(index for index, cell in enumerate(plain) if mark in cell)
        raise listing.error(
            index,
            f"{cells[index][:60]!r} may be one attribute or several. Give --separator '{mark}' to "
            "split such cells, or --separator '|' to keep them whole.",
        )
    filled = ((index, cell) for index, cell in enumerate(cells) if plain[index])
    return [(index, word) for index, cell in filled for word in _words(cell, separator or "|")]


def _words(cell: str, separator: str) -> list[str]:
    """The attributes in a cell, which may be on lines of their own, or a list in Python or JSON.

    >>> _words("['Sci-Fi', \'Horror\']", ","), _words("'90s ｜ Lego™.", "|")
    (['Sci-Fi', 'Horror'], ["'90s", 'Lego™'])
    """
    cell, narrow = cell.removesuffix("."), unicodedata.normalize("NFKC", separator)
    wide = "".join(chr(ord(x) + 0xFEE0) if "!" <= x <= "~" else x for x in narrow)
    between = "|".join(map(re.escape, (separator, narrow, wide, "\n")))
    if cell.startswith("[") and cell.endswith("]"):
        return [word.strip(" '\"") for word in re.split(between, cell[1:-1])]
    return [word.strip() for word in re.split(between, cell)]
