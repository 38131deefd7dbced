import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import assert_close

from openclaw_jax.learning import returns
from openclaw_jax.learning.layers import orthogonal
from openclaw_jax.learning.minibatches import run_epochs, shuffled_minibatches
from openclaw_jax.learning.normalization import Moments
from openclaw_jax.learning.optimizers import Optimizer
from openclaw_jax.learning.schedules import schedule_factor
from openclaw_jax.learning.shuffle import permutations

seeds = st.integers(0, 2**32 - 1)
gae = jax.jit(returns.gae)


@pytest.mark.parametrize("function", [returns.gae, gae])
def test_advantages_do_not_leak_across_a_truncation(function):
    zero, no = jnp.zeros(3), jnp.zeros(3, bool)
    result = function(
        jnp.array([1.0, 1, 100]), zero, zero, no, no.at[1].set(True), gamma=1.0, gae_lambda=1.0
    )
    assert result.tolist() == [2, 1, 100]


@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_td_errors(seed, gamma, lam):
    random = np.random.default_rng(seed)
    (reward, value, after), (terminated, truncated) = (
        random.normal(size=(3, 9)),
        random.random((2, 9)) < 0.2,
    )
    delta = reward + gamma * after * ~terminated - value
    ends = [*np.flatnonzero(terminated | truncated), 8]
    expected = [
        sum(
            (gamma * lam) ** (k - t) * delta[k]
            for k in range(t, min(e for e in ends if e >= t) + 1)
        )
        for t in range(9)
    ]
    np.testing.assert_allclose(
        gae(reward, value, after, terminated, truncated, gamma=gamma, gae_lambda=lam),
        expected,
        atol=1e-5,
    )


def test_running_returns_restart_with_each_episode():
    done = jnp.array([False, True, False])
    carried, totals = returns.running_returns(jnp.float32(4), jnp.ones(3), done, gamma=0.5)
    assert (carried, totals.tolist()) == (1, [3, 2.5, 1])


def test_explained_variance():
    target = jnp.array([0.0, 2, 4])
    assert returns.explained_variance(target / 2, target) == pytest.approx(0.75)
    assert returns.explained_variance(target, jnp.ones(3)) == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [1, 1, 1]),
        ("linear", [1, 0.75, 0.1]),
        ("exponential", [1, 0.367879, 0.1]),
        ("cosine", [1, 0.853553, 0.1]),
        ("step", [1, 0.5, 0.1]),
        ("inverse_time", [1, 0.5, 0.2]),
    ],
)
def test_schedules_by_hand(name, expected):
    np.testing.assert_allclose(
        schedule_factor(name, jnp.array([0, 0.25, 1]), decay=4.0, floor=0.1), expected, rtol=1e-5
    )


merge = jax.jit(Moments.update)


@given(seeds)
def test_moments_equal_those_of_all_data(seed):
    data, moments = (
        np.random.default_rng(seed).normal([1000, 0], [2, 0.01], (6, 5, 2)),
        Moments.create((2,)),
    )
    for batch in data:
        moments = merge(moments, batch)
    np.testing.assert_allclose(moments.mean, data.mean((0, 1)), atol=1e-3)
    np.testing.assert_allclose(moments.variance, data.var((0, 1)), rtol=2e-3)


