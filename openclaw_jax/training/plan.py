"""Many runs in few programs: grouped by their shapes, and batched to fit the memory."""

import collections
import contextlib
import dataclasses
import warnings
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core import fingerprint
from openclaw_jax.core.errors import (
    DivergedError,
    InputError,
    Interrupted,
    checked_seed,
    whole_number,
)
from openclaw_jax.core.pytree import detached
from openclaw_jax.core.registry import label_of
from openclaw_jax.envs.base import declarations
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, hosts
from openclaw_jax.execution.executor import Executor
from openclaw_jax.execution.loop import TrainState, iterations_for
from openclaw_jax.execution.sizing import check_fits_host, fitting_executor
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.io import folders
from openclaw_jax.storage import run_folder
from openclaw_jax.training import checkpoint
from openclaw_jax.training.callbacks import Callback, check_callbacks
from openclaw_jax.training.driver import Driver, warn_of_empty_masks
from openclaw_jax.training.monitor import Monitor, check_monitor, is_at_its_best, is_due
from openclaw_jax.training.planned import PlannedRun, plan_of
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R, Snapshot, new_run


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """How one call trains. None of it changes a result, beyond rounding."""

    out: Path | None = None
    stop_at: int | None = None
    callbacks: Sequence[Callback] = ()
    device: str | compiler.Device | None = None
    shards: int = 1
    runs_at_once: int | None = None
    progress: bool = False
    only_start: bool = False  # save the runs before their first step, and train none
    more_to_do: bool = False  # after this call, so that no Ctrl-C may be let go

    @property
    def leads(self) -> bool:
        """Of several hosts, the first alone saves, logs and shows progress."""
        return self.shards == 1 or jax.process_index() == 0

    def checked(self) -> "TrainOptions":
        """The options as they apply on this host."""
        check_callbacks(self.callbacks, has_folder=self.out is not None)
        options = dataclasses.replace(self, shards=whole_number("shards", self.shards, example=2))
        hosts.devices_for(options.device, options.shards)
        if options.leads:
            return options
        return dataclasses.replace(options, callbacks=(), progress=False)

    @contextlib.contextmanager
    def in_effect(self) -> Iterator[None]:
        """The block in which a call has its folder alone."""
        with fingerprint.code_unchanged(), contextlib.ExitStack() as stack:
            if self.out is not None and self.leads:
                stack.enter_context(folders.hold(self.out))
            yield


def start_runs(
    kind: type[R],
    members: Sequence[PlannedRun],
    steps: int,
    options: TrainOptions,
    *,
    start_from: Snapshot | None = None,
    monitor: Monitor | None = None,
) -> list[R]:
    """Train new runs, or finish those that the same call left unfinished.

    All are checked before the first one compiles.
    """
    options, members = options.checked(), _checked(members, steps, options, start_from, monitor)
    out, groups = options.out, _grouped(members)
    places = None if out is None else [out / member.place for member in members]
    with options.in_effect():
        _check_groups(members, groups, options, monitor, start_from)
        runs: list[Any] = [None] * len(members)
        if out is not None and places:
            plan = plan_of(members, steps, monitor, start_from)
            if _begin(out, plan | _batching(options), places, options):
                runs = [_stored(kind, *pair) for pair in zip(members, places, strict=True)]
        with Progress(members[0].agent, members[0].env, shown=options.progress) as bar:
            work = [(group, _executor([members[i] for i in group], options)) for group in groups]
            for group, executor in work:
                _warn_if_idle(members[group[0]].agent, steps)
                new = [i for i in group if runs[i] is None]
                horizon = iterations_for(members[group[0]].agent, steps)
                states = executor.start([members[i] for i in new], horizon)
                for i in new:  # the list must not keep a state that its run has replaced
                    runs[i] = _started(
                        kind, members[i], states.pop(0), executor, monitor, start_from
                    )
            return _advance(runs, work, places, options, bar)


def _started(
    kind: type[R],
    member: PlannedRun,
    state: TrainState,
    executor: Executor,
    monitor: Monitor | None,
    start_from: Snapshot | None,
) -> R:
    """A planned run before its first step."""
    agent, env, seed, _ = member
    if start_from is not None:
        state = state.replace(agent=agent.adopt(state.agent, start_from.policy))
    return new_run(kind, agent, env, seed, state, executor.layout.home, monitor)


def resume_runs(
    runs: list[R], steps: int | None, options: TrainOptions, places: Sequence[Path] | None = None
) -> list[R]:
    """Continue runs, up to their budgets or to `steps` in all, replacing them in their list.

    A run that stopped early goes on only if `steps` is given, and then without stopping early.
    `places` are their folders, within `options.out`.
    """
    options = options.checked()
    runs[:] = [_reopened(run, steps) for run in runs]
    with options.in_effect():
        for i, place in enumerate(places or () if options.leads else ()):
            folders.check_not_in_use(place)
            run_folder.check_free(place, runs[i].run_id, runs[i].steps)
        # Finished runs keep their places in the batches, so that no run's rounding changes.
        groups = _grouped(runs)
        groups = [group for group in groups if any(_has_work(runs[i], options) for i in group)]
        _check_groups(runs, groups, options, runs[0].monitor, None)
        with Progress(runs[0].agent, runs[0].env, shown=options.progress and bool(groups)) as bar:
            work = [(group, _executor([runs[i] for i in group], options)) for group in groups]
            return _advance(runs, work, places, options, bar)


