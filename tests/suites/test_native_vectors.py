"""EnvPool and ALE's vector environment against themselves."""

import contextlib

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.envs.adapters.atari import fire_action
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.python_check import random_play
from openclaw_jax.envs.python_env import Tally, episode_seeds

ATARI = ["gymnasium:ALE/SpaceInvaders-v5", "envpool:SpaceInvaders-v5"]
RIGHT_AND_FIRE = 4


def opened(env, count, seed=0):
    return contextlib.closing(env.open(count, seed))


def test_envpool_plays_the_same_without_spending_a_step_on_a_reset():
    seed = int(np.random.SeedSequence(5).generate_state(1)[0] >> 2)
    theirs = envpool.make_gymnasium("CartPole-v1", seed=seed, max_episode_steps=15)
    (obs, _), endings = theirs.reset(), set()
    with opened(oc.make_env("envpool:CartPole-v1", max_steps=15), 1, 5) as ours:
        for action in np.random.default_rng(0).integers(2, size=(200, 1)):
            np.testing.assert_array_equal(ours.look()[0], obs)
            outcome = ours.step(action)
            obs, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_array_equal(outcome.next_obs, obs)
            assert (outcome.reward, outcome.terminated) == (reward, terminated)
            assert outcome.truncated == truncated
            if terminated or truncated:
                endings.add(bool(terminated[0]))
                obs = theirs.step(action)[0]  # which it ignores
    assert endings == {False, True}


def test_envpool_resets_only_the_environments_that_ended():
    with opened(oc.make_env("envpool:CartPole-v1"), 5) as ours:
        for action in np.random.default_rng(0).integers(2, size=(100, 5)):
            outcome, obs = ours.step(action), ours.look()[0]
            np.testing.assert_array_equal((obs != outcome.next_obs).any(1), outcome.terminated)
            assert (np.abs(obs[outcome.terminated]) <= 0.05).all()


def test_envpool_takes_options_and_logs_info():
    env = oc.make_env(
        "envpool:HalfCheetah-v4", max_steps=4, summed_info="reward_run", ctrl_cost_weight=0.0
    )
    metrics = oc.train(oc.A2C(num_envs=2, rollout_steps=8, hidden=(4,)), env, 16).metrics
    assert metrics["length"].tolist() == [4]
    np.testing.assert_allclose(metrics["total_reward_run"], metrics["return"], rtol=1e-4)


def test_atari_plays_as_ale_does_with_its_own_preprocessing():
    theirs = ale_py.AtariVectorEnv(
        "space_invaders", 2, repeat_action_probability=0.25, reward_clipping=True
    )
    obs, _ = theirs.reset(seed=(np.random.SeedSequence(0).generate_state(2) >> 1).astype(np.int32))
    total = 0
    with opened(oc.make_env(ATARI[0], episodic_life=False), 2) as ours:
        assert (obs.shape, obs.dtype) == ((2, 4, 84, 84), np.uint8)
        for action in np.random.default_rng(0).integers(6, size=(150, 2)):
            np.testing.assert_array_equal(ours.look()[0], obs)
            obs, reward, *_ = theirs.step(action)
            np.testing.assert_array_equal(ours.step(action).reward, reward)
            total += reward.sum()
    assert total > 0


@pytest.mark.parametrize("name", ATARI)
def test_a_life_ends_what_is_learned_and_a_game_what_is_reported(name):
    env = oc.make_env(name, last_info="lives")
    tally, outcomes, ended = Tally(env, 1), [], [False]
    with opened(env, 1) as games:
        while not ended[0]:
            outcomes.append(games.step(np.array([RIGHT_AND_FIRE])))
            results, ended = tally.add(outcomes[-1])
    learned = np.concatenate([outcome.reward for outcome in outcomes])
    assert sum(outcome.terminated[0] for outcome in outcomes) == 3
    assert not any(outcome.truncated[0] for outcome in outcomes)
    assert set(learned) == {0, 1}
    assert results["return"][0] >= 5 * learned.sum()  # the cheapest invader gives 5
    assert (results["length"][0], results["lives"][0]) == (len(outcomes), 0)


@pytest.mark.parametrize("name", ATARI)
def test_an_atari_time_limit_truncates(name):
    with opened(oc.make_env(name, max_steps=40), 1) as games:
        outcomes = [games.step(np.array([0])) for _ in range(40)]
    assert [bool(outcome.truncated[0]) for outcome in outcomes] == [False] * 39 + [True]
    assert not outcomes[-1].terminated[0]


def test_atari_without_preprocessing_is_gymnasiums_own():
    assert oc.make_env(ATARI[0], atari_preprocessing=False).observation_space.shape == (210, 160, 3)
    assert oc.make_env(ATARI[0], obs_type="ram").observation_space.shape == (128,)
    assert oc.make_env(ATARI[0], stack_num=2).observation_space.shape == (2, 84, 84)


