"""A corridor's demand, and what its detectors measured, from the stations in a file of counts."""

import dataclasses
import datetime as dt
import math

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.counts.columns import small_numbers, speed_unit
from openclaw_jax.traffic.counts.options import MINUTE, CountOptions
from openclaw_jax.traffic.counts.reading import Days, choose_days, flows_on, scale_note
from openclaw_jax.traffic.counts.series import Series, Total
from openclaw_jax.traffic.counts.stations import CountFile
from openclaw_jax.traffic.counts.units import kmh_of
from openclaw_jax.traffic.model.layout import Layout, OnRamp

_TOP_SPEED = 250  # km/h; a higher reading is a detector's fault
_AGENCIES_SPEEDS = {"PeMS": "mph", "WebTRIS": "mph", "TRIS": "km/h"}
# Free traffic's speed as a share of the highest limit. A mix-up of mph and km/h falls outside.
_PLAUSIBLE = 0.75, 1.4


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
    series = {}
    for index, x in named.items():
        role = f"the detector at {layout.label(x)}"
        station = file.station(str(x.station), role, "ML", only_speeds=len(named) == 1)
        series[index] = Total(station, options, layout.lanes_at(x.at))
    days, parts = _demand(file, layout), [part for one in series.values() for part in one.parts]
    for one in series.values():
        if not all("speed" in part.table.cells for part in one.parts):
            raise InputError(
                f"{path} has no speeds for the station {one.name}. It needs a column `speed`, or "
                f"`{one.name} speed` in a wide table. Name any other with speed_column; for a wide "
                'table as a pattern, such as speed_column="v_{station}".'
            )
    units = _speed_units(file, layout, parts)
    flows, speeds = np.full((2, *days.flows.shape[:2], len(layout.detectors)), np.nan)
    for index, one in series.items():
        flows[..., index], speeds[..., index] = _readings(one, units, days.dates)
    lacking = np.isnan(flows + speeds)[..., list(series)].mean()
    if lacking == 1:
        raise InputError(f"{path} has no flow with a speed at any detector, on the days chosen.")
    unit = ", ".join(dict.fromkeys(x.replace(" per ", "/") for x in units.values()))
    note = (
        f"{len(series)} detector(s) give speeds in {unit.replace('mi/h', 'mph')}; {lacking:.1%} of "
        "readings are lacking."
    )
    days = dataclasses.replace(days, notes=(*days.notes, note))
    interval = math.ceil(max(part.interval for part in parts) / MINUTE)
    return Measurements(days, flows * _scale(options), speeds, interval)


def _speed_units(file: CountFile, layout: Layout, parts: list[Series]) -> dict[Series, str]:
    """Each column's unit. One without any is the agency's or the corridor's, if its speeds fit."""
    told = {part: file.options.speed_unit or speed_unit(part.table) for part in parts}
    usual = _AGENCIES_SPEEDS.get(file.agency or "", layout.units)
    untold = [small_numbers(part.table, "speed") for part in parts if told[part] is None]
    speeds = np.concatenate([[], *untold])
    if len(speeds := speeds[(speeds > 0) & (speeds <= _TOP_SPEED)]):
        free, limit = np.quantile(speeds, 0.9), layout.rules.limits[-1]
        if not _PLAUSIBLE[0] <= free * (kmh_of(usual) or 1) / (limit * layout.km) <= _PLAUSIBLE[1]:
            raise InputError(
                f"{file.path} gives no unit for its speeds, and free traffic at {free:.0f} {usual} "
                f"does not fit a limit of {limit:g} {layout.units}. Set speed_unit to km/h, mph or "
                "m/s."
            )
    return {part: unit or usual for part, unit in told.items()}


def _readings(
    station: Total, units: dict[Series, str], dates: tuple[dt.date, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A detector's flows, and the mean speeds of its vehicles in km/h, each `[days, minutes]`."""
    flows, speeds = [], []
    for part in station.parts:
        measured = small_numbers(part.table, "speed") * (kmh_of(units[part]) or 1)
        measured[(measured <= 0) | (measured > _TOP_SPEED)] = np.nan
        rates = np.array([part.by_minute(part.rates, date) for date in dates])
        flows.append(rates / rates.shape[2])
        speeds.append([part.by_minute(measured, date) for date in dates])
    flow, speed = np.concatenate(flows, 2), np.concatenate(speeds, 2)
    if flow.shape[2] == 1:
        return flow[..., 0], speed[..., 0]
    total = flow.sum(2)
    driven = np.where(flow == 0, 0, flow * speed).sum(2)  # an empty lane has no speed
    return total, driven / np.where(total > 0, total, np.nan)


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
        is_origin = name_key(detector.station or "") == name_key(origin.name)
        if is_origin and any(ramp.at < detector.at for ramp in layout.ramps):
            raise InputError(
                f"{origin.name} is the detector at {layout.label(detector)}, after a ramp, so it "
                'cannot count the origin. Name one before all ramps, as station = "NAME" under '
                "[origin]."
            )
    series, counted = {"the mainline": Total(origin, options, layout.lanes_at(0))}, []
    for ramp in layout.ramps:
        if ramp.station is not None:
            role = f"the ramp at {ramp.at:g} {layout.length_unit}"
            lane_type = "OR" if isinstance(ramp, OnRamp) else "FR"
            series[role] = Total(file.station(ramp.station, role, lane_type), options, 1)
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
