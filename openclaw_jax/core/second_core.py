"""One run on two CPU cores.

XLA runs a loop of small kernels on one core. So the whole run is repeated on two CPU devices, and
where it has two independent pieces of work, each device does one and they swap the results. Those
are the actor and the critic, and the two halves of costly environments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

A = TypeVar("A")
B = TypeVar("B")
AXIS = "cores"


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """`(first(), second())`, at the same time if the run has a second core."""
    if not _is_present():
        return first(), second()
    pieces = jax.jit(first), jax.jit(second)  # so that finding the types costs no second trace
    types = tuple(piece.eval_shape() for piece in pieces)
    leaves, structure = jax.tree.flatten(types)
    if not all(x.dtype in (np.float32, np.int32, np.uint32) for x in leaves):
        return pieces[0](), pieces[1]()  # such as an optimiser's state in 16 bits

    def own_share(index: int) -> jax.Array:
        """All results as one vector of bits, which is zero where the other device fills it."""
        results: list[Any] = list(jax.tree.map(jnp.zeros_like, types))
        results[index] = pieces[index]()
        return jnp.concatenate([x.view(np.uint32).ravel() for x in jax.tree.leaves(results)])

    is_first = jax.lax.axis_index(AXIS) == 0
    bits = jax.lax.psum(jax.lax.cond(is_first, lambda: own_share(0), lambda: own_share(1)), AXIS)
    parts = jnp.split(bits, np.cumsum([x.size for x in leaves])[:-1])
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(structure, [part.view(x.dtype).reshape(x.shape) for part, x in pairs])


class Share(NamedTuple):
    """Which rows of a batch this device works on: half of them, or all."""

    is_half: bool

    @classmethod
    def of(cls, wanted: bool) -> "Share":
        """Half, if that is `wanted`, and the run has a second core."""
        return cls(wanted and _is_present())

    def own(self, tree: A) -> A:
        """This device's rows."""
        if not self.is_half:
            return tree
        index = jax.lax.axis_index(AXIS)
        return jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, index * (len(x) // 2), len(x) // 2), tree
        )

    def whole(self, tree: A, axis: int = 0) -> A:
        """The rows of both devices, which lie along `axis`."""
        if not self.is_half:
            return tree
        return jax.tree.map(
            lambda x: (
                jax.lax.all_gather(x, AXIS, axis=axis, tiled=True)
                if x.size
                else jnp.concatenate([x, x], axis)
            ),
            tree,
        )


def _is_present() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().axis_names
