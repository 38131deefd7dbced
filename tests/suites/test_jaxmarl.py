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


def test_scenarios_and_layouts_are_looked_up_by_name():
    battle = oc.make_env("jaxmarl:HeuristicEnemySMAX", scenario="3s_vs_5z")
    assert (battle.num_agents, battle.action_space) == (3, oc.Discrete(10))
    kitchen = oc.make_env("jaxmarl:overcooked", layout="asymm_advantages")
    layout = jaxmarl.environments.overcooked_layouts["asymm_advantages"]
    assert kitchen.observation_space.shape == (layout["height"], layout["width"], 26) == (5, 9, 26)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SMAX", {"scenario": "3mm"}, "Did you mean '3m'"),
        ("SMAX", {"scenario": "3m", "num_allies": 4}, "scenario decides num_allies"),
        ("overcooked", {"layout": "cramped"}, "cramped_room"),
        ("overcooked_v2", {"layout": "cramped"}, "cramped_room"),
        ("MPE_simple_spread_v3", {"local_ration": 0.1}, "Did you mean 'local_ratio'"),
        ("MPE_simple_v3", {"shaped_reward": 1}, "has no shaped_reward"),
        ("overcooked", {"shaped_reward": "yes"}, "shaped_reward is a weight"),
        ("overcooked", {"shaping_iterations": 9}, "Add shaped_reward=1"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(name, options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_env(f"jaxmarl:{name}", **options)


def test_a_stored_option_that_mpe_ignored_is_left_out():
    settings = {"local_ration": 0.1, "damping": 0.5, "num_agents": 2, "max_steps": 5}
    kept = oc.JaxMarl.stored_arguments("MPE_simple_spread_v3", settings)
    assert list(kept) == ["damping", "num_agents", "max_steps"]


@pytest.mark.parametrize(("alive", "win"), [("1100", 1), ("0100", 1), ("0000", 0), ("1101", 0)])
def test_smax_is_won_where_jaxmarl_pays_its_bonus(alive, win):
    env = oc.make_env("jaxmarl:HeuristicEnemySMAX", num_allies=2, num_enemies=2)
    world = env.reset(KEY)[0]
    battle = world.state.state.replace(unit_alive=np.array([x == "1" for x in alive]))
    bonus = env._inner.compute_reward(battle, battle.unit_health, battle.unit_health)["ally_0"]
    assert (
        env.metrics(world.replace(state=world.state.replace(state=battle)))["win"] == win == bonus
    )


def test_overcookeds_shaped_rewards_are_learned_from_and_not_reported():
    env = oc.make_env("jaxmarl:overcooked", shaped_reward=2, shaping_iterations=4)
    theirs = jaxmarl.make("overcooked")
    halfway = env.between_iterations(KEY, 3, None)

    def rewards(carry, actions):
        state, world = carry
        named = dict(zip(theirs.agents, actions, strict=True))
        _, state, sparse, _, info = theirs.step_env(jax.random.key_data(KEY), state, named)
        world, _, ours, _ = halfway.step(KEY, world, actions)
        shaped = [info["shaped_reward"][agent] for agent in theirs.agents]
        return (state, world), (ours, sparse["agent_0"], jax.numpy.stack(shaped))

    start = jax.jit(lambda: (theirs.reset(jax.random.key_data(KEY))[1], env.reset(KEY)[0]))()
    actions = np.random.default_rng(0).integers(6, size=(4000, 2))
    (_, world), (ours, sparse, shaped) = jax.lax.scan(rewards, start, actions)
    assert shaped.sum() > 0
    assert_same(ours, sparse[:, None] + 2 * 0.25 * shaped)
    assert env.own_return(world) == sparse.sum()
    assert env.between_iterations(KEY, 9, None).shaping_left == 0


def test_all_of_jaxnavs_discrete_actions_are_legal():
    env = oc.make_env("jaxmarl:jaxnav", num_agents=1, act_type="Discrete")
    mask = env.action_mask(env._first_types[0])
    assert mask.tolist() == [[True] * 15]
