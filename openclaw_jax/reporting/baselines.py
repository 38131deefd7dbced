"""The learning curves and scores of our own agents, which ship with the package."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import counted, format_estimate, to_json
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file
from openclaw_jax.reporting.statistics import AGGREGATES, Estimate, bootstrap
from openclaw_jax.storage.history import History

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("recorded_baselines")


@dataclasses.dataclass(frozen=True, repr=False)
class Baseline:
    """One agent's results on one task, over several seeds. `plot` draws it beside your runs.

    Attributes:
        agent, env: The names of the agent and the task.
        preset: The name of the preset that it was trained with.
        settings, env_settings: All settings of the agent and of the environment.
        steps: The environment steps that each seed took.
        seeds: The seeds, none of which was used for tuning.
        scores: Each seed's mean return over `episodes` greedy episodes, after training.
        seconds: Each seed's time of training, without compilation.
        wall_seconds: The time for all seeds in turn, with compilation and evaluation.
        platform: The versions of the libraries, and the device.
        curve_stride: The environment steps between two points of a curve.
        curve_returns: For each seed and point, the mean return of the episodes that ended there.
        curve_episodes: For each seed and point, how many episodes ended there.
    """

    agent: str
    env: str
    preset: str
    settings: dict[str, Any]
    env_settings: dict[str, Any]
    steps: int
    seeds: list[int]
    episodes: int
    scores: list[float]
    seconds: list[float]
    wall_seconds: float
    platform: dict[str, Any]
    curve_stride: int
    curve_returns: list[list[float]]
    curve_episodes: list[list[int]]

    def __repr__(self) -> str:
        return (
            f"Baseline({self.agent} on {self.env}, {self.steps:,} steps, "
            f"IQM {format_estimate(self.iqm)} over {counted(len(self.seeds), 'seed')})"
        )

    @property
    def iqm(self) -> Estimate:
        """The interquartile mean of the scores, and the ends of its 95% interval."""
        return Estimate._make(map(float, bootstrap(AGGREGATES["iqm"], np.array([self.scores]))))

    @property
    def label(self) -> str:
        """The agent's name, and "plain" if that is the variant of its preset."""
        return f"plain {self.agent}" if self.preset.endswith("/plain") else self.agent

    def histories(self) -> list[History]:
        """Each seed's curve, as a history in which an iteration is one environment step."""
        counts = np.array(self.curve_episodes, float)
        sums = np.stack([np.array(self.curve_returns) * counts, counts], axis=-1)[..., None]
        return [History(self.curve_stride, self.steps, ("return",), seed) for seed in sums]


def baseline(agent: str, env: str, preset: str | None = None) -> Baseline:
    """Our recorded results for an agent on a task, to compare with yours. Nothing is trained.

    `openclaw-jax baseline` lists them all. Where an agent has several on a task, `preset` chooses
    one; "plain" is short for "NAME/plain".

    >>> baseline("ppo", "CartPole-v1").preset
    'CartPole-v1/zoo'
    """
    agent, on_task = registry.agent_name(agent), baselines_on(env)
    if not (own := [found for found in on_task if found.agent == agent]):
        agents = ", ".join(dict.fromkeys(found.agent for found in on_task))
        raise InputError(f"There is no baseline of {agent} on {env}. Choose from: {agents}.")
    for found in own:
        if preset is None or f"/{found.preset}".lower().endswith(f"/{preset}".lower()):
            return found
    presets = ", ".join(found.preset for found in own)
    raise InputError(f"{agent} on {env} has no baseline of {preset!r}. Choose from: {presets}.")


def baselines_on(env: str) -> list[Baseline]:
    """The shipped baselines of every agent on a task."""
    if found := [x for x in shipped() if x.env.lower() == str(env).lower()]:
        return found
    tasks = ", ".join(dict.fromkeys(x.env for x in shipped()))
    raise InputError(f"There is no baseline on {env}. Choose from: {tasks}.")


@functools.cache
def shipped() -> Sequence[Baseline]:
    """All baselines of the package, by task and then by agent. A preset's variants follow it."""
    found = map(read_baseline, SHIPPED.glob("*.json"))
    return sorted(found, key=lambda x: (x.env, x.agent, x.preset))


def read_baseline(path: PathLike) -> Baseline:
    """Open a baseline's file."""
    advice = "Install the package again, or repeat the command that wrote the file."
    try:
        return Baseline(**read_versioned(path, FORMAT_VERSION, advice, limit_mb=10))
    except TypeError:
        raise damaged(path, advice) from None


def write_baseline(recorded: Baseline, path: Path) -> None:
    """Store a baseline as JSON."""
    content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(recorded)}
    write_file(path, f"{to_json(content)}\n".encode())
