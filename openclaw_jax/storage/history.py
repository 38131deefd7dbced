"""A run's metrics over time, in a bounded number of rows."""

import dataclasses

import numpy as np

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.io.files import csv_text, spreadsheet_text

ROWS = 2000  # over the first budget; resuming beyond it adds more
Row = dict[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Sums over consecutive groups of `stride` iterations. The last group may be partial.

    Attributes:
        stride: Iterations per row.
        iterations: How many have been added.
        names: What is averaged: the results of episodes, and diagnostics.
        sums: float64 `[rows, 2, names]`: the totals, and how many measurements each holds.
    """

    stride: int
    iterations: int = 0
    names: tuple[str, ...] = ("return", "length")
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2, 2)))

    @classmethod
    def create(cls, horizon: int) -> "History":
        """An empty history for a budget of `horizon` iterations."""
        return cls(stride=ceil_div(horizon, ROWS))

    def unmeasured(self, iterations: int) -> "History":
        """An empty history of so many iterations, which ran where nothing was logged."""
        stride = max(self.stride, ceil_div(iterations, ROWS))
        return History(stride, iterations, sums=np.zeros((ceil_div(iterations, stride), 2, 2)))

    def extended(self, names: tuple[str, ...], averages: np.ndarray) -> "History":
        """A copy with more iterations, `[iterations, 2, names]`. A new name adds a column.

        They are added one by one, so the sums do not depend on how iterations were grouped.
        """
        iterations = self.iterations + len(averages)
        known = tuple(dict.fromkeys(self.names + names))
        sums = np.zeros((ceil_div(iterations, self.stride), 2, len(known)))
        sums[: len(self.sums), :, : len(self.names)] = self.sums
        added = np.zeros((len(averages), *sums.shape[1:]))
        added[..., [known.index(name) for name in names]] = averages
        np.add.at(sums, np.arange(self.iterations, iterations) // self.stride, added)
        return History(self.stride, iterations, known, sums)

    def counts(self, name: str) -> np.ndarray:
        """How many measurements of `name` each row holds."""
        return self.sums[:, 1, self.names.index(name)]

    def columns(self, steps_per_iteration: int) -> dict[str, np.ndarray]:
        """Per row: `steps` so far, `episodes` ended, and each name's mean, or NaN if unmeasured."""
        ends = np.arange(1, len(self.sums) + 1, dtype=np.int64) * self.stride
        means = self.sums[:, 0] / np.where(self.sums[:, 1] > 0, self.sums[:, 1], np.nan)
        return {
            "steps": np.minimum(ends, self.iterations) * steps_per_iteration,
            "episodes": self.counts("return").astype(np.int64),
            **dict(zip(self.names, means.T, strict=True)),
        }

    def rows(self, steps_per_iteration: int, first: int = 0, end: int | None = None) -> list[Row]:
        """Some rows of `columns`, each without what it did not measure."""
        part = History(
            self.stride, self.iterations - first * self.stride, self.names, self.sums[first:end]
        )
        columns = part.columns(steps_per_iteration)
        columns["steps"] += first * self.stride * steps_per_iteration
        table = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [{k: x for k, x in zip(columns, row, strict=True) if x == x} for row in table]

    def recent(self, name: str, count: int = 20) -> float:
        """The mean over the last rows that hold `count` measurements; NaN if there is none."""
        if name not in self.names or not self.counts(name).any():
            return float("nan")
        rows = np.searchsorted(np.cumsum(self.counts(name)[::-1]), count) + 1
        total, measured = self.sums[-rows:, :, self.names.index(name)].sum(0)
        return float(total / measured)

    def to_csv(self, steps_per_iteration: int) -> str:
        """The columns as CSV. A cell is empty where nothing was measured."""
        columns = self.columns(steps_per_iteration)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        cells = (
            [x if isinstance(x, int) else "" if x != x else f"{x:.7g}" for x in row] for row in rows
        )
        return csv_text([map(spreadsheet_text, columns), *cells])
