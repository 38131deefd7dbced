"""How the current policy compares with a fixed choice, estimated from the log alone."""

from typing import Any

import numpy as np

from openclaw_jax.alignment import reward
from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.learners.features import (
    CONTEXT_SIZE,
    context_features,
    context_prior,
    contrasts,
    widened_state,
)
from openclaw_jax.alignment.reports.wording import phrase
from openclaw_jax.alignment.terms import Action, Task, head_matrix
from openclaw_jax.core.errors import InputError

FEWEST_TASKS, FEWEST_USES = 30, 10
_LARGEST_WEIGHT = 10
_VARIANCE_INFLATION = 2.5  # of the regression's variance, since tastes are not quite linear
# A floor on the standard error. Where both policies nearly always agree, their difference comes
# from options that were hardly tried, about which the regression is overconfident.
_LEAST_ERROR = 5e-4


def compare(adviser: Adviser, tasks: list[Task], fixed: Action) -> dict[str, Any]:
    """The result of `AlignmentEngine.compare`."""
    if not fixed:
        raise InputError('fixed names no option. Try {"agent": "claude"}.')
    rules, label = adviser.rules, " with ".join(phrase(*item) for item in fixed.items())
    rows, supported = [], 0
    for task in tasks:
        if task.followed and rules.marks(task.action).sum() == len(rules.sizes):
            logged = [
                task.chances[head].get(str(option).lower(), 0.0)
                for head, options in rules.options.items()
                for option in options
            ]
            current, other = both_sides(adviser, task, fixed)
            # A task counts even if caution withheld an option: the regression stands in for that
            # option. Caution depends on the context, so the other tasks alone would be skewed.
            supported += bool((np.array(logged)[current + other > 0] > 0).all())
            state = widened_state(task.state, task.technologies, ())
            signals = list(task.signals.values())
            rows.append((state, rules.marks(task.action), logged, current, other, signals))
    more = "Set exploration = 0.2 in the settings for a while, or complete more tasks."
    if supported < FEWEST_TASKS:
        raise InputError(
            f"The log cannot support a comparison with {label}: it needs {FEWEST_TASKS} tasks "
            "whose advice was followed and could have been either side's, and has "
            f"{supported}. {more}"
        )
    states, chosen, logged_all, current, other, all_signals = map(np.array, zip(*rows, strict=True))
    if (uses := int(chosen.sum(0)[rules.marks(fixed) > 0].min())) < FEWEST_USES:
        raise InputError(
            f"The log cannot support a comparison with {label}: one of its options was drawn and "
            f"used {uses} time(s), and {FEWEST_USES} are needed. {more}"
        )
    difference, error = estimate(
        rules.sizes, states, chosen, logged_all, (current, other), reward.steady_reward(all_signals)
    )
    low, high = difference - 1.96 * error, difference + 1.96 * error
    verdict = "beats" if low > 0 else "does worse than" if high < 0 else "cannot be told from"
    return {
        "fixed": fixed,
        "difference": difference,
        "interval": [low, high],
        "tasks": len(rows),
        "left_out": len(tasks) - len(rows),
        "verdict": f"The current policy {verdict} a fixed choice of {label}.",
    }


def both_sides(adviser: Adviser, task: Task, fixed: Action) -> tuple[np.ndarray, np.ndarray]:
    """Two distributions `[options]`: the current policy's, and the same with the fixed choice."""
    rules, current = adviser.rules, adviser.chances(task)
    if rules.must_confirm(task.task_type):
        fixed = fixed | {"confirmation_needed": True}
    heads, marks = head_matrix(rules.sizes), rules.marks(fixed)
    return current, np.where(marks @ heads.T @ heads > 0, marks, current)


def estimate(
    sizes: tuple[int, ...],
    states: np.ndarray,
    chosen: np.ndarray,
    logged: np.ndarray,
    policies: tuple[np.ndarray, np.ndarray],
    outcomes: np.ndarray,
) -> tuple[float, float]:
    """The first policy's mean outcome less the second's in the logged contexts, and its error.

    It is the doubly robust estimate (Dudík et al. 2011) over a Bayesian linear regression.
    Importance weights are clipped at 10, since a policy that rarely explores leaves huge ones. The
    clipped part is left to the regression, whose uncertainty about it is added to the error.

    Args:
        sizes: Options per head.
        states: `[N, 17]`.
        chosen: `[N, options]`, marking the actions taken.
        logged: `[N, options]`, the distributions that they were drawn from.
        policies: The two policies' distributions, each `[N, options]`.
        outcomes: `[N]`.
    """
    codes, context, count = contrasts(sizes), context_features(states).astype(float), len(states)

    head = (head_matrix(sizes) @ np.abs(codes)).argmax(0)
    left, right = np.nonzero(head[:, None] < head)  # effects of two heads together

    def features(options: np.ndarray) -> np.ndarray:
        coded = options @ codes
        effects = (coded[:, :, None] * context[:, None]).reshape(count, -1)
        return np.concatenate([effects, context, coded[:, left] * coded[:, right]], 1)

    def weight(policy: np.ndarray) -> np.ndarray:
        ratios = np.where(chosen > 0, policy / np.maximum(logged, 1e-12), 1)
        return np.minimum(ratios.prod(1), _LARGEST_WEIGHT) / count

    # The ridge penalty is the one on a grid with the highest marginal likelihood.
    effects, levels = np.tile(context_prior(0.5), codes.shape[1]), [1] + [0.1] * (CONTEXT_SIZE - 1)
    prior = np.sqrt([*effects, *levels, *[0.5] * len(left)])
    x, y = features(chosen) * prior, outcomes - outcomes.mean()
    spectrum, basis = np.linalg.eigh(x.T @ x)
    x, ridges = x @ basis, np.geomspace(0.1, 30, 12)[:, None]
    squares = np.maximum(y @ y - ((y @ x) ** 2 / (spectrum + ridges)).sum(1), 1e-12)
    best = (count * np.log(squares) + np.log1p(spectrum / ridges).sum(1)).argmin()
    inverse, noise = 1 / (spectrum + ridges[best]), squares[best] / (count - 1)

    coefficients = inverse * (y @ x)
    residuals, leverage = y - x @ coefficients, x**2 @ inverse
    wanted = (features(policies[0]) - features(policies[1])).mean(0) * prior @ basis
    weights = weight(policies[0]) - weight(policies[1])
    uncovered = wanted - weights @ x
    variance = _VARIANCE_INFLATION * noise * uncovered**2 @ inverse
    variance += weights**2 @ (residuals / (1 - leverage)) ** 2
    difference = wanted @ coefficients + weights @ residuals
    return float(difference), float(np.sqrt(variance + _LEAST_ERROR**2))
