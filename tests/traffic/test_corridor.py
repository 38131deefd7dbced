"""The corridor file, its model, the rules for signs, and the baselines."""

import csv
import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.traffic import Corridor, Traffic
from openclaw_jax.traffic.control import tuned
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.model.layout_file import checked_layout
from openclaw_jax.traffic.model.signs import SignRules

SAMPLE = Path(__file__).parent.parent / "samples/corridor-v1.toml"
# Traffic-v0's road.
MERGE = {
    "units": "km/h",
    "sections": [{"length": 7, "lanes": 3}],
    "origin": {"peak": 5250},
    "on_ramps": [{"at": 6, "peak": 1200}],
    "signs": [{"at": 0.5}, {"at": 2}, {"at": 3.5, "until": 5}],
    "detectors": [{"at": x} for x in (2.25, 3.25, 5.75, 6.75)],
    "rules": {"limits": list(range(20, 101, 10))},
    "model": {"capacity_drop": 0.15, "compliance": 1},
}


def corridor(table=MERGE, settings=(), **changes):
    return Corridor(road=tomli_w.dumps(table | changes), **dict(settings))


def requesting(env, *levels):
    return traffic.compare({"it": no_control(env).replace(levels=jnp.array(levels))}, env)


def steady(*flows, minutes=120):
    return {"demand": np.tile(np.float32(flows), (1, minutes, 1))}


def test_the_stored_sample_opens():
    env = Corridor(road=SAMPLE)
    assert env.cells.edges[-1] == pytest.approx(3.218688)
    assert env.cells.lanes.tolist() == [3, 3, 3, 3, 2, 2, 2, 2]
    assert env.cells.signs.tolist() == [-1, 0, 0, 1, 1, -1, -1, -1]
    assert (env.diagram.free_speed, env.diagram.wave_speed) == pytest.approx((99.779, 19.312), 1e-4)
    assert env.layout.on_ramps[0].station == "717697"
    assert Corridor(road=env.road).layout == env.layout


def test_the_road_of_traffic_v0_gives_its_reference_figures():
    env = corridor(settings={"demand": "nominal"})
    assert requesting(env, 8, 8, 8).by_day("it")["time_spent"] == pytest.approx(
        [1151.894], abs=0.01
    )
    assert requesting(env, 8, 8, 2).by_day("it")["time_spent"] == pytest.approx([901.712], abs=0.01)
    assert env.action_space == Traffic().action_space


def test_free_flow_through_ramps_by_hand():
    ramps = {"on_ramps": [{"at": 1}, {"at": 6}], "off_ramps": [{"at": 3, "share": 0.25}]}
    report = requesting(corridor(settings=steady(3000, 1000, 500), **ramps), 8, 8, 8)
    # 3,000 veh/h for 1 km, 4,000 for 2, 3,000 for 3 and 3,500 for 1, at 100 km/h for two hours.
    figures = {name: x[0] for name, x in report.by_day("it").items()}
    assert figures.pop("time_spent") == pytest.approx(470, abs=0.01)
    assert figures == pytest.approx(dict.fromkeys(figures, 0), abs=0.01)
    last = jax.tree.map(lambda x: x[0, -1], report.traces["it"].minutes)
    np.testing.assert_allclose([*last.flows, *last.exiting], [4000, 3000, 3000, 3500, 1000], 1e-5)


def test_a_lane_drop_discharges_at_its_dropped_capacity():
    sections = [{"length": 6, "lanes": 3}, {"length": 1, "lanes": 2}]
    env = corridor(settings=steady(5000), sections=sections, on_ramps=[])
    minutes = requesting(env, 8, 8, 8).traces["it"].minutes
    assert minutes.flows[0, -1, -1] == pytest.approx(2 * 2000 * 0.85, rel=1e-4)
    assert np.diff(minutes.queues[0, -2:, 0]) == pytest.approx((5000 - 3400) / 60, rel=1e-3)


def test_drivers_comply_in_part():
    report = requesting(corridor(settings=steady(1500, 0) | {"compliance": 0.5}), 8, 2, 8)
    assert report.traces["it"].minutes.speeds[0, -1] == pytest.approx([70, 70, 100, 100], rel=1e-4)
    assert report.by_day("it")["delay"] == pytest.approx(3000 * (1.5 / 70 - 1.5 / 100), rel=0.03)
    assert report.by_day("it")["sign_changes"] == [1]


