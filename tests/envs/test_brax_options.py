"""The adapter gives the task that Brax's own training wrappers give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.envs import vectorized
from openclaw_jax.storage import manifest

envs = pytest.importorskip("brax.envs")
KEY = jax.random.key(0)


class Rising(envs.Env):
    """It rises by 1 in each step and earns its height. At `top` it is out of time or breaks."""

    action_size, observation_size, backend = 1, 1, "none"

    def __init__(self, top=99, breaks_into=None):
        self.top, self.breaks_into = top, breaks_into

    def reset(self, key):
        zero = jnp.zeros(())
        return envs.State(None, jnp.zeros(1), zero, zero, {"height": zero}, {"time_out": zero})

    def step(self, state, action):
        height = state.obs[0] + 1
        done = jnp.float32((height >= self.top) & (self.breaks_into is None))
        if self.breaks_into is not None:
            height = jnp.where(height >= self.top, self.breaks_into, height)
        metrics, info = {"height": height}, state.info | {"time_out": done}
        return envs.State(None, height[None], height, done, metrics, info)


envs.register_environment("rising", Rising)


def play(env, steps):
    def step(episodes, _):
        return vectorized.step(env, KEY[None], episodes, jnp.zeros((1, 1)))

    played = jax.lax.scan(step, vectorized.start(env, KEY[None]), length=steps)[1]
    return jax.tree.map(lambda x: x[:, 0], played)


def test_episode_length_and_action_repeat_mean_what_they_do_in_brax():
    options = {"episode_length": 7, "action_repeat": 3}
    theirs = envs.create("rising", auto_reset=False, **options)
    env, state = oc.make_env("brax:rising", **options), theirs.reset(jax.random.PRNGKey(0))
    ours = play(env, 3)
    for step in range(3):
        state = theirs.step(state, jnp.zeros(1))
        assert (ours.reward[step], ours.next_obs[step]) == (state.reward, state.obs)
        assert (ours.truncated[step], ours.done[step]) == (state.info["truncation"], state.done)
    assert ours.reward.tolist() == [6, 15, 24]
    usual = {
        "name": "brax:rising",
        "class": "Brax",
        "settings": {"backend": None, "max_steps": 1000},
    }
    assert manifest.describe(oc.make_env("brax:rising"), "env", {}).items() >= usual.items()
    for plain in (oc.make_env("brax:rising"), manifest.rebuild(usual, "env", {}, None)):
        assert plain.replace(action_repeat=2).max_steps == 500
    assert oc.make_env("brax:rising", action_repeat=2, max_steps=1000).max_steps == 1000


@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_time_out_truncates_if_asked_as_in_braxs_ppo(bootstrap):
    played = play(oc.Brax(Rising(top=2), bootstrap_on_timeout=bootstrap), 2)
    assert played.truncated.tolist() == [False, bootstrap]
    assert played.terminated.tolist() == [False, not bootstrap]


@pytest.mark.parametrize("number", [np.nan, -np.inf, 1e30])
def test_broken_physics_terminates_the_episode(number):
    played = play(oc.Brax(Rising(top=3, breaks_into=number)), 3)
    assert played.terminated.tolist() == [False, False, True]
    assert (played.reward.tolist(), played.next_obs[:, 0].tolist()) == ([1, 2, 0], [1, 2, 2])


def test_training_goes_on_and_counts_it():
    env = oc.make_env("brax:rising", top=3, breaks_into=np.nan, summed_info="height")
    run = oc.train(oc.A2C(num_envs=2, rollout_steps=3, hidden=(), normalize_obs=True), env, 12)
    assert (run.steps, run.diverged) == (12, None)
    for name, mean in {"physics_nan": 1, "return": 3, "total_height": 3}.items():
        assert run.metrics[name].tolist() == [mean, mean]


def test_a_backend_cannot_change_an_environment_that_exists():
    with pytest.raises(oc.InputError, match="backend='spring'"):
        oc.Brax(Rising(), backend="spring")
