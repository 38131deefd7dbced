"""Splitting delimited text into records."""

import collections
import csv
import re
from collections.abc import Iterator, Sequence

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike

DELIMITERS = (",", ";", "\t", "|", "::")
_QUOTED = re.compile(r'"([^"]|"")*"')
_HEADER_LINES = 20  # a spreadsheet saves a wrapped heading with its line breaks


def header_at(lines: Sequence[str], at: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the line at an index, read as a header, and how many lines they take."""
    line = lines[at][:10_000]
    if len(delimiter) > 1:
        return [cell.strip() for cell in line.split(delimiter)], 1
    for end in range(at + 1, at + _HEADER_LINES):
        if (text := "".join(x[:5000] for x in lines[at:end])).count('"') % 2 == 0:
            break
    else:
        end = at + 1
    own = [line] if end == at + 1 else text.splitlines(keepends=True)
    reader = csv.reader(own, delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])], max(reader.line_num, 1)


def likely_delimiter(lines: Sequence[str], width: int) -> str:
    """For lines without a header: the delimiter that splits most of them into as many cells.

    Of two that are as steady, the one wins that gives the expected `width`, or else more.
    """

    def fit(delimiter: str) -> tuple[bool, int, bool]:
        counts = (_QUOTED.sub("", x[:10_000].strip("\n ")).count(delimiter) + 1 for x in lines)
        widths = collections.Counter(count for count in counts if count > 1)
        usual, times = max(widths.items(), key=lambda pair: pair[1], default=(0, 0))
        return usual >= width and 2 * times >= len(lines), times, usual == width

    best = max(DELIMITERS, key=fit)
    return " " if fit(" ")[0] and 2 * fit(best)[1] < len(lines) else best


def records(
    path: PathLike, lines: Sequence[str], first: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record from the line at index `first` on, with the number of its first row."""
    at = first
    while at < len(lines):
        if '"' not in lines[at] or len(delimiter) > 1:
            record, count = lines[at].split(None if delimiter == " " else delimiter), 1
        else:
            try:
                record, count = _quoted_record(lines, at, delimiter, width)
            except csv.Error as error:
                raise InputError(
                    f"{path}, row {at + 1}: {error}. Look for a stray quotation mark."
                ) from None
        yield at + 1, [cell.strip() for cell in record]
        at += count


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(cell) else cell


def _quoted_record(
    lines: Sequence[str], at: int, delimiter: str, width: int
) -> tuple[list[str], int]:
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