def test_vehicles_are_conserved_and_rules_hold_under_random_requests():
    env = Corridor(road=SAMPLE, demand_scale=1.4)

    def step(state, key):
        after, obs, minute = env.advance(key, state, jax.random.randint(key, (2,), -1, 6))
        demand = env.demand_at(state.day, state.minute)
        gained = env.cells.count(after.vehicles) - env.cells.count(state.vehicles)
        unexplained = 60 * gained - demand.sum() + minute.exiting.sum() + minute.flows[-1]
        return after, (unexplained, after.vehicles.density, after.posted.levels, obs)

    keys = jax.random.split(jax.random.key(0), 120)
    start = env.reset(keys[0])[0]
    unexplained, density, levels, obs = jax.lax.scan(step, start, keys)[1]
    assert np.abs(unexplained).max() < 0.1
    assert 0 <= density.min() < 50 < density.max() <= start.diagram.jam_density
    assert np.isfinite(obs).all()
    assert np.abs(np.diff(levels, axis=0)).max() == np.abs(np.diff(levels, axis=1)).max() == 2
    for sign in np.transpose(levels):
        assert np.diff(np.flatnonzero(np.diff(sign))).min() == 3


@settings(max_examples=25, deadline=None)
@given(
    gaps=st.tuples(*[st.booleans()] * 3),
    steps=st.tuples(*[st.sampled_from([None, 30, 40])] * 2),
    hold=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_signs_show_the_highest_allowed_limits_that_meet_the_requests(gaps, steps, hold, seed):
    limits = np.array([30, 40, 60, 90, 100])
    signs = [{"at": i} | ({"until": i + 0.5} if gap else {}) for i, gap in enumerate(gaps)]
    rules = dict(zip(("neighbour_step", "period_step"), steps, strict=True))
    rules |= {"limits": limits.tolist(), "hold_minutes": hold}
    rules = SignRules(checked_layout(MERGE | {"signs": signs, "rules": rules}, "test"))
    neighbour_step, period_step = (step or 1000 for step in steps)

    def is_allowed(levels, now, age):
        shown = limits[levels]
        upstream = np.where([True, *gaps[:2]], 100, np.roll(shown, 1))
        return (
            (np.abs(shown - upstream) <= neighbour_step).all()
            and (np.abs(shown - limits[now]) <= period_step).all()
            and ((levels == now) | (age >= hold)).all()
        )

    every = np.array(list(itertools.product(range(5), repeat=3)))
    posted, age = rules.blank(), np.full(3, hold)
    for requested in np.random.default_rng(seed).integers(0, 5, (12, 3)):
        now = np.asarray(posted.levels)
        allowed = every[[is_allowed(levels, now, age) for levels in every]]
        meeting = allowed[(allowed <= np.maximum(requested, allowed.min(0))).all(1)]
        posted = rules.post(posted, requested)
        assert posted.levels.tolist() == max(meeting.tolist(), key=sum)
        age = np.where(posted.levels == now, age + 1, 1)


def test_detectors_hide_the_rest_and_err_as_told():
    env = corridor(settings=steady(3000, 600) | {"noise": 0.1})
    state, obs = env.reset(jax.random.key(0))
    jammed = state.vehicles.replace(density=state.vehicles.density + 50)
    np.testing.assert_array_equal(env.observe(state.readings, state.posted, jammed), obs)
    assert env.replace(sensors="everything").observation_space.shape[0] == len(obs) + 14 + 2

    def speeds(key):
        return env.read_sensors(env.step(key, state, jnp.full(3, 8))[1])[0].speeds

    read = jax.vmap(speeds)(jax.random.split(jax.random.key(1), 1000))
    assert (read.mean(), read.std()) == pytest.approx((100, 10), abs=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"units": "kmh"}, r"units is 'kmh'.*Try units = \"km/h\""),
        ({"section": []}, "unknown key 'section'. Did you mean 'sections'"),
        ({"signs": []}, r"needs a table headed \[\[signs\]\]"),
        (
            {"sections": [{"length": 7, "lanes": 2.5}]},
            r"\[\[sections\]\] number 1, lanes is 2.5.*lanes = 3",
        ),
        ({"sections": [{"length": 7000, "lanes": 3}]}, "limit is 200 km"),
        (
            {"on_ramps": [{"at": 1}, {"name": "Elm", "att": 2}]},
            r"number 2 \(Elm\), unknown key 'att'",
        ),
        ({"on_ramps": [{"name": "Elm", "at": 8}]}, r"\(Elm\) is at 8 km, but the road ends at 7"),
        ({"on_ramps": [{"at": 7}]}, "0 km apart"),
        ({"on_ramps": [{"at": 6}]}, "needs a rush hour's flow"),
        ({"on_ramps": [3]}, "number 1 must be a table"),
        ({"off_ramps": [{"at": 6, "share": 0.1}]}, r"off_ramps.* and .*on_ramps.* are 0 km apart"),
        ({"off_ramps": [{"at": 2, "share": 10}]}, "share is 10.*Try share = 0.1"),
        ({"off_ramps": [{"at": 2}]}, "share is missing"),
        ({"signs": [{"at": 3}, {"at": 2}]}, r"number 1 holds from 3 to 2 km.*direction of travel"),
        ({"signs": [{"at": 1, "until": 4}, {"at": 2}]}, "number 1 holds from 1 to 4"),
        ({"rules": {"limits": [100, 60]}}, r"Try limits = \[60, 100\]"),
        ({"rules": {"limits": [60, 100], "period_step": 20}}, "Try period_step = 40"),
        ({"model": {"capacity": 6000}}, r"in \[model\], capacity is 6000.*capacity = 2000"),
        ({"model": {"free_speed": float("nan")}}, "free_speed is nan"),
        ({"format_version": 3}, "version 3"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_errors_name_the_entry(tmp_path, change, message):
    (tmp_path / "road.toml").write_text(tomli_w.dumps(MERGE | change))
    with pytest.raises(oc.InputError, match=message):
        Corridor(road=tmp_path / "road.toml")


def test_a_limit_that_covers_a_merge_is_pointed_out():
    assert corridor().data_notes == ()
    assert "merge or lane drop at 6 km" in corridor(signs=[{"at": 3}]).data_notes[0]


def test_the_corridor_in_the_docs_is_valid():
    page = (Path(__file__).parents[2] / "docs/corridor.md").read_text()
    env = Corridor(road=page.partition("```toml\n")[2].partition("```")[0])
    assert (env.action_space, env.data_notes) == (oc.MultiDiscrete([5, 5, 17]), ())


def test_the_environment_conforms():
    assert oc.check_env(Corridor(road=SAMPLE)) is None


@pytest.mark.slow
def test_tuned_feedback_comes_near_the_hand_tuned_rule(monkeypatch):
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(8, 32, 6, 8))
    env = corridor(settings={"noise": 0, "variation": 0})
    report = traffic.compare(traffic.baselines(env), env, 50)
    merge = Traffic(demand=report.env.demand[:8])
    by_hand = traffic.total_time_spent(traffic.baselines(merge)["feedback"], merge)
    assert report.by_day("feedback")["time_spent"][:8].mean() < 1.05 * by_hand.mean()
    assert report.saving("feedback").low > 150


