"""Training under `jax.debug_nans` or `jax.disable_jit`, which programs compiled ahead ignore."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.envs.base import Env
from openclaw_jax.execution import compiler, lapack, loop
from openclaw_jax.execution.executor import Log, log_row
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.state_types import traced_start

_without_jit = contextvars.ContextVar("without_jit", default=False)


def is_on() -> bool:
    """Whether the user has asked JAX to look for NaN, or to compile nothing."""
    return _without_jit.get() or jax.config.jax_disable_jit or jax.config.jax_debug_nans  # type: ignore[attr-defined]


@contextlib.contextmanager
def confined() -> Iterator[None]:
    """A block in which `disable_jit` applies to `plainly` alone, and not to checks or scoring."""
    token = _without_jit.set(_without_jit.get() or jax.config.jax_disable_jit)  # type: ignore[attr-defined]
    try:
        with jax.disable_jit(False):
            yield
    finally:
        _without_jit.reset(token)


def plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under an ordinary `jax.jit`, which follows JAX's settings for debugging."""
    jitted = jax.jit(lambda *arguments: lapack.call_in_blocks(lambda: function(*arguments)))

    def call(*arguments: Any) -> Any:
        if not _without_jit.get():
            return jitted(*arguments)
        with jax.disable_jit():
            return function(*jax.tree.map(jax.numpy.asarray, arguments))

    return call


class DebuggingExecutor:
    """Like `CompiledExecutor`, for one run, with one call for each iteration."""

    def __init__(self, agent: Agent, env: Env, layout: Layout) -> None:
        self.layout, self._start = layout, traced_start(agent, env)[0]
        self._iterate = plainly(loop.iterate)

    def start(self, runs: Sequence[Any], horizon: int) -> list[TrainState]:
        """The states before training of runs with an `agent`, `env` and `seed`, on the host."""
        shared = [compiler.as_arrays((run.agent, run.env, horizon)) for run in runs]
        states = map(self._start, shared, (np.uint32(run.seed) for run in runs))
        return [self.layout.unstack(state)[0] for state in states]

    @contextlib.contextmanager
    def inputs_for(self, runs: Sequence[Any]) -> Iterator[tuple[Agent, Env]]:
        """The run's agent and environment, on the device."""
        yield self.layout.share(compiler.as_arrays((runs[0].agent, runs[0].env)))

    def advance(
        self, inputs: tuple[Agent, Env], state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run some iterations."""
        rows = []
        for _ in range(iterations):
            state, report = self._iterate(*inputs, state)
            rows.append(log_row(report))
        return state, [Log(np.stack(rows), tuple(report.results), tuple(report.diagnostics))]
