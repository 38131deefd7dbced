"""The players' networks, with their searches for paths, in ONNX Runtime."""

import jax
import numpy as np
import onnxruntime
import pytest

import openclaw_jax as oc


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["OpenDuel-v0/paths", "MazeDuel-v0/armies", "OpenDuel-v0/symmetric"]
)
def test_an_exported_policy_makes_the_same_moves(name, tmp_path):
    agent = oc.preset("ppo", f"Territory-{name}")[0].replace(num_envs=16)
    env, key = oc.preset_env("ppo", f"Territory-{name}").replace(max_steps=80), jax.random.key(0)
    run = oc.Run.from_state(agent, env, jax.jit(lambda: oc.init(agent, env, key, steps=4096))())
    oc.load_policy(run).save(tmp_path / "policy.onnx")
    played = jax.jit(lambda: oc.rollout(env.bot("settler"), env, key, episodes=2))()
    obs, mask = (np.concatenate(x[::4]) for x in (played.obs, played.action_mask))
    runtime = onnxruntime.InferenceSession(
        tmp_path / "policy.onnx", providers=["CPUExecutionProvider"]
    )
    [moves] = runtime.run(None, {"obs": obs, "action_mask": mask})
    # Moves that mirror each other can tie, so it is their probabilities that must agree.
    pi = jax.jit(lambda: run.policy.run_actor(obs, mask)[0])()
    np.testing.assert_allclose(pi.log_prob(moves), pi.log_prob(pi.mode()), atol=1e-4)
    assert len(set(moves.tolist())) > 10
