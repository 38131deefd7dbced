"""Many runs in few programs: grouped by their shapes, and batched to fit the memory."""

import collections
import dataclasses
import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import (
    DivergedError,
    InputError,
    Interrupted,
    checked_seed,
    whole_number,
)
from openclaw_jax.core.pytree import detached
from openclaw_jax.core.registry import label_of
from openclaw_jax.envs.base import Env, definition
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution import compiler, hosts
from openclaw_jax.execution.compiled import state_types
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.sizing import fitting_program
from openclaw_jax.training import checkpoint
from openclaw_jax.training.callbacks import Callback, check_callbacks
from openclaw_jax.training.driver import Driver
from openclaw_jax.training.monitor import Monitor, check_monitor
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R, Snapshot, new_run


class PlannedRun(NamedTuple):
    """A run that is yet to start."""

    agent: Agent
    env: Env
    seed: int


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """How one call trains. None of it changes a result, beyond rounding."""

    folders: Sequence[Path] | None = None  # one per run
    stop_at: int | None = None
    callbacks: Sequence[Callback] = ()
    device: str | compiler.Device | None = None
    shards: int = 1
    runs_at_once: int | None = None
    progress: bool = False
    more_to_do: bool = False  # after this call, so that no Ctrl-C may be let go


def start_runs(
    kind: type[R],
    members: Sequence[PlannedRun],
    steps: int,
    setup: TrainOptions,
    *,
    start_from: Snapshot | None = None,
    monitor: Monitor | None = None,
) -> list[R]:
    """Train new runs. All are checked before the first one compiles."""
    check_monitor(monitor)
    check_callbacks(setup.callbacks, has_folder=bool(setup.folders))
    if not isinstance(start_from, Snapshot | None):
        raise InputError(f"start_from must be a run, got {start_from!r}. Try load(folder).")
    for agent, env in {(id(m.agent), id(m.env)): m[:2] for m in members}.values():
        check_agent(agent)
        check_declarations(env)
        _pause(agent, setup.stop_at, iterations_for(agent, steps))
    envs = {key: detached(env) for key, env in {id(m.env): m.env for m in members}.items()}
    members = [PlannedRun(agent, envs[id(env)], checked_seed(seed)) for agent, env, seed in members]
    setup = _on_this_host(setup)
    for folder in setup.folders or ():
        checkpoint.check_free(folder)
    groups = _grouped(map(_shapes, members))
    if len(groups) > 1 or start_from is not None:
        for agent, env, _ in (members[group[0]] for group in groups):
            state = state_types(agent, env, shards=setup.shards)
            if start_from is not None:
                agent.adopt(state.agent, start_from.policy)

    def started(program: Any, agent: Agent, env: Env, seed: int) -> R:
        state = program.start(agent, env, seed, iterations_for(agent, steps))
        if start_from is not None:
            state = state.replace(agent=agent.adopt(state.agent, start_from.policy))
        return new_run(kind, agent, env, seed, state, program.layout.home, monitor)

    runs: list[Any] = [None] * len(members)
    programs = []
    with Progress(members[0].agent, members[0].env, shown=setup.progress) as bar:
        for group in groups:
            programs.append(_program([members[i] for i in group], setup))
            _warn_if_idle(members[group[0]].agent, steps)
            for i in group:
                runs[i] = started(programs[-1], *members[i])
        return _advance(runs, list(zip(groups, programs, strict=True)), setup, bar)


def resume_runs(runs: Sequence[R], steps: int | None, setup: TrainOptions) -> list[R]:
    """Continue runs, up to their budgets or to `steps` in all.

    A run that stopped early goes on only if `steps` is given, and then without stopping early.
    """
    check_callbacks(setup.callbacks, has_folder=bool(setup.folders))
    setup, runs = _on_this_host(setup), [_reopened(run, steps) for run in runs]
    for run, folder in zip(runs, setup.folders or (), strict=False):
        checkpoint.check_free(folder, run)
    hosts.devices_for(setup.device, setup.shards)
    keys = [
        (_shapes(run), run.iterations, int(run.state.clock.horizon), run.budget, repr(run.monitor))
        if not run.stopped and run.iterations < _until(run, setup)
        else None
        for run in runs
    ]
    for run, key, folder in zip(runs, keys, setup.folders or (), strict=False):
        if key is None:
            checkpoint.write(run, folder)
    groups = [group for group in _grouped(keys) if keys[group[0]] is not None]
    with Progress(runs[0].agent, runs[0].env, shown=setup.progress and bool(groups)) as bar:
        work = [(group, _program([runs[i] for i in group], setup)) for group in groups]
        return _advance(runs, work, setup, bar)


