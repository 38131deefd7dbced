"""The public controller, and the command that runs it on a stream."""

import io
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_corridor import SAMPLE

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.traffic.control import tuned
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.control.stream import LONGEST_LINE

ROAD = SAMPLE.read_text().replace("capacity = 1500", "meter = { storage = 60 }")
MINUTE = {
    "D1": {"flow": 3000, "speed": 55},
    "D2": {"flow": 3600, "speed": 55},
    "717696": {"flow": 3300},
    "717697": {"flow": 600, "arriving": 600, "queue": 0, "merging": 0},
}


def lowest():
    env = traffic.Corridor(road=ROAD)
    return traffic.Controller(no_control(env).replace(levels=jnp.zeros(3, jnp.int32)), env)


def test_it_decides_as_the_environment_does():
    """The readings are the model's own, in the file's units."""
    env = traffic.Corridor(road=ROAD, noise=0, demand_scale=1.1)
    parameters = {
        "alinea": jnp.array([[900, 0.8, 500, 0.5]]),
        "feedback": jnp.array([[1, 0.3, 1, 1]] * 2),
    }
    policy = tuned.Rules(no_control(env).spec, env, parameters)
    controller, advance = traffic.Controller(policy, env), jax.jit(env.advance)
    keys = jax.random.split(jax.random.key(0), 90)
    state, obs = env.reset(keys[0])
    last, arriving, queue, seen = state.readings, state.readings.arriving[0], 0, set()
    for key in keys:
        flows, mph, entering = (
            x.tolist() for x in (last.flows, last.speeds / 1.609344, last.entering)
        )
        readings = {f"d{i + 1}": {"flow": flows[i], "speed": mph[i]} for i in range(2)}
        readings[717696] = {"flow": entering[0]}
        readings[717697] = {"flow": entering[1], "arriving": float(arriving), "queue": float(queue)}
        readings[717697]["merging"] = float(last.merging[0])
        decision, arriving = controller.step(readings), env.demand_at(state.day, state.minute)[1]
        state, obs, last = advance(key, state, policy.act(obs))
        queue = np.clip(last.queues[1] - last.merging[0], 0, 60)
        arriving = arriving if queue < 60 else last.entering[1]
        assert decision.limits == env.rules.limits[state.posted.levels].tolist()
        assert [x or np.inf for x in decision.rates] == env.rates(state.posted).tolist()
        assert decision[2:] == (False, [])
        seen.add((*decision.limits, *decision.rates))
    assert len(seen) > 10


@pytest.mark.parametrize("bad", [None, "n/a", float("nan"), -1, 0, 900, True, [55]])
def test_a_missing_reading_is_bridged_and_then_control_ends_within_the_rules(bad):
    controller, faulty = lowest(), MINUTE | {"D2": {"flow": 3600, "speed": bad}}
    minutes = [*[MINUTE] * 4, *[faulty] * 10, MINUTE]
    decisions = [controller.step(readings) for readings in minutes]
    assert [x.fallback for x in decisions] == [False] * 7 + [True] * 7 + [False]
    assert decisions[4].missing == ["D2 speed"]
    assert [x.limits[1] for x in decisions] == [45] * 3 + [25] * 4 + [45] * 3 + [65] * 4 + [45]
    assert [x.rates for x in decisions] == [[300]] * 7 + [[None]] * 7 + [[300]]


def test_nothing_is_controlled_before_every_reading_has_come():
    controller = lowest()
    first = controller.step({})
    assert first[:3] == ([65, 65], [None], True)
    assert {x.split()[0] for x in first.missing} == set(controller.stations) == set(MINUTE)


def test_a_full_ramp_turns_the_meter_green():
    full = MINUTE | {"717697": {"flow": 300, "arriving": "300", "queue": 60, "merging": 0}}
    assert lowest().step(full).rates == [None]


def test_a_policy_that_needs_more_than_detectors_is_refused():
    env = traffic.Corridor(road=ROAD, sensors="everything")
    with pytest.raises(oc.InputError, match='sensors="detectors"'):
        traffic.Controller(no_control(env), env).step(MINUTE)


def test_the_command_answers_every_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(1, 2, 1, 1))
    (road := tmp_path / "road.toml").write_text(ROAD)
    good = json.dumps(MINUTE | {"time": "07:00"}).encode()
    lines = [
        b"\xef\xbb\xbf" + good,
        b"",
        b"{cut",
        b"[1]",
        b"\xff" * 9,
        b"1" * 2 * LONGEST_LINE,
        good,
    ]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\r\n".join(lines))))
    assert main(["traffic", "control", str(road)]) == 0
    out, err = capsys.readouterr()
    answers = [json.loads(line) for line in out.splitlines()]
    assert [x.get("time") for x in answers] == ["07:00", None, None, None, None, "07:00"]
    assert ["error" in x for x in answers] == [False, True, True, True, True, False]
    assert [x["fallback"] for x in answers] == [False, False, False, False, True, False]
    assert "717697: flow, arriving, queue, merging" in err


def test_two_detectors_of_one_name_are_refused():
    env = traffic.Corridor(road=ROAD.replace('"D2"', '"d1"'))
    with pytest.raises(oc.InputError, match="Two detectors are named 'd1'"):
        traffic.Controller(no_control(env), env).step(MINUTE)
