"""The real gymnax and Brax. Neither supports the newest JAX, where these tests are skipped."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import SEEDS, slow

import openclaw_jax as oc
from openclaw_jax.envs import vectorized

KEY = jax.random.key(0)


def endings(env, action, steps):
    """Whether each step terminated and whether it was truncated, and the observations."""

    def step(episodes, _):
        return vectorized.step(env, KEY[None], episodes, jnp.asarray(action)[None])

    start = vectorized.start(env, KEY[None])
    played = jax.jit(lambda start: jax.lax.scan(step, start, length=steps)[1])(start)
    return played.terminated[:, 0].tolist(), played.truncated[:, 0].tolist(), played


def test_gymnax_keeps_truncation_apart_from_termination():
    gymnax = pytest.importorskip("gymnax")
    terminated, _, played = endings(oc.make_env("gymnax:CartPole-v1"), 1, 12)
    fall = terminated.index(True) + 1
    assert abs(played.next_obs[fall - 1, 0, 2]) > 0.2094  # the last observation, not a new start
    for limit, expected in ((fall - 1, (False, True)), (fall, (True, False))):
        terminated, truncated, _ = endings(
            oc.make_env("gymnax:CartPole-v1", max_steps_in_episode=limit), 1, limit
        )
        assert (terminated[-1], truncated[-1]) == expected

    inner, params = gymnax.make("CartPole-v1")
    theirs = inner.step(KEY, inner.reset(KEY, params)[1], 1, params)
    np.testing.assert_allclose(played.next_obs[0, 0], theirs[0], atol=1e-6)
    assert oc.Gymnax(inner, params=params.replace(max_steps_in_episode=7)).max_steps == 7
    assert oc.Gymnax(inner, max_steps=9).max_steps == 9


@pytest.mark.parametrize("name", ["Pendulum-v1", slow("Breakout-MinAtar"), slow("Catch-bsuite")])
def test_gymnax_environments_train_and_load(name, tmp_path):
    pytest.importorskip("gymnax")
    run = oc.train(oc.A2C(num_envs=2, hidden=(4,)), oc.make_env(f"gymnax:{name}"), 32, out=tmp_path)
    np.testing.assert_array_equal(oc.load(tmp_path).evaluate(2), run.evaluate(2))


def test_brax_keeps_truncation_apart_from_termination_and_trains(tmp_path):
    envs = pytest.importorskip("brax.envs")
    env = oc.make_env("brax:inverted_pendulum", backend="spring", max_steps=2)
    terminated, truncated, played = endings(env, [1.0], 12)
    assert (terminated[1], truncated[:2]) == (False, [False, True])
    assert terminated == (np.abs(played.next_obs[:, 0, 1]) > 0.2).tolist()
    assert any(terminated)
    oc.train(oc.A2C(num_envs=2, hidden=(4,)), env, 16, out=tmp_path)
    assert oc.load(tmp_path).metrics["length"].tolist() == [2]
    with pytest.raises(oc.InputError, match="get_environment"):
        oc.Brax(envs.create("inverted_pendulum", backend="spring"))


def test_gymnaxs_unused_limit_of_one_step_is_not_taken_for_a_limit():
    from gymnax.environments import environment
    from gymnax.environments.classic_control import pendulum

    class OwnLimit(pendulum.Pendulum):
        """Like the environments of popgym-arcade, it keeps its limit outside its parameters."""

        max_steps_in_episode = 200

        @property
        def default_params(self):
            return environment.EnvParams()

        def reset_env(self, key, params):
            return super().reset_env(key, pendulum.EnvParams())

        def step_env(self, key, state, action, params):
            return super().step_env(key, state, action, pendulum.EnvParams())

        def action_space(self, params=None):
            return super().action_space(pendulum.EnvParams())

        def observation_space(self, params):
            return super().observation_space(pendulum.EnvParams())

    run = oc.train(oc.A2C(num_envs=1, rollout_steps=200, hidden=()), oc.Gymnax(OwnLimit()), 400)
    assert run.metrics["length"].tolist() == [200, 200]


@pytest.mark.parametrize("name", ["gymnax:CartPole-v1", slow("brax:inverted_pendulum")])
def test_a_time_limit_is_bootstrapped_through(name):
    """The pole cannot fall in one step. Taking that limit for the end would give a value of 1."""
    pytest.importorskip(name.partition(":")[0])

    class Blind(nn.Module):
        """The critic learns only at first states, so it must not tell later ones from them."""

        def __call__(self, obs):
            return 0 * obs

    agent = oc.A2C(
        num_envs=4, network=Blind(), gamma=0.9, learning_rate=0.0, critic_learning_rate=0.1
    )
    env = oc.make_env(name, max_steps=1)
    # One at a time, because Brax's linear algebra can deadlock on as many CPU devices as cores.
    runs = [oc.train(agent, env, 10_000, seed=seed) for seed in SEEDS]
    values = [run.policy.value(run.state.episodes.obs).mean() for run in runs]
    np.testing.assert_allclose(values, 10, atol=0.5)