def test_without_a_bottleneck_feedback_posts_no_limit():
    env = corridor(on_ramps=[])
    assert traffic.baselines(env)["feedback"].act(np.ones(19)).tolist() == [8, 8, 8]


def test_from_the_example_file_to_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(1, 2, 1, 1))
    assert main(["traffic", "example", "."]) == 0
    Path("road.toml").write_text(SAMPLE.read_text())
    assert main(["traffic", "example", "."]) == 2
    train = ["train", "td3", "Corridor-v0", "--steps", "64", "--episodes", "1", "--out", "run"]
    assert main([*train, "--env.road", "road.toml"]) == 0
    Path("road.toml").unlink()  # the run holds it
    capsys.readouterr()
    assert main(["traffic", "evaluate", "run", "--days", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    rows = list(csv.DictReader(Path("run/report/days.csv").read_text().splitlines()))
    assert [row["controller"] for row in rows] == ["no_control", "feedback", "agent"] * 3
    saved = [
        float(a["time_spent"]) - float(b["time_spent"])
        for a, b in zip(rows[::3], rows[2::3], strict=True)
    ]
    assert result["saving"]["agent"]["value"] == pytest.approx(np.mean(saved), abs=0.1)
    assert Path("run/report/report.png").read_bytes().startswith(b"\x89PNG")
