"""Demand from a file of traffic counts, with an account of what was read, used and left out."""

import dataclasses
import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.traffic.counts.columns import holidays
from openclaw_jax.traffic.counts.dates import DateOrder
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.series import Series, Total
from openclaw_jax.traffic.counts.stations import CountFile, listing

_USUAL_RAMP_SHARE = 0.2  # of a single station's counts, as on Traffic-v0's nominal day


@dataclasses.dataclass(frozen=True, eq=False)
class Days:
    """Recorded demand, as `Traffic(demand=...)` takes it."""

    dates: tuple[dt.date, ...]
    flows: np.ndarray  # [days, minutes, entries] veh/h, at the origin and on each on-ramp
    notes: tuple[str, ...] = ()  # what was read, used, left out, scaled and split
    clock: str = ""  # the time of day at which each day begins
    # The rest is for a corridor. A reading that is missing is -1.
    exit_shares: np.ndarray | None = None  # [days, minutes, off-ramps]
    measured: np.ndarray | None = None  # [days, minutes, detectors, 2]: veh/h and km/h


def read_counts(
    path: PathLike,
    *,
    start: str = "05:00",
    end: str = "11:00",
    all_days: bool = False,
    scale: float | None = None,
    ramp_share: float | None = None,
    date_order: DateOrder | None = None,
    skip_gaps: bool = False,
    encoding: str | None = None,
    **options: Any,
) -> Days:
    """Read a file of counts, of up to 20 MB, as demand by the minute for `Traffic`.

    Counts are used as they were measured. Those of a single station are the flow after the merge,
    and are split between the mainline and the ramp. The result's `notes` say what was done.

    Args:
        path: A text file or a workbook, or a folder of them.
        start: The time of day at which an episode begins.
        end: The time at which it ends.
        all_days: Keep weekends too, and days marked in a `holiday` column.
        scale: Multiplies the counts.
        ramp_share: The share of a single station's counts that enters by the ramp; by default 0.2.
        date_order: "dmy", "mdy" or "ymd", where the dates alone do not tell.
        skip_gaps: Leave out days that lack a valid count in those hours, instead of refusing.
        encoding: The file's, such as "cp1250", if it is not recognised.
        options: Such as `mainline` and `ramp`, which name stations or columns, `count_column`,
            `count_unit`, `time_zone` and `sheet`. docs/counts.md lists them all.
    """
    chosen = CountOptions(
        start=start,
        end=end,
        all_days=all_days,
        scale=scale,
        ramp_share=ramp_share,
        date_order=date_order,
        skip_gaps=skip_gaps,
        encoding=encoding,
        **options,
    )
    return read_merge_demand(path, chosen)


def read_merge_demand(path: PathLike, options: CountOptions) -> Days:
    """The demand of a road with one on-ramp."""
    file = CountFile(path, options, [options.mainline, options.ramp])
    stations = {"the mainline": (mainline := file.mainline(options.mainline, "mainline={}"))}
    ramp = (
        file.only_ramp(mainline.name)
        if options.ramp is None
        else file.station(options.ramp, "the ramp", "OR")
    )
    if ramp is not None and (options.ramp or ramp.name != mainline.name):
        stations["the ramp"] = ramp
    series = {role: Total(station, options) for role, station in stations.items()}
    scale = 1 if options.scale is None else options.scale
    dates, notes = choose_days(file, series)
    flows = flows_on(dates, list(series.values()))
    if len(series) == 2:
        if options.ramp_share is not None:
            raise InputError(f"{path} counts the ramp itself, so leave out ramp_share.")
        notes.append(scale_note(scale))
    else:
        share = _USUAL_RAMP_SHARE if options.ramp_share is None else options.ramp_share
        flows = flows * [1 - share, share]
        notes.append(
            f"{scale_note(scale)} No ramp is counted, so {100 * share:g}% of them enter by the "
            "ramp, and the rest by the mainline. The options scale and ramp_share set this."
        )
    return Days(dates, (scale * flows).astype(np.float32), tuple(notes), options.start_clock())


