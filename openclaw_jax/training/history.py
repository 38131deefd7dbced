"""A run's metrics over time, in a bounded number of rows."""

import csv
import dataclasses
import io

import numpy as np

from openclaw_jax.core.files import spreadsheet_text

ROWS = 2000  # over the first budget; resuming beyond it adds more


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Sums over consecutive groups of `stride` iterations. The last group may be partial.

    Attributes:
        stride: Iterations per row.
        iterations: How many have been added.
        totals: Names of the results that are summed over finished episodes.
        means: Names of the figures that every iteration reports.
        sums: float64 `[rows, 1 + totals + means]`; the first column counts finished episodes.
    """

    stride: int
    iterations: int = 0
    totals: tuple[str, ...] = ()
    means: tuple[str, ...] = ()
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1)))

    @classmethod
    def create(cls, horizon: int) -> "History":
        """An empty history for a budget of `horizon` iterations."""
        return cls(stride=-(-horizon // ROWS))

    def extended(
        self, totals: tuple[str, ...], means: tuple[str, ...], table: np.ndarray
    ) -> "History":
        """With more iterations, one per row of `table`.

        They are added one by one, so the sums do not depend on how iterations were grouped.
        Columns are matched by name: one that is new, or no longer reported, is NaN elsewhere.
        """
        iterations = self.iterations + len(table)
        all_totals = tuple(dict.fromkeys(self.totals + totals))
        all_means = tuple(dict.fromkeys(self.means + means))
        names = ("episodes", *all_totals, *all_means)

        def widen(values: np.ndarray, given: tuple[str, ...]) -> np.ndarray:
            wide = np.full((len(values), len(names)), np.nan)
            wide[:, [names.index(name) for name in ("episodes", *given)]] = values
            return wide

        sums = np.zeros((-(-iterations // self.stride), len(names)))
        sums[: len(self.sums)] = widen(self.sums, self.totals + self.means)
        np.add.at(
            sums,
            np.arange(self.iterations, iterations) // self.stride,
            widen(table, totals + means),
        )
        return History(self.stride, iterations, all_totals, all_means, sums)

    def columns(self, steps_per_iteration: int) -> dict[str, np.ndarray]:
        """Per row: `steps` so far, `episodes` ended, their mean results, and mean diagnostics."""
        ends = np.minimum(
            np.arange(1, len(self.sums) + 1, dtype=np.int64) * self.stride, self.iterations
        )
        episodes, lengths = self.sums[:, 0], np.diff(ends, prepend=0)
        columns = {"steps": ends * steps_per_iteration, "episodes": episodes.astype(np.int64)}
        divisors = {name: np.where(episodes > 0, episodes, np.nan) for name in self.totals}
        for index, name in enumerate(self.totals + self.means, start=1):
            columns[name] = self.sums[:, index] / divisors.get(name, lengths)
        return columns

    def recent(self, name: str, episodes: int = 20) -> float:
        """The mean of a result over the last rows that hold `episodes` episodes; else NaN."""
        if name not in self.totals or not self.sums[:, 0].any():
            return float("nan")
        rows = np.searchsorted(np.cumsum(self.sums[::-1, 0]), episodes) + 1
        last = self.sums[-rows:].sum(0)
        return float(last[1 + self.totals.index(name)] / last[0])

    def to_csv(self, steps_per_iteration: int) -> str:
        """The columns as CSV. A cell is empty where no episode ended."""
        columns, text = self.columns(steps_per_iteration), io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(spreadsheet_text, columns))
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            writer.writerow(x if isinstance(x, int) else "" if x != x else f"{x:.7g}" for x in row)
        return text.getvalue()
