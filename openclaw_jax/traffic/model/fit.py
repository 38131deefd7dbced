"""Fitting the model to detectors by least squares, with an interval for each value.

Whether a queue forms depends on the capacity in jumps, so derivatives mislead, and a search that
follows them ends wherever it happens to stick. Each round here simulates a cloud of values around
the present ones, fits a plane through the results, and takes a Gauss-Newton step on that plane. The
cloud starts wide, around values that are read off the counts, and narrows.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, optimize, stats

from openclaw_jax.traffic.model.agreement import Observed, known_mean, stands_for
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.layout import Layout
from openclaw_jax.traffic.model.prediction import simulate
from openclaw_jax.traffic.model.ramp_flows import QUEUED, RampFlows


class _Unknown(NamedTuple):
    low: float
    high: float
    cloud: float  # the first round's standard deviation
    doubt: float  # the standard deviation of the first guess


# Counts tell the flow out of a queue far better than the capacity, so that is what is searched.
# The wave speed is kept to the range observed on freeways.
_UNKNOWNS = {
    "free_speed": _Unknown(0, 0, 4, 15),  # its range is set around the measured speeds
    "slowdown": _Unknown(0, 0.35, 0.05, 0.2),
    "discharge": _Unknown(900, 2700, 70, 300),
    "wave_speed": _Unknown(10, 25, 3, 6),
    "capacity_drop": _Unknown(0, 0.35, 0.04, 0.08),
    "speed_bias": _Unknown(0, 0.7, 0.1, 0.2),
}
_NAMED = len(_UNKNOWNS)
_FACTOR, _LUCK = _Unknown(0.6, 1.4, 0.03, 0.04), _Unknown(0.88, 1.12, 0.025, 0.03)
_OFTEN = 0.25  # a stretch is a bottleneck if queues start in it this often, beside the main one
_CRAWLING = 0.5  # a share of the usual speed
_ROUNDS, _AVERAGED, _NARROWEST = 16, 4, 0.15
# These errors weigh the same: in a lane's flow (veh/h), in speed (km/h), and in the vehicles on the
# road, as a share of their mean number.
_FLOW_ERROR, _SPEED_ERROR, _VEHICLES_ERROR = 200.0, 10.0, 0.07
_INDEPENDENT = 30  # errors last, so a day is worth only about so many independent readings


class FitResult(NamedTuple):
    """What a fit found, in km/h and veh/h."""

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%
    factors: np.ndarray  # [cells]
    capacity_spread: float
    at_bounds: list[str]


class Fit:
    """Least squares over the diagram, each day's luck, and a factor for each further bottleneck.

    A factor holds for a stretch, which is the road between two detectors. That of the main
    bottleneck is 1, so `capacity` is its own.
    """

    def __init__(self, layout: Layout, demand: RampFlows, measured: Observed, block: int) -> None:
        self.layout, self.demand, self.measured, self.block = layout, demand, measured, block
        self.usual_speed = float(np.nanquantile(measured.speeds, 0.9))
        self.is_used = ~np.isnan(measured.flows + measured.speeds).all((0, 1))
        self.cells = Cells.of(layout, fastest=1.2 * self.usual_speed)
        used_cells = self.cells.detector_cells[self.is_used]
        self.stretch_of = np.searchsorted(used_cells, np.arange(len(self.cells.lanes)))
        stretches = np.arange(len(used_cells) + 1)
        lanes = [self.cells.lanes[self.stretch_of == i].min(initial=12) for i in stretches]
        flows, speeds = (x[..., self.is_used] for x in measured[:2])
        # `[days, blocks, stretches]`: the flow in a lane, and whether a queue starts there, as
        # it does after a slow detector, if the next one is not slow.
        self.through = flows[..., [*stretches[:-1], -1]] / lanes
        is_slow = np.pad(speeds < QUEUED * self.usual_speed, [(0, 0), (0, 0), (1, 1)])
        self.heads = is_slow[..., :-1] & ~is_slow[..., 1:] & np.isin(stretches, self.stretch_of)
        # No detector shows where the last one's queue ends, so dense free traffic must not count.
        self.heads[..., -1] &= speeds[..., -1] < _CRAWLING * self.usual_speed
        self.main = int(self.heads.sum((0, 1)).argmax())

    def run(self) -> FitResult:
        """Search, and take the intervals from how much the days disagree."""
        start, fitted = self._first_guess()
        speeds = {"low": 0.7 * self.usual_speed, "high": 1.15 * self.usual_speed}
        shared = [
            *(_UNKNOWNS | {"free_speed": _UNKNOWNS["free_speed"]._replace(**speeds)}).values()
        ]
        shared += [_FACTOR] * len(fitted)
        size, days = len(shared), len(self.measured.flows)
        low, high, cloud, doubt = np.array([*shared, *[_LUCK] * days]).T
        first = np.append(start, np.ones(days)).clip(low, high)
        planes = jax.jit(lambda *x: self._planes(fitted, *x))
        offsets, values, path = _cloud(size + 1), first, []
        for width in np.geomspace(1, _NARROWEST, _ROUNDS - _AVERAGED + 1)[
            np.minimum(np.arange(_ROUNDS), _ROUNDS - _AVERAGED)
        ]:
            found = planes(values[:size], values[size:], offsets, width * cloud[: size + 1])
            curvature, slopes = _joined(*(np.asarray(x, float) for x in found))
            # The first guess counts too, which settles what the counts leave open.
            precision = curvature + np.diag(doubt**-2)
            pull = (values - first) / doubt**2
            slopes[:, size:] += np.diag(pull[size:])
            slope = slopes.sum(0) + np.pad(pull[:size], (0, days))
            root, reach = linalg.cholesky(precision * np.outer(cloud, cloud)), 1.5 * width
            bounds = np.clip([(low - values) / cloud, (high - values) / cloud], -reach, reach)
            target = -linalg.solve_triangular(root, slope * cloud, trans="T")
            values = values + cloud * optimize.lsq_linear(root, target, bounds, "bvls").x
            # Luck that all days share is the same as a larger drop, so it is counted as that.
            drop = np.clip(1 - (1 - values[4]) / values[size:].mean(), low[4], high[4])
            values[size:] *= (1 - drop) / (1 - values[4])
            values[4] = drop
            values = values.clip(low, high)
            path.append((values, precision, slopes))
        values, precision, slopes = (np.mean(x, 0) for x in zip(*path[-_AVERAGED:], strict=True))
        inverse = np.linalg.inv(precision)
        spread = math.sqrt(np.mean((values[size:] - 1) ** 2 + np.diag(inverse)[size:]))
        # The larger of two estimates: the one that the errors' size implies, and that from how
        # differently the days pull (a cluster-robust sandwich).
        pulls = slopes @ inverse[:, :_NAMED]
        pulls -= pulls.mean(0)
        covariances = inverse[:_NAMED, :_NAMED], pulls.T @ pulls * days / max(days - 1, 1)
        named, intervals = _with_intervals(values[:_NAMED], covariances, low, high, days)
        place = (values - low) / (high - low)
        bounded = [x for x, at in zip(_UNKNOWNS, place, strict=False) if not 0.005 < at < 0.995]
        factors = np.asarray(self._factors(fitted, values[:size]))
        return FitResult(named, intervals, factors, spread, bounded)

    def _first_guess(self) -> tuple[np.ndarray, np.ndarray]:
        """Values read off the counts, and the stretches whose factors are among them."""
        discharges = known_mean(np.where(self.heads, self.through, np.nan), (0, 1))
        discharges = np.nan_to_num(discharges, nan=np.nanquantile(self.through, 0.9))
        discharge = discharges[self.main]
        busiest = np.median(np.nan_to_num(self.through[..., self.main]).max(1))
        drop = np.clip(1 - discharge / max(busiest, 1), 0.03, 0.2)
        how_often = self.heads.sum((0, 1))
        fitted = np.setdiff1d(np.flatnonzero(how_often > _OFTEN * how_often.max()), self.main)
        factors = discharges[fitted] / discharge
        return np.array([self.usual_speed, 0.1, discharge, 18, drop, 0, *factors]), fitted

    def _factors(self, fitted: np.ndarray, values: Any) -> jax.Array:
        """`[cells]`. A stretch in which no queues start just carries its highest flow."""
        capacity = values[2] / (1 - values[4])
        factors = jnp.clip(np.nan_to_num(self.through).max((0, 1)) / capacity, 1, _FACTOR.high)
        return factors.at[fitted].set(values[_NAMED:]).at[self.main].set(1)[self.stretch_of]

    def _planes(
        self, fitted: np.ndarray, shared: Any, luck: Any, offsets: Any, cloud: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each day's JᵀJ, Jᵀr and rᵀr, for the shared values and then its own luck."""
        lanes = self.cells.lanes[self.cells.detector_cells]
        lengths = stands_for(self.layout, self.is_used)
        flows, speeds = self.measured[:2]
        known = ~np.isnan(flows), ~np.isnan(flows + speeds)
        measured = Observed(np.nan_to_num(flows), np.nan_to_num(speeds))
        vehicles = measured.vehicles(lengths, known[1])
        # All detectors' flows together weigh as much as their speeds, and as the vehicles.
        weight = 1 / math.sqrt(self.is_used.sum())

        def residuals(values: jax.Array, day: jax.Array) -> jax.Array:
            def own(x: Any) -> jax.Array:
                return jnp.asarray(x)[day][None]

            free_speed, slowdown, discharge, wave_speed, drop, bias = values[:_NAMED]
            diagram = Diagram.of(self.layout).replace(
                free_speed=jnp.minimum(free_speed, 1.2 * self.usual_speed),
                slowdown=slowdown,
                speed_bias=bias,
                capacity=discharge / (1 - jnp.maximum(drop, 0)),
                wave_speed=jnp.maximum(wave_speed, 5),
                capacity_drop=jnp.maximum(drop, 0),
            )
            cells = dataclasses.replace(self.cells, factors=self._factors(fitted, values[:-1]))
            entering, shares = map(own, self.demand[:2])
            found = simulate(cells, diagram.with_luck(values[-1]), entering, shares, self.block)
            found = found._replace(waiting=0)  # which no detector sees
            parts = [
                weight * own(known[0]) * (found.flows - own(measured.flows)) / _FLOW_ERROR / lanes,
                weight * own(known[1]) * (found.speeds - own(measured.speeds)) / _SPEED_ERROR,
                (found.vehicles(lengths, own(known[1])) - own(vehicles))
                / (_VEHICLES_ERROR * vehicles.mean()),
            ]
            return jnp.concatenate([x.ravel() for x in parts]) / math.sqrt(3 * flows.shape[1])

        def plane(day: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            members = jnp.append(shared, luck[day]) + offsets * cloud
            found = jax.vmap(residuals, (0, None))(members, day)
            with jax.default_matmul_precision("highest"):
                jacobian, mean = offsets.T @ found / len(found) / cloud[:, None], found.mean(0)
                return jacobian @ jacobian.T, jacobian @ mean, mean @ mean

        return jax.lax.map(plane, jnp.arange(len(flows)))


def _cloud(size: int) -> np.ndarray:
    """Standard normal points in opposite pairs, whose covariance is exactly the identity."""
    count = 2 ** math.ceil(math.log2(max(32, 2 * size)))
    points = stats.norm.ppf(stats.qmc.Sobol(size, seed=0).random(count))
    points = np.concatenate([points, -points])
    return points @ linalg.inv(linalg.sqrtm(points.T @ points / len(points)))


def _joined(
    curvatures: np.ndarray, slopes: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The days' planes as one problem over the shared values and every day's luck."""
    days, size = len(squares), slopes.shape[1] - 1
    weight = _INDEPENDENT / max(squares.mean(), 0.01)
    curvature, slope = np.zeros((size + days, size + days)), np.zeros((days, size + days))
    for day in range(days):
        own = [*range(size), size + day]
        curvature[np.ix_(own, own)] += weight * curvatures[day]
        slope[day, own] = weight * slopes[day]
    return curvature, slope


def _with_intervals(
    values: np.ndarray, covariances: Any, low: np.ndarray, high: np.ndarray, days: int
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """The values of a corridor file, in which the capacity stands for the discharge."""
    discharge, drop = values[2], values[4]
    change = np.eye(_NAMED)
    change[2, [2, 4]] = 1 / (1 - drop), discharge / (1 - drop) ** 2
    values = np.array([*values[:2], discharge / (1 - drop), *values[3:]])
    variance = np.max([np.diag(change @ x @ change.T) for x in covariances], 0)
    reach = stats.t.ppf(0.975, max(days - 1, 2)) * np.sqrt(variance)
    ends = np.clip(
        [values - reach, values + reach], low[:_NAMED], [*high[:2], 4000, *high[3:_NAMED]]
    )
    names = [name.replace("discharge", "capacity") for name in _UNKNOWNS]
    intervals = {name: (float(a), float(b)) for name, a, b in zip(names, *ends, strict=True)}
    return dict(zip(names, values.tolist(), strict=True)), intervals
