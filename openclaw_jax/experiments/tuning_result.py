"""What a search found."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.formatting import counted, format_estimate, format_number, format_table
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.search_space import Range, Space
from openclaw_jax.experiments.task import Task
from openclaw_jax.experiments.task_file import TASK, files_for
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file
from openclaw_jax.reporting import style
from openclaw_jax.reporting.statistics import mean_interval

SETTINGS, PICTURE = "best.toml", "tuning.png"


class Trial(NamedTuple):
    """One point that was tried. A pruned trial's score is from a third of the steps."""

    number: int
    settings: dict[str, Any]
    outcome: Literal["complete", "pruned", "diverged", "invalid"]
    score: Any


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        agent, env, steps: The agent, the environment and the budget of the winner.
        trials, best: All trials, and the winner. Its score is optimistic, since it was selected.
        importance: Each setting's share in what sets the best quarter of the trials apart.
        confirmed: The scores of `winner` and `start` on fresh seeds; NaN where one diverged.
        task: `env`, as `save` writes it.
    """

    agent: Agent
    env: Env
    steps: int
    space: Space
    trials: Sequence[Any]  # of `Trial`, or in a search for a target of `TimedTrial`
    best: Any
    importance: dict[str, float]
    confirmed: dict[str, np.ndarray]
    task: Task

    def __repr__(self) -> str:
        rows: list[list[Any]] = [["setting", "best", "importance"]]
        for name, value in self.best.settings.items():
            share = f"{self.importance[name]:.0%}" if name in self.importance else ""
            rows.append([name, f"{value:.4g}" if isinstance(value, float) else value, share])
        return "\n".join([self._headline(), format_table(rows), *self._confirmations("winner")])

    def _headline(self) -> str:
        return (
            f"{self._outcomes()} Trial {self.best.number} won, with a mean {self.env.score} of "
            f"{format_number(self.best.score)}."
        )

    def _outcomes(self) -> str:
        counts = collections.Counter(trial.outcome for trial in self.trials)
        listed = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        return f"{counted(len(self.trials), 'trial')}: {listed}."

    def _confirmations(self, winner: str) -> list[str]:
        lines = []
        for name, scores in self.confirmed.items():
            finite = scores[np.isfinite(scores)]
            text = format_estimate(mean_interval(finite)) if len(finite) else "none"
            lost = f"; {len(scores) - len(finite)} diverged" if len(finite) < len(scores) else ""
            who = winner if name == "winner" else name
            lines.append(f"The {who} on {counted(len(scores), 'fresh seed')}: {text}{lost}")
        return lines

    def summary(self) -> dict[str, Any]:
        """The result as plain data."""
        return {
            "best": self.best._asdict(),
            "importance": self.importance,
            "confirmed": {name: scores.tolist() for name, scores in self.confirmed.items()},
            "trials": [trial._asdict() for trial in self.trials],
        }

    def plot(
        self, path: PathLike | None = None, *, ax: style.Place = None, width: style.Width = None
    ) -> Any:
        """Draw the settings' importance, and the scores against each setting."""
        figure, [first, *panels] = style.new_figure(1 + len(self.space), ax=ax, width=width)
        names = sorted(self.importance, key=self.importance.__getitem__)
        first.barh([style.literal(n) for n in names], [self.importance[n] for n in names], 0.5)
        first.set(xlabel="importance" if names else "too few distinct scores", xlim=(0, 1))
        groups = {
            "complete": ([t for t in self.trials if t.outcome == "complete"], "o", style.color(0)),
            "pruned, when stopped": ([t for t in self.trials if t.outcome == "pruned"], "x", "0.6"),
            "winner": ([self.best], "*", style.color(1)),
        }
        for (name, entry), axes in zip(self.space.items(), panels, strict=True):
            for label, (trials, marker, color) in groups.items():
                x = [trial.settings[name] for trial in trials]
                x = x if isinstance(entry, Range) else [entry.index(value) for value in x]
                size = 160 if label == "winner" else 22
                if trials:
                    axes.scatter(
                        x, [t.score for t in trials], size, color, marker=marker, label=label
                    )
            if isinstance(entry, Range):
                axes.update_datalim([(entry.low, 0), (entry.high, 0)], updatey=False)
                axes.set_xscale("log" if entry.log else "linear")
            else:
                axes.set_xticks(range(len(entry)), [style.literal(str(x)) for x in entry])
                axes.set_xlim(-0.5, len(entry) - 0.5)
            axes.set(xlabel=style.literal(name), ylabel=style.literal(self.env.score))
        panels[0].legend(fontsize="small")
        return style.save_figure(figure, path)

    def save(self, folder: PathLike) -> None:
        """Write the picture, and the winner with its task for `openclaw-jax train --config`.

        A task's data goes into a file beside the settings, which name it.
        """
        spec = Spec(self.env.observation_space, self.env.action_space)
        settings, data = files_for(self.agent, self.task, spec, self.steps)
        files = {SETTINGS: settings} if data is None else {TASK: data, SETTINGS: settings}
        check_replaceable(*(Path(folder, name) for name in (*files, PICTURE)))
        for name, content in files.items():
            write_file(Path(folder, name), content)
        self.plot(Path(folder, PICTURE))
