"""Hindsight replay, against episodes that are written out in plain Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import SEEDS, slow

import openclaw_jax as oc
from openclaw_jax.learning import TransitionReplay, hindsight

KEY = jax.random.key(0)
ARM = oc.make_env("ArmReach-v0")
ENVS, STEPS, CAPACITY = 3, 40, 100


def matching(achieved, desired):
    return -1.0 * jnp.any(achieved != desired)


def walks(seed):
    """Random episodes `[T, B]` in which each observation is a number of its own.

    Half of those that terminate do so at their goal. Some restart without an end.
    """
    random, columns = np.random.default_rng(seed), []
    for env in range(ENVS):
        steps, position = [], 1000 * env
        while len(steps) < STEPS:
            length, end = random.integers(1, 12), random.choice(["goal", "fall", "limit", "gap"])
            last = position + length
            goal = last if end == "goal" else -1
            for x in range(position, last):
                ends = x + 1 == last and end in ("goal", "fall"), x + 1 == last and end == "limit"
                steps.append((x, goal, *ends, last))
            position = last + 1
        columns.append(steps[:STEPS])
    return np.array(columns, np.int32).transpose(2, 1, 0)


@pytest.mark.parametrize(("seed", "n_step", "goal_ends"), [(0, 3, True), slow(1, 1, False)])
def test_relabelled_steps_are_those_of_an_episode_with_that_goal(seed, n_step, goal_ends):
    x, goal, terminated, truncated, last = walks(seed)
    obs, next_obs = ({"achieved_goal": x + k, "desired_goal": goal} for k in (0, 1))
    reward = -np.float32(x + 1 != goal)
    rollout = oc.Transition(obs, None, x, reward, next_obs, None, terminated > 0, truncated > 0, ())

    @jax.jit
    def draw():
        blocks = jax.tree.map(lambda x: x.reshape(-1, 4, ENVS), rollout)
        first = jax.tree.map(lambda x: x[0], blocks)
        replay = TransitionReplay.create(first, CAPACITY, whole_episodes=True)
        replay = jax.lax.scan(lambda replay, x: (replay.add(x), None), replay, blocks)[0]
        slots, noise = jnp.arange(20_000) % CAPACITY, jax.random.uniform(KEY, (2, 20_000))
        seen = hindsight.GoalEnds.create().update(rollout.replace(reward=reward * goal_ends))
        options = dict(share=0.8, ends=seen, gamma=0.5, n_step=n_step)
        return hindsight.relabelled(replay, slots, noise, matching, **options)

    drawn, discount = jax.device_get(draw())
    rows = zip(drawn.action, drawn.obs["desired_goal"], strict=True)
    facts = {
        start: (own, min(end, x[-1, start // 1000] + 1))
        for start, own, end in zip(x.ravel(), goal.ravel(), last.ravel(), strict=True)
    }
    ends, places = set(x[terminated > 0] + 1), []
    for i, (start, aim) in enumerate(rows):
        own, end = facts[start]
        assert aim == own or start < aim <= end
        stop = min(start + n_step, end, aim if goal_ends and aim > start else end)
        assert drawn.reward[i] == sum(
            -(0.5**k) * (start + k + 1 != aim) for k in range(stop - start)
        )
        assert (drawn.next_obs["achieved_goal"][i], drawn.next_obs["desired_goal"][i]) == (
            stop,
            aim,
        )
        is_over = stop in ends or (goal_ends and stop == aim)
        assert discount[i] == (0 if is_over else 0.5 ** (stop - start))
        if own == -1:
            places.append(np.nan if aim == own else (aim - start - 0.5) / (end - start))
    assert np.isnan(places).mean() == pytest.approx(0.2, abs=0.02)
    assert (np.nanmean(places), np.nanmax(places) > 0.9) == (pytest.approx(0.5, abs=0.02), True)


def test_a_dense_reward_shows_where_goals_end_episodes():
    def after(ends, reward, terminated):
        return ends.update(
            oc.Transition(*[None] * 3, np.array(reward), None, None, np.array(terminated), None, ())
        )

    tried = np.array([-0.9, -0.06, -0.05, 0.0])
    falling = after(hindsight.GoalEnds.create(), [-0.5, -0.9, -0.06], [False, True, False])
    assert not falling.at(tried).any()
    arriving = after(falling, [-0.04, -0.7], [True, False])
    assert arriving.at(tried).tolist() == [False, False, True, True]
    assert not after(arriving, [0.0], [False]).at(tried).any()


@pytest.mark.slow
def test_flashsac_scales_for_goals_that_it_has_not_reached():
    env = oc.wrappers.TransformReward(ARM, lambda reward: reward + 1)
    agent = oc.FlashSAC(hidden=(4,), critic_hidden=(4,), batch_size=4, warmup_steps=0, gamma=0.9)
    agent = agent.replace(hindsight=lambda achieved, goal: jnp.linalg.norm(achieved - goal) <= 0.05)
    run = oc.train(agent, env, 4)
    assert run.metrics["reward"].max() == 0
    np.testing.assert_allclose(run.metrics["reward_scale"], 10 / 5, rtol=1e-5)


def test_the_arm_by_hand():
    """Half a metre out and then half a metre down, with the base turned by 0.15."""
    state, _ = ARM.reset(KEY)
    tip = jnp.array([0.5 * np.cos(0.15), 0.5 * np.sin(0.15), -0.5])
    state = state.replace(angles=jnp.array([0, 0, -np.pi / 2]))
    for distance, reward in [(0.049, 0), (0.051, -1)]:
        near = state.replace(goal=tip.at[2].add(distance))
        _, obs, earned, _ = ARM.step(KEY, near, jnp.array([1.0, -1.0, 0.0]))
        np.testing.assert_allclose(obs["achieved_goal"], tip, atol=1e-6)
        assert earned == reward


class Bits(oc.Env):
    """The HER paper's task: flip one bit at a time until all match. That ends the episode."""

    observation_space = dict.fromkeys(("achieved_goal", "desired_goal"), oc.MultiDiscrete([2] * 14))
    action_space, max_steps = oc.Discrete(14), 14

    def reset(self, key):
        obs = dict(zip(self.observation_space, jax.random.randint(key, (2, 14), 0, 2), strict=True))
        return obs, obs

    def step(self, key, obs, action):
        obs = obs | {"achieved_goal": obs["achieved_goal"] ^ (jnp.arange(14) == action)}
        is_there = (obs["achieved_goal"] == obs["desired_goal"]).all()
        return obs, obs, 1.0 * is_there, is_there


