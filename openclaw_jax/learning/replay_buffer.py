"""Experience replay as pure functions: a ring buffer of any pytree, and priorities for its slots.

Inside a compiled loop both are updated in place. Add before sampling: the other order makes XLA
copy the ring.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree, leading_size, take
from openclaw_jax.core.record import Lockstep, Record, marked_field
from openclaw_jax.learning.sum_tree import SumTree


class Cursor(Lockstep):
    """Where a ring is written next, and how many of its slots are filled."""

    position: jax.Array  # [] int32
    size: jax.Array  # [] int32


class Replay(Record):
    """The newest `capacity` items.

    >>> replay = Replay.create(jnp.int32(0), 4).add(jnp.array([1, 2, 3])).add(jnp.array([4, 5]))
    >>> replay.items.tolist()
    [5, 2, 3, 4]
    """

    items: PyTree = marked_field(split_by="replay_capacity", fills_up=True)  # [capacity, ...]
    cursor: Cursor

    @classmethod
    def create(cls, example: PyTree, capacity: int) -> "Replay":
        """An empty ring for items with the shapes and dtypes of `example`."""
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
        return cls(items, Cursor(jnp.int32(0), jnp.int32(0)))

    @property
    def capacity(self) -> int:
        """How many items fit."""
        return leading_size(self.items)

    def next_slots(self, count: int) -> jax.Array:
        """Where the next `count` items will go."""
        if count > self.capacity:
            raise InputError(
                f"{count} items do not fit a replay of {self.capacity}. Try a capacity of {count}."
            )
        return (self.cursor.position + jnp.arange(count, dtype=jnp.int32)) % self.capacity

    def add(self, batch: PyTree) -> "Replay":
        """Write items `[N, ...]` over the oldest ones."""
        count = leading_size(batch)
        slots = self.next_slots(count)

        def write(ring: jax.Array, new: jax.Array) -> jax.Array:
            where = slots
            if count == 1:
                # XLA turns a scatter of one row into a slice update, fuses that into the reads,
                # and then has to copy the ring. Writing the row twice keeps it a scatter.
                where, new = slots.repeat(2), new.repeat(2, axis=0)
            at = jnp.asarray(ring).at[where]
            return at.set(new, mode="promise_in_bounds", wrap_negative_indices=False)

        position, size = self.cursor.position + count, self.cursor.size + count
        cursor = Cursor(position % self.capacity, jnp.minimum(size, self.capacity))
        return Replay(jax.tree.map(write, self.items, batch), cursor)

    def uniform_slots(self, bits: jax.Array) -> jax.Array:
        """A filled slot for each random uint32; uniform to within size / 2³²."""
        return jax.lax.rem(bits, jnp.maximum(self.cursor.size, 1).astype(jnp.uint32)).astype(
            jnp.int32
        )

    def get(self, slots: jax.Array) -> PyTree:
        """The items in these slots."""
        return take(self.items, slots)

    def following(self, slots: jax.Array, count: int, stride: int) -> tuple[jax.Array, jax.Array]:
        """`[count, N]`: each slot and those added `stride`, 2 `stride`, ... items after it.

        The second result tells which of them have been added yet.
        """
        newer = (self.cursor.position - 1 - slots) % self.capacity
        offsets = stride * jnp.arange(count, dtype=jnp.int32)[:, None]
        return (slots + offsets) % self.capacity, offsets <= newer


class Priorities(Record):
    """Proportional prioritisation (Schaul et al. 2016): slot i is drawn with P ∝ priorityᵢ^α.

    >>> slots = jnp.arange(2)
    >>> priorities = Priorities.create(8).update(slots, jnp.array([1.0, 3.0]), alpha=1)
    >>> priorities.sample(jnp.zeros(4, jnp.uint32), beta=1)[0].tolist()
    [0, 1, 1, 1]
    """

    tree: SumTree  # of priority^α; 0 for a slot that was never written
    highest: jax.Array  # [] the largest priority^α so far, which new items get

    @classmethod
    def create(cls, capacity: int) -> "Priorities":
        """Priorities for an empty ring."""
        return cls(SumTree.create(capacity), jnp.float32(1))

    def add(self, slots: jax.Array) -> "Priorities":
        """Mark newly written slots, so that they are soon drawn."""
        return self.replace(tree=self.tree.set(slots, jnp.full(slots.shape, self.highest)))

    def update(self, slots: jax.Array, priority: jax.Array, *, alpha: ArrayLike) -> "Priorities":
        """Give written slots new priorities, such as |TD error|. The minimum is 10⁻⁶."""
        mass = jnp.maximum(priority, 1e-6) ** alpha
        return Priorities(self.tree.set(slots, mass), jnp.maximum(self.highest, mass.max()))

    def sample(self, bits: jax.Array, *, beta: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """One slot per random uint32 `[N]`, from N equal strata, and its importance weight.

        The weights are P^−β, scaled so that the largest in the batch is 1.
        """
        within = (bits >> 8).astype(jnp.float32) / 2**24
        slots = self.tree.find((jnp.arange(len(bits), dtype=jnp.float32) + within) / len(bits))
        mass = self.tree.get(slots)
        return slots, (mass.min() / mass) ** beta
