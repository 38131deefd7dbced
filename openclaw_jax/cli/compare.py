"""`openclaw-jax compare`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Device, Folder, Json, Option, Positional, Seeds
from openclaw_jax.cli.common import output_folder, report, seeds_option, start_jax
from openclaw_jax.cli.parser import parse
from openclaw_jax.core.errors import InputError, Interrupted


@dataclasses.dataclass
class Arguments:
    """Train agents with their presets over several seeds; print a table and draw a figure."""

    agents: Annotated[tuple[str, ...], Positional("AGENT ...")]
    """The algorithms, such as ppo trpo."""
    env: Annotated[tuple[str, ...], Option("ENV ...", repeatable=True)] = ()
    """One environment or several. Several add normalised aggregates and a performance profile."""
    seeds: Seeds = (8,)
    """How many seeds, or a list of them."""
    steps: int | None = None
    """One budget of environment steps for all agents. By default, each preset's own."""
    episodes: int = 100
    """How many greedy episodes score each run."""
    out: Folder = None
    """Where the figure, the tables and the runs go. By default, a new folder in runs/."""
    device: Device = "auto"
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "compare")
    envs = [name for word in arguments.env for name in word.split(",") if name]
    if not arguments.agents or not envs:
        raise InputError(
            "Name agents and an environment, "
            "as in `openclaw-jax compare ppo trpo --env Pendulum-v1`."
        )
    from openclaw_jax.experiments.sweep import seed_list

    seeds = seed_list(seeds_option(arguments.seeds))
    start_jax(len(seeds))
    from openclaw_jax.experiments.compare import PICTURE

    options = {name: getattr(arguments, name) for name in ("steps", "episodes", "device")}
    with output_folder(arguments.out, "compare") as folder:
        try:
            comparison = oc.compare(
                arguments.agents, envs, seeds=seeds, out=folder, progress=True, **options
            )
        except Interrupted as stop:
            raise Interrupted(
                f"{stop} All is saved; to go on, repeat the command with --out {folder}."
            ) from None
    report(
        {"folder": folder, "picture": folder / PICTURE, **comparison.summary()},
        f"{comparison.table()}\n\nSaved in {folder}; see {folder / PICTURE}",
        as_json=arguments.json,
    )
