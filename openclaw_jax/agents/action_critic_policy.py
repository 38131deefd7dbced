"""The policy of TD3, SAC and FlashSAC: an actor, and critics of its actions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import NeuralPolicy
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Key, Obs, Params, leading_size
from openclaw_jax.core.record import static_field
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.learning.heads import Outputs, WithAction, run_network
from openclaw_jax.learning.stateful import statistics_of

Pairs = tuple[Obs, jax.Array | None]  # observations, and unless they are Discrete, actions


class ActionCriticPolicy(NeuralPolicy):
    """An actor and any number of critics. For Discrete actions, a critic values every action."""

    actor: Params
    critics: tuple[Params, ...]
    actor_network: nn.Module = static_field()
    critic_network: nn.Module = static_field()

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one choice, and not numbers in [−1, 1]."""
        return isinstance(self.spec.action_space, Discrete)

    def run_actor(self, obs: Obs, key: Key | None = None) -> Outputs:
        """All that the actor's network gives for observations `[N, ...]`."""
        inputs = self.encoder(obs, self.actor_keys)
        return run_network(self.actor_network, self.actor, inputs, key=key)

    def run_critic(
        self, critic: Params, obs: Obs, action: jax.Array | None, key: Key | None = None
    ) -> Outputs:
        """One critic's Q(obs, action) `[N, 1]`; for Discrete actions, Q(obs, ·) `[N, actions]`."""
        inputs = self.encoder(obs)
        if action is not None and not self.is_discrete:
            inputs = WithAction(inputs, action)
        return self.value_head.read(run_network(self.critic_network, critic, inputs, key=key))

    def run_critic_jointly(
        self, critic: Params, now: Pairs, later: Pairs, key: Key
    ) -> tuple[Outputs, Outputs]:
        """`run_critic` for two sets of samples, as a gradient step and its targets need it.

        A critic with statistics gets both as one batch. They differ, since the policy has changed
        since it acted, and each would otherwise be normalised on a scale of its own (Bhatt et al.
        2024).
        """
        if statistics_of(critic) is None:
            return self.run_critic(critic, *now, key), self.run_critic(critic, *later, key)
        count, now = leading_size(now), (now[0], None if self.is_discrete else now[1])
        obs, action = jax.tree.map(lambda *x: jnp.concatenate(x), now, later)
        both = self.run_critic(critic, obs, action, key)
        rows = both.replace(statistics=None)
        first = jax.tree.map(lambda x: x[:count], rows).replace(statistics=both.statistics)
        return first, jax.tree.map(lambda x: x[count:], rows)

    def q_values(self, obs: Obs, action: jax.Array | None) -> jax.Array:
        """Every critic's Q `[critics, N, 1]`; for Discrete actions, `[critics, N, actions]`."""
        return jnp.stack([self.run_critic(critic, obs, action).main for critic in self.critics])

    def check_unmasked(self, action_mask: jax.Array | None) -> None:
        """Refuse a mask that actions in [−1, 1] could not respect."""
        if action_mask is not None and not self.is_discrete:
            raise InputError("This policy cannot respect an action mask. Train PPO instead.")
