"""Interpreting columns: the units of counts and speeds, and the marks of holidays."""

import collections
import datetime as dt
import re
from collections.abc import Sequence

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.numbers import read_numbers
from openclaw_jax.io.tables import Table
from openclaw_jax.traffic.counts.units import FlowUnit, flow_unit, is_unit, kmh_of, split_heading

_NO = "no n false f none na n/a nan null nil nein falsch non faux falso nee onwaar nej nei não nie"
_YES = "1 yes y true t x holiday ja wahr oui vrai sí si sim verdadero vero waar"


def count_unit(table: Table) -> FlowUnit | None:
    """The unit of the column `volume`, if the file gives one."""
    units = [flow_unit(unit) for unit in _units(table, "volume")]
    known = [unit for unit in units if unit is not None]
    periods = {unit.period for unit in known} - {None}
    if len(known) < len(units) or len(periods) > 1:
        raise InputError(
            f"{table.path} has a column {_with_unit(table, 'volume')!r}, whose unit is not known. "
            'Set count_unit="veh" if it holds the vehicles in each interval, or count_unit="veh/h" '
            "if it holds a rate."
        )
    return FlowUnit(next(iter(periods), None), any(x.per_lane for x in known)) if known else None


def speed_unit(table: Table) -> str | None:
    """The unit of the column `speed`, if the file gives one."""
    units = _units(table, "speed")
    factors = set(map(kmh_of, units))
    if None in factors or len(factors) > 1:
        raise InputError(
            f"{table.path} has a column {_with_unit(table, 'speed')!r}, whose unit is not known. "
            "Set speed_unit to km/h, mph, m/s, ft/s or knots."
        )
    return units[0] if units else None


def _units(table: Table, column: str) -> list[str]:
    written = split_heading(table.headings[column], of_speeds=column == "speed")[1]
    return list(filter(is_unit, [*written, table.units.get(column, "")]))


def _with_unit(table: Table, column: str) -> str:
    return " ".join([table.headings[column], table.units.get(column, "")]).strip()


def small_numbers(table: Table, column: str) -> np.ndarray:
    """Speeds or percentages. They have no thousands, so any mark in them is a decimal mark."""
    plain = [cell.removesuffix("%").strip().replace(",", ".") for cell in table.cells[column]]
    return np.array(read_numbers(plain, table.delimiter, "."))


def percentages(table: Table, column: str) -> np.ndarray:
    """A column in percent. A spreadsheet stores 100% as 1."""
    numbers = small_numbers(table, column)
    are_shares = not (numbers > 1).any() and "%" not in "".join(table.cells[column])
    return 100 * numbers if are_shares else numbers


def holidays(table: Table, column: str, stamps: Sequence[object]) -> set[dt.date]:
    """The days on which some cell says yes, or names a holiday."""
    dates = {stamp.date() for stamp in stamps if isinstance(stamp, dt.datetime)}
    days: dict[str, set[dt.date]] = collections.defaultdict(set)
    for time, cell in zip(stamps, table.cells.get(column, ()), strict=False):
        says_no = not re.search(r"[^\W0_]", cell) or cell.lower() in _NO.split()
        if isinstance(time, dt.datetime) and not says_no:
            days[cell].add(time.date())
    for cell, marked in days.items():
        if cell.lower() not in _YES.split() and 2 * len(marked) >= len(dates) > 2:
            raise table.error(
                table.cells[column].index(cell),
                f"{column} is {cell[:40]!r} on half of the days or more, so it may mean that there "
                "is none. Write yes or no in that column, or set all_days.",
            )
    return set().union(*days.values())
