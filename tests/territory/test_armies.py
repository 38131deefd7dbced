"""What `board_armies` and the fog-free critic are given, on boards worked by hand."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from boards import board_of

import openclaw_jax as oc
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.env import Game, potential
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.networks import armies
from openclaw_jax.territory.networks.fog_free import TRUTH_SIZE, truth_of
from openclaw_jax.wrappers import Wrapper

# The player holds one row, from the crown on the left to an enemy army of 20.
OWN = {(0, 0): 9, (0, 1): 3, (0, 2): 6, (0, 3): 2}
BOARD = board_of(OWN, {(6, 6): 4, (0, 4): 20})
describe = jax.jit(lambda board: armies.describe_armies(Sight.of(board, 0).planes))


def test_a_march_gathers_its_own_armies_and_pays_for_the_others():
    sight = Sight.of(BOARD, 0)
    goals = np.stack([sight.enemy, sight.crowns & sight.own])
    closer, _ = grid.search(goals, sight.passable)
    march = armies._march(sight, closer, np.array([0, 2, 4]))
    # Each cell on the way keeps 1. From the crown: 2 + 5 + 1 - 21.
    assert march.steps.tolist() == [[4, 2, 0], [0, 2, 4]]
    assert march.gain.tolist() == [[-13, -20, 0], [0, 10, 16]]


def test_the_largest_armies_come_first_with_their_ways_to_the_enemy():
    inputs = describe(BOARD)
    assert inputs["cells"][:4].tolist() == [0, 2, 1, 3]
    assert inputs["armies"][:, armies.IS_LARGEST].tolist() == [1] + [0] * 7
    assert inputs["moves"][:4, :, armies.NEARS_TARGET].tolist() == [[0, 0, 0, 1]] * 4
    assert inputs["moves"][:4, 3, armies.FAILS_TO_CAPTURE].tolist() == [0, 0, 0, 1]


def test_what_lies_round_an_army_counts_less_with_each_step():
    # The only enemy in sight has 19 to move, two cells to the right of the army of 6.
    around, slopes = armies._surroundings(Sight.of(BOARD, 0), np.array([2]))
    here, left, right = np.log(0.1 + 19 * np.exp(-np.array([2, 3, 1]) / 3))
    np.testing.assert_allclose(3 * around[0, -1], here, rtol=1e-5)
    np.testing.assert_allclose(
        slopes[0, 2:, -1], [3 * (left - here), 3 * (right - here)], rtol=1e-4
    )


def test_only_the_critic_is_told_of_an_army_under_fog():
    other = board_of(OWN, {(6, 6): 90, (0, 4): 20})
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, describe(BOARD), describe(other))))
    before, after = map(jax.jit(truth_of), (BOARD, other))
    assert before.shape == (TRUTH_SIZE,)
    np.testing.assert_allclose(np.expm1(3 * before[:4]), [20, 24, 9, 20], rtol=1e-5)
    np.testing.assert_allclose(np.expm1(3 * after[:4]), [20, 110, 9, 90], rtol=1e-5)


def test_the_actor_never_reads_the_truth():
    agent = oc.PPO(architecture="board_armies", channels=(4,), hidden=(4,), num_envs=2)
    env = oc.make_env("Territory-OpenDuel-v0", size=7, maps_per_iteration=2)

    @jax.jit
    def gradients(key):
        state = oc.init(agent, env, key, steps=100)
        policy, obs = state.agent.policy, state.episodes.obs
        actor = jax.grad(lambda x: policy.run_actor(obs | {"truth": x}, None)[1].main.sum())
        critic = jax.grad(lambda x: policy.run_critic(obs | {"truth": x}).main.sum())
        return actor(obs["truth"]), critic(obs["truth"])

    actor, critic = gradients(jax.random.key(0))
    assert not actor.any()
    assert critic.any()


@pytest.mark.parametrize("wrap", [lambda env: env, Wrapper])
def test_the_shaping_cancels_under_the_agent_s_own_discount(wrap):
    """Otherwise a player earns more by staying behind than by winning."""
    agent = oc.PPO(architecture="board_armies", channels=(4,), gamma=0.9)
    env = agent.training_env(wrap(oc.make_env("Territory-OpenDuel-v0", size=7, gamma=0.5)))
    key, passing = jax.random.key(0), env.action_space.n - 1
    before = Game(BOARD, np.zeros(1, np.int32))
    after, _, reward, over = jax.jit(env.step)(key, before, passing)
    assert not over
    assert abs(potential(after.board)) > 0.01
    np.testing.assert_allclose(reward, 0.9 * potential(after.board) - potential(BOARD), atol=1e-6)


@pytest.mark.parametrize("name", ["board_armies", "board_symmetric"])
def test_stored_runs_act_as_they_did(name):
    """Stored weights depend on the fixed input features, so those must not change."""
    folder = Path(__file__).parents[1] / "samples" / "run-v2"
    run, expected = oc.load(folder / name), json.loads((folder / "expected.json").read_text())[name]
    board = board_of({(0, 0): 9, (0, 1): 3, (1, 1): 14}, {(6, 6): 4, (1, 2): 5}, {(2, 1): 10})

    @jax.jit
    def answers(policy, board):
        sight = Sight.of(board, 0)
        planes, mask = sight.planes, sight.action_mask
        [entropy] = policy.run_actor(planes[None], mask[None])[0].entropy()
        return {
            "action": policy.act(planes, mask),
            "value": policy.value(planes),
            "entropy": entropy,
        }

    assert jax.tree.map(float, answers(run.policy, board)) == pytest.approx(expected, rel=1e-4)
