"""Handing the runs of a call to the driver, one batch after another."""

import collections
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path

from openclaw_jax.core.errors import DivergedError, InputError, Interrupted
from openclaw_jax.execution import hosts
from openclaw_jax.execution.executor import Executor
from openclaw_jax.training import checkpoint
from openclaw_jax.training.driver import Driver
from openclaw_jax.training.faults import warn_of_empty_masks
from openclaw_jax.training.monitor import is_due
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R, Snapshot


def advance_runs(
    runs: list[R],
    work: Sequence[tuple[list[int], Executor]],
    folders: Sequence[Path] | None,
    options: TrainOptions,
    bar: Progress,
) -> list[R]:
    """Train the runs as far as this call goes, replacing them in their list.

    Args:
        work: For each group, the indices of its runs and their executor.
        folders: One for each run.
    """
    folders = folders if options.leads else None
    batches = [
        (executor, slots)
        for group, executor in work
        for first in range(0, len(group), executor.layout.runs)
        for slots in _by_position(runs, group[first : first + executor.layout.runs], options)
    ]
    ends = [_last_iteration(runs[min(slots.values())], options) for _, slots in batches]
    bar.expect(sum(ends))
    try:
        # Runs that wait their turn are saved too, so that each can be resumed from its folder.
        first_batch = set(batches[0][1].values()) if batches else set()
        for i, folder in enumerate(folders or ()):
            if i not in first_batch:
                checkpoint.write(runs[i], folder)
        for (executor, slots), end in zip(batches, ends, strict=True):
            last = slots is batches[-1][1] and not options.more_to_do
            with hosts.noticing_lost_peers(executor.layout):
                driver = Driver(executor, runs, slots, folders, options.callbacks)
                driver.advance_to(end, bar, last=last)
                del driver  # which would keep this batch's states on the device during the next
            bar.passed(end)
    except (Interrupted, InputError) as error:
        error.runs = runs
        raise
    if all(run.diverged for run in runs):
        raise DivergedError(str(runs[0].diverged), runs)
    for run in runs:
        warn_of_empty_masks(run.history)
        if run.diverged:
            warnings.warn(run.diverged, RuntimeWarning, stacklevel=4)
    return runs


def has_work(run: Snapshot, options: TrainOptions) -> bool:
    """Whether this call has to train or evaluate the run."""
    if run.stopped or run.diverged or options.only_start:
        return False
    return run.iterations < _last_iteration(run, options) or is_due(run, run.iterations)


def _by_position(
    runs: Sequence[Snapshot], batch: list[int], options: TrainOptions
) -> list[dict[int, int]]:
    """The runs of a batch that have work left, by slot, in parts that stand at the same point.

    A kill in the middle of a save leaves more than one part.
    """
    parts: dict[Hashable, dict[int, int]] = collections.defaultdict(dict)
    for slot, index in enumerate(batch):
        if has_work(run := runs[index], options):
            key = run.iterations, int(run.state.clock.horizon), run.budget, repr(run.monitor)
            parts[key][slot] = index
    return list(parts.values())


def _last_iteration(run: Snapshot, options: TrainOptions) -> int:
    return options.last_iteration(run.agent, run.budget // run.agent.steps_per_iteration)
