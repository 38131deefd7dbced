"""Craftax's adapter against Craftax."""

import jax
import pytest
from craftax.craftax_env import make_craftax_env_from_name
from playing import KEY, assert_same, ending, play

import openclaw_jax as oc

NAME = "Craftax-Classic-Symbolic-v1"


def test_the_same_keys_and_actions_play_the_same():
    theirs = make_craftax_env_from_name(NAME, auto_reset=False)
    params = theirs.default_params.replace(day_length=50)
    played, results = play(oc.make_env(f"craftax:{NAME}", day_length=50), 2000)
    _, state = theirs.reset(KEY, params)
    for key, ours in played:
        obs, state, reward, done, info = theirs.step(key, state, ours.action, params)
        assert_same(ours.next_obs, obs)
        assert_same(ours.reward, reward)
        assert (ours.terminated, ours.truncated) == (done, False)
    assert done
    achieved = {k.partition("/")[2]: x / 100 for k, x in info.items() if "Achievements/" in k}
    assert {k: results[f"achieved/{k}"] for k in achieved} == jax.device_get(achieved)
    assert results["achievements"] == sum(achieved.values()) > 0


def test_a_time_limit_is_no_termination():
    assert ending(play(oc.make_env(f"craftax:{NAME}", max_timesteps=3), 9)[0]) == (3, False, True)


def test_an_unknown_parameter_is_refused():
    with pytest.raises(oc.InputError, match="day_length"):
        oc.make_env(f"craftax:{NAME}", day_lenght=3)


def test_static_parameters_reach_the_constructor():
    env = oc.make_env(f"craftax:{NAME}", max_zombies=5, map_size=(32, 32))
    world = env._first_types[0]
    assert (world.zombies.mask.shape, world.map.shape) == ((5,), (32, 32))
