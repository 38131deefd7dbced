"""The loop for environments that run in Python: compiled `act` and `update`, with steps between."""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Transition, View
from openclaw_jax.core.pytree import Action, PyTree, structure_of
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.python_env import STATISTICS, External, Outcome, PythonEnv, Simulators, Tally
from openclaw_jax.envs.vectorized import first_lengths
from openclaw_jax.execution import compiler, debugging, loop, xla_options
from openclaw_jax.execution.executor import Log, log_row
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import traced_start
from openclaw_jax.execution.step_queue import StepQueue


class SteppingExecutor:
    """Like `CompiledExecutor`, for one run. The state stays on the device between its functions."""

    @staticmethod
    def get(agent: Agent, env: PythonEnv, layout: Layout) -> "SteppingExecutor":
        """The cached program, or a new one."""
        spec = spec_of(env)
        spaces = External(spec.observation_space, spec.action_space, spec.masked)
        build = functools.partial(SteppingExecutor, agent, spaces, layout)
        return compiler.cached_for(("stepping", layout, debugging.is_on()), agent, spaces, build)

    def __init__(self, agent: Agent, spaces: External, layout: Layout, reuse: bool) -> None:
        self.layout, self.spec, self._spaces, self._reuse = layout, spec_of(spaces), spaces, reuse
        self._start, state = traced_start(agent, spaces)
        self._agent, self._state = structure_of(agent), structure_of(state)
        self._compiled: dict[Hashable, Any] = {}
        self._is_debugging = debugging.is_on()

    def start(self, runs: Sequence[Any], horizon: int) -> list[TrainState]:
        """The states before training of runs with an `agent` and a `seed`, on the host."""
        states = [self.start_one(run.agent, run.seed, horizon) for run in runs]
        changes = [{STATISTICS: x} if (x := run.env._statistics) else {} for run in runs]
        return [state.replace(env_changes=x) for state, x in zip(states, changes, strict=True)]

    def start_one(self, agent: Agent, seed: int, horizon: int) -> TrainState:
        """A seed's state before training, on the host."""
        shared = compiler.as_arrays((agent, self._spaces, horizon))
        arguments = self.layout.share((jax.tree.leaves(shared), np.uint32(seed)))
        if "start" not in self._compiled:
            traced = compiler.trace(
                compiler.on_leaves(self._start, shared), self.layout.home, *arguments
            )
            self._compiled["start"] = compiler.compile_traced(
                traced, self.layout.home, xla_options.BRIEF, reuse=self._reuse
            )
        return self.layout.unstack(self._compiled["start"](*arguments))[0]

    @contextlib.contextmanager
    def inputs_for(self, runs: Sequence[Any]) -> Iterator[tuple["Collector", Simulators]]:
        """Live environments for one run. A resumed run starts new episodes."""
        [run] = runs
        seed = int(np.random.SeedSequence([run.seed, run.iterations]).generate_state(1)[0])
        env = run.env.with_statistics(run.state.env_changes.get(STATISTICS))
        # A stored run may go without the mask that its environment has.
        own = self if env.masked == self.spec.masked else self.get(run.agent, env, self.layout)
        with contextlib.closing(env.open(run.agent.num_envs, seed)) as simulators:
            if run.agent.staggers and env.can_stagger:
                simulators.cut_short(first_lengths(run.agent.num_envs, env.max_steps))
            yield Collector(own, run.agent, run.env), simulators

    def advance(
        self, inputs: tuple["Collector", Simulators], state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run some iterations, using up `state`."""
        collector, simulators = inputs
        logs: list[Log] = []
        collector.hold(state)
        while len(logs) < iterations:
            outcome = simulators.step(collector.act(*simulators.look()))
            if (log := collector.record(outcome)) is not None:
                logs.append(log)
                if statistics := simulators.pool_statistics():
                    collector.env_changes = {STATISTICS: statistics}
        return collector.state, [logs[0].replace(table=np.concatenate([x.table for x in logs]))]

    def call(
        self,
        name: str,
        results: Hashable,
        agent: list[jax.Array],
        state: list[jax.Array],
        *rest: Any,
    ) -> Any:
        """Call `_act` or `_learn`, on leaves: flattening records would take longer than acting.

        Environments with equal spaces may log different `results`, whose names these are.
        """
        if (name, results) not in self._compiled:

            def function(agent: Any, state: Any, *rest: Any) -> Any:
                trees = self._agent.unflatten(agent), self._state.unflatten(state)
                return getattr(self, name)(*trees, *rest)

            if self._is_debugging:
                self._compiled[name, results] = debugging.plainly(function)
                return self.call(name, results, agent, state, *rest)
            donated = (1,) if name == "_learn" else ()
            traced = compiler.trace(
                function, self.layout.home, agent, state, *rest, donate_argnums=donated
            )
            self._compiled[name, results] = compiler.compile_traced(
                traced, self.layout.home, reuse=self._reuse
            )
        return self._compiled[name, results](agent, state, *rest)

    def _act(self, agent: Agent, state: TrainState, memory: Any, step: jax.Array, view: Any) -> Any:
        noise = agent.draw(draws.split_at(loop.iteration_key(state), 1 + step), self.spec)
        return agent.act(state.agent, memory, noise, View(*view), state.clock)

    def _learn(
        self, agent: Agent, state: TrainState, memory: Any, rollout: Transition, *ends: Any
    ) -> tuple[list[jax.Array], Log]:
        key = draws.split(loop.iteration_key(state), 1)[0]
        state, report = loop.learn(
            agent, self.spec, state.replace(memory=memory), key, rollout, *ends
        )
        log = Log(log_row(report)[None], tuple(report.results), tuple(report.diagnostics))
        return jax.tree.leaves(state), log


class Collector:
    """Gathers a rollout step by step, and learns when it is full."""

    def __init__(self, executor: SteppingExecutor, agent: Agent, env: PythonEnv) -> None:
        self._queue = StepQueue(agent.rollout_steps)
        leaves = executor.layout.share(jax.tree.leaves(compiler.as_arrays(agent)))
        self._call = lambda name, results, *rest: executor.call(
            name, results, leaves, self._leaves, *rest
        )
        self._tally = Tally(env, agent.num_envs)
        self._calls = 0  # of `record`, since the last update

    def hold(self, state: TrainState) -> None:
        """Go on from a state that is on the device."""
        self.env_changes = state.env_changes  # which the compiled functions have no use for
        self._leaves, self._structure = jax.tree.flatten(state.replace(env_changes={}))
        self._memory = jax.tree.map(np.array, state.memory)

    @property
    def state(self) -> TrainState:
        """As of the last update."""
        return jax.tree.unflatten(self._structure, self._leaves).replace(
            env_changes=self.env_changes
        )

    def act(self, obs: PyTree, action_mask: np.ndarray | None) -> Action:
        """An exploring action for each environment."""
        view, step = (obs, action_mask, self._tally.lengths == 0), np.int32(self._calls)
        action, self._memory, extras = self._call("_act", (), self._memory, step, view)
        self._acted = obs, action_mask, *jax.tree.map(np.array, (action, extras))
        return jax.tree.map(np.copy, self._acted[2])

    def record(self, outcome: Outcome) -> Log | None:
        """Note what came of the last action. After an update, gives its log."""
        obs, mask, action, extras = self._acted
        reward, next_obs, terminated, truncated, next_mask, resetting, *_ = outcome
        truncated = truncated & ~terminated
        parts: Any = obs, mask, action, reward, next_obs, next_mask, terminated, truncated, extras
        counts = np.ones_like(reward, bool) if resetting is None else ~resetting
        results, ended = self._tally.add(outcome)
        self._queue.add((Transition(*parts), results, ended), counts)
        self._calls += 1
        if not self._queue.is_full:
            return None
        self._calls = 0
        self._leaves, log = self._call("_learn", tuple(results), self._memory, *self._queue.take())
        return jax.device_get(log)
