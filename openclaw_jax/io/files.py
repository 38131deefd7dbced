"""Reading and writing users' files safely."""

import contextlib
import csv
import gzip
import io
import itertools
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.text import without_controls

PathLike = str | os.PathLike[str]
_FORMULA = re.compile(r"'*[=+@\t\r-]")
# A table holds too few words for chardet to choose among all encodings.
_USUAL_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1252 cp1251 cp932 gb18030"


def optional_path(path: PathLike | None) -> Path | None:
    """An argument such as `out` as a `Path`, if it was given."""
    return None if path is None else Path(path)


@contextlib.contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Turn a failed write into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a folder that you can write "
            "to, with room to spare."
        ) from error


@contextlib.contextmanager
def replacing(path: Path, *, keep_mode: bool = False) -> Iterator[Path]:
    """Yield a temporary file to write, which then replaces `path` atomically.

    A kill or a full disk leaves either the old or the new file whole. With `keep_mode`, the new
    one has the permissions of the old.
    """
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial") / path.name
    try:
        with naming_failures(path):
            draft.parent.mkdir(parents=True)
            draft.touch()
            mode = (path if keep_mode and path.exists() else draft).stat().st_mode
            draft.chmod(mode | 0o200)
            yield draft
            draft.chmod(mode)  # safetensors makes its files readable only by their owner
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write bytes through `replacing`, so that the file is never half written."""
    with replacing(path) as draft:
        draft.write_bytes(content)


def remove_drafts(folder: Path, name: str = "*") -> None:
    """Delete the temporary files that `replacing` left when its process was killed."""
    for draft in folder.glob(f".{name}.????????.partial"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def read_bytes(path: PathLike, *, limit_mb: int) -> bytes:
    """A file's content, unpacked if it is gzip."""
    try:
        with open(path, "rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            content = (gzip.GzipFile(fileobj=file) if zipped else file).read(limit_mb * 2**20 + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file. Fetch or pack it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    check_size(content, path, limit_mb)
    return content


def check_size(content: bytes, path: PathLike, limit_mb: int) -> None:
    """Refuse content beyond the limit."""
    if len(content) > limit_mb * 2**20:
        raise InputError(f"{path} is larger than the limit of {limit_mb} MB.")


def decode_text(
    content: bytes, path: PathLike, encoding: str | None = None, *, advice: str = ""
) -> str:
    """Text in the named encoding or one of the usual ones, with `\\n` line ends and no BOM.

    Args:
        path: What messages call the content.
        advice: How the user can name an encoding, where that is possible.
    """
    import chardet

    found = (
        encoding
        or chardet.detect(
            content,
            max_bytes=len(content) + 1,
            include_encodings=_USUAL_ENCODINGS.split(),
            no_match_encoding=None,
            compat_names=False,
        )["encoding"]
    )
    try:
        text = content.decode(found) if found else None
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try cp1250 or euc_kr.") from None
    except UnicodeError:
        text = None
    if text is None:
        expected = encoding or "a known encoding"
        raise InputError(f"{path} is not a text file in {expected}. Save it in UTF-8{advice}.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path} is not a text file: line {line} holds a NUL character. Remove that, or save "
            f"the file in UTF-8{advice}."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_version(version: int, newest: int, path: PathLike) -> None:
    """Refuse a stored file whose format is newer than this release knows."""
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this openclaw_jax reads up to version "
            f"{newest}. Upgrade to a newer openclaw_jax to open it."
        )


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as the content of a CSV file. Users' text goes through `spreadsheet_text` first."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell: without control characters, and quoted so that it is no formula."""
    text = without_controls(text)
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet_text(text: str) -> str:
    """A cell without the quote that `spreadsheet_text` put before it, or the `="…"` of exports."""
    if text[:2] == '="' and text.find('"', 2) == len(text) - 1:
        return text[2:-1]
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def safe_name(text: str) -> str:
    """Text as the name of one file or folder, which cannot lead anywhere else."""
    return re.sub(r"[^\w.=+-]", "_", text).strip(".")[:100] or "_"


def numbered(folder: Path) -> Iterator[Path]:
    """`folder`, `folder-2`, `folder-3`, ..."""
    yield folder
    stem = folder if folder.name else folder / "run"
    yield from (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