def scale_note(scale: float) -> str:
    """A sentence that says whether counts were scaled."""
    return (
        "The counts are not scaled." if scale == 1 else f"The counts are multiplied by {scale:g}."
    )


def flows_on(dates: Sequence[dt.date], series: Sequence[Total]) -> np.ndarray:
    """The flows `[days, minutes, stations]` on these dates, in veh/h."""
    return np.array([np.transpose([one.flows(date) for one in series]) for date in dates])


def choose_days(file: CountFile, series: dict[str, Total]) -> tuple[tuple[dt.date, ...], list[str]]:
    """The days on which every station counts all of the chosen hours, and notes on the choice.

    The keys of `series` say what each station counts. The mainline comes first.
    """
    options, parts = file.options, [part for one in series.values() for part in one.parts]
    first = parts[0]
    roles: dict[str, str] = {}
    for role, one in series.items():
        if (other := roles.setdefault(one.name, role)) != role:
            raise InputError(f"{one.name} is named for both {other} and {role}. Give each its own.")
    every_date = sorted(set().union(*(one.dates for one in parts)))
    days_off = set() if options.all_days else holidays(first.table, "holiday", first.times)
    used: list[dt.date] = []
    first_problem: InputError | None = None
    left_out: dict[str, list[dt.date]] = {}
    for date in every_date:
        if not options.all_days and (date.weekday() >= 5 or date in days_off):
            left_out.setdefault("weekend days and holidays", []).append(date)
        elif not all(one.covers(date) for one in parts):
            left_out.setdefault("days that cover only part of those hours", []).append(date)
        elif problem := next(filter(None, (one.problem(date) for one in parts)), None):
            if not options.skip_gaps:
                raise InputError(f"{problem} Mend that, or set skip_gaps to leave such days out.")
            first_problem = first_problem or problem
            left_out.setdefault("days that lack a sound count", []).append(date)
        else:
            used.append(date)
    hours = f"from {options.start} to {options.end}"
    if not used and first_problem:
        raise InputError(f"{first_problem} No day is left that has all of its counts {hours}.")
    if not used:
        clocks = sorted(f"{time:%H:%M}" for time in first.times)
        raise InputError(
            f"{file.path} runs from {every_date[0]} to {every_date[-1]}, with times from "
            f"{clocks[0]} to {clocks[-1]}, and has no "
            f"{'' if options.all_days else 'working '}day with counts {hours}. Choose another "
            f"start and end{'' if options.all_days else ', or set all_days'}."
        )

    rest = [f"{reason} ({listing(dates, 3)})" for reason, dates in left_out.items()]
    if faulty := sorted({row for one in parts for row in _faulty_rows(one)}):
        rest.append(f"rows with a bad count or stamp ({listing([name for _, name in faulty])})")
    rest += file.unused()
    layout = f", in the layout of {file.agency}" if file.agency else ""
    peaks = flows_on(used, list(series.values())).max((0, 1))
    stations = ", ".join(
        f"{name} for {role} (up to {peak:,.0f} veh/h)"
        for (name, role), peak in zip(roles.items(), peaks, strict=True)
    )
    return tuple(used), [
        f"Read {len(file.table.rows):,} rows of {Path(file.path).name}{layout}. An interval is "
        f"{first.spacing} long, and stamped {first.stamped}.",
        f"Used {stations}, {hours} on {len(used):,} day(s): {listing(used, 3)}.",
        f"Left out: {'; '.join(rest) or 'nothing else'}.",
        *file.notes,
    ]


def _faulty_rows(series: Series) -> list[tuple[int, str]]:
    indices = [*series.unreadable, *(index for index, _ in series.faults.values())]
    return [(series.table.rows[index], series.table.row_number(index)) for index in indices]
