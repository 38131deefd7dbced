"""The host driver: calls the compiled chunk again and again, and looks after runs in between."""

import contextlib
import dataclasses
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, Literal

import jax
import numpy as np

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, Interrupted
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.pytree import is_key
from openclaw_jax.execution import compiler
from openclaw_jax.execution.compiled import MAX_CHUNK, CompiledExecutor, Log
from openclaw_jax.training import checkpoint
from openclaw_jax.training.callbacks import Callback
from openclaw_jax.training.evaluation import held_out_score
from openclaw_jax.training.monitor import judged
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R, Snapshot, describe_platform

CHUNK_SECONDS = 0.25  # so that Ctrl-C and the progress bar answer promptly
SAVE_SECONDS = 10.0
# Copying states to the host, and saving them, each wait this many times as long as they took.
_PATIENCE = 50
_IN_ENV = "Look at the environment with check_env, or try a lower learning_rate."
_IN_AGENT = "Try a lower learning_rate, or normalise observations and rewards."


class Throttle:
    """Work that is due again once it has become a small share of the time."""

    def __init__(self, least_pause: float) -> None:
        self._least_pause, self._next = least_pause, 0.0

    @property
    def due(self) -> bool:
        return time.perf_counter() >= self._next

    @contextlib.contextmanager
    def doing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        ended = time.perf_counter()
        self._next = ended + max(self._least_pause, _PATIENCE * (ended - began))


