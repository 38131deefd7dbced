"""Fitting a corridor's model to measured flows and speeds, by least squares."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from matplotlib.figure import Figure
from scipy import optimize, stats

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_table
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file
from openclaw_jax.traffic.counts.stations import listing
from openclaw_jax.traffic.model.cells import Cells, Diagram
from openclaw_jax.traffic.model.corridor_counts import Measurements, read_measurements
from openclaw_jax.traffic.model.layout import Layout, read_layout
from openclaw_jax.traffic.model.pictures import plot_fit
from openclaw_jax.traffic.outputs import check_outputs

FITTED = ("free_speed", "capacity", "wave_speed", "capacity_drop")
# Detectors average the speeds of passing vehicles, which overstates the speed of stop-and-go
# traffic and raises the fitted wave speed. So that is kept to the range observed on freeways.
_RANGES = {"capacity": (1000, 2800), "wave_speed": (10, 25), "capacity_drop": (0, 0.35)}
# These errors in a lane's flow (veh/h) and in speed (km/h) have the same weight.
_FLOW_ERROR, _SPEED_ERROR = 200.0, 10.0
_LEAST_BLOCK = 5  # minutes, over which readings are averaged
_GUESSES, _STARTS, _DAYS_TO_GUESS_ON = 128, 3, 6
_QUEUED = 0.7  # traffic below this share of the free speed is in a queue
# The flow at which a queue forms differs from day to day, and the flow out of it much less so. A
# fit that ignored that would shrink the drop, so each day's capacity may take one of these factors.
_DAYS_CAPACITIES = np.array([0.94, 0.97, 1, 1.03, 1.06], np.float32)
_COST_OF_A_STEP = 3.0  # the residual that each step away from a factor of 1 adds


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` found. `print` gives its table."""

    before: Layout  # as in the file
    layout: Layout  # with the fitted values
    # Root mean square errors of flow (veh/h) and speed (in the file's units), by model and days.
    errors: dict[str, tuple[float, float]]
    notes: tuple[str, ...]
    left_out: tuple[str, ...]  # the dates
    # Flows and speeds on those days, each `[days, blocks, detectors]`.
    measured: tuple[np.ndarray, np.ndarray]
    predicted: tuple[np.ndarray, np.ndarray]
    block: int  # minutes
    inputs: tuple[Path, ...] = ()  # the files that it was made from

    @property
    def model(self) -> dict[str, float]:
        """The fitted values, in the file's units."""
        return _in_file_units(Diagram.of(self.layout), self.layout)

    def __repr__(self) -> str:
        old = _in_file_units(Diagram.of(self.before), self.before)
        values = [[name, f"{old[name]:g}", f"{new:g}"] for name, new in self.model.items()]
        errors = [
            [name, f"{flow:,.0f}", f"{speed:.1f}"] for name, (flow, speed) in self.errors.items()
        ]
        heading = ["root mean square error", "flow, veh/h", f"speed, {self.layout.units}"]
        tables = format_table([["", "file", "fitted"], *values]), format_table([heading, *errors])
        return "\n\n".join(["\n".join(self.notes), *tables])

    def save(self, path: PathLike) -> None:
        """Write the corridor file with the fitted `[model]`."""
        check_outputs([path], self.inputs)
        write_file(path, self.layout.to_toml().encode())

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw measured and modelled speeds on a day left out, and the fitted diagram."""
        check_outputs([] if path is None else [path], self.inputs)
        return plot_fit(self.layout, self.left_out, self.measured, self.predicted, self.block, path)


def calibrate(road: PathLike, counts: PathLike, **options: Any) -> Calibration:
    """Fit free speed, capacity, wave speed and capacity drop to a corridor's detectors.

    The model is driven by the counts at the origin and the ramps, with no limit posted. Every
    third day is left out of the fit, and gives the error.

    Args:
        road: A corridor file whose origin, ramps and detectors name their stations.
        counts: A file with those stations' counts, and the detectors' speeds, on two days or more.
        options: Such as `start` and `end`, as for `read_counts`. They override those under the
            corridor file's `[counts]`.
    """
    layout = read_layout(road)
    data = read_measurements(counts, layout, layout.count_options(options))
    block = data.interval * math.ceil(_LEAST_BLOCK / data.interval)
    if data.flows.shape[1] < block:
        raise InputError(f"Calibration needs at least {block} minutes a day. Choose a later end.")
    fit = _Fit(layout, data, block)
    days, day_notes = _usable_days(fit, counts)
    is_left_out = np.arange(len(days)) % 3 == 1
    values, notes = fit.best(days[~is_left_out])
    rounded = _in_file_units(fit.diagram(values), layout)
    fitted = layout.with_model(**rounded)
    old, new = (np.array([getattr(Diagram.of(x), k) for k in FITTED]) for x in (layout, fitted))
    left_out = tuple(str(data.days.dates[day]) for day in days[is_left_out])
    split = (
        f"Fitted on {len(days) - len(left_out)} day(s), with every third left out "
        f"({len(left_out)}). Readings are compared over {block} minutes."
    )
    return Calibration(
        layout,
        fitted,
        {
            "the file's model, days left out": fit.errors(old, days[is_left_out]),
            "fitted, days left out": fit.errors(new, days[is_left_out]),
            "fitted, days used": fit.errors(new, days[~is_left_out]),
        },
        (*data.days.notes, *day_notes, split, *notes),
        left_out,
        jax.tree.map(lambda x: x[days[is_left_out]], fit.measured),
        jax.device_get(fit.predict(new, days[is_left_out])),
        block,
        (Path(road).absolute(), Path(counts).absolute()),
    )


def _usable_days(fit: "_Fit", counts: PathLike) -> tuple[np.ndarray, list[str]]:
    """The days that have readings and begin in free flow, and notes that name the other days."""
    speeds, dates = fit.measured[1], np.array(fit.data.days.dates)
    unusable = {
        "have no readings": np.isnan(speeds).all((1, 2)),
        "begin in a queue, and need an earlier start": (
            speeds[:, 0] < _QUEUED * fit.usual_speed
        ).any(1),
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


def _in_file_units(diagram: Diagram, layout: Layout) -> dict[str, float]:
    return {
        "free_speed": round(float(diagram.free_speed) / layout.km, 1),
        "capacity": round(float(diagram.capacity), 0),
        "wave_speed": round(float(diagram.wave_speed) / layout.km, 1),
        "capacity_drop": round(float(diagram.capacity_drop), 3),
    }


def _in_blocks(flows: Any, speeds: Any, block: int) -> tuple[Any, Any]:
    """Mean flows, and the mean speeds of the vehicles that passed."""

    def mean(x: Any) -> Any:
        whole = x.shape[1] // block
        return x[:, : whole * block].reshape(len(x), whole, block, -1).mean(2)

    return mean(flows), mean((flows + 1) * speeds) / mean(flows + 1)


class _Fit:
    """Least squares over the `FITTED` values, in km/h."""

    def __init__(self, layout: Layout, data: Measurements, block: int) -> None:
        self.layout, self.data, self.block = layout, data, block
        self.measured = _in_blocks(data.flows, data.speeds, block)
        self.usual_speed = float(np.nanquantile(data.speeds, 0.9))
        self.low, self.high = np.array(
            [(0.7 * self.usual_speed, 1.15 * self.usual_speed), *_RANGES.values()]
        ).T
        self.cells = Cells.of(layout, fastest=self.high.take([0, 2]).max())
        self.predict = jax.jit(self._predict)

    def diagram(self, values: Any) -> Diagram:
        return Diagram.of(self.layout).replace(**dict(zip(FITTED, values, strict=True)))

    def _predict(self, values: jax.Array, days: ArrayLike) -> tuple[jax.Array, jax.Array]:
        diagram, cells = self.diagram(values), self.cells
        no_limits = jnp.ones(len(self.layout.signs))
        flows, shares = self.data.days.flows, self.data.days.exit_shares
        shares = np.zeros((len(flows), 0), np.float32) if shares is None else shares

        def one_day(demand: jax.Array, exit_shares: jax.Array) -> Any:
            return jax.lax.scan(
                lambda vehicles, now: cells.advance(diagram, vehicles, no_limits, now, exit_shares),
                cells.at_start(diagram, demand[0], exit_shares),
                demand,
            )[1]

        minutes = jax.vmap(one_day)(jnp.asarray(flows)[days], jnp.asarray(shares)[days])
        return _in_blocks(minutes.flows, minutes.speeds, self.block)

    def _residuals(self, values: jax.Array, days: np.ndarray) -> jax.Array:
        """The residuals of all days, each with the capacity factor that fits it best."""
        free_speed, capacity, wave_speed, drop = values
        units = _FLOW_ERROR * self.cells.lanes[self.cells.detector_cells], _SPEED_ERROR

        def with_capacity(factor: jax.Array) -> jax.Array:
            own_drop = jnp.maximum(1 - (1 - drop) / factor, 0)
            predicted = self._predict(
                jnp.stack([free_speed, factor * capacity, wave_speed, own_drop]), days
            )
            parts = [
                ~np.isnan(y[days]) * (x - np.nan_to_num(y[days])) / unit
                for x, y, unit in zip(predicted, self.measured, units, strict=True)
            ]
            parts.append(jnp.full(len(days), _COST_OF_A_STEP * (factor - 1) / 0.03))
            return jnp.concatenate([part.reshape(len(days), -1) for part in parts], 1)

        residuals = jax.vmap(with_capacity)(jnp.asarray(_DAYS_CAPACITIES))
        return residuals[(residuals**2).sum(2).argmin(0), np.arange(len(days))].ravel()

    def errors(self, values: np.ndarray, days: np.ndarray) -> tuple[float, float]:
        """Root mean square errors of flow and of speed."""
        pairs = zip(self.predict(values, days), self.measured, strict=True)
        flow, speed = (float(np.sqrt(np.nanmean((x - y[days]) ** 2))) for x, y in pairs)
        return flow, speed / self.layout.km

    def best(self, days: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The values that fit these days best, and what the user should know about them.

        Whether a queue forms at all depends on the capacity, and derivatives do not show what a
        queue would do where there is none. So the search starts from the best of many guesses.
        """
        in_file = np.array([getattr(Diagram.of(self.layout), name) for name in FITTED], float)
        speeds = self.measured[1][days]
        queued = (speeds < _QUEUED * self.usual_speed).sum((1, 2))
        if not queued.any():
            note = (
                "No queue was measured, so only the free speed is fitted. The rest is the file's."
            )
            return np.array([np.nanmean(speeds), *in_file[1:]]), [note]

        few = days[np.argsort(-queued)[:: math.ceil(len(days) / _DAYS_TO_GUESS_ON)]]
        shares = stats.qmc.Sobol(len(FITTED), seed=0).random(_GUESSES)
        guesses = stats.qmc.scale(shares, self.low, self.high)
        # The data show free speed and capacity roughly, so the guesses mainly explore the others.
        lane_flows = self.measured[0][days] / self.cells.lanes[self.cells.detector_cells]
        guesses[:, 0] = speeds[speeds >= _QUEUED * self.usual_speed].mean()
        guesses[:, 1] = np.nanquantile(lane_flows, 0.995) * (0.9 + 0.35 * shares[:, 1])
        guesses = np.clip(guesses, self.low, self.high)
        costs = jax.lax.map(lambda x: (self._residuals(x, few) ** 2).sum(), guesses, batch_size=16)
        residuals = functools.partial(self._residuals, days=days)
        functions = _in_float64(jax.jit(residuals)), _in_float64(jax.jit(jax.jacfwd(residuals)))
        results = [
            optimize.least_squares(
                functions[0],
                start,
                functions[1],
                (self.low, self.high),
                x_scale=self.high - self.low,
                max_nfev=40,
            )
            for start in guesses[np.argsort(costs)[:_STARTS]]
        ]
        values = min(results, key=lambda result: result.cost).x
        place = (values - self.low) / (self.high - self.low)
        return values, [
            f"{name} ended at an end of the range searched, so the data may not tell its value."
            for name, share in zip(FITTED, place, strict=True)
            if not 0.005 < share < 0.995
        ]


def _in_float64(function: Callable[[np.ndarray], jax.Array]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.asarray(function(values), float)
