"""Checks of the shapes that public functions are given. They cost nothing once compiled."""

from typing import Any

import jax.numpy as jnp

from openclaw_jax.core.errors import InputError


def check_shapes(
    function: str, *, rank: int | None = None, least_rank: int = 0, **arrays: Any
) -> None:
    """Refuse arrays that differ in shape, which would broadcast silently, or in their rank."""
    (first, shape), *others = ((name, jnp.shape(x)) for name, x in arrays.items())
    if len(shape) < least_rank or rank not in (None, len(shape)):
        wanted = f"at least {least_rank}" if rank is None else rank
        raise InputError(
            f"{function} needs {first} with a rank of {wanted}, got shape {shape}. "
            f"See help(openclaw_jax.learning.{function})."
        )
    for name, other in others:
        if other != shape:
            raise InputError(
                f"{function} needs {first} and {name} in one shape, got {shape} and {other}. "
                f"Reshape {name} to {shape}."
            )
