"""Arithmetic in bfloat16, with parameters in float32."""

import jax
import numpy as np
import pytest
from flax import nnx
from probes import BEST, BOX, DISCRETE, SEEDS, Probe, probe_obs, slow, small_ppo

import openclaw_jax as oc
from openclaw_jax.execution import programs

REPLAY = {"hidden": (8,), "replay_capacity": 64, "batch_size": 4}


def nnx_torso(rngs):
    return nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (small_ppo(recurrent="gru", layer_norm=True), "CartPole-v1"),
        (small_ppo(network=nnx_torso), "CartPole-v1"),
        (small_ppo(architecture="board", channels=(4,)), "Territory-MazeDuel-v0"),
        (oc.TRPO(hidden=(8,)), "Pendulum-v1"),
        (oc.PQN(channels=(4,)), "gymnax:Breakout-MinAtar"),
        (oc.DQN(**REPLAY), "CartPole-v1"),
        (oc.TD3(**REPLAY), "Pendulum-v1"),
        (oc.SAC(**REPLAY), "Pendulum-v1"),
    ],
)
def test_products_are_in_16_bits_and_the_state_is_that_of_32(agent, env):
    env, half = oc.make_env(env), agent.replace(precision="bfloat16")

    def start(agent):
        return jax.eval_shape(lambda: oc.init(agent, env, jax.random.key(0), steps=64))

    assert jax.tree.leaves(start(half)) == jax.tree.leaves(start(agent))
    traced = jax.make_jaxpr(lambda state: oc.advance(half, env, state, 1))(start(half))
    products = [x for x, _ in programs.equations(traced) if x.primitive.name == "dot_general"]
    assert {str(x.outvars[0].aval.dtype) for x in products} == {"bfloat16", "float32"}


@pytest.mark.parametrize("space", [slow(DISCRETE), BOX])
def test_it_learns_and_is_stored_and_exported(space, tmp_path):
    import onnxruntime

    agent = small_ppo(precision="bfloat16", num_envs=16, learning_rate=2e-2)
    runs = oc.sweep(agent, Probe(space, stakes=1.0, ends_at=1.0), 30_000, seeds=SEEDS)
    predictor = oc.load_policy(runs[0])
    for name in ("policy.safetensors", "policy.onnx"):
        predictor.save(tmp_path / name)
    stored, session = (
        oc.load_policy(tmp_path / "policy.safetensors"),
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
    )
    for context, best in enumerate(BEST[space]):
        actions = [run.policy.act(probe_obs(context)) for run in runs]
        np.testing.assert_allclose(actions, [best] * len(runs), atol=0.15)
        np.testing.assert_allclose(stored.act(probe_obs(context)), actions[0], atol=0.02)
        rows = np.array([context], np.int32), np.zeros((1, 1), np.float32)
        inputs = {x.name: row for x, row in zip(session.get_inputs(), rows, strict=True)}
        np.testing.assert_allclose(session.run(None, inputs)[0][0], actions[0], atol=0.02)
