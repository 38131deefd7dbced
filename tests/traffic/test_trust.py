"""Ramps that nobody counted, fits that repeat, and models that say when they are wrong."""

import datetime as dt
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.io.files import csv_text
from openclaw_jax.traffic.control import controllers
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.model.corridor_counts import read_counted
from openclaw_jax.traffic.model.layout_file import EXAMPLE, read_layout
from openclaw_jax.traffic.model.ramp_flows import ramp_flows

sys.path.append(str(Path(__file__).parents[2] / "bench"))
HOURS = {"start": "06:00", "end": "08:00"}
ROAD = {
    "units": "km/h",
    "sections": [{"length": 4, "lanes": 3}],
    "origin": {"peak": 4000, "station": "o"},
    "on_ramps": [{"at": 2.5, "peak": 900}],
    "signs": [{"at": 0.5, "until": 1.5}],
    "detectors": [{"at": 2, "station": "a"}, {"at": 3.5, "station": "b"}],
    "rules": {"limits": [60, 80, 100]},
    "counts": HOURS,
}


@pytest.fixture
def write(tmp_path):
    """Three days of a long table. A station is its vehicles, speed and share observed."""

    def write(road=(), **stations):
        rows = [["date_time", "station", "volume", "speed (km/h)", "% Observed"]]
        for day, period in np.ndindex(3, 24):
            stamp = dt.datetime(2024, 3, 4 + day, 6) + dt.timedelta(minutes=5 * period)
            for name, cells in ({"o": (350, 100), "a": (350, 100)} | stations).items():
                rows.append(
                    [stamp, name, *[*(cells(period) if callable(cells) else cells), 100][:3]]
                )
        (tmp_path / "counts.csv").write_text(csv_text(rows))
        (tmp_path / "road.toml").write_text(tomli_w.dumps(ROAD | dict(road)))
        return tmp_path / "road.toml", tmp_path / "counts.csv"

    return write


def compared(road, counts):
    env = traffic.Corridor(road=road, demand=counts)
    slow = no_control(env).replace(levels=no_control(env).levels * 0)
    return traffic.compare({"none": no_control(env), "slow": slow}, env)


def test_an_uncounted_ramp_has_the_flow_that_its_neighbours_imply(write):
    road, counts = write(b=(430, 100))
    env = traffic.Corridor(road=road, demand=counts)
    np.testing.assert_allclose(env.demand[..., 1], 960, rtol=1e-4)
    assert "By a and b, it adds 960 veh/h" in env.notes[-1]
    assert compared(road, counts).saving("slow").value < 0


def test_an_exits_share_changes_over_the_day(write):
    exits = {"on_ramps": [], "off_ramps": [{"at": 2.5, "share": 0.5}]}
    road, counts = write(exits, b=lambda period: (315 if period < 12 else 280, 100))
    shares = traffic.Corridor(road=road, demand=counts).exit_shares[0, :, 0]
    assert (shares[10], shares[-10]) == pytest.approx((0.1, 0.2))


def test_vehicles_that_queue_between_two_stations_are_not_taken_for_an_exit(write):
    def filling(before):
        """The density doubles in half an hour, which holds back 105 vehicles over 1.5 km."""

        def cells(period):
            density = 42 * (1 + np.clip(period - 8, 0, 6) * 5 / 18)
            volume = 350 - (not before) * 17.5 * (8 <= period < 14)
            return volume, 12 * volume / density

        return cells

    exits = {"on_ramps": [], "off_ramps": [{"at": 2.5, "share": 0.5}]}
    road, counts = write(exits, a=filling(True), b=filling(False))
    assert traffic.Corridor(road=road, demand=counts).exit_shares.max() < 0.006  # and not 0.05


@pytest.mark.parametrize(
    "cells", [(500, 30, 0), (0, ""), ("", "")], ids=["filled", "dead", "blank"]
)
def test_a_station_that_was_never_observed_is_no_data(write, cells):
    detectors = [*ROAD["detectors"], {"at": 1, "station": "x"}]
    ramps = [{"at": 2.5, "peak": 900, "station": "r"}]
    files = write({"detectors": detectors, "on_ramps": ramps}, b=(430, 100), x=cells, r=cells)
    fit = traffic.calibrate(*files)
    assert "Never observed, and so not used: r, x." in fit.notes
    assert (fit.model["free_speed"], fit.disagreements) == (100, ())
    assert fit.vehicle_hours["measured"] == pytest.approx(2 * (42 * 2.75 + 51.6 * 1.25), rel=0.002)
    assert np.isnan(fit.detector_errors["x"]["model"]).all()


