"""Traffic-v0, and the cell transmission model against values worked out by hand."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax.core.preset_tables import starting_point
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.check import RandomPolicy
from openclaw_jax.traffic import Traffic, baselines, plot_density, total_time_spent
from openclaw_jax.traffic.model.cells import Vehicles
from openclaw_jax.traffic.model.road import Road

KEY = jax.random.key(0)
SAMPLE = Path(__file__).parent.parent / "samples/traffic-v2"


def steady(mainline, ramp, controller="no_control", **road):
    env = Traffic(demand=np.full((1, 120, 2), [mainline, ramp]), **road)
    return env, jax.device_get(episode(baselines(env)[controller], env, KEY))


def discharge(env, day):
    return min(env.lanes * 100 * day.density[-1, -1], env.lanes * env.diagram.capacity)


def episode(policy, env, key):
    played = oc.rollout(policy, env, key, 1, states=True)
    return jax.tree.map(lambda x: x[:, 0], played.next_state)


@jax.jit
def simulate(road, density, limits, demand):
    cells = road.model
    cells = dataclasses.replace(cells, lanes=cells.lanes.astype(float))  # sums in float64

    def substep(vehicles, given):
        speeds = jnp.where(cells.signs >= 0, given[0][cells.signs], road.free_speed)
        after, leaving = cells.substep(
            road.diagram, vehicles, speeds, np.ones(road.cells), given[1], cells.ramp_capacities
        )
        return after, (after.density, after.queues, leaving[-1], cells.count(after))

    return jax.lax.scan(substep, Vehicles(density, jnp.zeros(2)), (limits, demand))[1]


@given(
    st.integers(0, 2**32 - 1),
    st.floats(0, 0.9),
    st.sampled_from([{}, {"cells": 6, "lanes": 2, "zones": ((0, 1),), "ramp_cell": 3}]),
)
def test_vehicles_are_conserved_and_densities_stay_possible(seed, drop, layout):
    random, road = np.random.default_rng(seed), Road(capacity_drop=drop, **layout)
    start, demand = random.uniform(0, 120, road.cells), random.uniform(0, [9000, 3000], (300, 2))
    with jax.enable_x64():
        density, queues, left, present = map(
            np.asarray,
            simulate(road, start, random.uniform(20, 100, (300, len(road.zones))), demand),
        )
    expected = road.lanes * 0.5 * start.sum() + np.cumsum(demand.sum(1) - left) / 240
    np.testing.assert_allclose(present, expected, rtol=0, atol=1e-9)
    assert -1e-9 <= density.min() <= density.max() <= 120 + 1e-9
    assert queues.min() >= 0


def test_light_traffic_flows_freely():
    assert steady(3000, 600)[1].total_time_spent[-1] == pytest.approx(432, rel=1e-5)


def test_an_overloaded_merge_loses_capacity_and_its_queue_grows_upstream():
    env, day = steady(5100, 1200)
    assert discharge(env, day) == pytest.approx(5100, rel=1e-4)
    np.testing.assert_allclose(day.density[-1, :12], 55, rtol=1e-3)
    queue_km = (day.density[:, :12] - 17).sum(1) / (55 - 17) * 0.5
    assert (queue_km[20] - queue_km[10]) * 6 == pytest.approx(10.526, rel=1e-3)


def test_a_limit_meters_the_flow():
    env, day = steady(5400, 0, "constant")
    assert discharge(env, day) == pytest.approx(4800, rel=1e-4)
    np.testing.assert_allclose(day.density[-1], [40] * 10 + [16] * 4, rtol=1e-3)
    np.testing.assert_allclose(np.diff(day.queues[-10:, 0]), 10, rtol=1e-3)


@pytest.mark.parametrize(
    ("controller", "drop", "expected"),
    [
        ("no_control", 0.15, 1151.894),
        ("constant", 0.15, 901.712),
        ("feedback", 0.15, 748.249),
        ("no_control", 0, 690.480),
    ],
)
def test_the_nominal_day_has_its_reference_values(controller, drop, expected):
    env = Traffic(demand="nominal", capacity_drop=drop)
    assert total_time_spent(baselines(env)[controller], env) == pytest.approx([expected], abs=0.01)


@pytest.mark.slow
@pytest.mark.optimized
def test_random_days_have_their_reference_values_and_are_shared():
    env = Traffic()
    free, feedback = (
        total_time_spent(baselines(env)[name], env, 2000) for name in ("no_control", "feedback")
    )
    # Within three standard errors of the difference between two samples.
    assert (free.mean(), free.std()) == pytest.approx((999, 250), abs=30)
    assert (feedback.mean(), feedback.std()) == pytest.approx((721, 114), abs=14)
    assert np.corrcoef(free, feedback)[0, 1] > 0.8


def test_the_stored_sample_acts_scores_and_resumes_as_it_did():
    """It was stopped at minute 80 of a congested day, so resuming depends on the stored state."""
    run, expected = oc.load(SAMPLE / "ppo"), json.loads((SAMPLE / "expected.json").read_text())
    obs = np.array(expected["obs"])
    assert (run.steps, run.policy.act(obs).tolist()) == (expected["steps"], expected["action"])
    np.testing.assert_allclose(run.policy.value(obs), expected["value"], rtol=1e-4)
    played = oc.evaluate(run.policy, run.env, 3)
    np.testing.assert_allclose(played["return"], expected["returns"], rtol=1e-4)
    np.testing.assert_allclose(played["total_time_spent"], expected["total_time_spent"], rtol=1e-4)
    np.testing.assert_allclose(run.resume().metrics["reward"], expected["resumed_reward"], 1e-4)


def test_every_float_setting_is_traced_and_takes_effect():
    changes = {
        "cell_length": 0.6,
        "ramp_capacity": 900,
        "capacity_drop": 0.3,
        "free_speed": 90,
        "wave_speed": 18,
        "jam_density": 110,
        "min_limit": 30,
        "demand_scale": 1.1,
    }
    usual = Traffic(demand="nominal", demand_scale=1.2)  # the merge breaks down despite the limit
    envs = [*(usual.replace(**{name: value}) for name, value in changes.items()), usual]
    policy = baselines(usual)["constant"]
    batch = jax.tree.map(lambda *values: jnp.array(values), *envs)
    together = jax.vmap(lambda env: episode(policy, env, KEY).total_time_spent[-1])(batch)
    alone = [episode(policy, env, KEY).total_time_spent[-1] for env in envs]
    np.testing.assert_allclose(together, alone, rtol=1e-4)
    assert np.abs(together[:-1] - together[-1]).min() > 1


def test_the_observation_and_the_reward_by_hand():
    env = Traffic(demand=np.array([[[3000, 600], [4500, 1000]]]))
    state, obs = env.reset(KEY)
    np.testing.assert_allclose(obs, [-0.5] * 12 + [-0.4] * 2 + [0, 0, 1, 1, 1, -1, -0.8], atol=1e-6)
    step = jax.jit(env.step)
    state, obs, reward, _ = step(KEY, state, jnp.array([8, 8, 8]))
    assert (reward, obs[-2]) == pytest.approx((0, -1), abs=1e-5)
    after, obs, reward, terminated = step(KEY, state, jnp.array([0, 4, 8]))
    np.testing.assert_allclose(obs[-5:], [-1, 0, 1, 0.5, 0], atol=1e-6)
    assert reward == pytest.approx(
        float(216 - 1.5 * after.density.sum() - after.queues.sum()) / 20, abs=1e-4
    )
    assert (terminated, env.max_steps, env.score, env.score_direction) == (
        False,
        2,
        "total_time_spent",
        "min",
    )


def test_another_road_works_with_the_baselines_and_the_picture(tmp_path):
    env = Traffic(
        cells=20,
        lanes=2,
        zones=[[0, 4], [10, 15]],
        ramp_cell=18,
        levels=5,
        demand="nominal",
        demand_scale=0.68,
    )
    policies = baselines(env) | {
        "random": RandomPolicy(Spec(env.observation_space, env.action_space))
    }
    figure = plot_density(
        {k: policies[k] for k in ("no_control", "feedback")}, env, tmp_path / "a.png"
    )
    free, controlled = (
        float(axes.get_title().split()[1].replace(",", "")) for axes in figure.axes[:2]
    )
    assert controlled < free
    assert figure.axes[0].collections[0].get_array().shape == (20, 120)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cell_length": 0.3}, "CFL.*Try substeps=6"),
        ({"free_speed": 130}, "CFL.*Try substeps=5"),
        ({"wave_speed": 200}, "CFL"),
        ({"substeps": 3}, "CFL"),
        ({"cells": 10}, "Try ramp_cell=8"),
        ({"zones": ((1, 4), (4, 6))}, "without overlap"),
        ({"zones": ((12, 14),)}, "from 0 to 13"),
        ({"zones": ()}, "pairs"),
        ({"zones": (1, 3)}, "must be a sequence"),
        ({"min_limit": 100}, "below free_speed"),
        ({"demand": "randm"}, "not 'random'"),
        ({"demand": np.ones((5, 2))}, r"got shape \(5, 2\)"),
        ({"demand": -np.ones((1, 1, 2))}, r"demand\[0, 0, 0\] is -1"),
    ],
)
def test_impossible_roads_are_refused(settings, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_env("Traffic-v0", **settings)


@pytest.mark.parametrize("name", ["Traffic-v0", "Corridor-v0"])
@pytest.mark.parametrize("agent", ["ppo", "trpo", "a2c", "td3", "sac"])
def test_every_agent_starts_from_a_low_discount(agent, name):
    gamma = starting_point(agent, name, None).settings["gamma"]
    # A meter's gain comes a quarter of an hour later, and this preset is tuned for that.
    assert gamma == 0.96 if (agent, name) == ("ppo", "Corridor-v0") else gamma < 0.95
    had_one = agent == "td3" or (agent, name) == ("ppo", "Traffic-v0")
    assert bool(starting_point(agent, name, None, released=True).settings) == had_one


@pytest.mark.parametrize(("name", "gamma"), [("Traffic-v0", 0.75), ("Corridor-v0", 0.95)])
def test_flashsac_starts_from_a_low_discount(name, gamma):
    assert starting_point("flashsac", name, None).settings["gamma"] == gamma
