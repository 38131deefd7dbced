"""Four prioritised memories that share one replay buffer: a tail and a head for each option.

A transition enters its option's tail. Once its action has been drawn from the tail often enough,
it moves to the head, so that common actions do not crowd out rare ones.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core.record import Record
from openclaw_jax.learning.sum_tree import SumTree

_LEAST_ERROR = 0.01


class Memories(Record):
    """One option's two memories. A slot has a priority above 0 in at most one of them."""

    tail: SumTree
    head: SumTree
    largest_error: jax.Array  # the largest so far, which sets the priority of new transitions

    @classmethod
    def create(cls, capacity: int) -> "Memories":
        """Empty memories."""
        return cls(SumTree.create(capacity), SumTree.create(capacity), jnp.float32(0.1))

    @property
    def sizes(self) -> tuple[jax.Array, jax.Array]:
        """How many transitions the tail and the head hold."""
        return (self.tail.levels[0] > 0).sum(), (self.head.levels[0] > 0).sum()

    def admit(self, slots: jax.Array, mine: jax.Array, alpha: ArrayLike) -> "Memories":
        """Clear overwritten slots, and add those where `mine` is true to the tail."""
        priority = mine * (self.largest_error + _LEAST_ERROR) ** alpha
        return self.replace(
            tail=self.tail.set(slots, priority), head=self.head.set(slots, 0 * priority)
        )

    def sample(self, uniform: jax.Array, beta: ArrayLike) -> tuple[jax.Array, jax.Array, jax.Array]:
        """A stratified sample of B slots, their importance weights, and which are from the head.

        Once the head H holds B transitions, ⌊B |H| / |T|⌋ are drawn from it, but at most B / 2. If
        the tail T is empty, all are. The weights are 0 until the two together hold B.
        """
        size, (tail, head) = len(uniform), self.sizes
        share = jnp.minimum(size * head // jnp.maximum(tail, 1), size // 2) * (head >= size)
        share = jnp.where(tail == 0, size, share)
        place = jnp.arange(size) + uniform
        in_head = jnp.arange(size) < share
        slots = jnp.where(
            in_head,
            self.head.find(place / jnp.maximum(share, 1)),
            self.tail.find((place - share) / jnp.maximum(size - share, 1)),
        )
        priority = self.head.get(slots) + self.tail.get(slots)
        least = jnp.where(in_head[:, None] == in_head, priority, jnp.inf).min(1)
        weights = jnp.where(tail + head >= size, (least / priority) ** beta, 0)
        return slots, weights, in_head

    def learned(
        self, slots: jax.Array, error: jax.Array, promote: jax.Array, alpha: ArrayLike
    ) -> "Memories":
        """Give drawn slots the priority of their |TD error|, and move some to the head."""
        in_tail, in_head = self.tail.get(slots) > 0, self.head.get(slots) > 0
        priority = (in_tail | in_head) * (error + _LEAST_ERROR) ** alpha
        return Memories(
            self.tail.set(slots, priority * ~(in_head | promote)),
            self.head.set(slots, priority * (in_head | promote)),
            jnp.maximum(self.largest_error, (error * (priority > 0)).max()),
        )
