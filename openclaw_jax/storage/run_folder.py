"""The files in the folder of a run or a sweep. docs/formats.md describes the format.

One safetensors file holds everything, with a JSON manifest in its header, so that a save is a
single atomic rename. `run.json` and `metrics.csv` are copies for people to read.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.renamed import with_present_names
from openclaw_jax.io import guard
from openclaw_jax.io.documents import parse_json
from openclaw_jax.io.files import PathLike, check_version, read_bytes, remove_drafts
from openclaw_jax.io.folders import unused_folder
from openclaw_jax.storage import tensor_file, upgrade
from openclaw_jax.storage.history import History
from openclaw_jax.storage.manifest import Tensors
from openclaw_jax.storage.unwritten_rows import padded

FORMAT_VERSION = 2
CHECKPOINT, SUMMARY, METRICS = "checkpoint.safetensors", "run.json", "metrics.csv"
COPIES = SUMMARY, METRICS  # which every save writes anew
BEST, PICTURE = "best", "learning_curve.png"
DATA, KEPT = "data.safetensors", "checkpoints"
JSON_LOG, CSV_LOG = "log.jsonl", "log.csv"
_LOG_BEGINNINGS = {JSON_LOG: b'{"steps":', CSV_LOG: b"steps,"}


def write(folder: Path, record: dict[str, Any], tensors: Tensors, metrics: str) -> None:
    """Store a run's manifest, its tensors, and its metrics as CSV."""
    text = json.dumps(record, indent=2)
    for name in (CHECKPOINT, SUMMARY, METRICS):
        remove_drafts(folder, name)
    _reserve(folder)
    tensor_file.write(folder / CHECKPOINT, text, tensors, FORMAT_VERSION)
    guard.write_file(folder / SUMMARY, f"{text}\n".encode())
    guard.write_file(folder / METRICS, metrics.encode())


def remove(folder: Path) -> None:
    """Delete what `write` wrote."""
    _reserve(folder)
    for name in COPIES:
        guard.remove_file(folder / name)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def check_files(folder: Path, names: Iterable[str]) -> None:
    """Refuse the folder of a run or a sweep if one of these files in it is someone else's."""
    if _holds_runs(folder):
        _reserve(folder)
    guard.check_replaceable(*(folder / name for name in names))


def _reserve(folder: Path) -> None:
    """Enter a run's files in the folder's list. Those beside a stored run are taken to be its own.

    Not every run has logs, so a log must also begin as ours do.
    """

    def is_ours(path: Path) -> bool:
        return _holds_runs(folder) and _begins(path, _LOG_BEGINNINGS.get(path.name, b""))

    guard.reserve(folder, (*COPIES, PICTURE, *_LOG_BEGINNINGS), adopt=is_ours)


def _holds_runs(folder: Path) -> bool:
    """Whether a run or a sweep is stored here, and not just a file of a checkpoint's name."""
    with contextlib.suppress(InputError):
        return bool(read_manifest(folder if has_run(folder) else run_folders(folder)[0]))
    return False


def _begins(path: Path, beginning: bytes) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(len(beginning)) == beginning
    return False


def has_run(folder: Path) -> bool:
    """Whether a run has been saved in this very folder."""
    return os.path.exists(folder / CHECKPOINT)


def read_manifest(folder: PathLike) -> dict[str, Any]:
    """A run's manifest alone, which is quick. Its checksum is not verified."""
    return _read(folder, header_only=True)[0]


def open_folder(folder: PathLike) -> tuple[dict[str, Any], Tensors]:
    """A run's manifest and tensors, as the present version of the format has them."""
    record, tensors = _read(folder, header_only=False)
    if record["format_version"] == 1:
        upgrade.from_version_1(record, tensors)
    for name, length in record.get("lengths", {}).items():
        tensors[name] = padded(tensors[name], length)
    return record, tensors


def read_history(folder: PathLike) -> tuple[dict[str, Any], History]:
    """A run's manifest and metrics, which need neither its agent nor its environment."""
    record, tensors = _read(folder, header_only=False)
    return record, history_of(record, tensors)


def history_of(record: dict[str, Any], tensors: Tensors) -> History:
    """The metrics in a checkpoint."""
    stored = record["history"]
    names = tuple(stored["names"])
    return History(stored["stride"], stored["iterations"], names, tensors["history"])


def seed_folders(folder: PathLike) -> list[Path]:
    """The runs of a sweep's folder, by their place in its grid and by seed."""
    patterns = f"seed-*/{CHECKPOINT}", f"*=*/seed-*/{CHECKPOINT}"
    found = [p.parent for pattern in patterns for p in Path(folder).glob(pattern)]
    found = [p for p in found if re.fullmatch(r"seed-\d+", p.name)]
    return sorted(found, key=lambda p: (p.parent, int(p.name[5:])))


def run_folders(folder: PathLike) -> list[Path]:
    """The runs that a path stands for: those of a sweep, else the path itself."""
    return seed_folders(folder) or [Path(folder)]


def check_free(folder: PathLike, run_id: str | None = None, steps: int = 0) -> None:
    """Refuse a folder in which saving a run at this step, or a new run, would destroy something."""
    guard.check_writable(folder := Path(folder))
    if run_id is not None and has_run(folder):
        record = read_manifest(folder)
        if record["run_id"] == run_id:
            if record["steps"] <= steps:
                return
            raise InputError(
                f"{folder} holds this run at step {record['steps']:,}, further on than "
                f"{steps:,}. Choose another folder, such as {unused_folder(folder)}."
            )
    if has_run(folder) or seed_folders(folder):
        raise InputError(
            f"{folder} already holds another run. Resume that one, or choose another folder, "
            f"such as {unused_folder(folder)}."
        )
    if taken := [name for name in (SUMMARY, METRICS, PICTURE, BEST) if (folder / name).exists()]:
        raise InputError(
            f"{folder} holds a {taken[0]} that a run would overwrite. Choose another folder, "
            f"such as {unused_folder(folder)}."
        )


def _read(folder: PathLike, *, header_only: bool) -> tuple[dict[str, Any], Tensors]:
    path = Path(folder)
    if path.name != CHECKPOINT:
        path /= CHECKPOINT
    if not os.path.isfile(path):
        seeds = seed_folders(folder)
        advice = (
            f"It holds a sweep; name one seed, such as {seeds[0]}."
            if seeds
            else "Name a folder that training wrote."
        )
        lack = f"no {CHECKPOINT} in it" if os.path.exists(folder) else "no such folder"
        raise InputError(f"{folder} holds no run: there is {lack}. {advice}")
    summary = path.with_name(SUMMARY)
    check_version(_version_in_summary(summary), FORMAT_VERSION, summary)
    record, tensors = tensor_file.read(path, FORMAT_VERSION, header_only=header_only)
    if not isinstance(record, dict) or not {"run_id", "steps", "history"} <= record.keys():
        raise InputError(
            f"{path} holds no run. If it is a policy file, give it another name, such as "
            "policy.safetensors, and open it with load_policy."
        )
    return with_present_names(record), tensors


def _version_in_summary(path: Path) -> int:
    with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError):
        return int(parse_json(read_bytes(path, limit_mb=10), path, "")["format_version"])
    return FORMAT_VERSION  # it is only a copy; the checkpoint decides
