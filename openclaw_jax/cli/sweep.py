"""`openclaw-jax sweep`: `train`, with 8 seeds unless told otherwise."""

from collections.abc import Sequence

from openclaw_jax.cli import train


def run(argv: Sequence[str]) -> None:
    train.run(argv, "sweep", seeds=8)
