"""A player plays as its runs were scored, in their own game, and its saves remove only its own."""

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from boards import board_of

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.territory.game.env import Game, potential
from openclaw_jax.territory.play import contestants
from openclaw_jax.territory.play.player import SHIPPED

SAMPLE = Path(__file__).parent.parent / "samples" / "player-v1"


@pytest.fixture(scope="module")
def player():
    return territory.Player.load(SAMPLE)


def files_in(folder):
    return {
        x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*") if x.is_file()
    }


def test_a_save_removes_only_what_a_save_wrote(player, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "player")
    [old] = folder.glob("open-7-*")
    (old / "notes.txt").write_text("mine")
    shutil.copytree(old, folder / "open-7-20240101")
    backup = files_in(folder / "open-7-20240101")
    territory.Player([player.runs["maze-7"]]).save(folder, overwrite=True)
    assert [x.name for x in old.glob("[!.]*")] == ["notes.txt"]
    assert files_in(folder / "open-7-20240101") == backup


def test_someone_elses_index_is_not_replaced(player, tmp_path):
    (tmp_path / "player.json").write_text('{"volume": 3}')
    with pytest.raises(oc.InputError, match=r"player\.json"):
        player.save(tmp_path, overwrite=True)
    assert files_in(tmp_path) == {"player.json": b'{"volume": 3}'}


def test_the_best_checkpoint_plays_also_under_a_wrapper_of_rewards(player):
    best = player.runs["open-7"]
    blank = jax.tree.map(np.zeros_like, best.state.agent)
    last = dataclasses.replace(best, state=best.state.replace(agent=blank), best=best)
    last = dataclasses.replace(last, env=oc.wrappers.ScaleReward(best.env, 0.5))
    for mode in ("open-7", "open-9"):
        played = territory.Player([last]).policy(mode)
        assert all(map(np.array_equal, *map(jax.tree.leaves, (played.actor, best.policy.actor))))


def test_commands_play_the_game_that_the_first_run_trained_on(player):
    env, trained = contestants.default_env(contestants.run_folders([SAMPLE])), player.runs["open-7"]
    assert (type(env), env.size, env.max_steps) == (type(trained.env), 7, trained.env.max_steps)


@pytest.mark.parametrize(("given", "used"), [({}, 0.9), ({"gamma": 0.5}, 0.5)])
def test_the_shaping_follows_the_agents_discount_unless_it_is_given(given, used):
    agent = oc.PPO(architecture="board_paths", channels=(4,), gamma=0.9)
    env = agent.training_env(oc.make_env("Territory-OpenDuel-v0", size=7, **given))
    board = board_of({(0, 0): 9, (0, 1): 3}, {(6, 6): 4})
    state, passing = Game(board, np.zeros(1, np.int32)), env.action_space.n - 1
    after, _, reward, _ = jax.jit(env.step)(jax.random.key(0), state, passing)
    np.testing.assert_allclose(reward, used * potential(after.board) - potential(board), atol=1e-6)


def test_the_librarys_own_player_is_small_and_knows_every_mode(tmp_path):
    player = territory.Player.trained()
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 1_000_000
    assert player.modes == ["maze-19", "maze-9", "open-10", "open-20"]
    with pytest.raises(oc.InputError, match="no runs to save"):
        player.save(tmp_path)


def test_a_player_exports_the_policy_of_one_mode(tmp_path):
    player = territory.Player.trained()
    player.export("maze-9", tmp_path / "maze.safetensors")
    exported = oc.load_policy(tmp_path / "maze.safetensors").policy
    for x, y in zip(*map(jax.tree.leaves, (exported, player.policy("maze-9"))), strict=True):
        np.testing.assert_array_equal(x, y)
    with pytest.raises(oc.InputError, match="maze-9"):
        player.export("maze-11", tmp_path / "other.onnx")


@pytest.mark.slow
def test_the_librarys_own_player_beats_the_hunter():
    assert territory.match("trained", "hunter", "Territory-OpenDuel-v0", 32).wins >= 27
