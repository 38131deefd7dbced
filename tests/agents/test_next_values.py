"""Values that were found while acting stand in for those of the next observations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc

SIZES = dict(num_envs=2, rollout_steps=64, minibatches=1, hidden=(8,))


@pytest.mark.parametrize("agent", [oc.PPO(shared_torso=True, **SIZES), oc.PQN(**SIZES)])
def test_they_equal_the_policys_values_unless_the_episode_has_terminated(agent):
    seen = []

    class Watched(type(agent)):
        def update(self, state, key, rollout, clock):
            def value_of(observed, sequences):
                value = state.policy.value_batch(*observed)
                return (oc.Values(value, value, {}) if isinstance(self, oc.PPO) else value), None

            found = [getattr(x, "value", x) for x in self.values_of(value_of, rollout, None)[:2]]
            direct = [jax.vmap(state.policy.value)(x) for x in (rollout.obs, rollout.next_obs)]
            ends = rollout.terminated, rollout.truncated
            jax.debug.callback(
                lambda *x: seen.append(x), jnp.array(found), jnp.array(direct), *ends
            )
            return super().update(state, key, rollout, clock)

    oc.train(Watched(**vars(agent)), oc.make_env("CartPole-v1", max_steps=15), 128)
    [(found, direct, terminated, truncated)] = seen
    assert terminated.any()
    assert truncated.any()
    np.testing.assert_allclose(found[0], direct[0], atol=1e-5)
    np.testing.assert_allclose(found[1][~terminated], direct[1][~terminated], atol=1e-5)
