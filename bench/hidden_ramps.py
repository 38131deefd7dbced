"""Calibration on synthetic roads whose truth is known, and whose ramps are hidden from it."""

import datetime as dt
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
import tyro

from openclaw_jax import traffic
from openclaw_jax.io.files import csv_text
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.control.days import fixed_days


class Road(NamedTuple):
    """The files that an engineer has, and what they do not tell."""

    file: Path
    counts: Path
    model: dict[str, float]
    time_spent: dict[str, float]  # vehicle-hours, by date


def true_road(random: np.random.Generator) -> dict[str, Any]:
    """A road with two on-ramps and an exit, whose last merge is overloaded in the rush hour."""
    lanes, count = int(random.integers(2, 5)), int(random.integers(9, 12))
    model = {
        "free_speed": random.uniform(92, 112),
        "slowdown": random.uniform(0.05, 0.25),
        "capacity": random.uniform(1750, 2200),
        "wave_speed": random.uniform(13, 22),
        "capacity_drop": random.uniform(0.06, 0.16),
        "speed_bias": random.uniform(0, 0.1),
    }
    first, second, exit_ = (int(x) for x in random.permutation([2, 3, 5]))
    merge, share = count - 2, random.uniform(0.08, 0.15)
    capacity = lanes * model["capacity"]
    ramps = {first: 0.08 * capacity, merge: 0.19 * capacity}
    origin = (0.85 * capacity) / (1 - share) - ramps[first]
    # The road before the exit must carry what leaves by it.
    widened = [{"length": exit_ + 0.4, "lanes": lanes + 1}]
    return {
        "units": "km/h",
        "sections": [*widened, {"length": count - exit_ - 0.4, "lanes": lanes}],
        "origin": {"peak": origin, "station": "origin"},
        "on_ramps": [{"at": at + 0.4, "peak": peak} for at, peak in ramps.items()],
        "off_ramps": [{"at": exit_ + 0.4, "share": share}],
        "signs": [{"at": second - 1, "until": second}],
        "detectors": [{"at": at + 0.1, "station": f"D{at}"} for at in range(1, count)],
        "rules": {"limits": [60, 80, 100]},
        "model": model | {"capacity_spread": 0.02},
    }


def synthetic_road(seed: int, folder: Path, days: int = 12) -> Road:
    """Write a road's file and its counts by five minutes, with 3% of noise and 1% of bias.

    No ramp is counted. The file lacks the first on-ramp altogether, has wrong figures for the
    others, and has no `[model]`. The exit's true share changes over the day.
    """
    random = np.random.default_rng(seed)
    road = true_road(random)
    env = fixed_days(traffic.Corridor(road=tomli_w.dumps(road)), days, seed)
    swing = 1 + random.uniform(-0.25, 0.25) * np.linspace(-1, 1, env.max_steps)
    env = env.replace(
        exit_shares=np.tile(road["off_ramps"][0]["share"] * swing[:, None], (days, 1, 1))
    )
    minutes = traffic.compare({"none": no_control(env)}, env, seed=seed).traces["none"].minutes

    def by_five(x: np.ndarray) -> np.ndarray:
        return x.reshape(days, -1, 5, x.shape[2]).sum(2)

    volumes = by_five(np.concatenate([minutes.entering[..., :1], minutes.flows], 2)) / 60
    speeds = by_five(minutes.flows * minutes.speeds) / by_five(minutes.flows)
    readings = np.concatenate([volumes, speeds], 2)
    readings *= random.normal(1, 0.03, readings.shape) * random.normal(1, 0.01, readings.shape[2])
    stations = [detector["station"] for detector in road["detectors"]]
    rows = [["date_time", "origin", *stations, *(f"{name} speed (km/h)" for name in stations)]]
    dates = [np.busday_offset("2024-03-04", day).astype(dt.date) for day in range(days)]
    for day, period in np.ndindex(readings.shape[:2]):
        stamp = dt.datetime.combine(dates[day], dt.time(6)) + dt.timedelta(minutes=5 * period)
        rows.append([f"{stamp:%Y-%m-%d %H:%M}", *(f"{x:.0f}" for x in readings[day, period])])
    known = {key: x for key, x in road.items() if key != "model"} | {
        "on_ramps": [{"at": road["on_ramps"][1]["at"], "peak": 1900}],
        "off_ramps": [{"at": road["off_ramps"][0]["at"], "share": 0.02}],
        "counts": {"start": "06:00", "end": "08:00"},
    }
    (file := folder / "road.toml").write_text(tomli_w.dumps(known))
    (counts := folder / "counts.csv").write_text(csv_text(rows))
    spent = dict(zip(map(str, dates), minutes.time_spent.sum(1).tolist(), strict=True))
    return Road(file, counts, road["model"], spent)


def main(roads: int = 12, first_seed: int = 10) -> None:
    """Calibrate each road, and compare with the truth. Tuning saw seeds below 10 and from 100."""
    errors, inside, refused = [], dict[str, int](), 0
    for seed in range(first_seed, first_seed + roads):
        with tempfile.TemporaryDirectory() as folder:
            road = synthetic_road(seed, Path(folder))
            fit = traffic.calibrate(road.file, road.counts)
        truth = np.mean([road.time_spent[date] for date in fit.left_out])
        errors.append(fit.vehicle_hours["modelled"] / truth - 1)
        refused += bool(fit.disagreements)
        for name, value in road.model.items():
            low, high = fit.intervals[name]
            inside[name] = inside.get(name, 0) + (low <= value <= high)
        pairs = ", ".join(f"{k} {fit.model[k]:.4g}/{x:.4g}" for k, x in road.model.items())
        print(
            f"Road {seed}: {truth:,.0f} vehicle-hours, off by {errors[-1]:+.1%}. {pairs}",
            flush=True,
        )
    sizes = np.abs(errors)
    print(
        f"Vehicle-hours on days left out: off by {np.median(sizes):.1%}, at most {sizes.max():.1%}."
    )
    print(f"{refused} of {roads} models were said not to reproduce their road.")
    print(f"Intervals that hold the truth: {inside}")


if __name__ == "__main__":
    tyro.cli(main)
