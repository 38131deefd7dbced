"""Watching runs as they train: periodic evaluation, early stopping and callbacks."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import Settings, setting

if TYPE_CHECKING:
    from openclaw_jax.training.snapshot import Snapshot


class Monitor(Settings):
    """Evaluate a run as it trains, keep its best state as `run.best`, and perhaps stop early.

    Every evaluation plays the same greedy episodes, which `run.evaluate` does not use. Scores
    are the environment's, in its direction.

    >>> monitor = Monitor(evaluate_every=20_000, patience=5, min_gain=1.0)
    """

    evaluate_every: int = setting(
        10_000, "Steps between evaluations; rounded up to whole iterations.", high=2**62
    )
    episodes: int = setting(20, "Episodes in each evaluation.", high=10_000_000)
    patience: int | None = setting(None, "Stop after this many evaluations without a gain.")
    min_gain: float = setting(0.0, "A gain is more than this, over the last score that was one.")
    target: float | None = setting(None, "Stop once the score reaches this.", low=-float("inf"))

    def verdict(self, scores: Sequence[float], sign: int) -> str | None:
        """Why to stop after these scores, if at all. `sign` is −1 where lower is better."""
        if self.target is not None and sign * scores[-1] >= sign * self.target:
            return f"it reached the target of {self.target:g}"
        bar, waited = -float("inf"), 0
        for score in scores:
            bar, waited = (
                (sign * score, 0) if sign * score > bar + self.min_gain else (bar, waited + 1)
            )
        if self.patience is not None and waited >= self.patience:
            return f"{waited} evaluations in a row brought no gain"
        return None

    def judged(self, run: Any, score: float) -> Any:
        """A run with one more evaluation."""
        sign = -1 if run.env.score_direction == "min" else 1
        scores = [earlier for _, earlier in run.scores]
        is_best = not any(sign * earlier >= sign * score for earlier in scores) and score == score
        is_best = is_best or run.best is None
        run = dataclasses.replace(run, scores=(*run.scores, (run.steps, score)))
        best = dataclasses.replace(run, best=None) if is_best else run.best
        return dataclasses.replace(run, best=best, stopped=self.verdict([*scores, score], sign))


class Callback:
    """Hears of each run between compiled chunks, about four times a second.

    In a sweep, one callback hears of all runs; `run.run_id` tells them apart. Raising
    `KeyboardInterrupt` in a method saves the runs and stops, as Ctrl-C does.
    """

    def on_start(self, run: "Snapshot", folder: Path | None) -> None:
        """Training starts or resumes. `run.metrics` holds what came before."""

    def on_metrics(self, run: "Snapshot", rows: list[dict[str, float]]) -> None:
        """New rows of `run.metrics`, without what was not measured; or `steps` and `evaluation`.

        `run` is the last copy from the device, which may be some iterations behind the rows.
        """

    def on_end(self, run: "Snapshot") -> None:
        """Training has ended, for whatever reason."""


def check_watchers(monitor: Monitor | None, callbacks: Sequence[Callback]) -> None:
    """Refuse arguments of the wrong kind."""
    if not isinstance(monitor, Monitor | None):
        raise InputError(f"monitor must be a Monitor, got {monitor!r}. Try Monitor(patience=5).")
    if not isinstance(callbacks, Sequence) or not all(isinstance(c, Callback) for c in callbacks):
        raise InputError(
            f"callbacks must be a list of Callback objects, got {callbacks!r}. "
            "Try callbacks=[JsonLinesLogger()]."
        )