@pytest.mark.parametrize("name", ATARI)
@pytest.mark.parametrize("option", [{"difficulty": 1}, {"render_mode": "rgb_array"}])
def test_options_leave_the_preprocessing_on(name, option):
    env = oc.make_env(name, max_episode_steps=60, **option)
    assert (env.observation_space.shape, env.max_steps) == ((4, 84, 84), 60)
    with opened(env, 1) as games:
        outcomes = [games.step(np.array([1])) for _ in range(60)]
    assert [bool(outcome.truncated[0]) for outcome in outcomes] == [False] * 59 + [True]


@pytest.mark.parametrize("options", [{}, {"grayscale": False, "stack_num": 2, "img_height": 50}])
def test_games_that_step_in_turn_look_like_those_of_ales_threads(options):
    options = options | {"noop_max": 0, "repeat_action_probability": 0.0, "max_steps": 120}
    envs = [
        oc.make_env(ATARI[0], **options, **x) for x in ({}, {"difficulty": 0}, {"difficulty": 1})
    ]
    with opened(envs[0], 1) as theirs, opened(envs[1], 1) as ours, opened(envs[2], 1) as harder:
        total = 0
        for action in np.random.default_rng(0).integers(6, size=(130, 1)):
            np.testing.assert_allclose(ours.look()[0], theirs.look()[0].astype(int), atol=1)
            mine, true, other = ours.step(action), theirs.step(action), harder.step(action)
            np.testing.assert_allclose(mine.next_obs, true.next_obs.astype(int), atol=1)
            assert (mine.own_reward, mine.truncated) == (true.own_reward, true.truncated)
            total += true.own_reward[0]
    assert total > 0
    assert (other.next_obs != mine.next_obs).any()


@pytest.mark.parametrize("prefix", ["gymnasium:ALE/", "envpool:"])
@pytest.mark.parametrize(("game", "after"), [("Breakout", 1), ("Asterix", 0)])
def test_only_a_game_with_fire_gets_it_after_a_lost_life(prefix, game, after, monkeypatch):
    with opened(oc.make_env(f"{prefix}{game}-v5"), 1) as games:
        taken, step = [], games._games.step
        monkeypatch.setattr(games._games, "step", lambda x, _: taken.append(x[0]) or step(x))
        assert any(games.step(np.array([0])).terminated[0] for _ in range(1000))
        games.step(np.array([0]))
    assert taken[-1] == after


@pytest.mark.slow
def test_the_table_of_games_without_fire_is_ales():
    ale = ale_py.ALEInterface()
    for game in ale_py.roms.get_all_rom_ids():
        if ale.isSupportedROM(path := ale_py.roms.get_rom_path(game)):
            ale.loadROM(path)
            names = [action.name for action in ale.getMinimalActionSet()]
            assert fire_action(game, {}) == (names.index("FIRE") if "FIRE" in names else None)


def test_the_documented_sticky_actions():
    def chance(name):
        return oc.make_env(f"gymnasium:{name}")._made.options["repeat_action_probability"]

    assert (chance("ALE/Pong-v5"), chance("PongNoFrameskip-v4")) == (0.25, 0)
    assert envpool.make_spec("Pong-v5").config.repeat_action_probability == 0


def test_vectors_that_hide_the_scores_of_whole_games_are_refused():
    for vector in (
        gymnasium.make_vec("ALE/Pong-v5", 1),
        envpool.make_gymnasium("Pong-v5", episodic_life=True),
    ):
        with pytest.raises(oc.InputError, match="whole games"):
            oc.Gymnasium(vector)


@pytest.mark.parametrize("name", ["envpool:Pendulum-v1", *ATARI])
def test_an_episode_starts_by_its_seed_alone(name):
    env, seeds = oc.make_env(name), episode_seeds(7, 4)
    with contextlib.closing(env.open(4, 7, scoring=True)) as four, opened(env, 2) as two:
        action = np.ones((4, *env.action_space.shape), env.action_space.dtype)
        for _ in range(9):
            two.step(action[:2])
        two.restart(seeds[2:])
        for _ in range(60):
            np.testing.assert_array_equal(
                two.step(action[:2]).next_obs, four.step(action).next_obs[2:]
            )
        assert (four.look()[0] != four.look()[0][0]).any()


@pytest.mark.parametrize("task", ["CliffWalking-v0", "Catch-v0", "Snake-v1", "Play2048-v1"])
def test_envpool_obeys_a_limit_that_its_task_ignores(task):
    env = oc.make_env(f"envpool:{task}", max_steps=3)
    assert env.masked == (task in ("Snake-v1", "Play2048-v1"))
    with opened(env, 2) as ours:
        outcomes = [outcome for *_, outcome in random_play(ours, spec_of(env), 9, 0)]
    assert [outcome.truncated.all() for outcome in outcomes] == [False, False, True] * 3
    assert not any(outcome.terminated.any() for outcome in outcomes)
