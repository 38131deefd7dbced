"""XLand-MiniGrid's adapter against XLand-MiniGrid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xminigrid
from playing import KEY, assert_same, ending, play
from xminigrid import wrappers
from xminigrid.benchmarks import Benchmark
from xminigrid.core.constants import TILES_REGISTRY, Colors, Tiles
from xminigrid.core.goals import AgentHoldGoal
from xminigrid.core.rules import EmptyRule

import openclaw_jax as oc
from openclaw_jax.envs import vectorized

XLAND = "XLand-MiniGrid-R1-9x9"
BALLS = TILES_REGISTRY[Tiles.BALL, jnp.array([Colors.RED, Colors.BLUE])]


def benchmark():
    """Two rule sets: pick up a red ball, or a blue one."""
    return Benchmark(
        goals=jnp.stack([AgentHoldGoal(ball).encode() for ball in BALLS]),
        rules=jnp.tile(EmptyRule().encode(), (2, 1, 1)),
        init_tiles=BALLS[:, None],
        num_rules=jnp.ones(2, jnp.int32),
    )


@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5", "MiniGrid-DoorKey-5x5", XLAND])
def test_the_same_keys_and_actions_play_the_same(name):
    options = {"view_size": 3} | ({"ruleset": benchmark().get_ruleset(1)} if name == XLAND else {})
    theirs, params = xminigrid.make(name)
    params, step = params.replace(**options), jax.jit(theirs.step)
    timestep = jax.jit(theirs.reset)(params, jax.random.key_data(KEY))
    for _, ours in play(oc.make_env(f"xminigrid:{name}", **options), 500)[0]:
        timestep = step(params, timestep, ours.action)
        assert_same(ours.next_obs, timestep.observation)
        assert_same(ours.reward, timestep.reward)
        assert (ours.terminated, ours.done) == (timestep.discount == 0, timestep.last())
    assert timestep.last()


def test_the_goal_terminates_and_the_limit_truncates():
    env = oc.make_env("xminigrid:MiniGrid-Empty-5x5", max_steps=10)
    assert ending(play(env, 20, action=1)[0]) == (10, False, True)
    (state, _), step = env.reset(KEY), jax.jit(env.step)
    for action in (0, 0, 1, 0, 0):  # two steps, a right turn and two more
        state, _, reward, terminated = step(KEY, state, action)
    assert (reward, terminated) == (pytest.approx(1 - 0.9 * 5 / 10), True)


def test_each_episode_draws_a_rule_set_and_an_agent_with_memory_trains():
    env = oc.XMiniGrid(XLAND, benchmark=benchmark(), view_size=3)
    goals = jax.jit(lambda: vectorized.start(env, jax.random.split(KEY, 64)))().state.state
    assert len(np.unique(goals.goal_encoding, axis=0)) == 2
    agent = oc.PPO(num_envs=4, rollout_steps=8, hidden=(8,), recurrent="gru", memory_size=4)
    policy = oc.train(agent, env, 32).policy
    encoded = policy.encoder(env.reset(KEY)[1])
    assert (set(encoded.tolist()), encoded.sum()) == ({0, 1}, 3 * 3 * 2)


def test_xland_without_rules_is_refused():
    with pytest.raises(oc.InputError, match="benchmark='trivial-21k'"):
        oc.make_env(f"xminigrid:{XLAND}")
    with pytest.raises(oc.InputError, match="trivial-21k"):
        oc.make_env(f"xminigrid:{XLAND}", benchmark="trivial")


def test_a_wrapper_that_resets_is_left_out_and_the_tasks_own_truncation_is_kept():
    class Hurried(wrappers.Wrapper):
        def step(self, params, timestep, action):
            after = self._env.step(params, timestep, action)
            return after.replace(step_type=jnp.where(after.state.step_num == 3, 2, after.step_type))

    room = Hurried(xminigrid.make("MiniGrid-Empty-5x5")[0])
    env = oc.XMiniGrid(wrappers.DirectionObservationWrapper(wrappers.GymAutoResetWrapper(room)))
    played, _ = play(env, 9, action=1)
    assert ending(played) == (3, False, True)
    assert played[-1][1].next_obs["direction"].argmax() == 0  # three right turns from facing east


def test_a_ruleset_that_a_benchmark_would_replace_is_refused():
    with pytest.raises(oc.InputError, match="not both"):
        oc.XMiniGrid(XLAND, benchmark=benchmark(), ruleset=benchmark().get_ruleset(0))
