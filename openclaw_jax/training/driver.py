"""The host driver: calls the compiled chunk again and again, and looks after runs in between."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, Literal

import numpy as np

from openclaw_jax.core.errors import InputError, Interrupted
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.sigterm import not_cut_short
from openclaw_jax.execution.executor import MAX_CHUNK, Executor
from openclaw_jax.execution.layout import host_copier
from openclaw_jax.training import checkpoint
from openclaw_jax.training.callbacks import Callback, sees_the_state
from openclaw_jax.training.evaluation import held_out_score
from openclaw_jax.training.faults import (
    AGENT_ADVICE,
    check_goal_rewards,
    count_non_finite,
    first_fault,
)
from openclaw_jax.training.interrupts import Interrupts
from openclaw_jax.training.monitor import is_due, judged, period_of
from openclaw_jax.training.planned import as_trained
from openclaw_jax.training.progress import Progress
from openclaw_jax.training.snapshot import R, describe_platform

CHUNK_SECONDS = 0.25  # so that Ctrl-C and the progress bar answer promptly
SAVE_SECONDS = 10.0
# Copying states to the host, and saving them, each wait this many times as long as they took.
_PATIENCE = 50


class Throttle:
    """Says when to repeat some work, so that it takes only a small share of the time."""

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

    Args:
        runs: All runs of the call. The driver replaces its own ones in this list.
        slots: For each slot of the executor's batch that is used, the index of its run.
        folders: One for each of `runs`.
    """

    def __init__(
        self,
        executor: Executor,
        runs: list[R],
        slots: dict[int, int],
        folders: Sequence[Path] | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self._executor, self._runs = executor, runs
        self._folders, self._callbacks = folders, callbacks
        self._slot_of = {index: slot for slot, index in slots.items()}
        self._first = min(slots.values())
        self._batch = [slots.get(slot, self._first) for slot in range(executor.layout.runs)]
        self._copying, self._saving = Throttle(0), Throttle(SAVE_SECONDS)
        with self._copying.doing():  # the way to the device takes about as long as the way back
            self._state = executor.layout.stack([runs[i].state for i in self._batch])
        self._histories = {i: runs[i].history for i in self._slot_of}  # of the runs going on
        self._rows_told = {i: x.iterations // x.stride for i, x in self._histories.items()}
        first = runs[self._first]
        self._iteration, self._seconds = first.iterations, first.seconds
        self._size = first.agent.steps_per_iteration
        self._platform = describe_platform(executor.layout.home)
        self._interrupts = Interrupts()
        self._raised: BaseException | None = None  # by a callback

    def advance_to(self, iteration: int, progress: Progress, *, last: bool) -> None:
        """Train up to `iteration`, saving at the start, now and then, and however it ends.

        A Ctrl-C that arrives after the last iteration is ignored if this is the `last` batch.
        """
        self._check_hosts_agree()
        placing = self._executor.inputs_for([as_trained(self._runs[i]) for i in self._batch])
        with self._interrupts.deferred(saves=bool(self._folders)), placing as inputs:
            self._save()
            try:
                for i in self._slot_of:
                    self._tell("on_start", i, self._folders[i] if self._folders else None)
                self._evaluate()  # one that an earlier call was stopped in
                self._train(inputs, iteration, progress)
                self._copy()
                self._save()
                self._tell_metrics(finished=self._iteration == iteration)
            finally:
                for i in self._slot_of:
                    self._tell("on_end", i)
        if isinstance(self._raised, Exception):
            raise self._raised
        left = self._iteration < iteration or self._due()
        if (left and self._histories) or (self._stopping and not last):
            raise Interrupted(f"Stopped at step {self._steps(self._iteration):,}.")

    @property
    def _stopping(self) -> bool:
        return self._interrupts.received or self._raised is not None

    def _train(self, inputs: Any, iteration: int, progress: Progress) -> None:
        first = self._runs[self._first]
        idle = 0 if first.offline else first.agent.idle_iterations
        period = period_of(first) if first.monitor else iteration
        layout, stride = self._executor.layout, first.history.stride
        is_watched = layout.largest(any(map(sees_the_state, self._callbacks)))[0] > 0
        del first  # which would keep an old copy of a replay in memory
        pace, stop = 1, False
        while self._iteration < iteration and self._histories and not (stop or self._due()):
            # The speed of a warm-up says nothing about the learning that follows it.
            until = min(iteration, idle) if self._iteration < idle else iteration
            until = min(until, (self._iteration // period + 1) * period)
            count = 1 if self._iteration == idle else min(pace, until - self._iteration)
            # A chunk that completes a row of metrics ends with one, so that both show one moment.
            if count > (beyond := (self._iteration + count) % stride):
                count -= beyond
            began = time.perf_counter()
            elapsed = self._run_chunk(inputs, count)
            if watched := is_watched and self._iteration % stride == 0:
                self._copy()
            self._tell_metrics()
            histories = list(self._histories.values())
            progress.show(self._iteration, self._size, histories, count / elapsed)
            elapsed, on_host, copy, stopping = layout.largest(
                elapsed, time.perf_counter() - began - elapsed, self._copying.due, self._stopping
            )
            # Thousands of runs take the host long to look after, so they get longer chunks.
            seconds = np.clip(10 * on_host, CHUNK_SECONDS, 8 * CHUNK_SECONDS)
            pace, stop = int(np.clip(count * seconds / elapsed, 1, MAX_CHUNK)), stopping > 0
            if copy or watched or self._due():
                self._copy()
                self._evaluate()
                if self._saving.due:
                    self._save(on_failure="warn")

    def _run_chunk(self, inputs: Any, count: int) -> float:
        began = time.perf_counter()
        self._state, logs = self._executor.advance(inputs, self._state, count)
        elapsed = time.perf_counter() - began
        for i, history in list(self._histories.items()):
            log = logs[self._slot_of[i]]
            if fault := first_fault(log):
                self._stop(i, self._iteration + fault[0] + 1, *fault[1:])
            else:
                check_goal_rewards(log)
                self._histories[i] = history.extended(log.names, log.averages)
        self._iteration += count
        self._seconds += elapsed
        return elapsed

    def _due(self) -> list[int]:
        """The runs that await their evaluation."""
        return [i for i in self._histories if is_due(self._runs[i], self._iteration)]

    def _evaluate(self) -> None:
        layout = self._executor.layout
        for i in self._due():
            run, score = self._runs[i], None
            assert run.monitor is not None
            if layout.across_hosts:  # which must all stop at the same point
                [score] = layout.largest(held_out_score(run, run.monitor.episodes, layout.home))
            elif not self._interrupts.received:
                with self._interrupts.abandoned_on_signal():
                    score = held_out_score(run, run.monitor.episodes, layout.home)
            if score is None:
                return
            self._runs[i] = judged(run, score)
            self._tell("on_metrics", i, [{"steps": run.steps, "evaluation": score}])
            if self._runs[i].stopped:
                del self._histories[i]

    def _tell(self, event: str, index: int, *details: Any) -> None:
        """Call each callback. An exception from one is raised once the runs are saved."""
        for callback in self._callbacks:
            try:
                getattr(callback, event)(self._runs[index], *details)
            except (Exception, KeyboardInterrupt) as error:
                if not isinstance(self._raised, Exception):
                    self._raised = error

    def _tell_metrics(self, *, finished: bool = False) -> None:
        """Pass on the rows that are complete; at the end of the budget, a partial one too."""
        for i, history in self._histories.items() if self._callbacks else ():
            at_end = finished and self._runs[i].steps == self._runs[i].budget
            end = len(history.sums) if at_end else history.iterations // history.stride
            if end > self._rows_told[i]:
                self._tell("on_metrics", i, history.rows(self._size, self._rows_told[i], end))
                self._rows_told[i] = end

    def _check_hosts_agree(self) -> None:
        run, layout = self._runs[self._first], self._executor.layout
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
        if all(self._runs[i].iterations == self._iteration for i in self._histories):
            return
        with self._copying.doing():
            views = self._executor.layout.views(self._state)
            host_copy = host_copier(views[0])
            for i, history in list(self._histories.items()):
                changes: dict[str, Any] = {
                    "history": history,
                    "seconds": self._seconds,
                    "platform": self._platform,
                }
                run = dataclasses.replace(self._runs[i], state=views[self._slot_of[i]], **changes)
                # Diagnostics precede the last gradient step, so they can miss what it did.
                if (count := count_non_finite(run)) and count > count_non_finite(self._runs[i]):
                    self._stop(i, self._iteration, "the policy's parameters", AGENT_ADVICE)
                    continue
                self._runs[i] = run  # which frees the old copy before the new one is made
                self._runs[i] = dataclasses.replace(run, state=host_copy(run.state))

    def _save(self, on_failure: Literal["raise", "warn"] = "raise") -> None:
        if not self._folders:
            return
        failures = []
        with self._saving.doing(), not_cut_short():
            for i in self._slot_of:
                try:
                    checkpoint.write(self._runs[i], self._folders[i])
                except InputError as error:  # the other runs are still saved
                    failures.append(error)
        if failures and on_failure == "raise":
            raise failures[0]
        if failures:
            warnings.warn(f"{failures[0]} Training goes on, and will try again.", stacklevel=5)

    def _steps(self, iterations: int) -> int:
        return iterations * self._size

    def _stop(self, index: int, iteration: int, what: str, advice: str) -> None:
        run = self._runs[index]
        kept = f"is saved in {self._folders[index]}" if self._folders else "is kept"
        message = (
            f"Training reached NaN or infinity in {what}, at iteration {iteration:,} (step "
            f"{self._steps(iteration):,}) of seed {run.seed}. {advice} The last good state, from "
            f"step {run.steps:,}, {kept}."
        )
        self._runs[index] = dataclasses.replace(run, diverged=message)
        del self._histories[index]
