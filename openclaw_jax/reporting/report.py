"""One self-contained HTML page about some runs."""

import base64
import collections
import html
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_count, format_estimate, format_number, printable
from openclaw_jax.envs.base import sign_of
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file
from openclaw_jax.io.text import without_controls
from openclaw_jax.reporting import convergence, style
from openclaw_jax.reporting.curves import (
    Curve,
    Source,
    by_task,
    curves_of,
    draw_curves,
    remark_on,
    told_apart,
)
from openclaw_jax.reporting.statistics import Estimate, mean_interval

_LAST = 0.1  # of a run: what its final score is averaged over
_MOST_FITS = 24
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem 1.2rem .3rem 0; text-align: left; border-bottom: 1px solid #ddd }
img { max-width: 100% } p { color: #555; max-width: 48rem }
"""
_METHOD = (
    "The final score is the mean of the training episodes in a run's last tenth, exploration "
    "included. Its 95% interval is over seeds; for a single run, over the rows of that tenth. "
    "Seeds that diverged are left out, unless all did. "
    "The best evaluation is the mean over seeds of each one's best greedy score."
)
_VERDICTS = (
    "The mean over seeds is cut into 40 spans. It has converged if its last fifth is level, to "
    "within 5% of its range or its noise. A plateau is a level fifth that was followed by a "
    "gain. The asymptote is that of the dashed curve: an extrapolation, and no promise."
)


class Group(NamedTuple):
    """The seeds of one configuration."""

    label: str
    curves: list[Curve]
    final: Estimate | None
    steps: np.ndarray
    values: np.ndarray
    diagnosis: convergence.Diagnosis


def report(runs: Source | Mapping[str, Source], path: PathLike = "report.html") -> Path:
    """Write curves, final scores, the settings that differ, and convergence, as one HTML file.

    `runs` is what `plot` takes. A run that is still going is shown as of its last checkpoint.
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{os.fspath(path)} must end in .html. Try report.html.")
    check_replaceable(path)
    by_env: dict[str, dict[str, list[Curve]]] = collections.defaultdict(dict)
    for curve in by_task(told_apart(curves_of(runs))):
        by_env[curve.env].setdefault(curve.label, []).append(curve)
    if not by_env:
        raise InputError("There is nothing to report. Pass a run, or a folder that holds one.")
    sections = [
        _section(env, [_group(*x) for x in groups.items()]) for env, groups in by_env.items()
    ]
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Training report</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<h1>Training report</h1>{''.join(sections)}"
        f"<h2>Method</h2><p>{_METHOD}</p><p>{_VERDICTS}</p></html>"
    )
    write_file(path, page.encode())
    return Path(path)


def _group(label: str, curves: list[Curve]) -> Group:
    sound = [curve for curve in curves if curve.state != "diverged"] or curves
    series = [s for curve in sound if len((s := curve.series(curve.score))[0])]
    if not series:
        return Group(
            label, curves, None, np.zeros(0), np.zeros(0), convergence.Diagnosis("too short")
        )
    tails = [[x[s[0] >= (1 - _LAST) * s[0][-1]] for x in s[1:]] for s in series]
    finals = np.array([np.average(values, weights=weights) for values, weights in tails])
    final = mean_interval(finals if len(finals) > 1 else tails[0][0])._replace(value=finals.mean())
    # Each seed weighs the same. One that is shorter than the others stays at its last level.
    each = [convergence.binned(*one) for one in series]
    steps = max((x for x, _ in each), key=lambda x: x[-1])
    values = np.mean([np.interp(steps, *one) for one in each], 0)
    sign = sign_of(curves[0].direction)
    return Group(label, curves, final, steps, values, convergence.diagnose(steps, values, sign))


