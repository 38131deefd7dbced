"""Logged transitions, from which offline learning draws its batches."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core import draws
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import take
from openclaw_jax.core.record import Record
from openclaw_jax.learning.returns import n_step_return


class Logged(Record):
    """`N` transitions in the order of time."""

    transitions: Transition
    is_last: jax.Array  # [N] bool: the following row does not continue this one's episode

    def draw(
        self, key: jax.Array, count: int, *, gamma: ArrayLike = 1.0, n_step: int = 1
    ) -> tuple[Transition, jax.Array]:
        """Random transitions `[count]` over up to `n_step` steps, and their bootstraps' discounts.

        The discount is γ to a transition's length, or 0 if it terminated.
        """
        size = len(self.is_last)
        rows = jax.lax.rem(draws.bits(key, (count,)), jnp.uint32(size)).astype(jnp.int32)
        drawn, discount = take(self.transitions, rows), jnp.asarray(gamma)
        if n_step > 1:
            window = jnp.minimum(rows + jnp.arange(n_step)[:, None], size - 1)
            rewards, is_last = take((self.transitions.reward, self.is_last), window)
            reward, length = n_step_return(rewards, is_last, jnp.ones_like(is_last), gamma=gamma)
            start = {name: getattr(drawn, name) for name in ("obs", "action_mask", "action")}
            drawn = take(self.transitions, rows + length - 1).replace(**start, reward=reward)
            discount **= length
        return drawn, jnp.where(drawn.terminated, 0, discount)
