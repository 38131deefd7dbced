"""`openclaw-jax traffic`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.arguments import Device, File, Folder, Json, Option, Positional, flag
from openclaw_jax.cli.common import on_device, open_run, output_folder, print_data_notes, report
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import printable, to_json
from openclaw_jax.traffic.counts.fields import CountFields

ControllerName = Literal["no_control", "feedback", "alinea", "alinea_feedback", "agent"]


def _help(field: dataclasses.Field[Any]) -> str:
    usual = f" By default, {field.default}." if isinstance(field.default, str) else ""
    return field.metadata["doc"] + usual


# A flag for each option for counts, with its help. None stands for one that is not given, which a
# corridor file's [counts] may then decide.
CountFlags: Any = dataclasses.make_dataclass(
    "CountFlags",
    [
        (
            field.name,
            Annotated[field.type | None, Option(help=_help(field))],  # type: ignore[operator]
            None,
        )
        for field in dataclasses.fields(CountFields)
    ],
    kw_only=True,
)
_REFITTED = "refitted.toml", "refitted.png"


@dataclasses.dataclass
class Example:
    """Write a corridor file and simulated counts for it, to start from."""

    out: Annotated[Path, Positional("FOLDER")]
    """The folder for road.toml and counts.csv."""
    json: Json = False


@dataclasses.dataclass
class Calibrate(CountFlags):
    """Fit a corridor's model to measured flows and speeds, and give its error on days left out."""

    road: Annotated[str, Positional("CORRIDOR")]
    """A corridor file whose origin, ramps and detectors name their stations."""
    counts: Annotated[Path, Positional("COUNTS")]
    """A file with those stations' counts and speeds, or a folder of daily files."""
    out: File = None
    """The fitted corridor file, with its picture beside it. By default, CORRIDOR-fitted.toml."""
    json: Json = False


@dataclasses.dataclass(kw_only=True)
class _Days(CountFlags):
    demand: Annotated[str | None, Option("random | nominal | FILE")] = None
    """The days, such as a file of counts. By default, those of the run."""
    days: int | None = None
    """How many days. By default, all recorded ones, or 1,000 (a corridor: 200; SUMO: 20)."""
    seed: int = 0
    """Decides the random days."""
    json: Json = False

    @property
    def counts(self) -> str | None:
        """The file of counts, if the demand is one."""
        return None if (self.demand or "random").lower() in ("random", "nominal") else self.demand

    def check(self) -> None:
        """Refuse options for counts without a file of counts."""
        options = _count_options(self)
        if options and self.counts is None:
            raise InputError(
                f"{flag(next(iter(options)))} applies to a file of counts. Add --demand FILE."
            )


@dataclasses.dataclass
class Evaluate(_Days):
    """Print the time spent under a run and the baselines, on the same days; draw one day."""

    source: Annotated[Path, Positional("RUN | CORRIDOR")]
    """A run or a sweep on Traffic-v0 or Corridor-v0; or a corridor file, for the baselines."""
    out: Annotated[Path | None, Option("PATH")] = None
    """Traffic-v0's picture, or the folder for a corridor's report. By default, in RUN or runs/."""
    device: Device = "auto"


@dataclasses.dataclass
class Sumo(_Days):
    """Build a corridor and its demand in SUMO, and compare controllers there in closed loop."""

    source: Annotated[Path, Positional("RUN | CORRIDOR")]
    """A run or a sweep that was trained on Corridor-v0; or a corridor file, for the baselines."""
    controllers: tuple[ControllerName, ...] = ()
    """Which to run; by default, all. The first is what the others are compared with."""
    drivers: Literal["idm", "krauss"] = "idm"
    """idm has a capacity drop at merges. krauss is SUMO's own default."""
    out: Folder = None
    """For the report, the readings and SUMO's files. By default, a new folder in runs/."""
    refit: bool = False
    """Also try random limits and rates, fit the model to all days, and write refitted.toml."""


@dataclasses.dataclass
class Import:
    """Make a corridor file from a route through a SUMO network."""

    network: Annotated[Path, Positional("NETWORK")]
    """A .net.xml file."""
    route: Annotated[str, Option("EDGES | FILE")]
    """Edges in driving order, as in FIRST,LAST; the shortest way joins them. Or a route file."""
    route_id: str | None = None
    """The route to take, if the file has several."""
    units: Literal["km/h", "mph"] = "km/h"
    """Those of the corridor file."""
    out: Annotated[Path, Option("FILE")] = Path("road.toml")
    """The corridor file to write."""
    json: Json = False


@dataclasses.dataclass
class Control:
    """Read a line of JSON with each minute's readings, and answer it with limits and rates."""

    source: Annotated[Path, Positional("RUN | CORRIDOR")]
    """A run that was trained on Corridor-v0; or a corridor file, for a baseline."""
    controller: ControllerName | None = None
    """By default, a run's agent, or else alinea if the road has a meter, or else feedback."""


