"""TD3 with behaviour cloning."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.replay_records import ReplayBatch
from openclaw_jax.agents.td3 import TD3
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.settings import setting


class TD3BC(TD3):
    """TD3+BC (Fujimoto and Gu 2021): TD3 for `train_offline`, whose actor stays near the data.

    With actions scaled to [−1, 1], the actor minimises

        mean (π(s) − a)² − α mean Q(s, π(s)) / mean |Q(s, π(s))|,

    where no gradient passes through the divisor. `train` lets it go on learning by playing.

    >>> TD3BC().q_weight
    2.5
    """

    normalize_obs: bool = True
    q_weight: float = setting(2.5, "α: the weight of Q against cloning; 0 clones alone.")

    def actor_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises, and metrics whose means are logged."""
        q = prediction.value
        scale = jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-8
        cloning = ((jnp.tanh(prediction.outputs) - batch.action) ** 2).mean()
        saturation = self.saturation_penalty * (prediction.outputs**2).mean()
        loss = cloning + saturation - self.q_weight * q.mean() / scale
        return loss, {"actor_loss": loss, "cloning_loss": cloning}
