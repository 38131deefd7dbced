"""Watching runs as they train: periodic evaluation, early stopping and callbacks."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from openclaw_jax.core.errors import MAX_EPISODES, InputError
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.envs.base import sign_of


class Monitor(Settings):
    """Evaluate a run as it trains, keep its best state as `run.best`, and perhaps stop early.

    Every evaluation plays the same greedy episodes, which `run.evaluate` does not use. Scores
    are the environment's, in its direction.

    >>> monitor = Monitor(evaluate_every=20_000, patience=5, min_gain=1.0)
    """

    evaluate_every: int = setting(
        10_000, "Steps between evaluations; rounded up to whole iterations.", high=2**62
    )
    episodes: int = setting(20, "Episodes in each evaluation.", high=MAX_EPISODES)
    patience: int | None = setting(None, "Stop after this many evaluations without a gain.")
    min_gain: float = setting(0.0, "A gain is more than this, over the last score that was one.")
    target: float | None = setting(None, "Stop once the score reaches this.", low=-float("inf"))


def verdict(monitor: Monitor, scores: Sequence[float], sign: int) -> str | None:
    """Why to stop after these scores, if at all. `sign` is −1 where lower is better."""
    if monitor.target is not None and sign * scores[-1] >= sign * monitor.target:
        return f"it reached the target of {monitor.target:g}"
    bar, waited = -float("inf"), 0
    for score in scores:
        bar, waited = (
            (sign * score, 0) if sign * score > bar + monitor.min_gain else (bar, waited + 1)
        )
    if monitor.patience is not None and waited >= monitor.patience:
        return f"{waited} evaluations in a row brought no gain"
    return None


def judged(run: Any, score: float) -> Any:
    """A run with one more evaluation."""
    sign = sign_of(run.env.score_direction)
    scores = [earlier for _, earlier in run.evaluations]
    is_best = not any(sign * earlier >= sign * score for earlier in scores) and score == score
    is_best = is_best or run.best is None
    run = dataclasses.replace(run, evaluations=(*run.evaluations, (run.steps, score)))
    best = dataclasses.replace(run, best=None) if is_best else run.best
    return dataclasses.replace(run, best=best, stopped=verdict(run.monitor, [*scores, score], sign))


def check_monitor(monitor: Monitor | None) -> None:
    """Refuse an argument of the wrong kind."""
    if not isinstance(monitor, Monitor | None):
        raise InputError(f"monitor must be a Monitor, got {monitor!r}. Try Monitor(patience=5).")
