"""Boards that are set up by hand."""

import jax.numpy as jnp
import numpy as np

from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.rules import Board


def board_of(own, enemy, cities=(), size=7):
    """A board from dicts of armies by cell. The first cell of `own` and of `enemy` is a crown."""

    def cells(places):
        flags = np.zeros((size, size), bool)
        for place in places:
            flags[place] = True
        return grid.pack(flags)

    army = np.zeros((size, size), np.int32)
    for place, number in (own | enemy | dict(cities)).items():
        army[place] = number
    terrain = cells([]), cells(dict(cities)), cells([next(iter(own)), next(iter(enemy))])
    return Board.create(terrain, jnp.stack([cells(own), cells(enemy)]), army, 2, 0)
