"""A tree of sums, for drawing an index in proportion to its value in logarithmic time."""

import jax
import jax.numpy as jnp

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.pytree import take
from openclaw_jax.core.record import Record, marked_field

# Wide nodes make a shallow tree, and each level is a few kernels.
_FAN_OUT = 16


class SumTree(Record):
    """Non-negative values with the sums of their groups.

    A sum is always recomputed from its children, never adjusted, so rounding cannot build up.

    >>> tree = SumTree.create(4).set(jnp.array([1, 3]), jnp.array([1.0, 3.0]))
    >>> tree.find(jnp.array([0.0, 0.2, 0.3, 1.0])).tolist()
    [1, 1, 3, 3]
    """

    # Each is [groups, _FAN_OUT]. The first level holds the values, and the last is one group.
    levels: tuple[jax.Array, ...] = marked_field(fills_up=True)

    @classmethod
    def create(cls, size: int) -> "SumTree":
        """`size` zeros."""
        groups = [ceil_div(size, _FAN_OUT)]
        while groups[-1] > 1:
            groups.append(ceil_div(groups[-1], _FAN_OUT))
        return cls(tuple(jnp.zeros((count, _FAN_OUT), jnp.float32) for count in groups))

    @property
    def total(self) -> jax.Array:
        """The sum of all values."""
        return self.levels[-1].sum()

    def get(self, indices: jax.Array) -> jax.Array:
        """The values at `indices`."""
        return take(self.levels[0], divmod(indices, _FAN_OUT))

    def set(self, indices: jax.Array, values: jax.Array) -> "SumTree":
        """Change values. An index that is given twice gets one of its two values."""
        levels = []
        for level in self.levels:
            indices, child = divmod(indices, _FAN_OUT)
            at = jnp.asarray(level).at[indices, child]
            levels.append(at.set(values, mode="promise_in_bounds", wrap_negative_indices=False))
            values = take(levels[-1], indices).sum(-1)
        return SumTree(tuple(levels))

    def find(self, shares: jax.Array) -> jax.Array:
        """For each share `[N]` of the total, the index at which the running sum passes it.

        However the sums round, an index whose value is 0 is never found, unless all values are 0.
        """
        remaining, index = shares * self.total, jnp.zeros(shares.shape, jnp.int32)
        positions = jnp.arange(_FAN_OUT, dtype=jnp.int32)
        for level in reversed(self.levels):
            children = take(level, index)
            before = jnp.cumsum(children, -1) - children
            filled = children > 0
            reached = jnp.where(filled & (before <= remaining[:, None]), positions, 0).max(-1)
            child = jnp.maximum(reached, jax.lax.argmax(filled, 1, jnp.int32))
            remaining -= jnp.where(positions == child[:, None], before, 0).sum(-1)
            index = index * _FAN_OUT + child
        return index
