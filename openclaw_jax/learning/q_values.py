"""Choosing actions and forming targets from action values."""

import jax
import jax.numpy as jnp

from openclaw_jax.core.shapes import check_shapes
from openclaw_jax.learning.distributions import legal_or_all


def greedy_action(q: jax.Array, action_mask: jax.Array | None = None) -> jax.Array:
    """The legal action of highest value, from `[N, actions]`. If none is legal, the best of all.

    >>> greedy_action(jnp.array([[9.0, 1.0, 3.0]]), jnp.array([[False, True, True]])).tolist()
    [2]
    """
    check_shapes(
        "greedy_action", rank=2, q=q, action_mask=q if action_mask is None else action_mask
    )
    if action_mask is not None:
        q = jnp.where(legal_or_all(action_mask), q, -jnp.inf)
    return jax.lax.argmax(q, 1, jnp.int32)


def action_value(q: jax.Array, action: jax.Array) -> jax.Array:
    """Q(s, a) `[N]`, from the values `[N, actions]` and one action for each row.

    Further axes, such as one of quantiles, are kept.

    >>> action_value(jnp.array([[9.0, 1.0, 3.0]]), jnp.array([2])).tolist()
    [3.0]
    """
    check_shapes("action_value", least_rank=2, q=q)
    check_shapes("action_value", rows_of_q=q.reshape(len(q), -1)[:, 0], action=action)
    is_taken = action[:, None] == jnp.arange(q.shape[1])
    return jnp.where(jnp.expand_dims(is_taken, range(2, q.ndim)), q, 0).sum(1)


def td_target(reward: jax.Array, discount: jax.Array, next_value: jax.Array) -> jax.Array:
    """r + discount × V(s′) for `[N]` samples. The discount is γⁿ, or 0 after termination.

    >>> td_target(jnp.ones(2), jnp.array([0.5, 0.0]), jnp.full(2, 4.0)).tolist()
    [3.0, 1.0]
    """
    check_shapes("td_target", rank=1, reward=reward, discount=discount, next_value=next_value)
    return reward + discount * next_value
