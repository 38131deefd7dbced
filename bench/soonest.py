"""Seconds from a new process to a target score, on a panel of tasks. Run nothing else meanwhile."""

import functools
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import tyro
from speed import Answer, header, interleaved, once, row

FAILED = 600.0  # the seconds that a seed counts as, if its policy falls short on new episodes


class Recipe(NamedTuple):
    """An agent, and the steps between a monitor's evaluations; without one, the budget ends it."""

    agent: str
    every: int | None = None
    devices: int = min(os.cpu_count() or 1, 2)


class Task(NamedTuple):
    """A target, the recipe for its preset `quick` if it has one, and the best of version 0.2.0."""

    target: float
    quick: Recipe | None
    released: Recipe


PANEL = {
    "gymnax:Breakout-MinAtar": Task(28, Recipe("pqn", 131_072), Recipe("pqn", 262_144)),
    "gymnax:SpaceInvaders-MinAtar": Task(131, Recipe("ppo"), Recipe("ppo", 262_144)),
    "gymnax:Asterix-MinAtar": Task(15, Recipe("pqn"), Recipe("ppo", 262_144)),
    "gymnax:Freeway-MinAtar": Task(58, Recipe("pqn"), Recipe("pqn", 262_144)),
    "brax:inverted_double_pendulum": Task(9000, Recipe("ppo"), Recipe("ppo", 65_536)),
    # On two devices, version 0.2.0 hangs in this task.
    "brax:hopper": Task(1500, None, Recipe("ppo", 65_536, 1)),
    "gymnasium:LunarLanderContinuous-v3": Task(200, None, Recipe("sac", 20_000)),
}


def timed(library: str, env: str, seed: int) -> Answer:
    """One seed in a new process, with an empty compilation cache. The clock stops with training."""
    target, quick, released = PANEL[env]
    recipe, preset = (quick, f"{env}/quick") if library == "ours" and quick else (released, env)
    job = {"env": env, "preset": preset, "target": target, "seed": seed, **recipe._asdict()}
    began = time.time()
    try:
        result = once("reach", library, limit=FAILED, **job)["result"]
    except subprocess.TimeoutExpired:
        result = {"ended": began + FAILED, "score": -float("inf")}
    taken = result.pop("ended") - began
    print(f"{library}, {env}, seed {seed}: {taken:.1f} s, {result}", file=sys.stderr, flush=True)
    return {"seconds": taken if result["score"] >= target else FAILED}


def described(seconds: list[float]) -> str:
    """The median, the range, and how many seeds failed."""
    reached = [x for x in seconds if x < FAILED]
    details = [f"{min(reached):.0f}–{max(reached):.0f}"] if reached else []
    details += [f"{len(seconds) - len(reached)} failed"] if len(reached) < len(seconds) else []
    return f"{statistics.median(seconds):.1f} ({'; '.join(details)})"


def main(
    tasks: tyro.conf.Positional[tuple[str, ...]] = (), against: str | None = None, seeds: int = 5
) -> None:
    """Print a row for each task, and the geometric mean of their medians.

    Args:
        tasks: Parts of the names of those to run, such as hopper; by default, all.
        against: A git revision, whose usual presets take turns with ours.
        seeds: How many, counting from 1. No preset was tuned on them.
    """
    libraries, medians = ["ours", *filter(None, [against])], []
    header("Task", "Target", "Agent", "Seconds", *([against, "Sooner by"] if against else []))

    def ratio(times: list[float]) -> list[str]:
        return [f"{times[1] / times[0]:.1f}×"] if against else []

    for env in (x for x in PANEL if not tasks or any(part in x for part in tasks)):
        sides = [functools.partial(timed, library, env) for library in libraries]
        seconds = [[a["seconds"] for a in side] for side in interleaved(sides, seeds)]
        medians.append([statistics.median(side) for side in seconds])
        target, quick, released = PANEL[env]
        row(
            f"`{env}`",
            f"{target:,}",
            (quick or released).agent.upper(),
            *map(described, seconds),
            *ratio(medians[-1]),
        )
    means = [statistics.geometric_mean(side) for side in zip(*medians, strict=True)]
    row("Geometric mean", "", "", *(f"{x:.1f}" for x in means), *ratio(means))


if __name__ == "__main__":
    tyro.cli(main)
