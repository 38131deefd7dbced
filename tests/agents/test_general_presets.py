"""An environment without a preset gets the general one, fitted to its spaces and the device."""

import jax
import jax.numpy as jnp
import pytest

import openclaw_jax as oc
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.core import registry
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.envs.base import spec_of
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.experiments.recipe import Recipe
from openclaw_jax.experiments.settings_file import Overrides

VECTOR, PICTURE = oc.Box(-1.0, 1.0, (5,)), oc.Box(0, 255, (84, 84, 4), dtype="uint8")
PLANES = oc.Box(0.0, 1.0, (10, 10, 4))


def world(seen, actions):
    class World(oc.Env):
        observation_space, action_space, max_steps = seen, actions, 5

        def reset(self, key):
            return jnp.zeros(()), zeros_in(seen)

        def step(self, key, state, action):
            return state, zeros_in(seen), 1.0, False

    return World()


def recipe(env, monkeypatch, released=False, **settings):
    monkeypatch.setitem(registry.ENVS.entries, "World-v0", registry.Entry(type(env), ""))
    return Recipe("ppo", "World-v0", Overrides({}, settings, {}, {}, {}), released=released)


@pytest.mark.parametrize("seen", [VECTOR, PICTURE, PLANES, {"a": VECTOR, "b": oc.Discrete(3)}])
@pytest.mark.parametrize(
    ("name", "actions"),
    [("ppo", oc.Discrete(3)), ("dqn", oc.Discrete(3)), ("sac", VECTOR), ("td3", VECTOR)],
)
def test_it_fits_any_spaces_with_a_replay_of_at_most_a_gigabyte(name, actions, seen):
    env = world(seen, actions)
    agent, steps = oc.preset(name, env)
    check_new_runs([agent], spec_of(env))
    assert steps > (agent.idle_iterations + 50) * agent.steps_per_iteration
    assert (agent.network == "nature") == (seen is PICTURE)
    if seen is PICTURE:
        state = state_types(agent, env)
        assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) < 1.2 * 2**30


def test_networks_widen_with_the_task():
    envs = [world(VECTOR, oc.Box(-1.0, 1.0, (joints,))) for joints in (1, 8, 17)]
    assert [oc.preset("ppo", env)[0].hidden[0] for env in envs] == [64, 128, 256]


def test_an_accelerator_gets_more_copies_and_as_many_updates(monkeypatch):
    env = world(VECTOR, VECTOR)
    small, few = oc.preset("sac", env)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    large, many = oc.preset("sac", env)
    assert large.num_envs / small.num_envs == many / few == 16


def test_an_environment_gets_its_own_preset_before_the_general_one():
    assert oc.preset("ppo", oc.make_env("CartPole-v1"))[1] == 81_920
    assert oc.preset("ppo", "ArmReach-v0") == oc.preset("ppo", oc.make_env("ArmReach-v0"))
    with pytest.raises(oc.InputError, match="trpo has no preset for World"):
        oc.preset("trpo", world(VECTOR, VECTOR))
    with pytest.raises(oc.InputError, match="A preset is for an environment, got 3"):
        oc.preset("ppo", 3)


def test_commands_use_it_and_say_so_and_finish_a_releases_work_without_it(monkeypatch):
    env = world(VECTOR, VECTOR)
    made = recipe(env, monkeypatch)
    assert (made.agent, made.steps) == oc.preset("ppo", env)
    assert "general preset" in made.preset_note
    old = recipe(env, monkeypatch, released=True)
    assert (old.agent, old.steps) == (oc.PPO(), 100_000)


def test_it_gives_way_to_a_users_own_layers(monkeypatch):
    made = recipe(world(PICTURE, oc.Discrete(3)), monkeypatch, channels=(4,), stride=3)
    made.check()
    assert (made.agent.network, made.agent.channels) == (None, (4,))
