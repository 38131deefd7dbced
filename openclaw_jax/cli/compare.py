"""`openclaw-jax compare`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

import openclaw_jax as oc
from openclaw_jax.cli.common import (
    COUNT,
    output_folder,
    parse,
    report,
    seeds_option,
    start_jax,
    to_json,
)
from openclaw_jax.core.errors import InputError, Interrupted
from openclaw_jax.core.files import write_atomically

_PICTURE, _NUMBERS = "comparison.png", "comparison.json"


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
    out: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER")] = None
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
    with output_folder(arguments.out, "compare") as folder:
        _compare(arguments, envs, seeds, folder)


def _compare(arguments: Arguments, envs: list[str], seeds: list[int], folder: Path) -> None:
    from openclaw_jax.training.checkpoint import unused_folder

    if (folder / _NUMBERS).exists():
        raise InputError(
            f"{folder} already holds a comparison. Choose another folder, "
            f"such as {unused_folder(folder)}."
        )
    try:
        comparison = oc.compare(
            arguments.agents,
            envs,
            seeds=seeds,
            steps=arguments.steps,
            episodes=arguments.episodes,
            out=folder,
            device=arguments.device,
            progress=True,
        )
    except Interrupted as stop:
        raise Interrupted(f"{stop} The sweeps so far are saved in {folder}.") from None
    comparison.plot(folder / _PICTURE)
    summary = comparison.summary()
    write_atomically(folder / _NUMBERS, to_json({"format_version": 1, **summary}).encode())
    text = f"{comparison.table()}\n\nSaved in {folder}; see {folder / _PICTURE}"
    report(
        {"folder": folder, "picture": folder / _PICTURE, **summary}, text, as_json=arguments.json
    )
