"""Pictures of a corridor's speeds, and of a calibration's fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.traffic.model.cells import Diagram
from openclaw_jax.traffic.model.layout import Layout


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
        mesh = draw_speeds(axes, layout, speeds[day], block)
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
