"""What each speed trick gains over the plain way. A trick that gains under 5% should go."""

import dataclasses

import tyro
from speed import Worker, header, interleaved, row, spread, take_turns, time_first_call
from workloads import WORKLOADS

# The workload on which each trick is judged. workers/plain_ways.py has the plain ways.
RUNNING = {
    "second-core": "W1",
    "shuffle": "W1",
    "joined-parameters": "W1",
    "one-thread": "W5",
    "large-blocks": "W1",
    "small-blocks": "M2",
    "nan-product": "M1",
    "acted-values": "Q2",
    "sliced-convolution": "Q2",
    "sparing-resets": "T1",
    "gradient-in-parts": "A1",
    "halved-physics": "P1",
}
STARTING = {"hash": "W1", "background-compiling": "W1"}


def main(
    tricks: tyro.conf.Positional[tuple[str, ...]] = (*RUNNING, *STARTING), pairs: int = 6
) -> None:
    """Time each trick against its plain way, in interleaved pairs. Run nothing else meanwhile.

    Args:
        tricks: Their names. `NAME:WORKLOAD` times one on another workload.
        pairs: Timed pairs for each.
    """
    header("Trick", "Workload", "Timed", "Faster by (range)")
    for trick, _, name in (word.partition(":") for word in tricks):
        name, sides = name or (RUNNING | STARTING)[trick], ("ours", f"without-{trick}")
        workload = dataclasses.replace(WORKLOADS[name], steps=WORKLOADS[name].steps // 2)
        if trick in RUNNING:
            answers = take_turns([Worker(side, workload) for side in sides], pairs)
        else:
            answers = interleaved([time_first_call(side, workload) for side in sides], pairs)
        ratios = [plain["seconds"] / ours["seconds"] for ours, plain in zip(*answers, strict=True)]
        row(trick, name, "training" if trick in RUNNING else "compiling", spread(ratios))


if __name__ == "__main__":
    tyro.cli(main)
