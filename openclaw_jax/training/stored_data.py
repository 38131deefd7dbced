"""The data set in the folder of an offline run. It is written once, and read once for all seeds."""

import contextlib
import os
import weakref
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.data import files
from openclaw_jax.data.dataset import Dataset
from openclaw_jax.storage.run_folder import DATA

_in_memory: weakref.WeakValueDictionary[int, Dataset] = weakref.WeakValueDictionary()
_last_written: weakref.WeakKeyDictionary[Dataset, Path] = weakref.WeakKeyDictionary()


def write(data: Dataset, folder: Path, *, overwrite: bool) -> None:
    """Put the data into a run's folder: if it can be, as a link to the file of an earlier run."""
    path, earlier = folder / DATA, _last_written.get(data)
    if files.stored_checksum(path) == data.checksum:
        return
    if earlier is not None and files.stored_checksum(earlier) == data.checksum:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            os.link(earlier, path)
            return
    data.save(path, overwrite=overwrite)
    _last_written[data] = path.absolute()


def check_free(data: Dataset, folder: Path) -> None:
    """Refuse a folder in which the data's name is taken by another file."""
    if os.path.lexists(folder / DATA) and files.stored_checksum(folder / DATA) != data.checksum:
        raise InputError(
            f"{folder / DATA} holds other data, where this run would keep its own. Move it, or "
            "choose another folder."
        )


def read(folder: Path, checksum: int) -> Dataset | None:
    """The data with this checksum, if the folder holds it."""
    if files.stored_checksum(folder / DATA) != checksum:
        return None
    if (data := _in_memory.get(checksum)) is None:
        _in_memory[checksum] = data = Dataset.load(folder / DATA)
    return data
