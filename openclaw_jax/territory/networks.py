"""Actors and critics whose weights do not depend on the board's size."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.on_policy import OnPolicyAgent
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.convolution import convolution
from openclaw_jax.learning.heads import Headed
from openclaw_jax.learning.layers import dense, orthogonal
from openclaw_jax.learning.networks import MLP, Activation
from openclaw_jax.learning.precision import Precision, call_with_precision
from openclaw_jax.territory.features import features_of
from openclaw_jax.territory.rules import pass_action
from openclaw_jax.territory.sight import PLANES

_HIDDEN_GAIN, _ACTOR_GAIN = math.sqrt(2), 0.01
_LEAN = 2.0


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


def convolutional(agent: OnPolicyAgent, spec: Spec) -> tuple[nn.Module, nn.Module]:
    """An actor and a critic that learn everything from the planes."""
    _check(agent, spec)
    actor, critic = (
        Trunk(agent.channels, agent.activation, agent.precision, parent=None) for _ in range(2)
    )
    return ConvActor(actor), ConvCritic(critic, _value_head(agent))


def with_paths(agent: OnPolicyAgent, spec: Spec) -> tuple[nn.Module, nn.Module]:
    """A far smaller actor and critic, over the fixed filters of `features`."""
    _check(agent, spec)
    if agent.normalize_obs:
        raise InputError("architecture='board_paths' reads raw planes. Try normalize_obs=False.")
    if agent.precision != "float32":
        raise InputError("architecture='board_paths' has no large layers. Try precision='float32'.")
    context = MLP(agent.hidden[-1:], agent.activation, parent=None)
    return PathActor(agent.channels, context), PathCritic(_value_head(agent))


def _value_head(agent: OnPolicyAgent) -> Headed:
    return Headed(MLP(agent.hidden, agent.activation, parent=None), 1, 0.1, parent=None)


def _check(agent: OnPolicyAgent, spec: Spec) -> None:
    space: Any = spec.observation_space
    size = space.shape[0] if isinstance(space, Box) and space.shape else 0
    if not size or (space.shape, spec.action_space) != (
        (size, size, PLANES),
        Discrete(pass_action(size) + 1),
    ):
        raise InputError(
            f"architecture={agent.architecture!r} is for the territory game, not for {space} and "
            f"{spec.action_space}. Try architecture='dense'."
        )
    if (agent.kernel_size, agent.stride, agent.padding) != (3, 1, "same"):
        raise InputError(
            f"architecture={agent.architecture!r} has windows of its own. "
            "Try kernel_size=3, stride=1 and padding='same'."
        )
    if not agent.channels:
        raise InputError(
            f"architecture={agent.architecture!r} needs convolutions. Try channels=(16,)."
        )
