"""The example corridor: its counts from SUMO, and the controllers in the model and in SUMO."""

import datetime as dt
import time
from pathlib import Path

import jax
import numpy as np
import tyro

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.io.files import csv_text
from openclaw_jax.traffic.control.controllers import corridor_controllers, no_control
from openclaw_jax.traffic.control.report import Report, sumo_days
from openclaw_jax.traffic.model.cells import Minute
from openclaw_jax.traffic.model.corridor import Trace
from openclaw_jax.traffic.model.layout_file import EXAMPLE, read_layout

COUNTS, FOLDER = EXAMPLE.with_name("counts.csv"), Path("runs/corridor")
BASELINES = "no_control", "feedback", "alinea", "alinea_feedback"


def counts(out: Path = COUNTS) -> None:
    """Run nine days from seed 100 in SUMO without a meter, and write their counts by 5 minutes."""
    layout = read_layout(EXAMPLE)
    ramps = tuple(ramp.model_copy(update={"meter": None}) for ramp in layout.on_ramps)
    env = traffic.Corridor(road=layout.model_copy(update={"on_ramps": ramps}).to_toml())
    report = traffic.compare({"no control": no_control(env)}, env, 9, seed=100, simulator="sumo")
    print(report)
    layout, minutes = env.layout, report.traces["no control"].minutes
    names = [point.station for point in (layout.origin, *layout.ramps, *layout.detectors)]

    def by_five(x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), -1, 5, x.shape[2]).sum(2)

    volumes = by_five(np.concatenate([minutes.entering, minutes.exiting, minutes.flows], 2)) / 60
    speeds = by_five(minutes.flows * minutes.speeds) / by_five(minutes.flows)
    rows = [["date_time", *names, *(f"{x.station} speed (km/h)" for x in layout.detectors)]]
    for day, period in np.ndindex(volumes.shape[:2]):
        date = np.busday_offset("2024-03-04", day).astype(dt.date)
        stamp = dt.datetime.combine(date, dt.time(6)) + dt.timedelta(minutes=5 * period)
        readings = [*volumes[day, period], *speeds[day, period]]
        rows.append([f"{stamp:%Y-%m-%d %H:%M}", *(f"{x:.0f}" for x in readings)])
    out.write_text(csv_text([["Simulated in SUMO, on the invented road of road.toml"], *rows]))


def calibrate(out: Path = FOLDER) -> None:
    """Fit the model to those counts."""
    print(fit := traffic.calibrate(EXAMPLE, COUNTS, start="06:00", end="08:00"))
    fit.save(out / "fitted.toml")
    fit.plot(out / "fitted.png")


def controller(name: str, env: traffic.Corridor) -> oc.Policy:
    """A baseline, or an agent with its preset and a seed, such as td3-0."""
    if name in BASELINES:
        return corridor_controllers(env, [], [name])[name]
    kind, seed = name.split("-")
    agent, steps = oc.preset(kind, "Corridor-v0")
    return oc.train(agent, env, steps, seed=int(seed)).policy


def sumo(
    names: tyro.conf.Positional[tuple[str, ...]], out: Path = FOLDER, days: int = 20, seed: int = 0
) -> None:
    """Tune or train each controller in the fitted model, run it in SUMO, and keep what happened.

    Args:
        names: Baselines, or agents with a seed, such as td3-0.
        out: The folder that `calibrate` wrote.
        days: How many.
        seed: Decides the days. Choices were made on those of seed 100.
    """
    env = traffic.Corridor(road=out / "fitted.toml")
    for name in names:
        began = time.perf_counter()
        policy = controller(name, env)
        print(f"Making {name} took {time.perf_counter() - began:.0f} s.")
        print(traffic.compare({"no_control": no_control(env), name: policy}, env), flush=True)
        trace = traffic.compare({name: policy}, env, days, seed=seed, simulator="sumo").traces[name]
        np.savez(out / f"{name} on {seed}.npz", *jax.tree.leaves(trace))


def table(
    names: tyro.conf.Positional[tuple[str, ...]], out: Path = FOLDER, days: int = 20, seed: int = 0
) -> None:
    """Print and draw the report of controllers that `sumo` has run. The first is the reference."""
    traces = {}
    for name in names:
        *minutes, levels, rates = (
            x[:days] for x in np.load(out / f"{name} on {seed}.npz").values()
        )
        traces[name] = Trace(Minute(*minutes), levels, rates)
    report = Report(
        sumo_days(traffic.Corridor(road=out / "fitted.toml"), days, seed), "sumo", traces
    )
    print(report)
    report.save(out / "sumo")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (counts, calibrate, sumo, table)})
