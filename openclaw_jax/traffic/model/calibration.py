"""Calibrating a corridor on its counts, and judging the result on days left out."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_table
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file
from openclaw_jax.traffic.counts.stations import listing
from openclaw_jax.traffic.model.agreement import BLOCK, Agreement, Observed, known_mean
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.corridor_counts import read_counted
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.fit import Fit
from openclaw_jax.traffic.model.layout import Findings, Layout, Stretch
from openclaw_jax.traffic.model.layout_file import read_layout
from openclaw_jax.traffic.model.pictures import plot_fit
from openclaw_jax.traffic.model.prediction import Inputs, predicted
from openclaw_jax.traffic.model.ramp_flows import QUEUED, Counted, ramp_flows
from openclaw_jax.traffic.model.survey import surveyed
from openclaw_jax.traffic.outputs import check_outputs

# The decimals that a file keeps of each fitted value.
_DECIMALS = {
    "free_speed": 1,
    "slowdown": 3,
    "capacity": 0,
    "wave_speed": 1,
    "capacity_drop": 3,
    "speed_bias": 2,
    "capacity_spread": 3,
    "ramp_share": 2,
    "mainline_drop": 2,
}
_MOST_DAYS = 40  # to fit on
# A model fails if its error of speed is this many times the average's, and above so many km/h.
_WORSE, _NOTABLE = 1.3, 12.0
FITTED, AVERAGE = "fitted, days left out", "the average for the time of day"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` found. `print` gives its tables. Values are in the file's units."""

    before: Layout  # as in the file
    layout: Layout  # with the fitted values
    checks: dict[str, Agreement]  # by model and days
    notes: tuple[str, ...]
    left_out: tuple[str, ...]  # the dates
    clock: str  # the time at which each day begins
    inputs: tuple[Path, ...] = ()  # the files that it was made from

    @property
    def model(self) -> dict[str, float]:
        """The fitted values."""
        return _values(self.layout)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Their 95% intervals."""
        return {str(name): ends for name, ends in self.layout.intervals.items()}

    @property
    def errors(self) -> dict[str, tuple[float, float]]:
        """Root mean square errors of flow and speed, by model and days."""
        return {name: check.errors() for name, check in self.checks.items()}

    @property
    def detector_errors(self) -> dict[str, dict[str, tuple[float, float]]]:
        """Each station's errors on the days left out: the model's, and the average's."""
        return {
            x.station: {
                "model": self.checks[FITTED].errors(i),
                "average": self.checks[AVERAGE].errors(i),
            }
            for i, x in enumerate(self.layout.detectors)
            if x.station is not None
        }

    @property
    def vehicle_hours(self) -> dict[str, float]:
        """Those of a mean day left out: "measured" and "modelled"."""
        return dict(zip(("measured", "modelled"), self.checks[FITTED].vehicle_hours(), strict=True))

    @property
    def disagreements(self) -> tuple[str, ...]:
        """Why the model does not reproduce the road. With any, reports give no saving."""
        return self.layout.disagreements

    def summary(self) -> dict[str, Any]:
        """All figures as plain values, for JSON."""

        def named(errors: dict[str, tuple[float, float]]) -> dict[str, Any]:
            return {name: {"flow": flow, "speed": speed} for name, (flow, speed) in errors.items()}

        return {
            "model": self.model,
            "intervals": self.intervals,
            "errors": named(self.errors),
            "detector_errors": {name: named(x) for name, x in self.detector_errors.items()},
            "vehicle_hours": self.vehicle_hours,
            "disagreements": self.disagreements,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        def cells(flow: float, speed: float) -> list[str]:
            return ["no data"] * 2 if math.isnan(flow) else [f"{flow:,.0f}", f"{speed:.1f}"]

        old, units = _values(self.before), self.layout.units
        ends = {name: f"{low:g} to {high:g}" for name, (low, high) in self.intervals.items()}
        values = [["", "file", "fitted", "95% interval"]]
        values += [
            [k, f"{old.get(k, 1):g}", f"{x:g}", ends.get(k, "")] for k, x in self.model.items()
        ]
        errors = [
            [
                "root mean square error",
                "flow, veh/h",
                f"speed, {units}",
                "vehicle-hours",
                "measured",
            ]
        ]
        for name, check in self.checks.items():
            hours = [f"{x:,.0f}" for x in reversed(check.vehicle_hours())]
            errors.append([name, *cells(*check.errors()), *hours])
        stations = [["on the days left out", "flow", "speed", "the average's flow", "and speed"]]
        for name, found in self.detector_errors.items():
            stations.append([name, *cells(*found["model"]), *cells(*found["average"])])
        verdict = ["The model reproduces the days left out."]
        if self.disagreements:
            verdict = ["The model does not reproduce the road, so reports will give no saving."]
            verdict += [f"- {text}" for text in self.disagreements]
        tables = map(format_table, (values, errors, stations))
        return "\n\n".join(["\n".join(self.notes), *tables, "\n".join(verdict)])

    def save(self, path: PathLike) -> None:
        """Write the fitted corridor file."""
        check_outputs([path], self.inputs)
        write_file(path, self.layout.to_toml().encode())

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw measured and modelled speeds on a day left out, and the fitted diagram."""
        check_outputs([] if path is None else [path], self.inputs)
        return plot_fit(self.checks[FITTED], self.left_out, self.clock, path)


def calibrate(road: PathLike, counts: PathLike, **options: Any) -> Calibration:
    """Fit a corridor's model to its detectors, and say whether it reproduces the road.

    The model is driven by the counts at the origin and the ramps, without control. Every third day
    is left out of the fit, and gives the error.

    Args:
        road: A corridor file whose origin and detectors name their stations.
        counts: A file or folder with those stations' counts and speeds, on two days or more.
        options: Such as `start` and `end`, as for `read_counts`. They override those under the
            corridor file's `[counts]`.
    """
    before = read_layout(road)
    chosen = before.count_options(options)
    counted = read_counted(counts, before, chosen, needs_speeds=True)
    block = counted.interval * math.ceil(BLOCK / counted.interval)
    if counted.origin.shape[1] < block:
        raise InputError(f"Calibration needs at least {block} minutes a day. Choose a later end.")
    layout, survey_notes = surveyed(before, counted)
    demand = ramp_flows(layout, counted)
    measured = Observed.in_blocks(counted.flows, counted.speeds, None, block)
    days, day_notes = _usable_days(counted, measured, counts)
    inputs = Inputs(demand.entering, demand.exit_shares, doubt=demand.doubt)
    dates = list(map(str, counted.dates))
    found = fit_and_check(layout, inputs, measured, block, days, dates, chosen.start_clock())
    return dataclasses.replace(
        found,
        before=before,
        notes=(*counted.notes, *demand.notes, *survey_notes, *day_notes, *found.notes),
        inputs=(Path(road).absolute(), Path(counts).absolute()),
    )


def fit_and_check(
    layout: Layout,
    inputs: Inputs,
    measured: Observed,
    block: int,
    days: np.ndarray,
    dates: Sequence[str],
    clock: str,
) -> Calibration:
    """Fit on two thirds of these days, and check on the others.

    Args:
        days: Their indices. With a second axis, those of one row are left out together.
    """
    left_out = days[1::3].ravel()
    used = np.setdiff1d(days, left_out)
    used = used[np.unique(np.linspace(0, len(used) - 1, _MOST_DAYS).round().astype(int))]

    def on(days: np.ndarray) -> tuple[Inputs, Observed]:
        return jax.tree.map(lambda x: x[days] if np.ndim(x) else x, (inputs, measured))

    def check(layout: Layout, days: np.ndarray) -> Agreement:
        own, readings = on(days)
        return Agreement(layout, readings, predicted(layout, own, block), block)

    fitted, fit_notes = _fitted(layout, *on(used), block)
    checks = {
        "the file's model, days left out": check(layout, left_out),
        FITTED: check(fitted, left_out),
        "fitted, days used": check(fitted, used),
        AVERAGE: Agreement(fitted, on(left_out)[1], _average(on(used)[1], len(left_out)), block),
    }
    findings = Findings(intervals=fitted.intervals, disagreements=tuple(_disagreements(checks)))
    split = (
        f"Fitted on {len(used)} day(s), with every third left out ({len(left_out)}). Readings are "
        f"compared over {block} minutes."
    )
    fitted = fitted.model_copy(update={"calibration": findings})
    labels = tuple(dates[day] for day in left_out)
    return Calibration(layout, fitted, checks, (split, *fit_notes), labels, clock)


def _usable_days(
    counted: Counted, measured: Observed, counts: PathLike
) -> tuple[np.ndarray, list[str]]:
    """The days that have readings and begin in free flow, and notes that name the other days."""
    speeds, dates = measured.speeds, np.array(counted.dates)
    begins_in_queue = (speeds[:, 0] < QUEUED * np.nanquantile(counted.speeds, 0.9)).any(1)
    unusable = {
        "have no readings": np.isnan(speeds).all((1, 2)),
        "begin in a queue, and need an earlier start": begins_in_queue,
    }
    notes = [
        f"Not used, since they {k}: {listing(dates[x].tolist(), 3)}."
        for k, x in unusable.items()
        if x.any()
    ]
    days = np.flatnonzero(~np.any(list(unusable.values()), 0))
    if len(days) < 2:
        problem = f"Calibration needs two days, to leave one out, and {counts} has {len(days)}."
        raise InputError(" ".join([problem, *notes]))
    return days, notes


def _fitted(
    layout: Layout, inputs: Inputs, measured: Observed, block: int
) -> tuple[Layout, list[str]]:
    """The corridor with the values that fit these days, and what the user should know of them."""

    def in_file(name: str, value: float) -> float:
        return round(value / (layout.km if name.endswith("speed") else 1), _DECIMALS[name]) + 0.0

    fit = Fit(layout, inputs, measured, block)
    if not (measured.speeds < QUEUED * fit.usual_speed).any():
        speed = in_file("free_speed", float(np.nanmean(measured.speeds)))
        plain = layout.with_model(free_speed=speed, slowdown=None, speed_bias=None)
        note = "No queue was measured, so only the free speed is fitted. The rest is the file's."
        return plain.model_copy(update={"calibration": None}), [note]
    found = fit.run()
    values = {name: in_file(name, value) for name, value in found.values.items()}
    intervals: Any = {k: [in_file(k, x) for x in ends] for k, ends in found.intervals.items()}
    stretches = _stretches(layout, fit.cells, found.factors)
    changes = {"stretches": stretches or None, "calibration": Findings(intervals=intervals)}
    notes = [
        f"{name} ended at an end of the range searched, so the data may not tell its value."
        for name in found.at_bounds
    ]
    if stretches:
        parts = [f"{x.factor:.0%} from {x.at:g} to {x.until:g}" for x in stretches]
        notes.append(
            f"Shares of the capacity along the road: {', '.join(parts)} {layout.length_unit}."
        )
    fitted = layout.with_model(**values)
    return fitted.model_copy(update=changes), notes


def _stretches(layout: Layout, cells: Cells, factors: np.ndarray) -> tuple[Stretch, ...]:
    edges = np.minimum(np.round(cells.edges / layout.km, 3), layout.length).tolist()
    found = []
    for factor, run in itertools.groupby(
        range(len(factors)), lambda i: round(float(factors[i]), 2)
    ):
        if factor != 1 and (own := list(run)):
            found.append(Stretch(at=edges[own[0]], until=edges[own[-1] + 1], factor=factor))
    return tuple(found)


def _average(used: Observed, days: int) -> Observed:
    """So many days of the average, with a detector's overall mean at the times that have none."""

    def average(x: Any) -> np.ndarray:
        by_time = known_mean(x, 0)
        filled = np.where(np.isnan(by_time), np.nan_to_num(known_mean(x, (0, 1))), by_time)
        return np.broadcast_to(filled, (days, *filled.shape))

    return Observed(*(average(x) if np.ndim(x) else x for x in used))


def _disagreements(checks: dict[str, Agreement]) -> list[str]:
    found, layout = checks[FITTED].disagreements(), checks[FITTED].layout
    model, average = checks[FITTED].errors()[1], checks[AVERAGE].errors()[1]
    if model > max(_WORSE * average, _NOTABLE / layout.km):
        found.append(
            f"Its speeds are off by {model:.1f} {layout.units}, and the plain average for the time "
            f"of day by only {average:.1f}. Compare the queues in the picture: check that their "
            "cause lies within the corridor, and leave out days with incidents."
        )
    return found


def _values(layout: Layout) -> dict[str, float]:
    diagram = Diagram.of(layout)
    return {
        "free_speed": round(diagram.free_speed / layout.km, 1),
        "slowdown": diagram.slowdown or 0.0,
        "capacity": diagram.capacity,
        "wave_speed": round(diagram.wave_speed / layout.km, 1),
        "capacity_drop": diagram.capacity_drop,
        "speed_bias": diagram.speed_bias or 0.0,
        "capacity_spread": diagram.capacity_spread or 0.0,
    } | layout.model.model_dump(include={"ramp_share", "mainline_drop"}, exclude_none=True)
