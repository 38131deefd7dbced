"""The networks of `board_paths`, and their fixed input features.

The features include shortest paths, so that a small network need not learn to find them. They are
computed from the observation alone, and none depends on which way the board is turned.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record
from openclaw_jax.learning.layers import dense, orthogonal
from openclaw_jax.learning.networks import MLP
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.bots import hunter_targets
from openclaw_jax.territory.game.grid import Cells
from openclaw_jax.territory.game.sight import Sight, army_level
from openclaw_jax.territory.networks.common import ACTOR_GAIN, HIDDEN_GAIN, HUNTER_BIAS, ValueHead

_COSTLY_CITY = 20  # a city with a larger army is worth a detour
_RADII = (1, 3, 6, 10)


class Features(Record):
    """Inputs for `B` boards."""

    cells: jax.Array  # [features, B, N, N]
    moves: list[list[jax.Array]]  # for each feature and direction, [B, N, N]
    board: jax.Array  # [B, features]: pooled over the cells


def features_of(planes: jax.Array) -> Features:
    """The features of observations `[B, N, N, 12]`."""
    sight = Sight.from_planes(planes)
    own, enemy, cities = sight.own, sight.enemy, sight.cities
    home, enemy_crowns = sight.crowns & own, sight.crowns & ~own
    own_level, enemy_level = planes[..., 0], planes[..., 1]
    top, enemy_top = own_level.max((1, 2)), enemy_level.max((1, 2))
    biggest = own & grid.pack(own_level == top[:, None, None])
    threat = enemy & grid.pack(enemy_level == enemy_top[:, None, None])

    # Four searches: to the hunter's targets, to the same while avoiding costly cities and unseen
    # obstacles, to unexplored cells, and to the player's own crown.
    costly = cities & ~own & (grid.pack(sight.army > _COSTLY_CITY) | ~sight.visible)
    known = sight.passable & ~sight.obstacles
    closer, within = grid.search(
        jnp.stack([hunter_targets(sight), hunter_targets(sight), sight.unexplored, home]),
        jnp.stack([sight.passable, known & ~costly, sight.passable, known]),
        _RADII,
    )
    near_target, near_home = within[:, 0], within[:, 3]

    flags = jnp.stack(
        [biggest, home, cities, grid.around(enemy), *near_target[:3], *near_home[1:3]]
    )
    share = jnp.exp(5 * (own_level - top[:, None, None]))  # about a cell's army over the largest
    cells = jnp.concatenate([grid.unpack(flags), jnp.stack([own_level, share])])

    captures = sight.captures
    kinds = [
        *closer.swapaxes(0, 1),
        captures,
        *(captures & grid.towards(x) for x in (enemy, cities, enemy_crowns)),
        ~captures & ~grid.towards(own),
        grid.towards(grid.around(sight.unexplored)),
    ]
    moves = [[grid.unpack(x) for x in kind] for kind in kinds]
    moves += [[grid.shifted(x, *d) for d in grid.DIRECTIONS] for x in (own_level, enemy_level)]

    def armies(cells: list[Cells]) -> jax.Array:
        return (grid.unpack(jnp.stack(cells)) * sight.army).sum((2, 3))

    sizes = grid.count(jnp.stack([own, enemy, own & cities, enemy & cities, sight.unexplored]))
    meets = [biggest & near_target, biggest & near_home, threat & near_home, enemy & near_home]
    board = [
        army_level(jnp.concatenate([sizes, armies([own, enemy, home, enemy_crowns])])),
        jnp.concatenate([*meets, enemy_crowns[None]]).any(-1),
        jnp.stack([top, enemy_top, sight.phase]),
    ]
    return Features(cells, moves, jnp.concatenate(board, dtype=jnp.float32).T)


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
            x = self._convolve(f"conv_{i}", x, context, size, HIDDEN_GAIN)
            x = getattr(jax.nn, self.context.activation)(x)
        outputs = self._convolve("moves", x, context, len(features.moves) + 2, ACTOR_GAIN)
        *weights, base, half = jnp.unstack(outputs)
        # A fixed bias favours moving the largest army towards the hunter's targets. It grows with
        # the land held, so that the other cells together are no likelier on a large board.
        land = jnp.log(1 + planes[..., 3].sum((1, 2), keepdims=True))
        weights[0], base = weights[0] + HUNTER_BIAS, base + (HUNTER_BIAS + land) * features.cells[0]
        full = [
            base + sum(w * x for w, x in zip(weights, direction, strict=True))
            for direction in zip(*features.moves, strict=True)
        ]
        moves = jnp.stack([x for logit in full for x in (logit, logit + half)], -1)
        passing = dense(1, ACTOR_GAIN, "pass")(context)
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

    head: ValueHead

    def __call__(self, planes: jax.Array) -> jax.Array:
        return self.head(features_of(planes).board)
