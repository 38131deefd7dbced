"""Short closed-loop runs in SUMO."""

import itertools
import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.control.days import fixed_days
from openclaw_jax.traffic.model.layout_file import checked_layout
from openclaw_jax.traffic.sumo.closed_loop import Simulator
from openclaw_jax.traffic.sumo.network import Network

pytest.importorskip("libsumo")
SAMPLE = Path(__file__).parent.parent / "samples/corridor-v1.toml"


def test_time_spent_and_distance_are_those_of_sumos_own_records(tmp_path):
    """The ramp gets more than it can take, and then the road empties."""
    demand = np.zeros((1, 16, 2))
    demand[0, 1:5] = 2400, 3000
    usual = SAMPLE.read_text().replace("capacity = 1500", "")
    env = fixed_days(traffic.Corridor(road=usual, demand=demand), None, 0)
    trips = tmp_path / "trips.xml"
    road = Simulator(env, tmp_path, 0, "idm")
    minutes = road.run_day(no_control(env), 0, "--tripinfo-output", str(trips)).minutes

    def total(name):
        return sum(float(trip.get(name)) for trip in ElementTree.parse(trips).getroot())

    assert len(ElementTree.parse(trips).getroot()) == 360
    assert total("departDelay") > 0.1 * total("duration")
    assert 3600 * minutes.time_spent.sum() == pytest.approx(
        total("duration") + total("departDelay")
    )
    assert 1000 * minutes.distance.sum() == pytest.approx(total("routeLength"), rel=0.005)
    np.testing.assert_allclose(minutes.entering.sum(0) / 60, [160, 200], atol=2)
    assert minutes.queues[:, 1].max() > 50


def test_a_ramp_lets_in_no_more_than_its_capacity():
    def compared(capacity, ramp_flow):
        road = SAMPLE.read_text().replace("capacity = 1500", f"capacity = {capacity}")
        demand = np.zeros((1, 11, 2))
        demand[0, 1:, 1] = ramp_flow
        env = traffic.Corridor(road=road, demand=demand)
        return traffic.compare({"none": no_control(env)}, env, simulator="sumo")

    minutes = compared(600, 1200).traces["none"].minutes
    np.testing.assert_allclose(minutes.entering[0, 2:, 1], 600, atol=60)
    assert minutes.queues[0, -1, 1] == pytest.approx(100, abs=3)
    with pytest.raises(oc.InputError, match="has one lane"):
        compared(3000, 2500)


def test_a_lane_may_leave_or_join_with_a_ramp():
    def lanes(*sections, on_at=2):
        table = tomllib.loads(SAMPLE.read_text()) | {
            "units": "km/h",
            "sections": [{"length": 1, "lanes": count} for count in sections],
            "off_ramps": [{"at": 1, "share": 0.3}],
            "on_ramps": [{"at": on_at}],
        }
        pieces = Network(checked_layout(table, "test"), "idm").pieces
        return [count for count, _ in itertools.groupby(piece.lanes for piece in pieces)]

    assert lanes(3, 3, 3) == [3, 4, 3, 4, 3]
    assert lanes(3, 2, 3) == [3, 2, 3]
    with pytest.raises(oc.InputError, match=r"must reach 0.5 km beyond the ramp 2.8 km"):
        lanes(3, 3, 3, on_at=2.8)


class BrakesForTheRamp(oc.Policy):
    road: traffic.Corridor

    def act_batch(self, obs, action_mask):
        ramp_flow = self.road.read_sensors(obs[0])[0].entering[1]
        return jnp.where(ramp_flow > 200, 0, 4) * jnp.ones((1, 2), jnp.int32)


def test_a_controller_reads_the_loops_and_its_signs_slow_the_drivers(tmp_path):
    road = tmp_path / "road.toml"
    road.write_text(SAMPLE.read_text().replace("at = 1.4\n", "at = 1.1\n"))
    demand = np.tile([1200.0, 0], (1, 16, 1))
    demand[0, 5:, 1] = 600
    env = traffic.Corridor(road=road, demand=demand, sensors="everything")
    none = no_control(env)
    policies = {"none": none, "again": none, "brakes": BrakesForTheRamp(none.spec, env)}
    report = traffic.compare(policies, env, simulator="sumo")
    assert report.saving("again").value == 0  # the same vehicles, and the same seed
    trace = report.traces["brakes"]
    assert trace.levels[0].tolist() == [[4, 4]] * 6 + [[2, 2]] * 3 + [[2, 0]] * 7
    in_mph = trace.minutes.speeds[0, :, 0] / 1.609344
    assert in_mph[:6].mean() == pytest.approx(65, rel=0.12)
    assert in_mph[-4:].mean() == pytest.approx(65 - 0.9 * 40, rel=0.12)
    assert report.saving("brakes").value < 0


def test_the_command_writes_readings_that_calibration_can_read(tmp_path, capsys):
    counts, out = Path(__file__).parent / "layouts/pems_station_5min.txt", tmp_path / "out"
    words = ["traffic", "sumo", SAMPLE, "--demand", counts, "--start", "4:00", "--end", "4:10"]
    words += ["--days", 2, "--controllers", "no_control", "--out", out, "--json"]
    assert main(list(map(str, words))) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["days"] == ["2024-03-12, seed 1", "2024-03-12, seed 2"]
    assert len(set(result["by_day"]["no_control"]["time_spent"])) == 2
    assert (out / "sumo/day2.sumocfg").exists()
    fit = traffic.calibrate(SAMPLE, out / "detectors.csv", start="0:00", end="0:10")
    assert fit.model["free_speed"] == pytest.approx(62, abs=4)


def test_a_signal_keeps_to_its_rate_until_its_queue_detector_overrides_it():
    road = SAMPLE.read_text().replace("capacity = 1500", "meter = { storage = 50 }")
    demand = np.tile([600.0, 1200], (1, 14, 1))
    env = traffic.Corridor(road=road, demand=demand)
    metered = no_control(env).replace(levels=jnp.array([4, 4, 3]))
    report = traffic.compare({"green": no_control(env), "metered": metered}, env, simulator="sumo")
    green, trace = report.traces.values()
    assert green.minutes.entering[0, :, 1].mean() == pytest.approx(1200, abs=30)
    assert trace.rates[0, :2, 0].tolist() == [600] * 2
    np.testing.assert_allclose(trace.minutes.entering[0, 1:, 1], trace.rates[0, 1:, 0], atol=120)
    assert 35 < trace.minutes.queues[0, -6:, 1].mean() <= 50
    # The vehicles that the signal has held back are those that wait.
    held = (1200 - trace.minutes.entering[0, :, 1]).cumsum() / 60
    assert -report.saving("metered").value == pytest.approx(held.sum() / 60, rel=0.2)
