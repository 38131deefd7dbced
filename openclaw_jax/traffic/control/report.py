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

from openclaw_jax.core.errors import unknown
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.policy import Policy
from openclaw_jax.io import folders
from openclaw_jax.io.files import PathLike, csv_text, spreadsheet_text
from openclaw_jax.io.guard import write_file
from openclaw_jax.reporting.statistics import Estimate, mean_interval
from openclaw_jax.traffic.control import trust
from openclaw_jax.traffic.control.checks import check_policies
from openclaw_jax.traffic.control.days import fixed_days, run_in_model
from openclaw_jax.traffic.control.pictures import plot_report
from openclaw_jax.traffic.model.cells import before_meters
from openclaw_jax.traffic.model.corridor import Corridor, Trace, check_is_corridor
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
    # Why the simulation does not reproduce the road. With any, no saving is reported.
    disagreements: tuple[str, ...] = ()

    @property
    def days(self) -> tuple[str, ...]:
        """Each day's date or label."""
        return self.env.dates

    def by_day(self, name: str) -> dict[str, np.ndarray]:
        """A controller's figures, each with a value for every day.

        `time_spent` is in vehicle-hours, and includes the wait to enter. `delay` is the part of it
        beyond driving the same distance at the free speed, or in SUMO at the highest limit.
        `origin_queue` and `ramp_queue` are the most vehicles that waited at once before the road,
        and on any one ramp. `sign_changes` counts the changes of all signs. On a road with
        meters, `overflow` is the vehicle-hours that were waited beyond their storage.
        """
        if name not in self.traces:
            raise unknown("controller", name, self.traces)
        minutes, levels = self.traces[name].minutes, self.traces[name].levels
        spent = minutes.time_spent.sum(1, dtype=float)
        queues = np.maximum(minutes.queues.max(1), 0)
        diagram = self.env.diagram
        speed = diagram.highest_limit if self.simulator == "sumo" else diagram.free_speed
        meters = self.env.meters
        stored = np.asarray(before_meters(minutes))[..., meters.entries]
        beyond = np.maximum(stored - meters.storage, 0).sum((1, 2))
        return {
            "time_spent": spent,
            "delay": spent - minutes.distance.sum(1, dtype=float) / speed,
            "origin_queue": queues[:, 0],
            "ramp_queue": queues[:, 1:].max(1, initial=0),
            "sign_changes": (np.diff(levels, axis=1, prepend=self.env.rules.top) != 0).sum((1, 2)),
        } | ({"overflow": beyond / 60} if self.env.layout.meters else {})

    @property
    def shown(self) -> list[str]:
        """The controllers that are printed and saved: all, or with disagreements only the first."""
        return list(self.traces)[: 1 if self.disagreements else None]

    def saving(self, name: str, against: str | None = None) -> Estimate:
        """Vehicle-hours saved a day, with a paired 95% interval; NaN if there are disagreements.

        It is against the first controller, unless another is named.
        """
        reference = self.by_day(against or self.shown[0])["time_spent"]
        saved = reference - self.by_day(name)["time_spent"]
        return mean_interval(saved * (np.nan if self.disagreements else 1))

    def summary(self) -> dict[str, Any]:
        """All figures as plain values, for JSON."""
        return {
            "simulator": self.simulator,
            "days": self.days,
            "by_day": {
                name: {figure: values.tolist() for figure, values in self.by_day(name).items()}
                for name in self.shown
            },
            "saving": {name: self.saving(name)._asdict() for name in self.shown[1:]},
            "disagreements": self.disagreements,
        }

    def __repr__(self) -> str:
        first, *others = self.shown
        heads = [figure.replace("_", " ") for figure in self.by_day(first)]
        rows = [["controller", *heads, "saved (95% interval)" * bool(others), ""]]
        for name in self.shown:
            means = [f"{values.mean():z,.1f}" for values in self.by_day(name).values()]
            share = self.saving(name).value / (self.by_day(first)["time_spent"].mean() or 1)
            saved = [_interval(self.saving(name)), f"{share:.1%}"] if name in others else ["", ""]
            rows.append([name, *means, *saved])
        where = "SUMO" if self.simulator == "sumo" else "the model"
        lines = [
            f"Means of {len(self.days):,} day(s) in {where}. Times are in vehicle-hours, and "
            "queues are a day's longest, in vehicles.",
            format_table(rows),
        ]
        if self.disagreements:
            lines.append(f"No saving is reported, since {where} does not reproduce the road:")
            lines += [f"- {text}" for text in self.disagreements]
            return "\n".join([*lines, "Correct the corridor file, and run traffic calibrate."])
        if len(self.days) > 1:
            lines += self._verdicts()
        if self.simulator == "sumo":
            lines += breakdown_notes(self.env, self.traces[first].minutes, first)
        else:
            drop = self.env.diagram.capacity_drop
            lines.append(f"Any gain rests on the model's capacity drop of {drop:.1%}.")
        return "\n".join(lines)

    def _verdicts(self) -> list[str]:
        first, *others = self.shown
        unproven = [name for name in others if not self.saving(name).low > 0]
        lines = [
            f"{name} is clearly worse than {first}."
            if self.saving(name).high < 0
            else f"{name} shows no clear gain over {first}."
            for name in unproven
        ]
        ranked = sorted(others, key=lambda name: -self.saving(name).value)
        if len(ranked) > 1 and ranked[0] not in unproven:
            lead = _interval(self.saving(ranked[0], ranked[1]))
            lines.append(f"{ranked[0]} saves the most: {lead} more than {ranked[1]}.")
        return lines

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the day of median congestion under each controller, and all days' time spent."""
        check_outputs([] if path is None else [path], [self.counts])
        spent = {name: self.by_day(name)["time_spent"] for name in self.shown}
        return plot_report(self.env, {name: self.traces[name] for name in spent}, spent, path)

    def save(self, folder: PathLike) -> None:
        """Write days.csv and report.png. From SUMO, also the first controller's detectors.csv."""
        check_report_folder(folder, self.simulator, self.counts)
        folder, figures = Path(folder), {name: self.by_day(name) for name in self.shown}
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

    If the corridor's calibration failed, or the simulation of recorded days disagrees with their
    detectors, the report says so, and gives no saving.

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
    check_is_corridor(env)
    check_policies(policies, env)
    for kind, word, words in (
        ("simulator", simulator, ("model", "sumo")),
        ("drivers", drivers, DRIVERS),
    ):
        if word not in words:
            raise unknown(kind, word, words)
    counts = env.source.path if env.source else None
    # Scaled demand is a question of what would happen, which no detector has measured.
    recorded = env if env.demand_scale == 1 else env.replace(measured=None)
    if simulator == "model":
        env = fixed_days(env, days, seed)
        traces = {str(name): run_in_model(policy, env, seed) for name, policy in policies.items()}
        found = *trust.of_file(recorded), *trust.of_model(recorded)
        return Report(env, simulator, traces, counts, tuple(dict.fromkeys(found)))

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
    found = *trust.of_file(recorded), *trust.of_sumo(env, traces.values())
    return Report(env, simulator, traces, counts, found)
