"""What trains is what the user wrote, and an unchanged second call compiles nothing."""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Counter, small_ppo

import openclaw_jax as oc
from openclaw_jax.envs.cartpole import CartPole
from openclaw_jax.learning import returns

MODULE = sys.modules[__name__]
PAY, GAIN, TABLE = 1.0, 1.0, np.ones(3, np.float32)


def helper():
    return 1.0


class Paying(Counter):
    factor = 1.0

    def bonus(self):
        return 1.0

    def step(self, key, state, action):
        reward = PAY * helper() * self.bonus() * self.factor * jnp.asarray(TABLE)[action]
        return state + 1, state + 1, reward, False


class Reporting(oc.A2C):
    def update(self, state, key, rollout, clock):
        return state, {"gain": jnp.asarray(GAIN)}


def compiled(events):
    return [event for event in events if "backend_compile" in event]


EDITS = {
    "global": lambda patch: patch.setattr(MODULE, "PAY", 2.0),
    "array": lambda patch: patch.setattr(MODULE, "TABLE", np.full(3, 2, np.float32)),
    "helper method": lambda patch: patch.setattr(Paying, "bonus", lambda self: 2.0),
    "class attribute": lambda patch: patch.setattr(Paying, "factor", 2.0),
    # This is what %autoreload does.
    "code": lambda patch: patch.setattr(helper, "__code__", (lambda: 2.0).__code__),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_environment_trains_and_is_evaluated(edit, monkeypatch, compilations):
    def rewards():
        run = oc.train(small_ppo(), Paying(), 32)
        return run.metrics["reward"][0], run.evaluate(1)[0] / 3

    assert rewards() == (1, 1)
    compilations.clear()
    assert rewards() == (1, 1)
    assert not compiled(compilations)
    EDITS[edit](monkeypatch)
    assert rewards() == (2, 2)


@pytest.mark.parametrize(
    "env", [Counter(), oc.make_env("gymnasium:CartPole-v1")], ids=["jax", "python"]
)
def test_an_edited_agent_trains(env, monkeypatch, compilations):
    def gain():
        return oc.train(Reporting(num_envs=1, hidden=()), env, 8).metrics["gain"][0]

    assert gain() == 1
    compilations.clear()
    assert gain() == 1
    assert not compiled(compilations)
    monkeypatch.setattr(MODULE, "GAIN", 2.0)
    assert gain() == 2


def test_an_edited_network_acts(monkeypatch):
    class Scaling(nn.Module):
        def __call__(self, obs):
            return GAIN * obs

    def value():
        agent = small_ppo(network=Scaling(), learning_rate=0.0)
        return oc.train(agent, Counter(), 32).policy.value([1.0])

    before = value()
    monkeypatch.setattr(MODULE, "GAIN", 2.0)
    assert value() == pytest.approx(2 * before)


def test_a_replaced_method_of_a_built_in_class_trains(monkeypatch):
    def reward():
        return oc.train(small_ppo(), CartPole(), 32).metrics["reward"][0]

    def doubled(self, *arguments, step=CartPole.step):
        state, obs, reward, terminated = step(self, *arguments)
        return state, obs, 2 * reward, terminated

    assert reward() == 1
    monkeypatch.setattr(CartPole, "step", doubled)
    assert reward() == 2


@pytest.mark.across_versions
@pytest.mark.slow
def test_a_replaced_function_of_the_library_trains_once_jax_has_cleared_its_caches(
    monkeypatch, own_programs
):
    def explained():
        return oc.train(small_ppo(), CartPole(), 32).metrics["explained_variance"][0]

    assert explained() != 7
    monkeypatch.setattr(returns, "explained_variance", lambda *x, where: jnp.float32(7))
    jax.clear_caches()
    assert explained() == 7


def test_a_setting_of_jax_makes_a_new_program(compilations):
    oc.train(small_ppo(), CartPole(), 32)
    compilations.clear()
    with jax.default_matmul_precision("highest"):
        oc.train(small_ppo(), CartPole(), 32)
    assert compiled(compilations)
