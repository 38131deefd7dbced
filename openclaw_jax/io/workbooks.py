"""The sheets of a workbook (.xlsx, .xls, .ods) as rows of text, read by python-calamine."""

import contextlib
import dataclasses
import datetime as dt
import io
import math
import zipfile
from collections.abc import Iterator
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.numbers import StoredNumber
from openclaw_jax.io.text import visible

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DAY_ZERO = dt.datetime(1899, 12, 31)  # a time of 24:00 or later is stored as a date just after it


@dataclasses.dataclass(frozen=True)
class Sheet:
    """One sheet. `rows` begin at the cell A1, and are all as wide."""

    name: str
    hidden: bool
    rows: list[list[str]]


def is_workbook(content: bytes) -> bool:
    """Whether a file is packed as workbooks are. Its name does not count."""
    return content.startswith((_ZIP, _OLD_EXCEL))


def read_sheets(content: bytes, path: PathLike, limit_mb: int) -> list[Sheet]:
    """Every sheet that holds cells.

    Dates become `2024-03-05` or `2024-03-05 07:30:00`, times `07:30:00`, whole numbers `12`, truth
    values `TRUE` or `FALSE`, and errors such as `#N/A` stay as they are shown.
    """
    if content.startswith(_ZIP):
        with _naming_damage(path):
            content = _unpacked(content, path, limit_mb)
    calamine = require("python_calamine", "spreadsheets")
    sheets, room = [], limit_mb * 2**20 // 2  # as many cells as a CSV file of that size could hold
    with _naming_damage(path), calamine.load_workbook(io.BytesIO(content)) as book:
        for about in book.sheets_metadata:
            if about.typ != calamine.SheetTypeEnum.WorkSheet:
                continue
            try:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
                merged = sheet.merged_cell_ranges
            except calamine.MergedCellsNotSupported:
                sheet, merged = book.get_sheet_by_name(about.name, load_merged_cells=False), []
            if sheet.end is None:
                continue
            height, width = (n + 1 for n in sheet.end)
            if (room := room - height * width) < 0:
                raise InputError(
                    f"{path} is larger than the limit of {limit_mb} MB: its sheet {about.name!r} "
                    f"reaches row {height:,} and column {width:,}. Delete what is not needed."
                )
            values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            for (top, left), (bottom, _) in merged:  # such as one date beside all of its hours
                for row in values[top + 1 : bottom + 1] if left < width else ():
                    row[left] = values[top][left]
            hidden = about.visible != calamine.SheetVisibleEnum.Visible
            sheets.append(Sheet(about.name, hidden, _texts(values)))
    return sheets


@contextlib.contextmanager
def _naming_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in calamine's Rust code is no Exception
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV, "
            "without a password."
        ) from error


def _unpacked(content: bytes, path: PathLike, limit_mb: int) -> bytes:
    """The same archive without compression, so that no part is larger than it claims to be."""
    plain = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as packed, zipfile.ZipFile(plain, "w") as copy:
        parts = {part.filename: part for part in packed.infolist()}
        if not {"[Content_Types].xml", "content.xml"} & parts.keys():
            raise InputError(
                f"{path} is a zip archive. Unpack it, and name the table that it holds."
            )
        if sum(part.file_size for part in parts.values()) > limit_mb * 2**20:
            raise InputError(
                f"{path} unpacks to more than the limit of {limit_mb} MB. Save the sheet as CSV, "
                "which is much smaller."
            )
        for name, part in parts.items():
            with packed.open(part) as file:
                copy.writestr(name, file.read(part.file_size))
    return plain.getvalue()


def _texts(values: list[list[Any]]) -> list[list[str]]:
    # Midnight comes as a bare date, also in a column of dates with times.
    timed = [dt.datetime in map(type, column) for column in zip(*values, strict=True)]
    return [list(map(_text, row, timed)) for row in values]


def _text(value: Any, timed: bool) -> str:
    match value:
        case str():
            return visible(value).strip()
        case bool():
            return str(value).upper()
        case int() | float() if not math.isfinite(value):
            return "#NUM!"
        case int() | float():
            return StoredNumber(f"{value:.0f}" if value % 1 == 0 else f"{value:.15g}")
        case dt.timedelta():
            return _clock(value)
        case dt.time():
            return _clock(dt.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO)
        case dt.date():
            moment = dt.datetime.fromisoformat(value.isoformat()).replace(tzinfo=None)
            days, seconds = divmod(round((moment - _DAY_ZERO).total_seconds()), 86_400)
            if 0 <= days <= 1:
                return _clock(moment - _DAY_ZERO)
            day = (_DAY_ZERO + dt.timedelta(days)).date()
            return f"{day} {_clock(dt.timedelta(seconds=seconds))}" if timed else str(day)
    return value.value or "#VALUE!"


def _clock(span: dt.timedelta) -> str:
    """To the nearest second, since a time is stored as an inexact fraction of a day."""
    minutes, seconds = divmod(abs(total := round(span.total_seconds())), 60)
    return f"{'-' * (total < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
