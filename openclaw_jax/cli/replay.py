"""`openclaw-jax replay`."""

import dataclasses
from collections.abc import Sequence

import openclaw_jax as oc
from openclaw_jax.cli.arguments import File, RunFolder
from openclaw_jax.cli.common import mention_best, report, start_jax
from openclaw_jax.cli.parser import parse


@dataclasses.dataclass
class Arguments:
    """Animate one greedy episode of a classic-control or Traffic-v0 run."""

    run: RunFolder
    """A folder that `train` wrote."""
    out: File = None
    """The GIF file to write. By default, replay.gif in the run's folder."""
    seed: int = 0
    """The seed of the episode."""
    json: bool = False
    """Print the result as one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "replay")
    start_jax()
    mention_best(arguments.run)
    out = arguments.out or arguments.run / "replay.gif"
    shown = oc.replay(oc.load(arguments.run), out, seed=arguments.seed)
    report({"animation": out, "frames": len(shown.frames)}, f"See {out}", as_json=arguments.json)
