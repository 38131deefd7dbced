"""Learning curves."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.folders import warn_if_unfinished
from openclaw_jax.reporting import style
from openclaw_jax.reporting.baselines import Baseline, baselines_on
from openclaw_jax.reporting.statistics import AGGREGATES, Estimate, bootstrap
from openclaw_jax.storage import run_folder
from openclaw_jax.storage.history import History
from openclaw_jax.storage.manifest import joined_settings
from openclaw_jax.training import checkpoint
from openclaw_jax.training.snapshot import Snapshot
from openclaw_jax.training.standing import Standing, whole_run

Source = Snapshot | Baseline | PathLike | Sequence[Snapshot | Baseline | PathLike]

_WINDOW = 0.05  # of a run's length
_POINTS = 300
# Under these wrappers, a return means what it means in the bare environment.
_SAME_RETURNS = re.compile(r"env\.(FrameStack|ActionRepeat|Transform\w+|(Scale|Clip)Reward)\d*\.")
_BANDS = {
    "quartiles": "mean; band: middle half of the seeds",
    "bootstrap": "IQM; band: 95% bootstrap interval",
}


@dataclasses.dataclass(frozen=True)
class Curve:
    """What a picture needs of one run."""

    label: str
    env: str
    score: str
    direction: str
    history: History
    steps_per_iteration: int
    settings: dict[str, Any]  # which tell it apart from other runs with its label
    scores: Sequence[tuple[int, float]]  # of the monitor's evaluations
    state: str
    seconds: float  # of training; in a sweep, that of the run's whole batch
    is_baseline: bool = False
    offline: bool = False  # its steps are gradient updates, and it has played no episodes

    @property
    def usual_metric(self) -> str:
        """The score; or of an offline run that was never evaluated, a loss."""
        losses = [name for name in ("actor_loss", "critic_loss") if name in self.history.names]
        return losses[0] if self.offline and losses and not self.scores else self.score

    @property
    def seconds_per_step(self) -> float:
        return self.seconds / max(1, self.history.iterations * self.steps_per_iteration)

    def series(self, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps at which a metric was measured, its values, and their weights."""
        if self.offline and metric == self.score:
            steps, scores = np.reshape(self.scores, (-1, 2)).T
            return steps, scores, np.ones(len(steps))
        columns = self.history.columns(self.steps_per_iteration)
        if metric not in columns:
            if self.history.iterations:
                raise unknown("metric", metric, list(columns)[1:])
            return np.zeros(0), np.zeros(0), np.zeros(0)
        values, known = columns[metric], np.isfinite(columns[metric])
        weights = (
            self.history.counts(metric) if metric in self.history.names else np.ones(len(values))
        )
        return columns["steps"][known], values[known], weights[known]


def plot(
    runs: Source | Mapping[str, Source],
    path: PathLike | None = None,
    *,
    metric: str | None = None,
    baselines: bool = False,
    x: str = "steps",
    band: str = "quartiles",
    ax: style.Place = None,
    width: style.Width = None,
) -> Figure:
    """Draw learning curves, one panel per environment.

    Faint lines are raw values. Each seed is smoothed by a trailing average over 5% of the run.
    The bold line and the band summarise those averages over the seeds, as `band` says.

    Args:
        runs: A run, a sweep, a folder of either, a `baseline`, a list of those, or a dict of them
            by label.
        path: A file to write: PNG, SVG, PDF or JPEG.
        metric: A key of `run.metrics`; by default, the environment's score. An offline run has
            that of its monitor's evaluations, or else shows its actor's loss.
        baselines: Also draw the baselines that ship with the package for these environments. If
            their settings differ from a run's, they get a panel of their own.
        x: "steps", or "seconds" of training without compilation. Seeds that were trained together
            each count the time of their whole batch.
        band: "quartiles" draws the mean and the middle half of the seeds. "bootstrap" draws the
            interquartile mean and its 95% interval.
        ax: Matplotlib axes to draw on, one for each panel.
        width: For print: "column", "page" or inches.
    """
    check_view(x, band)
    style.check_picture_path(path)
    curves = told_apart(curves_of(runs))
    if not curves:
        raise InputError("There is nothing to plot. Pass a run, or a folder that holds one.")
    if baselines:
        curves += _baselines_beside(curves, metric)
    curves = by_task(curves)
    envs = list(dict.fromkeys(curve.env for curve in curves))
    labels = list(dict.fromkeys(curve.label for curve in curves))
    figure, panels = style.new_figure(len(envs), ax=ax, width=width)
    for env, axes in zip(envs, panels, strict=True):
        draw_curves(axes, [curve for curve in curves if curve.env == env], labels, metric, x, band)
    return style.save_figure(figure, path)