def run(argv: Sequence[str]) -> None:
    commands: Any = {
        "example": (Example, _example),
        "import": (Import, _import),
        "calibrate": (Calibrate, _calibrate),
        "evaluate": (Evaluate, _evaluate),
        "sumo": (Sumo, _sumo),
        "control": (Control, _control),
    }
    dispatch("traffic", argv, commands)


def _example(arguments: Example) -> None:
    road, counts = traffic.write_example(arguments.out)
    text = f"Wrote {road}, and {counts} with simulated counts from 06:00 to 08:00."
    report({"corridor": road, "counts": counts}, text, as_json=arguments.json)


def _import(arguments: Import) -> None:
    network, out = arguments.network, arguments.out
    options: dict[str, Any] = {"route_id": arguments.route_id, "units": arguments.units}
    notes = traffic.import_network(network, arguments.route, out, **options)
    text = "\n".join([*notes, f"Wrote {out}"])
    report({"corridor": out, "notes": notes}, text, as_json=arguments.json)


def _count_options(arguments: Any) -> dict[str, Any]:
    """The options for counts that were given."""
    given = {x.name: getattr(arguments, x.name) for x in dataclasses.fields(CountFields)}
    return {name: value for name, value in given.items() if value is not None}


def _calibrate(arguments: Calibrate) -> None:
    from openclaw_jax.traffic.outputs import check_outputs

    road = Path(arguments.road)
    out = arguments.out or road.with_name(f"{road.stem}-fitted.toml")
    if out.suffix.lower() != ".toml" or out.resolve() == road.resolve():
        raise InputError(f"--out must be a .toml file other than {road}. Try --out fitted.toml.")
    check_outputs([out, out.with_suffix(".png")], [road, arguments.counts])
    with on_device("auto"):
        fit = traffic.calibrate(arguments.road, arguments.counts, **_count_options(arguments))
    report(*_saved_fit(fit, out), as_json=arguments.json)


def _saved_fit(fit: Any, out: Path) -> tuple[dict[str, Any], str]:
    """Write a calibration and its picture. Gives what to print, as JSON and as text."""
    fit.save(out)
    fit.plot(picture := out.with_suffix(".png"))
    result = {"corridor": out, "picture": picture, **fit.summary()}
    return result, f"{fit}\n\nWrote {out}; see {picture}"


def _load(folder: Path) -> list["oc.Run"]:
    from openclaw_jax.storage.run_folder import run_folders
    from openclaw_jax.training.standing import chosen, whole_run

    folders = run_folders(folder)
    if len({one.parent for one in folders}) > 1:
        raise InputError(
            f"{folder} holds a grid of settings. Name one, such as {folders[0].parent}."
        )
    runs = [open_run(whole_run(one, "best")[0]) for one in folders]
    for run in runs:
        standing = chosen(run)[1]
        if standing.note and not run.diverged:  # the report says so of one that has diverged
            print(f"Seed {run.seed}: " * (len(runs) > 1) + standing.note, file=sys.stderr)
    return runs


def _with_demand(make: Callable[..., Any], arguments: _Days) -> Any:
    """Make an environment with the days that are asked for, and print what was read of them."""
    options = _count_options(arguments)
    if arguments.counts is not None:
        options["demand_scale"] = 1  # whatever the run's was, only --scale multiplies counts
    env = make() if arguments.demand is None else make(demand=arguments.demand, **options)
    print_data_notes(env, as_json=arguments.json)
    return env


def _evaluate(arguments: Evaluate) -> None:
    arguments.check()
    with on_device(arguments.device):
        runs = [] if arguments.source.suffix.lower() == ".toml" else _load(arguments.source)
        is_corridor = not runs or isinstance(runs[0].env.unwrapped, traffic.Corridor)
        (_evaluate_corridor if is_corridor else _evaluate_traffic)(arguments, runs)


def _evaluate_traffic(arguments: Evaluate, runs: Sequence["oc.Run"]) -> None:
    from openclaw_jax.reporting.style import check_picture_path
    from openclaw_jax.traffic.control.checks import check_traffic
    from openclaw_jax.traffic.control.traffic_report import compare_runs
    from openclaw_jax.traffic.outputs import check_outputs

    check_traffic(runs[0].env.unwrapped)
    picture = arguments.out or arguments.source / "density.png"
    check_outputs([picture], [arguments.counts])
    check_picture_path(picture)
    env = _with_demand(runs[0].env.unwrapped.replace, arguments)
    found = compare_runs(runs, env, arguments.days, seed=arguments.seed)
    found.plot(picture)
    result = {"folder": arguments.source, **found.summary(), "notes": env.data_notes}
    report(result | {"picture": picture}, f"{found}\nSee {picture}", as_json=arguments.json)


