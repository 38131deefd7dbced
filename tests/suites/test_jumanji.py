"""Jumanji's adapter against Jumanji."""

import dataclasses

import jax
import jumanji
import numpy as np
import pytest
from playing import KEY, assert_same, ending, play

import openclaw_jax as oc


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Snake-v1", {"num_rows": 4, "num_cols": 5, "time_limit": 30}),
        ("Game2048-v1", {"board_size": 2}),
        ("Minesweeper-v0", {}),
        ("Cleaner-v0", {"time_limit": 6}),
    ],
)
def test_the_same_keys_and_actions_play_the_same(name, options):
    env, theirs = oc.make_env(f"jumanji:{name}", **options), jumanji.make(name, **options)
    played, _ = play(env, 100)
    state, timestep = jax.jit(theirs.reset)(jax.random.key_data(KEY))
    step = jax.jit(theirs.step)
    for _, ours in played:
        mask, action = timestep.observation.action_mask, ours.action
        assert_same(ours.action_mask, mask.ravel())
        if name == "Minesweeper-v0":  # one mask over rows and columns
            action = np.array(np.unravel_index(action, mask.shape), np.int32)
            assert mask[tuple(action)]
        state, timestep = step(state, action)
        jax.tree.map(assert_same, ours.next_obs, timestep.observation._asdict())
        assert_same(ours.reward, timestep.reward)
        assert ours.done == timestep.last()
    assert timestep.last()


def test_a_time_limit_is_no_termination_though_jumanji_reports_one():
    assert ending(play(oc.make_env("jumanji:Snake-v1", time_limit=3), 9)[0]) == (3, False, True)
    length, *flags = ending(play(oc.make_env("jumanji:Snake-v1"), 20, action=0)[0])  # into a wall
    assert flags == [True, False]
    at_the_limit = oc.make_env("jumanji:Snake-v1", time_limit=length)
    assert ending(play(at_the_limit, 20, action=0)[0]) == (length, True, False)


def test_extras_are_logged():
    env = oc.make_env("jumanji:Game2048-v1", board_size=2, last_info="highest_tile")
    played, results = play(env, 100)
    assert results["highest_tile"] == 2 ** played[-1][1].next_obs["board"].max()
    with pytest.raises(oc.InputError, match="highest_tile"):
        oc.make_env("jumanji:Game2048-v1", last_info="highest")


class Interrupted(jumanji.environments.Game2048):
    def step(self, state, action):
        state, timestep = super().step(state, action)
        cut = jumanji.types.truncation(
            timestep.reward, timestep.observation, extras=timestep.extras
        )
        return state, jax.lax.cond(state.step_count == 2, lambda: cut, lambda: timestep)


def test_a_truncation_of_the_tasks_own_is_no_termination():
    assert ending(play(oc.Jumanji(Interrupted(board_size=3)), 9)[0]) == (2, False, True)


def test_a_run_that_was_stored_without_that_flag_opens(tmp_path):
    env = oc.Jumanji(Interrupted(board_size=3))
    run = oc.train(oc.A2C(num_envs=1, rollout_steps=1, hidden=()), env, 1)
    state = run.state.episodes.state.replace(truncated=None)
    without = run.state.replace(episodes=run.state.episodes.replace(state=state))
    dataclasses.replace(run, state=without).save(tmp_path)
    assert oc.load(tmp_path, env=env).state.episodes.state.truncated.tolist() == [False]
