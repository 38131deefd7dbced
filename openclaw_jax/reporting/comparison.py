"""The result of comparing agents: its numbers, its table and its figure."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openclaw_jax.core import preset_tables
from openclaw_jax.core.errors import unknown
from openclaw_jax.core.formatting import (
    counted,
    format_estimate,
    format_number,
    format_table,
    printable,
)
from openclaw_jax.envs.base import sign_of
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.reporting.curves import check_view, curves_of, draw_curves
from openclaw_jax.reporting.paper_tables import latex_table, latex_text
from openclaw_jax.reporting.statistics import (
    AGGREGATES,
    Estimate,
    bootstrap,
    performance_profile,
    probability_of_improvement,
)
from openclaw_jax.training.run import Run


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several agents, each trained with the same seeds in each environment.

    Attributes:
        runs: `runs[env][agent]` is a sweep.
        scores: `scores[env][agent]` holds each seed's mean score over greedy episodes.
        random_scores: The score of uniformly random actions in each environment.
        episodes: How many episodes each score is the mean of.
        untuned: Each `(env, agent)` that ran with the general preset or its default settings.
        presets: The name of the preset that each `(env, agent)` got, if it got one.
    """

    runs: dict[str, dict[str, Sequence[Run]]]
    scores: dict[str, dict[str, np.ndarray]]
    random_scores: dict[str, float]
    episodes: int
    untuned: tuple[tuple[str, str], ...] = ()
    presets: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return self.table()

    def summary(self) -> dict[str, Any]:
        """All figures as plain data: `results[env][agent]`, and `aggregates[agent]` if several."""
        results = self._results()
        summary = {"episodes": self.episodes, "results": results, "random": self.random_scores}
        summary["diverged"] = [agent for agent in self._agents if self._count_diverged(agent)]
        if aggregates := self._aggregates():
            summary["aggregates"] = {
                agent: {
                    k: {"value": float(e.value), "interval": [float(e.low), float(e.high)]}
                    for k, e in row.items()
                }
                for agent, row in aggregates.items()
            }
        summary["probability_of_improvement"] = [
            {
                "agent": a,
                "over": b,
                "value": float(e.value),
                "interval": [float(e.low), float(e.high)],
            }
            for (a, b), e in self._improvements().items()
        ]
        return summary

    def table(self) -> str:
        """Interquartile means over seeds with 95% bootstrap intervals, as text."""
        rows: list[list[str]] = [
            ["environment", "score", "agent", "IQM (95% interval)", "worst seed", "steps"]
        ]
        notes = [f"Each seed's score is its mean over {counted(self.episodes, 'greedy episode')}."]
        for env, by_agent in self._results().items():
            for agent, r in by_agent.items():
                score = r["score"]["name"]
                if self._sign(env) < 0:
                    score += " (lower is better)"
                rows.append(
                    [
                        env,
                        score,
                        _marked(
                            f"{agent} (untuned)" if r["untuned"] else agent, len(r["diverged"])
                        ),
                        format_estimate([r["iqm"], *r["interval"]]),
                        format_number(r["worst"]),
                        f"{r['steps']:,}",
                    ]
                )
                if r["untuned"] and not r["preset"]:
                    notes.append(f"{agent} has no preset for {env}, and ran with its defaults.")
                if r["preset"] in (*preset_tables.FAMILIES, preset_tables.GENERAL):
                    notes.append(preset_tables.preset_note(agent, env, r["preset"]))
                if r["diverged"]:
                    notes.append(
                        f"{agent} on {env} reached NaN with seeds {r['diverged']}, "
                        "scored at their last good state."
                    )
        parts = ["\n".join([format_table(rows), *notes])]
        if aggregates := self._aggregates():
            rows = [["normalised", "IQM", "median", "mean"]]
            rows += [
                [
                    self._label(agent),
                    *(format_estimate(np.round(e, 3).tolist()) for e in row.values()),
                ]
                for agent, row in aggregates.items()
            ]
            parts.append(
                f"{format_table(rows)}\n0 is random actions, "
                "and 1 the best run in that environment."
            )
        if improvements := self._improvements():
            rows = [["a run of", "beats one of", "with probability (95% interval)"]]
            rows += [
                [*map(self._label, pair), format_estimate(np.round(e, 2).tolist())]
                for pair, e in improvements.items()
            ]
            parts.append(format_table(rows))
        if len(self.runs) > 1 and (flat := [env for env in self.runs if not self._gain(env) > 0]):
            parts.append(
                f"Left out of the aggregates, as no run beat random actions: {', '.join(flat)}."
            )
        return printable("\n\n".join(parts))

    def rows(self) -> list[dict[str, Any]]:
        """One row for each run. `pandas.DataFrame(comparison.rows())` is the tidy table."""
        return [
            {
                "env": env,
                "agent": agent,
                "seed": run.seed,
                "metric": run.env.score,
                "score": float(score),
                "random_score": self.random_scores[env],
                "steps": run.steps,
                "diverged": run.diverged is not None,
            }
            for env, by_agent in self.runs.items()
            for agent, runs in by_agent.items()
            for run, score in zip(runs, self.scores[env][agent], strict=True)
        ]

    def latex(self) -> str:
        """The interquartile means and their intervals, as a table for the package booktabs."""

        def cell(result: dict[str, Any]) -> str:
            value_text, low, high = (
                format_number(x).replace(",", "{,}") for x in (result["iqm"], *result["interval"])
            )
            mark = rf"^{{\dagger {len(result['diverged'])}}}" if result["diverged"] else ""
            return f"${value_text}{mark}$" + ("" if low == "nan" else f" $[{low}, {high}]$")

        results = self._results()
        first = next(iter(results.values()))
        rows = [["Environment", *map(latex_text, first)]]
        for env, by_agent in results.items():
            name = latex_text(env) + (r" $\downarrow$" if self._sign(env) < 0 else "")
            rows.append([name, *map(cell, by_agent.values())])
        seeds = len(next(iter(first.values()))["seeds"])
        comment = f"IQM over {counted(seeds, 'seed')}, with its 95% bootstrap interval."
        footnote = rf"$^{{\dagger n}}$ $n$ of {seeds} seeds diverged."
        is_marked = any(map(self._count_diverged, self._agents))
        return latex_table(rows, comment, footnote if is_marked else "")

    def probability_of_improvement(self, agent: str, other: str) -> Estimate:
        """The chance that a run of `agent` beats one of `other`, averaged over the environments.

        Returns:
            Its `value`, and the `low` and `high` end of its 95% bootstrap interval.
        """
        for name in {agent, other} - set(self._agents):
            raise unknown("agent", name, self._agents)
        ours, theirs = (
            np.stack([self._sign(env) * self.scores[env][name] for env in self.runs])
            for name in (agent, other)
        )
        return probability_of_improvement(ours, theirs)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        x: str = "steps",
        band: str = "quartiles",
        ax: style.Place = None,
        width: style.Width = None,
    ) -> Figure:
        """Learning curves; with several environments, also aggregates and a performance profile.

        The arguments are those of `plot`.
        """
        check_view(x, band)
        style.check_picture_path(path)
        normalized = self._normalized()
        count = len(self.runs) + (2 if normalized else 0)
        figure, panels = style.new_figure(count, ax=ax, width=width)
        for axes, (env, by_agent) in zip(panels, self.runs.items(), strict=False):
            curves = [dataclasses.replace(curve, env=env) for curve in curves_of(by_agent)]
            draw_curves(axes, curves, list(by_agent), None, x, band)
        if normalized:
            seeds = next(iter(normalized.values())).shape[1]
            key = f"95% bootstrap intervals over {seeds} seeds" if seeds > 1 else "one seed"
            aggregates = self._aggregates()
            _draw_aggregates(panels[-2], {self._label(k): x for k, x in aggregates.items()}, key)
            _draw_profiles(panels[-1], {self._label(k): x for k, x in normalized.items()}, key)
        return style.save_figure(figure, path)

    @property
    def _agents(self) -> list[str]:
        return list(next(iter(self.runs.values())))

    def _count_diverged(self, agent: str) -> int:
        return sum(bool(run.diverged) for by_agent in self.runs.values() for run in by_agent[agent])

    def _label(self, agent: str) -> str:
        """An agent's name in a figure over all environments."""
        return _marked(agent, self._count_diverged(agent))

    def _results(self) -> dict[str, dict[str, Any]]:
        results: dict[str, dict[str, Any]] = {env: {} for env in self.runs}
        for env, by_agent in self.runs.items():
            for agent, runs in by_agent.items():
                scores = self.scores[env][agent]
                estimate = bootstrap(AGGREGATES["iqm"], scores[None])
                results[env][agent] = {
                    "score": {"name": runs[0].env.score, "direction": runs[0].env.score_direction},
                    "iqm": float(estimate.value),
                    "interval": [float(estimate.low), float(estimate.high)],
                    "worst": float(scores[np.argmin(self._sign(env) * scores)]),
                    "steps": runs[0].budget,
                    "seeds": [run.seed for run in runs],
                    "scores": scores.tolist(),
                    "diverged": [run.seed for run in runs if run.diverged],
                    "untuned": (env, agent) in self.untuned,
                    "preset": self.presets.get((env, agent)),
                }
        return results

    def _improvements(self) -> dict[tuple[str, str], Estimate]:
        pairs = itertools.combinations(self._agents, 2)
        return {pair: self.probability_of_improvement(*pair) for pair in pairs}

    def _sign(self, env: str) -> int:
        return sign_of(next(iter(self.runs[env].values()))[0].env.score_direction)

    def _gain(self, env: str) -> float:
        """By how much the best run beats random actions."""
        everything = np.concatenate(list(self.scores[env].values()))
        return float((self._sign(env) * (everything - self.random_scores[env])).max())

    def _normalized(self) -> dict[str, np.ndarray]:
        """Per agent, scores `[envs, seeds]` on a common scale; nothing for one environment."""
        envs = [env for env in self.runs if self._gain(env) > 0]
        if len(self.runs) == 1 or not envs:
            return {}
        return {
            agent: np.stack(
                [
                    self._sign(e) * (self.scores[e][agent] - self.random_scores[e]) / self._gain(e)
                    for e in envs
                ]
            )
            for agent in self.runs[envs[0]]
        }

    def _aggregates(self) -> dict[str, dict[str, Estimate]]:
        return {
            agent: {name: bootstrap(statistic, scores) for name, statistic in AGGREGATES.items()}
            for agent, scores in self._normalized().items()
        }


