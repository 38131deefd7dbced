"""The compiled form of the loop: one program that starts runs, and one that advances them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Record, static_field, structure_of
from openclaw_jax.envs.base import Env, definition, has_hook
from openclaw_jax.envs.check import check_declarations, check_types
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, loop, xla_options
from openclaw_jax.execution.layout import Layout, check_splits
from openclaw_jax.execution.loop import TrainState

# The most iterations in one call. The count is an argument, so any smaller one compiles nothing.
MAX_CHUNK = 1024
# Of the memory, what a batch of runs may take. The host keeps copies of their states besides.
_BATCH_SHARE = 0.5


class Log(Record):
    """What happened in a chunk: a row per iteration, of which only the first ones are filled."""

    table: Any  # [MAX_CHUNK, columns]: bad observations, each name's total, each name's count
    results: tuple[str, ...] = static_field()
    diagnostics: tuple[str, ...] = static_field()

    @property
    def names(self) -> tuple[str, ...]:
        """What was averaged, in the order of the columns."""
        return self.results + self.diagnostics

    @property
    def averages(self) -> np.ndarray:
        """`[iterations, 2, names]`: totals, then counts."""
        return self.table[:, 1:].reshape(len(self.table), 2, -1)


def log_row(report: loop.Report) -> jax.Array:
    """One iteration's row of a `Log`."""
    averages = [*report.results.values(), *report.diagnostics.values()]
    return jnp.stack([report.bad_obs, *(a.total for a in averages), *(a.count for a in averages)])


class TooLarge(InputError):
    """A program needs more memory than there is; `share` of it would fit."""

    share: float


def _start(shared: tuple[Agent, Env, jax.Array], seed: jax.Array) -> TrainState:
    agent, env, horizon = shared
    return loop.start(agent, env, jax.random.key(seed), horizon)


def _chunk(shared: tuple[Agent, Env, jax.Array], state: TrainState) -> tuple[TrainState, Log]:
    agent, env, count = shared
    iterate = jax.jit(lambda *args: loop.iterate(*args))  # so that both uses share one trace
    report = iterate.eval_shape(agent, env, state)[1]

    def step(index: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state, report = iterate(agent, env, carry[0])
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], log_row(report), index, 0)

    table = jnp.zeros((MAX_CHUNK, len(jax.tree.leaves(report))), jnp.float32)
    state, table = jax.lax.fori_loop(0, count, step, (state, table))
    return state, Log(table, tuple(report.results), tuple(report.diagnostics))


def state_types(agent: Agent, env: Env, start: Any = _start, *, shards: int = 1) -> TrainState:
    """Check a pair, and find the shapes and dtypes of one run's state. Nothing is computed."""
    state = _checked_types(agent, env, start)
    if shards > 1 and isinstance(env, PythonEnv):
        raise InputError("An environment that runs in Python cannot be split. Try shards=1.")
    check_splits(state, shards)
    return state


def _checked_types(agent: Agent, env: Env, start: Any) -> TrainState:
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


