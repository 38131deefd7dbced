"""What the driver asks of a way to run the loop, and the log that it gets back."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record, static_field
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.execution.report import Report

# The most iterations in one call. The count is an argument, so any smaller one compiles nothing.
MAX_CHUNK = 1024


class Log(Record):
    """What happened in a chunk: a row for each iteration."""

    table: Any  # [iterations, columns]: bad observations, each name's total, each name's count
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


def log_row(report: Report) -> jax.Array:
    """One iteration's row of a `Log`."""
    averages = [*report.results.values(), *report.diagnostics.values()]
    return jnp.stack([report.bad_obs, *(a.total for a in averages), *(a.count for a in averages)])


class Executor(Protocol):
    """Runs the loop for one structure of agent and environment: compiled, or from Python."""

    layout: Layout

    def start(self, runs: Sequence[Any], horizon: int) -> list[TrainState]:
        """The states before training of runs with an `agent`, `env` and `seed`, on the host."""

    def inputs_for(self, runs: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        """What `advance` needs of these runs beside their states, for as long as they train."""

    def advance(
        self, inputs: Any, state: TrainState, iterations: int
    ) -> tuple[TrainState, list[Log]]:
        """Run up to `MAX_CHUNK` iterations, using up `state`. Each run's log is on the host."""
