"""Whether a simulation of recorded days reproduces what the detectors measured on them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.traffic.model.cells import Minute
from openclaw_jax.traffic.model.layout import Layout
from openclaw_jax.traffic.model.ramp_flows import plausible_peaks, typical_peak

BLOCK = 5  # the least minutes over which readings are averaged
# The most by which a model may be off.
_HOURS = 0.15  # as a share of the vehicle-hours
_VEHICLES = 0.1  # as a share of a detector's vehicles
_SPEED = 15.0  # km/h, in a detector's mean speed
_RUSH_HOUR = 0.85  # counts hold a rush hour if they reach this share of the origin's peak


class Observed(NamedTuple):
    """Readings in blocks of some minutes, measured or simulated. A missing one is NaN."""

    flows: Any  # [days, blocks, detectors] veh/h
    speeds: Any  # [days, blocks, detectors] km/h
    waiting: Any = 0.0  # [days, blocks]: vehicles before the entries; counts have none

    @classmethod
    def in_blocks(cls, flows: Any, speeds: Any, waiting: Any, block: int) -> "Observed":
        """From readings by the minute: mean flows, and the mean speeds of the passing vehicles."""

        def mean(x: Any) -> Any:
            whole = x.shape[1] // block
            return x[:, : whole * block].reshape(len(x), whole, block, *x.shape[2:]).mean(2)

        speeds = mean((flows + 1) * speeds) / mean(flows + 1)
        return cls(mean(flows), speeds, 0.0 if waiting is None else mean(waiting))

    @classmethod
    def of(cls, minutes: Minute, block: int) -> "Observed":
        """From a simulation's minutes, with the axes `[days, minutes]`."""
        return cls.in_blocks(minutes.flows, minutes.speeds, minutes.queues.sum(2), block)

    @property
    def has_waiting(self) -> bool:
        """Whether the vehicles before the entries are known."""
        return np.ndim(self.waiting) > 0

    def vehicles(self, lengths: Any, is_known: Any) -> Any:
        """`[days, blocks]`: those that wait, and those that the known readings imply."""
        density = (self.flows * is_known) / (self.speeds + 0.1)
        return (density * lengths).sum(-1) + self.waiting


def stands_for(layout: Layout, is_used: np.ndarray) -> np.ndarray:
    """`[detectors]`: the km of road that are nearest to each detector that is used."""
    places = np.array([detector.at for detector in layout.detectors])[is_used]
    lengths = np.zeros(len(is_used))
    lengths[is_used] = np.diff([0, *(places[:-1] + places[1:]) / 2, layout.length])[: len(places)]
    return lengths * layout.km


@dataclasses.dataclass(frozen=True, eq=False)
class Agreement:
    """Simulated readings beside measured ones. Only what was measured is compared."""

    layout: Layout
    measured: Observed
    simulated: Observed
    block: int  # minutes

    def vehicle_hours(self) -> tuple[float, float]:
        """Those of a mean day, measured and simulated.

        Each detector's flow over its speed stands for the road that is nearest to it. The simulated
        ones include the wait to enter, since the counts are of vehicles that did enter.
        """
        is_known = ~np.isnan(self.measured.flows + self.measured.speeds)
        lengths = stands_for(self.layout, is_known.any((0, 1)))
        measured, simulated = (
            float(x.vehicles(lengths, is_known).sum(1).mean()) * self.block / 60
            for x in (Observed(*map(np.nan_to_num, self.measured)), self.simulated)
        )
        return measured, simulated

    def errors(self, detector: int | slice = slice(None)) -> tuple[float, float]:
        """Root mean square errors of flow and of speed, in the file's units; NaN without data."""
        pairs = zip(self.simulated[:2], self.measured[:2], strict=True)
        flow, speed = (known_mean((x - y)[..., detector] ** 2) ** 0.5 for x, y in pairs)
        return float(flow), float(speed) / self.layout.km

    def disagreements(self) -> list[str]:
        """In sentences, what the simulation gets wrong, and what to check."""
        found = [*self._of_flows(), *self._of_speeds()]
        measured, simulated = self.vehicle_hours()
        if not measured or abs(simulated / measured - 1) <= _HOURS:
            return found
        waiting = np.mean(self.simulated.waiting) * self.measured.flows.shape[1] * self.block / 60
        if waiting > (simulated - measured) / 2 > 0:
            advice = "Most of the excess waits to enter. Check the lanes, and each ramp's capacity."
        elif simulated > measured:
            advice = "Its queues are too long. Check the lanes, and that no exit is missing."
        else:
            advice = (
                "Its queues are too short. Check that their cause lies within the corridor, and "
                "that they do not reach the origin's station."
            )
        totals = f"{simulated:,.0f} vehicle-hours a day, where the detectors imply {measured:,.0f}"
        return [f"The simulation has {totals}. {advice}", *found]

    def _means(self, part: int) -> tuple[np.ndarray, np.ndarray]:
        """Each detector's mean flow (0) or speed (1), measured and simulated."""
        measured, simulated = self.measured[part], self.simulated[part]
        return known_mean(measured, (0, 1)), known_mean(simulated + 0 * measured, (0, 1))

    def _name(self, index: int) -> str:
        detector = self.layout.detectors[index]
        return detector.station or self.layout.label(detector)

    def _of_flows(self) -> list[str]:
        measured, simulated = self._means(0)
        wrong = np.flatnonzero(np.abs(simulated - measured) > np.maximum(_VEHICLES * measured, 100))
        return [
            f"{self._name(i)} counts {measured[i]:,.0f} veh/h, and the simulation passes "
            f"{simulated[i]:,.0f}{_more(wrong)}. Check the ramps before it, and that its station "
            "counts every lane."
            for i in wrong[:1]
        ]

    def _of_speeds(self) -> list[str]:
        measured, simulated = self._means(1)
        errors, layout = np.nan_to_num(np.abs(simulated - measured)), self.layout
        wrong = np.argsort(-errors)[: (errors > _SPEED).sum()]
        return [
            f"{self._name(i)} measures {measured[i] / layout.km:.0f} {layout.units} on average, "
            f"and the simulation {simulated[i] / layout.km:.0f}{_more(wrong)}. Check its place, "
            "and the lanes and ramps after it."
            for i in wrong[:1]
        ]


def contradicted_peaks(layout: Layout, entering: np.ndarray) -> list[str]:
    """Where the stations contradict the peak that a file gives to a ramp without a station."""
    origin, *ramps = np.moveaxis(entering, 2, 0)
    if not layout.origin.peak or (load := typical_peak(origin) / layout.origin.peak) < _RUSH_HOUR:
        return []
    return [
        f"The file gives the ramp {layout.label(ramp)} a peak of {ramp.peak:,.0f} veh/h, but the "
        f"stations around it show {typical_peak(flows):,.0f}. Correct it, as calibrating does."
        for ramp, flows in zip(layout.on_ramps, ramps, strict=True)
        if ramp.station is None and (ramp.peak or 0) * min(load, 1) > plausible_peaks(flows)[1]
    ]


def known_mean(values: Any, axis: Any = None) -> Any:
    """The mean of the values that are not NaN; NaN, without a warning, if there are none."""
    count = (~np.isnan(values)).sum(axis)
    return np.nansum(values, axis) / np.where(count > 0, count, np.nan)


def _more(wrong: np.ndarray) -> str:
    return f" ({len(wrong) - 1} more detector(s) are off too)" if len(wrong) > 1 else ""