@pytest.mark.parametrize("count", [2.0**31 - 4, 2.0**32 - 4])
def test_moments_survive_huge_counts(count):
    moments = Moments(jnp.float32(1), jnp.float32(4), jnp.float32(count)).update(jnp.arange(8.0))
    assert moments.count >= np.float32(count)
    assert moments.standardize(jnp.float32(3)) == pytest.approx(1)


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize(
    ("method", "decay", "theirs"),
    [
        ("adam", None, optax.adam(0.1, eps=1e-5)),
        ("adamw", 0.3, optax.adamw(0.1, eps=1e-5, weight_decay=0.3)),
        ("rmsprop", None, optax.rmsprop(0.1, 0.99, 1e-5, eps_in_sqrt=False)),
        ("sgd", None, optax.sgd(0.1)),
        ("muon", None, optax.contrib.muon(0.1)),
        (optax.adafactor, None, optax.adafactor(0.1)),
    ],
)
def test_optimisers_equal_optax_with_a_global_norm_clip(method, decay, theirs, limit):
    reference = optax.chain(optax.clip_by_global_norm(limit or 1e9), theirs)
    optimizer = Optimizer(method, 0.1, decay, limit)

    @jax.jit
    def both():
        ours = theirs = {"a": jnp.array([1.0, -2]), "b": jnp.array([[30.0, 1], [2, -4]])}
        state, their_state = optimizer.init(ours), reference.init(theirs)
        for scale in (1, 0.001, -3):
            grads = {"a": jnp.array([scale, 0.1]), "b": jnp.array([[5.0 * scale, 1], [0, 2]])}
            ours, state, _ = optimizer.step(ours, grads, state)
            updates, their_state = reference.update(grads, their_state, theirs)
            theirs = optax.apply_updates(theirs, updates)
        return ours, theirs

    assert_close(*both(), 1e-5)


def test_weight_decay_and_the_gradient_norm_by_hand():
    optimizer, params = Optimizer("sgd", 0.5, weight_decay=0.1), jnp.array([10.0, 20])
    params, _, norm = optimizer.step(params, jnp.array([2.0, 2]), optimizer.init(params))
    assert (params.tolist(), norm) == ([8.5, 18], 5)


@pytest.mark.parametrize("size", [5, 67, 64, 300, 512])
def test_shuffles_are_permutations_that_mix_evenly(size):
    shuffles = np.asarray(jax.jit(lambda key: permutations(key, 4000, size))(jax.random.key(1)))
    np.testing.assert_array_equal(np.sort(shuffles), np.tile(np.arange(size), (4000, 1)))
    # Where a sample lands, and whether neighbours land in the same half, must be as by chance.
    half, place = size // 2, np.argsort(shuffles)
    np.testing.assert_allclose((place < half).mean(0), half / size, atol=0.04)
    together = (half * (half - 1) + (size - half) * (size - half - 1)) / (size * (size - 1))
    np.testing.assert_allclose(
        ((place[:, 1:] < half) == (place[:, :-1] < half)).mean(0), together, atol=0.04
    )


@pytest.mark.parametrize("minibatches", [1, 4])
def test_descent_takes_the_minibatches_in_their_order(minibatches):
    data, order = jnp.arange(12.0), shuffled_minibatches(jax.random.key(0), 12, 3, minibatches)

    def loss(x, batch, key):
        return ((x - batch) ** 2).mean(), {"seen": batch}

    sgd, expected = Optimizer("sgd", 0.1), 0.0
    x, _, metrics = run_epochs(loss, jnp.zeros(()), sgd, sgd.init(jnp.zeros(())), data, order)
    for rows in np.reshape(order.indices, (3 * minibatches, -1)):
        expected -= 0.1 * 2 * (expected - rows.mean())
    assert (x, metrics["seen"]) == (pytest.approx(expected), pytest.approx(5.5))


@pytest.mark.parametrize("shape", [(6, 3), (1, 5), (64, 64), (3, 3, 2, 40)])
def test_orthogonal_weights(shape):
    draw = jax.jit(jax.vmap(lambda key: orthogonal(2.0)(key, shape)))
    keys = jax.random.split(jax.random.key(0), 50)
    weights = np.asarray(draw(keys), float).reshape(50, -1, shape[-1])
    np.testing.assert_allclose(np.linalg.svd(weights, compute_uv=False), 2, rtol=1e-5)
    assert 10 < (weights[:, 0, 0] > 0).sum() < 40
    # On two CPU threads, two batched LAPACK calls at a time wait for each other for ever.
    assert "lapack" not in draw.lower(keys).as_text()
