"""The policy of DQN and PQN, and how both explore."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.exploration import ExploringAgent
from openclaw_jax.agents.neural import NeuralPolicy, certain
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, Params
from openclaw_jax.core.record import static_field
from openclaw_jax.core.settings import is_concrete, setting
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.heads import Outputs, init_params, memory_size, run_network
from openclaw_jax.learning.q_values import action_value, greedy_action
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.schedules import ramp


class QPolicy(NeuralPolicy):
    """Takes the legal action of highest value."""

    params: Params
    network: nn.Module = static_field()
    dueling: bool = static_field()

    def run(self, obs: Obs, sequences: Sequences | None = None, key: Key | None = None) -> Outputs:
        """Q(obs, ·) as the main output `[N, actions]`. If dueling, that is V + A − mean A."""
        outputs = run_network(self.network, self.params, self.encoder(obs), sequences, key)
        if self.dueling:
            rows = outputs.main.reshape(len(outputs.main), -1, self.value_head.size)
            value, advantages = rows[:, :1], rows[:, 1:]
            outputs = outputs.replace(main=value + advantages - advantages.mean(1, keepdims=True))
        return self.value_head.read(outputs)

    def best_value(
        self, obs: Obs, action_mask: jax.Array | None, sequences: Sequences | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The highest legal Q, and the memory after each step."""
        outputs = self.run(obs, sequences)
        return action_value(outputs.main, greedy_action(outputs.main, action_mask)), outputs.memory

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        outputs = self.run(obs, Sequences.of_one_step(memory) if self.memory_size else None)
        action = self.spec.action_space.from_index(greedy_action(outputs.main, action_mask))
        return action, certain(action), outputs.memory if self.memory_size else ()

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        return self.best_value(obs, action_mask, None)[0]


class EpsilonGreedyAgent(ExploringAgent):
    """Learns a Q for each Discrete action, and explores by sometimes taking a random legal one."""

    dueling: bool = setting(False, "Learn Q as a state value plus advantages.")
    huber_delta: float | None = setting(
        None, "Error beyond which the loss is linear, not squared.", above=0
    )
    epsilon_start: float = setting(1.0, "Chance of a random legal action at first.", high=1)
    epsilon_end: float = setting(0.05, "That chance once it has fallen.", high=1)
    epsilon_fraction: float = setting(
        0.2, "Share of the budget over which it falls linearly.", high=1
    )

    def check(self, spec: Spec) -> None:
        if not isinstance(spec.action_space, Discrete):
            raise InputError(
                f"{type(self).__name__} needs Discrete actions, and cannot act in "
                f"{spec.action_space}. Try PPO."
            )

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if is_concrete(self.epsilon_fraction) and self.epsilon_fraction == 0:
            unused["epsilon_start"] = Unused("with epsilon_fraction=0", "epsilon_fraction", True)
        if not self.make_value_head().regresses:
            unused["huber_delta"] = Unused("when the value_head has a loss of its own")
        return unused

    def output_count(self, spec: Spec) -> int:
        """The size of the network's main head."""
        return (spec.mask_size + self.dueling) * self.make_value_head().size

    def init_policy(self, key: Key, spec: Spec, network: nn.Module) -> QPolicy:
        """A policy with new weights."""
        encoder = self.make_encoder(spec)
        params = init_params(network, key, encoder(spec.zero_obs(1)))
        return QPolicy(
            spec,
            encoder,
            params,
            network,
            self.dueling,
            memory_size=memory_size(network),
            value_head=self.make_value_head(),
        )

    def epsilon(self, clock: Clock) -> jax.Array:
        """The chance of a random action: 1 during any warm-up, then by its schedule."""
        scheduled = ramp(
            self.epsilon_start, self.epsilon_end, self.epsilon_fraction, clock.progress
        )
        return jnp.where(clock.iteration < self.idle_iterations, 1, scheduled)

    def draw(self, key: Key, spec: Spec) -> jax.Array:
        """For each environment, a random score per action and a number to compare with ε."""
        return draws.uniform(key, (self.num_envs, spec.mask_size + 1))

    def explore(
        self, q: jax.Array, action_mask: jax.Array | None, noise: jax.Array, epsilon: jax.Array
    ) -> jax.Array:
        """The index of an ε-greedy legal action, given the values `[B, actions]`."""
        scores = jnp.where(noise[:, -1:] < epsilon, noise[:, :-1], q)
        return greedy_action(scores, action_mask)
