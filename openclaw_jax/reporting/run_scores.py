"""The scores of a run or a sweep after training: by seed, and for each point of a grid."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.core.formatting import counted, format_estimate, format_number, format_table
from openclaw_jax.core.registry import label_of
from openclaw_jax.reporting.statistics import mean_interval
from openclaw_jax.storage.manifest import settings_of
from openclaw_jax.storage.run_folder import read_manifest, seed_folders
from openclaw_jax.training.evaluation import evaluate
from openclaw_jax.training.run import Run
from openclaw_jax.training.standing import Standing, chosen

_MOST_COLUMNS = 10  # with more metrics than this, each metric gets a row instead
Entry = dict[str, Any]


class RunScores(NamedTuple):
    """The result of `score_runs`, as plain data and as text."""

    summary: dict[str, Any]
    table: str


def score_runs(
    runs: Sequence[Run],
    episodes: int,
    *,
    seed: int = 0,
    greedy: bool = True,
    device: str | None = None,
    checkpoint: str = "best",
    folder: Path | None = None,
) -> RunScores:
    """Evaluate runs of one agent and environment, all on the same episodes.

    Of a run with a monitor, the best checkpoint plays, unless `checkpoint` is "last". If their
    settings differ, the summary has a `grid`, and the table has a row for each of its points
    instead of each seed. `folder` is where they are stored.
    """
    pairs = [chosen(run, checkpoint) for run in runs]
    entries = [_entry(*pair, episodes, seed, greedy, device) for pair in pairs]
    first, env = pairs[0][0], runs[0].env
    overall = {
        name: sum(entry["means"][name] for entry in entries) / len(entries)
        for name in entries[0]["means"]
    }
    summary = {
        "agent": label_of(first.agent),
        "env": label_of(env),
        "steps": first.steps,
        "episodes": episodes,
        "mean_return": overall["return"],
        "score": {"name": env.score, "direction": env.score_direction, "mean": overall[env.score]},
        "checkpoint": pairs[0][1].checkpoint,
        "diverged": any(entry["diverged"] for entry in entries),
        "runs": entries,
    }
    played = counted(episodes, "greedy episode" if greedy else "sampled episode")
    title = f"{summary['agent']} on {summary['env']}, means of {played}"
    title = "\n".join([title, *_notes([standing for _, standing in pairs])])
    differing = _differing_settings(runs, folder)
    if not differing[0]:
        return RunScores(summary, f"{title}\n{_seed_table(entries, overall)}")
    for entry, settings in zip(entries, differing, strict=True):
        entry["settings"] = settings
    grid = _grid(entries, env.score)
    return RunScores(summary | {"grid": grid}, f"{title}\n{_grid_table(grid, env.score)}")


def _notes(standings: Sequence[Standing]) -> list[str]:
    if len(standings) == 1:
        return [standings[0].note] if standings[0].note else []
    counts = collections.Counter(fact for x in standings for fact in (x.state, x.checkpoint))
    sentences = {
        "best": "are scored at their best checkpoint.",
        "diverged": "diverged: training reached NaN or infinity, so an earlier state is scored.",
        "unfinished": "are unfinished.",
    }
    total = len(standings)
    return [f"{counts[k]} of {total} runs {text}" for k, text in sentences.items() if counts[k]]


def _entry(
    run: Run, standing: Standing, episodes: int, seed: int, greedy: bool, device: str | None
) -> Entry:
    env = run.scoring_env
    played = evaluate(run.policy, env, episodes, seed=seed, greedy=greedy, device=device)
    means = {name: float(values.mean(dtype=float)) for name, values in played.items()}
    return {
        "seed": run.seed,
        "steps": run.steps,
        "mean_return": means["return"],
        "diverged": standing.state == "diverged",
        "state": standing.state,
        "checkpoint": standing.checkpoint,
        "std_return": float(played["return"].std(dtype=float)),
        "means": means,
    }


def _differing_settings(runs: Sequence[Run], folder: Path | None) -> list[dict[str, Any]]:
    """For each run, its values of the settings in which the runs differ.

    Runs that differ in their data keep only the data, so their folders' names say more.
    """
    settings = [settings_of(run) for run in runs] if len(runs) > 1 else [{}]
    names = [name for name, value in settings[0].items() if any(s[name] != value for s in settings)]
    if folder is not None and any(isinstance(settings[0][name], dict) for name in names):
        points = {read_manifest(x)["run_id"]: x.parent.name for x in seed_folders(folder)}
        if all(run.run_id in points for run in runs):
            return [{"point": points[run.run_id]} for run in runs]
    return [{name: own[name] for name in names} for own in settings]


def _grid(entries: Sequence[Entry], score: str) -> list[dict[str, Any]]:
    """For each combination of settings, the mean score of its seeds with Student's 95% interval."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(repr(entry["settings"]), []).append(entry)

    def point(group: list[Entry]) -> dict[str, Any]:
        mean, *interval = mean_interval(np.array([entry["means"][score] for entry in group]))
        return {
            "settings": group[0]["settings"],
            "seeds": [entry["seed"] for entry in group],
            "diverged": [entry["seed"] for entry in group if entry["diverged"]],
            "mean": mean,
            "interval": interval,
        }

    return list(map(point, groups.values()))


def _seed_table(entries: Sequence[Entry], overall: dict[str, float]) -> str:
    rows = [["seed", "steps", *overall, "s.d. of return"]]
    for entry in entries:
        numbers = map(format_number, [*entry["means"].values(), entry["std_return"]])
        remark = f" ({entry['state']})" if entry["state"] in ("diverged", "unfinished") else ""
        rows.append([f"{entry['seed']}{remark}", f"{entry['steps']:,}", *numbers])
    if len(entries) > 1:
        rows.append(["mean", "", *map(format_number, overall.values()), ""])
    return format_table(list(zip(*rows, strict=True)) if len(overall) > _MOST_COLUMNS else rows)


def _grid_table(grid: list[dict[str, Any]], score: str) -> str:
    rows = [[*grid[0]["settings"], "seeds", f"{score} (95% interval)"]]
    for point in grid:
        seeds, lost = str(len(point["seeds"])), len(point["diverged"])
        if lost:
            seeds += f", {lost} diverged"
        estimate = format_estimate([point["mean"], *point["interval"]])
        rows.append([*point["settings"].values(), seeds, estimate])
    return format_table(rows)
