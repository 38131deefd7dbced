"""What matters on an accelerator. The device that JAX prefers must agree with a CPU."""

import jax
import numpy as np
import pytest
from probes import BOX, DISCRETE, Probe, assert_close, assert_identical, small_ppo

import openclaw_jax as oc

pytestmark = [pytest.mark.slow, pytest.mark.accelerator]
REPLAY = {"num_envs": 4, "hidden": (8,), "batch_size": 8, "warmup_steps": 8, "replay_capacity": 64}
ROLLOUT = {"num_envs": 4, "rollout_steps": 8, "hidden": (8,), "minibatches": 2}
AGENTS = {
    "ppo": (small_ppo(normalize_obs=True, recurrent="mingru", memory_size=4), DISCRETE),
    "trpo": (oc.TRPO(**ROLLOUT, cg_iterations=2), BOX),
    "pqn": (oc.PQN(**ROLLOUT), DISCRETE),
    "dqn": (oc.DQN(**REPLAY, prioritized=True, n_step=2), DISCRETE),
    "td3": (oc.TD3(**REPLAY), BOX),
    "sac": (oc.SAC(**REPLAY), BOX),
}


class Costly(Probe):
    costly_reset = True


@pytest.fixture(autouse=True)
def _full_precision():
    with jax.default_matmul_precision("highest"):  # a GPU would otherwise keep only 10 bits
        yield


@pytest.mark.parametrize("name", AGENTS)
def test_it_learns_as_a_cpu_does_and_a_run_moves_between_them(name, tmp_path):
    agent, space = AGENTS[name]
    env, steps = Costly(space, stakes=1.0, clock=1.0), 4 * agent.steps_per_iteration
    truth = oc.train(agent, env, steps, device="cpu:1")
    whole = oc.train(agent, env, steps)
    assert whole.platform["device"] == jax.devices()[0].device_kind
    assert_close(whole.policy, truth.policy, 2e-3)
    paused = oc.train(agent, env, steps, stop_at=steps // 2, out=tmp_path)
    assert_identical(oc.load(tmp_path, env=env).state, paused.state)
    assert_close(oc.load(tmp_path, env=env).resume().policy, whole.policy)
    assert_close(paused.resume(device="cpu:1").policy, truth.policy, 2e-3)
    np.testing.assert_allclose(whole.evaluate(16), whole.evaluate(16, device="cpu:1"), atol=1e-3)


def test_a_wide_sweep_with_costly_resets_equals_its_single_runs():
    agent, env = small_ppo(num_envs=40), Costly(stakes=1.0, clock=1.0, ends_at=3.0)
    runs = oc.sweep(agent, env, 640, seeds=20)
    assert_close(runs[19].state, oc.train(agent, env, 640, seed=19, device="cpu:1").state, 2e-3)


@pytest.mark.optimized
def test_a_preset_learns_with_the_devices_own_precision():
    agent, steps = oc.preset("ppo", "CartPole-v1")
    with jax.default_matmul_precision(None):
        assert oc.train(agent, oc.make_env("CartPole-v1"), steps).evaluate().mean() >= 475