def test_a_file_whose_peak_contradicts_its_counts_gets_no_saving(write, tmp_path):
    road, counts = write({"on_ramps": [{"at": 2.5, "peak": 2000}]}, b=(430, 100))
    report = compared(road, counts)
    assert "a peak of 2,000 veh/h, but the stations around it show 960" in str(report)
    assert np.isnan(report.saving("slow")).all()
    assert (report.summary()["saving"], list(report.summary()["by_day"])) == ({}, ["none"])
    report.save(tmp_path / "report")
    assert "slow" not in (tmp_path / "report/days.csv").read_text() + str(report)

    traffic.calibrate(road, counts).save(fitted := tmp_path / "fitted.toml")
    assert read_layout(fitted).on_ramps[0].peak == 960
    assert compared(fitted, counts).disagreements == ()


def test_a_model_that_jams_where_the_road_does_not_gets_no_saving(write, tmp_path):
    road, counts = write({"sections": [{"length": 4, "lanes": 2}]}, b=(430, 100))
    assert "Check the lanes" in compared(road, counts).disagreements[0]
    fit = traffic.calibrate(road, counts)
    assert fit.vehicle_hours["modelled"] > 2 * fit.vehicle_hours["measured"]
    assert "does not reproduce the road" in str(fit)
    fit.save(tmp_path / "fitted.toml")
    assert "No saving is reported" in str(compared(tmp_path / "fitted.toml", "random"))


def test_detectors_that_cannot_be_read_leave_no_saving(write):
    road, counts = write(a=(350, 30), o=(350, 30), b=(430, 30))
    counts.write_text(counts.read_text().replace("speed (km/h)", "speed"))
    [reason] = compared(road, counts).disagreements
    assert "nothing checks the model" in reason
    assert "Set speed_unit" in reason


def test_a_loss_is_called_one(write):
    assert "slow is clearly worse than none." in str(compared(*write(b=(430, 100))))


def test_a_ramp_that_the_file_lacks_is_added(write):
    fit = traffic.calibrate(*write({"on_ramps": []}, b=(430, 100)))
    assert [(x.at, x.peak) for x in fit.layout.on_ramps] == [(2.75, 960)]
    assert "Between a and b, the road gains 960 veh/h" in "".join(fit.notes)


@pytest.mark.slow
@pytest.mark.optimized
def test_the_same_days_twice_give_the_same_fit(tmp_path):
    counts = EXAMPLE.with_name("counts.csv")
    _, header, *rows = counts.read_text().splitlines()
    later = [f"{dt.datetime.fromisoformat(x[:16]) + dt.timedelta(14)}{x[16:]}" for x in rows]
    (tmp_path / "twice.csv").write_text("\n".join([header, *rows, *later]))
    once, twice = (traffic.calibrate(EXAMPLE, x, **HOURS) for x in (counts, tmp_path / "twice.csv"))
    assert twice.model["capacity_drop"] == pytest.approx(once.model["capacity_drop"], abs=0.01)
    for name, (low, high) in once.intervals.items():
        assert low <= twice.model[name] <= high
    assert once.disagreements == ()
    assert once.vehicle_hours["modelled"] == pytest.approx(once.vehicle_hours["measured"], rel=0.1)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_road_with_hidden_ramps_is_reproduced_on_days_left_out(tmp_path):
    pytest.importorskip("tyro")
    from hidden_ramps import synthetic_road

    road = synthetic_road(0, tmp_path)
    fit = traffic.calibrate(road.file, road.counts)
    truth = np.mean([road.time_spent[date] for date in fit.left_out])
    assert fit.vehicle_hours["modelled"] == pytest.approx(truth, rel=0.1)
    assert fit.model["capacity"] == pytest.approx(road.model["capacity"], rel=0.05)
    assert (len(fit.layout.on_ramps), fit.disagreements) == (2, ())


def test_a_ramp_whose_station_was_never_observed_is_in_doubt(write):
    ramps = [{"at": 1.7, "station": "seen"}, {"at": 2.5, "station": "dead"}]
    road, counts = write(
        {"on_ramps": ramps}, a=(370, 100), b=(430, 100), seen=(20, 50), dead=(0, "")
    )
    layout = read_layout(road)
    counted = read_counted(counts, layout, layout.count_options({}), needs_speeds=True)
    np.testing.assert_allclose(ramp_flows(layout, counted).doubt.mean((0, 1)), [0, 0, 168], 1e-4)


def test_a_corridor_file_can_be_evaluated_without_a_run(write, tmp_path, monkeypatch):
    monkeypatch.setattr(controllers, "tuned", lambda env, rules: no_control(env))
    road, counts = write(b=(430, 100))
    command = f"traffic evaluate {road} --demand {counts} --out {tmp_path / 'report'}"
    assert main(command.split()) == 0
    assert (tmp_path / "report/days.csv").read_text().count(",feedback,") == 3