def check_view(x: str, band: str) -> None:
    """Refuse an axis or a band that does not exist."""
    if x not in ("steps", "seconds"):
        raise unknown("x axis", x, ("steps", "seconds"))
    if band not in _BANDS:
        raise unknown("band", band, _BANDS)


def curves_of(source: Any) -> list[Curve]:
    """One curve per run in anything that `plot` takes."""
    if isinstance(source, Snapshot):
        return [_curve(checkpoint.describe(source, {}), source.history, Standing.of(source))]
    if isinstance(source, Baseline):
        return _baseline_curves(source)
    if isinstance(source, str | os.PathLike):
        warn_if_unfinished(Path(source))
        return list(map(_stored_curve, run_folder.run_folders(source)))
    if isinstance(source, Mapping):
        return [
            dataclasses.replace(curve, label=str(label))
            for label, part in source.items()
            for curve in curves_of(part)
        ]
    if isinstance(source, Sequence):
        return [curve for part in source for curve in curves_of(part)]
    raise InputError(f"Cannot plot {source!r}. Pass a run, or a folder that holds one.")


def _stored_curve(folder: Path) -> Curve:
    whole = run_folder.read_manifest(whole_run(folder, "last")[0])
    return _curve(*run_folder.read_history(folder), Standing.of_record(whole))


def _curve(record: dict[str, Any], history: History, standing: Standing) -> Curve:
    agent, env = (record[role]["name"] or record[role]["class"] for role in ("agent", "env"))
    score, size = record["score"], record["steps_per_iteration"]
    settings, scores = joined_settings(record), record.get("scores", ())
    described = settings, scores, standing.state, record["seconds"]
    env = "a data set" if env == "External" and record.get("offline") else env
    curve = Curve(agent, env, score["name"], score["direction"], history, size, *described)
    return dataclasses.replace(curve, offline=bool(record.get("offline")))


def _baseline_curves(recorded: Baseline) -> list[Curve]:
    described = {
        "agent": {"settings": recorded.settings},
        "env": {"settings": recorded.env_settings},
    }
    named = f"{recorded.label} baseline", recorded.env, "return", "max"
    return [
        Curve(
            *named,
            history,
            1,
            joined_settings(described),
            (),
            "finished",
            seconds,
            is_baseline=True,
        )
        for history, seconds in zip(recorded.histories(), recorded.seconds, strict=True)
    ]


def _baselines_beside(curves: Sequence[Curve], metric: str | None) -> list[Curve]:
    """The shipped curves for the same environments."""
    if metric not in (None, "return"):
        raise InputError(f"The baselines hold only the return, not {metric!r}. Leave metric out.")
    envs = dict.fromkeys(curve.env for curve in curves)
    return [curve for env in envs for curve in curves_of(baselines_on(env))]


def by_task(curves: Sequence[Curve]) -> list[Curve]:
    """Move the runs of another task than their baselines' to a panel that names the difference."""
    setups = {curve.env: curve.settings for curve in curves if curve.is_baseline}

    def panel(curve: Curve) -> str:
        setup = setups.get(curve.env, curve.settings)
        differing = [
            f"{name.removeprefix('env.')}={_shown(curve.settings.get(name, 'default'))}"
            for name in sorted({*curve.settings, *setup})
            if name.startswith("env.") and not _SAME_RETURNS.match(name)
            if curve.settings.get(name) != setup.get(name)
        ]
        return ", ".join([curve.env, *differing])

    return [dataclasses.replace(curve, env=panel(curve)) for curve in curves]


def _shown(value: Any) -> str:
    is_data = isinstance(value, dict) and "crc32" in value
    return f"#{value['crc32']:08x}" if is_data else str(value)[:40]


def remark_on(curves: Sequence[Curve], *, count_seeds: bool = False) -> str:
    """What follows a label in brackets, such as how many of its seeds diverged."""
    several, states = len(curves) > 1, collections.Counter(curve.state for curve in curves)
    parts = [f"{len(curves)} seeds"] if several and count_seeds else []
    for state in ("diverged", "unfinished"):
        if states[state]:
            parts.append(f"{states[state]} {state}" if several else state)
    return f" ({', '.join(parts)})" if parts else ""


