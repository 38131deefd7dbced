"""Many seeds and settings in few compiled programs."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError, checked_seed, whole_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution.compiler import Device
from openclaw_jax.experiments.variants import Vary, grid_points, point_name, variant
from openclaw_jax.io.files import PathLike, optional_path
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run
from openclaw_jax.training.start import start_runs, warn_of_a_presets_task

MAX_SEEDS = 65_536


def sweep(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    seeds: int | Iterable[int] = 8,
    grid: Mapping[str, Iterable[Any]] | None = None,
    start_from: Run | Policy | None = None,
    data: Dataset | None = None,
    stop_at: int | None = None,
    monitor: Monitor | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    device: str | Device | None = None,
    shards: int = 1,
    runs_at_once: int | None = None,
    progress: bool = False,
) -> Sequence[Run]:
    """Train one run per seed and setting, batched with `vmap` and spread over the local devices.

    A run gets the same random numbers as in `train`, but batched arithmetic rounds differently.
    Training amplifies that, so the two can end with different scores.

    The runs come back in the grid's order, the seed changing fastest. A run that reaches NaN stops
    with a warning and has `run.diverged` set. It is an error only if all runs diverge. To use every
    CPU core, call `configure(cpu_devices=...)`.

    Args:
        seeds: A count n, for the seeds 0 to n − 1, or a list.
        grid: Values for some of the agent's settings, or the environment's as `env.NAME`. Every
            combination is trained, in up to 65,536 runs. Floats share one compiled program; each
            combination of other settings has its own.
        out: A folder, which gets `seed-N` for each run, or with a grid, `NAME=VALUE/seed-N`.
            After a kill, the same call resumes from there.
        runs_at_once: The most runs in one batch. By default, as many as fit in half the memory;
            on CPU, no more than 16, or 8 for each device.

    The other arguments are those of `train`; `steps` is the budget of each run.
    """
    runs = planned_runs(agent, env, seeds, grid, in_folders=out is not None)
    warn_of_a_presets_task(runs[0].agent, runs[0].env)
    options = TrainOptions(
        optional_path(out), stop_at, callbacks, device, shards, runs_at_once, progress
    )
    return start_runs(runs, steps, options, start_from=start_from, data=data, monitor=monitor)


def planned_runs(
    agent: Agent,
    env: Env,
    seeds: int | Iterable[int],
    grid: Mapping[str, Iterable[Any]] | None,
    *,
    in_folders: bool = True,
    vary: Vary = variant,
) -> list[PlannedRun]:
    """The runs of a sweep."""
    check_agent(agent)
    check_declarations(env)
    chosen, points = seed_list(seeds), grid_points(grid)
    if len(chosen) * len(points) > MAX_SEEDS:
        raise InputError(
            f"{len(points):,} settings × {len(chosen):,} seeds are over the limit of "
            f"{MAX_SEEDS:,} runs. Try seeds={MAX_SEEDS // len(points)}."
        )
    pairs = [vary(agent, env, point) for point in points]
    runs = [
        PlannedRun(*pair, seed, Path(point_name(point), f"seed-{seed}").as_posix())
        for point, pair in zip(points, pairs, strict=True)
        for seed in chosen
    ]
    if in_folders and len({run.place for run in runs}) < len(runs):
        raise InputError("Two values of the grid would share a folder. Try it without out=.")
    return runs


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """The distinct seeds that a count or a list stands for."""
    if isinstance(seeds, str) or not np.iterable(seeds):
        return list(range(whole_number("seeds", seeds, high=MAX_SEEDS, example=8)))
    chosen = [checked_seed(seed) for _, seed in zip(range(MAX_SEEDS + 1), seeds, strict=False)]
    if not 0 < len(chosen) <= MAX_SEEDS:
        raise InputError(f"seeds must list from 1 to {MAX_SEEDS:,} seeds. Try seeds=[0, 1, 2].")
    [(seed, times)] = collections.Counter(chosen).most_common(1)
    if times > 1:
        raise InputError(
            f"seeds lists {seed} {times} times, which would repeat one run. List it once."
        )
    return chosen