def _section(env: str, groups: list[Group]) -> str:
    curves = [curve for group in groups for curve in group.curves]
    figure, [axes] = style.new_figure(1, row_heights=[4.4])
    draw_curves(axes, curves, [group.label for group in groups], None)
    name = curves[0].score.replace("_", " ")
    headings = "", "Seeds", _unit(curves), f"Final {name}", "Best evaluation", "State"
    parts = [
        f"<h2>{_text(env)}</h2>",
        _image(figure, f"Learning curves on {env}"),
        _table([headings, *map(_result_row, groups)]),
    ]
    settings = [group.curves[0].settings for group in groups]
    shared = [name for name in settings[0] if all(name in own for own in settings)]
    if differing := [n for n in shared if len({repr(own[n]) for own in settings}) > 1]:
        rows = [[g.label, *(g.curves[0].settings[n] for n in differing)] for g in groups]
        parts += ["<h3>Settings that differ</h3>", _table([["", *differing], *rows])]
    headings = "", "Curve", "Settled at step", "Plateaus", "Fit", "Asymptote"
    parts += ["<h3>Convergence</h3>", _table([headings, *map(_diagnosis_row, groups)])]
    if shown := [(i, g) for i, g in enumerate(groups) if len(g.steps)][:_MOST_FITS]:
        figure, panels = style.new_figure(len(shown))
        for (index, group), axes in zip(shown, panels, strict=True):
            _draw_fit(axes, group, style.color(index), name)
        parts.append(_image(figure, "Fitted learning curves"))
    return "".join(parts)


def _unit(curves: list[Curve]) -> str:
    """What these runs count."""
    offline = {curve.offline for curve in curves}
    return "Steps or updates" if len(offline) > 1 else "Updates" if any(offline) else "Steps"


def _result_row(group: Group) -> list[object]:
    curves, choose = group.curves, min if group.curves[0].direction == "min" else max
    bests = [choose(score for _, score in c.scores) for c in curves if c.scores]
    states = collections.Counter(curve.state for curve in curves)
    why_none = "none: it plays no episodes" if curves[0].offline else "no episode has ended"
    return [
        group.label,
        len(curves),
        f"{max(c.history.iterations * c.steps_per_iteration for c in curves):,}",
        format_estimate(group.final) if group.final else why_none,
        format_number(float(np.mean(bests))) if bests else "",
        ", ".join(f"{n} {state}" if len(states) > 1 else state for state, n in states.items()),
    ]


def _diagnosis_row(group: Group) -> list[object]:
    verdict, settled, plateaus, fit = group.diagnosis
    limit = "" if fit is None else "not yet in sight"
    if fit is not None and fit.asymptote is not None:
        limit = f"{format_number(fit.asymptote)} ± {fit.margin:.2g}"
    return [
        group.label + remark_on(group.curves),
        verdict,
        "" if settled is None else format_count(settled),
        ", ".join(f"{format_count(a)} to {format_count(b)}" for a, b in plateaus),
        fit.shape if fit else "",
        limit,
    ]


def _draw_fit(axes: Any, group: Group, color: str, name: str) -> None:
    verdict, _, plateaus, fit = group.diagnosis
    axes.plot(group.steps, group.values, ".", color=color)
    for span in plateaus:
        axes.axvspan(*span, color="0.9", zorder=0)
    if fit is not None:
        ahead = np.linspace(group.steps[0], 1.25 * group.steps[-1], 200)
        axes.plot(ahead, fit.curve(ahead), "--", color="0.25", linewidth=1)
        if fit.asymptote is not None:
            axes.axhline(fit.asymptote, color=color, linestyle=":")
    axes.set_title(
        f"{style.literal(group.label)}{remark_on(group.curves)}\n{verdict}", fontsize="medium"
    )
    axes.set_ylabel(style.literal(name))
    style.steps_axis(axes)


def _text(value: object) -> str:
    return html.escape(printable(without_controls(str(value))))


def _table(rows: Sequence[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(x)}</{tag}>" for x in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<div><table>{line(rows[0], 'th')}{body}</table></div>"


def _image(figure: Any, text: str) -> str:
    data, width = base64.b64encode(style.render(figure, "png")).decode(), 90 * figure.get_figwidth()
    return f'<img alt="{_text(text)}" width="{width:.0f}" src="data:image/png;base64,{data}">'


def summary_html(run: Any) -> str:
    """A run as a notebook shows it."""
    [curve] = curves_of(run)
    group = _group(curve.label, [curve])
    figure, [axes] = style.new_figure(1, row_heights=[3.2])
    draw_curves(axes, [curve], [curve.label], None)
    _, _, steps, final, _, state = _result_row(group)
    headings = "Agent", "Environment", "Seed", _unit([curve]), f"Final {curve.score}", "State"
    table = _table([headings, [curve.label, curve.env, run.seed, steps, final, state]])
    return table + _image(figure, "Learning curve")
