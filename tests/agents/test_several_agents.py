"""IPPO and MAPPO on tiny games whose true values are known."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import SEEDS, assert_close, assert_identical, slow

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.envs import vectorized

KEY = jax.random.key(0)
SMALL = dict(num_envs=16, rollout_steps=8, epochs=2, minibatches=2, hidden=(16,), gamma=0.9)
SMALL |= dict(learning_rate=1e-2, critic_learning_rate=1e-2, schedule="linear")


@dataclasses.dataclass
class Team(oc.MultiAgentEnv):
    """Each of two agents has a hidden coin. Its floats choose among tasks."""

    constant: float = 0.0  # reward for every step
    stakes: float = 0.0  # reward for naming one's own coin
    luck: float = 0.0  # reward where the other's coin is 1
    fades: float = 0.0  # whether the coin is seen only in the first step, which then pays nothing
    forbids: float = 0.0  # whether the second agent may not name its coin
    leaves_at: float = 99.0  # the step in which the first agent terminates
    junk: float = 0.0  # what a finished agent sees and earns

    num_agents = 2
    observation_space = oc.Box(-np.inf, np.inf, (2,))
    action_space = oc.Discrete(3)
    max_steps = 4

    def observe(self, state):
        shown = 1 - self.fades * (state["time"] > 0)
        obs = jnp.stack([shown * (2.0 * state["coins"] - 1), jnp.arange(2.0)], axis=1)
        return obs.at[0].add(self.junk * (state["time"] > self.leaves_at))

    def reset(self, key):
        state = {"coins": jax.random.randint(key, (2,), 0, 2), "time": 0, "illegal": 0}
        return state, self.observe(state)

    def step(self, key, state, action):
        pays = 1 - self.fades * (state["time"] == 0)
        reward = self.constant + self.luck * state["coins"][::-1]
        reward += self.stakes * pays * (action == state["coins"])
        reward = reward.at[0].add(self.junk * (state["time"] >= self.leaves_at))
        illegal = (~self.action_mask(state)[jnp.arange(2), action]).sum()
        state = state | {"time": state["time"] + 1, "illegal": state["illegal"] + illegal}
        terminated = jnp.array([state["time"] == self.leaves_at, False])
        return state, self.observe(state), reward, terminated

    def action_mask(self, state):
        second = (jnp.arange(3) != state["coins"][1]) | (self.forbids == 0)
        return jnp.stack([jnp.ones(3, bool), second])

    def metrics(self, state):
        return {"illegal": state["illegal"]}


def train(kind, env, steps):
    return oc.train(kind(**SMALL), env, steps)


def learn(kind, env, **changes):
    return oc.sweep(kind(**SMALL | changes), env, 40_000, seeds=SEEDS)


def test_a_finished_agent_earns_nothing_and_the_episode_goes_on():
    env = Team(constant=1.0, leaves_at=2.0, junk=100.0)
    oc.check_env(env)
    step = jax.jit(vectorized.step)
    episodes, steps = jax.jit(vectorized.start)(env, KEY[None]), []
    for _ in range(4):
        episodes, transition = step(env, KEY[None], episodes, jnp.zeros(2, int))
        steps.append(transition)
    steps = jax.tree.map(lambda *x: np.stack(x), *steps)
    assert steps.reward.T.tolist() == steps.active.T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert steps.terminated.T.tolist() == [[0, 1, 1, 1], [0, 0, 0, 0]]
    assert steps.truncated.T.tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]
    assert vectorized.ended(env, steps)[:, 0].tolist() == [False, False, False, True]
    assert vectorized.results(env, episodes)["return"].tolist() == [(2 + 4) / 2]


@pytest.mark.parametrize("kind", [oc.IPPO, slow(oc.PQN)])
def test_nothing_is_learned_from_a_finished_agent(kind):
    agent = kind(num_envs=4, rollout_steps=8, hidden=(8,), normalize_obs=True)
    clean, noisy = (
        oc.train(agent, Team(stakes=1.0, leaves_at=1.0, junk=junk), 96) for junk in (0.0, 50.0)
    )
    assert_close(clean.policy, noisy.policy, 1e-5)


def test_a_time_limit_is_bootstrapped_through_and_a_termination_is_not():
    runs = learn(oc.IPPO, Team(constant=1.0, leaves_at=1.0))
    values = [run.policy.value(np.array([[1.0, 0.0], [1.0, 1.0]])) for run in runs]
    np.testing.assert_allclose(values, [[1, 10]] * len(runs), atol=0.2)


@pytest.mark.parametrize("kind", [slow(oc.IPPO), oc.MAPPO])
def test_each_agent_learns_its_own_best_legal_action(kind):
    for run in learn(kind, Team(stakes=1.0)):
        assert run.evaluate(20).tolist() == [4] * 20
    for run in learn(kind, Team(stakes=1.0, forbids=1.0)):
        assert run.evaluate(20).tolist() == [2] * 20
        assert not run.metrics["illegal"].any()
        assert run.metrics["episodes"][0] == 16 * 2  # environments are counted, and not agents


def test_only_mappos_critic_knows_what_the_other_sees():
    """The other's coin pays 1 in every step or never, so the value is 10 or 0, and 5 on average."""
    obs = np.array([[[1, 0], [1, 1]], [[1, 0], [-1, 1]]], np.float32)
    seen = {"observation": obs[:, 0], "world_state": obs.reshape(2, 4)}
    central = [run.policy.value(seen) for run in learn(oc.MAPPO, Team(luck=1.0))]
    own = [run.policy.value(obs[:, 0]) for run in learn(oc.IPPO, Team(luck=1.0))]
    np.testing.assert_allclose(central, [[10, 0]] * len(central), atol=0.5)
    np.testing.assert_allclose(own, 5, atol=1)