class Driver(Generic[R]):
    """Advances runs that stand at the same iteration of the same program.

    `runs` always holds the last good copy of each. A run that reaches NaN or stops early stays
    at that copy, while the others go on.
    """

    def __init__(
        self,
        program: CompiledExecutor,
        runs: Sequence[R],
        folders: Sequence[Path] | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.runs = list(runs)
        self._program, self._folders, self._callbacks = program, folders, callbacks
        self._state = program.layout.stack([run.state for run in runs])
        self._histories = {i: run.history for i, run in enumerate(runs)}  # of the runs going on
        self._rows_told = [run.iterations // run.history.stride for run in runs]
        self._iteration, self._seconds = runs[0].iterations, runs[0].seconds
        self._size = runs[0].agent.steps_per_iteration
        self._platform = describe_platform(program.layout.home)
        self._copying, self._saving = Throttle(0), Throttle(SAVE_SECONDS)
        self._interrupts: list[int] = []

    def advance_to(self, iteration: int, progress: Progress, *, last: bool) -> None:
        """Train up to `iteration`, saving at the start, now and then, and however it ends.

        A Ctrl-C that comes too late to stop anything is let go if this is the `last` work to do.
        """
        self._check_hosts_agree()
        with _deferred_interrupts(self._interrupts), self._program.placed(self.runs) as placed:
            self._save()
            try:
                for i, run in enumerate(self.runs):
                    self._tell("on_start", run, self._folders[i] if self._folders else None)
                self._train(placed, iteration, progress)
                self._copy()
                self._save()
                self._tell_metrics(finished=self._iteration == iteration)
            finally:
                for run in self.runs:
                    self._tell("on_end", run)
        if (self._iteration < iteration and self._histories) or (self._interrupts and not last):
            raise Interrupted(f"Stopped at step {self._steps(self._iteration):,}.")

    def _train(self, placed: Any, iteration: int, progress: Progress) -> None:
        monitor, idle = self.runs[0].monitor, self.runs[0].agent.idle_iterations
        period = ceil_div(monitor.evaluate_every, self._size) if monitor else iteration
        last, pace, stop = self.runs[0].budget // self._size, 1, False
        while self._iteration < iteration and self._histories and not stop:
            # The speed of a warm-up says nothing about the learning that follows it.
            until = min(iteration, idle) if self._iteration < idle else iteration
            until = min(until, (self._iteration // period + 1) * period)
            count = 1 if self._iteration == idle else min(pace, until - self._iteration)
            elapsed = self._chunk(placed, count)
            self._tell_metrics()
            histories = list(self._histories.values())
            progress.show(self._iteration, self._size, histories, count / elapsed)
            elapsed, copy, stop = self._program.layout.largest(  # type: ignore[assignment]
                elapsed, self._copying.due, bool(self._interrupts)
            )
            pace = int(np.clip(count * CHUNK_SECONDS / elapsed, 1, MAX_CHUNK))
            judge = monitor and (self._iteration % period == 0 or self._iteration == last)
            if copy or judge:
                self._copy()
                if judge:
                    self._evaluate()
                if self._saving.due:
                    self._save(on_failure="warn")

    def _chunk(self, placed: Any, count: int) -> float:
        began = time.perf_counter()
        self._state, logs = self._program.advance(placed, self._state, count)
        elapsed = time.perf_counter() - began
        for i, history in list(self._histories.items()):
            log = logs[i]
            if fault := first_fault(log):
                self._stop(i, self._iteration + fault[0] + 1, *fault[1:])
            else:
                self._histories[i] = history.extended(log.names, log.averages)
        self._iteration += count
        self._seconds += elapsed
        return elapsed

    def _evaluate(self) -> None:
        layout = self._program.layout
        for i in list(self._histories):
            run, monitor = self.runs[i], self.runs[i].monitor
            assert monitor is not None
            [score] = layout.largest(held_out_score(run, monitor.episodes, layout.home))
            self.runs[i] = run = judged(run, score)
            self._tell("on_metrics", run, [{"steps": run.steps, "evaluation": score}])
            if run.stopped:
                del self._histories[i]

    def _tell(self, event: str, *details: Any) -> None:
        for callback in self._callbacks:
            try:
                getattr(callback, event)(*details)
            except KeyboardInterrupt:
                self._interrupts.append(signal.SIGINT)

    def _tell_metrics(self, *, finished: bool = False) -> None:
        """Pass on the rows that are complete; at the end of the budget, a partial one too."""
        for i, history in self._histories.items() if self._callbacks else ():
            run, end = self.runs[i], history.iterations // history.stride
            end = len(history.sums) if finished and run.steps == run.budget else end
            if end > self._rows_told[i]:
                self._tell("on_metrics", run, history.rows(self._size, self._rows_told[i], end))
                self._rows_told[i] = end

    def _check_hosts_agree(self) -> None:
        run, layout = self.runs[0], self._program.layout
        if layout.across_hosts:
            described = run.agent, run.env, run.seed, run.iterations, run.budget, run.monitor
            mark = checksum(described) % 2**24  # exact in float32
            highest, negated_lowest = layout.largest(mark, -mark)
            if highest != -negated_lowest:
                raise InputError(
                    "The hosts differ in their settings, seed, budget or checkpoint. Give all the "
                    "same command, and a folder that they share."
                )

    def _copy(self) -> None:
        if all(self.runs[i].iterations == self._iteration for i in self._histories):
            return
        with self._copying.doing():
            states = self._program.layout.unstack(self._state)
        for i, history in list(self._histories.items()):
            run = dataclasses.replace(
                self.runs[i],
                state=states[i],
                history=history,
                seconds=self._seconds,
                platform=self._platform,
            )
            # Diagnostics precede the last gradient step, so they can miss what it did.
            if count_non_finite(run) > count_non_finite(self.runs[i]):
                self._stop(i, self._iteration, "the policy's parameters", _IN_AGENT)
            else:
                self.runs[i] = run

    def _save(self, on_failure: Literal["raise", "warn"] = "raise") -> None:
        with self._saving.doing():
            try:
                for run, folder in zip(self.runs, self._folders or (), strict=False):
                    checkpoint.write(run, folder)
            except InputError as error:
                if on_failure == "raise":
                    raise
                warnings.warn(f"{error} Training goes on, and will try again.", stacklevel=5)

    def _steps(self, iterations: int) -> int:
        return iterations * self._size

    def _stop(self, index: int, iteration: int, what: str, advice: str) -> None:
        run = self.runs[index]
        kept = f"is saved in {self._folders[index]}" if self._folders else "is kept"
        message = (
            f"Training reached NaN or infinity in {what}, at iteration {iteration:,} (step "
            f"{self._steps(iteration):,}) of seed {run.seed}. {advice} The last good state, from "
            f"step {run.steps:,}, {kept}."
        )
        self.runs[index] = dataclasses.replace(run, diverged=message)
        del self._histories[index]


def count_non_finite(run: Snapshot) -> int:
    """Among the policy's numbers. A user's policy may hold some from the start."""
    leaves = jax.tree.leaves(compiler.as_arrays(run.policy))
    return sum(int((~np.isfinite(x)).sum()) for x in leaves if not is_key(x))


def first_fault(log: Log) -> tuple[int, str, str] | None:
    """The row, the quantity and the likely cure of the first number that is not finite."""
    bad_means = ~np.isfinite(log.averages[:, 0, len(log.results) :])
    bad_rows = np.flatnonzero((log.table[:, 0] > 0) | bad_means.any(1))
    if not len(bad_rows):
        return None
    row = int(bad_rows[0])
    names = [name for name, bad in zip(log.diagnostics, bad_means[row], strict=True) if bad]
    if log.table[row, 0] > 0:
        return row, "the observations", _IN_ENV
    return (row, "the reward", _IN_ENV) if "reward" in names else (row, ", ".join(names), _IN_AGENT)


@contextlib.contextmanager
def _deferred_interrupts(received: list[int]) -> Iterator[None]:
    """Collect Ctrl-C in a list, to be acted on between chunks. A second one acts at once."""

    def note(number: int, frame: Any) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    # Only signals that would raise KeyboardInterrupt: a program's own handlers stay its own.
    in_main = threading.current_thread() is threading.main_thread()
    signals = [
        s
        for s in (signal.SIGINT, signal.SIGTERM)
        if in_main and signal.getsignal(s) is signal.default_int_handler
    ]
    for number in signals:
        signal.signal(number, note)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.default_int_handler)
