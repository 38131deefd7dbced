"""`openclaw-jax plot`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

import openclaw_jax as oc
from openclaw_jax.cli.common import parse, report
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.files import safe_name


@dataclasses.dataclass
class Arguments:
    """Draw the learning curves of runs or sweeps in one picture."""

    folders: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="RUN ...")]
    """Folders that `train` wrote."""
    metric: str | None = None
    """A column of metrics.csv. By default, the environment's score."""
    out: Path | None = None
    """The picture to write (PNG, SVG, PDF or JPEG). By default, one in the first folder."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "plot")
    folders, metric = arguments.folders, arguments.metric
    if not folders:
        raise InputError("Name a folder that `train` wrote, as in `openclaw-jax plot runs/first`.")
    if len(folders) == 1:
        runs: Path | dict[str, Path] = folders[0]
        stem = safe_name(metric or "learning_curve")
    else:
        distinct = len({folder.name for folder in folders}) == len(folders)
        runs, stem = (
            {folder.name if distinct else str(folder): folder for folder in folders},
            "comparison",
        )
    home = folders[0].parent if folders[0].is_file() else folders[0]
    out = arguments.out or home / f"{stem}.png"
    oc.plot(runs, out, metric=metric)
    report({"picture": out}, f"Wrote {out}", as_json=arguments.json)
