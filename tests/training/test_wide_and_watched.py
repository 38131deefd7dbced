"""Staggered episodes, what agents and hooks may see, and JAX's switches for debugging."""

import dataclasses
import traceback
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import run_examples
from probes import BOX, DISCRETE, assert_close, assert_identical, slow, small_ppo

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy

DOCS = Path(__file__).parents[2] / "docs"


@dataclasses.dataclass
class Timer(oc.Env):
    """Earns 1 in each step, shows the time, and terminates with a fixed chance."""

    observation_space, action_space = oc.Box(0.0, 40.0, (1,)), oc.Discrete(2)
    max_steps = 40
    hazard: float = 0.0

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, time, action):
        return time + 1, time + 1, 1.0, jax.random.uniform(key) < self.hazard


class Watcher(oc.Agent):
    """Learns nothing, and reports what its rollouts hold."""

    num_envs: int = 1024
    rollout_steps: int = 4

    def init(self, key, spec):
        return RandomPolicy(spec)

    def policy(self, state):
        return state

    def act(self, state, memory, noise, view, clock):
        return state.act_batch(view.obs, None), memory, ()

    def update(self, state, key, rollout, clock):
        ends = {"cut": rollout.truncated.sum(), "ended": rollout.terminated.sum()}
        return state, ends | {"spread": rollout.obs[0].std()}


def test_many_environments_are_staggered_and_report_only_whole_episodes():
    run = oc.train(Watcher(), Timer(), 1024 * 160)
    later = {name: x[10:] for name, x in run.metrics.items()}
    assert (later["return"] == 40).all()
    assert set(later["episodes"]) <= {102, 103}
    np.testing.assert_allclose(later["spread"], np.arange(40).std(), rtol=0.01)
    assert np.isnan(run.metrics["return"][:9]).all()
    assert (run.metrics["cut"][:10].sum(), run.metrics["ended"].sum()) == (1024, 0)
    assert_identical(
        oc.train(Watcher(), Timer(), 1024 * 160, stop_at=9999).resume().metrics, run.metrics
    )
    together = oc.train(Watcher(stagger=False), Timer(), 1024 * 160).metrics
    assert (np.isfinite(together["return"]).sum(), together["spread"].max()) == (4, 0)


def test_staggering_does_not_favour_short_episodes():
    metrics = oc.train(Watcher(), Timer(hazard=0.05), 1024 * 160).metrics
    # By step 40, each environment has reported what began after its first episode and fitted in.
    count = int(metrics["episodes"][:1].sum())
    assert count < 0.25 * metrics["ended"][0]
    lengths = np.average(metrics["length"][20:], weights=metrics["episodes"][20:])
    assert lengths == pytest.approx((1 - 0.95**40) / 0.05, rel=0.03)


def test_python_environments_are_staggered_too():
    env = oc.make_env("gymnasium:Pendulum-v1", max_steps=8)
    metrics = oc.train(Watcher(num_envs=4, rollout_steps=2, stagger=True), env, 64).metrics
    assert metrics["cut"].tolist() == [1] * 8
    assert metrics["episodes"].tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
    assert (metrics["length"][3:] == 8).all()
    vector = oc.Gymnasium(lambda: gymnasium.make_vec("Pendulum-v1", 4))
    with pytest.raises(oc.InputError, match="stagger=True has no effect"):
        oc.train(Watcher(num_envs=4, stagger=True), vector, 64)


def test_an_agent_sees_the_state_only_if_it_asks():
    class Peeking(Watcher):
        needs_env_state = True

        def act(self, state, memory, noise, view, clock):
            action = state.act_batch(view.obs, None)
            return (
                action,
                memory,
                jax.vmap(view.env.step, (None, 0, 0))(noise, view.state, action)[1],
            )

        def update(self, state, key, rollout, clock):
            return state, {"error": jnp.abs(rollout.extras - rollout.next_obs).sum()}

    assert oc.train(Peeking(num_envs=2), Timer(), 200).metrics["error"].max() == 0
    with pytest.raises(oc.InputError, match="needs the environment's state"):
        oc.train(Peeking(num_envs=2), oc.make_env("gymnasium:CartPole-v1"), 8)
    Peeking.needs_env_state = False
    with pytest.raises(AttributeError, match="NoneType"):
        oc.train(Peeking(num_envs=2), Timer(), 8)


def test_a_monitors_evaluation_compiles_before_training_begins(compilations, own_programs):
    class Marker(oc.Callback):
        def on_start(self, run, folder):
            compilations.clear()

    monitor = oc.Monitor(evaluate_every=32, episodes=3)
    run = oc.train(
        small_ppo(), oc.make_env("CartPole-v1"), 64, monitor=monitor, callbacks=[Marker()]
    )
    assert len(run.evaluations) == 2
    assert not [event for event in compilations if "mlir" in event]


