"""Checks of the files that a command or a function is about to write."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse to replace someone else's file, or one of the inputs, even one that we wrote."""
    read = [path for path in inputs if path is not None]
    for output in map(Path, outputs):
        for path in read:
            with contextlib.suppress(OSError):  # one of them does not exist
                if os.path.samefile(output, path):
                    raise InputError(
                        f"{output} is an input of this work, so it is not replaced by a result. "
                        f"Write somewhere else, such as {output.parent / 'new' / output.name}."
                    )
        check_replaceable(output)
