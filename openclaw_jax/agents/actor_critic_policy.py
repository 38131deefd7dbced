"""The policy of the on-policy agents."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import NeuralPolicy
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, Params, PyTree, leading_size
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.learning.distributions import Distribution, distribution_over, standard_noise
from openclaw_jax.learning.heads import Outputs, run_network
from openclaw_jax.learning.normalization import Moments
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.stateful import statistics_of, with_statistics


class Values(Record):
    """What a critic of states gives. `advantages_from` gets it with leading axes `[T, B]`.

    Attributes:
        value: V(obs).
        estimate: What the agent's `value_head` made that from.
        heads: The outputs of `critic_heads` by name, each with a last axis of its size.
    """

    value: jax.Array
    estimate: PyTree
    heads: dict[str, jax.Array]

    @classmethod
    def of(cls, outputs: Outputs) -> "Values":
        """From the result of `run_critic`."""
        estimate = jax.tree.map(lambda x: x[:, 0], outputs.estimate)
        return cls(outputs.main[:, 0], estimate, outputs.heads)


class ActorCriticPolicy(NeuralPolicy):
    """A softmax or Gaussian actor, and a critic of the state's value.

    With a shared torso, the torso is among the actor's parameters, and the critic is one head.
    """

    actor: Params  # {"network": ...}, and with continuous actions "log_std"
    critic: Params
    return_moments: Moments | None  # present if rewards are normalised
    actor_network: nn.Module = static_field()
    critic_network: nn.Module = static_field()
    shared_torso: bool = static_field()
    squash: bool = static_field(default=False)

    def run_actor(
        self,
        obs: Obs,
        action_mask: jax.Array | None,
        sequences: Sequences | None = None,
        key: Key | None = None,
    ) -> tuple[Distribution, Outputs]:
        """π(· | obs) for observations `[N, ...]`, and all that the actor's network gives."""
        inputs = self.encoder(obs, self.actor_keys)
        outputs = run_network(self.actor_network, self.actor["network"], inputs, sequences, key)
        space, log_std = self.spec.action_space, self.actor.get("log_std")
        return distribution_over(space, outputs.main, log_std, action_mask, self.squash), outputs

    def run_actor_to_learn(
        self,
        acted: Params,
        obs: Obs,
        action_mask: jax.Array | None,
        sequences: Sequences | None,
        key: Key,
    ) -> tuple[Distribution, Outputs]:
        """`run_actor` in a gradient step, given the actor's parameters when it `acted`.

        An actor with statistics runs as it did then. A minibatch's own statistics would change π,
        and the losses would take that for the effect of learning. They only go into the outputs.
        """
        pi, outputs = self.run_actor(obs, action_mask, sequences, key)
        if outputs.statistics is None:
            return pi, outputs
        acting = self.replace(actor=with_statistics(self.actor, statistics_of(acted)))
        pi, unmoved = acting.run_actor(obs, action_mask, sequences)
        return pi, unmoved.replace(statistics=outputs.statistics)

    def run_critic(
        self, obs: Obs, sequences: Sequences | None = None, key: Key | None = None
    ) -> Outputs:
        """V(obs) as the main output `[N, 1]`, in units of `reward_scale`."""
        if self.shared_torso:
            return self.run_value_head(self.run_actor(obs, None, sequences, key)[1], key)
        outputs = run_network(self.critic_network, self.critic, self.encoder(obs), sequences, key)
        return self.value_head.read(outputs)

    def run_value_head(self, actor_outputs: Outputs, key: Key | None = None) -> Outputs:
        """`run_critic` with a shared torso, from the features that the actor has computed."""
        own = run_network(self.critic_network, self.critic, actor_outputs.features, key=key)
        heads = actor_outputs.heads | own.heads
        return self.value_head.read(own).replace(heads=heads, memory=actor_outputs.memory)

    @property
    def reward_scale(self) -> jax.Array | float:
        """What rewards are divided by for learning."""
        if self.return_moments is None:
            return 1.0
        # Returns that have hardly varied (a constant reward in one-step episodes) must not blow up.
        return jnp.maximum(self.return_moments.std, 0.1 * jnp.abs(self.return_moments.mean))

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        sequences = Sequences.of_one_step(memory) if self.memory_size else None
        pi, outputs = self.run_actor(obs, action_mask, sequences)
        memory = outputs.memory if self.memory_size else ()
        if key is None:
            return pi.to_env(pi.mode()), jnp.zeros(leading_size(obs), jnp.float32), memory
        action = pi.from_noise(standard_noise(key, self.spec.action_space, (leading_size(obs),)))
        return pi.to_env(action), pi.log_prob(action), memory

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        return self.run_critic(obs).main[:, 0] * self.reward_scale
