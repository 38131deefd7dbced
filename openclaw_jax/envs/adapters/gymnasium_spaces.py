"""Spaces and their elements, between Gymnasium's forms and ours."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete


def ours(space: Any, *, action: bool = False) -> PyTree:
    """Our form of a Gymnasium space. With `action`, each of its elements is valid in `space`."""
    kinds = require("gymnasium", "gymnasium").spaces
    if isinstance(space, kinds.Box):
        return _box(space, action)
    if isinstance(space, kinds.Discrete):
        return Discrete(space.n, start=space.start, dtype=space.dtype)
    if isinstance(space, kinds.MultiDiscrete):
        if not space.shape:
            return Discrete(space.nvec.item(), start=space.start.item(), dtype=space.dtype)
        return MultiDiscrete(space.nvec, start=space.start, dtype=space.dtype)
    if isinstance(space, kinds.MultiBinary) and action:
        return MultiDiscrete(np.full(space.shape, 2), dtype=space.dtype)
    if isinstance(space, kinds.MultiBinary):
        return Box(0, 1, space.shape)
    if isinstance(space, kinds.Dict):
        return {name: ours(inner, action=action) for name, inner in space.items()}
    if isinstance(space, kinds.Tuple):
        return tuple(ours(inner, action=action) for inner in space)
    raise InputError(
        f"The {'action' if action else 'observation'} space {space} is not supported. Use Box, "
        "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def _box(space: Any, action: bool) -> Box:
    """JAX computes in 32 bits, so wider bounds and dtypes are narrowed."""
    low, high = space.low.astype(float), space.high.astype(float)
    if space.dtype.kind != "f" and (action or max(-low.min(), high.max()) < 2**31):
        limits = -(2**31), 2**31 - 2
        return Box(np.clip(low, *limits), np.clip(high, *limits), space.shape, space.dtype)
    dtype = np.float16 if action and space.dtype == np.float16 else np.float32
    with np.errstate(over="ignore"):
        near_low, near_high = low.astype(dtype), high.astype(dtype)
    if action:  # rounding must not widen the bounds; one that overflowed stays infinite
        inner_low = np.where(
            (near_low < low) & np.isfinite(near_low), np.nextafter(near_low, np.inf), near_low
        )
        inner_high = np.where(
            (near_high > high) & np.isfinite(near_high), np.nextafter(near_high, -np.inf), near_high
        )
        near_low, near_high = np.minimum(inner_low, inner_high), inner_high
    return Box(near_low, near_high, space.shape, dtype)


def theirs(space: PyTree) -> Any:
    """Gymnasium's form of our space."""
    kinds = require("gymnasium", "gymnasium").spaces
    if isinstance(space, Box):
        return kinds.Box(space.low.copy(), space.high.copy(), space.shape, space.dtype)
    if isinstance(space, Discrete):
        return kinds.Discrete(space.n, start=space.start)
    if isinstance(space, MultiDiscrete):
        return kinds.MultiDiscrete(
            np.reshape(space.nvec, space.shape), start=np.reshape(space.start, space.shape)
        )
    if isinstance(space, Mapping):
        return kinds.Dict({name: theirs(inner) for name, inner in space.items()})
    return kinds.Tuple(map(theirs, space))


def stacked(space: PyTree, elements: Sequence[Any]) -> PyTree:
    """Gymnasium's elements as one batch of our space. It is a copy."""
    if isinstance(space, dict):
        return {name: stacked(inner, [x[name] for x in elements]) for name, inner in space.items()}
    if isinstance(space, tuple):
        return tuple(stacked(inner, [x[i] for x in elements]) for i, inner in enumerate(space))
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return np.array(elements, space.dtype).reshape(len(elements), *space.shape)
    batch = np.empty((len(elements), *space.shape), space.dtype)
    for i, element in enumerate(elements):
        try:
            batch[i] = np.reshape(element, space.shape)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"The environment gave the observation {np.array(element, object)!s:.80} of shape "
                f"{np.array(element, object).shape} for {space}."
            ) from None
    return batch


def in_their_form(space: Any, batch: PyTree, index: int | slice = slice(None)) -> Any:
    """Our actions, or the one at `index`, in the shape and dtype of one of Gymnasium's spaces."""
    if isinstance(batch, dict):
        return {name: in_their_form(inner, batch[name], index) for name, inner in space.items()}
    if isinstance(batch, tuple):
        return tuple(in_their_form(*pair, index) for pair in zip(space, batch, strict=True))
    actions = batch.astype(space.dtype).reshape(len(batch), *space.shape)
    # A Discrete action is a scalar, which can be the key of a dict. All others are arrays.
    return actions[index] if hasattr(space, "n") else actions[index, ...]
