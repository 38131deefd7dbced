"""Spaces and their elements, between Gymnasium's forms and ours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete


def ours(space: Any, *, action: bool = False) -> PyTree:
    """Our form of a Gymnasium space."""
    kinds = require("gymnasium", "gymnasium").spaces
    if isinstance(space, kinds.Box):
        if space.dtype.kind == "f":
            largest = np.finfo(np.float32).max
            low, high = (
                np.where(np.abs(x) > largest, np.copysign(np.inf, x), x)
                for x in (space.low, space.high)
            )
            return Box(low, high, space.shape)
        low, high = (np.clip(x.astype(float), -(2**31), 2**31 - 2) for x in (space.low, space.high))
        return Box(low, high, space.shape, space.dtype)
    if isinstance(space, kinds.Discrete):
        return Discrete(space.n, start=space.start)
    if isinstance(space, kinds.MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel(), start=space.start.ravel())
    if isinstance(space, kinds.MultiBinary):
        return MultiDiscrete([2] * int(np.prod(space.shape))) if action else Box(0, 1, space.shape)
    if isinstance(space, kinds.Dict) and not action:
        return {name: ours(inner) for name, inner in space.items()}
    if isinstance(space, kinds.Tuple) and not action:
        return tuple(map(ours, space))
    raise InputError(
        f"The {'action' if action else 'observation'} space {space} is not supported. Use Box, "
        "Discrete, MultiDiscrete or MultiBinary; for observations, also a Dict or Tuple of them."
    )


def theirs(space: PyTree) -> Any:
    """Gymnasium's form of our space."""
    kinds = require("gymnasium", "gymnasium").spaces
    if isinstance(space, Box):
        return kinds.Box(space.low.copy(), space.high.copy(), space.shape, space.dtype)
    if isinstance(space, Discrete):
        return kinds.Discrete(space.n, start=space.start)
    if isinstance(space, MultiDiscrete):
        return kinds.MultiDiscrete(space.nvec, start=space.start)
    if isinstance(space, Mapping):
        return kinds.Dict({name: theirs(inner) for name, inner in space.items()})
    return kinds.Tuple(map(theirs, space))


def stacked(space: PyTree, elements: Sequence[Any]) -> PyTree:
    """Gymnasium's elements as one batch of our space. It is a copy."""
    if isinstance(space, dict):
        return {name: stacked(inner, [x[name] for x in elements]) for name, inner in space.items()}
    if isinstance(space, tuple):
        return tuple(stacked(inner, [x[i] for x in elements]) for i, inner in enumerate(space))
    try:
        return np.array(elements, space.dtype).reshape(len(elements), *space.shape)
    except (TypeError, ValueError):
        shape = np.shape(elements[0])
        raise InputError(
            f"The environment gave an observation of shape {shape} for {space}."
        ) from None
