"""Files that settings name: telling a path from other text, and noticing a change."""

import contextlib
import os
import zlib
from pathlib import Path, PurePath
from typing import Any


def looks_like_a_path(value: Any) -> bool:
    """Whether a value is a path, or one line of text with an ending or a folder in it.

    >>> [looks_like_a_path(x) for x in ("counts.csv", "data/shop", "random", 0.5)]
    [True, True, False, False]
    """
    if not isinstance(value, str) or "\n" in value:
        return isinstance(value, PurePath)
    return bool(os.path.splitext(value)[1] or os.path.dirname(value))


def file_checksum(path: str) -> int:
    """The CRC-32 of a file, or of the files in a folder. Hidden and missing ones count as empty."""
    crc, place = 0, Path(path)
    for file in sorted(place.glob("[!.]*")) if place.is_dir() else [place]:
        with contextlib.suppress(OSError):
            if file.is_file():
                with file.open("rb") as content:
                    while block := content.read(2**20):
                        crc = zlib.crc32(block, crc)
    return crc
