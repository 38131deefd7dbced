"""Differentiating through training, as meta-gradients do."""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")
_differentiating = contextvars.ContextVar("differentiating", default=False)


@jax.custom_jvp
def finite_sqrt(x: jax.Array) -> jax.Array:
    """√x, whose derivative at 0 is taken as 0. An infinite one would turn all others into NaN."""
    return jnp.sqrt(x)


@finite_sqrt.defjvp
def _finite_sqrt_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    root = finite_sqrt(primals[0])
    return root, tangents[0] * jnp.where(root > 0, 0.5 / jnp.where(root > 0, root, 1), 0)


def holding_first(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, whose gradient treats the first argument as a constant.

    Unlike with `stop_gradient`, that gradient can in turn be differentiated with respect to it.
    """
    return _with_derivative_of(function, function, arguments, held=1)


def with_reversible_loops(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`. If that is differentiated, `needs_fixed_loops` is true within it."""

    def reversible(*arguments: Any) -> T:
        token = _differentiating.set(True)
        try:
            return function(*arguments)
        finally:
            _differentiating.reset(token)

    return _with_derivative_of(function, reversible, arguments, held=0)


def needs_fixed_loops() -> bool:
    """Whether to avoid loops of a traced length, which `jax.grad` cannot pass through."""
    return _differentiating.get()


def _with_derivative_of(
    function: Callable[..., T], other: Callable[..., T], arguments: tuple[Any, ...], held: int
) -> T:
    """`function`, with the derivative of `other` in all but the first `held` leaves."""
    leaves, structure = jax.tree.flatten(arguments)

    @jax.custom_jvp
    def flat(*leaves: Any) -> T:
        return function(*jax.tree.unflatten(structure, leaves))

    def derivative(primals: Any, tangents: Any) -> Any:
        moving = [i for i in range(held, len(primals)) if type(tangents[i]) is not SymbolicZero]

        def of_moving(*values: Any) -> T:
            merged = dict(enumerate(primals)) | dict(zip(moving, values, strict=True))
            return other(*jax.tree.unflatten(structure, merged.values()))

        return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])

    flat.defjvp(derivative, symbolic_zeros=True)
    return flat(*leaves)
