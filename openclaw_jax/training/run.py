"""Training from the outside: `train`, `load`, and the `Run` that they return."""

import dataclasses
import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.files import PathLike
from openclaw_jax.core.pytree import detached
from openclaw_jax.core.registry import label_of
from openclaw_jax.envs.base import Env, with_changes
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.training import checkpoint, evaluation
from openclaw_jax.training.compiler import Device, find_devices
from openclaw_jax.training.driver import Driver
from openclaw_jax.training.history import History
from openclaw_jax.training.layout import Layout
from openclaw_jax.training.loop import iterations_for
from openclaw_jax.training.program import Program, state_types
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import Snapshot, describe_platform


class Run(Snapshot):
    """A run at one moment. It never changes: `resume` returns a new one.

    Attributes:
        agent, env, seed: What it was started with.
        steps: Environment steps taken.
        budget: Environment steps that it is to take.
        policy: What has been learned.
        metrics: Columns over the course of training.
        state: Everything that affects its future, as `advance` takes it.
        seconds: Time spent training, without compilation.
        diverged: None, or where this seed reached NaN and was stopped.
    """

    def __repr__(self) -> str:
        return (
            f"Run({label_of(self.agent)} on {label_of(self.env)}, seed {self.seed}, "
            f"{self.steps:,} of {self.budget:,} steps{', diverged' if self.diverged else ''})"
        )

    def evaluate(
        self,
        episodes: int = 100,
        *,
        seed: int = 0,
        greedy: bool = True,
        device: str | Device | None = None,
    ) -> np.ndarray:
        """The return of each of `episodes` whole episodes. `evaluate` also gives their metrics."""
        return evaluation.evaluate(
            self.policy, self.current_env, episodes, seed=seed, greedy=greedy, device=device
        )["return"]

    @property
    def current_env(self) -> Env:
        """The environment as its `between_iterations` hook has left it."""
        return with_changes(self.env, self.state.env_changes)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store the run. A folder that holds another run is refused, unless `overwrite`."""
        checkpoint.write(self, folder, overwrite=overwrite)

    def resume(
        self,
        steps: int | None = None,
        *,
        stop_at: int | None = None,
        out: PathLike | None = None,
        device: str | Device | None = None,
        progress: bool = False,
    ) -> "Run":
        """Finish the budget, or train until the run has taken `steps` steps in all.

        Schedules keep the horizon of the first budget, and stay at their last value beyond it.
        The other arguments are those of `train`.
        """
        folders = None if out is None else [Path(out)]
        return resume_runs([self], steps, stop_at, folders, device, progress)[0]


def train(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    seed: int = 0,
    start_from: Run | None = None,
    stop_at: int | None = None,
    out: PathLike | None = None,
    device: str | Device | None = None,
    progress: bool = False,
) -> Run:
    """Train an agent.

    Args:
        agent: Such as `PPO()`.
        env: Such as `make_env("CartPole-v1")`.
        steps: The budget in environment steps, rounded up to whole iterations.
        seed: From 0 to 2³² − 1.
        start_from: A run whose weights replace the initial ones; all else starts anew.
        stop_at: Pause after this many steps of the budget; `resume` finishes it.
        out: A folder to save to: at the start, about every 10 s, on Ctrl-C and at the end.
        device: "cpu", "gpu", "tpu", "gpu:1" or a `jax.Device`; by default, JAX's choice.
        progress: Show a progress bar on standard error.

    Raises:
        InputError: Before anything compiles, if an argument is not usable. Also if the last
            save fails; the run is then in `.runs`.
        DivergedError: If training reaches NaN. The last good state is saved, and in `.runs`.
        Interrupted: On Ctrl-C. The state is saved, and in `.runs`.
    """
    folders = None if out is None else [Path(out)]
    return start_runs(agent, env, steps, [seed], start_from, stop_at, folders, device, progress)[0]


def load(folder: PathLike, *, agent: Agent | None = None, env: Env | None = None) -> Run:
    """Open a saved run. No code is stored, so pass your own classes as `agent` and `env`."""
    return Run(**vars(checkpoint.read(folder, agent, env)))


def start_runs(
    agent: Agent,
    env: Env,
    steps: int,
    seeds: Sequence[int],
    start_from: Run | None,
    stop_at: int | None,
    folders: Sequence[Path] | None,
    device: str | Device | None,
    progress: bool,
) -> list[Run]:
    """Train one run per seed, all in one program."""
    check_agent(agent)
    check_declarations(env)
    env, horizon = detached(env), iterations_for(agent, steps)
    until = _pause(agent, stop_at, horizon)
    seeds = [whole_number("seed", seed, low=0, high=evaluation.MAX_SEED) for seed in seeds]
    for folder in folders or ():
        checkpoint.check_free(folder)
    if start_from is not None:
        if not isinstance(start_from, Run):
            raise InputError(f"start_from must be a run, got {start_from!r}. Try load(folder).")
        agent.adopt(state_types(agent, env).agent, start_from.policy)
    layout = Layout.create(len(seeds), find_devices(device))
    with Progress(agent, env, until, shown=progress) as bar:
        program = Program.get(agent, env, layout)
        _warn_if_idle(agent, horizon)
        states = program.start(agent, env, seeds, horizon)
        if start_from is not None:
            states = [s.replace(agent=agent.adopt(s.agent, start_from.policy)) for s in states]
        budget, platform = horizon * agent.steps_per_iteration, describe_platform(layout.devices[0])
        runs = [
            Run(
                agent,
                env,
                seed,
                state,
                History.create(horizon),
                budget,
                uuid.uuid4().hex,
                0.0,
                platform,
            )
            for seed, state in zip(seeds, states, strict=True)
        ]
        return Driver(program, runs, folders).advance_to(until, bar)


def resume_runs(
    runs: Sequence[Run],
    steps: int | None,
    stop_at: int | None,
    folders: Sequence[Path] | None,
    device: str | Device | None,
    progress: bool,
) -> list[Run]:
    """Continue runs that differ in their seeds alone and stand at the same step."""
    first = runs[0]
    agent, env = first.agent, first.env
    budget = iterations_for(agent, first.budget if steps is None else steps)
    if budget < first.iterations:
        raise InputError(
            f"steps={steps:,} is the total for the run, which has already taken {first.steps:,}. "
            f"For {steps:,} more, try steps={first.steps + int(steps or 0)}."
        )
    until = _pause(agent, stop_at, budget)
    if budget > first.state.clock.horizon and agent.stops_at_horizon():
        warnings.warn(
            "The learning rate's schedule ends at 0 with the first budget, so steps beyond it "
            "change nothing. To train longer, start with more steps or a schedule_floor above 0.",
            stacklevel=3,
        )
    runs = [
        dataclasses.replace(run, budget=budget * agent.steps_per_iteration, diverged=None)
        for run in runs
    ]
    for run, folder in zip(runs, folders or (), strict=False):
        checkpoint.check_free(folder, run)
    layout = Layout.create(len(runs), find_devices(device))
    if until <= first.iterations:
        for run, folder in zip(runs, folders or (), strict=False):
            run.save(folder)
        return runs
    with Progress(agent, env, until, shown=progress) as bar:
        return Driver(Program.get(agent, env, layout), runs, folders).advance_to(until, bar)


def _pause(agent: Agent, stop_at: int | None, budget: int) -> int:
    return budget if stop_at is None else min(budget, iterations_for(agent, stop_at, "stop_at"))


def _warn_if_idle(agent: Agent, horizon: int) -> None:
    if horizon <= agent.idle_iterations:
        warnings.warn(
            f"The budget of {horizon * agent.steps_per_iteration:,} steps ends within the warm-up "
            f"of {agent.idle_iterations * agent.steps_per_iteration:,}, so {label_of(agent)} "
            "learns nothing. Raise steps, or lower warmup_steps.",
            stacklevel=4,
        )
