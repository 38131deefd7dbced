"""The actor and the critic of an on-policy agent: the usual pair, or one of your own."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.pytree import Key
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import continuous_size, output_size
from openclaw_jax.learning.heads import Headed, init_params, memory_size, run_network
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.normalization import Encoder, Moments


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

        The actor gives logits or Gaussian means `[N, outputs]`, and the critic values `[N, 1]`,
        or `[N, size]` for another `value_head`. Either may instead give a `learning.Outputs`, whose
        `heads` reach the losses.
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

    def init_policy(self, actor_key: Key, critic_key: Key, spec: Spec) -> ActorCriticPolicy:
        """A policy with new weights."""
        agent, encoder, head = self.agent, self.encoder(spec), self.agent.make_value_head()
        spec, obs = encoder.spec, encoder.spec.zero_obs(1)
        actor_network, critic_network = self.networks(spec)
        inputs, outputs = encoder(obs, agent.actor_obs), output_size(spec.action_space)
        actor = {"network": init_params(actor_network, actor_key, inputs, outputs)}
        if size := continuous_size(spec.action_space):
            actor["log_std"] = jnp.log(jnp.full(size, agent.initial_std, jnp.float32))
        critic_inputs = encoder(obs)
        if agent.shared_torso:
            critic_inputs = run_network(actor_network, actor["network"], critic_inputs).features
        return ActorCriticPolicy(
            spec,
            encoder,
            actor,
            critic=init_params(critic_network, critic_key, critic_inputs, head.size),
            return_moments=Moments.create() if agent.normalize_reward else None,
            actor_network=actor_network,
            critic_network=critic_network,
            shared_torso=agent.shared_torso,
            squash=agent.squash,
            actor_keys=agent.actor_obs,
            memory_size=memory_size(actor_network),
            value_head=head,
        )

    def check(self, spec: Spec) -> None:
        """Raise `InputError` for spaces that do not fit, or settings that would have no effect."""
        agent = self.agent
        options = ("network", "recurrent", "shared_torso", "layer_norm", "actor_obs")
        asked = [name for name in options if getattr(agent, name)]
        asked += [x for x in ("critic_network", "critic_hidden") if getattr(agent, x) is not None]
        if asked := asked or [*agent.auxiliary_heads(spec), *agent.critic_heads(spec)]:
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
        outputs, heads = output_size(spec.action_space), agent.auxiliary_heads(spec)
        actor = agent.headed(agent.torso(), outputs, 0.01, heads)
        size, heads = agent.make_value_head().size, agent.critic_heads(spec)
        if not agent.shared_torso:
            return actor, agent.headed(agent.critic_torso(), size, 1.0, heads)
        torso = MLP(agent.critic_hidden or (), agent.activation, agent.layer_norm, parent=None)
        if agent.critic_network is not None:
            torso = agent.critic_torso()
        return actor, Headed(torso, size, 1.0, None, tuple(heads.items()), parent=None)

    def check(self, spec: Spec) -> None:
        spec.only(self.agent.actor_obs)
