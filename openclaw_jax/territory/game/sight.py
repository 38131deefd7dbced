"""What one player knows. Observations and the bots' moves depend on nothing else."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.grid import Cells
from openclaw_jax.territory.game.rules import GROWTH_PERIOD, Board

PLANES = 12
_ARMY_SCALE = 5


def army_level(army: jax.Array) -> jax.Array:
    """An army as the planes show it: ln(1 + a) / 5."""
    return jnp.log(1 + army.astype(jnp.float32)) / _ARMY_SCALE


class Sight(Record):
    """A player's view of a board, or a batch of views. The sets are planes 3 to 10, in order."""

    own: Cells
    enemy: Cells  # visible enemy cells
    mountains: Cells  # as last seen, like the next two
    cities: Cells
    crowns: Cells
    visible: Cells
    seen: Cells  # at any time so far
    obstacles: Cells  # mountains and cities that were never seen
    army: jax.Array  # [..., N, N] int32, 0 under fog
    phase: jax.Array  # [...]: the share of the plains' growth period that has passed

    @classmethod
    def of(cls, board: Board, player: jax.Array | int) -> "Sight":
        """What `player` knows of a board."""
        own, seen, crowns = board.land[player], board.seen[player], board.seen_crowns[player]
        visible = grid.around(own)
        return cls(
            own=own,
            enemy=visible & grid.union(board.land) & ~own,
            mountains=seen & board.mountains,
            cities=seen & board.cities & ~crowns,
            crowns=crowns,
            visible=visible,
            seen=seen,
            obstacles=(board.mountains | board.cities) & ~seen,
            army=board.army * grid.unpack(visible),
            phase=(board.tick % GROWTH_PERIOD).astype(jnp.float32) / GROWTH_PERIOD,
        )

    @classmethod
    def without_fog(cls, board: Board, player: int) -> "Sight":
        """The whole board, as it would look to `player`."""
        sight = cls.of(board, player)
        everything = jnp.full_like(sight.own, grid.whole(sight.size))
        return sight.replace(
            enemy=grid.union(board.land) & ~sight.own,
            mountains=board.mountains,
            cities=board.cities,
            crowns=board.crowns,
            visible=everything,
            seen=everything,
            obstacles=jnp.zeros_like(everything),
            army=board.army,
        )

    @classmethod
    def from_planes(cls, planes: jax.Array) -> "Sight":
        """The inverse of `planes`, exact for armies of up to 100,000."""
        places = grid.columns(planes.shape[-2])[:, None]
        sets = ((planes[..., 3:11] > 0).astype(np.uint32) << places).sum(-2)
        level = planes[..., 0] + planes[..., 1] + planes[..., 2]
        army = (jnp.exp(level * _ARMY_SCALE) - 0.5).astype(jnp.int32)
        return cls(*jnp.moveaxis(sets, -1, 0), army=army, phase=planes[..., 0, 0, 11])  # type: ignore[misc]

    @property
    def planes(self) -> jax.Array:
        """The observation, `[..., N, N, 12]` float32."""
        sets = [self.own, self.enemy, ~self.own & ~self.enemy]
        sets += [self.own, self.enemy, self.mountains, self.cities, self.crowns]
        sets += [self.visible, self.seen, self.obstacles, self.own | ~self.own]
        plane, places = np.arange(PLANES), grid.columns(self.size)[:, None]
        flags = (jnp.stack(sets, -1)[..., None, :] >> places & 1) > 0
        others = jnp.where(plane == 11, self.phase[..., None, None, None], 1)
        return jnp.where(flags, jnp.where(plane < 3, army_level(self.army)[..., None], others), 0)

    @property
    def size(self) -> int:
        """Cells along each side."""
        return self.own.shape[-1]

    @property
    def passable(self) -> Cells:
        """All but the mountains that have been seen."""
        return grid.whole(self.size) & ~self.mountains

    @property
    def unexplored(self) -> Cells:
        """Cells that were never seen, apart from mountains and cities."""
        return grid.whole(self.size) & ~self.seen & ~self.obstacles

    @property
    def moves(self) -> Cells:
        """`[4, ..., N]`: from which cells an army may go in each direction."""
        return self.own & grid.pack(self.army >= 2) & grid.towards(self.passable)

    @property
    def captures(self) -> Cells:
        """`[4, ..., N]`: the full moves that would take a cell."""
        wins = [grid.pack(self.army - 1 > grid.shifted(self.army, *d)) for d in grid.DIRECTIONS]
        return self.moves & jnp.stack(wins) & ~grid.towards(self.own)

    @property
    def action_mask(self) -> jax.Array:
        """`[..., 8 N² + 1]`."""
        by_row = jnp.repeat(jnp.moveaxis(self.moves, 0, -1), 2, axis=-1)
        legal = (by_row[..., None, :] >> grid.columns(self.size)[:, None] & 1) > 0
        batch = self.phase.shape
        return jnp.concatenate([legal.reshape(*batch, -1), jnp.ones((*batch, 1), bool)], -1)
