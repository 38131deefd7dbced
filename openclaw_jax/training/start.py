"""`train`: checking new runs, starting them, and handing them on."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core.construction import is_same
from openclaw_jax.core.errors import checked_seed
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.preset_tables import presets_with_a_task
from openclaw_jax.core.pytree import detached
from openclaw_jax.core.registry import label_of, name_of
from openclaw_jax.core.settings import values
from openclaw_jax.core.spec import Spec
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.executor import Executor
from openclaw_jax.execution.loop import TrainState, iterations_for
from openclaw_jax.io.files import PathLike, optional_path
from openclaw_jax.storage.manifest import defaults_of
from openclaw_jax.storage.run_folder import has_run
from openclaw_jax.training import intake, warm_start
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.dispatch import advance_runs
from openclaw_jax.training.grouping import check_groups, executor_for, group_by_program
from openclaw_jax.training.monitor import Monitor, check_monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun, as_trained, plan_of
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
    start_from: Run | Policy | None = None,
    data: Dataset | None = None,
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
        start_from: A run or any policy, which this run starts with; of a run with a monitor, the
            best checkpoint. Weights that fit the agent are copied, and any other policy is
            imitated. Optimisers, schedules and replay start anew.
        data: Transitions with which the replay of an off-policy agent starts.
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
    options = TrainOptions(
        optional_path(out), stop_at, callbacks, device, shards, progress=progress
    )
    planned = [PlannedRun(agent, env, seed)]
    warn_of_a_presets_task(agent, env)
    return start_runs(planned, steps, options, start_from=start_from, data=data, monitor=monitor)[0]


def start_runs(
    planned: Sequence[PlannedRun],
    steps: int,
    options: TrainOptions,
    *,
    start_from: Run | Policy | None = None,
    data: Dataset | None = None,
    monitor: Monitor | None = None,
) -> list[Run]:
    """Train new runs, or finish those that the same call left unfinished.

    All are checked before the first one compiles. `data` is taken in at the start; an offline run
    has it as its own `data` too.
    """
    options, planned = options.checked(), _checked(planned, steps, options, monitor)
    places = None if options.out is None else [options.out / run.place for run in planned]
    if not any(map(has_run, places or ())) and not options.only_start:  # else the work has begun
        env, offline = planned[0].env, planned[0].data is not None
        spec = Spec(env.observation_space, env.action_space)
        check_new_runs([run.agent for run in planned], spec, offline=offline)
    source = None if start_from is None else warm_start.Source.of(start_from)
    with options.in_effect():
        if source is not None:
            planned = source.with_its_networks(planned)
        groups = group_by_program(planned)
        for group in groups:
            intake.check(planned[group[0]], data)
        check_groups(planned, groups, options, monitor)
        if source is not None:
            for group in groups:
                warm_start.check(planned[group[0]], source)
        runs: list[Any] = [None] * len(planned)
        if places:
            plan = plan_of(planned, steps, monitor, source and source.policy, data)
            runs = begin_or_recover(planned, plan, options, monitor)
        with Progress(planned[0], options.title, shown=options.progress) as bar:
            work = [(group, executor_for(planned, group, options, monitor)) for group in groups]
            for group, executor in work:
                _warn_if_idle(planned[group[0]], steps)
                new = [i for i in group if runs[i] is None]
                started = _started(
                    [planned[i] for i in new], executor, steps, source, data, monitor
                )
                for i in new:
                    runs[i] = next(started)
                del started  # which holds a first state
            return advance_runs(runs, work, places, options, bar)


def _started(
    planned: Sequence[PlannedRun],
    executor: Executor,
    steps: int,
    source: warm_start.Source | None,
    data: Dataset | None,
    monitor: Monitor | None,
) -> Iterator[Run]:
    """The planned runs of one group before their first step."""
    horizon = iterations_for(planned[0].agent, steps)

    def first_states(runs: Sequence[PlannedRun]) -> Iterator[TrainState]:
        states = executor.start(list(map(as_trained, runs)), horizon)
        for run in runs:  # popping frees each first state once its run has moved on
            yield intake.taken_in(run, states.pop(0), data)

    adopt = source and warm_start.Adoption(source, lambda run: next(first_states([run])))
    for run, state in zip(planned, first_states(planned), strict=True):
        state = adopt(run, state) if adopt else state
        made = new_run(Run, run.agent, run.env, run.seed, state, executor.layout.home, monitor)
        yield dataclasses.replace(made, offline=run.data is not None, data=run.data)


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
        PlannedRun(_unprivileged(agent, env), copies[id(env)], checked_seed(seed), place, data)
        for agent, env, seed, place, data in planned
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


def _warn_if_idle(run: PlannedRun, steps: int) -> None:
    agent = run.agent
    horizon, size = iterations_for(agent, steps), agent.steps_per_iteration
    if horizon <= agent.idle_iterations and run.data is None:
        warnings.warn(
            f"The budget of {horizon * size:,} steps ends within the warm-up of "
            f"{agent.idle_iterations * size:,}, so {label_of(agent)} learns nothing. Raise steps, "
            "or lower warmup_steps.",
            stacklevel=4,
        )
