"""Speed and memory against the number of environments and of seeds. Run nothing else meanwhile."""

import dataclasses
import statistics
from pathlib import Path

import tyro
from speed import Worker, header, row, take_turns
from workloads import WORKLOADS, Workload

from openclaw_jax.reporting import style

LIBRARIES = {"ours": "openclaw_jax", "rejax": "rejax"}
STEPS = 204_800  # about this many in one timed run, over all seeds


def with_envs(count: int) -> Workload:
    base = WORKLOADS["W2"]
    size = count * base.settings["rollout_steps"]
    steps = size * min(200, -(-STEPS // size))
    return dataclasses.replace(base, steps=steps, settings=base.settings | {"num_envs": count})


def with_seeds(count: int) -> Workload:
    return dataclasses.replace(WORKLOADS["W1"], seeds=count, steps=max(5_120, STEPS // count))


CURVES = {
    "environments (W2)": (with_envs, [4**n for n in range(8)]),
    "seeds (W1)": (with_seeds, [4**n for n in range(5)]),
}


def measure(workload: Workload, pairs: int) -> tuple[list[float], list[float]]:
    """Each library's median steps per second, and its peak megabytes, in a process of its own."""
    workers = [Worker(library, workload) for library in LIBRARIES]
    answers = take_turns(workers, pairs)
    rates = [statistics.median(a["steps"] / a["seconds"] for a in side) for side in answers]
    return rates, [side[-1]["peak_bytes"] / 1e6 for side in answers]


def main(out: Path = Path("runs/scaling.png"), pairs: int = 3) -> None:
    """Print the curves as tables, and draw them. A cell `a / b` is ours, then rejax's.

    Args:
        out: The picture.
        pairs: Timed pairs per point.
    """
    figure, axes = style.new_figure(4, columns=2, row_heights=(3.2, 2.6))
    for column, (name, (workload, counts)) in enumerate(CURVES.items()):
        header(name, "Steps/s", "Peak MB")
        points = []
        for count in counts:
            points.append(measure(workload(count), pairs))
            row(count, *(" / ".join(f"{x:,.0f}" for x in sides) for sides in points[-1]))
        for kind, label in enumerate(("steps per second", "peak memory, MB")):
            panel = axes[2 * kind + column]
            for side, library in enumerate(LIBRARIES.values()):
                values = [point[kind][side] for point in points]
                panel.plot(counts, values, "o-", color=style.color(side), label=library)
            panel.set(xscale="log", xlabel=name, ylabel=label, ylim=(0, None))
            panel.set_xticks(counts, [f"{count:,}" for count in counts])
            panel.yaxis.set_major_formatter("{x:,.0f}")
            panel.minorticks_off()
    axes[0].legend(frameon=False)
    style.save_figure(figure, out)


if __name__ == "__main__":
    tyro.cli(main)
