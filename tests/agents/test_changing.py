"""What a researcher changes: losses, optimisers, networks, and what the critic sees."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from probes import (
    BOX,
    DISCRETE,
    SEEDS,
    Probe,
    assert_close,
    assert_identical,
    probe_obs,
    slow,
    small_ppo,
)

import openclaw_jax as oc
from openclaw_jax.core import registry

pytestmark = pytest.mark.second_core
ENV = Probe(stakes=1.0, ends_at=1.0)
OFF_POLICY = {"hidden": (8,), "batch_size": 16, "warmup_steps": 16, "replay_capacity": 200}
ON_POLICY = {"hidden": (8,), "num_envs": 4, "rollout_steps": 8}


def best_actions(policy):
    return [int(policy.act(probe_obs(context))) for context in (0, 1)]


def halves(runs):
    """The runs of a grid's first value, and those of its second."""
    return runs[: len(runs) // 2], runs[len(runs) // 2 :]


@pytest.mark.parametrize(
    ("base", "method", "settings", "space"),
    [
        (oc.PPO, "actor_loss", ON_POLICY, DISCRETE),
        slow(oc.A2C, "critic_loss", ON_POLICY, BOX),
        slow(oc.TRPO, "actor_loss", ON_POLICY, DISCRETE),
        slow(oc.PQN, "critic_loss", ON_POLICY, DISCRETE),
        slow(oc.DQN, "critic_loss", OFF_POLICY, DISCRETE),
        slow(oc.TD3, "actor_loss", OFF_POLICY, BOX),
        slow(oc.SAC, "critic_loss", OFF_POLICY, BOX),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_a_new_term_sweeps_resumes_and_is_logged(base, method, settings, space, tmp_path):
    def with_pull(self, prediction, batch):
        loss, metrics = getattr(base, method)(self, prediction, batch)
        pull = ((prediction.outputs[:, 0] - 1) ** 2).mean()
        return loss + self.pull_weight * pull, metrics | {"pull": pull}

    body = {"__annotations__": {"pull_weight": float}, "pull_weight": 0.0, method: with_pull}
    agent = type("Pulled", (base,), body)(**settings, learning_rate=0.01)
    env, grid = Probe(space, stakes=1.0, ends_at=1.0), {"pull_weight": [0.0, 30.0]}
    free, pulled = halves(oc.sweep(agent, env, 960, seeds=SEEDS, grid=grid))
    last = np.array([[np.nanmean(x.metrics["pull"][-6:]) for x in runs] for runs in (free, pulled)])
    assert (last[1] / last[0]).max() < 0.3
    oc.sweep(agent, env, 960, seeds=SEEDS, grid=grid, stop_at=480, out=tmp_path)
    half = oc.load(tmp_path / f"pull_weight=30.0/seed-{SEEDS[0]}", agent=pulled[0].agent, env=env)
    assert_close(half.resume().policy, pulled[0].policy, 2e-2)
    metrics = tmp_path / f"pull_weight=0.0/seed-{SEEDS[0]}/metrics.csv"
    assert "pull" in metrics.read_text().split("\n")[0]


def test_own_advantages_decide_what_is_learned():
    class Contrary(oc.PPO):
        def advantages(self, rollout, value, next_value):
            advantage, target = super().advantages(rollout, value, next_value)
            return -advantage, target

    for run in oc.sweep(Contrary(**ON_POLICY, learning_rate=0.02), ENV, 2000, seeds=SEEDS):
        assert best_actions(run.policy) == [0, 2]


@pytest.mark.parametrize("optimizer", [*map(slow, ["adamw", "rmsprop", "sgd", "muon"]), optax.lion])
def test_any_optimiser_learns_and_its_rate_sweeps_in_one_program(optimizer, compilations):
    agent = small_ppo(optimizer=optimizer, weight_decay=1e-3)
    grid = {"learning_rate": [0.0, 0.3 if optimizer == "sgd" else 0.02]}
    runs = oc.sweep(agent, ENV, 3200, seeds=SEEDS, grid=grid)
    for still, moved in zip(*halves(runs), strict=True):
        assert still.metrics["entropy"][-1] == pytest.approx(np.log(3), abs=1e-3)
        assert best_actions(moved.policy) == [2, 0]
        assert (moved.metrics["critic_grad_norm"] > 0).all()
    compilations.clear()
    oc.sweep(agent, ENV, 32, seeds=SEEDS, grid={"learning_rate": [0.1, 0.2]})
    assert not [event for event in compilations if "backend_compile" in event]


def test_a_shared_torso_learns_from_the_critic_too():
    class CriticOnly(oc.PPO):
        def actor_loss(self, prediction, batch):
            return jnp.zeros(()), {}

    def torso(**settings):
        run = oc.train(CriticOnly(**ON_POLICY, shared_torso=True, **settings), ENV, 64)
        assert list(run.policy.critic) == ["head"]
        return run.policy.actor["network"]["torso"]

    assert_identical(torso(critic_weight=0.0), torso(learning_rate=0.0))
    with pytest.raises(AssertionError):
        assert_identical(torso(), torso(learning_rate=0.0))


def test_target_kl_ends_the_updates_of_an_iteration():
    agent = small_ppo(epochs=10, learning_rate=0.05, target_kl=1.0)
    strict, lax = oc.sweep(agent, ENV, 32, seeds=1, grid={"target_kl": [1e-4, 1e3]})
    assert strict.metrics["gradient_steps"].tolist() == [1]
    assert lax.metrics["gradient_steps"].tolist() == [20]
    assert strict.state.agent.actor_optimizer.count == 1


@pytest.mark.parametrize(
    "agent",
    [
        small_ppo(actor_obs=("context",), gamma=0.9, critic_learning_rate=0.03, layer_norm=True),
        slow(oc.TD3(**OFF_POLICY, actor_obs=("context",), gamma=0.9, learning_rate=0.01, tau=0.2)),
    ],
    ids=["ppo", "td3"],
)
def test_a_privileged_critic_sees_what_the_exported_actor_does_not_need(agent, tmp_path):
    runs = oc.sweep(agent, Probe(BOX, constant=1.0, ends_at=2.0, clock=1.0), 3200, seeds=SEEDS)
    values = [[run.policy.value(probe_obs(time=time)) for time in (0, 1)] for run in runs]
    np.testing.assert_allclose(values, [[1.9, 1.0]] * len(runs), atol=0.15)
    predictor, expected = oc.load_policy(runs[0]), runs[0].policy.act(probe_obs(1, 4.0))
    np.testing.assert_allclose(predictor.act({"context": 1}), expected, atol=1e-6)
    predictor.save(tmp_path / "policy.jaxexport")
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes()))
    np.testing.assert_allclose(
        exported.call({"context": np.ones(1, np.int32)})[0], expected, atol=1e-6
    )
    with pytest.raises(oc.InputError, match="Did you mean 'context'"):
        oc.train(agent.replace(actor_obs=("contxt",)), Probe(BOX), 10)


class Linen(nn.Module):
    rate: float = 0.0

    @nn.compact
    def __call__(self, obs):
        x = nn.tanh(nn.Dense(16)(obs["context"]))
        return nn.Dropout(self.rate)(x)


class NNX(nnx.Module):
    def __init__(self, rngs, rate=0.0):
        self.dense = nnx.Linear(2, 16, rngs=rngs)
        self.last = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, obs):
        return self.last(nnx.tanh(self.dense(obs["context"])))


