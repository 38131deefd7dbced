"""Pictures of a corridor's speeds, and of a calibration's fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MultipleLocator

from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.traffic.model.agreement import Agreement
from openclaw_jax.traffic.model.diagram import Diagram
from openclaw_jax.traffic.model.layout import Layout


def plot_fit(fit: Agreement, dates: Sequence[str], clock: str, path: PathLike | None) -> Figure:
    """Measured and modelled speeds on the slowest day, and all readings around the diagram."""
    layout, measured, predicted = fit.layout, fit.measured[:2], fit.simulated[:2]
    source = "logged" if fit.measured.has_waiting else "measured"  # only a simulator logs queues
    figure, (left, middle, right) = style.new_figure(3)
    day = np.nansum(np.nanmax(measured[1]) - measured[1], (1, 2)).argmax()
    for axes, speeds, title in (
        (left, measured[1], source.capitalize()),
        (middle, predicted[1], "Fitted model"),
    ):
        mesh = draw_speeds(axes, layout, speeds[day], fit.block)
        axes.set(title=f"{title}, {dates[day]}")
        time_axis(axes, clock)
    figure.colorbar(mesh, ax=[left, middle], label=f"speed, {layout.units}")
    lanes = [layout.lanes_at(detector.at) for detector in layout.detectors]
    for index, (label, (flows, speeds)) in enumerate(
        {source: measured, "model": predicted}.items()
    ):
        density = flows / lanes / speeds * layout.km
        right.scatter(
            density, flows / lanes, 4, style.color(index), alpha=0.4, linewidths=0, label=label
        )
    diagram = Diagram.of(layout)
    free = np.linspace(0, diagram.capacity, 20)
    line = np.append(diagram.free_density(free), diagram.jam_density) * layout.km, [*free, 0]
    right.plot(*line, color="0.15", linewidth=1, label="fitted diagram")
    right.set(
        title="All days left out",
        xlabel=f"vehicles per {layout.length_unit.removesuffix('s')} and lane",
        ylabel="veh/h in a lane",
    )
    right.legend(frameon=False, markerscale=3)
    return style.save_figure(figure, path)


def draw_speeds(axes: Any, layout: Layout, speeds: np.ndarray, block: int) -> Any:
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


def time_axis(axes: Any, clock: str) -> None:
    """Label an axis of minutes with the time of day, if the days begin at a known one."""
    if not clock:
        axes.set_xlabel("minute")
        return
    hours, minutes = map(int, clock.split(":"))
    first, span = 60 * hours + minutes, axes.get_xlim()[1]
    step = next((x for x in (1, 2, 5, 10, 15, 30, 60, 120, 180) if span <= 6 * x), 240)
    axes.xaxis.set_major_locator(MultipleLocator(step, offset=-first % step))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: "{:02}:{:02}".format(*divmod(first + round(x), 60)))
    )
    axes.set_xlabel("time of day")
