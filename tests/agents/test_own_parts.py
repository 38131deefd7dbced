"""Layers of memory against plain loops, and networks from Equinox."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import BEST, BOX, DISCRETE, Probe, assert_close, assert_identical, probe_obs, slow

import openclaw_jax as oc
from openclaw_jax.learning import GatedTransformer, MinGRU, Sequences
from openclaw_jax.learning.memory import memory_layer

KEY, DRAW = jax.random.key(0), np.random.default_rng(0)
X, FIRST = DRAW.normal(size=(2, 11, 3)).astype(np.float32), DRAW.random((2, 11)) < 0.2


class Tally(nn.Module):
    """A cell whose carry starts at 5, and counts in whole numbers."""

    def initialize_carry(self, rng, input_shape):
        return {"count": jnp.full((input_shape[0], 1), 5), "sum": jnp.zeros((input_shape[0], 3))}

    @nn.compact
    def __call__(self, carry, x):
        carry = {"count": carry["count"] + 1, "sum": carry["sum"] + nn.Dense(3)(x)}
        return carry, jnp.concatenate([carry["count"], carry["sum"]], axis=1)


def prepared(layer):
    """A function of weights, inputs [S, T, 3], memory and firsts; and random weights."""
    params = layer.init(KEY, X[:, 0])
    params = jax.tree.map(lambda x: x + 0.3 * DRAW.normal(size=x.shape), params)

    def run(params, x, memory, first):
        found = layer.apply(params, x.reshape(-1, 3), Sequences(memory, first))
        return jax.tree.map(lambda y: y.reshape(*first.shape, -1), found)

    return jax.jit(run), params


@pytest.mark.parametrize(
    "kind",
    ["mingru", GatedTransformer(8, window=3, heads=2, blocks=2), Tally()],
    ids=lambda x: str(x)[:6],
)
def test_whole_sequences_equal_single_steps_also_in_their_gradients(kind):
    layer = memory_layer(kind, 4)
    run, params = prepared(layer)
    start = run(params, X, jnp.zeros((2, layer.memory_size)), FIRST)[1][:, -1]

    def stepwise(params, x, memory, first):
        def step(memory, now):
            output, memory = run(params, now[0][:, None], memory, now[1][:, None])
            return memory[:, 0], (output[:, 0], memory[:, 0])

        found = jax.lax.scan(step, memory, (x.swapaxes(0, 1), first.T))[1]
        return jax.tree.map(lambda y: y.swapaxes(0, 1), found)

    def measured(way):
        def loss(params):
            return (way(params, X, start, FIRST)[0] ** 2).mean()

        return (
            way(params, X, start, FIRST),
            jax.grad(loss)(params),
            jax.jvp(loss, [params], [params]),
        )

    assert_close(jax.jit(lambda: measured(run))(), jax.jit(lambda: measured(stepwise))())


def test_mingru_is_the_papers_equation():
    run, params = prepared(MinGRU(4))
    weights, h = params["params"]["input"], np.zeros((2, 4))
    found = run(params, X, jnp.zeros((2, 4)), FIRST)[1]
    for t in range(11):
        gate, candidate = np.split(X[:, t] @ weights["kernel"] + weights["bias"], 2, axis=1)
        z = 1 / (1 + np.geomspace(1, 100, 4) * np.exp(-gate))
        h = (1 - z) * h * ~FIRST[:, t, None] + z * candidate
        np.testing.assert_allclose(found[:, t], h, atol=1e-5)


def test_a_transformer_sees_its_window_of_its_own_episode_and_no_more():
    layer = GatedTransformer(8, window=3)
    run, params = prepared(layer)
    first = np.arange(11)[None] == 6
    slopes = jax.jacobian(lambda x: run(params, x, jnp.zeros((1, 27)), first)[0].sum(-1))(X[:1])
    now, then = np.indices((11, 11))
    expected = (then <= now) & (now - then <= 3) & ((now < 6) == (then < 6))
    np.testing.assert_array_equal(slopes[0, :, 0].any(-1), expected)


def test_a_carry_returns_to_its_own_start():
    run, params = prepared(memory_layer(Tally(), 0))
    counts = run(params, X[:1, :5], jnp.zeros((1, 4)), np.array([[0, 0, 0, 1, 0]], bool))[0]
    assert counts[0, :, 0].tolist() == [6, 7, 8, 6, 7]


class Forgetful(nn.Module):
    memory_size: int = 3

    def __call__(self, carry, x):
        return x


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recurrent": nn.GRUCell}, "a Flax linen module"),
        ({"recurrent": nn.Dense(3)}, "must say what it remembers"),
        ({"recurrent": Forgetful()}, r"to \(carry, outputs\)"),
        ({"recurrent": "transformer", "memory_size": 10}, "Try 12"),
        ({"recurrent": nn.GRUCell(4), "memory_size": 10}, "memory_size has no effect"),
        ({"network": lambda key: eqx.nn.BatchNorm(4, "batch", mode="ema")}, "cannot hold state"),
    ],
)
def test_unfit_modules_are_refused(settings, message):
    with pytest.raises(oc.InputError, match=message):
        oc.train(oc.PPO(**settings), oc.make_env("CartPole-v1"), 10)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("layer", ["mingru", "transformer"])
def test_a_chain_of_30_steps_is_solved(layer):
    name = f"gymnax:MemoryChain-bsuite/{layer}"
    (agent, steps), env = oc.preset("ppo", name), oc.preset_env("ppo", name)
    played = oc.evaluate(oc.train(agent, env, steps), env)
    assert (played["return"].min(), played["length"].min()) == (1, 31)


class Net(eqx.Module):
    layer: eqx.nn.Linear
    dropout: eqx.nn.Dropout

    def __init__(self, key):
        self.layer, self.dropout = eqx.nn.Linear(2, 32, key=key), eqx.nn.Dropout(0.1)

    def __call__(self, obs, *, key=None):
        return self.dropout(jnp.tanh(self.layer(obs["context"])), key=key)


class Critic(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, obs, action):
        return self.layers(jnp.concatenate([obs["context"], action]))


def critic(key):
    return Critic(eqx.nn.MLP(4, 32, 32, 1, final_activation=jax.nn.relu, key=key))


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        (oc.A2C(network=Net, num_envs=8, rollout_steps=4, learning_rate=0.01), DISCRETE),
        slow(
            oc.SAC(
                network=Net(KEY),
                critic_network=critic,
                num_envs=4,
                batch_size=64,
                learning_rate=3e-3,
                temperature=0.02,
            ),
            BOX,
        ),
    ],
    ids=["made from a key", "given"],
)
def test_an_equinox_network_learns_resumes_and_is_exported(agent, space, tmp_path):
    env = Probe(space, stakes=1.0, ends_at=1.0)
    run = oc.train(agent, env, 8000)
    for context, best in enumerate(BEST[space]):
        np.testing.assert_allclose(run.policy.act(probe_obs(context)), best, atol=0.25)
    oc.train(agent, env, 8000, stop_at=4000, out=tmp_path)
    assert_identical(oc.load(tmp_path, agent=agent, env=env).resume().state, run.state)
    oc.load_policy(run).save(tmp_path / "a.onnx")
    given = {"obs.context": np.int32([0, 1]), "obs.time": np.zeros((2, 1), np.float32)}
    [action] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, given)
    np.testing.assert_allclose(action, [run.policy.act(probe_obs(x)) for x in (0, 1)], atol=1e-5)
