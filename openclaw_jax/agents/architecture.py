"""The actor and the critic of an on-policy agent: the usual pair, or one of your own."""

from typing import Any

import flax.linen as nn
import jax

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import output_size
from openclaw_jax.learning.heads import Headed
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.normalization import Encoder


class Architecture:
    """Your own actor and critic for PPO, A2C or TRPO, when a torso with dense heads is not enough.

    Subclass it, override `networks`, and pass the class as `PPO(architecture=...)`.

    Attributes:
        agent: The agent that uses it, for settings such as `hidden`.
    """

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    def networks(self, spec: Spec) -> tuple[nn.Module, nn.Module]:
        """The actor and the critic, as Flax modules over a batch of `N` encoded observations.

        The actor gives logits or Gaussian means `[N, outputs]`, and the critic values `[N, 1]`.
        Either may instead give a `learning.Outputs`, whose `heads` reach the losses.
        """
        raise MissingMethodError(self, "networks", "Architecture")

    def encoder(self, spec: Spec) -> Encoder:
        """What turns observations into the networks' inputs.

        If `training_env` changes the observations, the encoder must accept both the original and
        the changed ones, and its `spec` must describe those that the trained policy will get.
        """
        return self.agent.make_encoder(spec)

    def training_env(self, env: Any) -> Any:
        """The environment as training sees it. Wrap it to show the critic more than the actor."""
        return env

    def critic_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The agent's loss for the critic. Override it to train further heads of the critic."""
        return self.agent.critic_loss(prediction, batch)

    def check(self, spec: Spec) -> None:
        """Raise `InputError` for spaces that do not fit, or settings that would have no effect."""
        agent = self.agent
        options = ("network", "recurrent", "shared_torso", "layer_norm", "actor_obs")
        asked = [name for name in options if getattr(agent, name)]
        if asked := asked or list(agent.auxiliary_heads(spec)):
            name = getattr(agent.architecture, "__name__", repr(agent.architecture))
            raise InputError(
                f"architecture={name} has networks of its own, and does not take {asked[0]}. "
                "Try architecture='dense'."
            )


class Dense(Architecture):
    """Linear heads on the agent's torso, with its memory and auxiliary heads."""

    def networks(self, spec: Spec) -> tuple[nn.Module, nn.Module]:
        agent = self.agent
        # A small last layer makes the first policy nearly uniform (Andrychowicz et al. 2021).
        actor = agent.headed(output_size(spec.action_space), 0.01, agent.auxiliary_heads(spec))
        if agent.shared_torso:
            return actor, Headed(MLP((), parent=None), 1, 1.0, parent=None)
        return actor, agent.headed(1, 1.0)

    def check(self, spec: Spec) -> None:
        spec.only(self.agent.actor_obs)
