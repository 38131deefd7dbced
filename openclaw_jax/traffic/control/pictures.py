"""Time-space diagrams."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.colors import BoundaryNorm, TwoSlopeNorm
from matplotlib.figure import Figure

from openclaw_jax.core.errors import InputError, checked_seed
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.reporting.replay import episode
from openclaw_jax.traffic.control.evaluation import check_traffic
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.evaluation import check_policy


def density_scale(env: Traffic) -> TwoSlopeNorm:
    """Blue flows freely and red is congested; the scale turns at the critical density."""
    return TwoSlopeNorm(env.critical_density, 0, (env.critical_density + env.jam_density) / 2)


def plot_density(
    policies: Mapping[str, Policy],
    env: Traffic,
    path: PathLike | None = None,
    *,
    seed: int = 0,
    title: str = "",
    ax: style.Place = None,
    width: style.Width = None,
) -> Figure:
    """Draw one day under each policy, side by side: density above, the posted limits below.

    Args:
        policies: By the label to show.
        env: The road and its demand.
        path: A file to write: PNG, SVG, PDF or JPEG.
        seed: Decides the day, which is the same for all policies.
        title: Shown above the diagrams.
        ax: Matplotlib axes to draw on, in two rows, with a column for each policy.
        width: For print: "column", "page" or inches.
    """
    check_traffic(env)
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must be a dict of policies by label. Try {'agent': run.policy}.")
    key = jax.random.key(np.uint32(checked_seed(seed)))
    figure, panels = style.new_figure(
        2 * len(policies), columns=len(policies), row_heights=(3.6, 1.6), ax=ax, width=width
    )
    above, below = panels[: len(policies)], panels[len(policies) :]
    minutes, km = np.arange(env.max_steps + 1), np.arange(env.cells + 1) * env.cell_length
    limit_scale = BoundaryNorm(env.limit(np.arange(env.levels + 1) - 0.5), 256)
    for (label, policy), road, signs in zip(policies.items(), above, below, strict=True):
        check_policy(policy, env)
        day = jax.device_get(episode(policy, env, key)[0])
        densities = road.pcolormesh(
            minutes, km, day.density.T, cmap="RdBu_r", norm=density_scale(env)
        )
        road.set_title(
            f"{style.literal(str(label))}: {day.total_time_spent[-1]:,.0f} vehicle-hours\n"
            f"longest queue before the road: {day.queues[:, 0].max():,.0f} vehicles",
            fontsize="medium",
        )
        _mark_road(road, env)
        limits = signs.pcolormesh(
            minutes,
            np.arange(len(env.zones) + 1) + 0.5,
            day.limits.T,
            cmap="viridis",
            norm=limit_scale,
        )
        signs.set(xlabel="minute", yticks=np.arange(len(env.zones)) + 1)
    above[0].set_ylabel("km along the road")
    below[0].set_ylabel("zone")
    figure.colorbar(densities, ax=above, label="density, veh/km/lane", extend="max")
    ticks = env.limit(np.arange(0, env.levels, max(1, env.levels // 4)))
    figure.colorbar(limits, ax=below, label="limit, km/h", ticks=ticks, aspect=8)
    if title:
        figure.suptitle(style.literal(title))
    return style.save_figure(figure, path)


def _mark_road(axes: Any, env: Traffic) -> None:
    marks = [(env.ramp_cell, "ramp", "-")]
    marks += [(first, f"zone {i + 1}", ":") for i, (first, _) in enumerate(env.zones)]
    marks += [(last + 1, "", ":") for _, last in env.zones]
    for cell, text, line in marks:
        axes.axhline(cell * env.cell_length, color="0.15", linestyle=line, linewidth=0.8)
        axes.annotate(
            text, (0, cell * env.cell_length), (3, 3), textcoords="offset points", fontsize="small"
        )
