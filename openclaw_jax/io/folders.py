"""One writer for each folder, and a record of what an unfinished folder is meant to hold.

A writer locks the folder with `hold(folder)`, then calls `begin(folder, plan, ...)`, which stores
a description of the work in `unfinished.json`. Deleting that file is the single step that marks
the folder as complete. While the file exists, a call with the same plan resumes the work.
"""

import contextlib
import contextvars
import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from openclaw_jax.core.errors import DivergedError, InputError
from openclaw_jax.core.renamed import with_present_names
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import naming_failures, numbered, remove_drafts, write_atomically
from openclaw_jax.io.guard import LIST, check_writable

FORMAT_VERSION, UNFINISHED, _LOCK = 1, "unfinished.json", ".lock"
IF_DAMAGED = "Delete it to use what the folder holds so far."
# `is_locked` takes the lock for a moment, so a writer waits this long before it gives up.
_LOCK_SECONDS = 0.5
Plan = dict[str, Any]  # JSON, with a "kind" such as "comparison"


@dataclasses.dataclass
class _Hold:
    reopen: bool = False  # the folder's contents, subfolders too, are this call's own work
    begun: bool = False
    failed: bool = False


_holds: contextvars.ContextVar[dict[Path, _Hold]] = contextvars.ContextVar("holds")


@contextlib.contextmanager
def hold(folder: Path, *, wait: bool = False, reopen: bool = False) -> Iterator[None]:
    """Lock a folder for writing. Holds may be nested, and the outermost one calls `finish`.

    Args:
        wait: Wait for another writer to finish, instead of raising an error.
        reopen: The caller knows that what the folder holds is its own earlier work.
    """
    holds, place = _holds.get({}), folder.resolve()
    if place in holds:
        holds[place].reopen |= reopen
        with _noting_failure(holds[place]):
            yield
        return
    check_writable(folder)
    for parent in place.parents:
        if parent in holds:
            reopen |= holds[parent].reopen
        elif is_locked(parent) and _is_part_of(parent, place):
            raise _in_use(parent)
    own = _Hold(reopen)
    with _locked(folder, wait):
        token = _holds.set(holds | {place: own})
        try:
            with _noting_failure(own):
                yield
        finally:
            _holds.reset(token)
            if own.begun and not (own.failed and contents(folder)):
                finish(folder)


@contextlib.contextmanager
def _noting_failure(own: _Hold) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # Work that has diverged is over, since the same call would only diverge again.
        own.failed |= own.begun and not isinstance(error, DivergedError)
        raise


def finish(folder: Path) -> None:
    """Mark a folder as complete. Leaving `hold` without an error does this too."""
    (folder / UNFINISHED).unlink(missing_ok=True)


def begin(folder: Path, plan: Plan, check_free: Callable[[], None] | None = None) -> bool:
    """Store the plan in a locked folder, and return whether to resume earlier work in it.

    `check_free` refuses a folder that is taken by other work. Without it, the caller has made
    sure that what the folder holds is its own.
    """
    own, same = _holds.get()[folder.resolve()], is_planned(folder, plan)
    if check_free is None:
        own.reopen = True
    elif not (same or own.reopen):
        check_free()
    if not same:
        check_no_other_work(folder, plan["kind"] if own.reopen else None)
    own.begun, own.reopen = True, same or own.reopen
    if not same:
        text = json.dumps({"format_version": FORMAT_VERSION, **plan})
        write_atomically(folder / UNFINISHED, text.encode())
    return own.reopen


def check_no_other_work(folder: Path, own_kind: str | None) -> None:
    """Refuse a folder that holds unfinished work, unless that is of the caller's own kind."""
    stored = unfinished_plan(folder)
    if stored is not None and stored["kind"] != own_kind and contents(folder):
        raise InputError(
            f"{folder} holds an unfinished {stored['kind']} of another call. Repeat that call to "
            f"finish it, or choose another folder, such as {unused_folder(folder)}."
        )


def unfinished_plan(folder: Path) -> Plan | None:
    """What a folder is meant to hold, or None if no work in it is unfinished."""
    path = folder / UNFINISHED
    if not os.path.exists(path):
        return None
    plan = read_versioned(path, FORMAT_VERSION, IF_DAMAGED, limit_mb=100)
    if not isinstance(plan.get("kind"), str):
        raise damaged(path, IF_DAMAGED)
    return with_present_names(plan)


def is_planned(folder: Path, plan: Plan) -> bool:
    """Whether a folder holds unfinished work of this plan."""
    return unfinished_plan(folder) == json.loads(json.dumps(plan))


def agrees(stored: Plan, part: Plan) -> bool:
    """Whether a stored plan has every entry of `part`."""
    return stored | json.loads(json.dumps(part)) == stored


def warn_if_unfinished(folder: Path) -> None:
    """Warn a reader if the work in a folder is unfinished."""
    if os.path.exists(folder / UNFINISHED) and folder.resolve() not in _holds.get({}):
        message = f"The work in {folder} is unfinished, so this shows only what is there so far."
        warnings.warn(message, stacklevel=3)


def contents(folder: Path) -> list[str]:
    """The names in a folder, apart from its lock, its plan and its list of files."""
    return [name for name in os.listdir(folder) if name not in (_LOCK, UNFINISHED, LIST)]


def check_not_in_use(folder: Path) -> None:
    """Refuse a folder that another writer holds."""
    if folder.resolve() not in _holds.get({}) and is_locked(folder):
        raise _in_use(folder)


def is_locked(folder: Path) -> bool:
    """Whether a running process holds the folder's lock. This needs no write permission."""
    if os.name == "nt":  # where a held lock file cannot be deleted
        with contextlib.suppress(PermissionError):
            (folder / _LOCK).unlink(missing_ok=True)
        return (folder / _LOCK).exists()
    import fcntl

    try:
        with open(folder / _LOCK, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def unused_folder(folder: Path) -> Path:
    """`folder` if it does not exist, else the first free one of `folder-2`, `folder-3`, ..."""
    return next(free for free in numbered(folder) if not free.exists())


def _is_part_of(parent: Path, folder: Path) -> bool:
    """Whether the unfinished work in `parent` writes to `folder` too."""
    plan = unfinished_plan(parent) or {}
    return folder.relative_to(parent).parts[0] in plan.get("parts", ())


def _in_use(folder: Path) -> InputError:
    return InputError(
        f"Another process is writing in {folder}. Wait for it, or choose another folder."
    )


@contextlib.contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    """Take the lock. Afterwards, remove its file and any folder that was made just for it."""
    import filelock

    made = [path for path in (folder, *folder.parents) if not path.exists()]
    after_kill, lock = (folder / _LOCK).exists(), filelock.FileLock(folder / _LOCK)
    with naming_failures(folder):
        try:
            lock.acquire(timeout=-1 if wait else _LOCK_SECONDS)
        except filelock.Timeout:
            raise _in_use(folder) from None
    try:
        if after_kill:
            remove_drafts(folder)
        yield
    finally:
        with contextlib.suppress(OSError):
            if not contents(folder):
                (folder / LIST).unlink(missing_ok=True)
            (folder / _LOCK).unlink()  # safe: filelock rejects a lock on a deleted file
        lock.release()
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()
