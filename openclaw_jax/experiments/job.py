"""One job of a project: its folder, its status, and the work of running it.

A job's whole state is in its folder, so any process that sees the folder can query or cancel it.
"""

import contextlib
import json
import os
import pickle
import signal
import sys
import traceback
import typing
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from openclaw_jax.core import preset_tables
from openclaw_jax.core.config import configure
from openclaw_jax.core.errors import DivergedError, InputError, Interrupted
from openclaw_jax.core.paths import file_checksum
from openclaw_jax.io import folders
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import write_atomically

FORMAT_VERSION, _STATUS_VERSION = 2, 1
DEFINITION, STATUS, CANCEL = "job.json", "status.json", "cancel"
State = Literal["waiting", "running", "interrupted", "cancelled", "failed", "done"]
_IF_DAMAGED = "If openclaw_jax wrote it, delete it and run the jobs again; else move it away."
_WORDS = {"agent": str, "env": str, "given": dict}
_DEFINITIONS = (
    _WORDS | {"registered": bool},
    _WORDS | dict.fromkeys(("places", "files", "data"), dict),
)
_STATUS_FIELDS = {"state": str, "progress": int | float, "note": str}


class Status(NamedTuple):
    """A job's state, the share of its steps that is done, and a note such as an error message."""

    state: State
    progress: float = 0.0
    note: str = ""


def _read(path: Path, *forms: dict[str, Any]) -> dict[str, Any]:
    """A stored object, with exactly the fields and types that one version of its format has."""
    content = read_versioned(path, len(forms), _IF_DAMAGED, limit_mb=10)
    for fields in forms:
        if content.keys() == fields.keys() and all(
            isinstance(content[k], fields[k]) for k in fields
        ):
            return content
    raise damaged(path, _IF_DAMAGED)


def _write(path: Path, version: int, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **content}, indent=2, default=str)
    write_atomically(path, text.encode())


