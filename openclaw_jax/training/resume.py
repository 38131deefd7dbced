"""Going on with runs that have stopped or paused."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.io import folders
from openclaw_jax.storage import run_folder
from openclaw_jax.training import checkpoint
from openclaw_jax.training.dispatch import advance_runs, has_work
from openclaw_jax.training.grouping import check_groups, executor_for, group_by_program
from openclaw_jax.training.monitor import is_at_its_best
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R
from openclaw_jax.training.standing import check_is_no_best


def resume_runs(
    runs: list[R],
    steps: int | None,
    options: TrainOptions,
    places: Sequence[Path] | None = None,
    plan: folders.Plan | None = None,
) -> list[R]:
    """Continue runs, up to their budgets or to `steps` in all, replacing them in their list.

    A run that stopped early goes on only if `steps` is given, and then without stopping early.
    `places` are their folders, within `options.out`, whose `plan` is stored once all is checked.
    """
    options = options.checked()
    runs[:] = [_reopened(run, steps) for run in runs]
    with options.in_effect():
        for i, place in enumerate(places or () if options.leads else ()):
            folders.check_not_in_use(place)
            check_is_no_best(place)
            run_folder.check_free(place, runs[i].run_id, runs[i].steps)
            options.check_files(place)
            checkpoint.check_best_is_free(runs[i], place)
            checkpoint.check_parts_are_free(runs[i], runs[i].monitor, place)
        # Finished runs keep their slots in the batches, so that no run's rounding changes.
        groups = group_by_program(runs)
        groups = [group for group in groups if any(has_work(runs[i], options) for i in group)]
        check_groups(runs, groups, options, runs[0].monitor)
        if plan is not None and options.out is not None and options.leads:
            folders.begin(options.out, plan)
        with Progress(runs[0], options.title, shown=options.progress and bool(groups)) as bar:
            work = [
                (group, executor_for(runs, group, options, runs[0].monitor)) for group in groups
            ]
            return advance_runs(runs, work, places, options, bar)


def _reopened(run: R, steps: int | None) -> R:
    if run.offline and run.data is None:
        raise InputError(
            "This offline run was saved without its data, so it cannot be resumed. "
            "Try train_offline(agent, data, updates, start_from=run)."
        )
    # Only a Trainer's run can have passed its budget.
    budget = iterations_for(run.agent, max(run.budget, run.steps) if steps is None else steps)
    if budget < run.iterations:
        raise InputError(
            f"steps={steps:,} is the total for the run, which has already taken {run.steps:,}. "
            f"For {steps:,} more, try steps={run.steps + int(steps or 0)}."
        )
    budget, stopped = budget * run.agent.steps_per_iteration, run.stopped if steps is None else None
    monitor = run.monitor
    if monitor is not None and run.stopped and not stopped:
        monitor = monitor.replace(patience=None, target=None)
    best = run if run.best is None and is_at_its_best(run) else run.best
    return dataclasses.replace(
        run, budget=budget, diverged=None, stopped=stopped, monitor=monitor, best=best
    )
