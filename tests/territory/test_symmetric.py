"""The symmetric network, and opponents that start idle (`easy_iterations`)."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from boards import board_of

import openclaw_jax as oc
from openclaw_jax.territory.game.env import Game
from openclaw_jax.territory.game.rules import pass_action
from openclaw_jax.territory.networks.symmetric import Channels, SymmetricActor, shared_weights

UP, DOWN, LEFT, RIGHT = range(4)


def test_a_window_has_a_weight_for_its_middle_its_sides_and_its_corners():
    plain = shared_weights(3, Channels(1, 0), Channels(1, 0)).reshape(3, 3)
    assert plain.tolist() == [[0, 1, 0], [1, 2, 1], [0, 1, 0]]
    up, down, left, right = shared_weights(3, Channels(1, 0), Channels(0, 1)).reshape(4, 3, 3)
    assert up.tolist() == [[0, 1, 0], [2, 3, 2], [4, 5, 4]]
    np.testing.assert_array_equal([down, left, right], [up[::-1], up.T, up[::-1].T])


def test_a_turned_or_mirrored_board_gets_the_same_moves_turned_or_mirrored():
    actor, generator = SymmetricActor((8, 12, 12, 8), "relu"), np.random.default_rng(0)
    planes = generator.normal(size=(5, 5, 12)).astype(np.float32)
    # These two generate all eight symmetries.
    inputs = {"planes": np.stack([planes, planes[::-1], planes.swapaxes(0, 1)])}
    shapes = jax.eval_shape(actor.init, jax.random.key(0), inputs)
    params = jax.tree.map(lambda x: generator.normal(0, 0.2, x.shape).astype(np.float32), shapes)
    logits = np.asarray(jax.jit(actor.apply)(params, inputs))
    moves, mirrored, transposed = logits[:, :-1].reshape(3, 5, 5, 4, 2)
    for a, b in itertools.combinations(moves.reshape(25, 8).T, 2):
        assert np.abs(a - b).max() > 0.1
    np.testing.assert_allclose(mirrored, moves[::-1][:, :, [DOWN, UP, LEFT, RIGHT]], atol=1e-3)
    swapped = moves.swapaxes(0, 1)[:, :, [LEFT, RIGHT, UP, DOWN]]
    np.testing.assert_allclose(transposed, swapped, atol=1e-3)
    np.testing.assert_allclose(logits[1:, -1], logits[0, -1], atol=1e-3)


def test_channels_too_few_for_a_direction_are_refused():
    agent = oc.PPO(architecture="board_symmetric", channels=(16, 4))
    with pytest.raises(oc.InputError, match=r"at least 8.*Try channels=\(16, 16, 16, 16\)"):
        oc.train(agent, oc.make_env("Territory-OpenDuel-v0"), 100)


def test_opponents_move_ever_more_often_until_the_easy_iterations_are_over():
    env = oc.make_env(
        "Territory-OpenDuel-v0",
        size=7,
        opponents=("hunter",),
        easy_iterations=8,
        maps_per_iteration=1,
    )
    game = Game(board_of({(0, 0): 1}, {(6, 6): 9}), np.zeros(1, np.int32))

    @jax.jit
    def share_that_moves(iteration):
        now = env.between_iterations(jax.random.key(0), iteration, None)
        keys = jax.random.split(jax.random.key(1), 2000)
        after = jax.vmap(lambda key: now.step(key, game, pass_action(7))[0])(keys)
        return (after.board.army[:, 6, 6] < 9).mean()

    shares = [float(share_that_moves(jnp.int32(i))) for i in (0, 2, 8, 100)]
    assert shares == [0, pytest.approx(0.25, abs=0.03), 1, 1]


def test_a_run_resumes_its_curriculum_and_is_scored_against_opponents_at_full_speed():
    stored = oc.load(Path(__file__).parents[1] / "samples" / "run-v2" / "board_symmetric")
    run = stored.resume()
    assert (run.iterations, run.env.easy_iterations) == (4, 9)
    assert run.current_env.idleness == pytest.approx(5 / 9)
    assert run.scoring_env.idleness is None
    before, after = (jax.tree.leaves(x.policy.actor) for x in (stored, run))
    assert not any(map(np.array_equal, before, after))
