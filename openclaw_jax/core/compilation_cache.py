"""Healing JAX's cache of compiled programs.

JAX writes an entry in place, and never replaces one. So an entry that a kill or a full disk has
cut short would make every later run warn, and compile that program again.
"""

import contextlib
import importlib
import os
import re
from pathlib import Path

_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")
_CHECKED = ".checked"  # entries that are older than this file have been checked
_SLACK_SECONDS = 2  # the coarsest clock of a file system
# The modules with which JAX may compress an entry, by the first byte of what they write.
_COMPRESSORS = {b"\x28": ("compression.zstd", "zstandard"), b"\x78": ("zlib",)}


def remove_damaged_entries(folder: Path) -> None:
    """Delete the damaged ones among the entries that were written since the last call."""
    with contextlib.suppress(OSError):  # such as a folder that is absent, remote or read-only
        marker = folder / _CHECKED
        since = marker.stat().st_mtime - _SLACK_SECONDS if marker.exists() else 0
        marker.touch()
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                is_new = _ENTRY.fullmatch(entry.name) and entry.stat().st_mtime >= since
                if is_new and _is_damaged(Path(entry).read_bytes()):
                    os.unlink(entry)


def _is_damaged(content: bytes) -> bool:
    for name in _COMPRESSORS.get(content[:1], ()):
        try:
            importlib.import_module(name).decompress(content)
        except ImportError:
            continue
        except Exception:  # each module has an error of its own
            return True
        return False
    return content[:1] not in _COMPRESSORS  # else it belongs to a Python that has the module
