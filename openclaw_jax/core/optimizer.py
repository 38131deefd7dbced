"""Adam with a traced rate and an optional global-norm clip."""

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from openclaw_jax.core.pytree import PyTree

AdamState = optax.ScaleByAdamState

_ADAM = optax.scale_by_adam(eps=1e-5)


def adam_init(params: PyTree) -> AdamState:
    """Zero moments for `params`."""
    return _ADAM.init(ravel_pytree(params)[0])


def adam_step(
    params: PyTree,
    grads: PyTree,
    state: AdamState,
    *,
    rate: ArrayLike,
    max_grad_norm: ArrayLike | None,
) -> tuple[PyTree, AdamState]:
    """One descent step. If the gradient's norm exceeds the limit, all of it is scaled down."""
    flat, unravel = ravel_pytree(grads)
    if max_grad_norm is not None:
        flat = flat * (max_grad_norm / jnp.maximum(jnp.sqrt(flat @ flat), max_grad_norm))
    direction, state = _ADAM.update(flat, state)
    return jax.tree.map(lambda p, d: p - rate * d, params, unravel(direction)), state
