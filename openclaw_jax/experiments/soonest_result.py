"""What a search for the soonest way to a target found."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from openclaw_jax.core.formatting import counted, format_number
from openclaw_jax.envs.base import sign_of
from openclaw_jax.experiments.tuning_result import Tuning
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style


class TimedTrial(NamedTuple):
    """One point, with the means over the seeds that it ran. A pruned one's time is an estimate."""

    number: int
    settings: dict[str, Any]
    outcome: Literal["reached", "missed", "pruned", "diverged", "invalid"]
    score: Any
    seconds: Any


@dataclasses.dataclass(frozen=True, repr=False)
class Soonest(Tuning):
    """The result of `tune(target=...)`.

    Attributes:
        best: The quickest trial that reached the target, or else the one that came closest.
        steps: Its budget.
        seconds: For `winner` and `start`, how long each of the `confirmed` runs trained.
    """

    target: float
    seconds: dict[str, np.ndarray]

    def _headline(self) -> str:
        outcomes, best = self._outcomes(), self.best
        result = f"a mean {self.env.score} of {format_number(best.score)} in {best.seconds:.3g} s"
        if best.outcome == "reached":
            return f"{outcomes} Trial {best.number} reached {self.target:g} soonest, with {result}."
        return (
            f"{outcomes} None reached {self.target:g} on every seed, so try larger budgets. Trial "
            f"{best.number} came closest, with {result}."
        )

    @property
    def _best_is(self) -> str:
        return "winner" if self.best.outcome == "reached" else "closest trial"

    def _confirmations(self, winner: str) -> list[str]:
        sign, lines = sign_of(self.env.score_direction), super()._confirmations(self._best_is)
        return [
            f"{line}; {(sign * scores >= sign * self.target).sum()} reached the target; a run "
            f"took {np.median(self.seconds[name]):.3g} s"
            for line, (name, scores) in zip(lines, self.confirmed.items(), strict=True)
        ]

    def summary(self) -> dict[str, Any]:
        seconds = {name: x.tolist() for name, x in self.seconds.items()}
        return super().summary() | {"target": self.target, "steps": self.steps, "seconds": seconds}

    def plot(
        self, path: PathLike | None = None, *, ax: style.Place = None, width: style.Width = None
    ) -> Any:
        """Draw each trial's score against its time, and the best score for each time."""
        figure, [axes] = style.new_figure(1, ax=ax, width=width)
        scored = sorted((x for x in self.trials if x.score is not None), key=lambda x: x.seconds)
        sign = sign_of(self.env.score_direction)
        front = sign * np.maximum.accumulate([sign * x.score for x in scored])
        times = [x.seconds for x in scored]
        axes.step(times, front, where="post", color="0.75", zorder=1, label="best by this time")
        axes.axhline(self.target, color="0.3", linestyle=":", label="target")
        reached = [x for x in scored if x.outcome == "reached"]
        for label, trials, marker, size, color in (
            ("reached it on every seed", reached, "o", 22, style.color(0)),
            ("missed it", [x for x in scored if x.outcome == "missed"], "x", 22, "0.5"),
            (self._best_is, [self.best], "*", 160, style.color(1)),
        ):
            if trials:
                seconds, scores = [x.seconds for x in trials], [x.score for x in trials]
                axes.scatter(seconds, scores, size, color, marker=marker, label=label)
        axes.set(xlabel="seconds of training", ylabel=style.literal(self.env.score), xlim=(0, None))
        axes.set_title(f"{len(scored)} of {counted(len(self.trials), 'trial')} ran to the end")
        axes.legend(fontsize="small")
        return style.save_figure(figure, path)
