"""A trained policy, apart from the agent that made it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import PyTree, Record
from openclaw_jax.core.spaces import Spec


class Policy(Record):
    """A pytree that maps observations to actions.

    `act`, `sample` and `value` take raw observations, one or a batch with any leading axes, and
    work under `jit` and `vmap`. A subclass adds its parameters as fields, and implements the
    `*_batch` methods for exactly one leading axis.
    """

    spec: Spec

    def act(self, obs: PyTree, action_mask: Any = None) -> jax.Array:
        """The greedy legal action."""
        return self._call("act_batch", (), obs, action_mask)

    def sample(
        self, key: jax.Array, obs: PyTree, action_mask: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """A drawn action, ready for the environment, and the log probability of the draw.

        A continuous action is clipped to its bounds; its log density is that before clipping.
        """
        return self._call("sample_batch", (key,), obs, action_mask)

    def value(self, obs: PyTree, action_mask: Any = None) -> jax.Array:
        """The critic's estimate of the discounted return, in the environment's reward units."""
        return self._call("value_batch", (), obs, action_mask)

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        """`act` for observations `[B, ...]`."""
        raise NotImplementedError

    def sample_batch(
        self, key: jax.Array, obs: PyTree, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        """`sample` for observations `[B, ...]`. By default, the greedy action with certainty."""
        action = self.act_batch(obs, action_mask)
        return action, jnp.zeros(len(action), jnp.float32)

    def value_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        """`value` for observations `[B, ...]`."""
        raise NotImplementedError(f"{type(self).__name__} has no critic.")

    def _call(self, method: str, keys: tuple[jax.Array, ...], obs: PyTree, mask: Any) -> Any:
        if any(isinstance(x, jax.Array) for x in jax.tree.leaves(obs)):  # perhaps traced
            obs, batch = self.spec.conform_obs(obs)
        else:
            obs, _, batch = self.spec.on_host(obs, None)
        mask = None if mask is None else self.spec.conform_mask(mask, batch)
        return _over_batch(self, method, batch, keys, obs, mask)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _over_batch(
    policy: Policy,
    method: str,
    batch: tuple[int, ...],
    keys: tuple[jax.Array, ...],
    obs: PyTree,
    mask: jax.Array | None,
) -> Any:
    flat = jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), (obs, mask))
    result = getattr(policy, method)(*keys, *flat)
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), result)
