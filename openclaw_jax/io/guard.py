"""The guard through which results are written: it replaces only what the library itself wrote.

Each folder has a hidden list of the files that were written there, with their sizes and checksums.
A file may be replaced if it is empty, or if it still is as that list says. An entry is added before
its file is written, so after a kill both the old and the new content count as ours.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike, naming_failures, replacing, write_atomically

FORMAT_VERSION, LIST = 1, ".openclaw-jax-files"
_Mark = tuple[int, int]  # a content's size and its CRC-32
_Listed = dict[str, list[_Mark]]  # what was written under each name, oldest first
_EMPTY: _Mark = 0, 0
_MOST_MARKS = 32  # for one file; beyond that, the list is written anew without the old ones


def check_replaceable(*paths: PathLike) -> None:
    """Refuse, before any work starts, to write where that would destroy something."""
    for path in map(Path, paths):
        _check(path, _listed(path.parent))


def _check(path: Path, listed: _Listed) -> None:
    check_writable(path.parent)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file, such as {_unused_file(path)}.")
    marks = listed.get(path.name, [])
    if os.path.lexists(path) and not _has_one_of(path, {_EMPTY, *marks}):
        origin = "has changed since" if set(marks) - {_EMPTY} else "exists, with no record that"
        raise InputError(
            f"{path} {origin} openclaw_jax wrote it, so it is not replaced. Move or delete it, "
            f"or write somewhere else, such as {_unused_file(path)}."
        )


def write_file(path: PathLike, content: bytes) -> None:
    """Write a file atomically, unless that would replace one that is not ours."""
    path, mark = Path(path), _mark(content)
    listed = _listed(path.parent)
    if not (_has_one_of(path, {mark}) and path.read_bytes() == content):
        _check(path, listed)
    with replacing(path) as draft:
        draft.write_bytes(content)
        _add(path.parent, listed, {path.name: mark})


def append_to_file(path: Path, content: bytes) -> None:
    """Add to the end of a file that `write_file` began."""
    listed = _listed(path.parent)
    size, crc = listed.get(path.name, [_EMPTY])[-1]
    with naming_failures(path), open(path, "ab", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        if end == size:  # if not, someone else has changed the file, and it is no longer ours
            mark = size + len(content), zlib.crc32(content, crc)
            _add(path.parent, listed, {path.name: mark})
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            file.truncate(end)
            raise


def remove_file(path: Path) -> None:
    """Delete a file if it is ours."""
    if _has_one_of(path, set(_listed(path.parent).get(path.name, []))):
        path.unlink()


def claim(folder: Path, names: Sequence[str], *, adopt: bool) -> None:
    """Check and `reserve` the files that some work will write. A refusal changes nothing."""
    if adopt:
        reserve(folder, names, adopt=True)
    check_replaceable(*(folder / name for name in names))
    reserve(folder, names, adopt=False)


def reserve(folder: Path, names: Iterable[str], *, adopt: bool | Callable[[Path], bool]) -> None:
    """Enter in a folder's list those of these files that it does not name yet.

    A file that someone puts in the place of one later is then never adopted.

    Args:
        adopt: Whether a file of such a name is the caller's own work, and so counts as ours; or a
            function that tells for each. A folder of our own has no list if it is from release
            0.2.0 or before, or if a copy left out hidden files.
    """
    listed = _listed(folder)
    paths = [folder / name for name in names if name not in listed]
    with naming_failures(folder):
        ours = (
            x for x in filter(os.path.isfile, paths) if (adopt(x) if callable(adopt) else adopt)
        )
        found = {x.name: _mark(x.read_bytes()) for x in ours}
        if paths:
            folder.mkdir(parents=True, exist_ok=True)
            _add(folder, listed, {path.name: found.get(path.name, _EMPTY) for path in paths})


def check_writable(folder: Path) -> None:
    """Refuse a folder that can be neither written to nor made."""
    nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.exists(p))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Name a folder, such as runs/first.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write in {nearest}. Choose a folder that you can write to.")


def _mark(content: bytes) -> _Mark:
    return len(content), zlib.crc32(content)


def _has_one_of(path: Path, marks: set[_Mark]) -> bool:
    """Whether a file has one of these contents. A file of another size is not even read."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size in {size for size, _ in marks}:
            return _mark(path.read_bytes()) in marks
    return False


def _unused_file(path: Path) -> Path:
    others = (path.absolute().with_stem(f"{path.stem}-{n}").name for n in range(2, 2**31))
    return next(path.parent / name for name in others if not os.path.lexists(path.parent / name))


def _listed(folder: Path) -> _Listed:
    """A folder's list. A damaged line is passed over."""
    found: _Listed = {}
    with contextlib.suppress(OSError):
        for line in (folder / LIST).read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                entry = json.loads(line)
                if entry["format_version"] == FORMAT_VERSION:
                    mark = int(entry["size"]), int(entry["crc32"])
                    found.setdefault(entry["name"], []).append(mark)
    return found


def _add(folder: Path, listed: _Listed, marks: dict[str, _Mark]) -> None:
    """Entries are appended, so that processes that write different files need no lock."""
    if any(len(listed.get(name, ())) >= _MOST_MARKS for name in marks):
        latest = _listed(folder)  # to which another process may have added
        kept = [(name, mark) for name, older in latest.items() for mark in older[-2:]]
        write_atomically(folder / LIST, _lines(kept))
    with open(folder / LIST, "ab") as file:
        file.write(_lines(marks.items()))


def _lines(marks: Iterable[tuple[str, _Mark]]) -> bytes:
    """Each line starts with its break, so that one that a full disk cut short spoils no other."""
    entries = (
        {"format_version": FORMAT_VERSION, "name": name, "size": size, "crc32": crc}
        for name, (size, crc) in marks
    )
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()