def _advance(
    runs: list[R],
    work: Sequence[tuple[list[int], Executor]],
    places: Sequence[Path] | None,
    options: TrainOptions,
    bar: Progress,
) -> list[R]:
    places = places if options.leads else None
    batches = [
        (executor, lanes)
        for group, executor in work
        for first in range(0, len(group), executor.layout.runs)
        for lanes in _in_step(runs, group[first : first + executor.layout.runs], options)
    ]
    untils = [_until(runs[min(lanes.values())], options) for _, lanes in batches]
    bar.expect(sum(untils))
    try:
        # Runs that wait their turn are saved too, so that each can be resumed from its folder.
        first_batch = set(batches[0][1].values()) if batches else set()
        for i, place in enumerate(places or ()):
            if i not in first_batch:
                checkpoint.write(runs[i], place)
        for (executor, lanes), until in zip(batches, untils, strict=True):
            last = lanes is batches[-1][1] and not options.more_to_do
            with hosts.noticing_lost_peers(executor.layout):
                Driver(executor, runs, lanes, places, options.callbacks).advance_to(
                    until, bar, last=last
                )
            bar.passed(until)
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


def _in_step(
    runs: Sequence[Snapshot], batch: list[int], options: TrainOptions
) -> list[dict[int, int]]:
    """The runs of a batch that have work left, by lane, in parts that stand at the same point.

    A kill in the middle of a save leaves more than one part.
    """
    parts: dict[Hashable, dict[int, int]] = collections.defaultdict(dict)
    for lane, index in enumerate(batch):
        if _has_work(run := runs[index], options):
            key = run.iterations, int(run.state.clock.horizon), run.budget, repr(run.monitor)
            parts[key][lane] = index
    return list(parts.values())


def _has_work(run: Snapshot, options: TrainOptions) -> bool:
    if run.stopped or run.diverged or options.only_start:
        return False
    return run.iterations < _until(run, options) or is_due(run, run.iterations)


def _checked(
    members: Sequence[PlannedRun],
    steps: int,
    options: TrainOptions,
    start_from: Snapshot | None,
    monitor: Monitor | None,
) -> list[PlannedRun]:
    """The members, with environments that the user's later changes do not reach."""
    check_monitor(monitor)
    if not isinstance(start_from, Snapshot | None):
        raise InputError(f"start_from must be a run, got {start_from!r}. Try load(folder).")
    for agent, env in {(id(m.agent), id(m.env)): m[:2] for m in members}.values():
        check_agent(agent)
        check_declarations(env)
        _pause(agent, options.stop_at, iterations_for(agent, steps))
    envs = {key: detached(env) for key, env in {id(m.env): m.env for m in members}.items()}
    return [m._replace(env=envs[id(m.env)], seed=checked_seed(m.seed)) for m in members]


def _check_groups(
    members: Sequence[PlannedRun | Snapshot],
    groups: list[list[int]],
    options: TrainOptions,
    monitor: Monitor | None,
    start_from: Snapshot | None,
) -> None:
    states = []
    for group in groups:
        agent, env = members[group[0]].agent, members[group[0]].env
        states.append((state_types(agent, env, shards=options.shards), len(group)))
        if start_from is not None:
            agent.adopt(states[-1][0].agent, start_from.policy)
        if monitor is not None and isinstance(env, PythonEnv):
            env.check_can_open_twice()
    if states:
        devices = hosts.devices_for(options.device, options.shards)
        check_fits_host(states, devices, copies=1 if monitor is None else 2)


def _batching(options: TrainOptions) -> folders.Plan:
    given = {"stop_at": options.stop_at, "runs_at_once": options.runs_at_once}
    return {name: x and whole_number(name, x, high=2**62) for name, x in given.items()}


def _begin(out: Path, plan: folders.Plan, places: Sequence[Path], options: TrainOptions) -> bool:
    """Whether the folder holds unfinished work of the same call."""
    if not options.leads:
        return folders.is_planned(out, plan)

    def check_free() -> None:
        for place in (out, *places):
            run_folder.check_free(place)

    for place in places:
        folders.check_not_in_use(place)
    return folders.begin(out, plan, check_free)


def _stored(kind: type[R], member: PlannedRun, place: Path) -> R | None:
    if not run_folder.has_run(place):
        return None
    run = checkpoint.read(kind, place, member.agent, member.env)
    if 0 < run.steps < run.budget and fingerprint.holds_users_code(member[:2]):
        warnings.warn(
            "This call goes on from the checkpoints of an unfinished one with the same settings. "
            "If you have changed your code since then, stop it and choose another folder.",
            stacklevel=5,
        )
    return run


def _executor(group: Sequence[PlannedRun | Snapshot], options: TrainOptions) -> Executor:
    devices = hosts.devices_for(options.device, options.shards)
    pairs = [(member.agent, member.env) for member in group]
    return fitting_executor(pairs, devices, options.shards, options.runs_at_once)


def _grouped(members: Sequence[PlannedRun | Snapshot]) -> list[list[int]]:
    """The indices of the members that can share one program."""
    groups: dict[Hashable, list[int]] = collections.defaultdict(list)
    group_of: dict[tuple[int, int], list[int]] = {}  # many seeds share the very same objects
    for index, member in enumerate(members):
        agent, env = member.agent, member.env
        if (id(agent), id(env)) not in group_of:
            types = compiler.signature(compiler.as_arrays((agent, env)))
            group_of[id(agent), id(env)] = groups[types, declarations(env)]
        group_of[id(agent), id(env)].append(index)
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
    best = run if run.best is None and is_at_its_best(run) else run.best
    return dataclasses.replace(
        run, budget=budget, diverged=None, stopped=stopped, monitor=monitor, best=best
    )


def _until(run: Snapshot, options: TrainOptions) -> int:
    return _pause(run.agent, options.stop_at, run.budget // run.agent.steps_per_iteration)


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
