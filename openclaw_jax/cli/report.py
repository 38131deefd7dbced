"""`openclaw-jax report`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import openclaw_jax as oc
from openclaw_jax.cli.arguments import File, Json, Positional
from openclaw_jax.cli.common import report
from openclaw_jax.cli.parser import parse
from openclaw_jax.cli.plot import labelled


@dataclasses.dataclass
class Arguments:
    """Write one HTML page: curves, final scores, the settings that differ, and convergence."""

    folders: Annotated[tuple[Path, ...], Positional("RUN ...")]
    """Folders of runs or sweeps, finished or still going."""
    out: File = None
    """The page to write. By default, report.html in the first folder."""
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "report")
    runs, home = labelled(arguments.folders, "report")
    out = oc.report(runs, arguments.out or home / "report.html")
    report({"report": out}, f"Wrote {out}", as_json=arguments.json)
