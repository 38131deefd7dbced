"""`openclaw-jax evaluate`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import openclaw_jax as oc
from openclaw_jax.cli.common import COUNT, parse, report, start_jax
from openclaw_jax.core.registry import label_of
from openclaw_jax.reporting.tables import format_number, format_table


@dataclasses.dataclass
class Arguments:
    """Play whole episodes with a trained run, or with each seed of a sweep."""

    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A folder that `train` wrote."""
    episodes: Annotated[int, COUNT] = 100
    """How many episodes."""
    seed: int = 0
    """Decides the episodes."""
    sample: bool = False
    """Draw actions from the policy instead of taking the likeliest."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "evaluate")
    start_jax()
    from openclaw_jax.training.checkpoint import run_folders

    runs = [oc.load(folder) for folder in run_folders(arguments.folder)]
    result, text = summarize(
        runs, arguments.episodes, arguments.seed, not arguments.sample, arguments.device
    )
    report({"folder": arguments.folder, **result}, text, as_json=arguments.json)


def summarize(
    runs: Sequence["oc.Run"], episodes: int, seed: int, greedy: bool, device: str
) -> tuple[dict[str, Any], str]:
    """Evaluate the seeds of one agent and environment: the result as data, and as text."""
    entries: list[dict[str, Any]] = []
    for run in runs:
        played = oc.evaluate(
            run.policy, run.current_env, episodes, seed=seed, greedy=greedy, device=device
        )
        means = {name: float(values.mean(dtype=float)) for name, values in played.items()}
        entry = {"seed": run.seed, "steps": run.steps, "mean_return": means["return"]}
        entries.append(
            entry | {"std_return": float(played["return"].std(dtype=float)), "means": means}
        )
    first, names = runs[0], list(entries[0]["means"])
    overall = {name: sum(e["means"][name] for e in entries) / len(entries) for name in names}
    result = {
        "agent": label_of(first.agent),
        "env": label_of(first.env),
        "steps": first.steps,
        "episodes": episodes,
        "mean_return": overall["return"],
        "score": {
            "name": first.env.score,
            "direction": first.env.score_direction,
            "mean": overall[first.env.score],
        },
        "runs": entries,
    }
    rows = [["seed", "steps", *names, "s.d. of return"]]
    for e in entries:
        rows.append(
            [
                e["seed"],
                f"{e['steps']:,}",
                *map(format_number, [*e["means"].values(), e["std_return"]]),
            ]
        )
    if len(runs) > 1:
        rows.append(["mean", "", *map(format_number, overall.values()), ""])
    kind = "greedy" if greedy else "sampled"
    title = f"{result['agent']} on {result['env']}, means of {episodes:,} {kind} episodes"
    return result, f"{title}\n{format_table(rows)}"
