"""Random permutations without sorting."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws

_ROUNDS = 8
_SMALLEST_SIDE = 8


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` independent shuffles of `0 .. size - 1`, as `[count, size]`.

    Sorting is slow on CPU, so where `size` = rows × columns with both sides large enough, this
    is a Feistel network on that grid (Black and Rogaway 2002): each round shifts every row, or
    every column, by its own pseudo-random amount, which is always a bijection.
    """
    rows = next(d for d in range(math.isqrt(size), 0, -1) if size % d == 0)
    if rows < _SMALLEST_SIDE:
        return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, count))
    columns = size // rows
    salts = draws.bits(key, (_ROUNDS * count,))
    index = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size))

    def two_rounds(
        cell: tuple[jax.Array, jax.Array], salt: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        row, column = cell
        row = _shift(row, draws.mix(column + salt[0]), rows)
        return (row, _shift(column, draws.mix(row + salt[1]), columns)), None

    (row, column), _ = jax.lax.scan(
        two_rounds, (index // columns, index % columns), salts.reshape(-1, 2, count, 1)
    )
    return (row * columns + column).astype(jnp.int32)


def _shift(position: jax.Array, amount: jax.Array, length: int) -> jax.Array:
    return jax.lax.rem(position + (amount >> 1), np.uint32(length))
