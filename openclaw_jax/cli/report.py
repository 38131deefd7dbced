"""`openclaw-jax report`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

import openclaw_jax as oc
from openclaw_jax.cli.common import parse, report
from openclaw_jax.cli.plot import labelled


@dataclasses.dataclass
class Arguments:
    """Write one HTML page: curves, final scores, the settings that differ, and convergence."""

    folders: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="RUN ...")]
    """Folders of runs or sweeps, finished or still going."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """By default, report.html in the first folder."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "report")
    runs, home = labelled(arguments.folders, "report")
    out = oc.report(runs, arguments.out or home / "report.html")
    report({"report": out}, f"Wrote {out}", as_json=arguments.json)
