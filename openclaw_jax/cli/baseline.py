"""`openclaw-jax baseline`."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Device, Folder, Json, Option, Positional, Seeds
from openclaw_jax.cli.common import output_folder, report, seeds_option, start_jax
from openclaw_jax.cli.parser import parse
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_estimate, format_table

if TYPE_CHECKING:
    from openclaw_jax.reporting.baselines import Baseline

_COLUMNS = ("task", "agent", "preset", "steps", "seeds", "IQM (95% interval)", "seconds a seed")


@dataclasses.dataclass
class Arguments:
    """List the baselines that ship with the package, show one, or train it again."""

    agent: Annotated[str, Positional("AGENT")] = ""
    """The algorithm, such as pqn."""
    env: Annotated[str, Positional("ENV")] = ""
    """The task, such as gymnax:Breakout-MinAtar."""
    preset: Annotated[str | None, Option("NAME")] = None
    """Which one, if the agent has several on the task, such as plain."""
    rerun: bool = False
    """Train it again with its recorded settings, and compare the two."""
    seeds: Seeds = ()
    """For a rerun: how many seeds, or a list of them. By default, the recorded ones."""
    out: Folder = None
    """Where a rerun's numbers and picture go. By default, a new folder in runs/."""
    device: Device = "auto"
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "baseline")
    from openclaw_jax.reporting.baselines import shipped

    if not arguments.rerun and (arguments.seeds or arguments.out):
        raise InputError("--seeds and --out are for training a baseline again. Add --rerun.")
    if arguments.env:
        recorded = oc.baseline(arguments.agent, arguments.env, arguments.preset)
        (_rerun if arguments.rerun else _show)(recorded, arguments)
    elif arguments.agent or arguments.rerun or arguments.preset:
        raise InputError(
            "Name an agent and a task, as in `openclaw-jax baseline ppo Pendulum-v1 --rerun`."
        )
    else:
        table = format_table([_COLUMNS, *map(_row, shipped())])
        hint = "`openclaw-jax baseline AGENT ENV` shows one, and --rerun trains it again."
        result = {"baselines": [_summary(recorded) for recorded in shipped()]}
        report(result, f"{table}\n\n{hint}", as_json=arguments.json)


def _show(recorded: "Baseline", arguments: Arguments) -> None:
    details: dict[str, dict[Any, Any]] = {
        "Scores by seed": dict(zip(recorded.seeds, recorded.scores, strict=True)),
        "Settings": recorded.settings,
        "The task's settings": recorded.env_settings,
        "Recorded with": recorded.platform["versions"] | {"device": recorded.platform["device"]},
    }
    parts = [format_table([_COLUMNS, _row(recorded)])]
    for title, values in details.items():
        parts.append(f"{title}: {', '.join(f'{name}={x}' for name, x in values.items())}")
    result = dataclasses.asdict(recorded) | _summary(recorded)
    report(result, "\n\n".join(parts), as_json=arguments.json)


def _rerun(recorded: "Baseline", arguments: Arguments) -> None:
    from openclaw_jax.experiments.recording import PICTURE, rerun
    from openclaw_jax.experiments.sweep import seed_list

    seeds = seed_list(seeds_option(arguments.seeds)) if arguments.seeds else recorded.seeds
    start_jax()
    with output_folder(arguments.out, f"baseline-{recorded.agent}-{recorded.env}") as folder:
        again = rerun(recorded, folder, seeds=seeds, device=arguments.device, progress=True)
    both = {"shipped": recorded, "rerun": again}
    table = format_table([("", *_COLUMNS), *((label, *_row(x)) for label, x in both.items())])
    result = {"folder": folder, **{label: _summary(x) for label, x in both.items()}}
    report(result, f"{table}\nSaved in {folder}; see {folder / PICTURE}", as_json=arguments.json)


def _summary(recorded: "Baseline") -> dict[str, Any]:
    names = "agent", "env", "preset", "steps", "seeds", "scores", "seconds"
    iqm, *interval = recorded.iqm
    return {name: getattr(recorded, name) for name in names} | {"iqm": iqm, "interval": interval}


def _row(recorded: "Baseline") -> tuple[object, ...]:
    seconds = sum(recorded.seconds) / len(recorded.seeds)
    named = recorded.env, recorded.agent, recorded.preset, f"{recorded.steps:,}"
    return *named, len(recorded.seeds), format_estimate(recorded.iqm), f"{seconds:.1f}"
