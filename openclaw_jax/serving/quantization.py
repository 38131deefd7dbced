"""What rounding a policy's weights saves, and what it costs."""

import dataclasses
from typing import Any

from openclaw_jax.core.policy import Policy
from openclaw_jax.reporting.statistics import mean_interval
from openclaw_jax.reporting.tables import format_estimate, format_number
from openclaw_jax.training.evaluation import evaluate


@dataclasses.dataclass(frozen=True, repr=False)
class Quantization:
    """The result of `Predictor.quantize`. The last three are None unless it had an environment.

    Attributes:
        predictor: With the rounded weights. It computes in float32, so it is no faster.
        bytes_before, bytes_after: The sizes of the two policy files.
        return_before, return_after: Mean greedy returns over the same episodes.
        return_change: The mean difference, and the ends of its 95% interval.
    """

    predictor: Any
    bytes_before: int
    bytes_after: int
    return_before: float | None = None
    return_after: float | None = None
    return_change: tuple[float, ...] | None = None

    @classmethod
    def measured(
        cls,
        original: Policy,
        smaller: Any,
        sizes: tuple[int, int],
        env: Any,
        episodes: int,
        seed: int,
    ) -> "Quantization":
        """Play both policies, if there is an environment."""
        if env is None:
            return cls(smaller, *sizes)
        before, after = (
            evaluate(policy, env, episodes, seed=seed)["return"].astype(float)
            for policy in (original, smaller.policy)
        )
        change = tuple(map(float, mean_interval(after - before)))
        return cls(smaller, *sizes, float(before.mean()), float(after.mean()), change)

    def __repr__(self) -> str:
        text = (
            f"{self.bytes_before:,} to {self.bytes_after:,} bytes, "
            f"{self.bytes_before / self.bytes_after:.2f}× smaller"
        )
        if self.return_before is None or self.return_after is None or self.return_change is None:
            return f"{text}; the return was not measured"
        return (
            f"{text}; return {format_number(self.return_before)} to "
            f"{format_number(self.return_after)}, a change of {format_estimate(self.return_change)}"
        )
