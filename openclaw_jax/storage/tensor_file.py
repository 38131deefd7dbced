"""A safetensors file with a version, a JSON manifest and a checksum in its header."""

import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.documents import parse_json
from openclaw_jax.io.files import check_version, replacing
from openclaw_jax.storage.manifest import Tensors


def to_bytes(text: str, tensors: Tensors, version: int) -> bytes:
    """The file's content, for a manifest's text."""
    return safetensors.numpy.save(*_with_header(text, tensors, version))


def write(path: Path, text: str, tensors: Tensors, version: int) -> None:
    """Replace a file with `to_bytes`, without a copy of the tensors in memory."""
    tensors, header = _with_header(text, tensors, version)
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(tensors, draft, header)
        except safetensors.SafetensorError as error:
            raise OSError(str(error).rpartition(": ")[2]) from error


def _with_header(text: str, tensors: Tensors, version: int) -> tuple[Tensors, dict[str, str]]:
    tensors = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    crc = _checksum(text, tensors)
    return tensors, {"format_version": str(version), "manifest": text, "crc32": crc}


def read(path: Path, newest: int, *, header_only: bool = False) -> tuple[dict[str, Any], Tensors]:
    """The manifest and the tensors."""
    damaged = (
        f"{path} is truncated or damaged, or openclaw_jax did not write it. Restore it from a "
        "copy, or train again."
    )
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            header = file.metadata() or {}
            check_version(int(header["format_version"]), newest, path)
            names = [] if header_only else file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if not header_only and header["crc32"] != _checksum(header["manifest"], tensors):
            raise InputError(damaged)
        return parse_json(header["manifest"], path, "Restore it from a copy."), tensors
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(damaged) from error


def kind_of(path: Path) -> str | None:
    """The `kind` that a file's manifest names, whatever the version of its format."""
    return read(path, sys.maxsize, header_only=True)[0].get("kind")


def _checksum(text: str, tensors: Tensors) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(
            tensors[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), crc)
        )
    return f"{crc:08x}"
