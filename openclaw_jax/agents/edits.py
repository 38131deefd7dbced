"""Following the edits that an overridden `update` makes to a rollout.

`act` keeps what it has computed in the rollout's extras, which an edit may leave out of date.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import Box, Space
from openclaw_jax.learning.distributions import BoundedGaussian

_collected: contextvars.ContextVar[Any] = contextvars.ContextVar("collected", default=None)


@contextlib.contextmanager
def learning_from(state: PyTree, rollout: Transition) -> Iterator[None]:
    """A block in which an agent with this state updates from the rollout that it collected."""
    token = _collected.set(vars(rollout) | {"policy": getattr(state, "policy", None)})
    try:
        yield
    finally:
        _collected.reset(token)


def is_unedited(**parts: Any) -> bool:
    """Whether these fields of a rollout, or the `policy`, are surely the ones that were collected.

    This is known while tracing, so an update without edits pays nothing for them.
    """
    if (collected := _collected.get()) is None:
        return False
    now, before = jax.tree.leaves(parts), jax.tree.leaves({k: collected[k] for k in parts})
    return len(now) == len(before) and all(x is y for x, y in zip(now, before, strict=True))


def checked_action(space: PyTree, rollout: Transition) -> Action:
    """A rollout's actions as arrays, if they have the shapes of the space."""

    def check(part: Space, action: Any) -> jax.Array:
        if jnp.shape(action) != (wanted := (*rollout.reward.shape, *part.shape)):
            raise InputError(
                f"rollout.action has the shape {jnp.shape(action)}, where {wanted} is needed. "
                "Give actions as the environment takes them."
            )
        return jnp.asarray(action)

    return jax.tree.map(check, space, rollout.action)


def merged(space: Space, action: jax.Array, sent: jax.Array, kept: jax.Array, new: Any) -> Any:
    """In each step `[T, B]`, `kept` if `action` is still the one that was `sent`, and else `new`.

    `kept` can say more than the action does, as a draw does before it is clipped or rounded.
    """
    same = action == sent
    if isinstance(space, Box) and jnp.issubdtype(sent.dtype, jnp.floating):
        reach = np.where(np.isfinite(space.high - space.low), space.high - space.low, 0)
        same = jnp.abs(action - sent) <= 1e-6 * reach  # `sent` may be rounded in another way here
    same = same.reshape(*kept.shape[:2], -1).all(-1)
    same = same.reshape(same.shape + (1,) * (kept.ndim - 2))
    return jnp.where(same, kept, new.reshape(kept.shape).astype(kept.dtype))


def as_drawn(space: PyTree, rollout: Transition, drawn: Action, squash: bool) -> Action:
    """A rollout's actions in the form of those that were `drawn`: flat, and counted from 0.

    With `squash`, a Box's are taken from before tanh.
    """

    def convert(part: Any, action: jax.Array, kept: jax.Array) -> jax.Array:
        if isinstance(part, Box) and squash:
            pi = BoundedGaussian(kept, kept, part)
            return merged(part, action, pi.to_env(kept), kept, pi.from_env(action))
        if isinstance(part, Box):
            return merged(part, action, part.nearest(kept.reshape(action.shape)), kept, action)
        return part.to_index(action).astype(kept.dtype)

    return jax.tree.map(convert, space, checked_action(space, rollout), drawn)
