"""Pictures of a corridor: controllers side by side, and a calibration's fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.traffic.control.days import Trace
from openclaw_jax.traffic.model.cells import Diagram
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.layout import Layout


def plot_report(
    env: Corridor, traces: dict[str, Trace], spent: dict[str, np.ndarray], path: PathLike | None
) -> Figure:
    """For each controller: one day's speeds, its limits, and every day against the first's."""
    layout, count = env.layout, len(traces)
    first, reference = next(iter(spent.items()))
    day = np.argsort(reference)[len(reference) // 2]
    figure, panels = style.new_figure(3 * count, columns=count, row_heights=(3.4, 1.5, 2.8))
    roads, signs, days = (panels[row * count : (row + 1) * count] for row in range(3))
    most = 1.05 * max(x.max() for x in spent.values()) or 1
    least = 0.95 * min(x.min() for x in spent.values())
    for index, (name, trace) in enumerate(traces.items()):
        speeds = _draw_speeds(roads[index], layout, trace.minutes.speeds[day], 1)
        roads[index].set_title(f"{style.literal(name)}: {spent[name][day]:,.0f} vehicle-hours")
        edges = np.arange(env.max_steps + 1), np.arange(len(layout.signs) + 1) + 0.5
        limits = env.rules.limits[trace.levels[day]].T
        signs[index].pcolormesh(*edges, limits, cmap=speeds.cmap, norm=speeds.norm)
        signs[index].set(xlabel="minute", ylabel="sign")
        signs[index].yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        if index == 0:
            days[0].hist(reference, 20, range=(least, most), color=style.color(0))
            days[0].set(xlabel="vehicle-hours", ylabel="days")
            days[0].yaxis.set_major_locator(MaxNLocator(5, integer=True))
            continue
        days[index].axline((least, least), slope=1, color="0.5", linewidth=0.8)
        days[index].scatter(reference, spent[name], 12, style.color(index))
        days[index].set(
            xlim=(least, most),
            ylim=(least, most),
            xlabel=f"each day's vehicle-hours under {style.literal(first)}",
            ylabel=f"under {style.literal(name)}",
        )
    figure.colorbar(
        speeds, ax=[*roads, *signs], label=f"speed at detectors, and limit, {layout.units}"
    )
    figure.suptitle(f"Above, the day of median congestion: {env.dates[day]}")
    return style.save_figure(figure, path)


def plot_fit(
    layout: Layout,
    dates: Sequence[str],
    measured: tuple[np.ndarray, np.ndarray],
    predicted: tuple[np.ndarray, np.ndarray],
    block: int,
    path: PathLike | None,
) -> Figure:
    """Measured and modelled speeds on the slowest day, and all readings around the diagram."""
    figure, (left, middle, right) = style.new_figure(3)
    day = np.nansum(np.nanmax(measured[1]) - measured[1], (1, 2)).argmax()
    for axes, speeds, title in (
        (left, measured[1], "Measured"),
        (middle, predicted[1], "Fitted model"),
    ):
        mesh = _draw_speeds(axes, layout, speeds[day], block)
        axes.set(title=f"{title}, {dates[day]}", xlabel="minute")
    figure.colorbar(mesh, ax=[left, middle], label=f"speed, {layout.units}")
    lanes = [layout.lanes_at(detector.at) for detector in layout.detectors]
    for index, (label, (flows, speeds)) in enumerate(
        {"measured": measured, "model": predicted}.items()
    ):
        density = flows / lanes / speeds * layout.km
        right.scatter(
            density, flows / lanes, 4, style.color(index), alpha=0.4, linewidths=0, label=label
        )
    diagram = Diagram.of(layout)
    corners = np.array([0, diagram.critical_density, diagram.jam_density]) * layout.km
    right.plot(corners, [0, diagram.capacity, 0], color="0.15", linewidth=1, label="fitted diagram")
    right.set(
        title="All days left out",
        xlabel=f"vehicles per {layout.length_unit.removesuffix('s')} and lane",
        ylabel="veh/h in a lane",
    )
    right.legend(frameon=False, markerscale=3)
    return style.save_figure(figure, path)


def _draw_speeds(axes: Any, layout: Layout, speeds: np.ndarray, block: int) -> Any:
    """A time-space diagram, in which each detector stands for the road that is nearest to it."""
    places = np.array([detector.at for detector in layout.detectors])
    edges = [0, *(places[:-1] + places[1:]) / 2, layout.length]
    scale = Normalize(0, layout.rules.limits[-1])
    minutes = block * np.arange(len(speeds) + 1)
    mesh = axes.pcolormesh(minutes, edges, speeds.T / layout.km, cmap="RdYlBu", norm=scale)
    for word, ramps in (("on", layout.on_ramps), ("off", layout.off_ramps)):
        for ramp in ramps:
            axes.axhline(ramp.at, color="0.15", linewidth=0.6)
            axes.annotate(
                f"{word}: {style.literal(layout.label(ramp))}",
                (0, ramp.at),
                (3, 3),
                textcoords="offset points",
                fontsize="small",
                bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
            )
    axes.set_ylabel(f"{layout.length_unit} along the road")
    return mesh
