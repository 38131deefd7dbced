"""Time-space diagrams of controllers side by side."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from openclaw_jax.core.errors import checked_seed
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting import style
from openclaw_jax.traffic.control.checks import check_policies, check_traffic
from openclaw_jax.traffic.control.days import median_index
from openclaw_jax.traffic.model.cells import before_meters
from openclaw_jax.traffic.model.corridor import Corridor, Trace
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.traffic.model.pictures import draw_speeds, time_axis
from openclaw_jax.traffic.model.scene import density_scale
from openclaw_jax.training.rollout import rollout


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
        policies: The policies, by the label to show.
        env: The road and its demand.
        path: A file to write: PNG, SVG, PDF or JPEG.
        seed: Decides the day, which is the same for all policies.
        title: Shown above the diagrams.
        ax: Matplotlib axes to draw on, in two rows, with a column for each policy.
        width: For print: "column", "page" or inches.
    """
    check_traffic(env)
    check_policies(policies, env)
    if path is not None:
        style.check_picture_path(path)
    key = jax.random.key(np.uint32(checked_seed(seed)))
    figure, panels = style.new_figure(
        2 * len(policies), columns=len(policies), row_heights=(3.6, 1.6), ax=ax, width=width
    )
    above, below = panels[: len(policies)], panels[len(policies) :]
    minutes, km = np.arange(env.max_steps + 1), env.model.edges
    limit_scale = BoundaryNorm(env.limit(np.arange(env.levels + 1) - 0.5), 256)
    for (label, policy), road, signs in zip(policies.items(), above, below, strict=True):
        day = jax.tree.map(lambda x: x[:, 0], rollout(policy, env, key, 1, states=True).next_state)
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
        signs.set_yticks(np.arange(len(env.zones)) + 1)
        for axes in (road, signs):
            time_axis(axes, env.clock)
        road.set_xlabel("")
    above[0].set_ylabel("km along the road")
    below[0].set_ylabel("zone")
    figure.colorbar(densities, ax=above, label="density, veh/km/lane", extend="max")
    ticks = env.limit(np.arange(0, env.levels, max(1, env.levels // 4)))
    figure.colorbar(limits, ax=below, label="limit, km/h", ticks=ticks, aspect=8)
    if title:
        figure.suptitle(style.literal(title))
    return style.save_figure(figure, path)


def plot_report(
    env: Corridor, traces: dict[str, Trace], spent: dict[str, np.ndarray], path: PathLike | None
) -> Figure:
    """Draw each controller's speeds, limits and rates on one day, and its time on all days."""
    layout, count = env.layout, len(traces)
    first, reference = next(iter(spent.items()))
    day = median_index(reference)
    heights = {"roads": 3.4, "signs": 1.5 * bool(layout.signs), "rates": 1.5 * bool(layout.meters)}
    heights |= {"queues": heights["rates"], "days": 2.8}
    heights = {row: height for row, height in heights.items() if height}
    figure, panels = style.new_figure(
        len(heights) * count, columns=count, row_heights=list(heights.values())
    )
    rows = {row: panels[i * count : (i + 1) * count] for i, row in enumerate(heights)}
    roads, signs, days = rows["roads"], rows.get("signs", []), rows["days"]
    most = 1.05 * max(x.max() for x in spent.values()) or 1
    least = 0.95 * min(x.min() for x in spent.values())
    for index, (name, trace) in enumerate(traces.items()):
        speeds = draw_speeds(roads[index], layout, trace.minutes.speeds[day], 1)
        roads[index].set_title(f"{style.literal(name)}: {spent[name][day]:,.0f} vehicle-hours")
        if layout.signs:
            edges = np.arange(env.max_steps + 1), np.arange(len(layout.signs) + 1) + 0.5
            limits = env.rules.limits[trace.levels[day]].T
            signs[index].pcolormesh(*edges, limits, cmap=speeds.cmap, norm=speeds.norm)
            signs[index].set_ylabel("sign")
            signs[index].yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        if layout.meters:
            _draw_meters(rows["rates"][index], rows["queues"][index], env, trace, day)
            longest = max(
                before_meters(x.minutes)[day][:, env.meters.entries].max() for x in traces.values()
            )
            rows["queues"][index].set_ylim(0, 1.1 * max(longest, env.meters.storage.max()))
        for axes in panels[index:-count:count]:
            axes.set_xlim(0, env.max_steps)
            time_axis(axes, env.clock)
            axes.xaxis.label.set_visible(axes is panels[index - 2 * count])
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


def _draw_meters(rates: Any, queues: Any, env: Corridor, trace: Trace, day: int) -> None:
    """Each meter's rate while it is on, and its queue beside its storage."""
    edges = np.arange(env.max_steps + 1)
    for index, (entry, meter) in enumerate(env.layout.meters.items()):
        label = style.literal(env.layout.label(env.layout.on_ramps[entry - 1]))
        color = style.color(index)
        shown = np.where(np.isinf(trace.rates[day, :, index]), np.nan, trace.rates[day, :, index])
        rates.step(edges, np.append(shown, shown[-1]), where="post", color=color)
        queues.plot(
            edges[1:], before_meters(trace.minutes)[day, :, entry], color=color, label=label
        )
        queues.axhline(meter.storage, color=color, linestyle=":", linewidth=1)
    rates.set(ylabel="meter, veh/h", ylim=(0, 1.1 * env.meters.table[:, -2].max()))
    queues.set_ylabel("queue at the meter\n(dotted: storage)")
    queues.legend(frameon=False, fontsize="small", loc="upper left")


def _mark_road(axes: Any, env: Traffic) -> None:
    marks = [(env.ramp_cell, "ramp", "-")]
    marks += [(first, f"zone {i + 1}", ":") for i, (first, _) in enumerate(env.zones)]
    marks += [(last + 1, "", ":") for _, last in env.zones]
    for cell, text, line in marks:
        axes.axhline(cell * env.cell_length, color="0.15", linestyle=line, linewidth=0.8)
        axes.annotate(
            text, (0, cell * env.cell_length), (3, 3), textcoords="offset points", fontsize="small"
        )
