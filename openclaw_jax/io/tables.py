"""The one reader of users' tables: delimited text, as people and spreadsheets save it."""

import csv
import dataclasses
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike, decode_text, from_spreadsheet_text, read_bytes

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100  # lines; titles and notes may come first
_SUMMARY = re.compile(r"\b(total|sum|average|mean|source)\b", re.IGNORECASE)
_QUOTED = re.compile(r'"([^"]|"")*"')
_USUAL_RATIO = 10  # how far apart the numbers in one column plausibly are
_GROUPING = re.compile(r"(?<=\d)[\s'’_](?=\d{3}\b)")


@dataclasses.dataclass(frozen=True)
class Table:
    """The wanted columns of a file, as stripped text."""

    path: PathLike
    delimiter: str
    rows: list[int]  # where each record is, as an editor or a spreadsheet numbers it
    cells: dict[str, list[str]]
    headings: dict[str, str] = dataclasses.field(default_factory=dict)  # as written, with units
    unused: tuple[str, ...] = ()  # the other headings
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # from a row below the header

    def error(self, index: int, problem: str) -> InputError:
        """The error for the record at `index`."""
        return InputError(f"{self.path}, row {self.rows[index]}: {problem}")

    def only(self, kept: Sequence[bool]) -> "Table":
        """The table with some of its records."""
        cells = {name: list(itertools.compress(x, kept)) for name, x in self.cells.items()}
        return dataclasses.replace(
            self, rows=list(itertools.compress(self.rows, kept)), cells=cells
        )

    def without_trimmings(self, names: Collection[str] = ()) -> "Table":
        """The table without any row of units at its top, or totals and notes at its foot.

        `names` are columns of free text, whose words say nothing about a row's kind.
        """
        figures = [column for name, column in self.cells.items() if name not in names]

        def is_trimming(index: int) -> bool:
            record = " ".join(column[index] for column in figures)
            return not re.search(r"\d", record) or bool(_SUMMARY.search(record))

        first, end = 0, len(self.rows)
        while end > 1 and is_trimming(end - 1):
            end -= 1
        if end > 1 and is_trimming(0):
            first = 1
        cells = {name: column[first:end] for name, column in self.cells.items()}
        units = {name: column[0] for name, column in self.cells.items()} if first else {}
        return dataclasses.replace(self, rows=self.rows[first:end], cells=cells, units=units)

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
        texts = [_GROUPING.sub("", text).replace("−", "-") for text in self.cells[column]]
        decimal = _decimal_mark(texts, self.delimiter)
        if decimal is None:
            index, text = next((i, t) for i, t in enumerate(texts) if "." in t or "," in t)
            raise self.error(
                index,
                f"{column} {text!r} is ambiguous: {re.sub('[.,]', '', text)}, or a number with "
                "decimals. Save the column without thousands separators, "
                "and with two decimals at most.",
            )
        group = "," if decimal == "." else "."
        pattern = re.compile(
            rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?"
        )
        numbers = []
        for text in texts:
            try:
                number = float(text.replace(group, "").replace(decimal, "."))
            except ValueError:
                number = math.nan
            numbers.append(
                number if math.isfinite(number) and pattern.fullmatch(text) else math.nan
            )
        return numbers


def _decimal_mark(texts: Sequence[str], delimiter: str) -> str | None:
    """A column's decimal mark, "." or ","; the other groups thousands. None if unclear."""
    marked = [text for text in texts if "." in text or "," in text]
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


class Headerless(NamedTuple):
    """A layout whose files have no header."""

    record: re.Pattern[str]  # matches the start of a record, and has a group `delimiter`
    header: str  # the header to assume for the first columns


