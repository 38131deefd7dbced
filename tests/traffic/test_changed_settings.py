"""However a setting of a road is changed, it equals one that was constructed with that value."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.settings import values
from openclaw_jax.experiments.variants import variant
from openclaw_jax.traffic import Corridor, Traffic
from openclaw_jax.traffic.model.layout_file import read_layout
from openclaw_jax.wrappers import Randomize

LAYOUTS = Path(__file__).parent / "layouts"
PEMS, TWO = LAYOUTS / "pems_station_5min.txt", LAYOUTS / "pems_headed_2stations.csv"
ROAD = Path(__file__).parent.parent / "samples/corridor-v1.toml"
OTHER_SHARE = ROAD.read_text().replace("share = 0.1", "share = 0.3")
OF_COUNTS = {
    "demand": [PEMS, TWO],
    "start": ["05:00", "06:00"],
    "end": ["11:00", "09:00"],
    "scale": [None, 0.9],
    "interpolation": [None, "conserving"],
    "demand_scale": [1.0, 1.2],
}
CHOICES = {
    Traffic: OF_COUNTS | {"lanes": [2, 4], "capacity_drop": [0.0, 0.2]},
    Corridor: OF_COUNTS
    | {"road": [ROAD, OTHER_SHARE], "exit_shares": [None, np.array([[0.2]])], "noise": [0.0, 0.1]},
}


def assert_same(env, other):
    for name, value in values(env).items():
        assert value_key(value) == value_key(getattr(other, name)), name


@pytest.mark.parametrize("kind", CHOICES)
@pytest.mark.parametrize("seed", range(2))
def test_any_chain_of_changes_equals_the_constructor(kind, seed):
    random, choices = np.random.default_rng(seed), CHOICES[kind]
    given = {"demand": PEMS} | ({"road": ROAD} if kind is Corridor else {})
    env = kind(**given)
    for step in range(8):
        names = random.choice(list(choices), 1 + step % 2, replace=False).tolist()
        changes = {name: choices[name][random.integers(2)] for name in names}
        if step % 3:
            env = jax.tree.map(lambda x: x, env).replace(**changes)
        else:
            env = variant(oc.PPO(), env, {f"env.{k}": x for k, x in changes.items()})[1]
        given |= changes
        assert_same(env, kind(**given))
    assert env.source.path == given["demand"]


def test_options_for_counts_go_with_the_counts():
    env = Traffic(demand=PEMS, start="06:00", scale=0.5)
    assert_same(env.replace(demand="nominal"), Traffic(demand="nominal"))
    assert env.replace(demand=np.ones((1, 5, 2))).source is None


def test_a_stored_road_refuses_what_it_cannot_read_again():
    read = Corridor(road=ROAD, demand=PEMS, start="06:00")
    env = Corridor(**values(read) | {"notes": list(read.notes)})
    for changes in ({"start": "05:00"}, {"scale": None}, {"road": OTHER_SHARE}):
        with pytest.raises(oc.InputError, match=f"{next(iter(changes))} .* Give the file"):
            env.replace(**changes)
    fitted = read_layout(ROAD).with_model(capacity=1700).to_toml()
    assert_same(env.replace(road=fitted), Corridor(road=fitted, demand=PEMS, start="06:00"))


@pytest.mark.parametrize(
    "env",
    [Traffic(demand=TWO, start="7"), Corridor(road=ROAD, capacity_drop=0.1, compliance=0.9)],
    ids=["Traffic", "Corridor"],
)
def test_randomized_settings_act_as_if_constructed(env):
    floats = [x.name for x in dataclasses.fields(env) if isinstance(getattr(env, x.name), float)]
    drawn = {name: 1.05 * getattr(env, name) for name in floats}
    action = np.zeros(env.action_space.shape, np.int32)

    def played(made, bare_state):
        def step(state, key):
            state, obs, reward, _ = made.step(key, state, action)
            return state, (obs, reward)

        state = made.reset(jax.random.key(0))[0]
        if bare_state is not None:
            state = state.replace(inner=bare_state)
        return jax.lax.scan(step, state, jax.random.split(jax.random.key(1), 20))[1]

    constructed = env.replace(**drawn)
    start = constructed.reset(jax.random.key(0))[0]
    wrapped = Randomize(env, **{name: (x, x) for name, x in drawn.items()})
    for got, right in zip(played(wrapped, start), played(constructed, None), strict=True):
        np.testing.assert_allclose(got, right, atol=1e-4)


@pytest.mark.parametrize(
    "ranges", [{"free_speed": (90, 140)}, {"cell_length": (0.2, 0.5)}, {"min_limit": (20, 110)}]
)
def test_a_range_that_holds_an_impossible_road_is_refused(ranges):
    with pytest.raises(oc.InputError, match=r"CFL|must be below free_speed"):
        Randomize(Traffic(), **ranges)
