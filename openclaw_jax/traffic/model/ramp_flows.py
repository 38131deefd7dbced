"""The flows on a corridor's ramps: as counted, or as neighbouring stations imply them."""

import dataclasses
import datetime as dt
import itertools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.model.layout import Layout, OffRamp, OnRamp

QUEUED = 0.7  # traffic below this share of the usual speed is in a queue
MOST_EXITING = 0.9  # the highest share of an off-ramp
_FLOW_WINDOW, _SHARE_WINDOW = 15, 31  # the minutes over which estimates are averaged
MISCOUNT = 0.04  # two sound stations differ by less than this share of their flow
_PEAK_WINDOW = 30  # minutes
_PEAK_SHARE, _PEAK_FLOW = 0.15, 200  # a peak may be off by this share, or so many veh/h


@dataclasses.dataclass(frozen=True, eq=False)
class Counted:
    """What a corridor's stations counted, in veh/h and km/h. A missing reading is NaN."""

    dates: tuple[dt.date, ...]
    origin: np.ndarray  # [days, minutes]
    ramps: dict[float, np.ndarray]  # [days, minutes], by the place of each ramp that is counted
    flows: np.ndarray  # [days, minutes, detectors]
    speeds: np.ndarray  # [days, minutes, detectors]
    interval: int  # the minutes that one reading covers
    notes: tuple[str, ...]


class Gap(NamedTuple):
    """The road between two neighbouring stations of the mainline."""

    start: float
    end: float
    names: str  # such as "D2 and D3"
    passing: float  # the mean flow at its start
    unexplained: float  # the mean flow that it gains, or loses, by none of the file's ramps


class RampFlows(NamedTuple):
    """A corridor's demand."""

    entering: np.ndarray  # [days, minutes, entries] veh/h
    exit_shares: np.ndarray  # [days, minutes, off-ramps]
    notes: list[str]
    gaps: list[Gap]
    doubt: np.ndarray  # [days, minutes, entries] veh/h: the standard error of `entering`


class _Station(NamedTuple):
    at: float
    name: str
    flow: np.ndarray  # [days, minutes]
    density: np.ndarray | None  # over all lanes
    is_slow: np.ndarray  # [days, minutes]: whether it stands in a queue


def ramp_flows(layout: Layout, counted: Counted) -> RampFlows:
    """Walk along the road, and give each ramp its flow.

    Between two stations, the uncounted ramps add up to what leaves, less what enters, plus the
    growth in the vehicles between them. Beyond the last station, the file's figures stand in.
    """
    stations, notes, gaps = _stations(layout, counted), list[str](), list[Gap]()
    ramps = sorted(layout.ramps, key=lambda ramp: ramp.at)
    entering, shares, passing = [counted.origin], [], counted.origin
    drift = 0.0  # the share of the flow that the stations so far have gained by no ramp
    for first, second in itertools.pairwise([*stations, None]):
        assert first is not None
        inside = [x for x in ramps if first.at < x.at <= (second.at if second else np.inf)]
        flows = {x: counted.ramps[x.at] for x in inside if x.at in counted.ramps}
        passing = np.where(np.isnan(first.flow), passing, first.flow)
        names = f"{first.name} and {second.name}" if second else ""
        if second and (gain := _gain(first, second, layout.km)) is not None:
            gain -= sum(_sign(ramp) * _smoothed(x, _FLOW_WINDOW) for ramp, x in flows.items())
            uncounted = [x for x in inside if x not in flows]
            if uncounted:  # else the stations' small errors would add up along the road
                gain, drift = gain + drift * passing, 0.0
            if all(isinstance(x, OffRamp) for x in uncounted):
                gain = _evened_out(gain, passing, first.is_slow | second.is_slow)
            estimated = _shared_out(gain, passing, uncounted)
            rest = np.mean(gain - sum(_sign(ramp) * x for ramp, x in estimated.items()))
            gaps.append(Gap(first.at, second.at, names, float(passing.mean()), float(rest)))
            if abs(rest) < MISCOUNT * passing.mean():
                drift += rest / passing.mean()
            flows |= estimated
        for ramp in inside:
            flow = (
                flows[ramp] if ramp in flows else _from_file(layout, ramp, counted.origin, passing)
            )
            if isinstance(ramp, OnRamp):
                entering.append(flow)
            else:
                shares.append(_exit_share(layout, ramp, counted, flow, passing))
            is_implied = ramp in flows and ramp.at not in counted.ramps
            if note := _note(layout, ramp, flow, passing, names * is_implied, ramp in flows):
                notes.append(f"The ramp {layout.label(ramp)} {note}")
            passing = np.maximum(passing + _sign(ramp) * flow, 0)
    exit_shares = np.stack(shares, -1) if shares else np.zeros((*passing.shape, 0))
    is_estimated = [False, *(x.at not in counted.ramps for x in layout.on_ramps)]
    doubt = (MISCOUNT * counted.origin[..., None] * is_estimated).astype("f4")
    return RampFlows(
        np.stack(entering, -1, dtype="f4"), exit_shares.astype("f4"), notes, gaps, doubt
    )


def typical_peak(flows: np.ndarray) -> float:
    """The flow of the busiest half hour, on the median day of `[days, minutes]`."""
    return float(np.median(_smoothed(flows, _PEAK_WINDOW).max(1)))


def plausible_peaks(flows: np.ndarray) -> tuple[float, float]:
    """The range of peaks that agree with an entry's flows `[days, minutes]`.

    Counts understate the demand in a queue, so it reaches up to the busiest quarter of an hour.
    """
    typical = typical_peak(flows)
    leeway = max(_PEAK_SHARE * typical, _PEAK_FLOW)
    return typical - leeway, max(typical + leeway, _smoothed(flows, _FLOW_WINDOW).max())


