"""Many seeds in one compiled program."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import DivergedError, InputError, whole_number
from openclaw_jax.core.files import PathLike
from openclaw_jax.envs.base import Env
from openclaw_jax.training import checkpoint
from openclaw_jax.training.compiler import Device
from openclaw_jax.training.evaluation import MAX_SEED
from openclaw_jax.training.run import Run, load, resume_runs, start_runs

MAX_SEEDS = 65_536


def sweep(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    seeds: int | Iterable[int],
    start_from: Run | None = None,
    stop_at: int | None = None,
    out: PathLike | None = None,
    device: str | Device | None = None,
    progress: bool = False,
) -> Sequence[Run]:
    """Train one run per seed, batched with `vmap` and spread over the local devices.

    Each run is the one that `train` gives for its seed, up to rounding. A seed that reaches
    NaN stops with a warning and has `run.diverged` set; only if all do is it an error. To use
    every CPU core, call `configure(cpu_devices=...)` first.

    Args:
        seeds: A count n, for the seeds 0 to n − 1, or a list of up to 65,536 seeds.
        out: A folder, which gets a run folder `seed-N` for each seed.

    The other arguments are those of `train`; `steps` is the budget of each seed.
    """
    chosen = seed_list(seeds)
    if out is not None:
        checkpoint.check_free(out)
    folders = None if out is None else [Path(out) / f"seed-{seed}" for seed in chosen]
    return start_runs(agent, env, steps, chosen, start_from, stop_at, folders, device, progress)


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """The distinct seeds that a count or a list stands for."""
    if isinstance(seeds, str) or not np.iterable(seeds):
        return list(range(whole_number("seeds", seeds, high=MAX_SEEDS, example=8)))
    chosen = [
        whole_number("seed", seed, low=0, high=MAX_SEED)
        for _, seed in zip(range(MAX_SEEDS + 1), seeds, strict=False)
    ]
    if not 0 < len(chosen) <= MAX_SEEDS:
        raise InputError(f"seeds must list from 1 to {MAX_SEEDS:,} seeds. Try seeds=[0, 1, 2].")
    [(seed, times)] = collections.Counter(chosen).most_common(1)
    if times > 1:
        raise InputError(
            f"seeds lists {seed} {times} times, which would repeat one run. List it once."
        )
    return chosen


def resume_folder(
    folder: PathLike, steps: int | None, device: str | None, *, progress: bool
) -> list[Run]:
    """Continue the run or the sweep in a folder, saving to it."""
    runs = {path: load(path) for path in checkpoint.run_folders(folder)}
    # A kill between two seeds' saves leaves them at different steps. Each such group goes on alone.
    groups = collections.defaultdict(list)
    for path, run in runs.items():
        groups[
            run.steps, run.budget, int(run.state.clock.horizon), repr(run.agent), repr(run.env)
        ].append(path)
    for _, paths in sorted(groups.items(), reverse=True):
        try:
            resumed = resume_runs(
                [runs[path] for path in paths], steps, None, paths, device, progress
            )
        except DivergedError as error:
            if len(groups) == 1:
                raise
            resumed = error.runs
        runs.update(zip(paths, resumed, strict=True))
    return list(runs.values())
