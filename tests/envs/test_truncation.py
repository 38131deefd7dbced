"""An environment may truncate for a reason of its own. The expected values are worked by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import slow

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.check import RandomPolicy, check_types

KEY = jax.random.key(0)


@dataclasses.dataclass
class Tape(oc.Env):
    """Each step earns 1. It is truncated in step `runs_out`, and in no later one."""

    runs_out: float = 3.0
    ends_at: float = 99.0

    observation_space, action_space, max_steps = oc.Box(0.0, 99.0, (1,)), oc.Discrete(2), 12

    def reset(self, key):
        return jnp.float32(0), jnp.zeros(1)

    def step(self, key, time, action):
        return time + 1, (time + 1)[None], 1.0, time + 1 >= self.ends_at

    def truncated(self, time):
        return time == self.runs_out


class Shifts(oc.MultiAgentEnv):
    """Each step earns both agents 1. The first is truncated in step 2; the second ends in 6."""

    num_agents, max_steps = 2, 12
    observation_space, action_space = oc.Box(0.0, 99.0, (2,)), oc.Discrete(2)

    def reset(self, key):
        return jnp.float32(0), self.observe(0)

    def observe(self, time):
        return jnp.array([[1.0 * time, 0], [1.0 * time, 1]])

    def step(self, key, time, actions):
        return time + 1, self.observe(time + 1), jnp.ones(2), jnp.array([False, time + 1 >= 6])

    def truncated(self, time):
        return jnp.array([time == 2, False])


def play(env, steps):
    """The transitions `[steps, agents]` of one episode, which is not reset."""

    def step(episodes, _):
        return vectorized.step(env, KEY[None], episodes, jnp.zeros(env.agent_shape or 1, int))

    return jax.lax.scan(step, vectorized.start(env, KEY[None]), length=steps)[1]


def score(env):
    results = oc.evaluate(RandomPolicy(oc.Spec(env.observation_space, env.action_space)), env, 1)
    return results["length"].item(), results["return"].item()


@jax.jit
def repeated(env):
    return play(wrappers.ActionRepeat(wrappers.ScaleReward(env, 2.0), 5), 3)


@given(st.integers(1, 14), st.integers(1, 14))
def test_an_episode_ends_at_the_first_of_its_three_ends(runs_out, ends_at):
    last = min(runs_out, ends_at, Tape.max_steps)
    played = jax.device_get(repeated(Tape(float(runs_out), float(ends_at))))
    end = int(np.argmax(played.done))
    assert (end, played.reward[: end + 1].sum()) == ((last - 1) // 5, 2 * last)
    assert played.next_obs[end] == last
    assert (played.terminated[end], played.truncated[end]) == (ends_at == last, ends_at != last)


def test_evaluation_stops_there_and_reports_the_tasks_own_reward():
    assert score(Tape()) == (3, 3)
    stack = wrappers.FrameStack(wrappers.ActionRepeat(wrappers.ClipReward(Tape(), 0.5), 2), 2)
    assert score(stack) == (2, 3)
    assert score(wrappers.Randomize(Tape(), runs_out=(5, 5))) == (5, 5)


def test_gymnasium_is_told_of_it():
    simulator = oc.to_gymnasium(Tape())
    simulator.reset(seed=0)
    steps = [simulator.step(0) for _ in range(3)]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (False, True)]
    assert (steps[-1][0], steps[-1][4]["length"]) == (3, 3)


def test_one_of_several_agents_is_truncated_alone():
    played = play(Shifts(), 6)
    assert played.active.T.tolist() == [[1, 1, 0, 0, 0, 0], [1] * 6]
    assert played.truncated.T.tolist() == [[0, 1, 0, 0, 0, 0], [0] * 6]
    assert not played.terminated[:2].any()
    assert score(Shifts()) == score(wrappers.ScaleReward(Shifts(), 3.0)) == (6, (2 + 6) / 2)


def test_one_of_several_agents_is_truncated_within_a_repeated_action():
    env = wrappers.ActionRepeat(Shifts(), 4)
    played = play(env, 2)
    assert played.reward.tolist() == [[2, 4], [0, 2]]
    assert played.truncated[0].tolist() == [True, False]
    assert played.next_obs[0, :, 0].tolist() == [2, 4]
    assert score(env) == (2, (2 + 6) / 2)


def first_targets(kind, env, **settings):
    """The critic's targets `[6, agents]` in one iteration, and its policy, which does not learn."""
    found = []

    class Watched(kind):
        def advantages(self, rollout, value, next_value):
            advantage, target = super().advantages(rollout, value, next_value)
            jax.debug.callback(found.append, target)
            return advantage, target

    small = {"num_envs": 1, "rollout_steps": 6, "epochs": 1, "minibatches": 1, "hidden": (4,)}
    agent = Watched(**small, **settings, gamma=0.9, gae_lambda=1.0, learning_rate=0.0)
    policy = oc.train(agent, env, 6).policy
    return np.asarray(found[0]), policy


@pytest.mark.parametrize("settings", [{}, slow({"shared_torso": True})])
def test_advantages_bootstrap_from_the_last_observation_and_stop_there(settings):
    targets, policy = first_targets(oc.PPO, Tape(), **settings)
    last = policy.value([3.0])
    assert abs(last - policy.value([0.0])) > 1e-3
    episode = [2.71 + 0.729 * last, 1.9 + 0.81 * last, 1 + 0.9 * last]
    np.testing.assert_allclose(targets[:, 0], 2 * episode, rtol=1e-5)


def test_only_the_truncated_agent_bootstraps():
    targets, policy = first_targets(oc.IPPO, Shifts())
    last = policy.value([2.0, 0.0])
    assert abs(last) > 1e-3
    np.testing.assert_allclose(targets[:2, 0], [1.9 + 0.81 * last, 1 + 0.9 * last], rtol=1e-5)
    np.testing.assert_allclose(targets[3:, 1], [2.71, 1.9, 1], rtol=1e-5)


def test_replay_bootstraps_from_the_last_observation_and_stops_there():
    agent = oc.DQN(num_envs=1, rollout_steps=6, hidden=(4,), replay_capacity=64, warmup_steps=0)
    replay = oc.train(agent, Tape(), 6).state.agent.replay
    drawn, discount = jax.jit(lambda x: x.get(jnp.arange(4), gamma=0.9, n_step=3))(replay)
    assert drawn.obs.ravel().tolist() == [0, 1, 2, 0]
    assert drawn.next_obs.ravel().tolist() == [3, 3, 3, 3]
    np.testing.assert_allclose(drawn.reward, [2.71, 1.9, 1, 2.71], rtol=1e-6)
    np.testing.assert_allclose(discount, [0.729, 0.81, 0.9, 0.729], rtol=1e-6)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda self, time: None, "must return a bool"),
        (lambda self, time: time, "must return a bool"),
        (lambda self, time: jnp.zeros(2, bool), "must be one number"),
        (lambda self, time: bool(time > 2), "cannot be compiled"),
        (False, "must be a method"),
    ],
)
def test_a_faulty_hook_is_named(hook, message):
    with pytest.raises(oc.InputError, match=f"truncated.*{message}"):
        check_types(type("Faulty", (Tape,), {"truncated": hook})())
