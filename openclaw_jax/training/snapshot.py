"""A run at one moment, as plain data on the host."""

import dataclasses
import functools
import importlib.metadata
import platform
import uuid
from typing import Any, TypeVar

import jax
import numpy as np

import openclaw_jax
from openclaw_jax.agents.base import Agent
from openclaw_jax.core.policy import Policy
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.envs.base import Env, with_changes
from openclaw_jax.envs.python_env import knowing_statistics
from openclaw_jax.execution.compiler import Device
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.storage.history import History
from openclaw_jax.training.monitor import Monitor


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """All that a checkpoint stores. `Run` adds the operations."""

    agent: Agent
    env: Env
    seed: int
    state: TrainState
    history: History
    budget: int  # environment steps, in whole iterations
    run_id: str  # stays the same through resuming; tells a run's own folder from another's
    seconds: float  # spent in compiled training, by all seeds of a sweep together
    platform: dict[str, Any]  # library versions and the device, when last trained
    diverged: str | None = None  # where a seed of a sweep reached NaN and was stopped
    monitor: Monitor | None = None
    evaluations: tuple[tuple[int, float], ...] = ()  # the steps and the score of each
    best: Any = None  # the run at its best evaluation, of this same class
    stopped: str | None = None  # why the monitor ended it early
    checkpoints: tuple[Any, ...] = ()  # with `keep_all`, the run at each evaluation
    offline: bool = False  # it learns from `data` alone, and its steps are gradient updates
    data: Dataset | None = None  # of an offline run, unless that was saved without it

    def __post_init__(self) -> None:
        # The best checkpoint may be served or saved alone, and must then tell of a divergence too.
        if self.best is not None and self.best.diverged != self.diverged:
            object.__setattr__(self, "best", dataclasses.replace(self.best, diverged=self.diverged))

    @property
    def iterations(self) -> int:
        """Iterations completed."""
        return int(self.state.clock.iteration)

    @property
    def steps(self) -> int:
        """Environment steps taken."""
        return self.iterations * self.agent.steps_per_iteration

    @property
    def policy(self) -> Policy:
        """What has been learned."""
        return knowing_statistics(self.agent.policy(self.state.agent), self.state.env_changes)

    @property
    def current_env(self) -> Env:
        """The environment as its `between_iterations` hook has left it."""
        return with_changes(self.env, self.state.env_changes)

    @property
    def scoring_env(self) -> Env:
        """Where the run is scored: `current_env`, unless its changes are for training alone."""
        return self.env if self.env.scored_as_made else self.current_env

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """Equally long columns over training, starting with `steps`.

        `episodes` counts those that ended in a row's span. `return`, `length` and the
        environment's metrics are their means, NaN where none ended. The rest are the mean
        `reward` per step and the agent's diagnostics.
        """
        return self.history.columns(self.agent.steps_per_iteration)


R = TypeVar("R", bound=Snapshot)


def new_run(
    kind: type[R],
    agent: Agent,
    env: Env,
    seed: int,
    state: TrainState,
    device: Device,
    monitor: Monitor | None = None,
) -> R:
    """A run that has taken no step. Its budget is the horizon of its state."""
    horizon = int(state.clock.horizon)
    history, budget = History.create(horizon), horizon * agent.steps_per_iteration
    run_id, platform = uuid.uuid4().hex, describe_platform(device)
    return kind(agent, env, seed, state, history, budget, run_id, 0.0, platform, monitor=monitor)


def describe_platform(device: Device) -> dict[str, Any]:
    """The versions and the device that a run records."""
    return {"versions": dict(_versions()), "device": device.device_kind}


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"openclaw_jax": openclaw_jax.__version__, "python": platform.python_version()}
    versions |= {"jax": jax.__version__, "numpy": np.__version__}
    return versions | {x: importlib.metadata.version(x) for x in ("jaxlib", "flax", "optax")}
