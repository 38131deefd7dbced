"""How clearly a log shows that one option of a head is better than the others.

The learner's own beliefs cannot say this. It soon stops trying options that look poor, so a lucky
start can make it fairly sure of a preference that does not exist. Here a ridge regression of each
task's satisfaction on its options and context measures its own noise, and counts what was tried.
"""

from typing import Any

import numpy as np

from openclaw_jax.alignment.learners import evidence
from openclaw_jax.alignment.learners.features import contrasts
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.terms import Task

# Prior variances of effects on satisfaction, which runs from 0 to 1.
_LEVEL, _OVERALL, _CHANNEL = 1.0, 0.015, 0.005
_IN_A_GROUP = (0.001, 0.005, 0.03)  # the one that explains the log best is used
_USUAL_NOISE = 0.02
_UNEXPLAINED_VARIANCE = 0.008  # of satisfaction, however precisely it is reported
Lead = tuple[Any, float]  # an option, and its lead over its rivals, in standard deviations


def leads(rules: Rules, tasks: list[Task], in_group: np.ndarray) -> list[dict[str, Lead]]:
    """Each head's leader over all tasks, and then in each group.

    Args:
        rules: Which heads and options there are.
        tasks: The completed tasks.
        in_group: `[tasks, groups]`, true where a task belongs to a group.
    """
    codes, contexts = contrasts(rules.sizes), np.c_[np.ones(len(tasks)), in_group]
    marks = np.array([rules.marks(task.action) for task in tasks])
    mean, covariance = _effects(marks @ codes, contexts, tasks)
    found = []
    for group in contexts.T > 0:
        reading = np.kron(codes, contexts[group].mean(0))  # from coefficients to options' effects
        effects = reading @ mean, reading @ covariance @ reading.T
        found.append(_leaders(rules, *effects, marks[group].sum(0)))
    return found


def _effects(
    chosen: np.ndarray, contexts: np.ndarray, tasks: list[Task]
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and covariance of the effect of each contrast in each context."""
    values = np.array([evidence.channels(task.all_facts) for task in tasks], float)
    assumed = np.zeros((evidence.SUMS, len(evidence.CHANNELS)))
    blends, precisions = map(
        np.array, zip(*(evidence.blend(assumed, x) for x in values), strict=True)
    )
    weights = 1 / np.sqrt(_UNEXPLAINED_VARIANCE + 1 / precisions)
    informative = int((weights > 0.1 * weights.max()).sum())
    weights /= weights.max()
    effects = (chosen[:, :, None] * contexts[:, None]).reshape(len(tasks), -1)
    x = np.c_[effects, contexts, blends] * weights[:, None]
    y = (blends * np.nan_to_num(values)).sum(1) * weights
    fits = []
    for variance in _IN_A_GROUP:
        by_group = [variance] * (contexts.shape[1] - 1)
        prior = [_OVERALL, *by_group] * chosen.shape[1] + [_LEVEL, *by_group]
        fits.append(_fit(x, y, np.array(prior + [_CHANNEL] * blends.shape[1]), informative))
    (_, mean, covariance), used = max(fits, key=lambda fit: fit[0]), effects.shape[1]
    return mean[:used], covariance[:used, :used]


def _fit(
    x: np.ndarray, y: np.ndarray, prior: np.ndarray, count: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Twice the log marginal likelihood less a constant, the posterior mean, and its covariance."""
    scaled = x * np.sqrt(prior)
    spectrum, basis = np.linalg.eigh(scaled.T @ scaled)
    projected, noise = basis.T @ scaled.T @ y, _USUAL_NOISE
    for _ in range(4):  # the fit and the noise depend on each other
        residuals = y - scaled @ (basis @ (projected / (spectrum + noise)))
        free = max(count - np.sum(spectrum / (spectrum + noise)), 0)
        # A prior worth two tasks keeps the noise above 0 when a few reports are identical.
        noise = (residuals @ residuals + 2 * _USUAL_NOISE) / (free + 2)
    unexplained = (y @ y - projected**2 @ (1 / (spectrum + noise))) / noise
    likelihood = -unexplained - count * np.log(noise) - np.log1p(spectrum / noise).sum()
    basis = basis * np.sqrt(prior)[:, None]
    covariance = (basis * noise / (spectrum + noise)) @ basis.T
    return likelihood, basis @ (projected / (spectrum + noise)), covariance


def _leaders(
    rules: Rules, mean: np.ndarray, covariance: np.ndarray, uses: np.ndarray
) -> dict[str, Lead]:
    """Each head's leader, and its lead over its rivals, which are weighted by their uses.

    A rival that was hardly tried can thus neither prove nor hide a lead.
    """
    found = {}
    for head, places in rules.by_option(np.arange(len(mean))).items():
        if len(places) > 1:
            (leader, first), *others = sorted(places.items(), key=lambda item: -mean[item[1]])
            rivals, contrast = [place for _, place in others], np.zeros(len(mean))
            shares = uses[rivals] + 0.01
            contrast[first], contrast[rivals] = 1, -shares / shares.sum()
            lead = contrast @ mean / np.sqrt(contrast @ covariance @ contrast)
            found[head] = leader, float(lead)
    return found
