"""The loop for environments that run in Python: compiled `act` and `update`, with steps between."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import draws
from openclaw_jax.core.pytree import PyTree, structure_of
from openclaw_jax.core.records import Transition, View
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.python_env import Outcome, PythonEnv, Simulators
from openclaw_jax.execution import compiler, loop, xla_options
from openclaw_jax.execution.compiled import Log, log_row, state_types
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState


class SteppingExecutor:
    """Like `CompiledExecutor`, for one run. The state stays on the device between its functions."""

    @staticmethod
    def get(agent: Agent, env: PythonEnv, layout: Layout) -> "SteppingExecutor":
        """The cached program, or a new one."""
        key = ("host", compiler.signature(compiler.as_arrays((agent, env))), layout)
        return compiler.cached(key, lambda: SteppingExecutor(agent, env, layout))

    def __init__(self, agent: Agent, env: PythonEnv, layout: Layout) -> None:
        self.layout, self.spec = layout, spec_of(env)
        self._agent, self._state = structure_of(agent), structure_of(state_types(agent, env))
        self._start = jax.jit(loop.start)
        self._compiled: dict[str, Any] = {}

    def start(self, agent: Agent, env: PythonEnv, seed: int, horizon: int) -> TrainState:
        """A seed's state before training, on the host."""
        key, horizon = jax.random.key(np.uint32(seed)), np.int32(horizon)  # type: ignore[assignment]
        return self.layout.unstack(self._start(*compiler.as_arrays((agent, env)), key, horizon))[0]

    @contextlib.contextmanager
    def placed(self, runs: Sequence[Any]) -> Iterator[tuple["Collector", Simulators]]:
        """Live environments for one run. A resumed run starts new episodes."""
        [run] = runs
        seed = int(np.random.SeedSequence([run.seed, run.iterations]).generate_state(1)[0])
        with contextlib.closing(run.env.open(run.agent.num_envs, seed)) as simulators:
            yield Collector(self, run.agent), simulators

    def advance(
        self, placed: tuple["Collector", Simulators], state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run some iterations, using up `state`."""
        collector, simulators = placed
        logs: list[Log] = []
        collector.hold(state)
        while len(logs) < iterations:
            outcome = simulators.step(collector.act(*simulators.look()))
            if (log := collector.record(outcome)) is not None:
                logs.append(log)
        return collector.state, [logs[0].replace(table=np.concatenate([x.table for x in logs]))]

    def call(self, name: str, agent: list[jax.Array], state: list[jax.Array], *rest: Any) -> Any:
        """Call `_act` or `_learn`, on leaves: flattening records would take longer than acting."""
        if name not in self._compiled:

            def function(agent: Any, state: Any, *rest: Any) -> Any:
                trees = self._agent.unflatten(agent), self._state.unflatten(state)
                return getattr(self, name)(*trees, *rest)

            donated = (1,) if name == "_learn" else ()
            traced = jax.jit(function, donate_argnums=donated).trace(agent, state, *rest)
            self._compiled[name] = compiler.compile_lowered(
                traced.lower(), self.layout.home, xla_options.for_training(traced.jaxpr)
            )
        return self._compiled[name](agent, state, *rest)

    def _act(self, agent: Agent, state: TrainState, memory: Any, step: jax.Array, view: Any) -> Any:
        keys = draws.split(loop.iteration_key(state), 1 + agent.rollout_steps)
        noise = agent.draw(keys[1 + step], self.spec)
        return agent.act(state.agent, memory, noise, View(*view), state.clock)

    def _learn(
        self, agent: Agent, state: TrainState, memory: Any, rollout: Transition, results: Any
    ) -> tuple[list[jax.Array], Log]:
        key = draws.split(loop.iteration_key(state), 1)[0]
        state, report = loop.learn(agent, state.replace(memory=memory), key, rollout, results)
        log = Log(log_row(report)[None], tuple(report.results), tuple(report.diagnostics))
        return jax.tree.leaves(state), log


class Collector:
    """Gathers a rollout step by step, and learns when it is full."""

    def __init__(self, program: SteppingExecutor, agent: Agent) -> None:
        self._program, self._length = program, agent.rollout_steps
        leaves = program.layout.share(jax.tree.leaves(compiler.as_arrays(agent)))
        self._call = lambda name, *rest: program.call(name, leaves, self._leaves, *rest)
        self._totals = np.zeros((2, agent.num_envs), np.float32)  # return and length so far
        self._steps: list[list[np.ndarray]] = []

    def hold(self, state: TrainState) -> None:
        """Go on from a state that is on the device."""
        self._leaves, self._structure = jax.tree.flatten(state)
        self._memory = jax.tree.map(np.array, state.memory)

    @property
    def state(self) -> TrainState:
        """As of the last update."""
        return jax.tree.unflatten(self._structure, self._leaves)

    def act(self, obs: PyTree, action_mask: np.ndarray | None) -> np.ndarray:
        """An exploring action for each environment."""
        view, step = (obs, action_mask, self._totals[1] == 0), np.int32(len(self._steps))
        action, self._memory, extras = self._call("_act", self._memory, step, view)
        self._acted = obs, action_mask, np.array(action), jax.tree.map(np.array, extras)
        return self._acted[2].copy()

    def record(self, outcome: Outcome) -> Log | None:
        """Note what came of the last action. After an update, gives its log."""
        obs, mask, action, extras = self._acted
        reward, next_obs, terminated, truncated, next_mask = outcome
        truncated = truncated & ~terminated
        parts: Any = obs, mask, action, reward, next_obs, next_mask, terminated, truncated, extras
        totals = self._totals + np.stack([reward, np.ones_like(reward)])
        self._totals = np.where(terminated | truncated, np.float32(0), totals)
        leaves, structure = jax.tree.flatten(
            (Transition(*parts), {"return": totals[0], "length": totals[1]})
        )
        self._steps.append(leaves)
        if len(self._steps) < self._length:
            return None
        columns, self._steps = map(np.stack, zip(*self._steps, strict=True)), []
        self._leaves, log = self._call(
            "_learn", self._memory, *jax.tree.unflatten(structure, columns)
        )
        return jax.device_get(log)
