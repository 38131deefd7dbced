"""The files of data sets. docs/formats.md describes our own."""

import contextlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.extras import require
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.spec import Spec
from openclaw_jax.io.guard import check_writable
from openclaw_jax.storage import tensor_file
from openclaw_jax.storage.stored_spaces import describe_spec, rebuild_spec

FORMAT_VERSION, ENDING = 1, ".safetensors"
# Each column, and the other names under which a file may hold it: D4RL's and Minari's.
COLUMNS = {
    "obs": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_obs": ("next_observations",),
    "terminated": ("terminals", "terminations"),
    "truncated": ("timeouts", "truncations"),
    "action_mask": (),
    "next_action_mask": (),
}


def write(path: Path, spec: Spec, rows: Transition, checksum: int, *, overwrite: bool) -> None:
    """Store a data set, unless the file holds it already."""
    if path.suffix.lower() != ENDING:
        raise InputError(f"{path} must end in {ENDING}. Try {path.with_suffix(ENDING).name}.")
    check_writable(path.parent)
    if (held := stored_checksum(path)) == checksum and not overwrite:
        return
    if os.path.lexists(path) and (held is None or not overwrite):
        advice = "" if held is None else ", or pass overwrite=True"
        raise InputError(f"{path} holds other data, and is not replaced. Name a new file{advice}.")
    if (described := describe_spec(spec)) is None:
        raise InputError("Only spaces in plain dicts, tuples and lists can be stored.")
    record = {"format_version": FORMAT_VERSION, "kind": "dataset", "spec": described}
    text = json.dumps(record | {"checksum": checksum})
    tensor_file.write(path, text, named_leaves(rows), FORMAT_VERSION)


def stored_checksum(path: Path) -> int | None:
    """The checksum of the data set in a file, or None if it holds none."""
    with contextlib.suppress(InputError):
        record, _ = tensor_file.read(path, FORMAT_VERSION, header_only=True)
        return record["checksum"] if record.get("kind") == "dataset" else None
    return None


def read(path: Path) -> tuple[Spec, dict[str, Any]]:
    """The spaces and the columns in a file that `write` wrote."""
    if tensor_file.kind_of(path) != "dataset":
        raise InputError(f"{path} holds no data set. Name a file that Dataset.save wrote.")
    record, tensors = tensor_file.read(path, FORMAT_VERSION)
    spec = rebuild_spec(record["spec"])
    seen, mask = spec.observation_space, 0 if spec.masked else None
    layout: Any = seen, mask, spec.action_space, 0, seen, mask, 0, 0, ()
    rows = Transition(*layout)
    return spec, vars(structure_of(rows).unflatten(tensors[name] for name in named_leaves(rows)))


def read_foreign(path: Path, *, has_spaces: bool) -> dict[str, Any]:
    """The columns in a .npz or an HDF5 file."""
    if path.suffix.lower() not in (".npz", ".hdf5", ".h5"):
        raise InputError(
            f"{path} must end in {ENDING}, .npz, .hdf5 or .h5. Read any other file yourself, and "
            "give its arrays to Dataset.from_arrays."
        )
    if not has_spaces:
        raise InputError(f"{path} does not say what its spaces are. Try Dataset.load(path, env).")
    columns = {}
    with _opened(path) as arrays:
        for column, others in COLUMNS.items():
            if name := next((x for x in (column, *others) if x in arrays), None):
                columns[column] = _contents(arrays[name])
            elif others and column != "next_obs":
                advice = ", with truncated=False if no episode was cut off"
                advice = advice if column == "truncated" else ""
                raise InputError(
                    f"{path} has no array called {' or '.join((column, *others))}; it has "
                    f"{', '.join(arrays) or 'none'}. Give them to Dataset.from_arrays{advice}."
                )
    return columns if "next_obs" in columns else _with_next_obs(columns, path)


def _with_next_obs(columns: dict[str, Any], path: Path) -> dict[str, Any]:
    """Take each next observation from the following row, as D4RL's older files need.

    Where an episode was cut off, none follows. That row is dropped, and the one before it counts as
    truncated.
    """
    if len({np.shape(x)[:1] for x in jax.tree.leaves(columns)}) > 1 or not columns["reward"].ndim:
        raise InputError(
            f"{path} has no next_obs, and its arrays have different numbers of rows. Give them to "
            "Dataset.from_arrays, with an obs and a next_obs for each reward."
        )
    terminated, truncated = (np.ravel(columns[name]) != 0 for name in ("terminated", "truncated"))
    truncated[-1:] = True
    is_lost = truncated & ~terminated
    [kept] = np.nonzero(~is_lost)
    following = kept + ~terminated[kept]  # nothing reads the observation after a termination
    rows = jax.tree.map(lambda x: x[kept], columns) | {"truncated": is_lost[following]}
    for name in ("obs", "action_mask"):
        rows[f"next_{name}"] = jax.tree.map(lambda x: x[following], columns.get(name))
    if is_lost.any():
        warnings.warn(
            f"{path} has no next observations, so each is taken from the following row. The last "
            f"rows of {is_lost.sum():,} episodes that were cut off have none, and are left out.",
            stacklevel=4,
        )
    return rows


def _contents(entry: Any) -> Any:
    """An array; or for a group in an HDF5 file, a dict of them."""
    if isinstance(entry, Mapping):
        return {name: _contents(part) for name, part in entry.items()}
    return np.asarray(entry)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with open(path, "rb") as file:
            if path.suffix.lower() == ".npz":
                yield np.lib.npyio.NpzFile(file)
            else:
                with require("h5py", "minari").File(file, "r") as arrays:
                    yield arrays
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. It must hold plain arrays.") from error
