"""Adam with a traced rate and an optional global-norm clip."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from openclaw_jax.core.pytree import PyTree, structure_of

AdamState = Any  # optax.ScaleByAdamState, over packed parameters

_ADAM = optax.scale_by_adam(eps=1e-5)
# Smaller leaves are joined into one vector, to save kernels; joining larger ones costs more than
# it saves. This decides the layout of stored optimiser states.
_LARGE = 2**14


def _pack(tree: PyTree) -> tuple[list[jax.Array], Callable[[list[jax.Array]], PyTree]]:
    leaves = jax.tree.leaves(tree)
    joined, unravel = ravel_pytree([x for x in leaves if x.size < _LARGE])

    def unpack(packed: list[jax.Array]) -> PyTree:
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return structure_of(tree).unflatten(
            next(small if x.size < _LARGE else large) for x in leaves
        )

    return [joined, *(x for x in leaves if x.size >= _LARGE)], unpack


def adam_init(params: PyTree) -> AdamState:
    """Zero moments for `params`."""
    return _ADAM.init(_pack(params)[0])


def adam_step(
    params: PyTree,
    grads: PyTree,
    state: AdamState,
    *,
    rate: ArrayLike,
    max_grad_norm: ArrayLike | None,
) -> tuple[PyTree, AdamState]:
    """One descent step. If the gradient's norm exceeds the limit, all of it is scaled down."""
    packed, unpack = _pack(grads)
    if max_grad_norm is not None:
        norm = jnp.sqrt(sum(jnp.vdot(x, x) for x in packed))
        packed = [x * (max_grad_norm / jnp.maximum(norm, max_grad_norm)) for x in packed]
    direction, state = _ADAM.update(packed, state)
    return jax.tree.map(lambda p, d: p - rate * d, params, unpack(direction)), state
