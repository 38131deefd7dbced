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
from openclaw_jax.traffic.counts.stations import CountFile, listing
from openclaw_jax.traffic.counts.units import kmh_of
from openclaw_jax.traffic.model.layout import Layout, OnRamp
from openclaw_jax.traffic.model.ramp_flows import Counted, ramp_flows
from openclaw_jax.traffic.model.readings import TOP_SPEED

UNCHECKED = "The detectors cannot be read, so nothing checks the model."
_AGENCIES_SPEEDS = {"PeMS": "mph", "WebTRIS": "mph", "TRIS": "km/h"}
# Free traffic's speed as a share of the highest limit. A mix-up of mph and km/h falls outside.
_PLAUSIBLE = 0.75, 1.4


def read_corridor_demand(path: PathLike, layout: Layout, options: CountOptions) -> Days:
    """The flows at a corridor's entries, the shares of its exits, and what its detectors read."""
    try:
        counted = read_counted(path, layout, options, needs_speeds=False)
    except InputError as error:
        # The demand does not need the detectors. If it is at fault itself, this fails too.
        unnamed = tuple(x.model_copy(update={"station": None}) for x in layout.detectors)
        bare = layout.model_copy(update={"detectors": unnamed})
        _check_origin(layout, options.mainline or layout.origin.station)
        counted = read_counted(path, bare, options, needs_speeds=False)
        note = f"{UNCHECKED} {error}"
        counted = dataclasses.replace(counted, notes=(*counted.notes, note))
    found = ramp_flows(layout, counted)
    measured = np.nan_to_num(np.stack([counted.flows, counted.speeds], -1, dtype="f4"), nan=-1)
    return Days(
        counted.dates,
        found.entering,
        (*counted.notes, *found.notes),
        options.start_clock(),
        found.exit_shares if layout.off_ramps else None,
        # Counts that are scaled describe another road than the one that was measured.
        measured if (measured >= 0).any() and _scale(options) == 1 else None,
    )


def read_counted(
    path: PathLike, layout: Layout, options: CountOptions, *, needs_speeds: bool
) -> Counted:
    """What the stations of the origin, the ramps and the detectors counted.

    Without `needs_speeds`, a detector may be absent from the counts, or have no speeds.
    """
    named = [x.station for x in layout.detectors if x.station is not None]
    if needs_speeds and not named:
        raise InputError(
            'No entry of [[detectors]] names its station in the counts. Add station = "NAME".'
        )
    file = CountFile(path, options, [*_names(layout, options), *named], speeds=bool(named))
    origin = file.mainline(
        options.mainline or layout.origin.station, 'station = "{}" under [origin]'
    )
    _check_origin(layout, origin.name)
    series, places = {"the mainline": Total(origin, options, layout.lanes_at(0))}, []
    detectors, unobserved = _detectors(file, layout, needs_speeds), []
    for ramp in (ramp for ramp in layout.ramps if ramp.station is not None):
        role = f"the ramp at {ramp.at:g} {layout.length_unit}"
        lane_type = "OR" if isinstance(ramp, OnRamp) else "FR"
        total = Total(file.station(str(ramp.station), role, lane_type), options, 1)
        if any(part.was_observed for part in total.parts):
            series[role] = total
            places.append(ramp.at)
        else:
            unobserved.append(total.name)
    dates, notes = choose_days(file, series)
    mainline, *ramps = _scale(options) * np.moveaxis(flows_on(dates, list(series.values())), 2, 0)
    notes.append(scale_note(_scale(options)))

    parts = [part for one in detectors.values() for part in one.parts]
    units = _speed_units(file, layout, [part for part in parts if "speed" in part.table.cells])
    flows, speeds = np.full((2, *mainline.shape, len(layout.detectors)), np.nan)
    for index, one in detectors.items():
        flows[..., index], speeds[..., index] = _readings(one, units, dates)
    observed = [index for index in detectors if not np.isnan(flows[..., index]).all()]
    unobserved += [one.name for index, one in detectors.items() if index not in observed]
    if unobserved:
        notes.append(f"Never observed, and so not used: {listing(unobserved)}.")
    if needs_speeds and np.isnan(flows + speeds).all():
        raise InputError(f"{path} has no flow with a speed at any detector, on the days chosen.")
    if units and observed:
        unit = ", ".join(dict.fromkeys(x.replace(" per ", "/") for x in units.values()))
        notes.append(
            f"{len(observed)} detector(s) give speeds in {unit.replace('mi/h', 'mph')}; "
            f"{np.isnan(flows + speeds)[..., observed].mean():.1%} of readings are lacking."
        )
    interval = math.ceil(max((part.interval for part in parts), default=MINUTE) / MINUTE)
    by_place = dict(zip(places, ramps, strict=True))
    return Counted(
        dates, mainline, by_place, _scale(options) * flows, speeds, interval, tuple(notes)
    )


def _check_origin(layout: Layout, name: str | None) -> None:
    for detector in layout.detectors:
        is_origin = name is not None and name_key(detector.station or "") == name_key(name)
        if is_origin and any(ramp.at < detector.at for ramp in layout.ramps):
            raise InputError(
                f"{name} is the detector at {layout.label(detector)}, after a ramp, so it "
                'cannot count the origin. Name one before all ramps, as station = "NAME" under '
                "[origin]."
            )


def _detectors(file: CountFile, layout: Layout, needs_speeds: bool) -> dict[int, Total]:
    """The counts of the detectors that name a station, by their index."""
    named, found = {i: x for i, x in enumerate(layout.detectors) if x.station is not None}, {}
    for index, x in named.items():
        role = f"the detector at {layout.label(x)}"
        try:
            station = file.station(str(x.station), role, "ML", only_speeds=len(named) == 1)
        except InputError:
            if needs_speeds:
                raise
            continue
        found[index] = Total(station, file.options, layout.lanes_at(x.at))
        if needs_speeds and not all("speed" in part.table.cells for part in station.parts):
            raise InputError(
                f"{file.path} has no speeds for the station {station.name}. It needs a column "
                f"`speed`, or `{station.name} speed` in a wide table. Name any other with "
                'speed_column; for a wide table as a pattern, such as speed_column="v_{station}".'
            )
    return found


def _speed_units(file: CountFile, layout: Layout, parts: list[Series]) -> dict[Series, str]:
    """Each column's unit. One without any is the agency's or the corridor's, if its speeds fit."""
    told = {part: file.options.speed_unit or speed_unit(part.table) for part in parts}
    usual = _AGENCIES_SPEEDS.get(file.agency or "", layout.units)
    untold = [small_numbers(part.table, "speed") for part in parts if told[part] is None]
    speeds = np.concatenate([[], *untold])
    if len(speeds := speeds[(speeds > 0) & (speeds <= TOP_SPEED)]):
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
        measured = np.full(len(part.rates), np.nan)
        if part in units:
            measured = small_numbers(part.table, "speed") * (kmh_of(units[part]) or 1)
        measured[(measured <= 0) | (measured > TOP_SPEED)] = np.nan
        rates = np.array([part.by_minute(part.rates, date) for date in dates])
        flows.append(rates / rates.shape[2])
        speeds.append([part.by_minute(measured, date) for date in dates])
    flow, speed = np.concatenate(flows, 2), np.concatenate(speeds, 2)
    # A detector that counts no vehicle all day is out of order.
    flow[np.nansum(flow, (1, 2)) == 0] = np.nan
    speed[np.isnan(flow)] = np.nan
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
