"""The values that explain some days best, and how sure they are, from scores alone.

Whether a queue forms depends on the capacity in jumps, so derivatives mislead. Each round here
scores a normal cloud of values, and moves and narrows it towards the distribution in which a value
is as likely as its scores are good (adaptive importance sampling of a Gibbs posterior).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

_ROUNDS = 28
_AVERAGED = 12  # the last rounds, whose clouds give the result
_POINTS = 96  # the fewest in a cloud
_EFFECTIVE = 0.3  # the least share of the cloud that a round's weights may rest on
_INDEPENDENT = 20  # errors last, so a day is worth only about so many independent readings


class Unknown(NamedTuple):
    """The range of a value, and the standard deviation of its first guess."""

    low: float
    high: float
    doubt: float


def posterior(
    scores: Callable[[np.ndarray, int], np.ndarray], guess: np.ndarray, unknowns: list[Unknown]
) -> tuple[np.ndarray, np.ndarray]:
    """The values' mean and covariance. The first guess also settles what the scores leave open.

    Args:
        scores: Given values `[points, unknowns]` and a round's number, it gives positive scores
            `[points, days]`. Lower is better.
        guess: The first guess of each value.
        unknowns: Their ranges.
    """
    low, high, doubt = np.array(unknowns).T
    guess, random = guess.clip(low, high), np.random.default_rng(0)
    mean, covariance, path = guess, np.diag((doubt / 2) ** 2), []
    for round_ in range(_ROUNDS):
        normal = _balanced(random, len(guess))
        cloud = mean + normal @ linalg.cholesky(covariance)
        inside = cloud.clip(low, high)
        found = np.asarray(scores(inside, round_), float)
        found *= _INDEPENDENT / max(found.mean(1).min(), 0.01)
        # A value beyond its range is scored at the range's end, and drawn back to it.
        beyond = (cloud - inside) / np.sqrt(np.diag(covariance))
        misfit = found.sum(1) + (((inside - guess) / doubt) ** 2 + beyond**2).sum(1) / 2
        weights = _tempered((normal**2).sum(1) / 2 - misfit)
        path.append((weights @ inside, covariance))
        # Measured about the old mean, a cloud that is still on its way stays long enough to go on.
        moved = cloud - mean
        covariance = 0.4 * covariance + 0.6 * (weights * moved.T) @ moved
        mean = weights @ cloud
    means, covariances = zip(*path[-_AVERAGED:], strict=True)
    return np.mean(means, 0), np.mean(covariances, 0)


def _balanced(random: np.random.Generator, size: int) -> np.ndarray:
    """Standard normal points in opposite pairs, whose covariance is exactly the identity."""
    points = random.standard_normal((max(_POINTS // 2, 4 * size), size))
    points = np.concatenate([points, -points])
    return points @ linalg.inv(linalg.cholesky(points.T @ points / len(points)))


def _tempered(logits: np.ndarray) -> np.ndarray:
    """Weights from logits, flattened just enough to rest on a fair share of the points."""

    def spare(sharpness: float) -> float:
        return 1 / (special.softmax(sharpness * logits) ** 2).mean() / len(logits) ** 2 - _EFFECTIVE

    return special.softmax(logits * (1 if spare(1) > 0 else optimize.brentq(spare, 0, 1)))
