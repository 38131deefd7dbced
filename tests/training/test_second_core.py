"""A run on two CPU devices is the run on one."""

import jax
import jax.numpy as jnp
import optax
import pytest
from probes import Probe, assert_close, assert_identical, slow, small_ppo

import openclaw_jax as oc
from openclaw_jax.agents import rollouts
from openclaw_jax.execution import programs
from openclaw_jax.execution.sizing import fitting_executor

pytestmark = pytest.mark.second_core
ENV = Probe(stakes=1.0, clock=1.0)


def devices_used(agent, env=ENV):
    return len(fitting_executor([(agent, env)], jax.devices(), 1, None).layout.devices)


@pytest.mark.across_versions
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("agent", "block"),
    [
        (small_ppo(target_kl=0.01, normalize_obs=True), 8),
        pytest.param(
            oc.TRPO(num_envs=4, rollout_steps=8, minibatches=2, hidden=(8,)),
            1024,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["ppo", "trpo"],
)
def test_a_run_moves_between_one_device_and_two_bit_for_bit(
    agent, tmp_path, monkeypatch, own_programs, block
):
    monkeypatch.setattr(rollouts, "_BLOCK_SAMPLES", block)  # several blocks are shared out too
    assert devices_used(agent) == 2
    steps = 6 * agent.steps_per_iteration
    alone = oc.train(agent, ENV, steps, device="cpu:0")
    oc.train(agent, ENV, steps, stop_at=steps // 2, out=tmp_path / "run")
    moved = oc.load(tmp_path / "run", env=ENV).resume(device="cpu:0")
    assert_identical((alone.state, alone.metrics), (moved.state, moved.metrics))


class Heavy(Probe):
    costly_step = costly_reset = True

    def reset(self, key):
        state, obs = super().reset(key)
        return state | {"key": key, "nothing": jnp.zeros(0)}, obs

    def after_rollout(self, rollout):
        return self.replace(constant=(rollout.state["context"][-1] * jnp.arange(32)).mean() / 99)


class HeavyTeam(oc.MultiAgentEnv):
    observation_space, action_space = oc.Box(0.0, 1.0, (1,)), oc.Discrete(2)
    num_agents, max_steps, costly_step = 3, 5, True

    def reset(self, key):
        return 0, jax.random.uniform(key, (3, 1))

    def step(self, key, state, action):
        obs = jax.random.uniform(key, (3, 1))
        return 0, obs, action * obs[:, 0], obs[:, 0] < 0.2


WIDE = {"num_envs": 32, "rollout_steps": 16, "hidden": (4,), "epochs": 1, "stagger": True}


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (oc.PQN(**WIDE), Heavy(masked=True, stakes=1.0, clock=1.0, forbids=1.0)),
        slow(oc.MAPPO(**WIDE), HeavyTeam()),
    ],
    ids=["pqn", "mappo"],
)
def test_costly_environments_step_in_halves_with_the_same_result(agent, env):
    assert devices_used(agent, env) == 2
    shared, alone = (oc.train(agent, env, 1024, device=x) for x in (None, "cpu:0"))
    assert_close((shared.state, shared.metrics), (alone.state, alone.metrics), 1e-6)
    assert "all-gather" in fitting_executor([(agent, env)], jax.devices(), 1, None)._chunk.as_text()


def test_a_run_that_calls_python_does_so_once():
    seen = []

    class Telling(oc.PPO):
        def advantages(self, rollout, value, next_value):
            jax.debug.callback(seen.append, value)
            return super().advantages(rollout, value, next_value)

    oc.train(Telling(num_envs=2, rollout_steps=4, hidden=()), ENV, 24)
    assert len(seen) == 3


@pytest.mark.across_versions
@pytest.mark.slow
def test_an_optimiser_with_a_state_in_16_bits_still_works():
    agent = small_ppo(optimizer=lambda rate: optax.adam(rate, mu_dtype=jnp.bfloat16))
    assert_close(*(oc.train(agent, ENV, 64, device=x).state for x in ("cpu", "cpu:0")))


def test_work_that_cannot_be_shared_stays_on_one_device():
    assert devices_used(small_ppo(shared_torso=True)) == 1


def test_a_long_iteration_is_not_repeated():
    def traced(turns):
        x = jax.ShapeDtypeStruct((1024, 1024), jnp.float32)
        return jax.make_jaxpr(lambda x: jax.lax.map(lambda _: x @ x, jnp.arange(turns)))(x)

    assert programs.can_be_repeated(traced(64))
    assert not programs.can_be_repeated(traced(65))
