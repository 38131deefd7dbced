"""Arithmetic in 16 bits, with parameters that stay in 32."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import PyTree

Precision = Literal["float32", "bfloat16"]


def call_with_precision(
    call: Callable[[Any, PyTree], PyTree], module: nn.Module, inputs: PyTree, precision: Precision
) -> PyTree:
    """`call(module, inputs)` with the bound module's parameters and inputs rounded to `precision`.

    Flax's layers compute in the type of what they are given. The results are float32 again, and
    so are the gradients.
    """
    if precision == "float32" or module.is_initializing():
        return call(module, inputs)
    rounded = nn.map_variables(call, "params", lambda params: _cast(params, precision))
    return _cast(rounded(module, _cast(inputs, precision)), "float32")


def _cast(tree: PyTree, dtype: str) -> PyTree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )
