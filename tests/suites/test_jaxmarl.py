"""JaxMARL's adapter against JaxMARL."""

import jax
import jaxmarl
import numpy as np
import pytest
from playing import KEY, assert_same, ending, play

import openclaw_jax as oc


@pytest.mark.parametrize(
    ("name", "options", "terminates"),
    [
        ("MPE_simple_spread_v3", {"num_agents": 2, "num_landmarks": 2}, False),
        ("MPE_simple_speaker_listener_v4", {}, False),  # whose agents differ in both spaces
        ("HeuristicEnemySMAX", {"num_allies": 2, "num_enemies": 3}, True),
        ("overcooked", {"max_steps": 7}, False),
        ("hanabi", {}, True),
    ],
)
def test_the_same_keys_and_actions_play_the_same(name, options, terminates):
    env, theirs = oc.make_env(f"jaxmarl:{name}", **options), jaxmarl.make(name, **options)
    (played, _), step = play(env, 200), jax.jit(theirs.step_env)
    _, state = theirs.reset(jax.random.key_data(KEY))
    for key, ours in played:
        actions = dict(zip(theirs.agents, ours.action, strict=True))
        assert all(actions[agent] < theirs.action_space(agent).n for agent in theirs.agents)
        obs, state, rewards, dones, _ = step(jax.random.key_data(key), state, actions)
        for seen, reward, agent in zip(ours.next_obs, ours.reward, theirs.agents, strict=True):
            assert_same(seen.ravel(), np.pad(obs[agent].ravel(), (0, seen.size - obs[agent].size)))
            assert_same(reward, rewards[agent])
        assert ours.done.all() == dones["__all__"]
    assert ending(played)[1:] == (terminates, not terminates)


@pytest.mark.parametrize("name", ["MPE_simple_spread_v3", "HeuristicEnemySMAX"])
def test_max_steps_is_the_length_of_an_episode(name):
    assert ending(play(oc.make_env(f"jaxmarl:{name}", max_steps=3), 9)[0]) == (3, False, True)


def test_smax_gives_its_own_masks_and_world_state():
    options = {"num_allies": 2, "num_enemies": 2}
    theirs = jaxmarl.make("HeuristicEnemySMAX", **options)
    env = oc.make_env("jaxmarl:HeuristicEnemySMAX", **options)
    (obs, state), (ours, _) = theirs.reset(jax.random.key_data(KEY)), env.reset(KEY)
    assert_same(env.world_state(ours), obs["world_state"])
    assert_same(env.action_mask(ours), list(theirs.get_avail_actions(state).values()))


@pytest.mark.optimized
def test_mappo_spreads_out():
    """Random actions score about −27."""
    agent, _ = oc.preset("mappo", "jaxmarl:MPE_simple_spread_v3")
    env = oc.make_env("jaxmarl:MPE_simple_spread_v3")
    runs = [oc.train(agent, env, 400_000, seed=seed) for seed in (0, 1)]
    assert np.median([run.evaluate(200).mean() for run in runs]) > -18


def test_an_environment_that_resets_itself_is_refused():
    with pytest.raises(oc.InputError, match="resets itself"):
        oc.make_env("jaxmarl:coin_game")
