"""How much each reported number says about a person's satisfaction s.

A *channel* is one kind of reported number, such as the rating, and is modelled as
y = offset + slope × s + noise. Its slope and noise are learned by regressing it on what the model
and the *other* channels say about s, so that no channel is judged by its agreement with itself.
The channels of one task are blended into one estimate of s, which is called a *reading*.
"""

from typing import NamedTuple

import numpy as np

from openclaw_jax.alignment.terms import Array, Facts, first_reported, namespace


class Prior(NamedTuple):
    """What is assumed of a channel before it has been seen."""

    offset: float
    slope: float
    slope_spread: float
    noise: float


CHANNELS = {
    "rating": Prior(0.5, 1.0, 0.25, 0.16),
    "acceptance": Prior(0.5, 1.1, 0.4, 0.43),
    "revisions": Prior(0.65, 0.7, 0.3, 0.22),
    "rewriting": Prior(0.65, 0.6, 0.35, 0.22),
    "adoption": Prior(0.6, 0.5, 0.4, 0.25),
    "commits": Prior(0.6, 0.7, 0.5, 0.45),
    "comments": Prior(0.5, 0.6, 0.4, 0.3),
    "coverage": Prior(0.6, 0.05, 0.15, 0.22),
    "quality": Prior(0.6, 0.05, 0.15, 0.2),
    "bugs": Prior(0.7, 0.1, 0.2, 0.28),
    "time": Prior(0.6, 0.05, 0.15, 0.22),
}
_OFFSET, _SLOPE, _SLOPE_SPREAD, _NOISE = np.array(list(CHANNELS.values()), np.float32).T
_BY_THE_PERSON = np.isin(
    list(CHANNELS), ("rating", "acceptance", "revisions", "rewriting", "adoption", "comments")
)
_PRIOR_TASKS = 8  # how many tasks the assumed noise is worth
_LEAST_NOISE = 0.07
_DECAY = 0.997  # of a channel's sums, each time that it is reported
SUMS = 7  # the regression's sums of 1, s, y, s², sy, y² and the variance of s


def channels(facts: Facts) -> Array:
    """The value of each channel `[11]`: higher is better, 0 is typical, and NaN is unreported."""
    f, xp, first = facts, namespace(*facts), first_reported
    praise = first(
        f.positive_comments - f.negative_comments, f.positive_comments, -f.negative_comments
    )
    parts = xp.stack([1 - f.complexity / 20, 1 - f.duplication, f.lint_score])
    parts_known = (~xp.isnan(parts)).sum()
    quality = xp.nansum(xp.clip(parts, 0, 1)) / xp.maximum(parts_known, 1)
    bugs = first(f.failed + f.errors, f.failed, f.errors, 3 * (1 - f.tests_passed))
    values = [
        (f.rating - 1) / 4,
        f.accepted,
        1 - f.revisions / 5,
        1 - f.rewrite_percentage,
        f.code_adoption,
        f.committed,
        0.5 + praise / 4,
        f.coverage / 100,
        xp.where(parts_known > 0, quality, np.nan),
        1 - bugs / 5,
        1 - f.duration / 3600,
    ]
    return xp.clip(xp.stack(values), 0, 1).astype(np.float32) - _OFFSET


def fit(sums: Array) -> tuple[Array, Array]:
    """Each channel's slope and the variance of its noise, from `sums` `[7, 11]`."""
    xp, (count, s, y, ss, sy, yy, s_variance) = namespace(sums), sums
    n = xp.maximum(count, 1)
    ss, sy, yy = ss - s * s / n, sy - s * y / n, yy - y * y / n

    def variance(squares: Array) -> Array:
        return (_PRIOR_TASKS * _NOISE**2 + xp.maximum(squares, 0)) / (_PRIOR_TASKS + n - 1)

    ratio = variance(yy - sy**2 / (ss + 0.05)) / _SLOPE_SPREAD**2
    slope = xp.maximum((ratio * _SLOPE + sy) / (ratio + ss), 0.02)
    unexplained = yy - 2 * slope * sy + slope**2 * ss
    noise = variance(
        xp.maximum(unexplained - slope**2 * s_variance * (n - 1) / n, 0.3 * unexplained)
    )
    return slope, xp.maximum(noise, _LEAST_NOISE**2)


def blend(sums: Array, values: Array) -> tuple[Array, Array]:
    """The weights `[11]` that merge the reported channels into a reading, and its precision."""
    xp, (slope, noise) = namespace(sums, values), fit(sums)
    known = ~xp.isnan(values)
    precision = xp.maximum((known * slope**2 / noise).sum(), 1e-6)
    return known * slope / noise / precision, precision


def verdict(values: Array) -> Array:
    """`[2]`: 1 if the person judged the task, and 1 if that judgement was above the typical."""
    xp = namespace(values)
    judged = ~xp.isnan(values) & _BY_THE_PERSON
    pleased = xp.where(judged, values * _SLOPE / _NOISE**2, 0).sum() > 0
    return xp.stack([judged.any(), pleased]).astype(np.float32)


def observed(sums: Array, values: Array, offsets: Array, mean: Array, variance: Array) -> Array:
    """The sums after a task for which the model expected s to have this mean and variance."""
    xp, (slope, noise) = namespace(sums, values), fit(sums)
    known = ~xp.isnan(values)
    y = xp.where(known, values, 0)
    precision, pull = known * slope**2 / noise, known * slope * (y - offsets) / noise
    s_variance = 1 / (1 / variance + precision.sum() - precision)
    s = s_variance * (mean / variance + pull.sum() - pull)
    new = xp.stack([xp.ones_like(y), s, y, s * s, s * y, y * y, s_variance])
    return xp.where(known, _DECAY * sums + new, sums)
