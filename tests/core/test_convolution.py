"""Slices and one product are XLA's convolution."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from probes import assert_close

from openclaw_jax.learning.convolution import convolution


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("window", "stride"), [(1, 1), (3, 1), (2, 1), (4, 2), (3, 2), (2, 3)])
def test_values_and_gradients_equal_those_of_flax(window, stride, padding):
    draw = np.random.default_rng(window + stride).standard_normal
    images = draw((2, 7, 10, 3), np.float32)
    params = {"kernel": draw((window, window, 3, 4), np.float32), "bias": draw(4, np.float32)}

    @functools.partial(jax.jit, static_argnums=0)
    def results(layer):
        out, pull = jax.vjp(lambda p, x: layer.apply({"params": p}, x), params, images)
        return out, pull(jax.numpy.cos(out))

    reference = nn.Conv(4, (window, window), stride, padding.upper())
    assert_close(results(convolution(4, window, stride, padding, "ours")), results(reference), 2e-4)


def test_a_strided_layer_has_the_forward_derivatives_that_trpo_needs():
    draw = np.random.default_rng(0).standard_normal
    images, kernels = draw((4, 8, 8, 2), np.float32), draw((2, 4, 4, 2, 3), np.float32)

    def curvature(layer):
        def loss(kernel):
            params = {"kernel": kernel, "bias": np.zeros(3, np.float32)}
            return jax.numpy.sin(layer.apply({"params": params}, images)).mean()

        return jax.jit(lambda: jax.jvp(jax.grad(loss), (kernels[0],), (kernels[1],)))()

    ours, reference = convolution(3, 4, 2, "valid", "ours"), nn.Conv(3, (4, 4), 2, "VALID")
    assert_close(curvature(ours), curvature(reference), 2e-4)


@pytest.mark.parametrize(
    ("platform", "batch", "planes", "native"),
    [
        ("cpu", 2, 3, False),
        ("cpu", 2**20, 3, True),
        ("cuda", 2, 3, False),
        ("cuda", 2, 16, True),
        ("tpu", 2, 3, True),
    ],
)
def test_the_lowering_follows_the_back_end_and_the_size(platform, batch, planes, native):
    layer = convolution(4, 3, 1, "same", "ours")
    images = jax.ShapeDtypeStruct((batch, 8, 8, planes), np.float32)
    params = jax.eval_shape(layer.init, jax.random.key(0), images)
    exported = jax.export.export(jax.jit(layer.apply), platforms=[platform])(params, images)
    assert ("stablehlo.convolution" in exported.mlir_module()) == native
