"""One frame of Traffic-v0, for `replay`."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import TwoSlopeNorm

from openclaw_jax.envs.canvas import WIDTH, Canvas

_FLOOR, _TALLEST = 215, 130


def density_scale(env: Any) -> TwoSlopeNorm:
    """A colour scale that turns from blue (free flow) to red (a queue) at the critical density."""
    critical = env.diagram.critical_density
    return TwoSlopeNorm(critical, 0, (critical + env.jam_density) / 2)


def freeway(env: Any, state: Any) -> np.ndarray:
    """A bar for each cell's density, and a sign for each zone's limit."""
    canvas = Canvas()
    edges, scale = np.linspace(60, WIDTH - 20, env.cells + 1), density_scale(env)
    for left, right, density in zip(edges, edges[1:], state.density.tolist(), strict=False):
        shade = tuple(map(int, colormaps["RdBu_r"](scale(density), bytes=True)[:3]))
        top = _FLOOR - _TALLEST * max(density, 0) / env.jam_density
        canvas.box((left, top), (right, _FLOOR), "#777777")
        canvas.box(
            (left + 0.5, min(top + 0.5, _FLOOR)), (max(right - 0.5, left + 0.5), _FLOOR), shade
        )
    critical = _FLOOR - _TALLEST * env.diagram.critical_density / env.jam_density
    canvas.line([(edges[0], critical), (edges[-1], critical)], "#999999", 1)
    canvas.text((edges[0] - 4, critical), "critical", "rm")
    canvas.text((edges[0] - 4, _FLOOR - _TALLEST), "jam", "rm")
    canvas.line([(edges[0], _FLOOR), (edges[-1], _FLOOR)], "#222222", 2)
    for (first, last), limit in zip(env.zones, state.limits.tolist(), strict=True):
        middle = (edges[first] + edges[last + 1]) / 2, 56
        canvas.line([(edges[first] + 3, 56), (edges[last + 1] - 3, 56)], "#999999", 2)
        canvas.disc(middle, 19, "#CC2222")
        canvas.disc(middle, 15, "white")
        canvas.text(middle, f"{limit:.0f}")
    ramp = edges[env.ramp_cell]
    canvas.line([(ramp - 50, _FLOOR + 30), (ramp + 8, _FLOOR)], "#222222", 3)
    canvas.text((max(ramp - 20, 300), _FLOOR + 44), f"{state.queues[1]:.0f} wait on the ramp")
    canvas.text((10, _FLOOR + 44), f"{state.queues[0]:.0f} wait to enter", "lm")
    canvas.text(
        (WIDTH / 2, _FLOOR + 70), "density by cell; traffic flows to the right; limits in km/h"
    )
    return canvas.finished()