def in_nnx(**settings):
    return lambda rngs: NNX(rngs, **settings)


@pytest.mark.parametrize("make", [slow(Linen), in_nnx])
def test_dropout_acts_in_gradient_steps_alone(make):
    def trained(rate):
        agent = small_ppo(network=make(rate=rate), epochs=1, minibatches=1, learning_rate=0.03)
        return oc.sweep(agent, ENV, 3200, seeds=SEEDS)

    batch = {"context": np.zeros(50, np.int32), "time": np.zeros((50, 1))}
    for plain, dropping in zip(trained(0.0), trained(0.3), strict=True):
        assert plain.metrics["kl"].max() < 1e-6 < 1e-3 < dropping.metrics["kl"].max()
        assert best_actions(dropping.policy) == [2, 0]
        assert np.ptp(dropping.policy.value(batch)) < 1e-6


@dataclasses.dataclass
class Mixed(oc.Env):
    """The best action is gear 2, switches 1 and 0, and a throttle of 0.5."""

    action_space: object
    observation_space = oc.Box(0.0, 1.0, (1,))
    max_steps = 1

    def reset(self, key):
        return jnp.zeros(1), jnp.ones(1)

    def step(self, key, state, action):
        gear, switches, throttle = jax.tree.leaves(action)
        reward = 1.0 * (gear == 2) + switches[0] - switches[1] - 4 * (throttle[0] - 0.5) ** 2
        return state, jnp.ones(1), reward, True


