"""A folder of files of counts, such as one for each day, as one table."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import MissingColumns, Table
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.counts.dates import read_clock

MAX_FILES, MAX_ROWS = 1000, 1_000_000
_SUFFIXES = ".csv", ".tsv", ".txt", ".dat", ".gz", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_. ]?(\d\d)[-_. ]?(\d\d)(?!\d)")


def read_folder(folder: Path, read: Callable[[Path], Table]) -> Table:
    """The rows of all tables that lie directly in a folder, in the order of their names."""
    # Office programs keep lock files, whose names start like this.
    shown = sorted(x for x in folder.iterdir() if not x.name.startswith((".", "~$")))
    paths = [x for x in shown if x.suffix.lower() in _SUFFIXES and x.is_file()]
    if not 1 <= len(paths) <= MAX_FILES:
        raise InputError(
            f"{folder} holds {len(paths):,} files of counts, and must hold 1 to {MAX_FILES:,}. "
            f"Their names end in {', '.join(_SUFFIXES)}. Folders within it are not read."
        )
    tables, rows = list[Table](), 0
    for path in paths:
        try:
            tables.append(_dated(read(path), path))
        except MissingColumns as error:
            raise InputError(f"{error} If it holds no counts, move it out of the folder.") from None
        if (rows := rows + len(tables[-1].rows)) > MAX_ROWS:
            raise InputError(
                f"{folder} has more than the limit of {MAX_ROWS:,} rows. Keep fewer days, or only "
                "the rows of your stations."
            )
    notes = [f"Joined {len(paths):,} file(s), from {paths[0].name} to {paths[-1].name}."]
    if others := [x.name for x in shown if x not in paths]:
        notes.append(
            f"Not read, as no tables: {', '.join(others[:5])}{', ...' * (len(others) > 5)}"
        )
    headings = _common_headings(tables)
    return dataclasses.replace(
        tables[0],
        path=folder,
        sheet=None,
        rows=[row for table in tables for row in table.rows],
        files=[path for path, table in zip(paths, tables, strict=True) for _ in table.rows],
        # A station's column that a day's file lacks is blank on that day.
        cells={
            name: [x for table in tables for x in table.cells.get(name, [""] * len(table.rows))]
            for name in headings
        },
        headings=headings,
        units={name: unit for table in tables for name, unit in table.units.items()},
        notes=(*notes, *[note for table in tables for note in table.notes][:3]),
    )


def _dated(table: Table, path: Path) -> Table:
    """A table of mere times of day takes its date from the file's name."""
    times = table.cells["date_time"]
    if not all(":" in cell and read_clock(cell) is not None for cell in times if cell):
        return table
    if not (date := _DATE.search(path.name)):
        raise InputError(
            f"{path} has times of day, but no date. Add a column `date`, or put the date in the "
            f"file's name, as in 2024-03-05{path.suffix}."
        )
    stamps = [cell and f"{'-'.join(date.groups())} {cell}" for cell in times]
    return dataclasses.replace(table, cells=table.cells | {"date_time": stamps})


def _common_headings(tables: list[Table]) -> dict[str, str]:
    """Each column's heading. Files may not differ in it, since it may name a unit."""
    first: dict[str, Table] = {}
    for table in tables:
        if table.delimiter != tables[0].delimiter:  # it decides what a comma in a number means
            raise InputError(
                f"{tables[0].path} and {table.path} are saved in different ways. Save all files of "
                "a folder alike, such as CSV with commas."
            )
        for name in table.headings:
            one, other = (
                f"{x.headings[name]} {x.units.get(name, '')}".strip()
                for x in (first.setdefault(name, table), table)
            )
            if name_key(one) != name_key(other):
                raise InputError(
                    f"{table.path} has the heading {other!r} where {first[name].path} has {one!r}. "
                    "Give all files of a folder the same headings and units."
                )
    return {name: table.headings[name] for name, table in first.items()}
