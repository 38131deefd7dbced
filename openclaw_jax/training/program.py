"""The compiled form of the loop: one program that starts runs, and one that advances them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Record
from openclaw_jax.envs.base import Env, definition, has_hook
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


def state_types(agent: Agent, env: Env, start: Any = _start) -> TrainState:
    """Check a pair, and find the shapes and dtypes of one run's state. Nothing is computed."""
    shared = compiler.as_arrays((agent, env, 1))
    if not has_hook(env):
        check_types(env)
        return jax.eval_shape(start, shared, np.uint32(0))
    # A hook may need the agent's kind of policy, so its environment is checked once that is known.
    try:
        state = jax.eval_shape(start, shared, np.uint32(0))
    except InputError:
        raise
    except Exception:
        check_types(env)  # which may know a clearer message
        raise
    check_types(env, jax.eval_shape(agent.policy, state.agent))
    return state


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
        key = ("train", compiler.signature(shared), definition(env), layout)
        return compiler.cached(key, lambda: Program(shared, layout))

    def __init__(self, shared: tuple[Agent, Env, Any], layout: Layout) -> None:
        agent, env, _ = shared
        self.layout, self._alone = layout, Layout.create(1, layout.devices)
        start = jax.jit(lambda *args: _start(*args))  # so that both uses share one trace
        state = state_types(agent, env, start)
        _check_memory(state, agent, layout)

        # Seeds start one by one, so a seed starts the same in a sweep as alone.
        device, leaves = layout.devices[0], jax.tree.leaves(shared)
        lowered = jax.jit(compiler.on_leaves(start, shared)).lower(
            *self._alone.shared_types((leaves, np.uint32(0)))
        )
        self._start = compiler.in_background(
            functools.partial(compiler.compile_lowered, lowered, device, options.BRIEF)
        )
        chunk = layout.spread(compiler.on_leaves(_chunk, shared), state, (state, 0))
        traced = jax.jit(chunk, donate_argnums=1).trace(
            layout.shared_types(leaves), layout.stacked_types(state)
        )
        self._chunk = compiler.compile_lowered(
            traced.lower(), device, options.for_training(traced.jaxpr)
        )

    def memory(self) -> Any:
        """XLA's account of the bytes that `advance` takes in, gives out and needs as scratch."""
        return self._chunk.memory_analysis()

    def place(self, agent: Agent, env: Env) -> list[jax.Array]:
        """The agent's and the environment's numbers on the devices, as `advance` takes them."""
        return self.layout.share(jax.tree.leaves(compiler.as_arrays((agent, env))))

    def start(self, agent: Agent, env: Env, seeds: Sequence[int], horizon: int) -> list[TrainState]:
        """Each seed's state before training, on the host."""
        start = self._start.result()
        shared = self._alone.share(jax.tree.leaves(compiler.as_arrays((agent, env, horizon))))
        return [self._alone.unstack(start(shared, np.uint32(seed)))[0] for seed in seeds]

    def advance(
        self, placed: list[jax.Array], state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run up to `MAX_CHUNK` iterations, using up `state`. Each run's log is on the host."""
        state, log = self._chunk([*placed, np.int32(iterations)], state)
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
