"""`openclaw-jax plot`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import openclaw_jax as oc
from openclaw_jax.cli.arguments import File, Json, Option, Positional
from openclaw_jax.cli.common import report
from openclaw_jax.cli.parser import parse
from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import safe_name


@dataclasses.dataclass
class Arguments:
    """Draw the learning curves of runs or sweeps in one picture."""

    folders: Annotated[tuple[Path, ...], Positional("RUN ...")]
    """Folders that `train` wrote."""
    metric: Annotated[str | None, Option("NAME")] = None
    """The column of metrics.csv to draw. By default, the environment's score."""
    baselines: bool = False
    """Also draw the baselines that ship with the package, for the same environments."""
    x: Literal["steps", "seconds"] = "steps"
    """What the horizontal axis shows."""
    band: Literal["quartiles", "bootstrap"] = "quartiles"
    """quartiles draws the mean and the middle half of the seeds. bootstrap draws the
    interquartile mean and its 95% interval."""
    width: Annotated[float | str | None, Option("column | page | INCHES")] = None
    """Lay the picture out for print, at this width."""
    out: File = None
    """The picture to write (PNG, SVG, PDF or JPEG). By default, one in the first folder."""
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "plot")
    runs, home = labelled(arguments.folders, "plot")
    stem = (
        "comparison" if isinstance(runs, dict) else safe_name(arguments.metric or "learning_curve")
    )
    out = arguments.out or home / f"{stem}.png"
    if arguments.out is None:
        from openclaw_jax.storage.run_folder import check_files

        check_files(home, [out.name])  # which adopts the picture of a run that has no list
    view = {
        name: getattr(arguments, name) for name in ("metric", "baselines", "x", "band", "width")
    }
    oc.plot(runs, out, **view)
    report({"picture": out}, f"Wrote {out}", as_json=arguments.json)


def labelled(folders: Sequence[Path], command: str) -> tuple[Path | dict[str, Path], Path]:
    """The folders in the form that `oc.plot` takes, and the default folder for the output."""
    if not folders:
        raise InputError(
            f"Name a folder that `train` wrote, as in `openclaw-jax {command} runs/first`."
        )
    home = folders[0].parent if folders[0].is_file() else folders[0]
    distinct = len({folder.name for folder in folders}) == len(folders)
    by_label = {folder.name if distinct else str(folder): folder for folder in folders}
    return folders[0] if len(folders) == 1 else by_label, home
