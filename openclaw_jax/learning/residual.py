"""A residual torso in which the scale of every layer's outputs and weights stays bounded."""

import math
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import Params, PyTree
from openclaw_jax.learning.layers import orthogonal
from openclaw_jax.learning.networks import Activation, flatten_features


class ResidualNet(nn.Module):
    """FlashSAC's torso: batch normalisation, residual blocks, then RMS normalisation.

    A block widens to four times its width and back, with batch normalisation and the activation
    after each of its two layers. A linear layer leads to the first block, and to each that has
    another width than the last. No layer has a bias.

    >>> ResidualNet((8, 8)).init_with_output(jax.random.key(0), jnp.ones((5, 3)))[0].shape
    (5, 8)

    Attributes:
        hidden: The width of each block.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "relu"

    @nn.compact
    def __call__(self, inputs: PyTree, train: bool = False) -> jax.Array:
        def linear(x: jax.Array, size: int, name: str) -> jax.Array:
            return nn.Dense(size, use_bias=False, kernel_init=orthogonal(1.0), name=name)(x)

        def layer(x: jax.Array, size: int, name: str) -> jax.Array:
            x = nn.BatchNorm(not train, name=f"{name}_norm")(linear(x, size, name))
            return getattr(jax.nn, self.activation)(x)

        # Inputs may lie far from 0 for their spread, where the quick formula loses the variance.
        first = nn.BatchNorm(not train, use_fast_variance=False, name="input_norm")
        x = first(flatten_features(inputs))
        for i, width in enumerate(self.hidden):
            if i == 0 or width != x.shape[1]:
                x = linear(x, width, f"linear_{i}")
            x += layer(layer(x, 4 * width, f"widen_{i}"), width, f"narrow_{i}")
        return nn.RMSNorm(name="output_norm")(x)


def unit_norms(params: Params) -> Params:
    """Flax parameters in which each unit's incoming weights have the norm 1.

    A normalisation's scale and shift together get the norm √width. Other biases stay as they are.

    >>> unit_norms({"kernel": jnp.array([[0.0], [4.0]])}).get("kernel").tolist()
    [[0.0], [1.0]]
    """
    if not isinstance(params, Mapping):
        return params
    params = {name: unit_norms(part) for name, part in params.items()}
    for name, x in list(params.items()):
        layer, dot, kind = name.rpartition(".")  # an NNX module's names are whole paths
        if kind == "kernel" and isinstance(x, jax.Array):
            params[name] = x * jax.lax.rsqrt((x**2).sum(tuple(range(x.ndim - 1))) + 1e-16)
        elif kind == "scale" and isinstance(x, jax.Array):
            parts = {k: params[k] for k in (name, f"{layer}{dot}bias") if k in params}
            squares = jnp.sum(sum(part**2 for part in parts.values()))
            factor = math.sqrt(x.size) * jax.lax.rsqrt(squares + 1e-16)
            params |= {k: factor * part for k, part in parts.items()}
    return params
