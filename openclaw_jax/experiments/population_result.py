"""What population-based training found."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.formatting import format_number, format_table
from openclaw_jax.experiments.search_space import Range
from openclaw_jax.experiments.tuning_result import PICTURE, Tuning
from openclaw_jax.experiments.variants import Point
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable
from openclaw_jax.reporting import style
from openclaw_jax.training.run import Run

WINNER = "winner"


class Member(NamedTuple):
    """One run in one generation. It goes on from the run `parent` of the generation before."""

    settings: Point
    parent: int
    score: float = math.nan


def lineage(history: Sequence[Sequence[Member]], index: int) -> list[Member]:
    """A member of the last generation and its ancestors, from the first generation on."""
    found = []
    for members in reversed(history):
        found.append(members[index])
        index = members[index].parent
    return found[::-1]


@dataclasses.dataclass(frozen=True, repr=False)
class Population(Tuning):
    """The result of `tune(sampler="pbt")`. `trials`, `best`, `agent` and `env` are as at the end.

    Attributes:
        run: The winner, trained.
        schedule: For each generation, the step at which it began and the winner's settings.
        history: For each generation, all members.
        confirmed: The scores on fresh seeds of single runs that follow `schedule`, and of `start`.
    """

    run: Run
    schedule: list[tuple[int, Point]]
    history: list[list[Member]]

    def __repr__(self) -> str:
        rows: list[list[Any]] = [["from step", *self.space, self.env.score]]
        for (step, point), member in zip(self.schedule, self._lineage, strict=True):
            rows.append(
                [f"{step:,}", *(f"{x:.4g}" for x in point.values()), format_number(member.score)]
            )
        title = f"Run {self.best.number} of {len(self.trials)} won, with this schedule:"
        return "\n".join([title, format_table(rows), *self._confirmations("winner's schedule")])

    @property
    def _lineage(self) -> list[Member]:
        return lineage(self.history, self.best.number)

    def summary(self) -> dict[str, Any]:
        schedule = [{"steps": step, "settings": point} for step, point in self.schedule]
        return super().summary() | {"schedule": schedule}

    def plot(
        self, path: PathLike | None = None, *, ax: style.Place = None, width: style.Width = None
    ) -> Any:
        """Draw all runs' scores and settings over training, with the winner's line through them."""
        figure, panels = style.new_figure(1 + len(self.space), ax=ax, width=width)
        ends = [*(step for step, _ in self.schedule[1:]), self.run.steps]
        for name, axes in zip([None, *self.space], panels, strict=True):

            def shown(members: Sequence[Member], name: str | None = name) -> list[float]:
                return [x.score if name is None else x.settings[name] for x in members]

            axes.plot(ends, list(map(shown, self.history)), ".", color="0.65", markersize=4)
            axes.plot(
                ends,
                shown(self._lineage),
                "o-",
                color=style.color(1),
                label="the winner and its ancestors",
            )
            entry = self.space.get(name or "")
            axes.set_yscale("log" if isinstance(entry, Range) and entry.log else "linear")
            axes.set_ylabel(style.literal(name or self.env.score))
            style.steps_axis(axes)
        panels[0].legend(fontsize="small")
        return style.save_figure(figure, path)

    def save(self, folder: PathLike) -> None:
        """Write the picture, and the winner as a run in `winner/`."""
        check_replaceable(Path(folder, PICTURE))
        self.run.save(Path(folder, WINNER))
        self.plot(Path(folder, PICTURE))
