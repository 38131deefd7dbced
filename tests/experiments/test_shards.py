import jax
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.execution.compiled import CompiledExecutor
from openclaw_jax.execution.layout import Layout

SMALL = {"num_envs": 4, "hidden": (8,), "normalize_obs": True}
REPLAY = SMALL | {"rollout_steps": 2, "replay_capacity": 64, "batch_size": 8, "warmup_steps": 8}
CASES = {
    "ppo": (oc.PPO(**SMALL, rollout_steps=8, minibatches=2, normalize_reward=True), "Pendulum-v1"),
    "trpo": (
        oc.TRPO(**SMALL, rollout_steps=8, minibatches=2, epochs=1, cg_iterations=3),
        "CartPole-v1",
    ),
    "td3": (oc.TD3(**REPLAY), "Pendulum-v1"),
    "dqn": (oc.DQN(**REPLAY, prioritized=True, n_step=2), "CartPole-v1"),
}


def close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-4, rtol=1e-3), a, b)


@pytest.mark.parametrize(
    "name", [x if x in ("ppo", "td3") else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_two_devices_do_what_one_does_and_stay_identical(name):
    agent, env = CASES[name][0], oc.make_env(CASES[name][1])
    whole, split = (oc.train(agent, env, 64, shards=shards) for shards in (1, 2))
    close(split.state, whole.state)
    close(split.metrics, whole.metrics)

    program = CompiledExecutor.get(agent, env, Layout.create(1, jax.devices("cpu"), 2))
    with program.inputs_for([split]) as inputs:
        state, _ = program.advance(inputs, program.layout.stack([split.state]), 3)
    for leaf in jax.tree.leaves(agent.policy(state.agent)):
        first, second = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        assert first.shape == leaf.shape
        np.testing.assert_array_equal(first, second)
    assert state.episodes.obs.addressable_shards[0].data.shape[0] == 2
    if name in ("td3", "dqn"):
        assert state.agent.replay.steps.items.reward.addressable_shards[0].data.shape == (32,)
    assert "all-reduce" in program._chunk.as_text()


def test_a_sweep_can_be_split_and_a_run_resumes_on_another_number_of_devices():
    agent, env = CASES["ppo"][0], oc.make_env("Pendulum-v1")
    paused = oc.sweep(agent, env, 64, seeds=2, shards=2, stop_at=32)[1]
    close(paused.resume().state, oc.train(agent, env, 64, seed=1).state)


def test_a_replay_that_does_not_divide_is_refused():
    with pytest.raises(oc.InputError, match="Try replay_capacity=66"):
        oc.train(
            CASES["dqn"][0].replace(replay_capacity=65), oc.make_env("CartPole-v1"), 64, shards=2
        )
