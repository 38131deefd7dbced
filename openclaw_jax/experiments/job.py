"""One job of a project: its folder, its status, and the work of running it.

A job's whole state is in its folder, so any process that sees the folder can query or cancel it.
"""

import contextlib
import json
import pickle
import signal
import sys
import time
import traceback
import typing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from openclaw_jax.core import preset_tables
from openclaw_jax.core.config import configure
from openclaw_jax.core.errors import DivergedError, InputError, Interrupted
from openclaw_jax.core.renamed import SUCCESSORS
from openclaw_jax.experiments.settings_file import Overrides
from openclaw_jax.io import folders
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import write_atomically

FORMAT_VERSION = 1
DEFINITION, STATUS, CANCEL = "job.json", "status.json", "cancel"
State = Literal["waiting", "running", "interrupted", "cancelled", "failed", "done"]
_STATUS_SECONDS = 1.0
_IF_DAMAGED = "Delete it, and run the jobs again."
_DEFINITION_FIELDS = {"agent": str, "env": str, "registered": bool, "given": dict}
_STATUS_FIELDS = {"state": str, "progress": int | float, "note": str}


class Status(NamedTuple):
    """A job's state, the share of its steps that is done, and a note such as an error message."""

    state: State
    progress: float = 0.0
    note: str = ""


def _read(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """A stored object, which must have exactly these fields, of these types."""
    content = read_versioned(path, FORMAT_VERSION, _IF_DAMAGED, limit_mb=10)
    if content.keys() != fields.keys() or not all(
        isinstance(content[k], fields[k]) for k in fields
    ):
        raise damaged(path, _IF_DAMAGED)
    return content


def _write(path: Path, content: dict[str, Any]) -> None:
    write_atomically(
        path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2).encode()
    )


class Job(NamedTuple):
    """A job's folder. Its run, or its sweep, is in the same folder."""

    folder: Path

    def check_fits(self, definition: dict[str, Any]) -> None:
        """Refuse a folder that holds another job's work."""
        from openclaw_jax.storage.run_folder import check_free

        if not (self.folder / DEFINITION).exists():
            check_free(self.folder)
        elif self._definition() != json.loads(json.dumps(definition)):
            raise InputError(
                f"{self.folder} holds this job with other settings. Give the changed job a new "
                "name, or delete that folder."
            )

    def _definition(self) -> dict[str, Any]:
        stored = _read(self.folder / DEFINITION, _DEFINITION_FIELDS)
        if now := SUCCESSORS.get(stored["env"]):
            stored["env"], given = now.name, stored["given"]
            given["env"] = now.settings | given["env"]
        return stored

    def enqueue(self, definition: dict[str, Any]) -> None:
        """Store the job's definition, and mark it as waiting unless it is done or running."""
        _write(self.folder / DEFINITION, definition)
        (self.folder / CANCEL).unlink(missing_ok=True)
        if (status := self.status()).state not in ("done", "running"):
            self.record(Status("waiting", status.progress))

    def record(self, status: Status) -> None:
        """Store a status."""
        _write(self.folder / STATUS, status._asdict())

    def status(self) -> Status:
        """The stored status. A running job whose folder no process locks was interrupted."""
        alive, path = folders.is_locked(self.folder), self.folder / STATUS
        status = Status(**_read(path, _STATUS_FIELDS)) if path.exists() else Status("waiting")
        if status.state not in typing.get_args(State):
            raise damaged(path, _IF_DAMAGED)
        if status.state == "running" and not alive and not folders.is_locked(self.folder):
            status = status._replace(state="interrupted")
        if status.state in ("waiting", "interrupted") and (self.folder / CANCEL).exists():
            return status._replace(state="cancelled")
        return status

    def cancel(self) -> None:
        """Ask the job to save and stop, or not to start."""
        write_atomically(self.folder / CANCEL, b"")

    def work(self) -> None:
        """Train, or resume from the checkpoint. If another process has the job, wait for it."""
        if not (self.folder / DEFINITION).exists():
            raise InputError(f"A worker cannot see {self.folder}. Put it on a shared file system.")
        with folders.hold(self.folder, wait=True, reopen=True):
            if (status := self.status()).state in ("done", "cancelled"):
                return
            self.record(status._replace(state="running"))
            try:
                note = self._train()
            except Interrupted:
                cancelled = (self.folder / CANCEL).exists()
                self.record(
                    self.status()._replace(state="cancelled" if cancelled else "interrupted")
                )
            except Exception as error:
                expected = isinstance(error, InputError | DivergedError)
                note = str(error) if expected else traceback.format_exc()
                self.record(self.status()._replace(state="failed", note=note))
            else:
                folders.finish(self.folder)
                self.record(Status("done", 1.0, note))

    def _train(self) -> str:
        """Returns the job's note, which names a family's preset and any runs that diverged."""
        from openclaw_jax.experiments.recipe import Recipe
        from openclaw_jax.experiments.variants import grid_points
        from openclaw_jax.training.callbacks import Callback

        definition = self._definition()
        recipe = Recipe(definition["agent"], definition["env"], Overrides(**definition["given"]))
        job, count = self, len(recipe.seeds) * len(grid_points(recipe.grid))

        class Watch(Callback):
            def __init__(self) -> None:
                self.shares: dict[str, float] = {}
                self.next_status = 0.0

            def on_metrics(self, run: Any, rows: list[dict[str, float]]) -> None:
                self.shares[run.run_id] = rows[-1]["steps"] / run.budget
                if time.monotonic() > self.next_status:
                    job.record(Status("running", sum(self.shares.values()) / count))
                    self.next_status = time.monotonic() + _STATUS_SECONDS
                if (job.folder / CANCEL).exists():
                    raise KeyboardInterrupt

        runs = recipe.train(self.folder, [Watch()])
        notes = [recipe.preset_note] if recipe.preset in preset_tables.FAMILIES else []
        return "\n".join(notes + [run.diverged for run in runs if run.diverged])


def work_in(folder: str, registrations: tuple[Any, ...]) -> None:
    """Run the job in `folder` on a worker, after registering the user's names that it needs."""
    preset_tables.adopt_registrations(*registrations)
    Job(Path(folder)).work()


if __name__ == "__main__":
    # A scheduler's SIGTERM reaches the whole process group, and must save as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure(compilation_cache=True, cpu_devices=int(sys.argv[2]))
    with contextlib.suppress(KeyboardInterrupt):
        work_in(sys.argv[1], pickle.load(sys.stdin.buffer))  # from the parent, not from a file
