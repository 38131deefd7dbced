"""The settings of an agent that has a critic beside its actor."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
from jax.typing import ArrayLike

from openclaw_jax.agents.neural import NeuralAgent
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.optimizers import Optimizer


class ActorCriticAgent(NeuralAgent):
    """Gives the critic a network and an optimiser of its own, by default like the actor's."""

    critic_hidden: tuple[int, ...] | None = setting(
        None, "Widths of the critic's layers, if not hidden.", high=65_536
    )
    critic_network: Literal["nature"] | Callable[..., Any] | None = setting(
        None,
        "The critic's own torso, in the forms that network takes. A critic of actions is called "
        "with the observation and the action.",
        static=True,
    )
    critic_learning_rate: float | None = setting(None, "The critic's rate, if not learning_rate.")
    critic_max_grad_norm: float | None = setting(None, "The critic's own norm limit.", above=0)
    actor_obs: tuple[str, ...] = setting(
        (), "The only keys of a dict observation that the actor sees. The critic sees all."
    )

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        for name in ("network", "critic_network"):
            if getattr(self, name) is not None:
                unused["critic_hidden"] = Unused(f"when {name} takes the place of its layers", name)
        return unused

    def critic_heads(self, spec: Spec) -> dict[str, int]:
        """Override it to add linear heads to the critic: the size of each, by name.

        `critic_loss` finds their outputs in `prediction.heads`.
        """
        return {}

    def critic_torso(self) -> nn.Module:
        """`torso` with the critic's own settings."""
        own = {"hidden": self.critic_hidden, "network": self.critic_network}
        return with_attributes(self, {k: x for k, x in own.items() if x is not None}).torso()

    def make_critic_optimizer(self, factor: ArrayLike = 1.0) -> Optimizer:
        """`make_optimizer` with the critic's rate and norm limit."""
        optimizer = self.make_optimizer(factor, self.critic_learning_rate)
        return optimizer.replace(max_grad_norm=self.critic_max_grad_norm)