def _stations(layout: Layout, counted: Counted) -> list[_Station]:
    """The origin, and the detectors that have at least half of their counts."""
    found = [
        _Station(0.0, "the origin", counted.origin, None, np.zeros(counted.origin.shape, bool))
    ]
    for index, detector in enumerate(layout.detectors):
        flow, speed = counted.flows[..., index], counted.speeds[..., index]
        if np.isnan(flow).mean() <= 0.5 and detector.at > found[-1].at:
            density = None if np.isnan(speed).mean() > 0.5 else flow / speed
            is_slow = speed < QUEUED * np.quantile(np.nan_to_num(speed), 0.9)
            found.append(_Station(detector.at, detector.station or "", flow, density, is_slow))
    return found


def _gain(first: _Station, second: _Station, km: float) -> np.ndarray | None:
    """The net flow of all ramps between two stations; None if they never count together."""
    if (gain := _filled(second.flow - first.flow)) is None:
        return None
    densities = [_filled(x.density) for x in (first, second) if x.density is not None]
    if densities and gain.shape[1] > 1:
        vehicles = np.mean(densities, 0) * (second.at - first.at) * km  # type: ignore[arg-type]
        gain += 60 * np.gradient(vehicles, axis=1)
    return _smoothed(gain, _FLOW_WINDOW)


def _filled(values: np.ndarray) -> np.ndarray | None:
    """With straight lines over gaps, and the other days' mean on a day that is mostly gap."""
    minutes, known = np.arange(values.shape[1]), ~np.isnan(values)
    if not len(days := np.flatnonzero(known.mean(1) >= 0.5)):
        return None
    rows = [np.interp(minutes, minutes[known[day]], values[day, known[day]]) for day in days]
    filled = np.tile(np.mean(rows, 0), (len(values), 1))
    filled[days] = rows
    return filled


def _evened_out(gain: np.ndarray, passing: np.ndarray, is_slow: np.ndarray) -> np.ndarray:
    """The gain as one share of the passing flow while each queue lasts.

    Two stations tell only roughly how many vehicles queue between them, but all come out again.
    """
    evened = gain.copy()
    for day, near in enumerate(ndimage.maximum_filter1d(is_slow, _FLOW_WINDOW + 10, axis=1)):
        for (during,) in ndimage.find_objects(ndimage.label(near)[0]):
            flow = passing[day, during]
            evened[day, during] = flow * gain[day, during].sum() / max(flow.sum(), 1e-9)
    return evened


def _shared_out(
    gain: np.ndarray, passing: np.ndarray, ramps: list[OnRamp | OffRamp]
) -> dict[OnRamp | OffRamp, np.ndarray]:
    """Split a net flow. Where there are both kinds, exits take at least the file's shares."""
    ons = {x: x.peak or 500.0 for x in ramps if isinstance(x, OnRamp)}
    offs = {x: max(x.share, 1e-6) for x in ramps if isinstance(x, OffRamp)}
    exiting = np.maximum(-gain, sum(offs.values()) * passing if ons else 0) if offs else 0 * gain
    entering = np.maximum(gain + exiting, 0)
    return {
        ramp: total * weight / sum(weights.values())
        for total, weights in ((entering, ons), (exiting, offs))
        for ramp, weight in weights.items()
    }


def _from_file(
    layout: Layout, ramp: OnRamp | OffRamp, origin: np.ndarray, passing: np.ndarray
) -> np.ndarray:
    if isinstance(ramp, OffRamp):
        return ramp.share * passing
    if not (ramp.peak and layout.origin.peak):
        raise InputError(
            f"The ramp {layout.label(ramp)} has no demand. Give it, or a detector after it, a "
            'station = "NAME" in the counts. Or give both it and [origin] a peak, as in '
            "peak = 1200."
        )
    return ramp.peak / layout.origin.peak * origin


def _exit_share(
    layout: Layout, ramp: OffRamp, counted: Counted, flow: np.ndarray, passing: np.ndarray
) -> np.ndarray:
    daily = flow.sum(1) / np.maximum(passing.sum(1), 1e-9)
    if ramp.at in counted.ramps and daily.max() > MOST_EXITING:
        raise InputError(
            f"The ramp {layout.label(ramp)} counts {daily.max():.0%} of the vehicles that come by "
            f"on {counted.dates[daily.argmax()]}, and the limit is 90%. Check its station."
        )
    exiting, coming = (_smoothed(x, _SHARE_WINDOW) for x in (flow, passing))
    return np.clip(exiting / np.maximum(coming, 1e-9), 0, MOST_EXITING)


def _note(
    layout: Layout,
    ramp: OnRamp | OffRamp,
    flow: np.ndarray,
    passing: np.ndarray,
    stations: str,
    is_known: bool,
) -> str | None:
    share = flow.sum() / max(passing.sum(), 1e-9)
    if isinstance(ramp, OffRamp):
        if not is_known:
            return f"is not counted, and takes the file's share of {ramp.share:.1%}."
        source = f"is not counted. By {stations}, it takes" if stations else "takes"
        return f"{source} a share that changes over the day, on average {share:.1%}."
    if stations:
        return f"is not counted. By {stations}, it adds {flow.mean():,.0f} veh/h on average."
    if not is_known and ramp.peak and layout.origin.peak:
        ratio = ramp.peak / layout.origin.peak
        return f"is not counted. By its peak, it adds {ratio:.1%} to the mainline's counts."
    return None


def _sign(ramp: OnRamp | OffRamp) -> int:
    return 1 if isinstance(ramp, OnRamp) else -1


def _smoothed(values: np.ndarray, minutes: int) -> np.ndarray:
    return ndimage.uniform_filter1d(values, minutes, axis=1, mode="reflect")
