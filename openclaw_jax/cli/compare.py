"""`openclaw-jax compare`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import tyro

import openclaw_jax as oc
from openclaw_jax.cli.common import (
    COUNT,
    Folder,
    output_folder,
    parse,
    report,
    seeds_option,
    start_jax,
)
from openclaw_jax.core.errors import InputError, Interrupted


@dataclasses.dataclass
class Arguments:
    """Train agents with their presets over several seeds; print a table and draw a figure."""

    agents: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="AGENT ...")]
    """Such as ppo trpo."""
    env: Annotated[
        tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]], tyro.conf.arg(metavar="ENV ...")
    ] = ()
    """One environment or several. Several add normalised aggregates and a performance profile."""
    seeds: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N | SEED SEED ...")] = (8,)
    """How many seeds, or a list of them."""
    steps: Annotated[int | None, COUNT] = None
    """One budget for all. By default, each preset's own."""
    episodes: Annotated[int, COUNT] = 100
    """Greedy episodes per run."""
    out: Folder = None
    """For the figure, the numbers and all runs. By default, a new folder in runs/."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "compare")
    envs = [name for words in arguments.env for word in words for name in word.split(",") if name]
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
