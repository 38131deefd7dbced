"""What every worker does: answer the benchmark in JSON lines on standard output."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

Job = dict[str, Any]


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def compile_clock() -> Callable[[], float]:
    """Tells how many seconds from now on JAX has been tracing, lowering or compiling."""
    import jax

    spans = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: spans.append((start, end)) if "/compile/" in event else None
    )

    def seconds() -> float:
        total = reached = 0.0
        for start, end in sorted(spans):  # they nest and overlap
            total, reached = total + max(0, end - max(start, reached)), max(reached, end)
        return total

    return seconds


def predictions(predict: Callable[[Any], Any]) -> Callable[[int], int]:
    """Work for `serve`: single greedy predictions for CartPole."""
    import numpy as np

    def work(seed: int) -> int:
        batch = np.random.default_rng(seed).normal(0, 0.1, (3000, 4)).astype(np.float32)
        return len([predict(obs) for obs in batch])

    return work


def serve(prepare: Callable[[Job], Callable[[int], Any]], **tasks: Callable[[Job], Any]) -> None:
    """Do the job in the first argument.

    One of `tasks` is done once, and gives a `result`. Otherwise `prepare` gives a function that
    works from a seed and returns its steps, or its whole answer; it is timed once per seed on
    standard input.
    """
    job, answers = json.loads(sys.argv[1]), sys.stdout
    sys.stdout = sys.stderr
    if job["task"] in tasks:
        print(json.dumps({"result": tasks[job["task"]](job)}), file=answers, flush=True)
        return
    work = prepare(job)
    for line in sys.stdin:
        began = time.perf_counter()
        done = work(int(line))
        answer = {"steps": done, "seconds": time.perf_counter() - began}
        answer |= done if isinstance(done, dict) else {}
        print(json.dumps(answer | {"peak_bytes": peak_bytes()}), file=answers, flush=True)
