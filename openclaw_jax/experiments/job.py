"""One job of a project: its folder, its status, and the work of running it.

All that is known of a job is in its folder, so any process that sees the folder can ask or cancel.
"""

import contextlib
import json
import sys
import time
import traceback
from pathlib import Path
from typing import Any, Literal, NamedTuple

from openclaw_jax.core.config import configure
from openclaw_jax.core.errors import DivergedError, InputError, Interrupted
from openclaw_jax.experiments.settings_file import Overrides
from openclaw_jax.io.files import check_version, exclusive, is_held, read_text, write_atomically

FORMAT_VERSION = 1
DEFINITION, STATUS, CANCEL = "job.json", "status.json", "cancel"
State = Literal["waiting", "running", "interrupted", "cancelled", "failed", "done"]
_STATUS_SECONDS = 1.0


class Status(NamedTuple):
    """Where a job stands. `progress` is the share of its steps, and `note` says what went wrong."""

    state: State
    progress: float = 0.0
    note: str = ""


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, limit_mb=10))
        version = int(content.pop("format_version"))
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Delete it, and run the jobs again.") from None
    check_version(version, FORMAT_VERSION, path)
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
        from openclaw_jax.training import checkpoint

        if not (self.folder / DEFINITION).exists():
            checkpoint.check_free(self.folder)
        elif _read(self.folder / DEFINITION) != json.loads(json.dumps(definition)):
            raise InputError(
                f"{self.folder} holds this job with other settings. Give the changed job a new "
                "name, or delete that folder."
            )

    def enqueue(self, definition: dict[str, Any]) -> None:
        """Make it wait for a worker, unless it is done or has one."""
        _write(self.folder / DEFINITION, definition)
        (self.folder / CANCEL).unlink(missing_ok=True)
        if (status := self.status()).state not in ("done", "running"):
            self.record(Status("waiting", status.progress))

    def record(self, status: Status) -> None:
        """Store a status."""
        _write(self.folder / STATUS, status._asdict())

    def status(self) -> Status:
        """A job that says it is running, and has no process, was interrupted."""
        alive, path = is_held(self.folder), self.folder / STATUS
        status = Status(**_read(path)) if path.exists() else Status("waiting")
        if status.state == "running" and not alive and not is_held(self.folder):
            status = status._replace(state="interrupted")
        if status.state in ("waiting", "interrupted") and (self.folder / CANCEL).exists():
            return status._replace(state="cancelled")
        return status

    def cancel(self) -> None:
        """Ask it to save and stop, or not to start."""
        write_atomically(self.folder / CANCEL, b"")

    def work(self) -> None:
        """Train, or go on from the checkpoint. If another process is at it, wait for that."""
        if not (self.folder / DEFINITION).exists():
            raise InputError(f"A worker cannot see {self.folder}. Put it on a shared file system.")
        with exclusive(self.folder):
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
                self.record(Status("done", 1.0, note))

    def _train(self) -> str:
        """Gives what is to be said of any members that diverged."""
        from openclaw_jax.experiments.recipe import Recipe
        from openclaw_jax.experiments.sweep import resume_folder
        from openclaw_jax.experiments.variants import grid_points
        from openclaw_jax.training import checkpoint
        from openclaw_jax.training.callbacks import Callback

        definition = _read(self.folder / DEFINITION)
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

        saved = [p / checkpoint.CHECKPOINT for p in checkpoint.run_folders(self.folder)]
        if len(saved) == count and saved[0].exists():
            own = None if definition["registered"] else recipe.env
            callbacks = [*recipe.loggers, Watch()]
            runs = resume_folder(self.folder, env=own, shards=recipe.shards, callbacks=callbacks)
        else:
            for path in saved:  # a kill during a sweep's first saves left some untrained runs
                checkpoint.discard_untrained(path.parent)
            runs = list(recipe.train(self.folder, [Watch()]))
        return "\n".join(run.diverged for run in runs if run.diverged)


def work_in(folder: str) -> None:
    """What a Dask worker is sent."""
    Job(Path(folder)).work()


if __name__ == "__main__":
    configure(compilation_cache=True, cpu_devices=int(sys.argv[2]))
    with contextlib.suppress(KeyboardInterrupt):
        work_in(sys.argv[1])
