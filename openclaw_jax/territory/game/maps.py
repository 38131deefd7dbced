"""The two map generators. Each makes one board, and can be jitted and vmapped."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.rules import MAX_PLAYERS, Board

Layout = Literal["open", "maze"]
SMALLEST = {"open": 7, "maze": 5}
_CROWN_DISTANCE = 7
_MAZE_GARRISON = 10
# A candidate map: its mountains, its cities' armies, the cell of each seat's crown, and whether
# every crown found a place. If not, another is drawn.
_Draft = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def most_players(layout: Layout, size: int) -> int:
    """How many crowns a map has room for, such that few drafts must be redrawn."""
    room = size**2 // 50 if layout == "open" else ((size + 1) // 2) ** 2 // 5
    return min(max(room, 2), MAX_PLAYERS)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def new_board(key: jax.Array, layout: Layout, size: int, seats: int, players: jax.Array) -> Board:
    """A starting position, with crowns for the first `players` of `seats`."""
    draft: Callable[..., _Draft] = _open if layout == "open" else _maze
    key, order_key = draws.split(key, 2)

    def redraw(carry: tuple[jax.Array, _Draft]) -> tuple[jax.Array, _Draft]:
        key, draft_key = draws.split(carry[0], 2)
        return key, draft(draft_key, size, seats, players)

    cells = jnp.zeros((size, size), jnp.int32)
    failed = (cells > 0, cells, jnp.zeros(seats, jnp.int32), jnp.zeros((), bool))
    _, (mountain, army, crowns, _) = jax.lax.while_loop(
        lambda carry: ~carry[1][3], redraw, (key, failed)
    )
    # Crowns that were placed later lie further out, so the seats are rotated at random.
    turn, first = (draws.uniform(order_key, (2,)) * players).astype(jnp.int32)
    seat = np.arange(seats, dtype=np.int32)
    crowns = jnp.where(seat < players, crowns[(seat + turn) % players], -1)
    land, crown = grid.pack(_index(size) == crowns[:, None, None]), _marked(size, crowns)
    terrain = grid.pack(mountain), grid.pack(army > 0), grid.union(land)
    return Board.create(terrain, land, army + crown, players, first)


def _index(size: int) -> np.ndarray:
    return np.arange(size**2, dtype=np.int32).reshape(size, size)


def _pick(key: jax.Array, allowed: jax.Array | np.ndarray, count: int) -> jax.Array:
    """`count` distinct cells in random order, the allowed ones first."""
    return jax.lax.top_k(jnp.where(allowed, draws.uniform(key, allowed.shape), 0).ravel(), count)[1]


def _marked(size: int, cells: jax.Array) -> jax.Array:
    return (_index(size) == cells[:, None, None]).any(0)


def _open(key: jax.Array, size: int, seats: int, players: jax.Array) -> _Draft:
    bare_key, scatter_key, army_key, crown_key = draws.split(key, 4)
    mountains, cities = 13 * size**2 // 100, 5 * size**2 // 100
    scattered = _pick(scatter_key, np.ones((size, size), bool), mountains + cities)
    scattered = jnp.where(draws.uniform(bare_key, ()) < 0.2, -1, scattered)
    mountain, city = _marked(size, scattered[:mountains]), _marked(size, scattered[mountains:])
    garrison = 41 + (draws.uniform(army_key, (size, size)) * 10).astype(jnp.int32)

    def place(free: jax.Array, key: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        cell = _pick(key, free, 1)
        radii = _CROWN_DISTANCE - 1, grid.ANY_DISTANCE
        near, reached = grid.search(grid.pack(_marked(size, cell)), grid.pack(~mountain), radii)[1]
        return free & grid.unpack(reached & ~near), (cell[0], free.any())

    inner = np.pad(np.ones((size - 2, size - 2), bool), 1)
    _, placed = jax.lax.scan(place, inner & ~mountain & ~city, draws.split(crown_key, seats))
    crowns, found = placed
    return mountain, garrison * city, crowns, found[players - 1]


def _maze(key: jax.Array, size: int, seats: int, players: jax.Array) -> _Draft:
    tree_key, crown_key, extra_key = draws.split(key, 3)
    even = np.arange(size) % 2 == 0
    room = even[:, None] & even
    link = ~room & ~grid.pillars(size)
    links = int(link.sum())

    def join(groups: jax.Array, cell: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One step of Kruskal's algorithm: a link is used if it joins two groups of rooms."""
        row, column = jnp.divmod(cell, size)
        a, b = groups[row // 2, column // 2], groups[(row + 1) // 2, (column + 1) // 2]
        return jnp.where(groups == a, b, groups), jnp.where(a != b, cell, -1)

    _, used = jax.lax.scan(join, jnp.asarray(_index((size + 1) // 2)), _pick(tree_key, link, links))
    tree = _marked(size, used)
    dead_end = room & (grid.unpack(grid.towards(grid.pack(tree))).sum(0) == 1)
    crowns = _pick(crown_key, dead_end, seats)
    taken = grid.pack(_marked(size, jnp.where(np.arange(seats) < players, crowns, -1)))
    spare = link & ~tree & ~grid.unpack(grid.around(taken))
    city = tree | spare & _marked(size, _pick(extra_key, spare, size**2 // 15))
    return ~room & ~city, _MAZE_GARRISON * city.astype(jnp.int32), crowns, dead_end.sum() >= players
