"""Demand from a table of traffic counts."""

import collections
import dataclasses
import datetime as dt
import itertools
import math
import numbers

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import Table, read_table
from openclaw_jax.traffic.count_columns import counting_period, holidays
from openclaw_jax.traffic.dates import DateOrder, read_clock, read_times

MAX_FLOW = 100_000  # veh/h
_COLUMNS = {
    "volume": (
        "volume",
        "count",
        "traffic_volume",
        "counts",
        "vehicles",
        "vehicle_count",
        "traffic",
    ),
    "date_time": ("date_time", "timestamp", "date", "day", "time"),
    "time": ("time", "hour", "time_of_day"),
    "holiday": ("holiday", "is_holiday"),
}
_HOUR = dt.timedelta(hours=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Days:
    """Recorded demand, as `Traffic(demand=...)` takes it."""

    dates: tuple[dt.date, ...]
    flows: np.ndarray  # [days, minutes, 2] veh/h, at the origin and on the ramp


def read_counts(
    path: PathLike,
    *,
    start: str = "05:00",
    end: str = "11:00",
    all_days: bool = False,
    scale: float = 0.95,
    ramp_share: float = 0.2,
    date_order: DateOrder | None = None,
    skip_gaps: bool = False,
    encoding: str | None = None,
) -> Days:
    """Read a CSV file of evenly spaced counts, of up to 20 MB, as demand by the minute.

    It needs the columns `date_time` (or `date` and `time`), the start of each interval, and
    `volume` (or `count`), the vehicles in it, or a rate if its unit is veh/h.
    Each count is placed in the middle of its interval,
    and interpolated linearly. Days that the file covers only in part are left out.

    Args:
        path: The file.
        start: The time of day at which an episode begins.
        end: The time at which it ends.
        all_days: Keep weekends too, and days marked in a `holiday` column.
        scale: Multiplies the counts.
        ramp_share: The share of them that enters by the ramp.
        date_order: "dmy" or "mdy", where the dates alone do not tell.
        skip_gaps: Leave out days with a missing or contradicted count, instead of refusing.
        encoding: The file's, such as "cp1251", unless it is UTF-8, UTF-16 or Windows-1252.
    """
    first, last = read_clock(start), read_clock(end)
    if first is None or last is None or last - first < dt.timedelta(minutes=1):
        raise InputError(
            f"start={start!r} and end={end!r} must be times of one day, in order. "
            "Try 05:00 and 11:00."
        )
    for name, value, high, example in (
        ("scale", scale, 100, 0.95),
        ("ramp_share", ramp_share, 1, 0.2),
    ):
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= high:
            raise InputError(
                f"{name} must be from 0 to {high}, got {value!r}. Try {name}={example}."
            )

    table = read_table(path, _COLUMNS, optional=("time", "holiday"), limit_mb=20, encoding=encoding)
    table = table.without_trimmings()
    times, counts = read_times(table, "date_time", "time", date_order), table.numbers("volume")
    rows = _distinct_rows(table, times, counts, skip_gaps)
    interval = _interval(table, times, rows, skip_gaps)
    rates = np.array(counts) * (_HOUR / (counting_period(table, "volume") or interval))
    if rates.max() > MAX_FLOW:
        row = int(rates.argmax())
        raise table.error(
            row,
            f"{counts[row]:g} vehicles are {rates[row]:,.0f} an hour; the limit is {MAX_FLOW:,}.",
        )

    days_off = set() if all_days else holidays(table, "holiday", times)
    dates = [
        d
        for d in sorted({t.date() for t in times})
        if all_days or (d.weekday() < 5 and d not in days_off)
    ]
    seconds = np.array([(times[row] - times[rows[0]]).total_seconds() for row in rows])
    step, offsets = (
        interval.total_seconds(),
        60 * np.arange((last - first) // dt.timedelta(minutes=1)) + 30.0,
    )
    rates, found = rates[rows], {}
    for date in dates:
        moments = (
            dt.datetime.combine(date, dt.time()) + first - times[rows[0]]
        ).total_seconds() + offsets
        low, high = np.searchsorted(seconds, moments[[0, -1]], side="right") - 1
        if (
            low >= 0
            and moments[-1] < seconds[high] + step
            and (np.diff(seconds[low : high + 1]) == step).all()
        ):
            near = np.abs(seconds + step / 2 - moments.mean()) <= np.ptp(moments) / 2 + step
            found[date] = np.interp(moments, seconds[near] + step / 2, rates[near])
    if not found:
        raise InputError(
            f"{path} runs from {min(times):%Y-%m-%d %H:%M} to {max(times):%Y-%m-%d %H:%M}, "
            "and has no "
            f"{'' if all_days else 'working '}day with counts from {start} to {end}. "
            "Choose another "
            f"start and end{'' if all_days else ', or set all_days'}."
        )
    flows = scale * np.array(list(found.values()))[..., None] * [1 - ramp_share, ramp_share]
    return Days(tuple(found), flows.astype(np.float32))


def _distinct_rows(
    table: Table, times: list[dt.datetime], counts: list[float], skip_gaps: bool
) -> list[int]:
    """One row per time, in order of time."""
    rows: dict[dt.datetime, int] = {}
    contradicted = set()
    for row, (time, count) in enumerate(zip(times, counts, strict=True)):
        if count < 0:
            raise table.error(row, f"the count {count:g} is negative. A count is 0 or more.")
        earlier = rows.setdefault(time, row)
        if not math.isclose(counts[earlier], count):
            if not skip_gaps:
                raise table.error(
                    row,
                    f"the count for {time:%Y-%m-%d %H:%M} is {count:g}, "
                    f"but row {table.rows[earlier]} "
                    f"gives {counts[earlier]:g}. Keep one, "
                    "or set skip_gaps to leave such days out.",
                )
            contradicted.add(time)
    return [row for time, row in sorted(rows.items()) if time not in contradicted]


def _interval(
    table: Table, times: list[dt.datetime], rows: list[int], skip_gaps: bool
) -> dt.timedelta:
    """The usual spacing of the rows, from which none may depart."""
    steps = [times[b] - times[a] for a, b in itertools.pairwise(rows)]
    if not steps:
        raise InputError(f"{table.path} has counts for one time only. It needs a series of them.")
    interval = collections.Counter(sorted(steps)).most_common(1)[0][0]
    spacing = f"{interval.total_seconds() / 60:g} minutes"
    if interval > _HOUR:
        raise table.error(
            rows[1 + steps.index(interval)],
            f"counts are {spacing} apart. They must be hourly or finer.",
        )
    for (before, row), step in zip(itertools.pairwise(rows), steps, strict=True):
        where = f"{times[row]:%Y-%m-%d %H:%M} follows {times[before]:%Y-%m-%d %H:%M}"
        where += f" (row {table.rows[before]})"
        if step < interval:
            raise table.error(row, f"{where}, but the other counts are {spacing} apart.")
        if step > interval and not skip_gaps:
            raise table.error(
                row,
                f"there is a gap: {where}, so {times[before] + interval:%Y-%m-%d %H:%M} is "
                "missing. "
                "Fill it in, or set skip_gaps to leave out the days that gaps fall in.",
            )
    return interval
