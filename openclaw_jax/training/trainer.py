"""Any agent, driven from a loop that a simulator owns."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core.errors import DivergedError, InputError, checked_seed
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import Space
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import External, Outcome, PythonEnv
from openclaw_jax.execution import compiler
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.execution.stepping import Collector, SteppingExecutor
from openclaw_jax.storage.history import History
from openclaw_jax.training.driver import Throttle
from openclaw_jax.training.faults import (
    check_goal_rewards,
    count_non_finite,
    first_fault,
    warn_of_empty_masks,
)
from openclaw_jax.training.run import Run
from openclaw_jax.training.snapshot import new_run


class Trainer:
    """Call `act`, step your simulator, and call `record`. It learns whenever a rollout is full.

    Everything has a leading axis of `agent.num_envs`, which may be left out if that is 1.

    Args:
        agent: Such as `PPO(num_envs=1)`.
        observation_space: As an `Env` declares it.
        action_space: Likewise.
        steps: The budget over which schedules run. Your loop decides when to stop.
        masked: Whether `act` will be given action masks.
        seed: As in `train`.
        device: As in `train`.
    """

    def __init__(
        self,
        agent: Agent,
        observation_space: PyTree,
        action_space: Space,
        steps: int,
        *,
        masked: bool = False,
        seed: int = 0,
        device: str | compiler.Device | None = None,
    ) -> None:
        check_agent(agent)
        check_declarations(env := External(observation_space, action_space, bool(masked)))
        agent.check_online(None)
        env.check_stagger(agent.stagger)
        check_new_runs([agent], spec_of(env))
        horizon, seed = iterations_for(agent, steps), checked_seed(seed)
        layout = Layout.create(1, compiler.find_devices(device))
        state = SteppingExecutor.get(agent, env, layout).start_one(agent, seed, horizon)
        self._hold(new_run(Run, agent, env, seed, state, layout.home), layout)

    @classmethod
    def resume(cls, run: Run, *, device: str | compiler.Device | None = None) -> "Trainer":
        """Go on from a trainer's run. Start new episodes: the simulator's state is not in it."""
        if not isinstance(run, Run) or not isinstance(run.env, PythonEnv) or run.offline:
            raise InputError(
                f"This needs a run that a Trainer made, got {run!r}. Try run.resume()."
            )
        trainer = cls.__new__(cls)
        trainer._hold(run, Layout.create(1, compiler.find_devices(device)))
        return trainer

    def _hold(self, run: Any, layout: Layout) -> None:
        self._run, self._history, self._seconds = run, run.history, run.seconds
        self._warned = False
        self._program = SteppingExecutor.get(run.agent, run.env, layout)
        self._collector = Collector(self._program, run.agent, run.env)
        self._collector.hold(layout.stack([run.state]))
        self._acted, self._copying = False, Throttle(0)

    @property
    def run(self) -> Run:
        """A copy of the run as of the last update: save it, plot it, or take its policy."""
        if self._run.iterations < self._history.iterations:
            with self._copying.doing():
                [state] = self._program.layout.unstack(self._collector.state)
            run = dataclasses.replace(
                self._run, state=state, history=self._history, seconds=self._seconds
            )
            if count_non_finite(run) > count_non_finite(self._run):
                self._diverge("the policy's parameters", "Try a lower learning_rate.")
            self._run = run
        return self._run

    def _diverge(self, what: str, advice: str) -> None:
        """Go back to the last good copy."""
        message = (
            f"Training reached NaN or infinity in {what}. {advice} The trainer is back at its last "
            f"good state, from step {self._run.steps:,}."
        )
        self._hold(self._run, self._program.layout)
        raise DivergedError(message, [dataclasses.replace(self._run, diverged=message)])

    def act(self, obs: PyTree, action_mask: Any = None) -> Action:
        """An exploring action. Calling it again before `record` replaces that action."""
        obs, mask, batched = self._checked(obs, action_mask, "action_mask")
        began = time.perf_counter()
        action, self._acted = self._collector.act(obs, mask), True
        self._seconds += time.perf_counter() - began
        return action if batched else jax.tree.map(lambda x: x[0], action)

    def record(
        self,
        reward: Any,
        next_obs: PyTree,
        terminated: Any,
        truncated: Any = False,
        next_action_mask: Any = None,
    ) -> dict[str, float] | None:
        """Hand back what the last action led to. After an update, gives that iteration's metrics.

        At an episode's end, `next_obs` is its last observation, not the next episode's first.
        """
        if not self._acted:
            raise InputError("record follows act, once for each action. Call act first.")
        count = self._run.agent.num_envs
        next_obs, mask, _ = self._checked(next_obs, next_action_mask, "next_action_mask")
        columns = {"reward": reward, "terminated": terminated, "truncated": truncated}
        for name, x in columns.items():
            if np.shape(x) not in ((), (count,)) or not np.isfinite(np.asarray(x, float)).all():
                raise InputError(f"{name} must be finite, and of shape ({count},); got {x!r}.")
        ends = np.full(count, terminated, bool), np.full(count, truncated, bool)
        self._acted, began = False, time.perf_counter()
        log = self._collector.record(
            Outcome(np.full(count, reward, np.float32), next_obs, *ends, mask)
        )
        self._seconds += time.perf_counter() - began
        if log is None:
            return None
        if fault := first_fault(log):
            self._diverge(*fault[1:])
        check_goal_rewards(log)
        self._history = self._history.extended(log.names, log.averages)
        if not self._warned:
            self._warned = warn_of_empty_masks(self._history)
        if self._copying.due:
            self._run = self.run
        size = self._run.agent.steps_per_iteration
        [row] = History(1).extended(log.names, log.averages).rows(size)
        return row | {"steps": self._history.iterations * size}

    def _checked(self, obs: PyTree, mask: Any, name: str) -> tuple[PyTree, Any, bool]:
        spec, count = self._program.spec, self._run.agent.num_envs
        obs, mask, batch = spec.on_host(obs, mask)
        if batch != (count,) and (batch or count > 1):
            raise InputError(
                f"The agent has num_envs={count}, and got observations with the leading axes "
                f"{batch}. Try num_envs={batch[0] if batch else 1}."
            )
        if (mask is not None) != spec.masked:
            raise InputError(
                f"Give {name} at every step if the trainer has masked=True, else never."
            )
        obs, mask = jax.tree.map(lambda x: np.array(x if batch else x[None]), (obs, mask))
        return obs, mask, bool(batch)
