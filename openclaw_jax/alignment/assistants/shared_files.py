"""Files that belong to the person, of which we change only a part."""

import os
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import read_bytes, replacing


def read_shared(path: Path) -> str:
    """The text, or "" if there is no file. Writing it back gives the very same bytes."""
    content = read_bytes(path, limit_mb=10) if path.exists() else b""
    if b"\0" in content:
        raise InputError(f"{path} is no text in UTF-8, so it was left as it is. Save it as that.")
    return content.decode(errors="surrogateescape")


def write_shared(path: Path, text: str) -> None:
    """Replace the file atomically. It keeps its permissions, and a link to it stays a link."""
    path = Path(os.path.realpath(path))
    with replacing(path, keep_mode=True) as draft:
        draft.write_bytes(text.encode(errors="surrogateescape"))
