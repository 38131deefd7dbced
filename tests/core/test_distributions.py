import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import openclaw_jax as oc
from openclaw_jax.learning.distributions import Categorical, Gaussian, standard_noise
from openclaw_jax.learning.trust_region import conjugate_gradient, fisher_product, line_search

KEY = jax.random.key(0)


def test_uneven_masked_heads_by_hand():
    space, mask = oc.MultiDiscrete([3, 2]), jnp.array([True, False, True, True, True])
    pi = Categorical.create(space, jnp.log(jnp.array([1.0, 50, 3, 1, 4])), mask)
    even = Categorical.create(space, jnp.zeros(5), mask)
    heads = [0.25, 0.75], [0.2, 0.8]
    assert pi.mode().tolist() == [2, 1]
    assert pi.log_prob(jnp.array([0, 1])) == pytest.approx(np.log(0.25 * 0.8), rel=1e-5)
    assert pi.entropy() == pytest.approx(sum(map(stats.entropy, heads)), rel=1e-5)
    assert pi.kl(even) == pytest.approx(sum(stats.entropy(p, [0.5, 0.5]) for p in heads), rel=1e-5)
    drawn = jax.vmap(pi.from_noise)(standard_noise(KEY, space, (20_000,)))
    np.testing.assert_allclose(
        np.histogram2d(*drawn.T, [3, 2])[0] / 20_000,
        np.outer([0.25, 0, 0.75], heads[1]),
        atol=0.015,
    )


@pytest.mark.parametrize("legal", [[700], [3, 1399], []])
def test_1400_actions_with_hardly_any_legal(legal):
    space, mask = oc.Discrete(1400), np.isin(np.arange(1400), legal)
    logits = jnp.where(mask, -1e9, 0.0)

    @jax.jit
    def everything(logits):
        def spread(logits):
            pi = Categorical.create(space, logits, mask)
            return pi.entropy() + pi.kl(Categorical.create(space, 0 * logits, mask)), pi

        (value, pi), gradient = jax.value_and_grad(spread, has_aux=True)(logits)
        return (
            value,
            gradient,
            pi.mode(),
            jax.vmap(pi.from_noise)(standard_noise(KEY, space, (300,))),
        )

    value, gradient, mode, drawn = everything(logits)
    # With no legal action, the mask is ignored.
    assert value == pytest.approx(np.log(len(legal) or 1400), abs=1e-4)
    assert np.isfinite(gradient).all()
    if legal:
        assert {*drawn.tolist(), int(mode)} == set(legal)


def test_the_gaussian_matches_scipy():
    space, mean, std = oc.Box(-1.0, 1.0, (2,)), np.array([0.5, -2.0]), np.array([0.3, 2.0])
    pi, unit = (
        Gaussian(jnp.array(mean), jnp.log(std), space),
        Gaussian(jnp.zeros(2), jnp.zeros(2), space),
    )
    assert pi.log_prob(jnp.array([1.5, 0])) == pytest.approx(
        stats.norm(mean, std).logpdf([1.5, 0]).sum(), rel=1e-5
    )
    assert pi.entropy() == pytest.approx(stats.norm(mean, std).entropy().sum(), rel=1e-5)
    assert pi.kl(unit) == pytest.approx((-np.log(std) + (std**2 + mean**2 - 1) / 2).sum(), rel=1e-5)
    assert pi.to_env(pi.mode()).tolist() == [0.5, -1]


@pytest.mark.parametrize("kind", ["categorical", "gaussian"])
def test_the_fisher_product_equals_the_explicit_matrix(kind):
    random = np.random.default_rng(0)
    inputs, params = (
        random.normal(size=(7, 2)).astype(np.float32),
        random.normal(size=8).astype(np.float32),
    )
    mask = np.array([[True, True, i % 2 == 0] for i in range(7)])

    def outputs(p):
        return 2 * jnp.tanh(inputs @ p[:6].reshape(2, 3))

    def distribution(p):
        if kind == "categorical":
            return Categorical.create(oc.Discrete(3), outputs(p), mask)
        return Gaussian(outputs(p)[:, :2], p[6:], oc.Box(-1.0, 1.0, (2,)))

    # The textbook forms: Jᵀ(diag π − ππᵀ)J; and Jᵀ J / σ² for the mean, 2 for each log σ.
    jacobians, explicit = (
        np.asarray(jax.jit(jax.jacobian(outputs))(params), float),
        np.zeros((8, 8)),
    )
    for jacobian, logits, legal in zip(jacobians, np.asarray(outputs(params)), mask, strict=True):
        pi = np.exp(logits) * legal / (np.exp(logits) * legal).sum()
        metric = (
            np.diag(pi) - np.outer(pi, pi)
            if kind == "categorical"
            else np.diag([*np.exp(-2 * params[6:]), 0])
        )
        explicit += jacobian.T @ metric @ jacobian / 7
    if kind == "gaussian":
        explicit[6:, 6:] += 2 * np.eye(2)
    with jax.default_matmul_precision("highest"):
        found = jax.jit(lambda p: jax.vmap(fisher_product(distribution, p))(jnp.eye(8)))(params)
    np.testing.assert_allclose(found, explicit, atol=1e-4, rtol=1e-4)


solve = jax.jit(lambda matrix, target: conjugate_gradient(lambda v: matrix @ v, target, 30))


@pytest.mark.parametrize("seed", range(4))
def test_conjugate_gradient_equals_a_direct_solve(seed):
    random = np.random.default_rng(seed)
    root, target = random.normal(size=(6, 6)), random.normal(size=6)
    matrix = root @ root.T + 0.1 * np.eye(6)
    np.testing.assert_allclose(
        solve(matrix, target), np.linalg.solve(matrix, target), rtol=2e-3, atol=2e-3
    )
    assert not solve(matrix, 0 * target).any()
    assert not solve(0 * matrix, target).any()


def test_the_line_search_takes_the_first_step_that_passes_both_tests():
    def search(measure, step=1.0):
        return line_search(
            measure, jnp.zeros(()), jnp.array(step), max_kl=0.1, shrink=0.5, tries=5
        )[0]

    assert search(lambda x: (x, x**2)) == 0.25
    assert search(lambda x: (0.2 - x, 0 * x)) == 0.125
    assert search(lambda x: (-x, 0 * x)) == 0
    assert search(lambda x: (x, 0 * x), step=jnp.nan) == 0
