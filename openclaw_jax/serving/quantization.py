"""What rounding a policy's weights saves, and what it costs."""

import dataclasses
from typing import Any

from openclaw_jax.core.formatting import format_estimate, format_number
from openclaw_jax.core.policy import Policy
from openclaw_jax.reporting.statistics import mean_interval
from openclaw_jax.training.evaluation import evaluate


@dataclasses.dataclass(frozen=True, repr=False)
class Quantization:
    """The result of `Predictor.quantize`. The scores are None unless it had an environment.

    Attributes:
        predictor: The predictor with rounded weights. It computes in float32, so it is no faster.
        bytes_before, bytes_after: The sizes of the two policy files.
        score: What the environment ranks policies by, such as "return".
        score_before, score_after: Its means under greedy actions, over the same episodes.
        score_change: The mean difference, and the ends of its 95% interval.
    """

    predictor: Any
    bytes_before: int
    bytes_after: int
    score: str | None = None
    score_before: float | None = None
    score_after: float | None = None
    score_change: tuple[float, ...] | None = None

    def __repr__(self) -> str:
        text = (
            f"{self.bytes_before:,} to {self.bytes_after:,} bytes, "
            f"{self.bytes_before / self.bytes_after:.2f}× smaller"
        )
        if self.score_before is None or self.score_after is None or self.score_change is None:
            return f"{text}; the score was not measured"
        return (
            f"{text}; {self.score} {format_number(self.score_before)} to "
            f"{format_number(self.score_after)}, a change of {format_estimate(self.score_change)}"
        )


def measured(
    original: Policy, smaller: Any, sizes: tuple[int, int], env: Any, episodes: int, seed: int
) -> Quantization:
    """Evaluate both policies on the same episodes, if there is an environment."""
    if env is None:
        return Quantization(smaller, *sizes)
    before, after = (
        evaluate(policy, env, episodes, seed=seed)[env.score].astype(float)
        for policy in (original, smaller.policy)
    )
    change = tuple(map(float, mean_interval(after - before)))
    return Quantization(
        smaller, *sizes, env.score, float(before.mean()), float(after.mean()), change
    )
