import json
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.io.files import csv_text
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.model.layout_file import read_layout
from openclaw_jax.traffic.sumo.detector_log import detector_rows

SAMPLE = Path(__file__).parent.parent / "samples/corridor-v1.toml"
TRUTH = {"free_speed": 57, "capacity": 1720, "wave_speed": 9.5, "capacity_drop": 0.07}


def measurements(path, days, demand_scale=1.0):
    """What the sample's detectors would say on a road with the true values, with 3% of noise."""
    road = read_layout(SAMPLE).with_model(**TRUTH).to_toml()
    env = traffic.Corridor(road=road, demand_scale=demand_scale)
    report = traffic.compare({"none": no_control(env)}, env, days)
    minutes = report.traces["none"].minutes
    noise = np.random.default_rng(0).normal(1, 0.03, (2, *minutes.flows.shape))
    # The origin's counter stands before any queue.
    minutes = minutes.replace(
        flows=minutes.flows * noise[0], speeds=minutes.speeds * noise[1], entering=report.env.demand
    )
    rows = list(detector_rows(env, minutes))
    rows[203][2:] = rows[204][2:] = "", ""  # both detectors fail for a minute
    path.write_text(csv_text(rows))
    return path


@pytest.mark.optimized
def test_known_values_are_recovered(tmp_path, capsys):
    counts, out = measurements(tmp_path / "counts.csv", 6), tmp_path / "fitted.toml"
    words = [
        "traffic",
        "calibrate",
        SAMPLE,
        counts,
        "--start",
        0,
        "--end",
        2,
        "--out",
        out,
        "--json",
    ]
    assert main(list(map(str, words))) == 0
    result = json.loads(capsys.readouterr().out)
    for name, tolerance in zip(TRUTH, (0.5, 15, 0.75, 0.01), strict=True):
        assert result["model"][name] == pytest.approx(TRUTH[name], abs=tolerance)
    assert read_layout(out).model == read_layout(SAMPLE).with_model(**result["model"]).model
    errors = result["errors"]
    assert (
        errors["fitted, days left out"]["speed"]
        < 1.5
        < 5
        < errors["the file's model, days left out"]["speed"]
    )
    assert out.with_suffix(".png").exists()
    with pytest.raises(oc.InputError, match="begin in a queue, and need an earlier start"):
        traffic.calibrate(SAMPLE, counts, start="0:55", end="2")


def test_without_a_queue_only_the_free_speed_is_fitted(tmp_path):
    counts = measurements(tmp_path / "counts.csv", 2, demand_scale=0.5)
    fit = traffic.calibrate(SAMPLE, counts, start="0", end="2")
    expected = {"free_speed": 57, "capacity": 1900, "wave_speed": 12, "capacity_drop": 0.12}
    expected |= {"slowdown": 0, "speed_bias": 0, "capacity_spread": 0}
    assert fit.model == pytest.approx(expected, rel=0.005)
    assert "No queue was measured" in str(fit)

    lines = counts.read_text().splitlines()
    for kept, message in (
        (lines[:481], "needs two days"),
        ([line.rpartition(",")[0] for line in lines], "no speeds for the station D1"),
        ([line for line in lines if ",D2," not in line], "no counts for the detector at 1.9 miles"),
    ):
        counts.write_text("\n".join(kept))
        with pytest.raises(oc.InputError, match=message):
            traffic.calibrate(SAMPLE, counts, start="0", end="2")
