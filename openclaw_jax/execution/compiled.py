"""The compiled form of the loop: one program that starts runs, and one that advances them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import count_bytes, structure_of
from openclaw_jax.envs.base import Env
from openclaw_jax.execution import compiler, loop, programs, xla_options
from openclaw_jax.execution.executor import MAX_CHUNK, Log, log_row
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import state_types, traced_start

# Of the memory, what a batch of runs may take. The host keeps copies of their states besides.
_BATCH_SHARE = 0.5


class TooLarge(InputError):
    """A program needs more memory than there is; `share` of it would fit."""

    share: float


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
        varied = varied if layout.runs > 1 else ()
        build = functools.partial(CompiledExecutor, agent, env, layout, varied)
        return compiler.cached_for(("train", layout, varied), agent, env, build)

    def __init__(
        self, agent: Agent, env: Env, layout: Layout, varied: tuple[int, ...], reuse: bool
    ) -> None:
        self.layout, self._alone, self._varied = layout, Layout(1, (layout.home,)), varied
        state, shared = (
            state_types(agent, env, shards=layout.shards),
            compiler.as_arrays((agent, env, 1)),
        )
        rollout = (2 * count_bytes(state.episodes.obs) + 64 * agent.num_envs) * agent.rollout_steps
        _check_memory((count_bytes(state) + rollout) * layout.slots, agent, layout)

        # Seeds start one by one, so a seed starts the same in a sweep as alone.
        leaves = jax.tree.leaves(shared)
        start = jax.jit(compiler.on_leaves(traced_start(agent, env)[0], shared)).trace(
            *self._alone.shared_types((leaves, np.uint32(0)))
        )
        self._start: Future[Any] = Future()
        if reuse:
            self._start.set_result(
                compiler.compile_traced(start, layout.home, xla_options.BRIEF, reuse=True)
            )
        else:
            lowered = start.lower()
            self._start = compiler.in_background(
                lambda: compiler.compile_lowered(lowered, layout.home, xla_options.BRIEF)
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
            self.can_be_repeated = programs.can_be_repeated(traced.jaxpr)
            if layout.has_second_core and not self.can_be_repeated:
                return  # it is kept as a record of that, and never runs
            self._chunk = compiler.compile_traced(
                traced, layout.home, reuse=reuse, placement=layout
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