def _evaluate_corridor(arguments: Evaluate, runs: Sequence["oc.Run"]) -> None:
    from openclaw_jax.traffic.control.controllers import corridor_controllers
    from openclaw_jax.traffic.control.report import check_report_folder

    out = arguments.out or (arguments.source / "report" if runs else None)
    if out is not None:
        check_report_folder(out, "model", arguments.counts)
    trained, env = _corridors(arguments, runs)
    with output_folder(out, f"report-{arguments.source.stem}") as folder:
        policies = corridor_controllers(trained, runs)
        found = traffic.compare(policies, env, arguments.days, seed=arguments.seed)
        report(*_saved_report(found, env, folder), as_json=arguments.json)


def _corridors(arguments: Evaluate | Sumo, runs: Sequence["oc.Run"]) -> tuple[Any, Any]:
    """The corridor that controllers are made for, and the one with the days that are asked for."""
    if runs:
        return runs[0].env.unwrapped, _with_demand(runs[0].env.unwrapped.replace, arguments)
    env = _with_demand(functools.partial(traffic.Corridor, road=arguments.source), arguments)
    return env, env


def _corridor_runs(source: Path) -> list["oc.Run"]:
    """The runs in a folder, or none for a corridor file."""
    runs = _load(source) if source.is_dir() else []
    if runs and not isinstance(runs[0].env.unwrapped, traffic.Corridor):
        raise InputError(f"This needs a run on Corridor-v0, and {source} is none.")
    return runs


def _control(arguments: Control) -> None:
    from openclaw_jax.traffic.control.controllers import corridor_controllers
    from openclaw_jax.traffic.control.stream import answers

    with on_device("cpu"):
        if len(runs := _corridor_runs(arguments.source)) > 1:
            raise InputError(
                f"{arguments.source} holds {len(runs)} runs. Name one, such as "
                f"{arguments.source / f'seed-{runs[0].seed}'}."
            )
        env: Any = runs[0].env.unwrapped if runs else traffic.Corridor(road=arguments.source)
        usual = "agent" if runs else "alinea" if env.layout.meters else "feedback"
        [policy] = corridor_controllers(env, runs, [arguments.controller or usual]).values()
        controller = traffic.Controller(policy, env)
        controller.check_needs_only_detectors()
        for text in env.layout.disagreements:
            print(printable(f"Its model does not reproduce the road. {text}"), file=sys.stderr)
        wanted = "; ".join(f"{k}: {', '.join(x)}" for k, x in controller.stations.items())
        print(printable(f"Ready for a line each minute, with {wanted}."), file=sys.stderr)
        for answer in answers(controller, sys.stdin.buffer):
            print(to_json(answer), flush=True)


def _sumo(arguments: Sumo) -> None:
    from openclaw_jax.core.extras import require
    from openclaw_jax.traffic.control.controllers import corridor_controllers
    from openclaw_jax.traffic.control.refit import check_can_refit
    from openclaw_jax.traffic.control.report import check_report_folder, sumo_days
    from openclaw_jax.traffic.outputs import check_outputs
    from openclaw_jax.traffic.sumo.scenario import Scenario

    arguments.check()
    require("libsumo", "sumo")
    if arguments.out is not None:
        check_report_folder(arguments.out, "sumo", arguments.counts, arguments.source)
    with on_device("cpu"):
        runs = _corridor_runs(arguments.source)
        trained, env = _corridors(arguments, runs)
        days = sumo_days(env, arguments.days, arguments.seed)
        scenario = Scenario(days, arguments.seed, arguments.drivers)
        with output_folder(arguments.out, f"sumo-{arguments.source.stem}") as folder:
            scenario.check(folder / "sumo")
            if arguments.refit:
                check_can_refit(days)
                check_outputs([folder / x for x in _REFITTED], [arguments.counts, arguments.source])
            policies = corridor_controllers(trained, runs, arguments.controllers)
            if arguments.refit:
                policies |= corridor_controllers(trained, runs, ["no_control"])
                policies["trial"] = traffic.trial(trained)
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
            result, text = _saved_report(found, env, folder)
            if arguments.refit:
                result["refit"], more = _saved_fit(traffic.refit(found), folder / _REFITTED[0])
                text += f"\n\n{more}"
            report(result, text, as_json=arguments.json)


def _saved_report(found: Any, env: Any, folder: Path) -> tuple[dict[str, Any], str]:
    """Write a comparison. Gives what to print, as JSON and as text."""
    found.save(folder)
    result = {"folder": folder, **found.summary(), "notes": env.data_notes}
    return result, f"{found}\nSee days.csv and report.png in {folder}"