def read_table(
    path: PathLike,
    columns: Mapping[str, Sequence[str]],
    *,
    optional: Collection[str] = (),
    limit_mb: int,
    may_be_empty: bool = False,
    any_text: bool = False,
    encoding: str | None = None,
    headerless: Headerless | None = None,
) -> Table:
    """Read some columns of a file whose cells are split by commas, semicolons, tabs or bars.

    Lines above the header, empty rows, comment lines and repeats of the header are passed over.

    Args:
        path: The file.
        columns: For each column, the headings that it may have, best first. Letter case,
            spaces, punctuation and a unit in brackets do not count.
        optional: The columns that may be absent.
        limit_mb: The largest file to accept, once unpacked.
        may_be_empty: Whether a header without rows is fine.
        any_text: Whether a cell may start with #, so that a full row is never a comment.
        encoding: Needed only if the file is not in UTF-8, UTF-16 or Windows-1252.
        headerless: A layout to try if the file has no header.
    """
    advice = ', or name its encoding, as in encoding="cp1251" or --encoding shift_jis'
    text = decode_text(read_bytes(path, limit_mb=limit_mb), path, encoding, advice=advice)
    text = unicodedata.normalize("NFC", text)
    record_start = None
    try:
        header_row, delimiter, header, positions = _find_header(path, text, columns, optional)
    except InputError:
        if not (headerless and (record_start := headerless.record.search(text, 0, 10_000))):
            raise
        header_row, delimiter = text.count("\n", 0, record_start.start()), record_start["delimiter"]
        *_, header, positions = _find_header(path, headerless.header, columns, optional)
    table = Table(
        path,
        delimiter,
        [],
        {name: [] for name in positions},
        {name: header[at] for name, at in positions.items()},
        tuple(text for at, text in enumerate(header) if text and at not in positions.values()),
    )
    for row, record in _records(path, list(io.StringIO(text)), header_row, delimiter, len(header)):
        full = len(record) == len(header) and sum(map(bool, record)) > 1
        if (
            not any(record)
            or record == header
            or (record[0][:1] == "#" and not (any_text and full))
        ):
            continue
        if any(record[len(header) :]) and not record_start:
            raise InputError(
                f"{path}, row {row}: it has {len(record)} cells under {len(header)} headings. "
                f"Put quotes round any cell that holds {delimiter!r}."
            )
        table.rows.append(row)
        for name, position in positions.items():
            table.cells[name].append(
                from_spreadsheet_text(record[position]) if position < len(record) else ""
            )
    if not table.rows and not may_be_empty:
        raise InputError(f"{path} has a header in row {header_row}, but no rows below it.")
    return table


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(cell) else cell


def _records(
    path: PathLike, lines: list[str], first: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record from the line at index `first` on, with the number of its first row."""
    at = first
    while at < len(lines):
        if '"' not in lines[at]:
            record, count = lines[at].split(delimiter), 1
        else:
            try:
                record, count = _quoted_record(lines, at, delimiter, width)
            except csv.Error as error:
                raise InputError(
                    f"{path}, row {at + 1}: {error}. Look for a stray quotation mark."
                ) from None
        yield at + 1, [cell.strip() for cell in record]
        at += count


def _quoted_record(lines: list[str], at: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """The cells of a record whose first line holds a quotation mark, and its number of lines."""
    tabs, following = delimiter == "\t", (lines[i] for i in range(at, len(lines)))
    reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=tabs)
    try:
        record = next(reader)
    except csv.Error:
        if not tabs:
            raise
        # Files with tabs often leave quotation marks as they are.
        return [_unquoted(cell.strip()) for cell in lines[at].split("\t")], 1
    # An open quote swallows the rest of the file, up to its last line end.
    if not tabs and record[-1].endswith("\n") and record[-1].count(delimiter) > 1:
        raise csv.Error("a quote is never closed")
    like_rows = [line.count(delimiter) == width - 1 for line in lines[at : at + reader.line_num]]
    if like_rows[0] and any(like_rows[1:]):
        raise csv.Error(f"a quote joins it with the rows up to {at + reader.line_num} in one cell")
    return record, reader.line_num


def heading_key(heading: str) -> str:
    """A heading in lower case and without spaces, punctuation or unit, for comparing."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", heading).lower()


def _check_one_heading(path: PathLike, row: int, headings: Sequence[str], key: str) -> None:
    first, *others = (heading for heading in headings if heading_key(heading) == key)
    if others:
        also = "" if others[0] == first else f" and {others[0]!r}, which count as the same"
        raise InputError(
            f"{path}, row {row}: two columns are headed {first!r}{also}. Keep one, or rename one "
            "by a word outside any brackets."
        )


def _find_header(
    path: PathLike, text: str, columns: Mapping[str, Sequence[str]], optional: Collection[str]
) -> tuple[int, str, list[str], dict[str, int]]:
    required = [name for name in columns if name not in optional]
    nearest: tuple[int, int, list[str], list[str], int] = (-1, 0, [], required, 1)
    for row, line in enumerate(itertools.islice(io.StringIO(text), _HEADER_WITHIN), start=1):
        for delimiter in _DELIMITERS:
            cells = [
                c.strip()
                for c in next(
                    csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
                )
            ]
            keys = [heading_key(cell) for cell in cells]
            positions: dict[str, int] = {}
            for name, headings in columns.items():
                places = [keys.index(heading_key(h)) for h in headings if heading_key(h) in keys]
                if free := [place for place in places if place not in positions.values()]:
                    positions[name] = free[0]
            missing = [name for name in required if name not in positions]
            if not missing:
                for place in positions.values():
                    _check_one_heading(path, row, cells, keys[place])
                return row, delimiter, cells, positions
            if (len(positions), len(cells)) > nearest[:2]:
                nearest = (len(positions), len(cells), cells, missing, row)
    found = (
        f"Its columns seem to be: {', '.join(nearest[2])[:200]}."
        if text.strip()
        else "It is empty."
    )
    wanted = " and ".join(f"{name} (or {', '.join(columns[name][1:4])})" for name in nearest[3])
    where = f", row {nearest[4]}," if text.strip() else ""
    raise InputError(f"{path}{where} needs a column headed {wanted}. {found}")
