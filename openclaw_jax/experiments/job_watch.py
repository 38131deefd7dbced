"""The callback through which a job reports its progress, and is cancelled.

It must not stand in `job.py`, which workers run as `__main__`. There it would count as a user's
callback, for which the whole state is copied to the host after every chunk.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from openclaw_jax.training.callbacks import Callback

_STATUS_SECONDS = 1.0


class JobWatch(Callback):
    """Watches the runs of one job.

    Args:
        runs: How many runs the job has.
        report: Takes the share of the steps that is done, and the environment's notes on its data.
        is_cancelled: Tells whether to save and stop.
    """

    def __init__(
        self,
        runs: int,
        report: Callable[[float, Sequence[str]], None],
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._runs, self._report, self._is_cancelled = runs, report, is_cancelled
        self._shares: dict[str, float] = {}
        self._next_report = 0.0

    def on_metrics(self, run: Any, rows: list[dict[str, float]]) -> None:
        self._shares[run.run_id] = rows[-1]["steps"] / run.budget
        if time.monotonic() > self._next_report:
            self._report(sum(self._shares.values()) / self._runs, run.env.unwrapped.data_notes)
            self._next_report = time.monotonic() + _STATUS_SECONDS
        if self._is_cancelled():
            raise KeyboardInterrupt