def test_the_critic_sees_a_declared_world_state_through_wrappers():
    class Declared(Team):
        def world_state(self, state):
            return state["coins"]

    run = train(oc.MAPPO, wrappers.FrameStack(wrappers.AgentId(Declared()), 3), 128)
    obs, state = run.state.episodes.obs, run.state.episodes.state.inner
    np.testing.assert_array_equal(obs["world_state"], np.stack([state["coins"]] * 2, 1))
    assert obs["observation"]["agent"][0].tolist() == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [oc.IPPO, oc.MAPPO])
def test_each_agent_has_a_memory_of_its_own(kind):
    """Without one, half of the three paid steps would be guessed."""
    for run in learn(kind, Team(stakes=1.0, fades=1.0), recurrent="gru", memory_size=8):
        assert run.evaluate(50).mean() == 3


def test_mappo_resumes_sweeps_and_serves_on_one_agents_observation(tmp_path):
    env, agent = Team(stakes=1.0, leaves_at=3.0), oc.MAPPO(**SMALL)
    whole = oc.train(agent, env, 512, seed=SEEDS[0])
    oc.train(agent, env, 512, seed=SEEDS[0], stop_at=256, out=tmp_path / "run")
    resumed = oc.load(tmp_path / "run", env=env).resume()
    assert_identical(resumed.state.agent, whole.state.agent)
    assert_close(oc.sweep(agent, env, 512, seeds=SEEDS)[0].policy, whole.policy, 1e-3)

    obs = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    mask = np.ones((20, 3), bool)
    oc.load_policy(whole).save(tmp_path / "policy.safetensors")
    served = oc.load_policy(tmp_path / "policy.safetensors")
    np.testing.assert_array_equal(served.act(obs, mask), whole.policy.act(obs, mask))
    served.save(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    names = [given.name for given in session.get_inputs()]
    actions = session.run(None, dict(zip(names, (obs, mask), strict=True)))[0]
    np.testing.assert_array_equal(actions, served.act(obs, mask))


@pytest.mark.parametrize("name", ["ippo", "mappo"])
def test_stored_samples_are_served_and_resumed(name):
    """They have a memory and normalise rewards, so their state has a row for each agent."""
    folder = Path(__file__).parents[1] / "samples" / "run-v2"
    expected, served = (
        json.loads((folder / "expected.json").read_text()),
        oc.load_policy(folder / name),
    )
    _, memory = served.step(served.initial_memory(), expected[name]["obs"])
    np.testing.assert_allclose(memory, expected[name]["memory"], rtol=1e-4)
    assert (
        oc.load(folder / name, env=Team(stakes=1.0)).resume().steps == 2 * expected[name]["steps"]
    )


@pytest.mark.parametrize("kind", [oc.IPPO, oc.MAPPO])
def test_training_lowers_for_accelerators(kind):
    agent, env = kind(**SMALL), Team()

    def rewards(key):
        return oc.advance(agent, env, oc.init(agent, env, key, steps=256), 2)[1]["reward"]

    exported = jax.export.export(jax.jit(rewards), platforms=("cuda", "tpu"))(KEY)
    assert exported.out_avals[0].shape == (2,)
    assert "callback" not in exported.mlir_module()


@pytest.mark.slow
@pytest.mark.second_core
def test_the_second_core_gives_the_same_policy(monkeypatch):
    env = Team(stakes=1.0, leaves_at=3.0)
    split = train(oc.MAPPO, env, 256)
    monkeypatch.setattr("openclaw_jax.execution.sizing.core_count", lambda: 1)
    assert_close(split.policy, train(oc.MAPPO, env, 256).policy, 1e-3)


class Unbatched(Team):
    def step(self, key, state, action):
        state, obs, reward, terminated = super().step(key, state, action)
        return state, obs, reward.sum(), terminated


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: oc.train(oc.IPPO(), oc.make_env("CartPole-v1"), 1), "For one agent, try PPO"),
        (lambda: oc.train(oc.IPPO(), oc.make_env("gymnasium:CartPole-v1"), 1), "try PPO"),
        (lambda: oc.train(oc.DQN(), Team(), 10_000), "Try IPPO"),
        (lambda: oc.train(oc.TRPO(), Team(), 1), "Try IPPO"),
        (lambda: oc.MAPPO(shared_torso=True), "try IPPO"),
        (lambda: oc.check_env(Unbatched()), "one number for each agent"),
        (lambda: oc.to_gymnasium(Team()), "one agent"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(oc.InputError, match=message):
        attempt()
