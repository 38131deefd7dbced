"""Training and scoring the runs of a search."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.construction import as_stored
from openclaw_jax.core.errors import DivergedError
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.task import Task
from openclaw_jax.experiments.variants import Point, Vary, variant
from openclaw_jax.training.evaluation import held_out_score
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.planned import PlannedRun
from openclaw_jax.training.resume import resume_runs
from openclaw_jax.training.run import Run
from openclaw_jax.training.start import start_runs

_TRIAL_SEEDS, FRESH_SEEDS = 2**30, 2**31  # the first of each, far from seeds that users pick


def first_seed(search_seed: int, runs_before: int) -> int:
    """The seed of a trial's first run."""
    return _TRIAL_SEEDS + (search_seed * 1_000_003 + runs_before) % 2**29


def trials_title(first: int, count: int, total: int) -> str:
    """The numbers of some trials, as the result has them, and how far they take the search.

    >>> trials_title(3, 1, 20), trials_title(16, 16, 64)
    ('trial 3 (4/20)', 'trials 16-31 (32/64)')
    """
    numbers = f"trial {first}" if count == 1 else f"trials {first}-{first + count - 1}"
    return f"{numbers} ({first + count}/{total})"


class Subject(NamedTuple):
    """What is tuned. `vary` makes a point's agent and environment, and `task_at` its task."""

    agent: Agent
    env: Env
    steps: int
    vary: Vary = variant
    task_at: Callable[[Env, Point], Task] = lambda env, point: Task.of(env)


class Trials(NamedTuple):
    """How the runs of a search are trained, and on how many episodes they are scored."""

    subject: Subject
    episodes: int
    setup: TrainOptions

    def titled(self, title: str) -> "Trials":
        """The same, with a title for the progress bars."""
        return self._replace(setup=dataclasses.replace(self.setup, title=title))

    def trained(self, runs: Sequence[Any], stop_at: int | None = None) -> Sequence[Run]:
        """Planned runs, or paused ones, after training. Those that diverge are among them."""
        setup = dataclasses.replace(self.setup, stop_at=stop_at)
        # The space was checked as a whole. In one batch, a setting may have no effect by chance.
        with warnings.catch_warnings(), as_stored():
            warnings.filterwarnings("ignore", "Training reached NaN")
            try:
                if runs and isinstance(runs[0], PlannedRun):
                    return start_runs(runs, self.subject.steps, setup)
                return resume_runs(list(runs), None, setup) if runs else []
            except DivergedError as error:
                return error.runs

    def scores(self, runs: Sequence[Run]) -> np.ndarray:
        """Each run's score, or NaN if it diverged."""
        device = self.setup.device
        return np.array(
            [np.nan if r.diverged else held_out_score(r, self.episodes, device) for r in runs]
        )
