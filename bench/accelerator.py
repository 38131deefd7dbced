"""All figures of a GPU in one table, in under 8 minutes. Run nothing else meanwhile."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import peers
import tyro
from speed import ENVIRONMENT, Worker, header, interleaved, once, row, spread
from workloads import ACCELERATOR_OPTIONS, WORKLOADS, Workload

_LAST_START = 330  # seconds, after which no further programs are compiled
# Brax's own sizes for its ant: 327,680 steps in each iteration.
_ANT = {"num_envs": 4096, "rollout_steps": 80, "minibatches": 32, "epochs": 4}
_ANT |= {"hidden": (32,) * 4, "critic_hidden": (256,) * 5, "activation": "silu"}
_ANT |= {"learning_rate": 3e-4, "normalize_obs": True, "squash": True}
_TRICKS = [("W1", "concurrency"), ("S1", "concurrency"), ("W1", "unrolling"), ("L1", "unrolling")]
_TRICKS += [("Q2", "sliced-convolution")]


class Pair(NamedTuple):
    """Two sides that are timed on one workload."""

    workload: str
    side: str
    against: str


def sized(*, tiny: bool) -> dict[str, Workload]:
    """Small runs, which wait for the launching of kernels, and wide ones, which fill the card."""

    def scaled(name: str, factor: int, **settings: Any) -> Workload:
        own = WORKLOADS[name]
        return dataclasses.replace(own, steps=factor * own.steps, settings=own.settings | settings)

    found = {
        "W1": dataclasses.replace(WORKLOADS["W1"], steps=51_200),
        "W2": scaled("W2", 32, num_envs=16_384),
        "W3": dataclasses.replace(WORKLOADS["W3"], title="W1, 2,048 seeds", seeds=2048),
        "S1": scaled("S1", 10),
        "Q2": scaled("Q2", 10),
        "L1": WORKLOADS["L1"],
        "B1": Workload("PPO, Brax's ant", "ppo", "brax:ant", 655_360, _ANT, ("brax",)),
    }
    if not tiny:
        return found
    few = {"num_envs": 2, "rollout_steps": 4, "minibatches": 2}
    pendulum = "PPO, Brax's pendulum", "ppo", "brax:inverted_pendulum", 16, _ANT | few, ("brax",)
    return {
        "W1": dataclasses.replace(found["W1"], steps=1024),
        "S1": dataclasses.replace(found["S1"], steps=8),
        "B1": Workload(*pendulum),
    }


def pairs_of(workloads: dict[str, Workload], options: Sequence[str], *, tiny: bool) -> list[Pair]:
    """What is timed, with the most important first."""
    found = [Pair(name, "ours", x.peers[0]) for name, x in workloads.items() if name != "L1"]
    if not tiny:
        found += [Pair(name, "ours", "rejax-concurrent") for name in ("W1", "S1", "Q2")]
        found += [Pair(name, "ours", f"without-{trick}") for name, trick in _TRICKS]
    for name in ("W1",) if tiny else ("W1", "S1"):
        found += [Pair(name, f"with-{option}", "ours") for option in options]
    return found


def surviving(make: Callable[..., Any], *arguments: Any, **details: Any) -> Any:
    """What a worker gives, or None if it fails, so that the other rows are still measured."""
    try:
        return make(*arguments, **details)
    except (SystemExit, OSError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return None


def time_pairs(pairs: Sequence[Pair], workloads: dict[str, Workload], repeats: int) -> bool:
    """Compile all sides at once, then time one pair after another. False if a worker failed."""
    sides = list({(x.workload, side): None for x in pairs for side in (x.side, x.against)})
    with ThreadPoolExecutor(len(sides)) as pool:
        started = pool.map(lambda x: surviving(Worker, x[1], workloads[x[0]]), sides)
        workers, is_whole = dict(zip(sides, started, strict=True)), True
    for name, *libraries in pairs:
        both = [workers[name, library] for library in libraries]
        answers = surviving(interleaved, [x.run for x in both], repeats) if all(both) else None
        cells: list[str] = ["failed", "", ""]
        if answers:
            rates = [[a["steps"] / a["seconds"] for a in side] for side in answers]
            cells = [
                spread([first / second for first, second in zip(*rates, strict=True)]),
                " / ".join(f"{statistics.median(side):,.0f}" for side in rates),
                " / ".join(f"{worker.first['seconds']:.0f}" for worker in both),
            ]
        row(f"{name} {workloads[name].title}", " / ".join(libraries), *cells)
        is_whole &= bool(answers)
    for worker in filter(None, workers.values()):
        worker.process.communicate()
    return is_whole


def check_exactness(workloads: dict[str, Workload], libraries: Sequence[str], names: Any) -> bool:
    """A row for each: whether a run repeats bit for bit, and resumes so. False if one failed."""
    jobs = [(name, library) for name in names for library in libraries]

    def check(job: tuple[str, str]) -> Any:
        return surviving(once, "exactness", job[1], **dataclasses.asdict(workloads[job[0]]))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = list(pool.map(check, jobs))
    for (name, library), answer in zip(jobs, answers, strict=True):
        row(
            f"{name} {workloads[name].title}",
            library,
            answer["result"] if answer else "failed",
            "",
            "",
        )
    return all(answers)


def main(tiny: bool = False, repeats: int = 3) -> None:
    """Time us against rejax and Brax's trainer, without each speed trick, and with other options.

    A cell `a / b` is for the two sides that the row names.

    Args:
        tiny: Only rehearse, with a few small workloads and one option. This also works on a CPU.
        repeats: Timed pairs for each row.
    """
    peers.python_for("rejax")
    began, workloads = time.monotonic(), sized(tiny=tiny)
    surveying = peers.command("ours", json.dumps({"task": "survey"}))
    machine = json.loads(subprocess.check_output(surveying, env=ENVIRONMENT))["result"]
    if machine["platform"] == "cpu" and not tiny:
        sys.exit("JAX sees no accelerator. To rehearse on a CPU, try `make bench-gpu ARGS=--tiny`.")
    print(f"{machine['device']}, JAX {machine['jax']}, {repeats} pairs")
    header("Workload", "Sides", "Faster by (range), or result", "Steps/s", "First call s")
    for option in ACCELERATOR_OPTIONS.keys() - machine["options"]:
        row("", f"with-{option}", "this JAX does not have the option", "", "")
    exact = ["ours", *(["with-deterministic"] if "deterministic" in machine["options"] else [])]
    is_whole = check_exactness(workloads, exact, ["W1"] if tiny else ["W1", "S1", "Q2"])
    pairs = pairs_of(workloads, machine["options"][: 1 if tiny else None], tiny=tiny)
    size = max((os.cpu_count() or 2) // 2, 2)
    for first in range(0, len(pairs), size):
        if time.monotonic() - began < _LAST_START:
            is_whole &= time_pairs(pairs[first : first + size], workloads, repeats)
            continue
        for name, *libraries in pairs[first : first + size]:
            row(f"{name} {workloads[name].title}", " / ".join(libraries), "out of time", "", "")
    print(f"\n{time.monotonic() - began:.0f} s in all")
    sys.exit(not is_whole)


if __name__ == "__main__":
    tyro.cli(main)
