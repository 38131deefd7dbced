"""A report as a picture."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openclaw_jax.alignment.reports.findings import ALL
from openclaw_jax.alignment.reports.wording import topic
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style


def plot_report(
    report: dict[str, Any], path: PathLike | None, ax: style.Place = None, width: style.Width = None
) -> Figure:
    """Each option's chance of being the best in each kind of task, above the rewards so far."""
    groups = {
        name: group
        for name, group in report["groups"].items()
        if name == ALL or group["tasks"] < report["tasks"]  # it would repeat the first row
    }
    figure, (table, curve) = style.new_figure(
        2, columns=1, row_heights=(1.6 + 0.27 * len(groups), 2.4), ax=ax, width=width
    )
    table.grid(False)
    table.set_title("Chance that an option is the best, in per cent", pad=22)
    if groups:
        _draw_chances(table, groups, _columns(report))
    else:
        table.text(0.5, 0.5, report["findings"][0], ha="center")
        table.set_axis_off()
    _draw_rewards(curve, np.array(report["steady_rewards"]))
    return style.save_figure(figure, path)


def _columns(report: dict[str, Any]) -> dict[str, list[Any]]:
    """The options to show, by head. Assistants that did no task are left out."""
    heads = {head: list(options) for head, options in report["groups"][ALL]["best"].items()}
    heads["agent"] = [name for name in heads["agent"] if name in report["agent_usage"]]
    return {head: options for head, options in heads.items() if options}


def _draw_chances(table: Axes, groups: dict[str, Any], heads: dict[str, list[Any]]) -> None:
    columns = [(head, option) for head, options in heads.items() for option in options]
    values = np.array([[g["best"][head][x] for head, x in columns] for g in groups.values()])
    table.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), x in np.ndenumerate(values):
        color = "white" if x > 0.6 else "black"
        table.text(column, row, f"{100 * x:.0f}", ha="center", va="center", size=8, color=color)
    words = [{True: "ask", False: "do not"}.get(option, option) for _, option in columns]
    table.set_xticks(range(len(words)), map(style.literal, words), rotation=30, ha="right")
    table.set_yticks(
        range(len(groups)), [style.literal(f"{k} ({g['tasks']:,})") for k, g in groups.items()]
    )
    edge = -0.5
    for head, options in heads.items():
        heading = style.literal(topic(head).removeprefix("the "))
        table.text(edge + len(options) / 2, -0.65, heading, ha="center", size=9)
        edge += len(options)
        table.axvline(edge, color="white", linewidth=4)
    table.spines[:].set_visible(False)


def _draw_rewards(curve: Axes, rewards: np.ndarray) -> None:
    tasks, window = np.arange(1, len(rewards) + 1), max(10, len(rewards) // 20)
    curve.plot(
        tasks, rewards, ".", color=style.color(0), alpha=0.3, markersize=4, label="each task"
    )
    means = [rewards[max(0, end - window) : end].mean() for end in tasks]
    curve.plot(tasks, means, color=style.color(0), label=f"mean of the last {window}")
    curve.set(xlabel="completed tasks", ylabel="how well it went", ylim=(0, 1))
    curve.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    curve.legend(loc="lower right", ncols=2, frameon=False)
