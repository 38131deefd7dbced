"""Watching runs as they train: periodic evaluation, early stopping and callbacks."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openclaw_jax.core.errors import MAX_EPISODES, InputError
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.envs.base import sign_of

if TYPE_CHECKING:
    from openclaw_jax.training.run import Run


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


class Callback:
    """Hears of each run between compiled chunks, about four times a second.

    In a sweep, one callback hears of all runs; `run.run_id` tells them apart. Raising
    `KeyboardInterrupt` in a method saves the runs and stops, as Ctrl-C does.
    """

    def _check_usable(self, *, has_folder: bool) -> None:
        """Refuse, before anything compiles, a run that this callback could not serve."""

    def on_start(self, run: "Run", folder: Path | None) -> None:
        """Training starts or resumes. `run.metrics` holds what came before."""

    def on_metrics(self, run: "Run", rows: list[dict[str, float]]) -> None:
        """New rows of `run.metrics`, without what was not measured; or `steps` and `evaluation`.

        `run` is the last copy from the device, which may be some iterations behind the rows.
        """

    def on_end(self, run: "Run") -> None:
        """Training has ended, for whatever reason."""


def check_watchers(
    monitor: Monitor | None, callbacks: Sequence[Callback], has_folder: bool
) -> None:
    """Refuse arguments of the wrong kind."""
    if not isinstance(monitor, Monitor | None):
        raise InputError(f"monitor must be a Monitor, got {monitor!r}. Try Monitor(patience=5).")
    if not isinstance(callbacks, Sequence) or not all(isinstance(c, Callback) for c in callbacks):
        raise InputError(
            f"callbacks must be a list of Callback objects, got {callbacks!r}. "
            "Try callbacks=[JsonLinesLogger()]."
        )
    for callback in callbacks:
        callback._check_usable(has_folder=has_folder)
