"""The mathematics of a natural-gradient step, on flat parameter vectors."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core.loops import bounded_while
from openclaw_jax.learning.distributions import Distribution

Product = Callable[[jax.Array], jax.Array]


def fisher_product(distribution: Callable[[jax.Array], Distribution], params: jax.Array) -> Product:
    """v ↦ F v, where F is the Hessian at `params` of the mean KL from the policy at `params`.

    F = Jᵀ M J exactly, with J the Jacobian of the distribution's parameters and M the Hessian
    of the KL in those. So the network is linearised once, and each product costs one `jvp` and
    its transpose.
    """
    old, push = jax.linearize(distribution, params)
    pull = jax.linear_transpose(push, params)
    kl_gradient = jax.grad(lambda new: old.kl(new).mean())
    return lambda vector: pull(jax.jvp(kl_gradient, (old,), (push(vector),))[1])[0]


def conjugate_gradient(product: Product, target: jax.Array, iterations: int) -> jax.Array:
    """Approximately solve A x = target for a positive semi-definite A, from x = 0.

    Once the residual has vanished or the curvature is not positive, further iterations change
    nothing, so the result is finite also for a zero target or a singular A.
    """
    floor = 1e-12 * (target @ target)

    def step(_: int, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, residual, direction = carry
        image, size = product(direction), residual @ residual
        curvature = direction @ image
        going = (size > floor) & (curvature > 0)
        length = jnp.where(going, size / jnp.where(going, curvature, 1), 0)
        x, residual = x + length * direction, residual - length * image
        keep = residual @ residual / jnp.where(going, size, 1)
        return x, residual, jnp.where(going, residual + keep * direction, direction)

    return jax.lax.fori_loop(0, iterations, step, (jnp.zeros_like(target), target, target))[0]


def line_search(
    measure: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    params: jax.Array,
    step: jax.Array,
    *,
    max_kl: ArrayLike,
    shrink: ArrayLike,
    tries: int,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Try `params + shrinkᵏ step` until `measure` gives a positive gain and a KL within the limit.

    Returns the parameters, the share of the step taken, its gain and its KL. If every try
    fails, or gives NaN, those are `params` themselves and zeros.
    """

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        share = jnp.asarray(shrink, jnp.float32) ** carry[0]
        gain, kl = measure(params + share * step)
        is_good = jnp.isfinite(gain) & (gain > 0) & (kl <= max_kl)
        return carry[0] + 1, is_good, jax.lax.stop_gradient(jnp.stack([gain, kl]))

    start = (jnp.int32(0), jnp.bool(False), jnp.zeros(2, jnp.float32))
    count, accepted, found = bounded_while(lambda c: (c[0] < tries) & ~c[1], attempt, start, tries)
    # The loop only chooses, since `jax.grad` cannot pass through it.
    share = jnp.where(accepted, jnp.asarray(shrink, jnp.float32) ** (count - 1), 0)
    gain, kl = jnp.where(accepted, found, 0)
    return jnp.where(accepted, params + share * step, params), share, gain, kl
