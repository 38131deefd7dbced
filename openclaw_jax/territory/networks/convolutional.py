"""The networks of `board`: ordinary convolutions over the observation's planes."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.learning.convolution import convolution
from openclaw_jax.learning.layers import dense
from openclaw_jax.learning.precision import Precision, call_with_precision
from openclaw_jax.territory.networks.common import ACTOR_GAIN, ValueHead


class Trunk(nn.Module):
    """Convolutions over the planes: the first 5×5, the others 3×3."""

    channels: tuple[int, ...]
    activation: str
    precision: Precision

    def __call__(self, planes: jax.Array) -> jax.Array:
        return call_with_precision(Trunk.convolve, self, planes, self.precision)

    @nn.compact
    def convolve(self, x: jax.Array) -> jax.Array:
        """The layers, in the precision of `x`."""
        for i, size in enumerate(self.channels):
            layer = convolution(size, 3 if i else 5, 1, "same", f"conv_{i}")
            x = getattr(jax.nn, self.activation)(layer(x))
        return x


class ConvActor(nn.Module):
    """Eight move logits from each cell's features, and the pass logit from their mean."""

    trunk: Trunk

    @nn.compact
    def __call__(self, planes: jax.Array) -> jax.Array:
        x = self.trunk(planes)
        moves = dense(8, ACTOR_GAIN, "moves")(x).reshape(len(x), -1)
        return jnp.concatenate([moves, dense(1, ACTOR_GAIN, "pass")(x.mean((1, 2)))], -1)


class ConvCritic(nn.Module):
    """The value, from the mean over the cells."""

    trunk: Trunk
    head: ValueHead

    def __call__(self, planes: jax.Array) -> jax.Array:
        return self.head(self.trunk(planes).mean((1, 2)))
