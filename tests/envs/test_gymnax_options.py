"""The adapter gives the task that gymnax gives, whichever way its options are set."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.envs.check import RandomPolicy, check_types
from openclaw_jax.storage import manifest

gymnax = pytest.importorskip("gymnax")
Pendulum = gymnax.environments.classic_control.pendulum.Pendulum
KEY = jax.random.key(0)
CART = "gymnax:CartPole-v1"


def length_of(env):
    policy = RandomPolicy(oc.Spec(env.observation_space, env.action_space))
    return oc.evaluate(policy, env, 1)["length"].item()


class OutOfData(Pendulum):
    def is_truncated(self, state, params):
        return (state.time >= 7) | super().is_truncated(state, params)


class Patient(Pendulum):
    def is_truncated(self, state, params):
        return state.time >= 230


class Reporting(Pendulum):
    """Like the environments of popgym-arcade, it counts its own truncation as done."""

    max_steps_in_episode = 200

    def step_env(self, key, state, action, params):
        obs, state, reward, _, info = super().step_env(key, state, action, params)
        return obs, state, reward, state.time == 4, info | {"truncated": state.time == 4}


@pytest.mark.parametrize(("task", "length"), [(OutOfData, 7), (Patient, 230), (Reporting, 4)])
def test_a_task_truncates_by_its_own_rule(task, length):
    simulator = oc.to_gymnasium(oc.Gymnax(task()))
    simulator.reset(seed=0)
    flags = [simulator.step(np.zeros(1))[2:4] for _ in range(length)]
    assert flags == [(False, False)] * (length - 1) + [(False, True)]


def test_its_own_rule_keeps_the_usual_limit_and_a_shorter_one():
    assert oc.Gymnax(OutOfData()).max_steps == 200
    assert length_of(oc.Gymnax(Patient(), max_steps=5)) == 5


def test_options_reach_the_constructor_and_the_parameters():
    sea = oc.make_env("gymnax:DeepSea-bsuite", size=12, unscaled_move_cost=0.5)
    assert (sea.observation_space.shape, sea.max_steps) == ((12, 12), 12)
    assert sea.replace(size=5).max_steps == 5
    theirs, params = gymnax.make("DeepSea-bsuite", size=12)
    params, state = params.replace(unscaled_move_cost=0.5), sea.reset(KEY)[0]
    rewards = [sea.step(KEY, state, action)[2] for action in (0, 1)]
    assert rewards == [theirs.step_env(KEY, state, action, params)[2] for action in (0, 1)]
    assert min(rewards) == pytest.approx(-0.5 / 12)
    full = oc.make_env("gymnax:Breakout-MinAtar", use_minimal_action_set=False)
    assert full.action_space == oc.Discrete(6)
    assert oc.make_env("gymnax:BernoulliBandit-misc", max_steps_in_episode=9.0).max_steps == 9


def test_a_registered_task_gets_the_arguments_that_it_needs():
    if "Needy-v0" not in gymnax.registered_envs:
        gymnax.register("Needy-v0", lambda patient: Patient() if patient else Pendulum())
    assert length_of(oc.make_env("gymnax:Needy-v0", patient=False)) == 200


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DeepSea-bsuite", {"sise": 3}, "Did you mean 'size'"),
        ("CartPole-v1", {"gravty": 3.0}, "Did you mean 'gravity'"),
        ("Acrobot-v1", {"link_length_2": 2.0}, "never reads link_length_2"),
        ("Asterix-MinAtar", {"shot_cool_down": 2}, "never reads shot_cool_down"),
        ("CartPole-v1", {"masscart": 4.0, "total_mass": 1.1}, "total_mass=4.1"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(name, options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_env(f"gymnax:{name}", **options)


def push(env):
    state, before = env.reset(KEY)
    return before, env.step(KEY, state, jnp.int32(1))[1]


def pushed_by_gymnax(before, **parameters):
    theirs, params = gymnax.make("CartPole-v1")
    state = type(theirs.reset_env(KEY, params)[1])(time=0, **dict(zip(FIELDS, before, strict=True)))
    return theirs.step_env(KEY, state, 1, params.replace(**parameters))[0]


FIELDS = "x", "x_dot", "theta", "theta_dot"


@pytest.mark.parametrize(
    ("name", "derived"),
    [
        ("masscart", {"total_mass": 4.1}),
        ("masspole", {"total_mass": 5.0, "polemass_length": 2.0}),
        ("length", {"polemass_length": 0.4}),
    ],
)
def test_what_gymnax_leaves_to_its_users_is_derived(name, derived):
    cart, params = oc.make_env(CART), gymnax.make("CartPole-v1")[1]
    for env in (
        oc.make_env(CART, **{name: 4.0}),
        oc.make_env(CART, **{name: 4.0}, **derived),
        cart.replace(**{name: 4.0}),
        wrappers.Randomize(cart, **{name: (4, 4)}),
        wrappers.Randomize(oc.make_env(CART, params=params), **{name: (4, 4)}),
    ):
        before, after = push(env)
        np.testing.assert_allclose(after, pushed_by_gymnax(before, **{name: 4}, **derived), 1e-5)


def test_a_grid_gives_each_run_its_own_physics(tmp_path):
    agent = oc.A2C(num_envs=1, rollout_steps=2, hidden=())
    runs = oc.sweep(agent, oc.make_env(CART), 2, seeds=1, grid={"env.masscart": [1.0, 4.0]})
    runs[1].save(tmp_path)
    for env, mass in ((runs[0].env, 1), (oc.load(tmp_path).env, 4)):
        before, after = push(env)
        np.testing.assert_allclose(after, pushed_by_gymnax(before, total_mass=mass + 0.1), 1e-5)
    first, second = (run.state.episodes.obs[0] for run in runs)
    assert not np.allclose(first, second)


def test_the_bounds_of_actions_follow_their_parameter():
    env = oc.make_env("gymnax:Pendulum-v1", max_torque=4.0, g=9.0)
    assert env.action_space == oc.Box(-4.0, 4.0, (1,))
    assert env.replace(max_torque=3.0).action_space == oc.Box(-3.0, 3.0, (1,))
    assert jax.tree.leaves(env) == [9.0]
    assert jax.jit(lambda env: jnp.asarray(env.action_space.high))(env) == 4
    check_types(wrappers.Randomize(oc.make_env("gymnax:Pendulum-v1"), max_torque=(1, 2)))


def stored(name, **settings):
    record = {"name": name, "class": "Gymnax", "settings": settings}
    return manifest.rebuild(record, "env", {}, None)


def test_a_run_that_was_stored_without_derived_values_keeps_its_task():
    before, after = push(env := stored(CART, masscart=4.0))
    np.testing.assert_allclose(after, pushed_by_gymnax(before), 1e-5)
    assert manifest.outline(env, "env")["settings"] == {"masscart": 4.0}
    assert stored("gymnax:Pendulum-v1", max_torque=4.0).action_space == oc.Box(-2.0, 2.0, (1,))
    assert stored("gymnax:Acrobot-v1", link_length_2=2.0).link_length_2 == 2
    before, after = push(stored(CART).replace(masscart=4.0))
    np.testing.assert_allclose(after, pushed_by_gymnax(before, total_mass=4.1), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in gymnax.registered_envs if "MNIST" not in x])
def test_every_task_follows_the_protocol_with_gymnaxs_limit(name):
    """MNIST downloads its images."""
    env = oc.make_env(f"gymnax:{name}")
    check_types(env)
    assert env.max_steps == gymnax.make(name)[1].max_steps_in_episode