class Keeping(Timer):
    """Keeps what its hook was shown."""

    def __init__(self):
        self.kept = jnp.zeros((4, 8, 4))

    def after_rollout(self, rollout):
        parts = rollout.state[..., 0], rollout.next_state[..., 0], rollout.reward, rollout.advantage
        return self.replace(kept=jnp.stack(parts))


@pytest.mark.parametrize(
    ("agent", "decay"),
    [
        (small_ppo(advantage_normalization="rollout"), 0.99 * 0.95),
        slow(oc.PQN(num_envs=4, rollout_steps=8, hidden=(8,)), 0.99 * 0.65),
        slow(oc.DQN(num_envs=4, rollout_steps=8, hidden=(8,), warmup_steps=0), 0),
    ],
    ids=["ppo", "pqn", "dqn"],
)
def test_a_hook_sees_the_last_rollout_with_its_advantages(agent, decay, tmp_path):
    env = oc.wrappers.ScaleReward(Keeping(), 3.0)
    before = oc.train(agent, env, 64, stop_at=32, out=tmp_path)
    time, later, reward, advantage = oc.load(tmp_path, env=env).resume().current_env.kept
    assert (time[:, 0].tolist(), (later - time == 1).all()) == (list(range(8, 16)), True)
    value = before.policy.value(np.arange(8.0, 17)[:, None])
    errors = reward[:, 0] + 0.99 * value[1:] - value[:-1]
    expected = [(errors[t:] * decay ** np.arange(8 - t)).sum() for t in range(8)]
    np.testing.assert_allclose(advantage[:, 0], expected, rtol=1e-4)


@pytest.mark.slow
def test_the_example_of_level_replay_opens_more_doors(tmp_path, monkeypatch):
    opened = run_examples(DOCS / "environments.md", tmp_path, monkeypatch, iterations=30)["opened"]
    assert opened["ReplayedDoors"] > max(opened["Doors"] + 0.1, 0.9)


@pytest.mark.slow
def test_the_page_on_nan_finds_the_line(tmp_path, monkeypatch):
    found = run_examples(DOCS / "debugging.md", tmp_path, monkeypatch)["found"]
    assert "in step" in found
    assert "encountered in sqrt" in found


class Gated(Timer):
    def action_mask(self, time):
        return jnp.array([True, time[0] % 2 == 0])


TINY = {"num_envs": 2, "rollout_steps": 3, "hidden": (3,)}
REPLAY = TINY | {"warmup_steps": 6, "batch_size": 4, "replay_capacity": 32}


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        (
            oc.PPO(**TINY, epochs=1, minibatches=1, normalize_reward=True, normalize_obs=True),
            DISCRETE,
        ),
        slow(oc.TRPO(**TINY, epochs=1, minibatches=1, cg_iterations=2), BOX),
        slow(oc.DQN(**REPLAY, prioritized=True, n_step=2, quantiles=2, munchausen=True), DISCRETE),
        slow(oc.SAC(**REPLAY, policy_delay=2), BOX),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_healthy_run_trips_neither_switch_and_learns_the_same(agent, space):
    env = oc.make_env("Pendulum-v1", max_steps=4) if space is BOX else Gated(hazard=0.3)
    monitor = oc.Monitor(episodes=2)
    usual = oc.train(agent, env, 18)
    with jax.debug_nans():
        assert_close(oc.train(agent, env, 18, monitor=monitor).state, usual.state)
        with jax.disable_jit():
            assert_close(oc.train(agent, env, 18, monitor=monitor).state, usual.state)


@pytest.mark.slow
def test_python_environments_and_offline_runs_follow_the_switches():
    class Broken(oc.BC):
        def actor_loss(self, prediction, batch):
            return jnp.log(-1 - prediction.outputs**2).mean(), {}

    env = oc.make_env("gymnasium:CartPole-v1")
    agent = oc.PPO(**TINY, epochs=1, minibatches=1)
    usual = oc.train(agent, env, 12)
    data = oc.Dataset.from_rollout(
        oc.rollout(RandomPolicy(spec_of(env)), env, jax.random.key(0), 2), env
    )
    with jax.debug_nans(), jax.disable_jit():
        assert_close(oc.train(agent, env, 12).state, usual.state)
        with pytest.raises(FloatingPointError) as caught:
            oc.train_offline(Broken(hidden=(3,)), data, 2)
    assert "jnp.log(-1" in "".join(traceback.format_exception(caught.value))
