"""A corridor and its counts, to start from."""

from pathlib import Path

from openclaw_jax.core.errors import InputError
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file
from openclaw_jax.traffic.model.layout_file import EXAMPLE


def write_example(folder: PathLike) -> tuple[Path, Path]:
    """Write road.toml and counts.csv to a folder, and give their paths.

    The road is invented. The counts are simulated: SUMO's detectors on nine mornings of that road,
    from 06:00 to 08:00. A file of the user's own is never overwritten.
    """
    road, counts = Path(folder, "road.toml"), Path(folder, "counts.csv")
    contents = {path: EXAMPLE.with_name(path.name).read_bytes() for path in (road, counts)}
    for path, content in contents.items():
        if path.exists() and not (path.is_file() and path.read_bytes() in (content, b"")):
            raise InputError(f"{path} exists already. Choose another folder.")
    with folders.hold(Path(folder)):
        for path, content in contents.items():
            write_file(path, content)
    return road, counts
