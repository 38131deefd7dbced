"""Pgx's adapter against Pgx, and self-play."""

from pathlib import Path

import jax
import numpy as np
import pgx
import pytest
from examples import run_examples
from pgx.tic_tac_toe import TicTacToe
from playing import KEY, assert_same, ending, play
from probes import assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.core.pytree import take
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy


@pytest.mark.parametrize("name", ["minatar-breakout", "2048"])
def test_the_same_keys_and_actions_play_the_same(name):
    theirs = pgx.make(name)
    state, step = jax.jit(theirs.init)(jax.random.key_data(KEY)), jax.jit(theirs.step)
    for key, ours in play(oc.make_env(f"pgx:{name}"), 500)[0]:
        assert_same(ours.action_mask, state.legal_action_mask)
        state = step(state, ours.action, jax.random.key_data(key))
        assert_same(ours.next_obs, state.observation)
        assert (ours.reward, ours.terminated) == (state.rewards[0], state.terminated)
    assert state.terminated


@pytest.mark.parametrize("seed", range(4))
def test_a_step_is_the_learners_move_and_the_opponents_answer(seed):
    """The answers are read from the board, and Pgx replays both."""
    theirs, key = pgx.make("tic_tac_toe"), jax.random.key(seed)
    played, results = play(oc.make_env("pgx:tic_tac_toe"), 5, key)
    state = theirs.init(jax.random.key_data(key))

    def answered(state, stones):
        if state.current_player == 0 or state.terminated:
            return state
        [move] = np.flatnonzero(stones.any(-1).ravel() & state.legal_action_mask)
        return theirs.step(state, move)

    state = answered(state, played[0][1].obs)
    for _, ours in played:
        assert_same(ours.obs, theirs.observe(state, 0))
        state = answered(theirs.step(state, ours.action), ours.next_obs)
        assert (ours.reward, ours.terminated) == (state.rewards[0], state.terminated)
    assert (results["win"], results["loss"]) == (state.rewards[0] > 0, state.rewards[0] < 0)


def test_random_play_wins_as_often_as_it_should():
    """Of random games, the first player wins 58.5% and the second 28.8%."""
    env = oc.make_env("pgx:tic_tac_toe")
    played = oc.evaluate(RandomPolicy(spec_of(env)), env, 4000, greedy=False)
    for result in ("win", "loss"):
        assert played[result].mean() == pytest.approx((0.585 + 0.288) / 2, abs=0.025)


def test_arguments_pass_through_and_a_limit_truncates():
    assert oc.make_env("pgx:minatar-breakout", use_minimal_action_set=False).action_space.n == 6
    assert oc.make_env("pgx:go_9x9", history_length=2).observation_space.shape == (9, 9, 5)
    assert ending(play(oc.make_env("pgx:connect_four", max_steps=2), 9)[0]) == (2, False, True)


def test_the_pool_keeps_earlier_policies_and_resumes(tmp_path):
    env = oc.make_env("pgx:tic_tac_toe", pool_size=2, pool_interval=2)
    agent = small_ppo(schedule="constant", recurrent="gru", memory_size=4)
    first = oc.train(agent, env, 32, out=tmp_path)
    third = oc.load(tmp_path).resume(96)
    assert_identical(third.state.agent, oc.train(agent, env, 96).state.agent)
    assert_identical(take(third.current_env.pool, 0), first.policy)
    assert_identical(take(third.current_env.pool, 1), third.policy)
    assert third.scoring_env.rival is None


@pytest.mark.optimized
@pytest.mark.long
def test_self_play_wins_connect_four_against_random_moves():
    agent, steps = oc.preset("ppo", "pgx:connect_four")
    for seed in (0, 1):  # each of eight measured seeds wins over 99% of its games
        run = oc.train(agent, oc.make_env("pgx:connect_four"), steps, seed=seed)
        against_random = oc.evaluate(run.policy, run.scoring_env, 2000)["win"].mean()
        assert against_random >= 0.95
        assert 0.3 < run.metrics["win"][-50:].mean() < against_random  # earlier selves are harder
    mirror = run.current_env.replace(rival=run.policy)
    results = oc.evaluate(run.policy, mirror, 2000, greedy=False)
    assert results["win"].mean() == pytest.approx(results["loss"].mean(), abs=0.08)


def test_what_cannot_work_is_refused():
    with pytest.raises(oc.InputError, match="has no opponents"):
        oc.make_env("pgx:2048", opponents="random")
    with pytest.raises(oc.InputError, match="3 players"):
        oc.make_env("pgx:sparrow_mahjong")
    with pytest.raises(oc.InputError, match="with size=5"):  # which Pgx takes, and then fails on
        oc.make_env("pgx:hex", size=5)
    with pytest.raises(oc.InputError, match="random"):
        oc.make_env("pgx:connect_four", opponents="randm")
    with pytest.raises(oc.InputError, match="no wrapper may change them"):
        oc.train(small_ppo(), wrappers.FrameStack(oc.make_env("pgx:tic_tac_toe")), 32)


class Adjourned(TicTacToe):
    def _step(self, state, action, key):
        return super()._step(state, action, key).replace(truncated=state._step_count >= 3)


@pytest.mark.parametrize("opponent", ["random", "self"])
def test_a_truncated_game_ends_with_the_learners_view_whoever_is_to_move(opponent):
    env, keys = oc.Pgx(Adjourned(), opponents=opponent), jax.random.split(KEY, 16)
    policy = RandomPolicy(spec_of(env))
    env = env.between_iterations(KEY, 0, policy)

    @jax.jit
    def move(episodes):
        return vectorized.step(env, keys, episodes, episodes.action_mask.argmax(-1))

    episodes, first = move(jax.jit(lambda: vectorized.start(env, keys))())
    _, second = move(episodes)
    began = np.asarray(first.obs.sum((1, 2, 3)) == 0)  # whether the learner moved first
    assert 0 < began.sum() < 16
    assert (first.truncated.tolist(), first.terminated.any()) == ((~began).tolist(), False)
    assert (second.truncated[began].all(), second.terminated.any()) == (True, False)
    assert first.next_obs[~began].sum((1, 2)).tolist() == [[1, 2]] * (~began).sum()
    assert second.next_obs[began].sum((1, 2)).tolist() == [[2, 1]] * began.sum()


def test_the_example_of_search_beats_its_own_policy(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "search.md"
    found = run_examples(page, tmp_path, monkeypatch, iterations=300)
    assert found["searching"] > found["alone"] + 0.03 > 0.7
