"""What tuning, logging, many seeds and single predictions cost. Run nothing else meanwhile."""

import dataclasses
import statistics
import tempfile
import time

import tyro
from speed import Answer, Worker, header, interleaved, once, row, spread
from workloads import WORKLOADS

import openclaw_jax as oc


def tuning(trials: int = 64, steps: int = 51_200) -> None:
    """A search over three floats of W1, unpruned, from a new process with no compilation cache."""
    workload = dataclasses.asdict(dataclasses.replace(WORKLOADS["W1"], steps=steps))
    header("Library", "Seconds", "Of them compiling", "Best score")
    for library in ("ours", "rejax"):
        answer = once("tune", library, trials=trials, **workload)
        result = answer["result"]
        row(
            library, *(f"{x:.0f}" for x in (answer["seconds"], result["compiling"], result["best"]))
        )


def logging(pairs: int = 8, steps: int = 2_000_000) -> None:
    """W2 with checkpoints and all three loggers, against W2 with none."""
    agent, env = oc.PPO(**WORKLOADS["W2"].settings), oc.make_env(WORKLOADS["W2"].env)

    def timed(seed: int, logged: bool = False) -> Answer:
        loggers = [oc.JsonLinesLogger(), oc.CsvLogger(), oc.TensorBoardLogger()]
        with tempfile.TemporaryDirectory() as folder:
            options, began = (
                {"out": folder, "callbacks": loggers} if logged else {},
                time.perf_counter(),
            )
            run = oc.train(agent, env, steps, seed=seed, **options)
            seconds = time.perf_counter() - began
        return {"seconds": seconds, "outside": 1 - run.seconds / seconds}

    timed(0, True)
    logged, bare = interleaved([lambda seed: timed(seed, True), timed], pairs)
    header("Time with logs / without (range)", "Share of the time outside compiled code")
    shares = (statistics.median(a["outside"] for a in side) for side in (logged, bare))
    ratios = [a["seconds"] / b["seconds"] for a, b in zip(logged, bare, strict=True)]
    row(spread(ratios), " / ".join(f"{share:.1%}" for share in shares))


def seeds(pairs: int = 3) -> None:
    """W3 with 160 seeds against 16. Ten times as long, or as large, would be linear."""
    workers = [
        Worker("ours", dataclasses.replace(WORKLOADS["W3"], seeds=n, steps=10_240))
        for n in (160, 16)
    ]
    many, few = interleaved([worker.run for worker in workers], pairs)
    header("Time (range)", "Peak MB")
    ratios = [a["seconds"] / b["seconds"] for a, b in zip(many, few, strict=True)]
    row(spread(ratios), " / ".join(f"{side[-1]['peak_bytes'] / 1e6:,.0f}" for side in (many, few)))


def prediction(pairs: int = 8) -> None:
    """One warm greedy action of W1's policy, against Stable-Baselines3's `predict`."""
    workers = [Worker(library, WORKLOADS["W1"], "predict") for library in ("ours", "sb3")]
    answers = interleaved([worker.run for worker in workers], pairs)
    times = [[1e6 * a["seconds"] / a["steps"] for a in side] for side in answers]
    header("Quicker by (range)", "µs")
    ratios = [theirs / ours for ours, theirs in zip(*times, strict=True)]
    row(spread(ratios), " / ".join(f"{statistics.median(side):.0f}" for side in times))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {f.__name__: f for f in (tuning, logging, seeds, prediction)}
    )
