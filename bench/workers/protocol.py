"""What every worker does: answer the benchmark in JSON lines on standard output."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

Job = dict[str, Any]


def serve(prepare: Callable[[Job], Callable[[int], int]], solve: Callable[[Job], float]) -> None:
    """Do the job in the first argument.

    `solve` trains CartPole and returns its greedy mean. Otherwise `prepare` gives a function
    that trains from a seed and returns its steps; it is timed once per seed on standard input.
    """
    job, answers = json.loads(sys.argv[1]), sys.stdout
    sys.stdout = sys.stderr
    if job["task"] == "solve":
        print(json.dumps({"return": solve(job)}), file=answers, flush=True)
        return
    train = prepare(job)
    for line in sys.stdin:
        began = time.perf_counter()
        steps = train(int(line))
        seconds = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        print(
            json.dumps({"steps": steps, "seconds": seconds, "peak_bytes": peak}),
            file=answers,
            flush=True,
        )
