"""Speed against other libraries, as medians of interleaved pairs. Run nothing else meanwhile."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import peers
import tyro
from workloads import WORKLOADS, Workload

SOLVED = 475
FROM_START = ("compile", "W7")  # timed in new processes
# Both sides of a pair stay alive, so neither may reserve a whole GPU, or find a warm cache.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
ENVIRONMENT["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
Answer = dict[str, Any]


class Worker:
    """A process that trains once each time it is asked."""

    def __init__(self, library: str, workload: Workload, task: str = "train") -> None:
        job = json.dumps({"task": task, "library": library, **dataclasses.asdict(workload)})
        self.process = subprocess.Popen(
            peers.command(library, job),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
        )
        self.first = self.run(0)

    def run(self, seed: int) -> Answer:
        print(seed, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"A worker failed: {self.process.args}")
        return json.loads(line)


def interleaved(sides: Sequence[Callable[[int], Answer]], pairs: int) -> list[list[Answer]]:
    """Each side's answers for the seeds 1 to `pairs`. The sides take turns at going first."""
    answers: list[list[Answer]] = [[] for _ in sides]
    for seed in range(1, pairs + 1):
        for side in range(len(sides))[:: -1 if seed % 2 else 1]:
            answers[side].append(sides[side](seed))
    return answers


def take_turns(workers: Sequence[Worker], pairs: int) -> list[list[Answer]]:
    """Two workers' interleaved answers. Both end afterwards."""
    answers = interleaved([worker.run for worker in workers], pairs)
    for worker in workers:
        worker.process.communicate()
    return answers


def spread(ratios: Sequence[float]) -> str:
    return f"**{statistics.median(ratios):.2f}×** ({min(ratios):.2f}–{max(ratios):.2f})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def steady(name: str, workload: Workload, peer: str, pairs: int, limit: float) -> None:
    """One row: whole training calls after the first, whose extra time is the compilation."""
    workers = [Worker(library, workload) for library in ("ours", peer)]
    answers = take_turns(workers, pairs)
    rates = [[a["steps"] / a["seconds"] for a in side] for side in answers]
    typical = [statistics.median(side) for side in rates]
    compiling = [
        max(0, w.first["seconds"] - w.first["steps"] / r)
        for w, r in zip(workers, typical, strict=True)
    ]
    flops = workload.flops_per_step()
    row(
        f"{name} {workload.title}",
        peer,
        spread([ours / theirs for ours, theirs in zip(*rates, strict=True)]),
        " / ".join(f"{rate:,.0f}" for rate in typical),
        " / ".join(f"{seconds:.1f}" for seconds in compiling),
        " / ".join(f"{side[-1]['peak_bytes'] / 1e6:,.0f}" for side in answers),
        f"{flops * typical[0] / limit:.0%}" if flops else "",
    )


def time_first_call(library: str, workload: Workload) -> Callable[[int], Answer]:
    """Measures what the first call of a new process takes beyond the second."""

    def measure(seed: int) -> Answer:
        worker = Worker(library, dataclasses.replace(workload, steps=workload.steps // 20))
        second = worker.run(seed)
        worker.process.communicate()
        return {"seconds": worker.first["seconds"] - second["seconds"]}

    return measure


def time_to_compile(workload: Workload, peer: str, pairs: int) -> None:
    """One row: tracing and compiling."""
    sides = [time_first_call(library, workload) for library in ("ours", peer)]
    row(*sooner("W1 trace and compile", peer, interleaved(sides, pairs)), "")


def sooner(title: str, peer: str, answers: list[list[Answer]]) -> list[str]:
    times = [[a["seconds"] for a in side] for side in answers]
    ratios = [theirs / ours for ours, theirs in zip(*times, strict=True)]
    return [title, peer, spread(ratios), " / ".join(f"{statistics.median(x):.1f}" for x in times)]


def once(task: str, library: str, limit: float | None = None, **details: Any) -> Answer:
    """A task in a new process, timed from its start. It is killed after `limit` seconds."""
    job = json.dumps({"task": task, "library": library, **details})
    command, began = peers.command(library, job), time.perf_counter()
    output = subprocess.run(
        command, stdout=subprocess.PIPE, env=ENVIRONMENT, check=True, timeout=limit
    ).stdout
    return json.loads(output) | {"seconds": time.perf_counter() - began}


def time_to_solve(peer: str, pairs: int, *, filled: bool) -> None:
    """One row: a new process, from its start until it has trained and evaluated CartPole."""
    with tempfile.TemporaryDirectory() as root:

        def side(library: str) -> Callable[[int], Answer]:
            if filled:
                once("solve", library, seed=0, cache=f"{root}/{library}-0")
            return lambda seed: once(
                "solve", library, seed=seed, cache=f"{root}/{library}-{0 if filled else seed}"
            )

        answers = interleaved([side("ours"), side(peer)], pairs)
    row(
        *sooner(f"W7 {'filled' if filled else 'empty'} cache", peer, answers),
        " / ".join(f"{sum(a['result'] >= SOLVED for a in side)} of {pairs}" for side in answers),
    )


def main(
    workloads: tyro.conf.Positional[tuple[str, ...]] = (*WORKLOADS, *FROM_START),
    against: tuple[str, ...] = ("rejax", "sbx", "sb3"),
    pairs: int = 8,
) -> None:
    """Time the workloads against each peer. A cell `a / b` is ours, then the peer's.

    Args:
        workloads: Which to run; docs/benchmarks.md describes them.
        against: The peers. Each is installed in .envs/ on first use. A git revision stands
            for ourselves at that commit, without-NAME for ourselves without a speed trick, and the
            path of a Python for ourselves with the JAX that it has.
        pairs: Timed pairs per row.
    """
    if unknown := set(workloads) - set(known := (*WORKLOADS, *FROM_START)):
        sys.exit(f"Unknown workload {unknown.pop()}. Choose from: {', '.join(known)}.")
    for peer in against:
        peers.python_for(peer)
    machine = json.loads(
        subprocess.check_output([sys.executable, peers.ROOT / "bench" / "limit.py"])
    )
    print(
        f"{machine['device']}, {os.cpu_count()} cores, JAX {machine['jax']}, "
        f"matmul limit {machine['flops'] / 1e9:,.0f} GFLOP/s, {pairs} pairs"
    )
    if chosen := [name for name in workloads if name in WORKLOADS]:
        header(
            "Workload", "Peer", "Faster by (range)", "Steps/s", "Compile s", "Peak MB", "Of limit"
        )
    for name in chosen:
        workload = WORKLOADS[name]
        for peer in (
            peer for peer in against if peer in workload.peers or peer not in peers.WORKERS
        ):
            steady(name, workload, peer, pairs, machine["flops"])
    if set(FROM_START) & set(workloads):
        header("Workload", "Peer", "Sooner by (range)", "Seconds", "Solved")
    if "compile" in workloads and "rejax" in against:
        time_to_compile(WORKLOADS["W1"], "rejax", pairs)
    if "W7" in workloads:
        for peer in against:
            for filled in (False,) if peer == "sb3" else (False, True):
                time_to_solve(peer, pairs, filled=filled)


if __name__ == "__main__":
    tyro.cli(main)
