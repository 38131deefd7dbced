import jax
import numpy as np
import pytest
from scipy import stats

from openclaw_jax.core import draws

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("draw", "law"),
    [(draws.uniform, "uniform"), (draws.normal, "norm"), (draws.gumbel, "gumbel_r")],
)
def test_draws_follow_their_law(draw, law):
    assert stats.kstest(jax.jit(lambda: draw(KEY, (200_000,)))(), law).pvalue > 1e-3


@pytest.mark.parametrize("word", [0, 2**32 - 1])
def test_the_extreme_bits_give_finite_draws(word, monkeypatch):
    monkeypatch.setattr(draws, "bits", lambda key, shape: jax.numpy.full(shape, np.uint32(word)))
    assert 0 < draws.uniform(KEY, ()) < 1
    assert np.isfinite([draws.normal(KEY, ()), draws.gumbel(KEY, ())]).all()


@pytest.mark.parametrize("step", [(0, 1), (1, 0), (1, 1), (0, 2**16)])
def test_neighbouring_keys_and_counters_are_independent(step):
    keys = draws.as_keys(np.arange(512, dtype=np.uint32)[:, None] * np.uint32(step))
    grid = np.asarray(jax.vmap(lambda key: draws.bits(key, (512,)))(keys))
    pairs = [
        (grid[1:], grid[:-1]),
        (grid[:, 1:], grid[:, :-1]),
        (grid[1:, :-1], grid[:-1, 1:]),
        (grid[2:, :-2], grid[:-2, 2:]),
    ]
    for first, second in pairs:
        for shift in (0, 14, 28):
            cells = 16 * (first >> shift & 15) + (second >> shift & 15)
            assert stats.chisquare(np.bincount(cells.ravel(), minlength=256)).pvalue > 1e-4
