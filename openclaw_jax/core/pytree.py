"""Functions over whole pytrees of arrays, and names for the kinds of pytree."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
# Pytrees have no static type. These names say which kind of pytree is meant.
PyTree = Any
Params = PyTree  # a network's weights
Obs = PyTree  # observations, in the structure of their space
Action = PyTree  # actions, in the structure of their space
Memory = PyTree  # what a policy or an agent carries from one step to the next
Key = jax.Array  # a JAX random key


def detached(tree: T) -> T:
    """A copy that later changes to the original's attributes and NumPy arrays do not reach."""
    return jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf can be an argument of a compiled program."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, int | float | jax.Array | jax.ShapeDtypeStruct)


def structure_of(tree: PyTree) -> Any:
    """`jax.tree.structure`, whose own result type checkers cannot use."""
    return jax.tree.structure(tree)


def is_key(leaf: Any) -> bool:
    """Whether a leaf is a typed random key, which NumPy cannot hold."""
    kind = leaf.dtype
    return not isinstance(kind, np.dtype) and jax.dtypes.issubdtype(kind, jax.dtypes.prng_key)


def strongly_typed(tree: T) -> T:
    """Arrays without weak types, so that a carried value has one type from the start."""

    def convert(leaf: Any) -> jax.Array:
        leaf = jnp.asarray(leaf)
        return leaf if is_key(leaf) else jax.lax.convert_element_type(leaf, leaf.dtype)

    return jax.tree.map(convert, tree)


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`where` over pytrees; the condition's axes are the leading axes of every leaf."""

    def choose(a: jax.Array, b: jax.Array) -> jax.Array:
        padding = (1,) * (jnp.ndim(a) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + padding), a, b)

    return jax.tree.map(choose, if_true, if_false)


def merge_time_and_batch(tree: T) -> T:
    """`[T, B, ...]` to `[T * B, ...]` on every leaf."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf. Indices must be in range."""
    return jax.tree.map(
        lambda x: (
            jnp.asarray(x).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        ),
        tree,
    )


def zeros_like(tree: T) -> T:
    """NumPy zeros, which take no memory until they are written. Leaves may be abstract."""

    def zeros(leaf: Any) -> Any:
        return jnp.zeros_like(leaf) if is_key(leaf) else np.zeros(leaf.shape, leaf.dtype)

    return jax.tree.map(zeros, tree)


def count_numbers(tree: PyTree) -> int:
    """How many numbers all leaves hold together."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def count_bytes(tree: PyTree) -> int:
    """How much memory all leaves take together."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def leading_size(tree: PyTree) -> int:
    """The length of the first axis, which all leaves share."""
    return len(jax.tree.leaves(tree)[0])


def type_name(leaf: Any) -> str:
    """A leaf's dtype and shape, as `float32[4, 2]`."""
    return f"{leaf.dtype}{list(leaf.shape)}"
