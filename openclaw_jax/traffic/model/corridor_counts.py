"""A corridor's demand, and what its detectors measured, from the stations in a file of counts."""

import dataclasses
import math

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.traffic.counts.columns import speed_unit
from openclaw_jax.traffic.counts.options import MINUTE, CountOptions
from openclaw_jax.traffic.counts.reading import Days, choose_days, flows_on, scale_note
from openclaw_jax.traffic.counts.series import Series
from openclaw_jax.traffic.counts.stations import CountFile
from openclaw_jax.traffic.model.layout import KM_PER_MILE, Layout, OnRamp

_TOP_SPEED = 250  # km/h; a higher reading is a detector's fault


@dataclasses.dataclass(frozen=True, eq=False)
class Measurements:
    """Days of demand, with the detectors' readings. A missing reading is NaN."""

    days: Days
    flows: np.ndarray  # [days, minutes, detectors] veh/h
    speeds: np.ndarray  # [days, minutes, detectors] km/h
    interval: int  # the minutes that one reading covers


def read_corridor_demand(path: PathLike, layout: Layout, options: CountOptions) -> Days:
    """The flows at a corridor's entries, and the shares that take its exits."""
    file = CountFile(path, options, _names(layout, options))
    return _demand(file, layout)


def read_measurements(path: PathLike, layout: Layout, options: CountOptions) -> Measurements:
    """The demand, and the flows and speeds of the detectors that name a station."""
    named = {i: x for i, x in enumerate(layout.detectors) if x.station is not None}
    if not named:
        raise InputError(
            'No entry of [[detectors]] names its station in the counts. Add station = "NAME".'
        )
    names = [*_names(layout, options), *(detector.station for detector in named.values())]
    file = CountFile(path, options, names, speeds=True)
    series = {
        index: Series(
            file.station(str(x.station), f"the detector at {layout.label(x)}", "ML"), options
        )
        for index, x in named.items()
    }
    days = _demand(file, layout)
    flows, speeds = np.full((2, *days.flows.shape[:2], len(layout.detectors)), np.nan)
    for index, one in series.items():
        if "speed" not in one.table.cells:
            raise InputError(
                f"{path} has no speeds for the station {one.station.name}. It needs a column "
                f"`speed`, or `{one.station.name} speed` in a wide table. Name any other with "
                "speed_column."
            )
        unit = speed_unit(one.table, "speed") or ("mph" if file.agency else layout.units)
        measured = np.array(one.table.numbers_or_nan("speed")) * (
            KM_PER_MILE if unit == "mph" else 1
        )
        measured[(measured <= 0) | (measured > _TOP_SPEED)] = np.nan
        flows[..., index] = [one.by_minute(one.rates, date) for date in days.dates]
        speeds[..., index] = [one.by_minute(measured, date) for date in days.dates]
    lacking = np.isnan(flows + speeds)[..., list(series)].mean()
    if lacking == 1:
        raise InputError(f"{path} has no flow with a speed at any detector, on the days chosen.")
    note = (
        f"{len(series)} detector(s) give speeds in {unit}; {lacking:.1%} of readings are lacking."
    )
    days = dataclasses.replace(days, notes=(*days.notes, note))
    interval = math.ceil(max(one.interval for one in series.values()) / MINUTE)
    return Measurements(days, flows * _scale(options), speeds, interval)


def _names(layout: Layout, options: CountOptions) -> list[str | None]:
    if options.ramp is not None or options.ramp_share is not None:
        raise InputError(
            "ramp and ramp_share are for Traffic-v0. In a corridor file, give each ramp its "
            '`station = "NAME"`.'
        )
    return [options.mainline or layout.origin.station, *(ramp.station for ramp in layout.ramps)]


def _scale(options: CountOptions) -> float:
    return 1 if options.scale is None else options.scale


def _demand(file: CountFile, layout: Layout) -> Days:
    options = file.options
    origin = file.mainline(
        options.mainline or layout.origin.station, 'station = "{}" under [origin]'
    )
    for detector in layout.detectors:
        if detector.station == origin.name and any(ramp.at < detector.at for ramp in layout.ramps):
            raise InputError(
                f"{origin.name} is the detector at {layout.label(detector)}, after a ramp, so it "
                'cannot count the origin. Name one before all ramps, as station = "NAME" under '
                "[origin]."
            )
    series, counted = {"the mainline": Series(origin, options)}, []
    for ramp in layout.ramps:
        if ramp.station is not None:
            role = f"the ramp at {ramp.at:g} {layout.length_unit}"
            lane_type = "OR" if isinstance(ramp, OnRamp) else "FR"
            series[role] = Series(file.station(ramp.station, role, lane_type), options)
            counted.append(ramp)
    dates, notes = choose_days(file, series)
    mainline, *others = np.moveaxis(flows_on(dates, list(series.values())), 2, 0)
    measured = dict(zip(counted, others, strict=True))
    notes.append(scale_note(_scale(options)))

    entries, exit_shares, passing = [mainline], [], mainline.sum(1)
    for ramp in sorted(layout.ramps, key=lambda ramp: ramp.at):
        label = f"The ramp {layout.label(ramp)}"
        if isinstance(ramp, OnRamp):
            if ramp not in measured:
                if not (ramp.peak and layout.origin.peak):
                    raise InputError(
                        f'{label} has no demand. Give it a station = "NAME" in the counts, or '
                        "give both it and [origin] a peak, as in peak = 1200."
                    )
                share = ramp.peak / layout.origin.peak
                measured[ramp] = share * mainline
                notes.append(
                    f"{label} is not counted. By its peak, it adds {share:.1%} to the "
                    "mainline's counts."
                )
            entries.append(measured[ramp])
            passing = passing + measured[ramp].sum(1)
            continue
        if ramp in measured:
            shares = measured[ramp].sum(1) / np.maximum(passing, 1e-9)
            if shares.max() > 0.9:
                raise InputError(
                    f"{label} counts {shares.max():.0%} of the vehicles that come by on "
                    f"{dates[shares.argmax()]}, and the limit is 90%. Check its station."
                )
            notes.append(f"{label} takes each day's counted share, on average {shares.mean():.1%}.")
        else:
            shares = np.full(len(dates), ramp.share)
            notes.append(f"{label} is not counted, and takes the file's share of {ramp.share:.1%}.")
        exit_shares.append(shares)
        passing = passing * (1 - shares)
    flows = _scale(options) * np.stack(entries, -1)
    by_day = np.array(exit_shares, np.float32).T if exit_shares else None
    return Days(dates, flows.astype(np.float32), tuple(notes), by_day)
