"""The options of one call that trains: where it saves, on which devices, and who is told."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import fingerprint
from openclaw_jax.core.errors import whole_number
from openclaw_jax.execution import compiler, debugging, hosts
from openclaw_jax.execution.loop import iterations_for
from openclaw_jax.io import folders
from openclaw_jax.storage import run_folder
from openclaw_jax.training.callbacks import Callback, check_callbacks


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """How one call trains. None of it changes a result, beyond rounding."""

    out: Path | None = None
    stop_at: int | None = None
    callbacks: Sequence[Callback] = ()
    device: str | compiler.Device | None = None
    shards: int = 1
    runs_at_once: int | None = None
    progress: bool = False
    title: str = ""  # of the progress bar, in place of the names of the agent and the environment
    only_start: bool = False  # save the runs before their first step, and train none
    more_to_do: bool = False  # the caller has work left, so even a late Ctrl-C must stop it
    episodes_after: int | None = None  # on how many the caller will evaluate, to compile that early

    @property
    def leads(self) -> bool:
        """Of several hosts, the first alone saves, logs and shows progress."""
        return self.shards == 1 or jax.process_index() == 0

    def checked(self) -> "TrainOptions":
        """The options as they apply on this host."""
        check_callbacks(self.callbacks, has_folder=self.out is not None)
        options = dataclasses.replace(self, shards=whole_number("shards", self.shards, example=2))
        hosts.devices_for(options.device, options.shards)
        if options.leads:
            return options
        return dataclasses.replace(options, callbacks=(), progress=False)

    @contextlib.contextmanager
    def in_effect(self) -> Iterator[None]:
        """A block in which the call holds the lock on its folder."""
        with debugging.confined(), fingerprint.code_unchanged(), contextlib.ExitStack() as stack:
            if self.out is not None and self.leads:
                stack.enter_context(folders.hold(self.out))
            yield

    def check_files(self, folder: Path) -> None:
        """Refuse a run's folder if saving or logging would replace someone else's file in it."""
        logs = [name for callback in self.callbacks for name in callback._file_names()]
        run_folder.check_files(folder, (*run_folder.COPIES, *logs))

    def last_iteration(self, agent: Agent, budget: int) -> int:
        """The iteration at which this call ends or pauses a run with a budget of so many."""
        if self.stop_at is None:
            return budget
        return min(budget, iterations_for(agent, self.stop_at, "stop_at"))
