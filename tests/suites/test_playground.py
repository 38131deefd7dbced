"""MuJoCo Playground's adapter against MuJoCo Playground."""

import ctypes

import jax
import mujoco
import numpy as np
import pytest
import warp
from mujoco_playground import registry
from mujoco_playground._src.dm_control_suite.cartpole import Balance, default_config
from playing import KEY, assert_same, ending, play

import openclaw_jax as oc
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.adapters.warp import quiet_model
from openclaw_jax.execution import programs
from openclaw_jax.storage import manifest

warp.config.optimization_level = 0  # its kernels run for milliseconds here
CART = "playground:CartpoleBalance"
SMALL = oc.A2C(num_envs=2, rollout_steps=3, hidden=(4,))


def test_the_same_keys_and_actions_play_the_same():
    options = {"episode_length": 6, "action_repeat": 2}
    env = oc.make_env("playground:CartpoleBalance", summed_info="reward/upright", **options)
    theirs = registry.load("CartpoleBalance")
    state, step = jax.jit(theirs.reset)(jax.random.key_data(KEY)), jax.jit(theirs.step)
    (played, results), upright = play(env, 9), 0
    for _, ours in played:
        halfway = step(state, ours.action)
        state = step(halfway, ours.action)
        assert_same(ours.next_obs, state.obs)
        assert_same(ours.reward, halfway.reward + state.reward)
        upright += state.metrics["reward/upright"]
    assert ending(played) == (3, False, True)
    assert_same(results["total_reward/upright"], upright)


class Privileged(Balance):
    """With observations and falls like those of the robots, whose models must be downloaded."""

    def _get_obs(self, data, info):
        return {"state": data.qpos, "privileged_state": data.qvel}

    def step(self, state, action):
        return super().step(state, action).replace(done=jax.numpy.float32(1))


def test_only_the_critic_is_privileged_and_every_episode_starts_afresh():
    env = oc.Playground(Privileged(False, False, config_overrides={"impl": "jax"}))
    agent = oc.PPO(num_envs=2, rollout_steps=2, minibatches=1, hidden=(4,))
    first, second = (oc.train(agent, env, steps) for steps in (4, 8))
    assert second.metrics["length"].tolist() == [1, 1]
    starts = np.concatenate([run.state.episodes.obs["state"] for run in (first, second)])
    assert len(np.unique(starts, axis=0)) == 4
    slow, fast = ({"state": np.ones(2), "privileged_state": np.full(2, x)} for x in (0.0, 1.0))
    assert second.policy.act(slow) == second.policy.act(fast)
    assert second.policy.value(slow) != second.policy.value(fast)


def test_the_physics_is_warp_unless_a_run_was_stored_without_saying():
    assert manifest.describe(oc.make_env(CART), "env", {})["settings"] == {"impl": "warp"}
    record = {"name": CART, "class": "Playground", "settings": {}}
    stored = manifest.rebuild(record, "env", {}, None)
    assert stored.impl == "jax"
    assert manifest.outline(stored, "env") == record


def test_contacts_in_warps_shared_pool_stay_with_their_episodes(capfd):
    """Two batches of two hoppers fall to the ground, as in Playground's own batch of four."""
    options = {"naconmax": 64, "ctrl_dt": 0.1}
    env, keys = oc.make_env("playground:HopperStand", **options), jax.random.split(KEY, 4)
    actions = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)

    def fall(keys, actions):
        def step(episodes, _):
            return vectorized.step(env, keys, episodes, actions)

        episodes, played = jax.lax.scan(step, vectorized.start(env, keys), length=7)
        return played.next_obs, vectorized.results(env, episodes)

    ours, results = jax.jit(jax.vmap(fall))(keys.reshape(2, 2), actions.reshape(2, 2, 4))
    jax.block_until_ready(ours)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == ""
    assert not results["physics_overflow"].any()

    theirs = registry.load("HopperStand", config_overrides=options)
    theirs._mjx_model = quiet_model(theirs.mjx_model)
    state, contacts = jax.jit(jax.vmap(theirs.reset))(jax.random.key_data(keys)), 0
    step = jax.jit(jax.vmap(theirs.step))
    for time in range(7):
        state = step(state, actions)
        assert_same(ours[:, time].reshape(4, -1), state.obs)
        contacts += state.data._impl.nacon.item()
    assert contacts > 4


