"""The compiled form of the loop: one program that starts runs, and one that advances them."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.pytree import count_bytes, structure_of
from openclaw_jax.envs.base import Env
from openclaw_jax.execution import compiler, loop, programs, xla_options
from openclaw_jax.execution.executor import MAX_CHUNK, Log, log_row
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.memory import check_memory, noticing_full_memory
from openclaw_jax.execution.state_types import state_types, traced_start

# A larger batch starts in one call, and fetches only the filled rows of its log. For a smaller
# one, compiling either takes longer than it saves.
_FEW_RUNS = 16


def _chunk(
    shared: tuple[Agent, Env, jax.Array], state: TrainState, cuts: Sequence[int]
) -> tuple[TrainState, list[Log]]:
    """The log comes in parts, cut at these rows, so that the host can fetch only filled ones."""
    agent, env, count = shared
    iterate = jax.jit(lambda *args: loop.iterate(*args))  # so that both uses share one trace
    report = iterate.eval_shape(agent, env, state)[1]

    def step(index: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state, report = iterate(agent, env, carry[0])
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], log_row(report), index, 0)

    table = jnp.zeros((MAX_CHUNK, len(jax.tree.leaves(report))), jnp.float32)
    state, table = jax.lax.fori_loop(0, count, step, (state, table))
    names = tuple(report.results), tuple(report.diagnostics)
    return state, [Log(part, *names) for part in jnp.split(table, cuts)]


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
        self.layout, self._varied = layout, varied
        is_large = layout.runs > _FEW_RUNS
        self._starting = layout if is_large and layout.shards == 1 else Layout(1, (layout.home,))
        self._cuts = [2**k for k in range(MAX_CHUNK.bit_length() - 1)] if is_large else []
        state = state_types(agent, env, shards=layout.shards)
        shared = compiler.as_arrays((agent, env, 1))
        observed = count_bytes(state.episodes and state.episodes.obs)
        rollout = (2 * observed + 64 * agent.num_envs) * agent.rollout_steps
        check_memory((count_bytes(state) + rollout) * layout.slots, agent, layout)

        leaves = jax.tree.leaves(shared)
        own = [leaves[i] for i in varied]

        def merged(leaves: list[jax.Array], own: list[jax.Array]) -> Any:
            by_place = dict(enumerate(leaves)) | dict(zip(varied, own, strict=True))
            return structure_of(shared).unflatten(by_place.values())

        def trace(
            layout: Layout, function: Callable[..., Any], last: Any, result: Any, **options: Any
        ) -> jax.stages.Traced:
            """`function((agent, env, count), last)` for all runs of a layout."""
            spread = layout.spread(lambda *x: function(merged(*x[:2]), x[2]), (own, last), result)
            types = layout.shared_types(leaves), *map(layout.stacked_types, (own, last))
            return compiler.trace(spread, layout.home, *types, **options)

        start = trace(self._starting, traced_start(agent, env)[0], np.uint32(0), state)
        self._start = compiler.compile_soon(
            start, layout.home, xla_options.BRIEF, reuse=reuse, placement=self._starting
        )

        places: dict[str, Any] = {}
        # Left to itself, XLA gives an empty array another sharding than the next call needs.
        if len(layout.devices) > 1 and not layout.has_second_core:
            places["out_shardings"] = structure_of(state).unflatten(layout.shardings(state)), None
        with layout.tracing(), noticing_full_memory(agent):
            chunk = functools.partial(_chunk, cuts=self._cuts)
            traced = trace(
                layout, chunk, state, (state, 0), lasting=True, donate_argnums=2, **places
            )
            self.can_be_repeated = programs.can_be_repeated(traced.jaxpr)
            if layout.has_second_core and not self.can_be_repeated:
                return  # the cached executor only remembers this, and never runs
            self._chunk = compiler.compile_traced(
                traced, layout.home, reuse=reuse, placement=layout
            )
        compiler.return_free_memory()
        if (used := self.memory()) is not None:
            new_outputs = used.output_size_in_bytes - used.alias_size_in_bytes
            each = used.argument_size_in_bytes + used.temp_size_in_bytes + new_outputs
            check_memory(each * len(layout.devices), agent, layout)

    def memory(self) -> Any:
        """XLA's account of the bytes that `advance` takes in, gives out and needs as scratch."""
        return self._chunk.memory_analysis()

    @contextlib.contextmanager
    def inputs_for(self, runs: Sequence[Any]) -> Iterator[tuple[list[jax.Array], list[jax.Array]]]:
        """The numbers of the runs' agents and environments, as `advance` takes them."""
        yield self._inputs(self.layout, runs)

    def _inputs(self, layout: Layout, runs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The leaves that all runs share, and those that differ between them."""
        leaves = compiler.leaves_of_pairs([(run.agent, run.env) for run in runs])
        own = [[row[i] for i in self._varied] for row in leaves]
        return layout.share(leaves[0]), layout.stack(own)

    def start(self, runs: Sequence[Any], horizon: int) -> list[TrainState]:
        """The states before training of runs with an `agent`, `env` and `seed`, on the host."""
        layout, states = self._starting, []
        for first in range(0, len(runs), layout.runs):
            batch = runs[first : first + layout.runs]
            shared, own = self._inputs(layout, batch)
            seeds = layout.stack([np.uint32(run.seed) for run in batch])
            state = self._start.result()([*shared, layout.share(np.int32(horizon))], own, seeds)
            states += layout.unstack(state)[: len(batch)]
        return states

    def advance(
        self, inputs: Any, state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run up to `MAX_CHUNK` iterations, using up `state`. Each run's log is on the host."""
        count = self.layout.share(np.int32(iterations))
        state, parts = self._chunk([*inputs[0], count], inputs[1], state)
        filled = [part.table for part in parts[: 1 + bisect.bisect_left(self._cuts, iterations)]]
        tables = (np.concatenate(own)[:iterations] for own in self.layout.views(filled))
        return state, [Log(table, parts[0].results, parts[0].diagnostics) for table in tables]