def told_apart(curves: list[Curve]) -> list[Curve]:
    """Add to each label the settings in which its runs differ, so that only seeds share one."""
    first: dict[tuple[str, str], dict[str, Any]] = {}
    differing: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for curve in curves:
        group = curve.label, curve.env
        reference = first.setdefault(group, curve.settings)
        differing[group] |= {k for k, value in curve.settings.items() if value != reference.get(k)}

    def label(curve: Curve) -> str:
        names = sorted(differing[curve.label, curve.env])
        return ", ".join([curve.label, *(f"{k}={_shown(curve.settings.get(k))}" for k in names)])

    return [dataclasses.replace(curve, label=label(curve)) for curve in curves]


def moving_average(
    steps: np.ndarray, values: np.ndarray, weights: np.ndarray, span: float
) -> np.ndarray:
    """At each point, the weighted mean of the points in the last `span` steps, itself included."""
    first = np.searchsorted(steps, steps - span, side="right").clip(max=np.arange(len(steps)))
    sums, counts = (np.concatenate([[0], np.cumsum(x)]) for x in (values * weights, weights))
    return (sums[1:] - sums[first]) / (counts[1:] - counts[first])


def draw_curves(
    axes: Axes,
    curves: Sequence[Curve],
    labels: Sequence[str],
    metric: str | None,
    x: str = "steps",
    band: str = "quartiles",
) -> None:
    """Draw the runs of one environment. A label's place in `labels` decides its colour."""
    first = curves[0]
    metric = metric or first.usual_metric

    def along_x(curve: Curve) -> tuple[np.ndarray, ...]:
        steps, *rest = curve.series(metric)
        return steps if x == "steps" else steps * curve.seconds_per_step, *rest

    key = "bold: moving average, faint: raw"
    for index, label in enumerate(labels):
        own, color = [curve for curve in curves if curve.label == label], style.color(index)
        text = style.literal(label) + remark_on(own, count_seeds=True)
        measured = [(curve, series) for curve in own if len((series := along_x(curve))[0])]
        if measured:
            _draw_group(axes, [series for _, series in measured], text, color, band)
            key = f"bold: {_BANDS[band]}" if len(measured) > 1 else key
        elif any(curve.state == "diverged" for curve in own):
            axes.plot([], [], "x", color=color, label=text)
        for curve, (steps, values, _) in measured:
            if curve.state == "diverged":
                axes.plot(steps[-1], values[-1], "x", color=color, markersize=9, mew=2, zorder=4)
    if axes.lines:
        axes.legend(frameon=False, title=key, title_fontsize="small", alignment="left")
    if not any(np.size(line.get_xdata()) for line in axes.lines):
        axes.text(0.5, 0.5, "No episode has ended yet.", ha="center", transform=axes.transAxes)
    lower = metric == first.score and first.direction == "min"
    axes.set_ylabel(
        style.literal(metric).replace("_", " ") + (" (lower is better)" if lower else "")
    )
    axes.set_title(style.literal(first.env))
    if x == "steps":
        style.steps_axis(axes)
        units = {"gradient updates" if x.offline else "environment steps" for x in curves}
        axes.set_xlabel(", or offline, ".join(sorted(units)))
    else:
        axes.set(xlabel="seconds of training", xlim=(0, None))


def _draw_group(
    axes: Axes, group: Sequence[tuple[np.ndarray, ...]], label: str, color: str, band: str
) -> None:
    start, end = min(s[0][0] for s in group), max(s[0][-1] for s in group)
    grid = np.linspace(start, end, _POINTS)
    smooth = []
    for steps, values, weights in group:
        axes.plot(
            steps, values, color=color, alpha=max(0.3 / len(group) ** 0.5, 0.04), linewidth=0.7
        )
        average = moving_average(steps, values, weights, _WINDOW * end)
        # A seed that stopped early drops out; one whose last episode is still going does not.
        right = None if steps[-1] >= (1 - _WINDOW) * end else np.nan
        smooth.append(np.interp(grid, steps, average, right=right))
    centre, low, high = _over_seeds(np.array(smooth), band)
    axes.plot(
        grid,
        centre,
        color=color,
        linewidth=2,
        label=label,
        marker="o" if start == end else None,
        zorder=3,
    )
    if len(group) > 1:
        axes.fill_between(grid, low, high, color=color, alpha=0.25, linewidth=0)


def _over_seeds(curves: np.ndarray, band: str) -> Estimate:
    """The bold line and the band of curves `[seeds, points]`, which are NaN once a seed stopped."""
    if band == "quartiles":
        return Estimate(np.nanmean(curves, 0), *np.nanpercentile(curves, [25, 75], axis=0))
    points = [bootstrap(AGGREGATES["iqm"], at[np.isfinite(at)][None]) for at in curves.T]
    return Estimate(*np.array(points).T)