@pytest.mark.second_core
def test_warp_sweeps_and_resumes_exactly(tmp_path):
    env = oc.make_env(CART, max_steps=2, **{"vision_config.nworld": 3})
    runs = oc.sweep(SMALL, env, 12, seeds=3)
    oc.train(SMALL, env, 12, seed=2, stop_at=6, out=tmp_path)
    loaded = oc.load(tmp_path)
    assert loaded.env._inner._config.vision_config.nworld == 3
    resumed = loaded.resume()
    assert_same(resumed.state.episodes.obs, runs[2].state.episodes.obs)
    assert_same(resumed.metrics["return"], runs[2].metrics["return"])
    assert not programs.can_be_repeated(jax.make_jaxpr(env.reset)(KEY))


class Unstable(Balance):
    """Its second step starts from a speed that is NaN."""

    def step(self, state, action):
        qvel = jax.numpy.where(state.data.time > 0, np.nan, state.data.qvel)
        return super().step(state.replace(data=state.data.replace(qvel=qvel)), action)


def test_a_nan_ends_its_episode_and_is_counted():
    env = oc.Playground(Unstable(False, False, default_config()), summed_info="reward/upright")
    run = oc.train(SMALL, env, 12)
    assert (run.steps, run.diverged) == (12, None)
    assert (run.metrics["length"].tolist(), run.metrics["physics_nan"].tolist()) == ([2, 2], [1, 1])
    np.testing.assert_allclose(run.metrics["total_reward/upright"], 1, atol=0.01)


def motors(model, keys):
    """In the form of Playground's randomisers: each model's motor has a gear of its own."""
    gears = jax.vmap(lambda key: model.actuator_gear * jax.random.uniform(key, maxval=4))(keys)
    axes = jax.tree.map(lambda _: None, model).tree_replace({"actuator_gear": 0})
    return model.tree_replace({"actuator_gear": gears}), axes


def test_each_episode_has_the_physics_that_the_randomiser_drew(monkeypatch):
    with pytest.raises(oc.InputError, match="no domain randomiser"):
        oc.make_env(CART, randomize=True)
    monkeypatch.setattr(registry, "get_domain_randomizer", {"CartpoleBalance": motors}.get)
    env, keys = oc.make_env(CART, randomize=True), jax.random.split(KEY, 3)

    @jax.jit
    def push():
        episodes = vectorized.start(env, keys)
        return vectorized.step(env, keys, episodes, np.ones((3, 1), np.float32))

    episodes, pushed = push()
    gears = episodes.state.info["randomized_model"]["actuator_gear"][:, 0, 0]
    assert len(set(gears.tolist())) == 3
    plain = registry.load("CartpoleBalance").mj_model
    for gear, before, after in zip(gears, pushed.obs, pushed.next_obs, strict=True):
        plain.actuator_gear[0, 0], data = gear, mujoco.MjData(plain)
        data.qpos, data.qvel, data.ctrl = [before[0], np.arcsin(before[2])], before[3:], 1
        mujoco.mj_step(plain, data)
        np.testing.assert_allclose(after[3:], data.qvel, rtol=1e-3, atol=1e-5)


def test_nested_settings_are_given_by_dots_or_in_dicts():
    dotted = oc.make_env(CART, **{"vision_config.enabled_geom_groups": (0, 1)})
    nested = oc.make_env(CART, vision_config={"enabled_geom_groups": (0, 1)})
    assert vars(dotted) == vars(nested)
    assert dotted._inner._config.vision_config.enabled_geom_groups == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_lenght": 3}, "episode_length"),
        ({"vision_config.nworlds": 3}, "vision_config.nworld'"),
        ({"vision": True}, "vision=True is not supported"),
        ({"impl": "bullet"}, "impl='bullet'"),
        ({"action_repeat": 0}, "action_repeat must be"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(options, message):
    with pytest.raises(oc.InputError, match=message):
        oc.make_env(CART, **options)
