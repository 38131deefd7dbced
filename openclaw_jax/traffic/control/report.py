"""Controllers side by side on the same days of a corridor, in the model or in SUMO."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import Progress

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.policy import Policy
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, csv_text, spreadsheet_text
from openclaw_jax.io.guard import write_file
from openclaw_jax.reporting.statistics import Estimate, mean_interval
from openclaw_jax.traffic.control.checks import check_policies
from openclaw_jax.traffic.control.days import fixed_days, run_in_model
from openclaw_jax.traffic.control.pictures import plot_report
from openclaw_jax.traffic.model.corridor import Corridor, Trace
from openclaw_jax.traffic.outputs import check_outputs
from openclaw_jax.traffic.sumo import closed_loop as sumo
from openclaw_jax.traffic.sumo.detector_log import breakdown_notes, detector_rows
from openclaw_jax.traffic.sumo.network import DRIVERS, Drivers

SUMO_DAYS = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `compare` found. `print` gives its table. The first controller is the reference."""

    env: Corridor  # its demand is exactly the days compared
    simulator: str
    traces: dict[str, Trace]
    counts: Path | None = None  # the file that the days came from

    @property
    def days(self) -> tuple[str, ...]:
        """Each day's date or label."""
        return self.env.dates

    def by_day(self, name: str) -> dict[str, np.ndarray]:
        """A controller's figures, each with a value for every day.

        `time_spent` is in vehicle-hours, and includes the wait to enter. `delay` is the part of it
        beyond driving the same distance at the free speed, or in SUMO at the highest limit.
        `origin_queue` and `ramp_queue` are the most vehicles that waited at once before the road,
        and on any one ramp. `sign_changes` counts the changes of all signs.
        """
        if name not in self.traces:
            raise unknown("controller", name, self.traces)
        minutes, levels = self.traces[name].minutes, self.traces[name].levels
        spent = minutes.time_spent.sum(1, dtype=float)
        queues = np.maximum(minutes.queues.max(1), 0)
        diagram = self.env.diagram
        speed = diagram.highest_limit if self.simulator == "sumo" else diagram.free_speed
        return {
            "time_spent": spent,
            "delay": spent - minutes.distance.sum(1, dtype=float) / speed,
            "origin_queue": queues[:, 0],
            "ramp_queue": queues[:, 1:].max(1, initial=0),
            "sign_changes": (np.diff(levels, axis=1, prepend=self.env.rules.top) != 0).sum((1, 2)),
        }

    def saving(self, name: str) -> Estimate:
        """Vehicle-hours saved a day against the first controller, with a paired 95% interval."""
        reference = self.by_day(next(iter(self.traces)))["time_spent"]
        return mean_interval(reference - self.by_day(name)["time_spent"])

    def summary(self) -> dict[str, Any]:
        """All figures as plain values, for JSON."""
        names = list(self.traces)
        return {
            "simulator": self.simulator,
            "days": self.days,
            "by_day": {
                name: {figure: values.tolist() for figure, values in self.by_day(name).items()}
                for name in names
            },
            "saving": {name: self.saving(name)._asdict() for name in names[1:]},
        }

    def __repr__(self) -> str:
        first, *others = self.traces
        heads = ["time spent", "delay", "origin queue", "ramp queue", "sign changes"]
        rows = [["controller", *heads, "saved (95% interval)"]]
        for name in self.traces:
            means = [f"{values.mean():,.1f}" for values in self.by_day(name).values()]
            rows.append([name, *means, _interval(self.saving(name)) if name in others else ""])
        where = "SUMO" if self.simulator == "sumo" else "the model"
        lines = [
            f"Means of {len(self.days):,} day(s) in {where}. Times are in vehicle-hours, and "
            "queues are a day's longest, in vehicles.",
            format_table(rows),
        ]
        if len(self.days) > 1:
            unproven = [name for name in others if not self.saving(name).low > 0]
            lines += [f"{name} shows no clear gain over {first}." for name in unproven]
        if self.simulator == "sumo":
            lines += breakdown_notes(self.env, self.traces[first].minutes, first)
        else:
            drop = self.env.diagram.capacity_drop
            lines.append(f"Any gain rests on the model's capacity drop of {drop:.1%}.")
        return "\n".join(lines)

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the day of median congestion under each controller, and all days' time spent."""
        check_outputs([] if path is None else [path], [self.counts])
        spent = {name: self.by_day(name)["time_spent"] for name in self.traces}
        return plot_report(self.env, self.traces, spent, path)

    def save(self, folder: PathLike) -> None:
        """Write days.csv and report.png. From SUMO, also the first controller's detectors.csv."""
        check_report_folder(folder, self.simulator, self.counts)
        folder, figures = Path(folder), {name: self.by_day(name) for name in self.traces}
        rows: list[list[Any]] = [["day", "controller", *next(iter(figures.values()))]]
        for day, label in enumerate(self.days):
            for name, measures in figures.items():
                values = [f"{round(float(x[day]), 2) + 0:g}" for x in measures.values()]
                rows.append([label, spreadsheet_text(name), *values])
        with folders.hold(folder):
            write_file(folder / "days.csv", csv_text(rows).encode())
            if self.simulator == "sumo":
                readings = detector_rows(self.env, next(iter(self.traces.values())).minutes)
                write_file(folder / "detectors.csv", csv_text(readings).encode())
            self.plot(folder / "report.png")


