"""A wrapper's own function does the same in an exported file, and is recognised on loading."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import small_ppo

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.serving.onnx_graph import to_onnx

ROWS = np.float32([[0.5, -2.5, 1.5], [-3.25, 0, 7.75]])
CASES = {
    "floor division": (lambda x: x // 1.5, [[0, -2, 1], [-3, 0, 5]]),
    "arccos": (lambda x: jnp.arccos(x[:1].clip(-1, 1)) / np.pi, [[1 / 3], [1]]),
    "set": (lambda x: x.at[1].set(x[0]), [[0.5, 0.5, 1.5], [-3.25, -3.25, 7.75]]),
    "add": (lambda x: x.at[1:].add(x[:2]), [[0.5, -2, -1], [-3.25, -3.25, 7.75]]),
    "add twice": (lambda x: x.at[np.array([0, 0])].add(1.0)[0], [2.5, -1.25]),
    "multiply": (lambda x: x.at[2].multiply(2.0), [[0.5, -2.5, 3], [-3.25, 0, 15.5]]),
    "pad": (lambda x: jnp.pad(x[:1], (1, 2)), [[0, 0.5, 0, 0], [0, -3.25, 0, 0]]),
    "cumsum": (jnp.cumsum, [[0.5, -2, -0.5], [-3.25, -3.25, 4.5]]),
    "argmin": (jnp.argmin, [1, 0]),
    "product": (jnp.prod, [-1.875, 0]),
    "bits": (lambda x: x.astype(int) & 2, [[0, 2, 0], [0, 0, 2]]),
    "cond": (lambda x: jax.lax.cond(x[0] > 0, lambda: x[1], lambda: x[2]), [-2.5, 7.75]),
}


def exported(function):
    [batch] = jax.export.symbolic_shape("batch")
    closed = jax.make_jaxpr(jax.vmap(function))(jax.ShapeDtypeStruct((batch, 3), np.float32))
    return to_onnx(closed, ["obs"], ["result"], 32, {})


@pytest.mark.parametrize("name", CASES)
def test_onnx_computes_the_usual_arithmetic(name):
    function, wanted = CASES[name]
    runtime = onnxruntime.InferenceSession(exported(function), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(runtime.run(None, {"obs": ROWS})[0], wanted, 1e-6)


@pytest.mark.parametrize("function", [jnp.sort, lambda x: (x > 0) < (x > 1)])
def test_onnx_refuses_what_it_would_get_wrong(function):
    with pytest.raises(oc.InputError, match="jaxexport"):
        exported(function)


def test_loading_with_another_function_makes_another_run(tmp_path):
    def scaled(factor):
        env = oc.make_env("Pendulum-v1", max_steps=8)
        return wrappers.TransformObservation(env, lambda obs: factor * obs)

    run = oc.train(small_ppo(), scaled(0.5), 64, stop_at=32, out=tmp_path)
    assert oc.load(tmp_path, env=scaled(0.5)).run_id == run.run_id
    with pytest.warns(UserWarning, match="TransformObservation gives other results"):
        other = oc.load(tmp_path, env=scaled(3.0))
    with pytest.raises(oc.InputError, match="another run"):
        other.resume(out=tmp_path)
