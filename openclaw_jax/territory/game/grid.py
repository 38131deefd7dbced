"""Sets of cells on a square board, as bitboards: `[..., N]` uint32, one word for each row.

With arrays of booleans, the same logic takes several times as long on a CPU.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.loops import bounded_while

Cells = jax.Array

MAX_SIZE = 32
DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
ANY_DISTANCE = MAX_SIZE**2
NONE = np.uint32(0)


def columns(size: int) -> np.ndarray:
    """The position of each column's bit in a row's word."""
    return np.arange(size, dtype=np.uint32)


def pack(flags: Any) -> Cells:
    """The set of the cells that are true in `[..., N, N]`."""
    return (jnp.asarray(flags, np.uint32) << columns(flags.shape[-1])).sum(-1)


def unpack(cells: Cells) -> jax.Array:
    """A set as `[..., N, N]` booleans."""
    return (cells[..., None] >> columns(cells.shape[-1]) & 1) > 0


def count(cells: Cells) -> jax.Array:
    """How many cells a set has."""
    return jax.lax.population_count(cells).sum(-1, dtype=jnp.int32)


def unless_empty(cells: Cells, otherwise: Cells) -> Cells:
    """`cells`, with each empty set replaced by the one in `otherwise`."""
    return jnp.where(cells.any(-1, keepdims=True), cells, otherwise)


def whole(size: int) -> np.uint32:
    """A full row. `whole(size) & ~cells` is the rest of the board."""
    return np.uint32(2**size - 1)


def shifted(x: jax.Array, *steps: int) -> jax.Array:
    """At each place, the value that lies `steps` further along the last axes; 0 off the board."""
    edges = [(0, 0, 0)] * (x.ndim - len(steps)) + [(-step, step, 0) for step in steps]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


def towards(cells: Cells) -> Cells:
    """`[4, ..., N]`: the cells from which a step in each direction leads into the set."""
    left = cells << 1 & whole(cells.shape[-1])
    return jnp.stack([shifted(cells, -1), shifted(cells, 1), left, cells >> 1])


def union(sets: Cells) -> Cells:
    """The union over the first axis."""
    return jnp.bitwise_or.reduce(sets, axis=0)


def around(cells: Cells) -> Cells:
    """The cells together with their eight neighbours."""
    cells = (cells | cells << 1 | cells >> 1) & whole(cells.shape[-1])
    return cells | shifted(cells, -1) | shifted(cells, 1)


def pillars(size: int) -> np.ndarray:
    """`[N, N]`: the cells in an odd row and an odd column, which are mountains in every maze."""
    odd = np.arange(size) % 2 == 1
    return odd[:, None] & odd


def search(
    targets: Cells, passable: Cells, radii: Sequence[int] = (), *, limit: int | None = None
) -> tuple[Cells, Cells]:
    """A breadth-first search from the targets, by up to `limit` side steps over passable cells.

    Returns:
        `[4, ..., N]`, the cells from which a step in each direction gets closer to a target; and
        `[radii, ..., N]`, the cells within each radius of one.
    """
    limits = np.array(radii, np.int32).reshape(-1, *(1,) * targets.ndim)

    def widen(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        steps, frontier, free, closer, within = carry
        leads = towards(frontier) & free
        frontier = leads[0] | leads[1] | leads[2] | leads[3]
        within |= jnp.where(steps <= limits, frontier, NONE)
        return steps + 1, frontier, free & ~frontier, closer | leads, within

    closer = jnp.zeros((len(DIRECTIONS), *targets.shape), np.uint32)
    within = jnp.broadcast_to(targets, (len(radii), *targets.shape))
    start: Any = (jnp.int32(1), targets, passable & ~targets, closer, within)
    if limit is not None:
        return jax.lax.fori_loop(0, limit, lambda _, carry: widen(carry), start)[3:]
    # A shortest path holds at most three cells of any 2×2 block.
    longest = 3 * ((targets.shape[-1] + 1) // 2) ** 2
    return bounded_while(lambda carry: carry[1].any(), widen, start, longest)[3:]
