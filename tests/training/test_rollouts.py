"""Whole episodes come out as they were played, however they are asked for."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import DISCRETE, Probe, assert_close, assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

KEY = jax.random.key(7)


@dataclasses.dataclass
class Countdown(oc.Env):
    """Starts at 1 to 6, earns what it shows times the action, and ends at 0."""

    observation_space = oc.Box(0.0, 6.0, (1,))
    action_space = oc.Box(-9.0, 9.0, (1,))
    max_steps: int = 4

    def reset(self, key):
        x = 1.0 * jax.random.randint(key, (1,), 1, 7)
        return {"x": x, "key": key}, x

    def step(self, key, state, action):
        x = state["x"] - 1
        return state | {"x": x}, x, state["x"][0] * action[0], x[0] == 0


class Counting(oc.Policy):
    """Its action is its gain times the number of the step, which it has to remember."""

    gain: jax.Array

    def initial_memory(self):
        return np.zeros(1, np.float32)

    def step_batch(self, memory, obs, action_mask, key):
        return self.gain * (memory + 1), memory + 1


def counting(gain=1.0):
    return Counting(spec_of(Countdown()), jnp.float32(gain))


def test_every_field_is_as_worked_out_by_hand():
    policy = counting()
    played = oc.rollout(counting(), Countdown(), KEY, episodes=40, states=True)
    start, time = played.obs[0, :, 0], np.arange(4)[:, None]
    assert set(start) == {1, 2, 3, 4, 5, 6}
    active = time < start
    expected = {
        "active": active,
        "obs": (start - time) * active,
        "next_obs": (start - time - 1) * active,
        "action": (time + 1) * active,
        "reward": (start - time) * (time + 1) * active,
        "terminated": time == start - 1,
        "truncated": (time == 3) & (start > 4),
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(getattr(played, name).reshape(4, 40), values, name)
    np.testing.assert_array_equal(played.state["x"], played.obs)
    np.testing.assert_array_equal(played.next_state["x"], played.next_obs)
    traced = jax.jit(lambda key: oc.rollout(counting(), Countdown(), key, 40, states=True))(KEY)
    assert_identical(traced, played)
    raw = jax.random.PRNGKey(7)
    assert_identical(jax.jit(lambda: oc.rollout(policy, Countdown(), raw, 40).obs)(), played.obs)


def test_it_is_a_fitness_under_vmap_and_grad():
    def fitness(gain):
        return oc.rollout(counting(gain), Countdown(), KEY, episodes=5).reward.sum()

    gains = jnp.array([0.5, 1.0, 2.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(fitness)))(gains)
    np.testing.assert_allclose(values, gains * fitness(1.0))
    np.testing.assert_allclose(slopes, fitness(1.0))


@pytest.mark.parametrize("name", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_it_plays_the_episodes_of_evaluate(name):
    env = oc.make_env(name, max_steps=250)
    policy = RandomPolicy(spec_of(env))
    played = oc.rollout(policy, env, KEY, 20, greedy=False)
    scored = oc.evaluate(policy, env, 20, seed=7, greedy=False)
    np.testing.assert_array_equal(played.reward.sum(0), scored["return"])
    np.testing.assert_array_equal(played.active.sum(0), scored["length"])
    assert len(played.reward) == (scored["length"].max() if ":" in name else 250)
    assert (played.done.sum(0) == 1).all()
    goes_on = played.active[1:]
    np.testing.assert_array_equal(played.next_obs[:-1][goes_on], played.obs[1:][goes_on])
    other = oc.rollout(policy, env, jax.random.split(KEY)[0], 20, greedy=False)
    assert not np.isin(other.obs[0], played.obs[0]).any()


def test_masks_are_kept_and_obeyed():
    env = Probe(DISCRETE, masked=True, forbids=1.0)
    played = oc.rollout(RandomPolicy(spec_of(env)), env, KEY, 30, greedy=False)
    assert played.action_mask.sum(-1)[:, 0].tolist() == [2, 3, 2, 3, 2]
    assert np.take_along_axis(played.action_mask, played.action[..., None], -1).all()
    np.testing.assert_array_equal(played.next_action_mask[:-1], played.action_mask[1:])


class Race(oc.MultiAgentEnv):
    """Agent i finishes after i + 1 steps."""

    observation_space, action_space = oc.Box(0.0, 9.0, (1,)), oc.Discrete(2)
    num_agents, max_steps = 3, 5

    def reset(self, key):
        return jnp.int32(0), jnp.zeros((3, 1))

    def step(self, key, time, action):
        return time + 1, jnp.full((3, 1), time + 1.0), jnp.ones(3), time >= jnp.arange(3)


@pytest.mark.parametrize("kind", [oc.MAPPO, oc.PPO])
def test_a_hook_sees_several_agents_along_their_own_axis(kind):
    class Watched(Race):
        def __init__(self):
            self.kept = jnp.zeros((2, 3, 2, 3))

        def after_rollout(self, rollout):
            assert (rollout.state.shape, rollout.advantage.shape) == ((3, 2), (3, 2, 3))
            return self.replace(kept=jnp.stack([rollout.obs[..., 0], rollout.reward]))

    agent = kind(num_envs=2, rollout_steps=3, minibatches=1, hidden=(4,))
    obs, reward = oc.train(agent, Watched(), 6).current_env.kept[:, :, 0].tolist()
    assert (obs, reward) == ([[0] * 3, [1] * 3, [2] * 3], [[1, 1, 1], [0, 1, 1], [0, 0, 1]])


def test_several_agents_have_an_axis_and_episodes_of_their_own():
    played = oc.rollout(RandomPolicy(spec_of(Race())), Race(), KEY, 2, states=True)
    assert (played.obs.shape, played.state.shape) == ((5, 2, 3, 1), (5, 2))
    assert played.reward.sum(0).tolist() == played.active.sum(0).tolist() == [[1, 2, 3]] * 2
    assert oc.Dataset.from_rollout(played, Race()).returns.tolist() == [1, 2, 3] * 2


def test_what_cannot_be_played_is_refused():
    python = oc.make_env("gymnasium:CartPole-v1")
    with pytest.raises(oc.InputError, match=r"Try jax.random.key\(0\)"):
        oc.rollout(counting(), Countdown(), 0)
    with pytest.raises(oc.InputError, match="runs in Python"):
        jax.jit(lambda key: oc.rollout(RandomPolicy(spec_of(python)), python, key))(KEY)
    with pytest.raises(oc.InputError, match="Try a lower max_steps"):
        oc.rollout(counting(), Countdown(max_steps=10**9), KEY, 10_000)


class Drawn(Countdown):
    def render(self, state):
        return np.full((10, 20, 3), 40 * state["x"][0], np.uint8)


def shades(animation):
    return [frame.getpixel((180, frame.height - 1))[0] for frame in animation.frames]


def test_replay_draws_the_first_episode_through_wrappers(tmp_path):
    env = oc.wrappers.ScaleReward(Drawn(max_steps=9), 2.0)
    start = int(oc.rollout(counting(), env, jax.random.key(3), 1).obs[0, 0, 0])
    shown = oc.replay(counting(), tmp_path / "a.mp4", env=env, seed=3)
    assert shades(shown) == [40 * x for x in range(start, -1, -1)]
    about, *frames = pytest.importorskip("imageio_ffmpeg").read_frames(str(tmp_path / "a.mp4"))
    width, height = about["size"]
    decoded = [np.frombuffer(x, np.uint8).reshape(height, width, 3)[-9, 180, 0] for x in frames]
    np.testing.assert_allclose(decoded, shades(shown), atol=4)
    with pytest.raises(oc.InputError, match=r"method render\(state\)"):
        oc.replay(counting(), env=Countdown())
    with pytest.raises(oc.InputError, match=r"\.gif or \.mp4"):
        oc.replay(counting(), tmp_path / "a.avi", env=env)


def test_a_long_episode_gets_evenly_spaced_frames_up_to_its_last():
    class Long(Countdown):
        def step(self, key, state, action):
            return state | {"x": state["x"] + 1}, jnp.zeros(1), 0.0, False

        def render(self, state):
            return np.full((9, 9), (state["x"][0] - first) / 1300)

    first = oc.rollout(counting(), Countdown(), jax.random.key(0), 1).obs[0, 0, 0]
    found = shades(oc.replay(counting(), env=Long(max_steps=1300)))
    assert 125 < len(found) <= 250
    np.testing.assert_allclose(found, np.linspace(0, 255, len(found)), atol=2)


@pytest.mark.parametrize(
    "name",
    [
        "gymnasium:FrozenLake-v1",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("ArmReach-v0", "gymnax:Breakout-MinAtar", "brax:inverted_pendulum")
        ),
    ],
)
def test_other_environments_draw_themselves(name):
    env = oc.make_env(name, max_steps=3)
    frames = oc.replay(RandomPolicy(spec_of(env)), env=env, seed=1).frames
    pictures = np.array(frames)[:, 50:]
    assert len(frames) == 1 + oc.evaluate(RandomPolicy(spec_of(env)), env, 1, seed=1)["length"][0]
    assert pictures[0].std() > 5
    assert (pictures[0] != pictures[-1]).any()


def test_a_monitor_keeps_every_checkpoint_through_saving_and_resuming(tmp_path):
    agent, env = small_ppo(), oc.make_env("CartPole-v1")
    monitor = oc.Monitor(evaluate_every=64, episodes=2, keep_all=True)
    oc.train(agent, env, 256, monitor=monitor, stop_at=128, out=tmp_path)
    oc.load(tmp_path).resume(out=tmp_path)
    run = oc.load(tmp_path)
    assert (
        [x.steps for x in run.checkpoints]
        == [steps for steps, _ in run.evaluations]
        == [64, 128, 192, 256]
    )
    assert_identical(run.checkpoints[2].state, oc.train(agent, env, 256, stop_at=192).state)
    assert_identical(oc.load(tmp_path / "checkpoints/step-64").policy, run.checkpoints[0].policy)
    oc.train(agent, env, 32).save(tmp_path, overwrite=True)
    assert not list(tmp_path.glob("checkpoints/*/*.safetensors"))


def test_a_callback_sees_the_run_as_it_is_at_its_rows(monkeypatch):
    monkeypatch.setattr("openclaw_jax.storage.history.ROWS", 7)
    seen = []

    class Watch(oc.Callback):
        def on_metrics(self, run, rows):
            seen.append((run, rows[-1]["steps"]))

    agent, env = small_ppo(), oc.make_env("CartPole-v1")
    monitor = oc.Monitor(evaluate_every=4 * 32, episodes=2)  # which is out of step with the rows
    oc.train(agent, env, 20 * 32, callbacks=[Watch()], monitor=monitor)
    assert {steps for _, steps in seen} >= {96, 128, 640}
    for run, steps in seen:
        assert run.steps == run.metrics["steps"][-1] == steps
        assert_identical(run.state, oc.train(agent, env, 20 * 32, stop_at=steps).state)


def test_what_the_pure_loop_trained_becomes_a_run(tmp_path):
    env, rates = oc.make_env("CartPole-v1"), jnp.array([1e-3, 1e-2])

    def train(rate):
        agent = small_ppo(learning_rate=rate)
        state = oc.init(agent, env, jax.random.key(0), steps=128)
        return agent, oc.advance(agent, env, state, 2)[0]

    agents, states = jax.jit(jax.vmap(train))(rates)
    with pytest.raises(oc.InputError, match="batch of runs"):
        oc.Run.from_state(small_ppo(), env, states)
    agent, state = jax.tree.map(lambda x: x[1], (agents, states))
    with pytest.raises(oc.InputError, match="For this agent and environment"):
        oc.Run.from_state(small_ppo(hidden=(9,)), env, state)
    with pytest.raises(oc.InputError, match="other networks"):
        oc.Run.from_state(small_ppo(activation="relu"), env, state)
    oc.Run.from_state(agent, env, state).save(tmp_path)
    run = oc.load(tmp_path)
    assert (run.steps, run.budget, run.agent.learning_rate) == (64, 128, pytest.approx(1e-2))
    resumed = run.resume()
    assert_close(resumed.state, oc.train(small_ppo(learning_rate=1e-2), env, 128).state)
    assert np.isnan(resumed.metrics["reward"]).tolist() == [True, True, False, False]