@pytest.mark.slow
@pytest.mark.optimized
def test_dqn_flips_bits_with_hindsight_alone():
    agent = oc.DQN(num_envs=16, hidden=(128,), gamma=0.8, learning_rate=3e-3, schedule="linear")
    agent = agent.replace(batch_size=128, target_period=50, dueling=True)
    assert max(run.evaluate().mean() for run in oc.sweep(agent, Bits(), 100_000, seeds=2)) < 0.2
    agent = agent.replace(hindsight=lambda achieved, desired: (achieved == desired).all())
    for run in oc.sweep(agent, Bits(), 100_000, seeds=SEEDS):
        assert run.evaluate().mean() > 0.9
        one_flip = {"achieved_goal": np.arange(14) == 3, "desired_goal": np.zeros(14, bool)}
        value = run.policy.value(jax.tree.map(np.int32, one_flip))
        assert value == pytest.approx(1, abs=0.25), "the goal ends the episode"


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.long
def test_sac_reaches_with_hindsight():
    agent, steps = oc.preset("sac", "ArmReach-v0")
    runs = [oc.train(agent, ARM, steps, seed=seed) for seed in range(3)]
    assert np.median([oc.evaluate(run, ARM, 200)["success"].mean() for run in runs]) > 0.9


def test_a_reward_that_is_not_the_environments_stops_training():
    agent = oc.DQN(hindsight=True, hidden=(4,), warmup_steps=0, batch_size=2, replay_capacity=64)
    with pytest.raises(oc.InputError, match=r"another reward than hindsight.*hindsight=lambda"):
        oc.train(agent, Bits(), 16)


@pytest.mark.parametrize(
    ("reward", "env", "message"),
    [
        (True, oc.make_env("Pendulum-v1"), "'achieved_goal' and 'desired_goal'"),
        (lambda achieved, desired, info: 0, ARM, "must take an achieved and a desired goal"),
        (lambda achieved, desired: np.linalg.norm(achieved - desired), ARM, "use jax.numpy"),
        (lambda achieved, desired: achieved - desired, ARM, r"one reward, got the shape \(3,\)"),
    ],
)
def test_what_cannot_work_is_refused_before_compiling(reward, env, message, compilations):
    with pytest.raises(oc.InputError, match=message):
        oc.train(oc.SAC(hindsight=reward), env, 2000)
    assert not [event for event in compilations if "backend_compile" in event]
