"""The example corridor: its counts from SUMO, and the controllers in the model and in SUMO."""

import datetime as dt
import time
from pathlib import Path

import numpy as np
import tyro

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.io.files import csv_text
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.model.layout import EXAMPLE

COUNTS = EXAMPLE.with_name("counts.csv")


def counts(drivers: str = "idm", out: Path = COUNTS) -> None:
    """Run nine days from seed 100 in SUMO without control, and write their counts by 5 minutes."""
    env = traffic.Corridor()
    policies = {"no control": no_control(env)}
    report = traffic.compare(policies, env, 9, seed=100, simulator="sumo", drivers=drivers)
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


def train(out: Path = Path("runs/corridor"), seed: int = 0) -> None:
    """Calibrate on those counts, train TD3 on random days, and compare in the model."""
    fit = traffic.calibrate(EXAMPLE, COUNTS, start="06:00", end="08:00")
    print(fit)
    fit.save(out / "fitted.toml")
    fit.plot(out / "fitted.png")
    env, began = traffic.Corridor(road=out / "fitted.toml"), time.perf_counter()
    agent, steps = oc.preset("td3", "Corridor-v0")
    run = oc.train(agent, env, steps, seed=seed, out=out / "td3")
    print(f"Training took {time.perf_counter() - began:.0f} s.")
    print(traffic.compare(traffic.baselines(env) | {"TD3": run.policy}, env))


def sumo(out: Path = Path("runs/corridor"), drivers: str = "idm", days: int = 20) -> None:
    """Compare that run and the baselines in SUMO, on days from seed 0."""
    run = oc.load(out / "td3")
    policies = traffic.baselines(run.env) | {"TD3": run.policy}
    report = traffic.compare(policies, run.env, days, simulator="sumo", drivers=drivers)
    print(report)
    report.save(out / f"sumo-{drivers}")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (counts, train, sumo)})