def _marked(label: str, diverged: int) -> str:
    return f"{label} ({diverged} diverged)" if diverged else label


def _draw_aggregates(axes: Axes, aggregates: dict[str, dict[str, Estimate]], key: str) -> None:
    offsets = (np.arange(len(aggregates)) - (len(aggregates) - 1) / 2) * 0.6 / len(aggregates)
    for index, (agent, row) in enumerate(aggregates.items()):
        value, low, high = np.array(list(row.values())).T
        heights = np.arange(len(row)) + offsets[index]
        axes.hlines(heights, low, high, color=style.color(index), linewidth=5, alpha=0.4)
        axes.plot(value, heights, "o", color=style.color(index), label=style.literal(agent))
    axes.set(
        title="All environments",
        xlabel="normalised score (0 random, 1 best run)",
    )
    axes.set(yticks=range(3), yticklabels=["IQM", "median", "mean"], ylim=(2.5, -1.3))
    axes.legend(
        frameon=False,
        loc="upper center",
        ncols=min(len(aggregates), 5, max(1, 50 // max(map(len, aggregates)))),
        columnspacing=1,
        title=key,
        title_fontsize="small",
    )


def _draw_profiles(axes: Axes, normalized: dict[str, np.ndarray], key: str) -> None:
    lowest = min(scores.min() for scores in normalized.values())
    margin = 0.05 * max(1 - lowest, 0.01)
    thresholds = np.linspace(lowest - margin, 1, 200)
    for index, (agent, scores) in enumerate(normalized.items()):
        share, low, high = performance_profile(scores, thresholds)
        axes.step(thresholds, share, color=style.color(index), label=style.literal(agent))
        axes.fill_between(
            thresholds, low, high, step="pre", color=style.color(index), alpha=0.2, linewidth=0
        )
    axes.set(
        title="Performance profile",
        xlabel="normalised score τ",
        ylabel="share of runs that reach τ",
        ylim=(0, 1.03),
    )
    axes.locator_params("x", nbins=5)
    axes.legend(frameon=False, title=key, title_fontsize="small", alignment="left")
