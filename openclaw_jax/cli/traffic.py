"""`openclaw-jax traffic`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.arguments import File, Folder, Option, Positional, RunFolder, flag
from openclaw_jax.cli.common import mention_best, on_device, output_folder, print_data_notes, report
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.counts.fields import CountFields

# A flag for each option for counts, with its help.
CountFlags: Any = dataclasses.make_dataclass(
    "CountFlags",
    [
        (
            field.name,
            Annotated[field.type, Option(help=field.metadata["doc"])],
            field.default,
        )
        for field in dataclasses.fields(CountFields)
    ],
    kw_only=True,
)


@dataclasses.dataclass
class Example:
    """Write a corridor file and simulated counts for it, to start from."""

    out: Annotated[Path, Positional("FOLDER")]
    """The folder for road.toml and counts.csv."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Calibrate(CountFlags):
    """Fit a corridor's model to measured flows and speeds, and give its error on days left out."""

    road: Annotated[str, Positional("CORRIDOR")]
    """A corridor file whose origin, ramps and detectors name their stations."""
    counts: Annotated[Path, Positional("COUNTS")]
    """A file with those stations' counts and speeds."""
    out: File = None
    """The fitted corridor file, with its picture beside it. By default, CORRIDOR-fitted.toml."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass(kw_only=True)
class _Days(CountFlags):
    demand: Annotated[str | None, Option("random | nominal | FILE")] = None
    """The days, such as a file of counts. By default, those of the run."""
    days: int | None = None
    """How many days. By default, all recorded ones, or 1,000 (a corridor: 200; SUMO: 20)."""
    seed: int = 0
    """Decides the random days."""
    json: bool = False
    """Print one JSON object."""

    def check(self) -> None:
        """Refuse options for counts without a file of counts."""
        options = _count_options(self)
        if options and (self.demand or "random").lower() in ("random", "nominal"):
            raise InputError(
                f"{flag(next(iter(options)))} applies to a file of counts. Add --demand FILE."
            )


@dataclasses.dataclass
class Evaluate(_Days):
    """Print the time spent under a run and the baselines, on the same days; draw one day."""

    folder: RunFolder
    """A run or a sweep that was trained on Traffic-v0 or Corridor-v0."""
    out: Annotated[Path | None, Option("PATH")] = None
    """Traffic-v0's picture, or the folder for a corridor's report. By default, in RUN."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""


@dataclasses.dataclass
class Sumo(_Days):
    """Build a corridor and its demand in SUMO, and compare controllers there in closed loop."""

    source: Annotated[Path, Positional("RUN | CORRIDOR")]
    """A run or a sweep that was trained on Corridor-v0; or a corridor file, for the baselines."""
    controllers: tuple[Literal["no_control", "feedback", "agent"], ...] = ()
    """Which to run; by default, all. The first is what the others are compared with."""
    drivers: Literal["idm", "krauss"] = "idm"
    """idm has a capacity drop at merges. krauss is SUMO's own default."""
    out: Folder = None
    """For the report, the readings and SUMO's files. By default, a new folder in runs/."""


def run(argv: Sequence[str]) -> None:
    commands: Any = {
        "example": (Example, _example),
        "calibrate": (Calibrate, _calibrate),
        "evaluate": (Evaluate, _evaluate),
        "sumo": (Sumo, _sumo),
    }
    dispatch("traffic", argv, commands)


def _example(arguments: Example) -> None:
    road, counts = traffic.write_example(arguments.out)
    text = f"Wrote {road}, and {counts} with simulated counts from 06:00 to 08:00."
    report({"corridor": road, "counts": counts}, text, as_json=arguments.json)


def _count_options(arguments: Any) -> dict[str, Any]:
    """The options for counts that differ from their defaults."""
    defaults = {field.name: field.default for field in dataclasses.fields(CountFields)}
    return {k: getattr(arguments, k) for k, x in defaults.items() if getattr(arguments, k) != x}