class CompiledExecutor:
    """The loop compiled for one structure of agent and environment, in one layout.

    Seeds, float settings, the environment's arrays and the budget are arguments, so changing
    them compiles nothing. The leaves of `(agent, env)` at the places `varied` differ by run.
    """

    @staticmethod
    def get(
        agent: Agent, env: Env, layout: Layout, varied: tuple[int, ...] = ()
    ) -> "CompiledExecutor":
        """The cached program, or a new one."""
        check_agent(agent)
        check_declarations(env)
        shared, varied = compiler.as_arrays((agent, env, 1)), varied if layout.runs > 1 else ()
        key = ("train", compiler.signature(shared), definition(env), layout, varied)
        return compiler.cached(key, lambda: CompiledExecutor(shared, layout, varied))

    def __init__(
        self, shared: tuple[Agent, Env, Any], layout: Layout, varied: tuple[int, ...]
    ) -> None:
        agent, env, _ = shared
        self.layout, self._alone, self._varied = layout, Layout(1, (layout.home,)), varied
        start = jax.jit(lambda *args: _start(*args))  # so that both uses share one trace
        state = state_types(agent, env, start, shards=layout.shards)
        rollout = (2 * _bytes(state.episodes.obs) + 64 * agent.num_envs) * agent.rollout_steps
        _check_memory((_bytes(state) + rollout) * layout.slots, agent, layout)

        # Seeds start one by one, so a seed starts the same in a sweep as alone.
        leaves = jax.tree.leaves(shared)
        lowered = jax.jit(compiler.on_leaves(start, shared)).lower(
            *self._alone.shared_types((leaves, np.uint32(0)))
        )
        self._start = compiler.in_background(
            functools.partial(compiler.compile_lowered, lowered, layout.home, xla_options.BRIEF)
        )

        def chunk(leaves: list[jax.Array], own: list[jax.Array], state: TrainState) -> Any:
            merged = dict(enumerate(leaves)) | dict(zip(varied, own, strict=True))
            return _chunk(structure_of(shared).unflatten(merged.values()), state)

        own = [leaves[i] for i in varied]
        places: dict[str, Any] = {}
        if layout.shards > 1:
            places["out_shardings"] = structure_of(state).unflatten(layout.shardings(state)), None
        with layout.tracing():
            spread = layout.spread(chunk, (own, state), (state, 0))
            traced = jax.jit(spread, donate_argnums=2, **places).trace(
                layout.shared_types(leaves), layout.stacked_types(own), layout.stacked_types(state)
            )
            self._chunk = compiler.compile_lowered(
                traced.lower(), layout.home, xla_options.for_training(traced.jaxpr)
            )
        if (used := self.memory()) is not None:
            each = used.argument_size_in_bytes + used.temp_size_in_bytes
            _check_memory(each * len(layout.devices), agent, layout)

    def memory(self) -> Any:
        """XLA's account of the bytes that `advance` takes in, gives out and needs as scratch."""
        return self._chunk.memory_analysis()

    @contextlib.contextmanager
    def placed(self, runs: Sequence[Any]) -> Iterator[tuple[list[jax.Array], list[jax.Array]]]:
        """The numbers of the runs' agents and environments, as `advance` takes them."""
        leaves = [jax.tree.leaves(compiler.as_arrays((run.agent, run.env))) for run in runs]
        own = [[row[i] for i in self._varied] for row in leaves]
        yield self.layout.share(leaves[0]), self.layout.stack(own)

    def start(self, agent: Agent, env: Env, seed: int, horizon: int) -> TrainState:
        """A seed's state before training, on the host."""
        leaves = jax.tree.leaves(compiler.as_arrays((agent, env, horizon)))
        return self._alone.unstack(
            self._start.result()(self._alone.share(leaves), np.uint32(seed))
        )[0]

    def advance(
        self, placed: Any, state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run up to `MAX_CHUNK` iterations, using up `state`. Each run's log is on the host."""
        count = self.layout.share(np.int32(iterations))
        state, log = self._chunk([*placed[0], count], placed[1], state)
        return state, [
            one.replace(table=one.table[:iterations]) for one in self.layout.unstack(log)
        ]


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _check_memory(needed: int, agent: Agent, layout: Layout) -> None:
    """Refuse sizes that exceed the memory, before they fill it."""
    available = compiler.memory_bytes(layout.devices)
    if available is None or needed <= (
        room := available * (_BATCH_SHARE if layout.runs > 1 else 1)
    ):
        return
    error = TooLarge(
        f"A run with num_envs={agent.num_envs} and rollout_steps={agent.rollout_steps} needs at "
        f"least {needed / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB. Use fewer "
        "environments or steps per rollout, a smaller replay or a smaller network."
    )
    error.share = room / needed
    raise error
