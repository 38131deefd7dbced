"""Fitting the model to detectors, with an interval for each value.

A merge breaks down partly by chance, so no simulation can tell just when. Least squares would
punish a breakdown at the wrong time twice, and so prefer a model with no capacity drop at all. Each
day is therefore simulated several times, and scored by how well those tries together forecast it.
The score is a smooth form of the continuous ranked probability score (Gneiting and Raftery 2007).
"""

import dataclasses
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from openclaw_jax.core.config import core_count
from openclaw_jax.execution import compiler
from openclaw_jax.traffic.model.agreement import Observed, known_mean, stands_for
from openclaw_jax.traffic.model.cells import Cells
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.layout import Layout
from openclaw_jax.traffic.model.posterior import Unknown, posterior
from openclaw_jax.traffic.model.prediction import Chance, Inputs, simulate
from openclaw_jax.traffic.model.ramp_flows import QUEUED


class _Values(NamedTuple):
    """What is searched. Counts tell the flow out of a queue far better than the capacity."""

    free_speed: Any
    slowdown: Any
    discharge: Any
    wave_speed: Any
    capacity_drop: Any
    speed_bias: Any
    capacity_spread: Any
    ramp_share: Any
    mainline_drop: Any = None  # which only a log of the ramps' queues can tell

    @property
    def capacity(self) -> Any:
        return self.discharge / (1 - self.capacity_drop)

    def for_a_file(self) -> dict[str, Any]:
        """The values of a corridor file, in which the capacity stands for the discharge."""
        values = self._replace(discharge=self.capacity)._asdict()
        return {k.replace("discharge", "capacity"): x for k, x in values.items() if x is not None}


_UNKNOWNS = _Values(
    free_speed=Unknown(0.7, 1.2, 0.1),  # in shares of the usual speed
    slowdown=Unknown(0, 0.45, 0.2),
    discharge=Unknown(900, 2600, 200),
    wave_speed=Unknown(10, 25, 6),  # the range observed on freeways
    capacity_drop=Unknown(0, 0.35, 0.08),
    speed_bias=Unknown(0, 1, 0.4),
    capacity_spread=Unknown(0, 0.3, 0.1),
    ramp_share=Unknown(0.4, 1.2, 0.2),
    mainline_drop=Unknown(0, 1, 0.3),
)
_FACTOR = Unknown(0.6, 1.4, 0.04)
_OFTEN = 0.25  # a stretch is a bottleneck if queues start in it this often, beside the main one
_CRAWLING = 0.5  # a share of the usual speed
_SIMULATED_DAYS = 36  # for each set of values; every day gets at least two tries
# These errors weigh the same: in a lane's flow (veh/h), in speed (km/h), and in the vehicles on the
# road, as a share of their mean number.
_FLOW_ERROR, _SPEED_ERROR, _VEHICLES_ERROR = 200.0, 10.0, 0.07
_NOISE = 0.5  # in those units; smaller errors count by their square, as a detector's noise should


class FitResult(NamedTuple):
    """What a fit found, in km/h and veh/h."""

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%
    factors: np.ndarray  # [cells]
    at_bounds: list[str]


