"""Interpreting columns: the units of counts and speeds, and the marks of holidays."""

import collections
import datetime as dt
import re
from collections.abc import Sequence

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table

_VEHICLES = r"vehicles?|vehs?|cars?|counts?|kfz|fz|number|total|all|of|in|no|n|v|lanes"
_VEHICLES += r"|[nsew]b|(north|south|east|west)(bound)?"
_BARE_UNIT = re.compile(
    r"(?:vph|hourly|(?:veh[a-z]*)?(?:\s*/|[ _]per[ _])\s*(?:h|\d+ ?min).*)", re.IGNORECASE
)
_SECONDS = {"s|secs?|seconds?": 1, "mins?|minutes?": 60, "h|hrs?|hours?|std|stunde": 3600}
_OTHER_SPELLINGS = {r"\bvph\b|\bhourly\b|\bhr?\s*\^?[-−⁻][1¹]": " per h", r"/|\bpro\b": " per "}
_NO = "no n false f none na n/a nan null nil nein falsch non faux falso nee onwaar nej nei não nie"
_YES = "1 yes y true t x holiday ja wahr oui vrai sí si sim verdadero vero waar"


def counting_period(table: Table, column: str) -> dt.timedelta | None:
    """The period in the column's unit, as an hour in veh/h. None means one count per interval."""
    heading = table.headings[column]
    # The unit stands in brackets, or ends the heading, as in "Flow veh/h".
    units = re.findall(r"[(\[](.*?)[)\]]", heading) or _BARE_UNIT.findall(heading)
    unit = " ".join([*units, table.units.get(column, "")]).lower().replace("_", " ")
    for spelling, plain in _OTHER_SPELLINGS.items():
        unit = re.sub(spelling, plain, unit)
    what, _, period = " ".join(re.findall(r"[^\W\d]+|\d+|%", unit)).partition("per")
    if re.fullmatch(rf"(({_VEHICLES})\b ?)*", what):
        if period.strip() in ("", "interval"):
            return None
        for names, seconds in _SECONDS.items():
            if match := re.fullmatch(rf" ([1-9]\d{{0,3}} )?({names})", period):
                return dt.timedelta(seconds=seconds * int(match[1] or 1))
    written = _with_unit(table, column)
    raise InputError(
        f"{table.path} has a column {written!r}, whose unit is not known. Head it `volume` for the "
        "vehicles in each interval, or `volume (veh/h)` for a rate."
    )


def speed_unit(table: Table, column: str) -> str | None:
    """The unit, mph or km/h, if the heading says which."""
    written = _with_unit(table, column).lower()
    if re.search(r"mph|mi(les?)?\W*(per )?h", written):
        return "mph"
    return "km/h" if re.search(r"kph|km\W*(per |p)?h", written) else None


def _with_unit(table: Table, column: str) -> str:
    return " ".join([table.headings[column], table.units.get(column, "")]).strip()


def holidays(table: Table, column: str, stamps: Sequence[object]) -> set[dt.date]:
    """The days on which some cell says yes, or names a holiday."""
    times = [stamp for stamp in stamps if isinstance(stamp, dt.datetime)]
    days: dict[str, set[dt.date]] = collections.defaultdict(set)
    for time, cell in zip(stamps, table.cells.get(column, ()), strict=False):
        says_no = not re.search(r"[^\W0_]", cell) or cell.lower() in _NO.split()
        if isinstance(time, dt.datetime) and not says_no:
            days[cell].add(time.date())
    for cell, marked in days.items():
        if (
            cell.lower() not in _YES.split()
            and 2 * len(marked) >= len({x.date() for x in times}) > 2
        ):
            raise table.error(
                table.cells[column].index(cell),
                f"{column} is {cell[:40]!r} on half of the days or more, so it may mean that there "
                "is none. Write yes or no in that column, or set all_days.",
            )
    return set().union(*days.values())
