"""`train`: checking new runs, starting them, and handing them on."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core.construction import is_same
from openclaw_jax.core.errors import (
    checked_seed,
)
from openclaw_jax.core.preset_tables import presets_with_a_task
from openclaw_jax.core.pytree import detached
from openclaw_jax.core.registry import label_of, name_of
from openclaw_jax.core.settings import values
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.executor import Executor
from openclaw_jax.execution.loop import TrainState, iterations_for
from openclaw_jax.io.files import PathLike
from openclaw_jax.storage.manifest import defaults_of
from openclaw_jax.storage.run_folder import has_run
from openclaw_jax.training import warm_start
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.dispatch import advance_runs
from openclaw_jax.training.grouping import check_groups, executor_for, group_by_program
from openclaw_jax.training.monitor import Monitor, check_monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun, plan_of
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.recovery import begin_or_recover
from openclaw_jax.training.run import Run
from openclaw_jax.training.snapshot import new_run


def train(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    seed: int = 0,
    start_from: Run | None = None,
    stop_at: int | None = None,
    monitor: Monitor | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    device: str | Device | None = None,
    shards: int = 1,
    progress: bool = False,
) -> Run:
    """Train an agent.

    Args:
        agent: Such as `PPO()`.
        env: Such as `make_env("CartPole-v1")`.
        steps: The budget in environment steps, rounded up to whole iterations.
        seed: From 0 to 2³² − 1.
        start_from: A run whose policy this one starts with, that of its best checkpoint if it has
            one. Optimisers, schedules and replay start anew.
        stop_at: Pause after this many steps of the budget; `resume` finishes it.
        monitor: Evaluates during training, keeps the best state, and may stop early.
        out: A folder to save to: at the start, about every 10 s, on Ctrl-C or SIGTERM, and at
            the end. After a kill, the same call goes on from there.
        callbacks: Loggers, or your own `Callback`s.
        device: "cpu", "gpu", "tpu", "gpu:1" or a `jax.Device`; by default, JAX's choice.
        shards: Split the environments and the replay over this many devices.
        progress: Show a progress bar on standard error.

    Raises:
        InputError: Before anything compiles, if an argument is not usable. Also if the last
            save fails; the run is then in `.runs`.
        DivergedError: If training reaches NaN. The last good state is saved, and in `.runs`.
        Interrupted: On Ctrl-C. The state is saved, and in `.runs`.
    """
    folder = None if out is None else Path(out)
    options = TrainOptions(folder, stop_at, callbacks, device, shards, progress=progress)
    planned = [PlannedRun(agent, env, seed)]
    warn_of_a_presets_task(agent, env)
    return start_runs(planned, steps, options, start_from=start_from, monitor=monitor)[0]


def start_runs(
    planned: Sequence[PlannedRun],
    steps: int,
    options: TrainOptions,
    *,
    start_from: Run | None = None,
    monitor: Monitor | None = None,
) -> list[Run]:
    """Train new runs, or finish those that the same call left unfinished.

    All are checked before the first one compiles.
    """
    options, planned = options.checked(), _checked(planned, steps, options, monitor)
    groups = group_by_program(planned)
    start_from = None if start_from is None else warm_start.source_of(start_from)
    places = None if options.out is None else [options.out / run.place for run in planned]
    if not any(map(has_run, places or ())) and not options.only_start:  # else the work has begun
        env = planned[0].env
        check_new_runs(
            [run.agent for run in planned], Spec(env.observation_space, env.action_space)
        )
    with options.in_effect():
        check_groups(planned, groups, options, monitor)
        if start_from is not None:
            for group in groups:
                warm_start.check(planned[group[0]].agent, planned[group[0]].env, start_from)
        runs: list[Any] = [None] * len(planned)
        if places:
            runs = begin_or_recover(planned, plan_of(planned, steps, monitor, start_from), options)
        with Progress(planned[0].agent, planned[0].env, shown=options.progress) as bar:
            work = [(group, executor_for(planned, group, options)) for group in groups]
            for group, executor in work:
                _warn_if_idle(planned[group[0]].agent, steps)
                new = [i for i in group if runs[i] is None]
                horizon = iterations_for(planned[group[0]].agent, steps)
                states = executor.start([planned[i] for i in new], horizon)
                for i in new:  # popping frees each first state once its run has moved on
                    runs[i] = _started(planned[i], states.pop(0), executor, monitor, start_from)
            return advance_runs(runs, work, places, options, bar)


def _started(
    planned: PlannedRun,
    state: TrainState,
    executor: Executor,
    monitor: Monitor | None,
    start_from: Run | None,
) -> Run:
    """A planned run before its first step."""
    agent, env, seed, _ = planned
    if start_from is not None:
        state = warm_start.adopted(agent, env, state, start_from)
    return new_run(Run, agent, env, seed, state, executor.layout.home, monitor)


def _checked(
    planned: Sequence[PlannedRun],
    steps: int,
    options: TrainOptions,
    monitor: Monitor | None,
) -> list[PlannedRun]:
    """The runs, each with a copy of its environment that the user's later changes do not reach."""
    check_monitor(monitor)
    for agent, env in {(id(x.agent), id(x.env)): (x.agent, x.env) for x in planned}.values():
        check_agent(agent)
        check_declarations(env)
        options.last_iteration(agent, iterations_for(agent, steps))  # refuses a bad stop_at
    copies = {key: detached(env) for key, env in {id(x.env): x.env for x in planned}.items()}
    return [
        PlannedRun(_unprivileged(agent, env), copies[id(env)], checked_seed(seed), place)
        for agent, env, seed, place in planned
    ]


def _unprivileged(agent: Agent, env: Env) -> Agent:
    """The agent, with an actor that is blind to what the environment offers to critics alone."""
    hidden, space = getattr(env, "privileged_keys", ()), env.observation_space
    is_offered = isinstance(space, Mapping) and any(key in space for key in hidden)
    if not is_offered or getattr(agent, "actor_obs", None) != ():
        return agent
    return agent.replace(actor_obs=tuple(key for key in space if key not in hidden))


def warn_of_a_presets_task(agent: Agent, env: Env) -> None:
    """Say so if a preset's agent gets the plain environment, though it was tuned in another."""
    if not (isinstance(agent, Agent) and isinstance(env, Env) and env.unwrapped is env):
        return
    names = name_of(agent), name_of(env)
    if names[0] is None or names[1] is None:
        return
    usual = defaults_of(type(env))
    for name, preset in presets_with_a_task(names[0], names[1]).items():
        is_plain = all(is_same(getattr(env, k, None), usual.get(k)) for k in preset.env_settings)
        if is_plain and is_same(values(agent), values(type(agent)(**preset.settings))):
            needs = [f"{k}={x!r}" for k, x in preset.env_settings.items()]
            needs += [str(table["name"]) for table in preset.wrappers]
            warnings.warn(
                f"The preset {name} was tuned with {', '.join(needs)}, which this environment "
                f"lacks. preset_env({names[0]!r}, {name!r}) makes one that has them.",
                stacklevel=3,
            )
            return


def _warn_if_idle(agent: Agent, steps: int) -> None:
    horizon, size = iterations_for(agent, steps), agent.steps_per_iteration
    if horizon <= agent.idle_iterations:
        warnings.warn(
            f"The budget of {horizon * size:,} steps ends within the warm-up of "
            f"{agent.idle_iterations * size:,}, so {label_of(agent)} learns nothing. Raise steps, "
            "or lower warmup_steps.",
            stacklevel=4,
        )
