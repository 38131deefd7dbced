"""`openclaw-jax jobs`."""

import dataclasses
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Folder, Json, Option, Positional
from openclaw_jax.cli.common import report
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.errors import JobsFailedError
from openclaw_jax.core.formatting import format_table, printable


@dataclasses.dataclass
class Status:
    """Show where each job stands."""

    file: Annotated[Path, Positional("FILE")]
    """A TOML file with a table [jobs.NAME] for each job."""
    out: Folder = None
    """The folder that holds each job's folder. By default, the file's name without its ending."""
    json: Json = False


@dataclasses.dataclass
class Run(Status):
    """Run or resume every job that is not done, and write one report."""

    names: Annotated[tuple[str, ...], Positional("NAME ...")] = ()
    """The jobs to run. By default, all."""
    index: int | None = None
    """Run only the job at this place in the file, counted from 0, as for a scheduler's array."""
    workers: int | None = None
    """How many local processes. By default, one for each GPU, or else each core."""
    scheduler: Annotated[str | None, Option("ADDRESS")] = None
    """Run on the workers of this Dask scheduler, which must see the same folder."""


@dataclasses.dataclass
class Cancel(Status):
    """Stop jobs, keeping their checkpoints; `jobs run` resumes them."""

    names: Annotated[tuple[str, ...], Positional("NAME ...")] = ()
    """The jobs to stop. By default, all."""


@dataclasses.dataclass
class Report(Status):
    """Write one HTML report of all jobs that have started."""


def run(argv: Sequence[str]) -> None:
    table: dict[str, Any] = {
        "run": (Run, _run),
        "status": (Status, _status),
        "cancel": (Cancel, _cancel),
        "report": (Report, _report),
    }
    dispatch("jobs", argv, table)


def _table(statuses: dict[str, Any]) -> str:
    """A row for each job, and then each one's note."""
    rows = [[name, x.state, f"{x.progress:.0%}"] for name, x in statuses.items()]
    notes = [
        f"{k}:\n{textwrap.indent(x.note.strip(), '  ')}" for k, x in statuses.items() if x.note
    ]
    return "\n\n".join([format_table([["job", "state", "progress"], *rows]), *notes])


def _status(arguments: Status) -> None:
    project = oc.Project(arguments.file, out=arguments.out)
    statuses, page = project.status(), project.written_report()
    result = {"jobs": {name: status._asdict() for name, status in statuses.items()}, "report": page}
    report(result, _table(statuses) + (f"\nSee {page}" if page else ""), as_json=arguments.json)


def _run(arguments: Run) -> None:
    project = oc.Project(arguments.file, out=arguments.out)
    statuses = project.run(
        *arguments.names,
        *([] if arguments.index is None else [arguments.index]),
        workers=arguments.workers,
        scheduler=arguments.scheduler,
        on_end=lambda name, status: print(f"{printable(name)}: {status.state}", file=sys.stderr),
    )
    if failed := [name for name, status in statuses.items() if status.state == "failed"]:
        print(_table(statuses), file=sys.stderr)
        raise JobsFailedError(f"{', '.join(failed)} failed.")
    _status(arguments)


def _cancel(arguments: Cancel) -> None:
    oc.Project(arguments.file, out=arguments.out).cancel(*arguments.names)
    _status(arguments)


def _report(arguments: Report) -> None:
    oc.Project(arguments.file, out=arguments.out).report()
    _status(arguments)
