"""What a learning curve says: whether it has settled, where it stalled, and where it is heading."""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import optimize, special

BINS = 40
_LEAST_BINS = 12
_BAND = 0.05  # of the curve's range: changes within it do not count
_STRETCH = 0.2  # of the run: the shortest time without a change that counts as level


class Fit(NamedTuple):
    """A saturating curve. Its asymptote is None where the data leave it open."""

    shape: str
    curve: Callable[[np.ndarray], np.ndarray]
    asymptote: float | None
    margin: float  # two standard errors of the asymptote


class Diagnosis(NamedTuple):
    """The verdict on a curve. Its steps are the mean steps of bins."""

    verdict: Literal["too short", "flat", "improving", "declining", "unsettled", "converged"]
    settled_at: float | None = None
    plateaus: tuple[tuple[float, float], ...] = ()  # level stretches after which it improved again
    fit: Fit | None = None


def binned(
    steps: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means over `BINS` equal spans, without the empty ones."""
    index = np.minimum((steps * BINS / max(steps.max(initial=0), 1)).astype(int), BINS - 1)
    mass, *sums = (np.bincount(index, weights * x, BINS) for x in (1, steps, values))
    return sums[0][mass > 0] / mass[mass > 0], sums[1][mass > 0] / mass[mass > 0]


def diagnose(steps: np.ndarray, values: np.ndarray, sign: int = 1) -> Diagnosis:
    """Judge a binned curve. `sign` is −1 where lower is better.

    After smoothing over three bins, a stretch is level if it stays within 5% of the curve's range,
    or within its noise if that is more. A level last fifth is convergence, unless the curve has
    fallen from an earlier best.
    """
    if len(values) < _LEAST_BINS:
        return Diagnosis("too short")
    y = np.convolve(np.pad(sign * values, 1, "edge"), np.ones(3) / 3, "valid")
    # The median second difference measures the noise, whatever the trend.
    noise = np.median(np.abs(np.diff(values, 2))) / (0.6745 * np.sqrt(6))
    band, least = max(_BAND * np.ptp(y), 3 * noise), round(_STRETCH * len(y))
    if np.ptp(y) <= 1.5 * band:
        return Diagnosis("flat")

    plateaus: list[tuple[float, float]] = []
    start = 0
    while start < len(y):
        end = max(e for e in range(start + 1, len(y) + 1) if np.ptp(y[start:e]) <= band)
        if end - start >= least and y[end:].max(initial=-np.inf) > y[start:end].mean() + 3 * band:
            is_cut_by_noise = plateaus and steps[max(start - 2, 0)] <= plateaus[-1][1]
            first = plateaus.pop()[0] if is_cut_by_noise else float(steps[start])
            plateaus.append((first, float(steps[end - 1])))
            start = end - 1
        start += 1
    settled = min(s for s in range(len(y)) if np.ptp(y[s:]) <= band)
    if y[-least // 2 :].mean() < y.max() - 3 * band:
        return Diagnosis("declining", None, tuple(plateaus))
    early, late = y[-least:][: least // 2].mean(), y[-(least // 2) :].mean()
    if len(y) - settled < least:
        if late - early < -band:
            return Diagnosis("declining", None, tuple(plateaus))
        rises = late - early > band / 2
        return Diagnosis(
            "improving" if rises else "unsettled", None, tuple(plateaus), fit_curve(steps, values)
        )
    reached = int(np.argmax(y >= y[-least:].mean() - band))
    return Diagnosis("converged", float(steps[reached]), tuple(plateaus), fit_curve(steps, values))


def _exponential(t: np.ndarray, limit: float, first: float, rate: float) -> np.ndarray:
    return limit + (first - limit) * np.exp(-rate * t)


def _logistic(t: np.ndarray, limit: float, first: float, rate: float, middle: float) -> np.ndarray:
    return first + (limit - first) * special.expit(rate * (t - middle))


def fit_curve(steps: np.ndarray, values: np.ndarray) -> Fit | None:
    """The better, by Akaike's criterion, of an exponential and a logistic approach to a limit."""
    scale, centre, t = np.ptp(values) or 1.0, values.mean(), steps / steps[-1]
    y, fits = (values - centre) / scale, []
    shapes: list[tuple[str, Callable[..., np.ndarray], list[float]]] = [
        ("exponential", _exponential, [3.0]),
        ("logistic", _logistic, [10.0, t[np.abs(y - (y[0] + y[-1]) / 2).argmin()]]),
    ]
    for name, shape, guess in shapes:
        low, high = [-50, -50, 0, 0][: 2 + len(guess)], [50, 50, 500, 2][: 2 + len(guess)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optimize.OptimizeWarning)
            try:
                found, covariance = optimize.curve_fit(
                    shape, t, y, [y[-1], y[0], *guess], bounds=(low, high)
                )
            except RuntimeError:
                continue
        cost = len(y) * np.log(((shape(t, *found) - y) ** 2).mean() + 1e-12) + 2 * len(found)
        fits.append((cost, name, shape, found, 2 * np.sqrt(covariance[0, 0])))
    if not fits:
        return None
    _, name, shape, found, margin = min(fits, key=lambda fit: fit[0])
    known = margin < 0.5 and abs(found[0] - y[-1]) < 1
    return Fit(
        name,
        lambda x: centre + scale * shape(x / steps[-1], *found),
        float(centre + scale * found[0]) if known else None,
        float(scale * margin),
    )
