"""A corridor's counts from SUMO, its calibration, and its controllers in the model and in SUMO."""

import datetime as dt
import time
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.io.files import csv_text
from openclaw_jax.reporting.statistics import mean_interval
from openclaw_jax.traffic.control.controllers import corridor_controllers, no_control
from openclaw_jax.traffic.control.report import Report, sumo_days
from openclaw_jax.traffic.model.cells import Minute
from openclaw_jax.traffic.model.corridor import Trace
from openclaw_jax.traffic.model.layout_file import EXAMPLE, read_layout

FOLDER = Path("runs/corridor")
BASELINES = "no_control", "feedback", "alinea", "alinea_feedback"
LOGGED = {"days": 12, "seed": 100}  # the days to refit on. All choices were made on those.
Names = tyro.conf.Positional[tuple[str, ...]]


class OneKind(traffic.Corridor):
    """A corridor on which only the signs or only the meters obey."""

    kind: Literal["limits", "meters"] = "limits"

    def post(self, posted: Any, readings: Any, action: jax.Array) -> Any:
        highest = np.array(self.action_space.nvec) - 1
        is_sign = np.arange(len(highest)) < len(self.layout.signs)
        obeyed = jnp.where(is_sign == (self.kind == "limits"), action, highest)
        return super().post(posted, readings, obeyed)


def counts(road: Path = EXAMPLE, out: Path = FOLDER) -> None:
    """Run nine days from seed 100 in SUMO without a meter, and write their counts by 5 minutes."""
    layout = read_layout(road)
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
    out.mkdir(parents=True, exist_ok=True)
    title = f"Simulated in SUMO, on the invented road of {road.name}"
    (out / "counts.csv").write_text(csv_text([[title], *rows]))


def calibrate(road: Path = EXAMPLE, out: Path = FOLDER) -> None:
    """Fit the model to those counts. The example comes with its own."""
    counted = EXAMPLE.with_name("counts.csv") if road == EXAMPLE else out / "counts.csv"
    keep(traffic.calibrate(road, counted, start="06:00", end="08:00"), out / "fitted.toml")


def refit(names: Names, out: Path = FOLDER) -> None:
    """Fit it again, to what `log` has kept of these controllers."""
    keep(traffic.refit(kept(names, out, **LOGGED)), out / "refitted.toml")


def keep(fit: Any, path: Path) -> None:
    print(fit)
    fit.save(path)
    fit.plot(path.with_suffix(".png"))


def controller(name: str, out: Path) -> tuple[oc.Policy, traffic.Corridor]:
    """A baseline or an agent, and the model that it was made in. An agent is trained only once."""
    own, _, model = name.partition("@")
    kind, *details = own.split("-")
    road = out / f"{model or 'refitted'}.toml"
    env = OneKind(road=road, kind=details[1]) if details[1:] else traffic.Corridor(road=road)
    env = env.replace(sign_cost=0.03)  # as in PPO's preset
    if kind == "trial":
        return traffic.trial(env), env
    if kind in BASELINES:
        return corridor_controllers(env, [], [kind])[kind], env
    if not (out / name).exists():
        (agent, steps), began = oc.preset(kind, "Corridor-v0"), time.perf_counter()
        oc.train(agent, env, steps, seed=int(details[0])).save(out / name)
        print(f"Training {name} took {time.perf_counter() - began:.0f} s.")
    return oc.load(out / name, env=env).policy, env


def sumo(names: Names, out: Path = FOLDER, days: int = 20, seed: int = 0) -> None:
    """Tune or train each controller in the model, run it in SUMO, and keep what happened.

    Args:
        names: Baselines, or agents with a seed, such as ppo-0, ppo-0-limits and ppo-0-meters.
            With @fitted after it, one is made in the first model, and else in the refitted one.
        out: The folder that `calibrate` wrote.
        days: How many. With 0, only the model runs.
        seed: Decides the days.
    """
    for name in names:
        policy, env = controller(name, out)
        print(traffic.compare({"no_control": no_control(env), name: policy}, env, seed=seed))
        if days:
            found = traffic.compare({name: policy}, env, days, seed=seed, simulator="sumo")
            np.savez(out / f"{name} on {seed}.npz", *jax.tree.leaves(found.traces[name]))


def log(names: Names, out: Path = FOLDER) -> None:
    """`sumo` on the days to refit on."""
    sumo(names, out, **LOGGED)


def kept(names: tuple[str, ...], out: Path, days: int, seed: int) -> Report:
    traces = {}
    for name in names:
        *minutes, levels, rates = (
            x[:days] for x in np.load(out / f"{name} on {seed}.npz").values()
        )
        traces[name] = Trace(Minute(*minutes), levels, rates)
    env = traffic.Corridor(road=out / "fitted.toml")
    return Report(sumo_days(env, days, seed), "sumo", traces)


def table(names: Names, out: Path = FOLDER, days: int = 20, seed: int = 0) -> None:
    """Print and draw the report of controllers that `sumo` has run. The first is the reference."""
    print(report := kept(names, out, days, seed))
    report.save(out / "sumo")
    seeds = [x for x in names if x.removeprefix("ppo-").isdigit()]
    for other in (x for x in names if x in BASELINES and seeds):
        saved = [report.by_day(other)["time_spent"] - report.by_day(x)["time_spent"] for x in seeds]
        value, low, high = mean_interval(np.mean(saved, 0))
        print(f"PPO's seeds save {value:.0f} ({low:.0f} to {high:.0f}) against {other}.")


if __name__ == "__main__":
    commands = counts, calibrate, log, refit, sumo, table
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in commands})
