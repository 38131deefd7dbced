"""`openclaw-jax traffic`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.common import COUNT, dispatch, mention_best, on_device, report
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_table

_FILE_OPTIONS = (
    "start",
    "end",
    "all_days",
    "scale",
    "ramp_share",
    "date_order",
    "skip_gaps",
    "encoding",
)


@dataclasses.dataclass
class Arguments:
    """Print the total time spent under a run and the baselines, on the same days; draw one day."""

    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run or a sweep that was trained on Traffic-v0."""
    demand: Annotated[str | None, tyro.conf.arg(metavar="random | nominal | FILE")] = None
    """The days, such as a CSV file of counts. By default, those of the run."""
    days: Annotated[int | None, COUNT] = None
    """How many. By default, 1,000 random days or all recorded ones."""
    seed: int = 0
    """Decides the random days."""
    start: str = "05:00"
    """For a file: the time of day at which an episode begins."""
    end: str = "11:00"
    """For a file: the time at which it ends."""
    all_days: bool = False
    """For a file: keep weekends and holidays."""
    scale: float = 0.95
    """For a file: multiplies the counts."""
    ramp_share: float = 0.2
    """For a file: the share of the counts that enters by the ramp."""
    date_order: Literal["dmy", "mdy"] | None = None
    """For a file: how to read dates such as 03/04/2017."""
    skip_gaps: bool = False
    """For a file: leave out days with a missing count."""
    encoding: str | None = None
    """For a file: its encoding, such as cp1251, unless it is UTF-8, UTF-16 or Windows-1252."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """The picture to write. By default, density.png in the run's folder."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    dispatch("traffic", argv, {"evaluate": (Arguments, _on_device)})


def _on_device(arguments: Arguments) -> None:
    with on_device(arguments.device):
        _evaluate(arguments)


def _demand(arguments: Arguments) -> Any:
    options = {name: getattr(arguments, name) for name in _FILE_OPTIONS}
    if arguments.demand is not None and arguments.demand.lower() not in ("random", "nominal"):
        return traffic.read_counts(arguments.demand, **options)
    if changed := [name for name, value in options.items() if value != getattr(Arguments, name)]:
        raise InputError(
            f"--{changed[0].replace('_', '-')} applies to a file of counts. Add --demand FILE."
        )
    return arguments.demand


def _evaluate(arguments: Arguments) -> None:
    import numpy as np

    from openclaw_jax.reporting.style import check_picture_path
    from openclaw_jax.storage.run_folder import run_folders
    from openclaw_jax.traffic.evaluation import check_traffic

    picture = arguments.out or arguments.folder / "density.png"
    check_picture_path(picture)
    demand = _demand(arguments)
    folders = run_folders(arguments.folder)
    if len({folder.parent for folder in folders}) > 1:
        raise InputError(
            f"{arguments.folder} holds a grid of settings. Name one, such as {folders[0].parent}."
        )
    mention_best(folders[0])
    runs = [oc.load(folder) for folder in folders]
    env: Any = runs[0].env
    check_traffic(env)
    env = env if demand is None else env.replace(demand=demand)

    def spent(policy: Any) -> Any:
        return traffic.total_time_spent(policy, env, arguments.days, seed=arguments.seed).astype(
            float
        )

    by_seed, baselines = np.stack([spent(run.policy) for run in runs]), traffic.baselines(env)
    by_day = {
        "agent": by_seed.mean(0),
        **{name: spent(policy) for name, policy in baselines.items()},
    }
    means = {name: days.mean() for name, days in by_day.items()}

    # The picture shows the middle seed, on the nominal day or on the middle recorded one.
    middle = runs[np.argsort(by_seed.mean(1))[len(runs) // 2]]
    if isinstance(env.demand, str):
        kind, shown, title = env.demand, env.replace(demand="nominal"), "The nominal day"
    else:
        day = np.argsort(by_day["no_control"])[len(by_day["no_control"]) // 2]
        kind, shown = "recorded", env.replace(demand=env.demand[day : day + 1])
        name = f"day {day + 1}" if demand is None else f"{demand.dates[day]} from {arguments.start}"
        title = f"The recorded day of median congestion: {name}"
    policies = {"no control": baselines["no_control"], f"agent, seed {middle.seed}": middle.policy}
    traffic.plot_density(policies, shown, picture, title=title)

    rows = [["controller", "mean", "s.d. over days", "against no control"]]
    for name, days in by_day.items():
        change = means[name] / means["no_control"] - 1 if means["no_control"] else 0
        rows.append([name, f"{means[name]:,.1f}", f"{days.std():,.1f}", f"{change:+.1%}"])
    seeds = {str(run.seed): mean for run, mean in zip(runs, by_seed.mean(1), strict=True)}
    lines = [
        f"Total time spent in vehicle-hours, on {by_seed.shape[1]:,} {kind} day(s)",
        format_table(rows),
    ]
    if len(runs) > 1:
        lines.append("The agent by seed: " + ", ".join(f"{k}: {v:,.1f}" for k, v in seeds.items()))
    lines += [
        f"Any gain rests on the assumed capacity drop of {env.capacity_drop:.0%}.",
        f"See {picture}",
    ]
    result = {
        "folder": arguments.folder,
        "total_time_spent": means,
        "agent_by_seed": seeds,
        "days": by_seed.shape[1],
        "demand": kind,
    }
    report(
        result | {"capacity_drop": env.capacity_drop, "picture": picture},
        "\n".join(lines),
        as_json=arguments.json,
    )
