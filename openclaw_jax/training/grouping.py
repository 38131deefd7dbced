"""Which runs share a compiled program, and whether they all fit."""

import collections
from collections.abc import Hashable, Sequence

import jax

from openclaw_jax.envs.base import declarations
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, hosts
from openclaw_jax.execution.executor import Executor
from openclaw_jax.execution.sizing import check_fits_host, fitting_executor
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.training.evaluation import compile_ahead
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun, as_trained
from openclaw_jax.training.snapshot import Snapshot

Runs = Sequence[PlannedRun | Snapshot]


def group_by_program(runs: Runs) -> list[list[int]]:
    """The indices of the runs, in groups that can share one program."""
    groups: dict[Hashable, list[int]] = collections.defaultdict(list)
    group_of: dict[tuple[int, int], list[int]] = {}  # many seeds share the very same objects
    for index, run in enumerate(runs):
        agent, env = run.agent, run.env
        if (id(agent), id(env)) not in group_of:
            types = compiler.signature(compiler.as_arrays((agent, env)))
            group_of[id(agent), id(env)] = groups[types, declarations(env)]
        group_of[id(agent), id(env)].append(index)
    return list(groups.values())


def check_groups(
    runs: Runs,
    groups: list[list[int]],
    options: TrainOptions,
    monitor: Monitor | None,
) -> None:
    """Refuse any group that could not train, before the first one compiles."""
    states = []
    for group in groups:
        trained, env = as_trained(runs[group[0]]), runs[group[0]].env
        states.append((state_types(trained.agent, trained.env, shards=options.shards), len(group)))
        if isinstance(env, PythonEnv) and trained.env is env:
            env.check_stagger(trained.agent.stagger)
            if monitor is not None:
                env.check_can_open_twice()
    if states:
        devices = hosts.devices_for(options.device, options.shards)
        check_fits_host(states, devices, copies=1 if monitor is None else 2)


def executor_for(
    runs: Runs, group: list[int], options: TrainOptions, monitor: Monitor | None
) -> Executor:
    """Compile the program of one group, and beside it those that will evaluate its runs."""
    devices, first = hosts.devices_for(options.device, options.shards), runs[group[0]]
    if not options.only_start:
        home = next(x for x in devices if x.process_index == jax.process_index())
        during = monitor.episodes if monitor else None
        for episodes in filter(None, (during, options.episodes_after)):
            compile_ahead(first.agent, first.env, episodes, home)
    pairs = [(run.agent, run.env) for run in map(as_trained, (runs[i] for i in group))]
    return fitting_executor(pairs, devices, options.shards, options.runs_at_once)
