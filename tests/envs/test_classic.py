"""Each classic control task, step for step against Gymnasium."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import slow
from scipy import stats

import openclaw_jax as oc
from openclaw_jax.core.registry import ENVS
from openclaw_jax.envs import vectorized

# A controller that reaches the other kind of ending than random actions do.
SKILLED = {
    "CartPole-v1": lambda obs: int(obs @ [0.1, 0.5, 3, 1] > 0),
    "Acrobot-v1": lambda obs: 2 * int(obs[5] > 0),
    "Pendulum-v1": lambda obs: np.float32([3 * np.sign(obs[2])]),
    "MountainCar-v0": lambda obs: 2 * int(obs[1] >= 0),
    "MountainCarContinuous-v0": lambda obs: np.float32([1.5 if obs[1] >= 0 else -1.5]),
}


@pytest.mark.parametrize("name", SKILLED)
def test_steps_match_gymnasium(name):
    env, reference = oc.make_env(name), gymnasium.make(name)
    keys = jax.random.split(jax.random.key(0), 1)
    step, start = (
        jax.jit(lambda episodes, action: vectorized.step(env, keys, episodes, action)[1]),
        vectorized.start(env, keys),
    )
    reference.action_space.seed(0)
    endings = set()
    for seed, choose in enumerate([SKILLED[name], lambda obs: reference.action_space.sample()] * 2):
        (obs, _), length, done = reference.reset(seed=seed), 0, False
        while not done:
            state, action = np.float32([reference.unwrapped.state]), choose(obs)
            ours = jax.device_get(
                step(
                    start.replace(state=state, length=np.int32([length])),
                    np.array([action], env.action_space.dtype),
                )
            )
            obs, reward, terminated, truncated, _ = reference.step(action)
            np.testing.assert_allclose(ours.next_obs[0], obs, atol=2e-5, rtol=1e-4)
            assert ours.reward[0] == pytest.approx(reward, abs=1e-4)
            assert (ours.terminated[0], ours.truncated[0]) == (
                terminated,
                truncated and not terminated,
            )
            length, done = length + 1, terminated or truncated
        endings.add("terminated" if terminated else "truncated")
    assert endings == ({"truncated"} if name == "Pendulum-v1" else {"terminated", "truncated"})


@pytest.mark.parametrize("name", SKILLED)
def test_spaces_and_starts_match_gymnasium(name):
    env, reference = oc.make_env(name), gymnasium.make(name)
    assert env.observation_space == oc.Box(
        reference.observation_space.low, reference.observation_space.high
    )
    space = reference.action_space
    assert env.action_space == (
        oc.Discrete(space.n) if space.shape == () else oc.Box(space.low, space.high)
    )
    ours = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 1000))[1]
    theirs = np.array([reference.reset(seed=seed)[0] for seed in range(1000)])
    assert stats.ks_2samp(np.asarray(ours), theirs, method="asymp").statistic.max() < 0.09


def test_the_mountain_car_stops_at_the_left_wall():
    state = oc.make_env("MountainCar-v0").step(None, jnp.array([-1.19, -0.05]), 0)[0]
    assert state.tolist() == pytest.approx([-1.2, 0])


# These are costly to check. In `make test`, Gymnasium's checker still steps them.
COSTLY = ("Territory", "Recommend", "Alignment")


@pytest.mark.parametrize("name", [slow(x) if x.startswith(COSTLY) else x for x in ENVS])
def test_every_environment_passes_the_checker(name):
    assert oc.check_env(oc.make_env(name)) is None
