"""`openclaw-jax sweep`: `train`, with 8 seeds by default."""

import dataclasses
from collections.abc import Sequence

from openclaw_jax.cli import train


@dataclasses.dataclass
class Arguments(train.Arguments):
    """Train 8 seeds, or those of --seeds, for every combination of the settings in --grid.

    Every setting of the agent is a flag too, such as --learning-rate 1e-3 or --hidden 64 64, and
    so is the environment's, such as --env.max-steps 100. `sweep AGENT ENV --help` lists them.
    Flags override the --config file, which overrides the preset.
    """


def run(argv: Sequence[str]) -> None:
    train.run(argv, "sweep", Arguments, seeds=8)
