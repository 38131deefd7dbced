"""Learning from a data set alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError, checked_seed, whole_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.data.dataset import Dataset, check_dataset
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import External
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.loop import MAX_ITERATIONS
from openclaw_jax.experiments.sweep import planned_runs
from openclaw_jax.io.files import PathLike, optional_path
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.monitor import Monitor
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.run import Run
from openclaw_jax.training.start import start_runs


def train_offline(
    agent: Agent,
    data: Dataset,
    updates: int,
    *,
    env: Env | None = None,
    seed: int = 0,
    start_from: Run | Policy | None = None,
    stop_at: int | None = None,
    monitor: Monitor | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    device: str | Device | None = None,
    progress: bool = False,
) -> Run:
    """Train an agent on logged transitions, without playing.

    The run's steps are gradient updates: in `run.steps`, in its metrics, for `stop_at`, for a
    monitor, and when it is resumed. Its folder also gets the data.

    Args:
        agent: `BC()`, `TD3BC()` or `IQL()`. Any other agent with replay works too, but nothing
            keeps it from overrating actions that the data lacks.
        data: The transitions.
        updates: The budget in gradient updates.
        env: The environment in which the data was recorded. Training never steps it. Only a
            monitor, `run.evaluate` and `replay` need it; an exported policy gets its wrappers.

    The other arguments are those of `train`.
    """
    env = _env_for(data, env, updates, monitor)
    planned = [PlannedRun(agent, env, checked_seed(seed), data=data)]
    options = TrainOptions(optional_path(out), stop_at, callbacks, device, progress=progress)
    [run] = start_runs(planned, updates, options, start_from=start_from, data=data, monitor=monitor)
    return run


def sweep_offline(
    agent: Agent,
    data: Dataset,
    updates: int,
    *,
    env: Env | None = None,
    seeds: int | Iterable[int] = 8,
    grid: Mapping[str, Iterable[Any]] | None = None,
    start_from: Run | Policy | None = None,
    stop_at: int | None = None,
    monitor: Monitor | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    device: str | Device | None = None,
    runs_at_once: int | None = None,
    progress: bool = False,
) -> Sequence[Run]:
    """`train_offline` for each seed and setting, as in `sweep`. All share one copy of the data."""
    env = _env_for(data, env, updates, monitor)
    runs = planned_runs(agent, env, seeds, grid, in_folders=out is not None)
    planned = [run._replace(data=data) for run in runs]
    options = TrainOptions(
        optional_path(out), stop_at, callbacks, device, runs_at_once=runs_at_once, progress=progress
    )
    return start_runs(planned, updates, options, start_from=start_from, data=data, monitor=monitor)


def _env_for(data: Dataset, env: Env | None, updates: int, monitor: Monitor | None) -> Env:
    """The environment that the runs are scored in, or else just the data's spaces."""
    check_dataset(data)
    whole_number("updates", updates, high=MAX_ITERATIONS, example=50_000)
    if env is not None:
        return env
    if monitor is not None:
        raise InputError("A monitor plays episodes, so it needs an environment. Pass it as env=.")
    return External(data.spec.observation_space, data.spec.action_space, data.spec.masked)