def _with_paths(definition: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    if "places" not in definition:
        return definition
    places = {text: change(path) for text, path in definition["places"].items()}
    files = {change(path): crc for path, crc in definition["files"].items()}
    return definition | {"places": places, "files": files}


class Job(NamedTuple):
    """A job's folder. Its run, or its sweep, is in the same folder."""

    folder: Path

    def begun_as(self) -> dict[str, Any] | None:
        """The definition of the work in the folder, if any has begun. Others' files are refused."""
        from openclaw_jax.storage.run_folder import check_free, has_run, run_folders

        self._check_cancel_file()
        state = self.status().state
        if not (self.folder / DEFINITION).exists():
            check_free(self.folder)
            folders.check_not_in_use(self.folder)
            folders.check_no_other_work(self.folder, None)
            if (self.folder / STATUS).exists():
                raise self._not_ours(STATUS)
            return None
        definition = self._definition()
        has_begun = state in ("running", "done") or has_run(run_folders(self.folder)[0])
        return definition if has_begun else None

    def _check_cancel_file(self) -> None:
        path = self.folder / CANCEL
        if path.exists() and not self._is_cancelled():
            raise self._not_ours(CANCEL)

    def _is_cancelled(self) -> bool:
        with contextlib.suppress(OSError):
            return (path := self.folder / CANCEL).is_file() and not path.stat().st_size
        return False

    def _not_ours(self, name: str) -> InputError:
        return InputError(
            f"{self.folder / name} was not written by this job, and is not replaced. Move it, or "
            "give the job another name."
        )

    def _definition(self) -> dict[str, Any]:
        stored, here = _read(self.folder / DEFINITION, *_DEFINITIONS), self.folder.resolve()
        return _with_paths(stored, lambda path: os.path.normpath(here / str(path)))

    def _from_here(self, path: str) -> str:
        """Paths are stored as seen from the job's folder, so that a project can be moved."""
        with contextlib.suppress(ValueError):  # as for another drive
            return os.path.relpath(path, self.folder.resolve())
        return path

    def enqueue(self, definition: dict[str, Any]) -> None:
        """Store the job's definition, and mark it as waiting unless it is done or running."""
        _write(self.folder / DEFINITION, FORMAT_VERSION, _with_paths(definition, self._from_here))
        (self.folder / CANCEL).unlink(missing_ok=True)
        if (status := self.status()).state not in ("done", "running"):
            self.record(Status("waiting", status.progress))

    def record(self, status: Status) -> None:
        """Store a status."""
        _write(self.folder / STATUS, _STATUS_VERSION, status._asdict())

    def status(self) -> Status:
        """The stored status. A running job whose folder no process locks was interrupted."""
        alive, path = folders.is_locked(self.folder), self.folder / STATUS
        status = Status(**_read(path, _STATUS_FIELDS)) if path.exists() else Status("waiting")
        if status.state not in typing.get_args(State):
            raise damaged(path, _IF_DAMAGED)
        if status.state == "running" and not alive and not folders.is_locked(self.folder):
            status = status._replace(state="interrupted")
        if status.state in ("waiting", "interrupted") and self._is_cancelled():
            return status._replace(state="cancelled")
        return status

    def changed_files(self) -> list[str]:
        """The data files that are not as they were when the jobs were last run."""
        files = self._definition().get("files", {}) if (self.folder / DEFINITION).exists() else {}
        return [x for x, crc in files.items() if os.path.exists(x) and file_checksum(x) != crc]

    def cancel(self) -> None:
        """Ask the job to save and stop, or not to start. Others' folders are left alone."""
        if (self.folder / DEFINITION).exists():
            self._definition()
            self._check_cancel_file()
            write_atomically(self.folder / CANCEL, b"")

    def work(self) -> None:
        """Train, or resume from the checkpoint. If another process has the job, wait for it."""
        if not (self.folder / DEFINITION).exists():
            raise InputError(f"A worker cannot see {self.folder}. Put it on a shared file system.")
        with folders.hold(self.folder, wait=True, reopen=True):
            if (status := self.status()).state in ("done", "cancelled"):
                return
            self.record(status._replace(state="running"))
            heard: list[warnings.WarningMessage] = []
            try:
                with warnings.catch_warnings(record=True) as heard:
                    warnings.simplefilter("always")
                    warnings.simplefilter("ignore", DeprecationWarning)
                    warnings.simplefilter("ignore", ResourceWarning)
                    notes = self._train()
            except Interrupted:
                state: State = "cancelled" if self._is_cancelled() else "interrupted"
                self.record(self.status()._replace(state=state))
            except Exception as error:
                expected = isinstance(error, InputError | DivergedError)
                note = str(error) if expected else traceback.format_exc()
                self.record(self.status()._replace(state="failed", note=_joined(heard, [note])))
            else:
                folders.finish(self.folder)
                self.record(Status("done", 1.0, _joined(heard, notes)))

    def _train(self) -> list[str]:
        """Returns all that `train` would have printed."""
        from openclaw_jax.experiments.job_definition import recipe_of
        from openclaw_jax.experiments.job_watch import JobWatch
        from openclaw_jax.reporting.run_scores import score_runs
        from openclaw_jax.storage.run_folder import has_run, run_folders

        has_begun = has_run(run_folders(self.folder)[0])
        recipe = recipe_of(self._definition(), has_begun=has_begun)

        def report(progress: float, data_notes: Sequence[str]) -> None:
            self.record(Status("running", progress, "\n".join([*data_notes, *recipe.notes])))

        watch = JobWatch(len(recipe.runs), report, self._is_cancelled)
        goes_on = has_begun and recipe.departures(self.folder)
        runs = (recipe.finish if goes_on else recipe.train)(self.folder, [watch])
        notes = [*runs[0].env.unwrapped.data_notes, recipe.preset_note, *recipe.notes]
        stops = [
            f"Seed {x.seed} stopped at step {x.steps:,}: {x.stopped}." for x in runs if x.stopped
        ]
        return [*notes, *stops, score_runs(runs, recipe.episodes, folder=self.folder).table]


def _joined(heard: Sequence[warnings.WarningMessage], notes: Sequence[str]) -> str:
    lines = [*(f"warning: {warning.message}" for warning in heard), *notes]
    return "\n".join(dict.fromkeys(filter(None, lines)))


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
