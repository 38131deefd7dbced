"""A controller that tries limits and rates at random, so that a refit can see what they do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.traffic.model.corridor import Corridor

_MINUTES = 12  # for which a choice is kept: long enough for the flow to settle
_LEFT_ALONE = 0.4  # how often the signs stay blank, and how often the meters stay green


class Trial(Policy):
    """Every few minutes, it requests a low limit of all signs, and a rate of each meter."""

    road: Corridor

    def initial_memory(self) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), jnp.zeros(len(self.road.action_space.nvec), jnp.int32)

    def step_batch(
        self, memory: Any, obs: jax.Array, action_mask: jax.Array | None, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        minute, last = memory
        action = jnp.where(minute[:, None] % _MINUTES == 0, jax.vmap(self._drawn)(obs), last)
        return action, (minute + 1, action)

    def _drawn(self, obs: jax.Array) -> jax.Array:
        # A comparison gives a controller no key, and the readings' last bits differ each time.
        words = jax.lax.bitcast_convert_type(jnp.stack([obs.sum(), (obs**2).sum()]), jnp.uint32)
        sizes, signs = np.array(self.road.action_space.nvec), len(self.road.layout.signs)
        is_sign = np.arange(len(sizes)) < signs
        own = np.where(is_sign, 0, np.arange(len(sizes)))
        alone, level = draws.uniform(draws.as_keys(words), (2, len(sizes)))[:, own]
        levels = draws.below(level, np.where(is_sign, (sizes + 1) // 2, sizes - 1))
        return jnp.where(alone < _LEFT_ALONE, sizes - 1, levels).astype(jnp.int32)


def trial(env: Corridor) -> Trial:
    """The controller that tries limits and rates at random. It is for simulators, not for roads."""
    return Trial(Spec(env.observation_space, env.action_space), env.unlabelled())
