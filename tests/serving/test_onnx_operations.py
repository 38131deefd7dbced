"""Indexing, bits and loops give in ONNX Runtime what they give in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from openclaw_jax.serving.onnx_graph import to_onnx

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


def bits(n):
    return n.astype(np.uint32) * np.uint32(0x7FEDCBA9)


# Each takes floats [4, 3], and whole numbers [5] from −6 to 6.
CASES = {
    "rows": lambda x, n: x[n],
    "filled": lambda x, n: x.at[n, n[::-1]].get(mode="fill", fill_value=7),
    "table": lambda x, n: jnp.asarray(TABLE)[:, n[:2]],
    "along": lambda x, n: jnp.take_along_axis(x, n[:4, None] % 3, 1),
    "window": lambda x, n: jax.lax.dynamic_slice(x, (n[0], n[1]), (2, 2)),
    "set": lambda x, n: x.at[n[0]].set(x[0] + 1, mode="drop"),
    "add": lambda x, n: x.at[n, 1].add(n.astype(np.float32)),
    "best": lambda x, n: jax.lax.top_k(jnp.round(abs(x)).ravel(), 5)[1],
    "shifts": lambda x, n: (bits(n) << 7 | bits(n) >> abs(7 * n).astype(np.uint32)).astype(
        np.int32
    ),
    "signed": lambda x, n: (n >> 1) + jax.lax.shift_right_logical(n, 3) + (n << 2),
    "count": lambda x, n: jax.lax.population_count(bits(n)).astype(np.int32),
    "union": lambda x, n: (jnp.bitwise_or.reduce(bits(n) & 0xF0F1) + bits(n).sum()).astype(
        np.int32
    ),
    "scan": lambda x, n: jax.lax.scan(lambda c, r: (c / 2 + r, c * n[0]), x[0], x, reverse=True)[1],
    "nested": lambda x, n: jax.lax.fori_loop(
        0, 3, lambda i, y: jax.lax.fori_loop(0, 2, lambda j, z: z + x[i, j], y), x
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_jax(name):
    function, generator = jax.vmap(CASES[name]), np.random.default_rng(0)
    x = 3 * generator.standard_normal((20, 4, 3), np.float32)
    n = generator.integers(-6, 7, (20, 5), np.int32)
    [batch] = jax.export.symbolic_shape("batch")
    types = (jax.ShapeDtypeStruct((batch, *a.shape[1:]), a.dtype) for a in (x, n))
    model = to_onnx(jax.make_jaxpr(function)(*types), ["x", "n"], ["y"], 32, {})
    runtime = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for rows in (1, 20):
        [found] = runtime.run(None, {"x": x[:rows], "n": n[:rows]})
        expected = np.asarray(jax.jit(function)(x, n))[:rows]
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), rtol=1e-9, atol=1e-5
        )
