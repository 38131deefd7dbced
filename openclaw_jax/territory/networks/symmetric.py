"""The actor of `board_symmetric`: convolutions that are equivariant to rotations and reflections.

Weights that these symmetries map onto each other are shared, so what is learned about a move to
the left holds for all four directions at once. The network knows nothing else about the game.

Channels come in two kinds. The first ones are plain, like the planes of an observation. The rest
are in groups of four, one for each direction, and swap places when the board is turned.
"""

import functools
import itertools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.territory.game.grid import DIRECTIONS
from openclaw_jax.territory.game.sight import PLANES

_DILATIONS = (1, 2, 3)  # layer by layer, repeating; the last layer's is always 1
# The first three planes hold logarithms of armies, which vary less than the 0/1 planes do.
_PLANE_SCALES = np.array([3] * 3 + [1] * (PLANES - 3), np.float32)
_LOGIT_SCALE = 4.0


class Channels(NamedTuple):
    """How many plain channels there are, and how many groups of four after them."""

    plain: int
    groups: int

    def turned(self, turn: np.ndarray) -> list[int]:
        """The channel that each one becomes, when a 2×2 matrix turns or mirrors the board."""
        ways = [DIRECTIONS.index(tuple(turn @ direction)) for direction in DIRECTIONS]
        groups = [self.plain + 4 * group + way for group in range(self.groups) for way in ways]
        return [*range(self.plain), *groups]


@functools.cache
def shared_weights(window: int, inputs: Channels, outputs: Channels) -> np.ndarray:
    """`[outputs, window², inputs]`: which of the free weights each place of a kernel holds."""
    offsets = list(itertools.product(range(-(window // 2), window // 2 + 1), repeat=2))
    images = []
    for axes, signs in itertools.product(([0, 1], [1, 0]), itertools.product((1, -1), repeat=2)):
        turn = np.diag(signs)[axes]
        cells = [offsets.index(tuple(turn @ offset)) for offset in offsets]
        places = outputs.turned(turn), cells, inputs.turned(turn)
        images.append(np.ravel_multi_index(np.ix_(*places), tuple(map(len, places))))
    return np.unique(np.min(images, 0), return_inverse=True)[1].reshape(images[0].shape)


class SymmetricActor(nn.Module):
    """3×3 convolutions over the planes. Each after the first also sees the board's mean."""

    channels: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, inputs: dict[str, jax.Array]) -> jax.Array:
        # With the batch last, windows are long runs of memory, which a CPU copies quickly.
        x, kinds = (inputs["planes"] * _PLANE_SCALES).transpose(3, 1, 2, 0), Channels(PLANES, 0)
        for i, size in enumerate(self.channels):
            after = Channels(size - size // 8 * 4, size // 8)
            dilation = _DILATIONS[i % len(_DILATIONS)] if i < len(self.channels) - 1 else 1
            y = self._layer(f"conv_{i}", _windows(x, dilation), kinds, after, 0.5 if i else 1.0)
            y += self._layer(f"bias_{i}", jnp.ones((1, 1, 1, 1, 1)), Channels(1, 0), after, 0.0)
            if i:
                y += self._layer(f"board_{i}", _mean(x)[None], kinds, after, 0.2)
            y = getattr(jax.nn, self.activation)(y)
            x, kinds = x + y if i and kinds == after else y, after
        moves = self._layer("moves", x[None], kinds, Channels(0, 2), 0.003)
        moves = moves.reshape(2, 4, -1, x.shape[-1]).T.reshape(x.shape[-1], -1)
        passing = self._layer("pass", _mean(x)[None], kinds, Channels(1, 0), 0.003)
        return _LOGIT_SCALE * jnp.concatenate([moves, passing.reshape(-1, 1)], -1)

    def _layer(
        self, name: str, windows: jax.Array, inputs: Channels, outputs: Channels, gain: float
    ) -> jax.Array:
        """`[window², inputs, ...]` to `[outputs, ...]`."""
        shared = shared_weights(round(len(windows) ** 0.5), inputs, outputs)
        shared = shared.reshape(len(shared), -1)
        start = nn.initializers.normal(gain / shared.shape[1] ** 0.5)
        kernel = self.param(name, start, (int(shared.max()) + 1,), jnp.float32)[shared]
        return (kernel @ windows.reshape(shared.shape[1], -1)).reshape(-1, *windows.shape[2:])


def _windows(x: jax.Array, dilation: int) -> jax.Array:
    """`[9, channels, N, N, B]`: the board shifted each way, with zeros beyond its edge."""
    size, margin = x.shape[1], (dilation, dilation)
    x = jnp.pad(x, [(0, 0), margin, margin, (0, 0)])
    starts = itertools.product((0, dilation, 2 * dilation), repeat=2)
    return jnp.stack([x[:, row : row + size, column : column + size] for row, column in starts])


def _mean(x: jax.Array) -> jax.Array:
    return x.mean((1, 2), keepdims=True)
