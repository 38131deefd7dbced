"""The default learner's features: of a task's context, and of the options that were chosen."""

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from openclaw_jax.alignment.terms import (
    MOOD,
    STATE_SIZE,
    TASK,
    TECH,
    TECHNOLOGIES,
    TIME,
    Array,
    namespace,
)

# The constant, task type, built-in technologies, mood and time of day. Other technologies follow.
_GROUP_SIZES = (1, 4, 8, 3, 2)
_CONTEXT_SHARES = np.array([0.0, 0.38, 0.32, 0.27, 0.03])
CONTEXT_SIZE = sum(_GROUP_SIZES)
FIRST_TECHNOLOGY = sum(_GROUP_SIZES[:2])


def context_features(state: Array) -> Array:
    """`[..., 18 + n]` from states `[..., 17 + n]`, which end in flags for n other technologies.

    Recent performance is left out, since it says nothing about taste.
    """
    xp, angle = namespace(state), 2 * np.pi * state[..., TIME, None]
    stack, others = state[..., TECH], state[..., STATE_SIZE:]
    size = xp.sqrt(xp.maximum(stack.sum(-1, keepdims=True) + others.sum(-1, keepdims=True), 1))
    parts = [xp.ones_like(angle), state[..., TASK], stack / size, state[..., MOOD]]
    return xp.concatenate([*parts, xp.sin(angle), xp.cos(angle), others / size], axis=-1)


def context_prior(share: float) -> np.ndarray:
    """`[18]`: prior variances that sum to 1 in any context. `share` of it depends on context."""
    return np.repeat([1 - share, *(share * _CONTEXT_SHARES[1:])], _GROUP_SIZES)


def technology_codes(technologies: Sequence[str]) -> list[int]:
    """A number for each technology that is not built in, by which a model remembers it.

    It has 24 bits, which a float32 holds exactly.
    """
    return [zlib.crc32(name.encode()) >> 8 for name in technologies if name not in TECHNOLOGIES]


def widened_state(state: Array, technologies: Sequence[str], codes: Sequence[int]) -> np.ndarray:
    """The state `[17]`, followed by a flag for each technology in `codes`.

    Unlike in the plain state, the flag for python is set only if the task uses python.
    """
    used = technology_codes(technologies)
    widened = np.concatenate([state, [code in used for code in codes]], dtype=np.float32)
    if technologies:
        widened[TECH] = [name in technologies for name in TECHNOLOGIES]
    return widened


@functools.cache
def contrasts(sizes: tuple[int, ...]) -> np.ndarray:
    """`[options, options − heads]`: orthonormal columns that sum to 0 in each head (Helmert's)."""
    columns, start = [], 0
    for size in sizes:
        for k in range(1, size):
            column = np.zeros(sum(sizes), np.float32)
            column[start : start + k], column[start + k] = 1, -k
            columns.append(column / np.linalg.norm(column))
        start += size
    return np.stack(columns, axis=1)