def _calibrate(arguments: Calibrate) -> None:
    road = Path(arguments.road)
    out = arguments.out or road.with_name(f"{road.stem}-fitted.toml")
    if out.suffix.lower() != ".toml" or out.resolve() == road.resolve():
        raise InputError(f"--out must be a .toml file other than {road}. Try --out fitted.toml.")
    with on_device("auto"):
        fit = traffic.calibrate(arguments.road, arguments.counts, **_count_options(arguments))
    fit.save(out)
    fit.plot(picture := out.with_suffix(".png"))
    errors = {name: {"flow": flow, "speed": speed} for name, (flow, speed) in fit.errors.items()}
    result = {"corridor": out, "picture": picture, "model": fit.model, "errors": errors}
    text = f"{fit}\n\nWrote {out}; see {picture}"
    report(result | {"notes": fit.notes}, text, as_json=arguments.json)


def _load(folder: Path) -> list["oc.Run"]:
    from openclaw_jax.storage.run_folder import run_folders

    folders = run_folders(folder)
    if len({one.parent for one in folders}) > 1:
        raise InputError(
            f"{folder} holds a grid of settings. Name one, such as {folders[0].parent}."
        )
    mention_best(folders[0])
    return [oc.load(one) for one in folders]


def _with_demand(make: Callable[..., Any], arguments: _Days) -> Any:
    """Make an environment with the days that are asked for, and print what was read of them."""
    options = _count_options(arguments)
    env = make() if arguments.demand is None else make(demand=arguments.demand, **options)
    print_data_notes(env, as_json=arguments.json)
    return env


def _evaluate(arguments: Evaluate) -> None:
    arguments.check()
    with on_device(arguments.device):
        runs = _load(arguments.folder)
        is_corridor = isinstance(runs[0].env, traffic.Corridor)
        (_evaluate_corridor if is_corridor else _evaluate_traffic)(arguments, runs)


def _evaluate_traffic(arguments: Evaluate, runs: Sequence["oc.Run"]) -> None:
    from openclaw_jax.reporting.style import check_picture_path
    from openclaw_jax.traffic.control.checks import check_traffic
    from openclaw_jax.traffic.control.traffic_report import compare_runs

    check_traffic(runs[0].env)
    env = _with_demand(runs[0].env.replace, arguments)
    picture = arguments.out or arguments.folder / "density.png"
    check_picture_path(picture)
    found = compare_runs(runs, env, arguments.days, seed=arguments.seed)
    found.plot(picture)
    result = {"folder": arguments.folder, **found.summary(), "notes": env.data_notes}
    report(result | {"picture": picture}, f"{found}\nSee {picture}", as_json=arguments.json)


def _evaluate_corridor(arguments: Evaluate, runs: Sequence["oc.Run"]) -> None:
    from openclaw_jax.traffic.control.controllers import corridor_controllers

    trained: Any = runs[0].env
    env = _with_demand(trained.replace, arguments)
    policies = corridor_controllers(trained, runs)
    found = traffic.compare(policies, env, arguments.days, seed=arguments.seed)
    _report(found, env, arguments.out or arguments.folder / "report", arguments.json)


def _sumo(arguments: Sumo) -> None:
    from openclaw_jax.core.extras import require
    from openclaw_jax.traffic.control.controllers import corridor_controllers

    arguments.check()
    require("libsumo", "sumo")
    with on_device("cpu"):
        runs = _load(arguments.source) if arguments.source.is_dir() else []
        if runs and not isinstance(runs[0].env, traffic.Corridor):
            raise InputError(f"SUMO needs a run on Corridor-v0, and {arguments.source} is none.")
        if "agent" in arguments.controllers and not runs:
            raise InputError(
                f"{arguments.source} is no run, so it has no agent. Name a run's folder."
            )
        if runs:
            trained: Any = runs[0].env
            env = _with_demand(trained.replace, arguments)
        else:
            make = functools.partial(traffic.Corridor, road=arguments.source)
            trained = env = _with_demand(make, arguments)
        policies = corridor_controllers(trained, runs, arguments.controllers)
        with output_folder(arguments.out, f"sumo-{arguments.source.stem}") as folder:
            found = traffic.compare(
                policies,
                env,
                arguments.days,
                seed=arguments.seed,
                simulator="sumo",
                drivers=arguments.drivers,
                sumo_folder=folder / "sumo",
                progress=True,
            )
            _report(found, env, folder, arguments.json)


def _report(found: Any, env: Any, folder: Path, as_json: bool) -> None:
    found.save(folder)
    result = {"folder": folder, **found.summary(), "notes": env.data_notes}
    report(result, f"{found}\nSee days.csv and report.png in {folder}", as_json=as_json)
