"""The progress bar: on standard error, or in a notebook's cell."""

import html
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from openclaw_jax.core.formatting import format_count
from openclaw_jax.core.registry import label_of
from openclaw_jax.storage.history import History

_LINE_SECONDS = 10.0  # between plain lines, where the output is a file or a pipe


class _TerminalBar:
    def __init__(self, title: str) -> None:
        from rich import console, progress

        self._next_line = time.monotonic() + _LINE_SECONDS
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=console.Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(title, total=1, status="compiling")
        self._bar.start()

    def update(self, share: float, status: str) -> None:
        self._bar.update(self._task, completed=share, status=status)
        if not self._bar.console.is_terminal and time.monotonic() > self._next_line:
            self._bar.console.out(f"{share:.0%}: {status}", highlight=False)
            self._next_line = time.monotonic() + _LINE_SECONDS

    def close(self) -> None:
        self._bar.update(self._task, visible=self._bar.tasks[0].completed > 0)
        self._bar.stop()


class _NotebookBar:
    """One output that is replaced in place. It needs no widgets."""

    def __init__(self, title: str) -> None:
        self._title = title
        display = sys.modules["IPython.display"].display
        self._output = display(self._content(0, "compiling"), raw=True, display_id=True)

    def _content(self, share: float, status: str) -> dict[str, str]:
        title, text = html.escape(self._title), html.escape(status)
        bar = f'{title} <progress value="{share:.3f}"></progress> {text}'
        return {"text/html": bar, "text/plain": f"{self._title} {share:.0%}: {status}"}

    def update(self, share: float, status: str) -> None:
        self._output.update(self._content(share, status), raw=True)

    def close(self) -> None:
        pass


class Progress:
    """Shows steps, speed and the recent score while in its `with` block, if `shown`."""

    def __init__(self, run: Any, title: str, *, shown: bool) -> None:
        self._title = title or f"{label_of(run.agent)} {label_of(run.env)}"
        self._unit = "steps" if run.data is None else "updates"
        self._shown, self._score = shown, run.env.score
        self._total, self._passed = 1, 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._shown:
            shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
            self._bar = (_NotebookBar if hasattr(shell, "kernel") else _TerminalBar)(self._title)
        return self

    def __exit__(self, *details: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def expect(self, iterations: int) -> None:
        """Set the bar's length: the iterations of all batches of runs together."""
        self._total = iterations

    def passed(self, iterations: int) -> None:
        """A batch is done."""
        self._passed += iterations

    def show(
        self, iteration: int, size: int, histories: Sequence[History], iterations_per_second: float
    ) -> None:
        """Move the bar, for `size` steps per iteration. The speed counts those of all seeds."""
        if self._bar is None or not histories:
            return
        rate = iterations_per_second * size * len(histories)
        status = f"{format_count(iteration * size)} {self._unit}, {format_count(rate)}/s"
        score = np.mean([history.recent(self._score) for history in histories])
        if np.isfinite(score):
            status += f", {self._score} {score:.4g}"
        self._bar.update((self._passed + iteration) / self._total, status)