def check_report_folder(folder: PathLike, simulator: str, *inputs: PathLike | None) -> None:
    """Refuse a folder in which `Report.save` would replace an input, or someone else's file."""
    names = ["days.csv", "report.png", *["detectors.csv"] * (simulator == "sumo")]
    check_outputs([Path(folder, name) for name in names], inputs)


def sumo_days(env: Corridor, days: int | None, seed: int) -> Corridor:
    """The corridor with just the days to run in SUMO."""
    if days is None and isinstance(env.demand, str):
        days = SUMO_DAYS
    return fixed_days(env, days, seed, repeat=True)


def _interval(estimate: Estimate) -> str:
    value, low, high = estimate
    return f"{value:,.1f}" if np.isnan(low) else f"{value:,.1f} ({low:,.1f} to {high:,.1f})"


def compare(
    policies: Mapping[str, Policy],
    env: Corridor,
    days: int | None = None,
    *,
    seed: int = 0,
    simulator: Literal["model", "sumo"] = "model",
    drivers: Drivers = "idm",
    sumo_folder: PathLike | None = None,
    progress: bool = False,
) -> Report:
    """Run each policy on the same days of a corridor.

    Args:
        policies: The policies, by name. The others are compared with the first, such as no control.
        env: The corridor and its demand.
        days: How many. By default, each recorded day, or 200 random ones (20 in SUMO). SUMO
            repeats recorded days with other seeds, if there are too few.
        seed: Decides the random days, the detectors' noise, and SUMO's vehicles.
        simulator: "sumo" needs the extra `sumo`.
        drivers: The driver model in SUMO: "idm", which has a capacity drop at merges, or SUMO's
            own default, "krauss".
        sumo_folder: Where to keep SUMO's input files.
        progress: Show a progress bar for SUMO, on a terminal.
    """
    if not isinstance(env, Corridor):
        raise InputError(f"This needs the environment Corridor-v0, got {type(env).__name__}.")
    check_policies(policies, env)
    for kind, word, words in (
        ("simulator", simulator, ("model", "sumo")),
        ("drivers", drivers, DRIVERS),
    ):
        if word not in words:
            raise unknown(kind, word, words)
    counts = env.source.path if env.source else None
    if simulator == "model":
        env = fixed_days(env, days, seed)
        traces = {str(name): run_in_model(policy, env, seed) for name, policy in policies.items()}
        return Report(env, simulator, traces, counts)

    env, traces = sumo_days(env, days, seed), {}
    with contextlib.ExitStack() as stack:
        folder = Path(sumo_folder or stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(folders.hold(folder))
        road = sumo.Simulator(env, folder, seed, drivers)
        console = Console(stderr=True)
        shown = progress and console.is_terminal
        bar = stack.enter_context(Progress(console=console, disable=not shown, transient=True))
        task = bar.add_task("Days in SUMO", total=len(policies) * len(env.dates))
        for name, policy in policies.items():
            traces[str(name)] = road.run(policy, lambda: bar.advance(task))
    return Report(env, simulator, traces, counts)
