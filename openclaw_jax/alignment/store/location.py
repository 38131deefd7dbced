"""Where a profile lies."""

import re
import sys
from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike


def profile_folder(home: PathLike | None, name: str) -> Path:
    """The folder of a profile. By default, its home is in the user's data folder."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(
            f"profile must be up to 64 letters, digits, dots and dashes, got {name!r}. "
            "Try profile='my-project'."
        )
    if home is None:
        import platformdirs

        home = platformdirs.user_data_path("openclaw-jax") / "alignment"
    return Path(home).expanduser().absolute() / name


def engine_command(folder: Path, command: str) -> list[str]:
    """The command line by which an assistant calls the engine of the profile in a folder.

    All paths are absolute, since an assistant has another PATH, and may drop XDG_DATA_HOME.
    """
    place = ["--home", str(folder.parent), "--profile", folder.name]
    # -P keeps the folder that the assistant works in off Python's import path.
    return [sys.executable, "-P", "-m", "openclaw_jax", "align", command, *place]
