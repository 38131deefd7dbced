"""Fixed filters over the observation, which spare a small network from learning to find paths.

They use nothing but the planes, and none depends on which way the board is turned.
"""

import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.bots import quarry
from openclaw_jax.territory.game.grid import Cells
from openclaw_jax.territory.game.sight import Sight, army_level

_COSTLY_CITY = 20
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
    home, prey = sight.crowns & own, sight.crowns & ~own
    own_level, enemy_level = planes[..., 0], planes[..., 1]
    top, enemy_top = own_level.max((1, 2)), enemy_level.max((1, 2))
    biggest = own & grid.pack(own_level == top[:, None, None])
    threat = enemy & grid.pack(enemy_level == enemy_top[:, None, None])

    # Ways to the quarry, as the hunter goes and round all that may cost; to the unexplored; home.
    costly = cities & ~own & (grid.pack(sight.army > _COSTLY_CITY) | ~sight.visible)
    known = sight.passable & ~sight.obstacles
    closer, within = grid.search(
        jnp.stack([quarry(sight), quarry(sight), sight.unexplored, home]),
        jnp.stack([sight.passable, known & ~costly, sight.passable, known]),
        _RADII,
    )
    near_quarry, near_home = within[:, 0], within[:, 3]

    flags = jnp.stack(
        [biggest, home, cities, grid.around(enemy), *near_quarry[:3], *near_home[1:3]]
    )
    share = jnp.exp(5 * (own_level - top[:, None, None]))  # about a cell's army over the largest
    cells = jnp.concatenate([grid.unpack(flags), jnp.stack([own_level, share])])

    captures = sight.captures
    kinds = [
        *closer.swapaxes(0, 1),
        captures,
        *(captures & grid.towards(x) for x in (enemy, cities, prey)),
        ~captures & ~grid.towards(own),
        grid.towards(grid.around(sight.unexplored)),
    ]
    moves = [[grid.unpack(x) for x in kind] for kind in kinds]
    moves += [[grid.shifted(x, *d) for d in grid.DIRECTIONS] for x in (own_level, enemy_level)]

    def armies(cells: list[Cells]) -> jax.Array:
        return (grid.unpack(jnp.stack(cells)) * sight.army).sum((2, 3))

    sizes = grid.count(jnp.stack([own, enemy, own & cities, enemy & cities, sight.unexplored]))
    meets = [biggest & near_quarry, biggest & near_home, threat & near_home, enemy & near_home]
    board = [
        army_level(jnp.concatenate([sizes, armies([own, enemy, home, prey])])),
        jnp.concatenate([*meets, prey[None]]).any(-1),
        jnp.stack([top, enemy_top, sight.phase]),
    ]
    return Features(cells, moves, jnp.concatenate(board, dtype=jnp.float32).T)
