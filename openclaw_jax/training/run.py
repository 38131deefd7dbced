"""A `Run`, which is what training gives, and `load`, which opens a saved one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.construction import has_tracers
from openclaw_jax.core.errors import InputError, checked_seed, whole_number
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.pytree import is_key
from openclaw_jax.core.registry import SUMMARIES, label_of
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.execution.compiler import Device, find_devices
from openclaw_jax.execution.layout import host_copy
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, optional_path
from openclaw_jax.storage import run_folder
from openclaw_jax.training import checkpoint, evaluation
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.options import TrainOptions
from openclaw_jax.training.resume import resume_runs
from openclaw_jax.training.same_policy import is_same_function
from openclaw_jax.training.snapshot import Snapshot, new_run
from openclaw_jax.training.standing import Standing, check_is_no_best


class Run(Snapshot):
    """A run at one moment. It never changes: `resume` returns a new one.

    Attributes:
        agent, env, seed: What it was started with.
        run_id: Stays the same through saving and resuming.
        steps, iterations: How far it has come.
        budget: Environment steps that it is to take.
        policy: What has been learned, as a policy of `env` with its wrappers.
        metrics: Columns over the course of training.
        state: Everything that affects its future, as `advance` takes it.
        seconds: Time spent training, without compilation; in a sweep, that of its whole batch.
        diverged: None, or where this seed reached NaN and was stopped.
        evaluations: With a monitor, the steps and the score of each.
        best: With a monitor, the run as it was at its best evaluation. That is the one which
            `load_policy`, `evaluate` and `replay` take.
        checkpoints: With `Monitor(keep_all=True)`, the run at each evaluation, without its replay.
        stopped: None, or why the monitor ended it early.
    """

    def __repr__(self) -> str:
        unit = "updates" if self.offline else "steps"
        return (
            f"Run({label_of(self.agent)} on {label_of(self.env)}, seed {self.seed}, "
            f"{self.steps:,} of {self.budget:,} {unit}{', diverged' if self.diverged else ''})"
        )

    def _repr_html_(self) -> str:
        return SUMMARIES.load("Run")(self)

    @classmethod
    def from_state(cls, agent: Agent, env: Env, state: TrainState, *, seed: int = 0) -> Self:
        """A run of what `init` and `advance` have trained, which has no metrics so far.

        Args:
            agent: The agent that trained it, or one that differs only in its float settings.
            env: Likewise, the environment.
            state: One run's state. Take it out of a batch with `jax.tree.map`.
            seed: Only labels the run. What happens next depends on the state's own key.
        """
        check_agent(agent)
        check_declarations(env)
        if not isinstance(state, TrainState) or has_tracers((agent, env, state)):
            raise InputError(
                f"state must be what init or advance gave, outside jit; got a "
                f"{type(state).__name__}. Try state, _ = advance(agent, env, state, iterations)."
            )
        if any(map(np.ndim, jax.tree.leaves(state.clock))) or state.key.ndim > 1:
            raise InputError(
                "state holds a batch of runs. Take one, and its agent if they differ, as with "
                "jax.tree.map(lambda x: x[0], states)."
            )
        agent, env = jax.tree.map(_as_plain, (agent, env))
        types = state_types(agent, env)
        given, state = state, filled_from(types, state, "For this agent and environment, the state")
        policies = (jax.eval_shape(lambda x: agent.policy(x), x.agent) for x in (given, state))
        if not is_same_function(*policies):
            raise InputError(
                f"This state was trained with other networks than those of {agent!r}, so its "
                "weights would act otherwise. Pass the agent that trained it."
            )
        run = new_run(cls, agent, env, checked_seed(seed), host_copy(state), find_devices(None)[0])
        history = run.history.unmeasured(run.iterations)
        return dataclasses.replace(run, history=history, budget=max(run.budget, run.steps))

    def evaluate(
        self,
        episodes: int = 100,
        *,
        seed: int = 0,
        greedy: bool = True,
        device: str | Device | None = None,
    ) -> np.ndarray:
        """The return of each of `episodes` whole episodes under `policy`, the run's latest."""
        Standing.of(self).warn_if_diverged()
        return evaluation.evaluate(
            self.policy, self.scoring_env, episodes, seed=seed, greedy=greedy, device=device
        )["return"]

    def save(self, folder: PathLike, *, overwrite: bool = False, replay: bool = True) -> None:
        """Store the run. A folder that holds another run is refused, unless `overwrite`.

        With `replay=False`, an off-policy agent's replay is left out. The saved run acts the
        same, and resumes with an empty replay. An offline run is then saved without its data, and
        cannot be resumed.
        """
        with folders.hold(Path(folder)):
            if not overwrite:
                run_folder.check_free(folder, self.run_id, self.steps)
                if Standing.of(self).checkpoint != "best":
                    check_is_no_best(Path(folder))
            run_folder.check_files(Path(folder), run_folder.COPIES)
            run = self if replay else self._without_replay()
            checkpoint.write(run, Path(folder), overwrite=overwrite)

    def _without_replay(self) -> "Run":
        state = self.state.replace(agent=self.agent.without_replay(self.state.agent))
        best = None if self.best is None else self.best._without_replay()
        return dataclasses.replace(self, state=state, best=best, data=None)

    def resume(
        self,
        steps: int | None = None,
        *,
        stop_at: int | None = None,
        out: PathLike | None = None,
        callbacks: Sequence[Callback] = (),
        device: str | Device | None = None,
        shards: int = 1,
        progress: bool = False,
    ) -> "Run":
        """Finish the budget, or train until the run has taken `steps` steps in all.

        Schedules keep the horizon of the first budget. Beyond it, one that has ended at 0 starts
        again, and the others stay at their last value. A run that stopped early goes on only if
        given `steps`. The other arguments are `train`'s.
        """
        folder = optional_path(out)
        options = TrainOptions(folder, stop_at, callbacks, device, shards, progress=progress)
        options = options.checked()
        if folder is None:
            return resume_runs([self], steps, options)[0]
        budget = self.budget if steps is None else whole_number("steps", steps, high=2**62)
        plan = {"kind": "training", "resumes": [self.run_id, self.steps], "steps": budget}
        with options.in_effect():
            again, run = folders.is_planned(folder, plan) and run_folder.has_run(folder), self
            if again:
                run = checkpoint.read(Run, folder, self.agent, self.env)
            return resume_runs([run], steps, options, [folder], plan)[0]


def _as_plain(leaf: Any) -> Any:
    """A copy on the host. One float becomes Python's, as a setting that was typed is."""
    if not isinstance(leaf, jax.Array | np.ndarray) or is_key(leaf):
        return leaf
    return leaf.item() if not leaf.ndim and leaf.dtype.kind == "f" else np.array(leaf)


def load(folder: PathLike, *, agent: Agent | None = None, env: Env | None = None) -> Run:
    """Open a saved run. No code is stored, so pass instances of your own classes."""
    return checkpoint.read(Run, folder, agent, env)
