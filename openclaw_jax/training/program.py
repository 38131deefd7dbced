"""The compiled form of the loop: one program that starts runs, and one that advances them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Record
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations, check_types
from openclaw_jax.training import compiler, loop, options
from openclaw_jax.training.layout import Layout
from openclaw_jax.training.loop import TrainState

# The most iterations in one call. The count is an argument, so any smaller one compiles nothing.
MAX_CHUNK = 1024


class Log(Record):
    """What happened in a chunk: a row per iteration, of which only the first ones are filled."""

    table: Any  # [MAX_CHUNK, columns]: bad observations, each name's total, each name's count
    results: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    diagnostics: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @property
    def names(self) -> tuple[str, ...]:
        """What was averaged, in the order of the columns."""
        return self.results + self.diagnostics

    @property
    def averages(self) -> np.ndarray:
        """`[iterations, 2, names]`: totals, then counts."""
        return self.table[:, 1:].reshape(len(self.table), 2, -1)


def _start(shared: tuple[Agent, Env, jax.Array], seed: jax.Array) -> TrainState:
    agent, env, horizon = shared
    return loop.start(agent, env, jax.random.key(seed), horizon)


def _chunk(shared: tuple[Agent, Env, jax.Array], state: TrainState) -> tuple[TrainState, Log]:
    agent, env, count = shared
    iterate = jax.jit(lambda *args: loop.iterate(*args))  # so that both uses share one trace
    report = iterate.eval_shape(agent, env, state)[1]

    def step(index: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state, report = iterate(agent, env, carry[0])
        averages = [*report.results.values(), *report.diagnostics.values()]
        row = [report.bad_obs, *(a.total for a in averages), *(a.count for a in averages)]
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], jnp.stack(row), index, 0)

    table = jnp.zeros((MAX_CHUNK, len(jax.tree.leaves(report))), jnp.float32)
    state, table = jax.lax.fori_loop(0, count, step, (state, table))
    return state, Log(table, tuple(report.results), tuple(report.diagnostics))


def check_agent(agent: Agent) -> None:
    """Refuse an argument that is no agent."""
    if not isinstance(agent, Agent):
        fix = (
            f"{agent.__name__}()" if isinstance(agent, type) else "preset('ppo', 'CartPole-v1')[0]"
        )
        raise InputError(f"agent must be an instance of Agent, got {agent!r}. Try PPO() or {fix}.")


def state_types(agent: Agent, env: Env) -> TrainState:
    """The shapes and dtypes of one run's state, found without computing it."""
    shared = compiler.as_arrays((agent, env, 1))
    return jax.eval_shape(_start, shared, np.uint32(0))


class Program:
    """The loop compiled for one structure of agent and environment, in one layout.

    Seeds, float settings, the environment's arrays and the budget are arguments, so changing
    them compiles nothing.
    """

    @staticmethod
    def get(agent: Agent, env: Env, layout: Layout) -> "Program":
        """The cached program, or a new one."""
        check_agent(agent)
        check_declarations(env)
        shared = compiler.as_arrays((agent, env, 1))
        return compiler.cached(
            ("train", compiler.signature(shared), layout), lambda: Program(shared, layout)
        )

    def __init__(self, shared: tuple[Agent, Env, Any], layout: Layout) -> None:
        agent, env, _ = shared
        self.layout = layout
        seed = jax.ShapeDtypeStruct((), np.uint32)
        if type(env).between_iterations is Env.between_iterations:
            check_types(env)
        start = jax.jit(lambda *args: _start(*args))
        state = start.eval_shape(shared, seed)
        if type(env).between_iterations is not Env.between_iterations:
            check_types(env, jax.eval_shape(agent.policy, state.agent))
        _check_memory(state, agent, layout)

        # Seeds start one by one, so a seed starts the same in a sweep as alone.
        device, self._alone = layout.devices[0], Layout.create(1, layout.devices)
        lowered = start.lower(*self._alone.shared_types((shared, seed)))
        self._start = compiler.in_background(
            functools.partial(compiler.compile_lowered, lowered, device, options.BRIEF)
        )
        chunk = jax.jit(layout.spread(_chunk, state, (state, 0)), donate_argnums=1)
        traced = chunk.trace(layout.shared_types(shared), layout.stacked_types(state))
        self._chunk = compiler.compile_lowered(
            traced.lower(), device, options.for_training(traced.jaxpr)
        )

    def memory(self) -> Any:
        """XLA's account of the bytes that `advance` takes in, gives out and needs as scratch."""
        return self._chunk.memory_analysis()

    def place(self, agent: Agent, env: Env) -> tuple[Agent, Env]:
        """The agent and the environment on the devices, as `advance` takes them."""
        return self.layout.share(compiler.as_arrays((agent, env)))

    def start(self, agent: Agent, env: Env, seeds: Sequence[int], horizon: int) -> list[TrainState]:
        """Each seed's state before training, on the host."""
        start, shared = (
            self._start.result(),
            self._alone.share(compiler.as_arrays((agent, env, horizon))),
        )
        return [self._alone.unstack(start(shared, np.uint32(seed)))[0] for seed in seeds]

    def advance(
        self, placed: tuple[Agent, Env], state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run up to `MAX_CHUNK` iterations, using up `state`. Each run's log is on the host."""
        state, log = self._chunk((*placed, np.int32(iterations)), state)
        return state, [
            one.replace(table=one.table[:iterations]) for one in self.layout.unstack(log)
        ]


def _check_memory(state: TrainState, agent: Agent, layout: Layout) -> None:
    """Refuse sizes whose state and rollout alone exceed the memory, before they fill it."""

    def size(tree: Any) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))

    per_run = (
        size(state) + (2 * size(state.episodes.obs) + 64 * agent.num_envs) * agent.rollout_steps
    )
    needed, available = per_run * layout.slots, compiler.memory_bytes(layout.devices)
    if available is not None and needed > available:
        raise InputError(
            f"{layout.runs} run(s) with num_envs={agent.num_envs} and rollout_steps="
            f"{agent.rollout_steps} need at least {needed / 1e9:,.1f} GB, and there are "
            f"{available / 1e9:,.1f} GB. Use fewer seeds, environments or steps per rollout, a "
            "smaller replay or a smaller network."
        )