PARTS = oc.Discrete(3), oc.MultiDiscrete([2, 2]), oc.Box(-1.0, 1.0, (1,))


@pytest.mark.parametrize(
    ("kind", "space", "steps"),
    [
        (oc.PPO, dict(zip("abc", PARTS, strict=True)), 32_000),
        slow(oc.A2C, PARTS, 96_000),  # which updates only once for each rollout
        slow(oc.TRPO, PARTS, 32_000),
    ],
)
def test_on_policy_agents_learn_mixed_actions(kind, space, steps):
    # The spread shrinks without end on this task, so the steps must shrink too.
    agent = kind(hidden=(8,), num_envs=16, rollout_steps=16, learning_rate=0.01, schedule="linear")
    actions = [run.policy.act([1.0]) for run in oc.sweep(agent, Mixed(space), steps, seeds=SEEDS)]
    assert jax.tree.structure(actions[0]) == jax.tree.structure(space)
    gears, switches, throttles = map(np.array, zip(*map(jax.tree.leaves, actions), strict=True))
    assert (gears == 2).all()
    assert (switches == [1, 0]).all()
    np.testing.assert_allclose(throttles, 0.5, atol=0.15)


@pytest.mark.parametrize("kind", [oc.DQN, oc.PQN, oc.TD3, oc.SAC])
def test_the_other_agents_refuse_mixed_actions(kind):
    with pytest.raises(oc.InputError, match="Try PPO"):
        oc.train(kind(), Mixed(PARTS), 10)


def test_help_describes_every_setting_and_reprs_are_short():
    for kind in (oc.PPO, oc.A2C, oc.TRPO, oc.PQN, oc.DQN, oc.TD3, oc.SAC):
        for field in dataclasses.fields(kind):
            assert field.metadata["doc"] in kind.__doc__.partition(f"    {field.name}=")[2]
    assert repr(oc.PPO(gamma=0.9)) == "PPO(gamma=0.9)"
    assert repr(oc.make_env("Pendulum-v1", gravity=3.0)) == "Pendulum(gravity=3.0)"


class Linear(oc.Architecture):
    def networks(self, spec):
        return nn.Dense(spec.action_space.n, kernel_init=nn.initializers.zeros), nn.Dense(1)

    def critic_loss(self, prediction, batch):
        loss = (prediction.value - 3) ** 2
        return loss.mean(), {"critic_loss": loss}


def test_an_architecture_brings_its_networks_and_its_critics_loss(tmp_path):
    agent = oc.PPO(architecture=Linear, rollout_steps=8, learning_rate=0.1, schedule="linear")
    env = oc.make_env("CartPole-v1")
    runs = oc.sweep(agent, env, 3200, seeds=SEEDS)
    np.testing.assert_allclose([run.policy.value(np.zeros(4)) for run in runs], 3, atol=0.05)
    runs[0].save(tmp_path)
    policy = oc.load(tmp_path, agent=agent).policy
    assert policy.actor["network"]["kernel"].shape == (4, 2)
    assert_identical(policy, runs[0].policy)
    with pytest.raises(oc.InputError, match=r"architecture=Linear .* does not take layer_norm"):
        oc.train(agent.replace(layer_norm=True), env, 64)
    with pytest.raises(oc.InputError, match="subclass of Architecture"):
        oc.PPO(architecture=nn.Dense(2))


@pytest.mark.parametrize(("actor", "critic", "needed"), [(3, 1, 2), (2, 4, 1)])
def test_an_architecture_with_the_wrong_outputs_is_refused(actor, critic, needed):
    class Misfit(oc.Architecture):
        def networks(self, spec):
            return nn.Dense(actor), nn.Dense(critic)

    with pytest.raises(oc.InputError, match=rf"Try ending it with nn.Dense\({needed}\)"):
        oc.train(oc.PPO(architecture=Misfit), oc.make_env("CartPole-v1"), 64)


def test_a_registered_agent_brings_the_architecture_that_is_its_default(tmp_path, monkeypatch):
    class LinearA2C(oc.A2C):
        architecture: type = Linear

    monkeypatch.setattr(registry.AGENTS, "entries", dict(registry.AGENTS.entries))
    oc.register_agent("linear-a2c", LinearA2C)
    run = oc.train(LinearA2C(), oc.make_env("CartPole-v1"), 128, out=tmp_path)
    assert oc.load(tmp_path).agent == run.agent
    assert oc.load_policy(tmp_path).value(np.ones(4)) == pytest.approx(run.policy.value(np.ones(4)))
