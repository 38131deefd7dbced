"""Actors and critics whose weights do not depend on the board's size."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.learning.convolution import convolution
from openclaw_jax.learning.heads import Headed
from openclaw_jax.learning.layers import dense, orthogonal
from openclaw_jax.learning.networks import MLP, Activation
from openclaw_jax.learning.precision import Precision, call_with_precision
from openclaw_jax.territory.networks import armies
from openclaw_jax.territory.networks.features import features_of

_HIDDEN_GAIN, _ACTOR_GAIN = math.sqrt(2), 0.01
_LEAN, _UNLIKELY = 2.0, -20.0


class Trunk(nn.Module):
    """Convolutions over the planes: the first 5×5, the others 3×3."""

    channels: tuple[int, ...]
    activation: Activation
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
    """Eight logits from each cell, and the pass's from their mean."""

    trunk: Trunk

    @nn.compact
    def __call__(self, planes: jax.Array) -> jax.Array:
        x = self.trunk(planes)
        moves = dense(8, _ACTOR_GAIN, "moves")(x).reshape(len(x), -1)
        return jnp.concatenate([moves, dense(1, _ACTOR_GAIN, "pass")(x.mean((1, 2)))], -1)


class ConvCritic(nn.Module):
    """The value, from the mean over the cells."""

    trunk: Trunk
    head: Headed

    def __call__(self, planes: jax.Array) -> jax.Array:
        return self.head(self.trunk(planes).mean((1, 2))).main


class PathActor(nn.Module):
    """1×1 convolutions that give each cell its own weights for the features of its four moves."""

    channels: tuple[int, ...]
    context: MLP

    @nn.compact
    def __call__(self, planes: jax.Array) -> jax.Array:
        features = features_of(planes)
        context = self.context(features.board)
        x = features.cells
        for i, size in enumerate(self.channels):
            x = self._convolve(f"conv_{i}", x, context, size, _HIDDEN_GAIN)
            x = getattr(jax.nn, self.context.activation)(x)
        outputs = self._convolve("moves", x, context, len(features.moves) + 2, _ACTOR_GAIN)
        *weights, base, half = jnp.unstack(outputs)
        # The warm start: a leaning to move the largest army towards the hunter's quarry. It grows
        # with the land, so that the other cells together are no likelier on a large board.
        land = jnp.log(1 + planes[..., 3].sum((1, 2), keepdims=True))
        weights[0], base = weights[0] + _LEAN, base + (_LEAN + land) * features.cells[0]
        full = [
            base + sum(w * x for w, x in zip(weights, direction, strict=True))
            for direction in zip(*features.moves, strict=True)
        ]
        moves = jnp.stack([x for logit in full for x in (logit, logit + half)], -1)
        passing = dense(1, _ACTOR_GAIN, "pass")(context)
        return jnp.concatenate([moves.reshape(len(planes), -1), passing], -1)

    def _convolve(
        self, name: str, x: jax.Array, context: jax.Array, size: int, gain: float
    ) -> jax.Array:
        """`[features, B, N, N]` to `[size, B, N, N]`, with a bias from each board's context."""
        kernel = self.param(name, orthogonal(gain), (len(x), size))
        bias = dense(size, min(gain, 0.5), f"{name}_bias")(context)
        mixed = (kernel.T @ x.reshape(len(x), -1)).reshape(size, *x.shape[1:])
        return mixed + bias.T[..., None, None]


class PathCritic(nn.Module):
    """The value, from the pooled features."""

    head: Headed

    def __call__(self, planes: jax.Array) -> jax.Array:
        return self.head(features_of(planes).board).main


class ArmyActor(nn.Module):
    """Weighs the moves of the largest armies. Any other move is left all but impossible."""

    board_size: int
    channels: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, inputs: dict[str, jax.Array]) -> jax.Array:
        activation, each, moves = (
            getattr(jax.nn, self.activation),
            inputs["armies"],
            inputs["moves"],
        )
        board = jnp.concatenate([inputs["board"], each[:, 0]], -1)
        context = activation(dense(32, _HIDDEN_GAIN, "context")(board))
        x = each
        for i, size in enumerate(self.channels):
            # Each army learns of the board, and from the second layer on, of the other armies.
            shared = jnp.concatenate([context, x.mean(1)], -1) if i else context
            bias = dense(size, 0.5, f"army_{i}_bias")(shared)[:, None]
            x = activation(dense(size, 1.0, f"army_{i}")(x) + bias)
        x = jnp.concatenate([x, each], -1)
        outputs = dense(moves.shape[-1] + 2, _ACTOR_GAIN, "moves")(x)[:, :, None]
        full = outputs[..., -2] + (outputs[..., :-2] * moves).sum(-1)
        # The warm start: a leaning to move the largest army, whole, as the hunter would.
        full += _LEAN * (moves[..., armies.NEARS_QUARRY] - moves[..., armies.FAILS_TO_CAPTURE])
        full += (_LEAN + 1) * each[..., armies.IS_LARGEST, None]
        chosen = jnp.stack([full, full + outputs[..., -1] - _LEAN], -1).reshape(*each.shape[:2], 8)
        logits = jnp.full((len(each), self.board_size**2, 8), _UNLIKELY)
        rows = jnp.arange(len(each))[:, None]
        logits = logits.at[rows, inputs["cells"]].set(chosen, unique_indices=True)
        passing = dense(1, _ACTOR_GAIN, "pass")(context)
        return jnp.concatenate([logits.reshape(len(each), -1), passing], -1)
