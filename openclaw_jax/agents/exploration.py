"""Exploring more in some environments than in others."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import NeuralAgent
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec


class ExploringAgent(NeuralAgent):
    """An agent that can learn from other behaviour than its policy's."""

    least_exploration: float | None = setting(
        None,
        "The share of the noise, or of ε, that the last environment gets. The first gets all, and "
        "the others lie between in equal ratios.",
        above=0,
        high=1,
    )

    def exploration_shares(self) -> jax.Array | float:
        """What each environment's noise or ε is multiplied by: `[num_envs]`, or one number."""
        if self.least_exploration is None:
            return 1.0
        return self.least_exploration ** jnp.linspace(0, 1, self.num_envs)

    def shares_by_row(self) -> jax.Array:
        """`exploration_shares` as a column, which multiplies arrays `[num_envs, size]`."""
        shares = jnp.reshape(jnp.asarray(self.exploration_shares()), (-1, 1))
        if len(shares) not in (1, self.num_envs):
            raise InputError(
                f"exploration_shares gives {len(shares)} numbers for {self.num_envs} environments. "
                "Try jnp.linspace(0.1, 1, self.num_envs)."
            )
        return shares

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        alone = {"least_exploration": Unused("with num_envs=1", "num_envs")}
        return super().unused_settings(spec) | (alone if self.num_envs == 1 else {})