def _advance(
    runs: list[R], work: Sequence[tuple[list[int], Any]], setup: TrainOptions, bar: Progress
) -> list[R]:
    folders = setup.folders
    batches = [
        (group[first : first + program.layout.runs], program)
        for group, program in work
        for first in range(0, len(group), program.layout.runs)
    ]
    # Runs that wait their turn are saved too, so that a kill leaves the whole sweep to resume.
    for i in (i for batch, _ in batches[1:] for i in batch if folders):
        checkpoint.write(runs[i], folders[i])  # type: ignore[index]
    bar.expect(sum(_until(runs[batch[0]], setup) for batch, _ in batches))
    for batch, program in batches:
        own = folders and [folders[i] for i in batch]
        driver = Driver(program, [runs[i] for i in batch], own, setup.callbacks)
        until = _until(runs[batch[0]], setup)
        try:
            with hosts.noticing_lost_peers(program.layout):
                driver.advance_to(until, bar, last=batch is batches[-1][0] and not setup.more_to_do)
        except (Interrupted, InputError) as error:
            error.runs = runs
            raise
        finally:
            for i, run in zip(batch, driver.runs, strict=True):
                runs[i] = run
        bar.passed(until)
    if all(run.diverged for run in runs):
        raise DivergedError(str(runs[0].diverged), runs)
    for run in runs:
        if run.diverged:
            warnings.warn(run.diverged, RuntimeWarning, stacklevel=4)
    return runs


def _program(group: Sequence[PlannedRun | Snapshot], setup: TrainOptions) -> Any:
    devices = hosts.devices_for(setup.device, setup.shards)
    pairs = [(member.agent, member.env) for member in group]
    return fitting_program(pairs, devices, setup.shards, setup.runs_at_once)


def _on_this_host(setup: TrainOptions) -> TrainOptions:
    """Of several hosts, the first alone saves, logs and shows progress."""
    shards = whole_number("shards", setup.shards, example=2)
    if shards == 1 or jax.process_index() == 0:
        return dataclasses.replace(setup, shards=shards)
    return dataclasses.replace(setup, shards=shards, folders=None, callbacks=(), progress=False)


def _shapes(member: PlannedRun | Snapshot) -> Hashable:
    return compiler.signature(compiler.as_arrays((member.agent, member.env))), definition(
        member.env
    )


def _grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    groups = collections.defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def _reopened(run: R, steps: int | None) -> R:
    # Only a Trainer's run can have passed its budget.
    budget = iterations_for(run.agent, max(run.budget, run.steps) if steps is None else steps)
    if budget < run.iterations:
        raise InputError(
            f"steps={steps:,} is the total for the run, which has already taken {run.steps:,}. "
            f"For {steps:,} more, try steps={run.steps + int(steps or 0)}."
        )
    if budget > run.state.clock.horizon and run.agent.stops_at_horizon():
        warnings.warn(
            "The learning rate's schedule ends at 0 with the first budget, so steps beyond it "
            "change nothing. To train longer, start with more steps or a schedule_floor above 0.",
            stacklevel=5,
        )
    budget, stopped = budget * run.agent.steps_per_iteration, run.stopped if steps is None else None
    monitor = run.monitor
    if monitor is not None and run.stopped and not stopped:
        monitor = monitor.replace(patience=None, target=None)
    return dataclasses.replace(run, budget=budget, diverged=None, stopped=stopped, monitor=monitor)


def _until(run: Snapshot, setup: TrainOptions) -> int:
    return _pause(run.agent, setup.stop_at, run.budget // run.agent.steps_per_iteration)


def _pause(agent: Agent, stop_at: int | None, budget: int) -> int:
    return budget if stop_at is None else min(budget, iterations_for(agent, stop_at, "stop_at"))


def _warn_if_idle(agent: Agent, steps: int) -> None:
    horizon, size = iterations_for(agent, steps), agent.steps_per_iteration
    if horizon <= agent.idle_iterations:
        warnings.warn(
            f"The budget of {horizon * size:,} steps ends within the warm-up of "
            f"{agent.idle_iterations * size:,}, so {label_of(agent)} learns nothing. Raise steps, "
            "or lower warmup_steps.",
            stacklevel=4,
        )
