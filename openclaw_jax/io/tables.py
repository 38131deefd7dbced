"""The one reader of users' tables: delimited text and workbooks, as people save them."""

import dataclasses
import io
import itertools
import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io import delimited
from openclaw_jax.io.files import PathLike, decode_text, from_spreadsheet_text, read_bytes
from openclaw_jax.io.headings import Finder, MissingColumns, WantedColumns, heading_key
from openclaw_jax.io.numbers import StoredNumber, read_numbers
from openclaw_jax.io.text import name_key, visible
from openclaw_jax.io.totals import summary_rows
from openclaw_jax.io.workbooks import Sheet, is_workbook, read_sheets

__all__ = ["Headerless", "MissingColumns", "Table", "as_option", "heading_key", "read_table"]

_HEADER_WITHIN = 100  # lines; titles and notes may come first
_SUMMARY = re.compile(r"\b(total|sum|average|mean|source)\b", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #REF! starts none
_MARKDOWN = re.compile(r"```\w*|(:?-{3,}:?)+")
Advice = Callable[[str, str], str]


def as_option(name: str, value: str) -> str:
    """How a user gives one of `read_table`'s options a value, for a message.

    >>> as_option("sheet", "May 2024")
    "--sheet 'May 2024' (in Python, sheet='May 2024')"
    """
    return f"--{name.replace('_', '-')} {shlex.quote(value)} (in Python, {name}={value!r})"


@dataclasses.dataclass(frozen=True)
class Table:
    """The wanted columns of a file, as stripped text."""

    path: PathLike
    delimiter: str  # empty for a workbook
    rows: list[int]  # where each record is, as an editor or a spreadsheet numbers it
    cells: dict[str, list[str]]
    headings: dict[str, str] = dataclasses.field(default_factory=dict)  # as written, with units
    unused: tuple[str, ...] = ()  # the other headings
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # from a row below the header
    others: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # if asked for
    notes: tuple[str, ...] = ()  # what was left out, in sentences for the user
    sheet: str | None = None  # if the workbook has several
    decimal: str | None = None
    advice: Advice = as_option
    files: list[Path] = dataclasses.field(default_factory=list)  # each record's, if it joins some

    def error(self, index: int, problem: str) -> InputError:
        """The error for the record at `index`."""
        path = self.files[index] if self.files else self.path
        return InputError(f"{_place(path, self.sheet, self.rows[index])}: {problem}")

    def row_number(self, index: int) -> str:
        """The number of a record's row, and the name of its file if the table joins several."""
        return (
            f"{self.rows[index]} of {self.files[index].name}"
            if self.files
            else str(self.rows[index])
        )

    def only(self, kept: Sequence[bool]) -> "Table":
        """The table with some of its records."""
        cells, others = (
            {name: list(itertools.compress(column, kept)) for name, column in columns.items()}
            for columns in (self.cells, self.others)
        )
        rows, files = (list[Any](itertools.compress(x, kept)) for x in (self.rows, self.files))
        return dataclasses.replace(self, rows=rows, cells=cells, others=others, files=files)

    def without_totals(self, keys: Collection[str]) -> "Table":
        """The table without totals, averages and footnotes, wherever they stand, and with a note.

        `keys` are the columns that say what a record is about, so that every record fills them.
        """
        return self._without(summary_rows(self.cells, keys, self.delimiter))

    def without_trimmings(self, names: Collection[str] = ()) -> "Table":
        """For a table of figures: without a row of units at its top, or any words at its foot.

        `names` are columns of free text, whose words say nothing about a row's kind.
        """
        figures = [column for name, column in self.cells.items() if name not in names]

        def is_trimming(index: int) -> bool:
            record = " ".join(column[index] for column in figures)
            return not re.search(r"\d", record) or bool(_SUMMARY.search(record))

        end = len(self.rows)
        while end > 1 and is_trimming(end - 1):
            end -= 1
        table = self._without(range(end, len(self.rows)))
        if end < 2 or not is_trimming(0):
            return table
        units = {name: column[0] for name, column in self.cells.items()}
        return dataclasses.replace(table.only([False, *[True] * (end - 1)]), units=units)

    def _without(self, indices: Sequence[int]) -> "Table":
        if not indices:
            return self
        first, gone = indices[0], set(indices)
        shown = ", ".join(column[first] for column in self.cells.values() if column[first])[:60]
        more = f", and {len(gone) - 1:,} more like it" if len(gone) > 1 else ""
        row = f"row {self.rows[first]} of {self.path}"
        note = f"Left out {row} ({shown!r}) as a total or a note{more}."
        table = self.only([index not in gone for index in range(len(self.rows))])
        return dataclasses.replace(table, notes=(*self.notes, note))

    def numbers(self, column: str) -> list[float]:
        """A column of finite numbers, with a decimal point or comma and any digit grouping."""
        numbers = self.numbers_or_nan(column)
        for index, number in enumerate(numbers):
            if math.isnan(number):
                raise self.no_number(index, column)
        return numbers

    def no_number(self, index: int, column: str) -> InputError:
        """The error for a cell that should hold a number."""
        text = self.cells[column][index]
        found = repr(text[:40]) if text else "empty"
        return self.error(index, f"{column} is {found}. It must be a number, such as 1250.")

    def numbers_or_nan(self, column: str) -> list[float]:
        """Like `numbers`, with NaN for each cell that holds none."""
        cells = self.cells[column]
        if (numbers := read_numbers(cells, self.delimiter, self.decimal)) is not None:
            return numbers
        typed = (n for n, cell in enumerate(cells) if type(cell) is not StoredNumber)
        index = next((n for n in typed if re.search(r"\d[.,．，]\d", cells[n])), 0)
        text = cells[index]
        mark, other = (".", ",") if "." in text else (",", ".")
        raise self.error(
            index,
            f"{column} {text!r} is ambiguous. If it has decimals, give "
            f"{self.advice('decimal', mark)}. If it is {text.replace(mark, '')}, the decimal "
            f"mark to give is {other!r}.",
        )


class Headerless(NamedTuple):
    """A known layout whose files have no header."""

    record: re.Pattern[str]  # matches the start of a record, and has a group `delimiter`
    header: str  # the header to assume for the first columns, with commas


class _Body(NamedTuple):
    """A header, and the records below it with their rows' numbers."""

    header: Sequence[str]
    positions: dict[str, int]
    records: Iterable[tuple[int, list[str]]]
    row: int = 0  # of the header; 0 if the file has none
    delimiter: str = ""
    sheet: str | None = None


def read_table(
    path: PathLike,
    columns: Mapping[str, Sequence[str]],
    *,
    optional: Collection[str] = (),
    limit_mb: int,
    may_be_empty: bool = False,
    any_text: bool = False,
    verbatim: bool = False,
    keep_others: bool = False,
    find: Finder | None = None,
    headerless: Headerless | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: str | Sequence[str] | None = None,
    decimal: str | None = None,
    advice: Advice = as_option,
) -> Table:
    """Read some columns of a workbook, or of text that is split by `,` `;` `|` `::` or tabs.

    Lines above the header, empty rows, comment lines and repeats of the header are passed over.
    Cells come as `text.visible` makes them. Raises `MissingColumns` if no header is found.

    Args:
        path: The file. Its content decides how it is read, and it may be packed with gzip.
        columns: For each column, the headings that it may have, best first. Letter case,
            spaces, punctuation and a unit in brackets do not count.
        optional: The columns that may be absent.
        limit_mb: The largest file to accept, once unpacked.
        may_be_empty: Whether a header without rows is fine.
        any_text: Whether a cell may start with #, so that a full row is never a comment.
        verbatim: Keep invisible characters, as stored ids need.
        keep_others: Put the columns that were not asked for into `others`, by their headings.
        find: Gives the columns' positions among some headings, in place of matching `columns`.
            It may add columns.
        headerless: A layout to try if the file has no header.
        encoding: The user's option for text whose encoding is not recognised.
        sheet: The user's option for a workbook in which several sheets have the columns.
        header: The user's option for a file without a header: the headings of its first columns,
            in a list or with commas between them. An empty one skips a column.
        decimal: The user's option for numbers such as 1,250: the decimal mark, "." or ",".
        advice: Says in a message how the user gives one of those four options a value.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, (".", ","))
    content, wanted = read_bytes(path, limit_mb=limit_mb), WantedColumns(columns, optional, find)
    names = header.split(",") if isinstance(header, str) else header
    names = names and [visible(name).strip() for name in names]
    if is_workbook(content):
        sheets = read_sheets(content, path, limit_mb)
        body = _in_workbook(path, sheets, wanted, sheet, names, headerless, advice)
    elif sheet is not None:
        raise InputError(f"{path} is no workbook, so it has no sheet {sheet!r}. Leave that out.")
    else:
        how = f", or name its encoding, as in {advice('encoding', 'cp1250')}"
        text = decode_text(content, path, encoding, advice=how)
        text = unicodedata.normalize("NFC", text) if verbatim else visible(text)
        body = _in_text(path, text, wanted, names, headerless)
    if body is None:
        example = advice("header", ",".join(wanted.required))
        raise wanted.not_found(path, f"If it has no header, name its columns in order: {example}.")
    table = _collected(path, body, any_text=any_text, keep_others=keep_others)
    if not table.rows and not may_be_empty:
        raise InputError(
            f"{path} has a header in row {body.row}, but no rows below it."
            if body.row
            else f"{path} has no row with the {len(body.header)} columns that were named."
        )
    return dataclasses.replace(table, decimal=decimal, advice=advice)


def _collected(path: PathLike, body: _Body, *, any_text: bool, keep_others: bool) -> Table:
    header, positions, width = list(body.header), body.positions, len(body.header)
    unused = [(text, at) for at, text in enumerate(header) if text and at not in positions.values()]
    table = Table(
        path,
        body.delimiter,
        [],
        {name: [] for name in positions},
        {name: header[at] for name, at in positions.items()},
        tuple(text for text, _ in unused),
        others={text: [] for text, _ in unused if keep_others},
        sheet=body.sheet,
    )
    filled = [(table.cells[name], at) for name, at in positions.items()]
    filled += [(table.others[text], at) for text, at in dict(unused).items() if keep_others]
    for row, record in body.records:
        if not any(record) or record == header:
            continue
        first = record[0] or record[1]
        if record[0][:1] == "#" and _COMMENT.match(first):
            if not (any_text and len(record) >= width and sum(map(bool, record)) > 1):
                continue
        elif first[:1] in "`:-" and _MARKDOWN.fullmatch("".join(record)):
            continue
        if body.row and any(record[width:]):
            raise InputError(
                f"{path}, row {row}: it has {len(record)} cells under {width} headings. "
                f"Put quotes round any cell that holds {body.delimiter!r}."
            )
        if not (body.row or table.rows) and _is_title(record, header):
            continue
        table.rows.append(row)
        for column, at in filled:
            column.append(from_spreadsheet_text(record[at]) if at < len(record) else "")
    return table


def _is_title(record: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row at the top of a file that is said to have no header is a title, or is one."""
    same = (heading_key(a) == heading_key(b) for a, b in zip(record, header, strict=False) if b)
    return all(same) or sum(map(bool, record)) < min(2, len(header))


def _in_text(
    path: PathLike,
    text: str,
    wanted: WantedColumns,
    names: Sequence[str] | None,
    headerless: Headerless | None,
) -> _Body | None:
    lines = list(io.StringIO(text))
    if names:
        sample = [line for line in lines[:_HEADER_WITHIN] if line.strip()]
        first, delimiter = 0, delimited.likely_delimiter(sample, len(names))
    else:
        top = range(min(len(lines), _HEADER_WITHIN))
        for at, delimiter in itertools.product(top, delimited.DELIMITERS):
            cells, count = delimited.header_at(lines, at, delimiter)
            if (positions := wanted.find(cells, _place(path, None, at + 1))) is not None:
                records = delimited.records(path, lines, at + count, delimiter, len(cells))
                return _Body(cells, positions, records, at + 1, delimiter)
        if not (headerless and (start := headerless.record.search(text, 0, 10_000))):
            return None
        names, delimiter = headerless.header.split(","), start["delimiter"]
        first = text.count("\n", 0, start.start())
    records = delimited.records(path, lines, first, delimiter, len(names))
    return _Body(names, _named(path, wanted, names), records, 0, delimiter)


def _named(path: PathLike, wanted: WantedColumns, names: Sequence[str]) -> dict[str, int]:
    afresh = dataclasses.replace(wanted)  # which forgets the rows that it has seen
    if (positions := afresh.find(names, f"{path}, with the header that it was given")) is None:
        raise afresh.not_found(path, "")
    return positions


def _in_workbook(
    path: PathLike,
    sheets: Sequence[Sheet],
    wanted: WantedColumns,
    chosen: str | None,
    names: Sequence[str] | None,
    headerless: Headerless | None,
    advice: Advice,
) -> _Body | None:
    """The one sheet that has the wanted columns. Hidden sheets count only if they are named."""
    candidates = [sheet for sheet in sheets if not sheet.hidden]
    if chosen is not None:
        candidates = [sheet for sheet in sheets if name_key(sheet.name) == name_key(str(chosen))]
        if not candidates:
            raise InputError(f"{path}: {unknown('sheet', chosen, [x.name for x in sheets])}")
    found: list[tuple[_Body, bool]] = []
    for sheet in candidates:
        label = sheet.name if len(sheets) > 1 else None
        if body := _in_sheet(path, label, sheet.rows, wanted, names, headerless):
            found.append((body, any(map(any, sheet.rows[body.row :]))))
    full = [body for body, has_rows in found if has_rows]
    if len(full) > 1:
        raise InputError(
            f"{path} has such a table in each of the sheets "
            f"{', '.join(repr(body.sheet) for body in full[:12])}. Name one, as in "
            f"{advice('sheet', str(full[0].sheet))}."
        )
    return next(iter(full or [body for body, _ in found]), None)


def _in_sheet(
    path: PathLike,
    label: str | None,
    rows: list[list[str]],
    wanted: WantedColumns,
    names: Sequence[str] | None,
    headerless: Headerless | None,
) -> _Body | None:
    # Columns count from the first one that holds something.
    left = next((at for at, column in enumerate(zip(*rows, strict=True)) if any(column)), 0)
    rows = [row[left:] for row in rows] if left else rows
    top, first = rows[:_HEADER_WITHIN], 0
    if not names:
        for at, cells in enumerate(top, start=1):
            if (positions := wanted.find(cells, _place(path, label, at))) is not None:
                # A remark beside the table is no part of it.
                headed = [bool(cell) for cell in cells]
                below = enumerate(rows[at:], start=at + 1)
                records = ((n, row) for n, row in below if any(itertools.compress(row, headed)))
                return _Body(cells, positions, records, at, sheet=label)
        text = "\n".join(",".join(row).replace("\n", " ") for row in top)
        if not (headerless and (start := headerless.record.search(text, 0, 10_000))):
            return None
        names, first = headerless.header.split(","), text.count("\n", 0, start.start())
    elif rows and len(rows[0]) < min(len(names), len(wanted.required)):
        return None
    return _Body(
        names, _named(path, wanted, names), enumerate(rows[first:], first + 1), sheet=label
    )


def _place(path: PathLike, sheet: str | None, row: int) -> str:
    return f"{path}, row {row}" if sheet is None else f"{path}, sheet {sheet!r}, row {row}"
