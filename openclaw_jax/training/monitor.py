"""Watching runs as they train: periodic evaluation and early stopping."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from openclaw_jax.core.arithmetic import ceil_div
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
    keep_all: bool = setting(False, "Keep the run of every evaluation, in run.checkpoints.")


def verdict(monitor: Monitor, scores: Sequence[float], sign: int) -> str | None:
    """Why to stop after these scores, if at all. `sign` is −1 where lower is better."""
    if monitor.target is not None and sign * scores[-1] >= sign * monitor.target:
        return f"it reached the target of {monitor.target:g}"
    bar, waited = -float("inf"), 0
    for score in scores:
        waited += 1
        if sign * score > bar + monitor.min_gain:
            bar, waited = sign * score, 0
    if monitor.patience is not None and waited >= monitor.patience:
        last = "the last evaluation" if waited == 1 else f"{waited} evaluations in a row"
        return f"{last} brought no gain"
    return None


def is_at_its_best(run: Any) -> bool:
    """Whether a run has just been evaluated, and beat all its earlier scores."""
    if not run.evaluations or run.evaluations[-1][0] != run.steps:
        return False
    *earlier, last = (sign_of(run.env.score_direction) * score for _, score in run.evaluations)
    return not earlier or not (math.isnan(last) or any(score >= last for score in earlier))


def period_of(run: Any) -> int:
    """The iterations between the evaluations of a run with a monitor."""
    return ceil_div(run.monitor.evaluate_every, run.agent.steps_per_iteration)


def is_due(run: Any, iteration: int) -> bool:
    """Whether a run is still to be evaluated at this iteration."""
    steps = iteration * run.agent.steps_per_iteration
    if run.monitor is None or not steps or (run.evaluations and run.evaluations[-1][0] == steps):
        return False
    return iteration % period_of(run) == 0 or steps == run.budget


def judged(run: Any, score: float) -> Any:
    """A run with one more evaluation."""
    run = dataclasses.replace(run, evaluations=(*run.evaluations, (run.steps, score)))
    best = dataclasses.replace(run, best=None, checkpoints=()) if is_at_its_best(run) else run.best
    if run.monitor.keep_all:
        run = dataclasses.replace(run, checkpoints=(*run.checkpoints, _kept(run)))
    scores, sign = [score for _, score in run.evaluations], sign_of(run.env.score_direction)
    return dataclasses.replace(run, best=best, stopped=verdict(run.monitor, scores, sign))


def _kept(run: Any) -> Any:
    """A run on its own, without its replay, of which many copies would fill the memory."""
    state = run.state.replace(agent=run.agent.without_replay(run.state.agent))
    alone: dict[str, Any] = {"monitor": None, "evaluations": (), "best": None, "checkpoints": ()}
    return dataclasses.replace(run, state=state, **alone)


def check_monitor(monitor: Monitor | None) -> None:
    """Refuse an argument of the wrong kind."""
    if not isinstance(monitor, Monitor | None):
        raise InputError(f"monitor must be a Monitor, got {monitor!r}. Try Monitor(patience=5).")
