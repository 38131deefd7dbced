"""Ramp meters in the model, their queue override, and ALINEA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_corridor import MERGE, corridor, requesting, steady

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.traffic.control import tuned
from openclaw_jax.traffic.control.controllers import corridor_controllers, no_control
from openclaw_jax.traffic.model.meters import OFF


def metered(storage=100, settings=(), **changes):
    ramps = [{"at": 6, "peak": 1200, "meter": {"storage": storage}}]
    return corridor(settings={"noise": 0} | dict(settings), on_ramps=ramps, **changes)


def test_a_meter_that_stays_green_changes_nothing():
    report = requesting(metered(settings={"demand": "nominal"}), 8, 8, 8, OFF)
    assert report.by_day("it")["time_spent"] == pytest.approx([1151.894], abs=0.01)


def test_a_meter_lets_in_its_rate_and_the_wait_counts():
    env = metered(500, steady(3000, 900, minutes=60))
    held, free = (requesting(env, 8, 8, 8, level) for level in (3, OFF))
    minutes = held.traces["it"].minutes
    np.testing.assert_allclose(minutes.entering[0, :, 1], 600, rtol=1e-4)
    assert minutes.queues[0, -1, 1] == pytest.approx(300, rel=1e-4)
    # The queue grows from 0 to 300 in an hour, and 300 fewer vehicles drive the last km.
    waited = held.by_day("it")["time_spent"] - free.by_day("it")["time_spent"]
    assert waited == pytest.approx([150 - 3], abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_no_request_overfills_the_storage_while_the_merge_has_room(seed):
    random = np.random.default_rng(seed)
    storage, demand = int(random.integers(40, 200)), random.uniform(400, 1700)
    report = requesting(metered(storage, steady(3000, demand)), 8, 8, 8, 0)
    queue = report.traces["it"].minutes.queues[0, :, 1]
    assert queue.max() <= storage
    assert queue[-30:].mean() == pytest.approx(0.8 * storage, abs=4)
    assert report.by_day("it")["overflow"] == [0]


def test_what_overflows_the_storage_is_counted_and_not_seen():
    env = metered(20, steady(1000, 2600, minutes=30))
    report = requesting(env, 8, 8, 8, OFF)
    # The ramp carries 2,000 veh/h, so its queue grows by 10 a minute.
    assert report.by_day("it")["overflow"] == pytest.approx([sum(range(10, 281, 10)) / 60], 1e-3)
    state = env.reset(jax.random.key(0))[0]
    for _ in range(5):
        state, obs, *_ = jax.jit(env.step)(jax.random.key(0), state, jnp.array([8, 8, 8, 0]))
    assert env.read_sensors(obs)[0].queues == pytest.approx([20])
    assert state.posted.meters == OFF


def test_alinea_settles_the_merge_at_its_set_point():
    env = metered(500, steady(4800, 1200, minutes=40) | {"variation": 0})
    rule = tuned.Rules(no_control(env).spec, env, {"alinea": jnp.array([[2000, 0.9, 1500, 0]])})
    minutes = traffic.compare({"it": rule}, env).traces["it"].minutes
    # 90% of the critical density carries 5,400 veh/h.
    assert minutes.flows[0, -10:, -1].mean() == pytest.approx(5400, abs=100)


@pytest.mark.slow
def test_tuned_alinea_prevents_the_capacity_drop(monkeypatch):
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(6, 24, 5, 8))
    env = metered(500, steady(4800, 1500, minutes=45) | {"variation": 0})
    rising = np.minimum(np.linspace(0.7, 2.5, 45), 1)[:, None]
    env = env.replace(demand=env.demand * rising)
    report = traffic.compare(corridor_controllers(env, [], ["no_control", "alinea"]), env)
    free, held = (x.minutes.flows[0, -20:, -1].mean() for x in report.traces.values())
    # The merge carries 6,000 veh/h before it breaks down, and 85% of that afterwards.
    assert free == pytest.approx(5100, abs=10)
    assert held > 5800


def test_a_road_may_have_meters_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(1, 2, 1, 1))
    env = metered(signs=[], rules={"limits": [100]})
    assert env.action_space == oc.MultiDiscrete([17])
    report = traffic.compare(traffic.baselines(env), env, 2)
    assert list(report.traces) == ["no_control", "alinea"]
    report.save(tmp_path)
    with pytest.raises(oc.InputError, match="feedback needs a corridor with signs"):
        corridor_controllers(env, [], ["feedback"])


@pytest.mark.parametrize(
    ("meter", "message"),
    [
        (True, r"meter is True.*Try meter = \{ storage = 60 \}"),
        ({}, r"in the meter of \[\[on_ramps\]\] number 1, storage is missing.*storage = 60"),
        ({"storage": 60, "min": 3}, "unknown key 'min'"),
        ({"storage": 60, "min_rate": "40 veh/min"}, "min_rate = 2400 must be below max_rate"),
    ],
)
def test_errors_name_the_meter(meter, message):
    with pytest.raises(oc.InputError, match=message):
        corridor(on_ramps=[{"at": 6, "peak": 1200, "meter": meter}])


def test_every_limit_costs_time_on_a_road_that_is_slower_than_its_limit():
    env = corridor(settings=steady(1500, 0), model={"free_speed": 80, "compliance": 1})
    assert requesting(env, 8, 7, 8).traces["it"].minutes.speeds[0, -1, 0] == pytest.approx(72, 1e-4)


def test_speed_falls_with_flow_by_the_slowdown():
    env = corridor(settings=steady(4800, 0), model={"slowdown": 0.2})
    # At 1,600 veh/h a lane, v = 100 (1 − 0.2 ρ / 25) and v ρ = 1600.
    speeds = requesting(env, 8, 8, 8).traces["it"].minutes.speeds[0]
    np.testing.assert_allclose(speeds, 50 + np.sqrt(2500 - 1280), rtol=1e-4)


def test_a_stretch_of_less_capacity_holds_traffic_back():
    env = corridor(settings=steady(5800, 0), stretches=[{"at": 4, "until": 5, "factor": 0.9}])
    assert requesting(env, 8, 8, 8).traces["it"].minutes.flows[0, -1, -1] == pytest.approx(5400)


def test_a_merge_breaks_down_by_chance_below_its_capacity():
    def days_with_a_queue(spread, flow):
        demand = {"demand": np.tile(np.float32([flow - 1000, 1000]), (100, 30, 1))}
        env = corridor(settings=demand, model=MERGE["model"] | {"capacity_spread": spread})
        return (requesting(env, 8, 8, 8).traces["it"].minutes.speeds[:, -1, 2] < 50).sum()

    assert days_with_a_queue(0, 5900) == days_with_a_queue(0.04, 5000) == 0
    assert 5 < days_with_a_queue(0.04, 5700) < days_with_a_queue(0.04, 5900) < 95


def test_a_queue_that_waits_to_merge_lowers_the_flow_until_the_meter_clears_it():
    model = MERGE["model"] | {"ramp_share": 0.6, "mainline_drop": 0}
    env = metered(500, steady(4600, 1800, minutes=40), model=model)
    free, held = (requesting(env, 8, 8, 8, x).traces["it"].minutes for x in (OFF, 10))
    # The jammed merge passes 85% of 6,000 veh/h, of which the ramp gets 0.6 of a quarter.
    assert (free.flows[0, -1, -1], free.entering[0, -1, 1]) == pytest.approx((5100, 765), 1e-3)
    assert free.merging[0, -1] == pytest.approx([35])
    assert (held.flows[0, -1, -1], held.merging.max()) == pytest.approx((5900, 0), 1e-3)


def test_a_queue_on_the_mainline_alone_causes_its_share_of_the_drop():
    model = MERGE["model"] | {"ramp_share": 1, "mainline_drop": 0.4}
    report = requesting(corridor(settings=steady(5900, 600), model=model), 8, 8, 8)
    assert report.traces["it"].minutes.flows[0, -1, -1] == pytest.approx(6000 * (1 - 0.4 * 0.15))


def test_training_draws_from_the_intervals_and_keeps_what_the_user_set():
    intervals = {"capacity": [1900, 2200], "capacity_drop": [0.1, 0.2], "wave_speed": [10, 12]}
    table = {"model": MERGE["model"] | {"wave_speed": 20}, "calibration": {"intervals": intervals}}
    env, keys = (
        corridor(settings={"variation": 0}, **table),
        jax.random.split(jax.random.key(0), 500),
    )
    drawn = jax.vmap(env.reset)(keys)[0].diagram
    assert (drawn.capacity.min(), drawn.capacity.max()) == pytest.approx((1900, 2200), abs=5)
    assert np.corrcoef(drawn.capacity, drawn.capacity_drop)[0, 1] > 0.99
    assert (drawn.wave_speed == 20).all()
    assert (jax.vmap(env.replace(capacity_drop=0).reset)(keys)[0].diagram.capacity_drop == 0).all()
