"""Seconds from a new process to a target score, on a panel of tasks. Run nothing else meanwhile."""

import functools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import peers
import soonest_peers
import tyro
from speed import Answer, header, interleaved, once, row

FAILED = 600.0  # the seconds that a seed of ours counts as, if it falls short on new episodes
Side = Callable[[int], Answer]


class Recipe(NamedTuple):
    """An agent and its monitor. Without `every`, there is none, and the budget ends the run.

    Attributes:
        every: The steps between evaluations.
        episodes: Those of an evaluation.
        aim: The score at which it stops, if that is above the target.
    """

    agent: str
    every: int | None = None
    episodes: int = 64
    aim: float | None = None
    devices: int = min(os.cpu_count() or 1, 2)


class Task(NamedTuple):
    """A target, the recipe for its preset `quick`, and the best of version 0.2.0."""

    target: float
    quick: Recipe
    released: Recipe


PANEL = {
    "gymnax:Breakout-MinAtar": Task(28, Recipe("pqn", 131_072, 32, 31), Recipe("pqn", 262_144)),
    "gymnax:SpaceInvaders-MinAtar": Task(131, Recipe("ppo", 32_768, 1), Recipe("ppo", 262_144)),
    "gymnax:Asterix-MinAtar": Task(15, Recipe("pqn"), Recipe("ppo", 262_144)),
    "gymnax:Freeway-MinAtar": Task(58, Recipe("pqn"), Recipe("pqn", 262_144)),
    "brax:inverted_double_pendulum": Task(9000, Recipe("ppo"), Recipe("ppo", 65_536)),
    # On two devices, version 0.2.0 hangs in this task.
    "brax:hopper": Task(1500, Recipe("ppo", 20_480, 16, 1700), Recipe("ppo", 65_536, devices=1)),
    "gymnasium:LunarLanderContinuous-v3": Task(
        200, Recipe("ppo", 20_480, 16, 235), Recipe("sac", 20_000)
    ),
}


def timed(library: str, job: dict[str, Any], limit: float, seed: int) -> Answer:
    """One seed in a new process, with an empty compilation cache. The clock stops with training."""
    began = time.time()
    try:
        result = once("reach", library, limit=limit, seed=seed, **job)["result"]
    except subprocess.TimeoutExpired:
        result = {"ended": began + limit, "score": -float("inf")}
    taken, has_reached = result.pop("ended") - began, result["score"] >= job["target"]
    print(f"{library}, {job['env']}, seed {seed}: {taken:.1f} s, {result}", file=sys.stderr)
    return {"seconds": taken if has_reached else limit, "reached": has_reached}


def until_most_fail(side: Side, seeds: int) -> Side:
    """Once most seeds have failed, the median is known, and the others are not run."""
    failures: list[Answer] = []

    def run(seed: int) -> Answer:
        if 2 * len(failures) > seeds:
            return failures[0] | {"skipped": True}
        if not (answer := side(seed))["reached"]:
            failures.append(answer)
        return answer

    return run


def our_side(library: str, env: str) -> Side:
    """This commit with the task's quick preset, or an earlier one with its usual preset."""
    target, quick, released = PANEL[env]
    recipe, preset = (quick, f"{env}/quick") if library == "ours" else (released, env)
    job = recipe._asdict() | dict(env=env, preset=preset, target=target, aim=recipe.aim or target)
    return functools.partial(timed, library, job, FAILED)


def peer_sides(env: str, limit: float, seeds: int) -> dict[str, Side]:
    """Each peer with its own settings, and one with ours. They are spared the new episodes."""
    target, quick, _ = PANEL[env]
    recipes = {recipe.library: recipe for recipe in soonest_peers.published(env)}
    ours = soonest_peers.like_ours(quick.agent, env, quick.every)
    sides = {}
    for label, recipe in (recipes | {f"{ours.library}, our settings": ours}).items():
        job = recipe._asdict() | dict(env=env, target=target, episodes=quick.episodes)
        peers.python_for(library := job.pop("library"))
        sides[label] = until_most_fail(functools.partial(timed, library, job, limit), seeds)
    return sides


def described(answers: list[Answer]) -> str:
    """The median, the range, and how many seeds failed."""
    reached = [answer["seconds"] for answer in answers if answer["reached"]]
    details = [f"{min(reached):.0f}–{max(reached):.0f}"] if reached else []
    tried = sum("skipped" not in answer for answer in answers)
    details += [f"{tried - len(reached)} of {tried} failed"] if len(reached) < tried else []
    return f"{median(answers):.1f} ({'; '.join(details)})"


def median(answers: list[Answer]) -> float:
    return statistics.median(answer["seconds"] for answer in answers)


def main(
    tasks: tyro.conf.Positional[tuple[str, ...]] = (),
    against: str | None = None,
    peer_limit: float | None = None,
    seeds: int = 5,
) -> None:
    """Print a row for each task and library, and the geometric means of the medians.

    Args:
        tasks: Parts of the names of those to run, such as hopper; by default, all.
        against: A git revision, whose usual presets take turns with ours.
        peer_limit: Let the peers take turns too. One that has not reached the target after so
            many seconds counts as having reached it then.
        seeds: How many, counting from 1. No preset was tuned on them.
    """
    medians: dict[str, list[float]] = {}
    header("Task", "Target", "Library", "Seconds", "Ours is sooner by")
    for env in (x for x in PANEL if not tasks or any(part in x for part in tasks)):
        sides = {library: our_side(library, env) for library in ("ours", against) if library}
        sides |= peer_sides(env, peer_limit, seeds) if peer_limit else {}
        found = dict(zip(sides, interleaved(list(sides.values()), seeds), strict=True))
        best: dict[str, float] = {}
        for label, answers in found.items():
            ratio = median(answers) / median(found["ours"])
            row(f"`{env}`", f"{PANEL[env].target:,}", label, described(answers), f"{ratio:.1f}×")
            if label not in ("ours", against):
                label = "peers, our settings" if "," in label else "the best peer"
            best[label] = min(median(answers), best.get(label, FAILED))
        for label, seconds in best.items():
            medians.setdefault(label, []).append(seconds)
    means = {label: statistics.geometric_mean(seconds) for label, seconds in medians.items()}
    for label, mean in means.items():
        row("Geometric mean", "", label, f"{mean:.1f}", f"{mean / means['ours']:.1f}×")


if __name__ == "__main__":
    tyro.cli(main)
