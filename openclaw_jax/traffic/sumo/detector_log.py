"""What SUMO's detectors recorded: as a file of counts, and as a measure of the capacity drop."""

import datetime as dt
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from openclaw_jax.io.files import spreadsheet_text
from openclaw_jax.reporting.statistics import mean_interval
from openclaw_jax.traffic.model.cells import Minute
from openclaw_jax.traffic.model.corridor import Corridor

_QUEUED = 0.65  # traffic below this share of the highest limit is in a queue
_SPEEDING_UP = 5  # km/h that traffic must gain across a bottleneck for the queue to start there
_STRETCH, _BEST = 15, 5  # minutes


def detector_rows(env: Corridor, minutes: Minute) -> Iterator[list[object]]:
    """Each named station's readings by the minute. Every day is dated as a Monday from 00:00."""
    layout = env.layout
    names = [layout.origin.station, *(x.station for x in layout.ramps)]
    names += [detector.station for detector in layout.detectors]
    flows = np.concatenate([minutes.entering, minutes.exiting, minutes.flows], 2)
    first_detector = len(names) - len(layout.detectors)
    # A detector at the origin may share its station, and has the speeds too.
    stations = {name: index for index, name in enumerate(names) if name}
    yield ["date_time", "station", "volume", f"speed ({layout.units})"]
    for day, minute in np.ndindex(flows.shape[:2]):
        stamp = dt.datetime(2001, 1, 1) + dt.timedelta(weeks=day, minutes=minute)
        for name, index in stations.items():
            count, speed = flows[day, minute, index] / 60, ""
            if index >= first_detector and count:
                speed = f"{minutes.speeds[day, minute, index - first_detector] / layout.km:.1f}"
            yield [f"{stamp:%Y-%m-%d %H:%M}", spreadsheet_text(name), f"{count:.5g}", speed]


def flows_around_breakdown(queued: np.ndarray, flows: np.ndarray) -> tuple[float, float] | None:
    """A day's flow before its first queue of a quarter of an hour or more, and out of that queue.

    Both are the flow of the best five minutes in a quarter of an hour, so that chance adds as much
    to one as to the other. The second is the mean over all such stretches of the queue.

    >>> queued = np.arange(50) >= 20
    >>> flows_around_breakdown(queued, np.where(queued, 5400, 6000))
    (6000.0, 5400.0)
    """
    if len(queued) < 2 * _STRETCH:
        return None
    lasting = sliding_window_view(queued, _STRETCH).min(1)
    if not lasting.any() or (start := int(lasting.argmax())) < _STRETCH:
        return None
    end = start + np.append(lasting[start:], False).argmin()
    means = sliding_window_view(flows, _BEST).mean(1)
    best = sliding_window_view(means, _STRETCH - _BEST + 1).max(1)
    return float(best[start - _STRETCH]), float(best[start:end].mean())


def breakdown_notes(env: Corridor, minutes: Minute, controller: str) -> list[str]:
    """The capacity drop of each bottleneck that has a detector on either side, and broke down."""
    cells, layout, notes = env.cells, env.layout, []
    speeds = uniform_filter1d(minutes.speeds, _BEST, axis=1)
    slow = speeds < _QUEUED * layout.km * env.rules.limits[-1]
    for cell in np.flatnonzero(cells.is_bottleneck):
        after = np.searchsorted(cells.detector_cells, cell)
        if not 0 < after < len(layout.detectors):
            continue
        # A queue that comes from further downstream is as slow after the bottleneck as before it.
        queued = slow[..., after - 1] & (speeds[..., after] > speeds[..., after - 1] + _SPEEDING_UP)
        days = [*filter(None, map(flows_around_breakdown, queued, minutes.flows[..., after]))]
        if len(days) > 1:
            before, during = np.array(days).T
            drop, low, high = mean_interval(1 - during / np.maximum(before, 1))
            notes.append(
                f"Under {controller}, the bottleneck at {cells.edges[cell] / layout.km:g} "
                f"{layout.length_unit} broke down on {len(days)} days. It passed "
                f"{before.mean():,.0f} veh/h before and {during.mean():,.0f} after: a capacity "
                f"drop of {drop:.1%} ({low:.1%} to {high:.1%})."
            )
    return notes or [
        f"Under {controller}, no bottleneck between two detectors broke down on two days or more, "
        "so no capacity drop was measured."
    ]
