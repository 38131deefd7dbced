"""The rules of the game, for one board."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.territory.game.grid import DIRECTIONS, NONE, Cells, around, union, unpack

MAX_PLAYERS = 8
GROWTH_PERIOD = 10


class Board(Record):
    """A game at one tick. A cell that is no mountain, city or crown is a plain."""

    mountains: Cells
    cities: Cells
    crowns: Cells
    land: Cells  # [seats, N]: the cells that each seat holds
    seen: Cells  # [seats, N]: the cells that each seat has ever seen
    seen_crowns: Cells  # [seats, N]: the cells that were crowns when each seat last saw them
    army: jax.Array  # [N, N] int32
    players: jax.Array  # [] int32: how many seats were taken at the start
    first: jax.Array  # [] int32: who moves first at tick 0
    tick: jax.Array  # [] int32

    @classmethod
    def create(
        cls, terrain: tuple[Cells, Cells, Cells], land: Cells, army: Any, players: Any, first: Any
    ) -> "Board":
        """Tick 0, with the given mountains, cities and crowns."""
        nothing = jnp.zeros_like(land)
        numbers = (jnp.asarray(x, jnp.int32) for x in (army, players, first, 0))
        return _look(cls(*terrain, land, nothing, nothing, *numbers))


def pass_action(size: int) -> int:
    """The last action. The others are 8 (row × size + column) + 2 direction + half."""
    return 8 * size**2


def play_tick(board: Board, actions: jax.Array) -> Board:
    """Resolve one action per seat `[seats]` in this tick's order; then armies grow.

    A move that is not legal when its turn comes is a pass.
    """

    def turn(index: jax.Array, board: Board) -> Board:
        player = (board.first + board.tick + index) % board.players
        return _move(board, player, jnp.where(index < board.players, actions[player], -1))

    board = jax.lax.fori_loop(0, len(actions), turn, board)
    tick, held = board.tick + 1, union(board.land)
    grows = jnp.where(tick % GROWTH_PERIOD == 0, held, held & (board.cities | board.crowns))
    return _look(board.replace(army=board.army + unpack(grows), tick=tick))


def _move(board: Board, player: jax.Array, action: jax.Array) -> Board:
    size, seats = len(board.army), np.arange(len(board.land))
    start = jnp.stack(jnp.divmod(action // 8, size))
    ends = jnp.stack([start, start + jnp.asarray(DIRECTIONS, jnp.int32)[action // 2 % 4]])
    on_board = ((ends >= 0) & (ends < size)).all()
    rows, columns = jnp.clip(ends, 0, size - 1).T
    source, target = jnp.where(
        np.arange(size) == rows[:, None], np.uint32(1) << columns[:, None].astype(np.uint32), NONE
    )
    army, defence = board.army[rows, columns]

    own, holder = board.land[player], (board.land & target).any(-1)
    legal = on_board & (own & source).any() & (army >= 2) & ~(board.mountains & target).any()
    sent = jnp.where(action % 2 == 1, army // 2, army - 1)
    left = jnp.where(holder[player], defence + sent, jnp.abs(defence - sent))
    captured = jnp.where(legal & ~holder[player] & (sent > defence), target, NONE)
    fallen = captured & board.crowns
    taken = captured | union(jnp.where(holder[:, None] & fallen.any(), board.land, NONE))
    armies = jnp.stack([army - sent, left])
    return board.replace(
        army=board.army.at[jnp.where(legal, rows, size), columns].set(armies, mode="drop"),
        land=jnp.where((seats == player)[:, None], board.land | taken, board.land & ~taken),
        cities=board.cities | fallen,
        crowns=board.crowns & ~fallen,
    )


def _look(board: Board) -> Board:
    """Add what each seat sees now to what it remembers."""
    visible = around(board.land)
    crowns = board.seen_crowns & ~visible | board.crowns & visible
    return board.replace(seen=board.seen | visible, seen_crowns=crowns)
