"""Self-play: the environment plays the other seats with earlier policies of the learner."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, PyTree, select, take


class SelfPlay:
    """A pool of `pool_size` earlier policies. One is added every `pool_interval` iterations.

    An environment that inherits from it returns `self.replace(**self.next_rival(...))` from
    `between_iterations`. For each seat that `rival_action` plays, it keeps a memory in its state,
    starting from `rival_memory()`.
    """

    observation_space: PyTree
    pool_size: int
    pool_interval: int
    pool: ClassVar[Any] = None  # Policy [pool_size]
    rival: ClassVar[Any] = None  # the Policy that plays in this iteration

    def next_rival(self, key: Key, iteration: jax.Array, policy: Policy) -> dict[str, Policy]:
        """The new `pool`, where the newest policy replaces the oldest, and a `rival` from it."""
        if policy.spec.observation_space != self.observation_space:
            raise InputError(
                "In self-play, the rival sees the game's own observations, so no wrapper may "
                "change them. Remove that wrapper, or try opponents=('random',)."
            )
        # Count from iteration 1, so that with `start_from` the first rival has the adopted weights.
        joined, since = jnp.divmod(jnp.maximum(iteration - 1, 0), self.pool_interval)
        pool = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.pool_size, *x.shape)), policy)
        if self.pool is not None:
            slot = (np.arange(self.pool_size) == joined % self.pool_size) & (since == 0)
            pool = select(slot, pool, self.pool)
        drawn = draws.below(draws.uniform(key, ()), jnp.minimum(joined + 1, self.pool_size))
        return {"pool": pool, "rival": take(pool, drawn)}

    def rival_memory(self) -> Memory:
        """The rival's memory at the start of a game."""
        return () if self.rival is None else memory_for(self.rival, 1)

    def rival_action(
        self, key: Key, memory: Memory, obs: Obs, action_mask: jax.Array
    ) -> tuple[Action, Memory]:
        """The action that the rival draws in one seat, and that seat's next memory."""
        action, memory = self.rival.step_batch(memory, obs[None], action_mask[None], key)
        return action[0], memory