class Fit:
    """A search over the diagram, and a factor for each further bottleneck.

    A factor holds for a stretch, which is the road between two detectors. That of the main
    bottleneck is 1, so `capacity` is its own.
    """

    def __init__(self, layout: Layout, inputs: Inputs, measured: Observed, block: int) -> None:
        self.layout, self.inputs, self.measured, self.block = layout, inputs, measured, block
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
        if inputs.limits is not None:  # under which traffic is slow without any bottleneck
            self.heads &= (inputs.limits == 1).all((1, 2))[:, None, None]
        self.main = int(self.heads.sum((0, 1)).argmax())

        how_often = self.heads.sum((0, 1))
        self.others = np.setdiff1d(np.flatnonzero(how_often > _OFTEN * how_often.max()), self.main)
        self.named = len(_UNKNOWNS) - (not measured.has_waiting)

    def run(self) -> FitResult:
        """Search for the values."""
        speeds = Unknown(*(self.usual_speed * x for x in _UNKNOWNS.free_speed))
        unknowns = _UNKNOWNS._replace(free_speed=speeds)[: self.named]
        days = len(self.inputs.entering)

        def chance(seed: int) -> Chance:
            return Chance.draw(self.cells, self.inputs, max(2, _SIMULATED_DAYS // days), seed)

        guess, device = self._first_guess(), compiler.find_devices(None)[0]
        traced = compiler.trace(self._scores, device, guess.astype("f4"), chance(0))
        score = compiler.compile_traced(traced, device)

        def scores(cloud: np.ndarray, round_: int) -> np.ndarray:
            shared = jax.device_put(chance(round_))
            with ThreadPoolExecutor(core_count()) as pool:
                found = pool.map(lambda x: np.asarray(score(x, shared)), cloud.astype("f4"))
                return np.array(list(found))

        mean, covariance = posterior(scores, guess, [*unknowns, *[_FACTOR] * len(self.others)])
        named, (low, high, _) = mean[: self.named], np.array(unknowns).T
        place = (named - low) / (high - low)
        # A road may well have none of what starts at 0, or all of what ends at 1.
        is_bounded = ((place < 0.02) & (low != 0)) | ((place > 0.98) & (high != 1))
        return FitResult(
            _Values(*named.tolist()).for_a_file(),
            _intervals(named, covariance[: self.named, : self.named], low, high, days),
            np.asarray(self._factors(mean)),
            list(itertools.compress(_Values._fields, is_bounded)),
        )

    def _first_guess(self) -> np.ndarray:
        """Values that are read off the counts."""
        discharges = known_mean(np.where(self.heads, self.through, np.nan), (0, 1))
        discharges = np.nan_to_num(discharges, nan=np.nanquantile(self.through, 0.9))
        discharge = discharges[self.main]
        busiest = np.median(np.nan_to_num(self.through[..., self.main]).max(1))
        drop = np.clip(1 - discharge / max(busiest, 1), 0.03, 0.2)
        named = _Values(self.usual_speed, 0.15, discharge, 18, drop, 0.2, 0.05, 0.8, 0.8)
        return np.array([*named[: self.named], *discharges[self.others] / discharge])

    def _factors(self, values: Any) -> jax.Array:
        """`[cells]`. A stretch in which no queues start just carries its highest flow."""
        highest = np.nan_to_num(self.through).max((0, 1))
        factors = jnp.clip(highest / _Values(*values[: self.named]).capacity, 1, _FACTOR.high)
        return (
            factors.at[self.others].set(values[self.named :]).at[self.main].set(1)[self.stretch_of]
        )

    def _scores(self, values: jax.Array, chance: Chance) -> jax.Array:
        """Each day's score with these values."""
        lanes = self.cells.lanes[self.cells.detector_cells]
        lengths = stands_for(self.layout, self.is_used)
        flows, speeds = self.measured[:2]
        known = ~np.isnan(flows), ~np.isnan(flows + speeds)
        measured = Observed(*map(np.nan_to_num, self.measured))
        vehicles_error = _VEHICLES_ERROR * measured.vehicles(lengths, known[1]).mean()

        def scaled(x: Observed) -> list[jax.Array]:
            """Flows, speeds, and the vehicles that drive and wait, in units of their errors."""
            driving = x._replace(waiting=0).vehicles(lengths, known[1])
            vehicles = [driving + x.waiting, x.waiting] if measured.has_waiting else [driving]
            return [
                known[0] * x.flows / (_FLOW_ERROR * lanes),
                known[1] * x.speeds / _SPEED_ERROR,
                jnp.stack(vehicles, -1) / vehicles_error,
            ]

        diagram = Diagram.of(self.layout).replace(**_Values(*values[: self.named]).for_a_file())
        cells = dataclasses.replace(self.cells, factors=self._factors(values))
        one_try = functools.partial(simulate, cells, diagram, self.inputs, self.block)
        tries = jax.vmap(lambda x: scaled(one_try(x)))(chance)
        # All detectors' flows together weigh as much as their speeds, and as the vehicles.
        weights = 1 / self.is_used.sum(), 1 / self.is_used.sum(), 1
        parts = zip(weights, tries, scaled(measured), strict=True)
        scores = [weight * _forecast_score(x, y).sum(-1).mean(1) for weight, x, y in parts]
        return jnp.stack(scores).sum(0)


def _forecast_score(tries: jax.Array, measured: Any) -> jax.Array:
    """How far the tries are from what was measured, less half of how far they are apart."""

    def distance(a: Any, b: Any) -> jax.Array:
        return (jnp.sqrt((a - b) ** 2 + _NOISE**2) - _NOISE).mean(0)

    return distance(tries, measured) - distance(tries, jnp.roll(tries, 1, 0)) / 2


def _intervals(
    mean: np.ndarray, covariance: np.ndarray, low: np.ndarray, high: np.ndarray, days: int
) -> dict[str, tuple[float, float]]:
    """For each value of a file, its 95% interval within the range that was searched."""

    def in_file(values: Any) -> jax.Array:
        return jnp.array([*_Values(*values).for_a_file().values()])

    values, change = in_file(mean), np.asarray(jax.jacobian(in_file)(mean))
    reach = stats.t.ppf(0.975, max(days - 1, 2)) * np.sqrt(np.diag(change @ covariance @ change.T))
    ends = np.clip([values - reach, values + reach], in_file(low), in_file(high))
    names = _Values(*low).for_a_file()
    return {name: (float(a), float(b)) for name, a, b in zip(names, *ends, strict=True)}
