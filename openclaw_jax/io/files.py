"""Reading and writing users' files safely."""

import codecs
import contextlib
import gzip
import itertools
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from openclaw_jax.core.errors import InputError

PathLike = str | os.PathLike[str]
_LOCK = ".lock"
_FORMULA = re.compile(r"'*[=+@\t\r-]")


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file so that a kill or a full disk leaves either the old or the new one whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that you can write to."
        ) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextlib.contextmanager
def exclusive(folder: Path, refusal: str | None = None) -> Iterator[None]:
    """Have a folder to this process alone, until the block or the process ends.

    If another has it, raise `refusal`; without one, wait.
    """
    import filelock

    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=1 if refusal else -1)
    except filelock.Timeout:
        raise InputError(f"{refusal} Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def is_held(folder: Path) -> bool:
    """Whether a living process is inside `exclusive(folder)`."""
    import filelock

    if not (folder / _LOCK).exists():
        return False
    try:
        with filelock.FileLock(folder / _LOCK, timeout=0):
            return False
    except filelock.Timeout:
        return True


def read_text(path: PathLike, *, limit_mb: int) -> str:
    """A text file as people save it, gzip or not, with `\\n` line ends and no BOM."""
    try:
        with open(path, "rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            content = (gzip.GzipFile(fileobj=file) if zipped else file).read(limit_mb * 2**20 + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file. Fetch or pack it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return decode_text(content, path, limit_mb=limit_mb)


def decode_text(content: bytes, path: PathLike, *, limit_mb: int) -> str:
    """`read_text` for bytes, which messages call `path`."""
    if len(content) > limit_mb * 2**20:
        raise InputError(f"{path} is larger than the limit of {limit_mb} MB.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            lines = content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
            text = "".join(map(_decode_line, lines))
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as plain text in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_line(line: bytes) -> str:
    """Line by line, because files that were joined or edited mix their encodings."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")


def check_version(version: int, newest: int, path: PathLike) -> None:
    """Refuse a stored file whose format is newer than this release knows."""
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this openclaw_jax reads up to version "
            f"{newest}. Upgrade to a newer openclaw_jax to open it."
        )


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, quoted so that no spreadsheet runs it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet_text(text: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def safe_name(text: str) -> str:
    """Text as the name of one file or folder, which cannot lead anywhere else."""
    return re.sub(r"[^\w.=+-]", "_", text).strip(".")[:100] or "_"


def numbered(folder: Path) -> Iterator[Path]:
    """`folder`, `folder-2`, `folder-3`, ..."""
    yield folder
    stem = folder if folder.name else folder / "run"
    yield from (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
