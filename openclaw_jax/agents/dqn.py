"""Deep Q-learning."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from openclaw_jax.agents.off_policy import Batch, OffPolicyAgent, OffPolicyState
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree, Record, static_field
from openclaw_jax.core.records import Clock, Diagnostics, Transition, View
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Discrete, Spec
from openclaw_jax.learning.distributions import legal_or_all, output_size
from openclaw_jax.learning.networks import Encoder, Headed, init_params
from openclaw_jax.learning.optimizers import AdamState, adam_init, adam_step
from openclaw_jax.learning.schedules import ramp


def best_legal(scores: jax.Array, action_mask: jax.Array | None) -> jax.Array:
    """The legal action of highest score `[B, actions]`; where none is legal, the best of all."""
    if action_mask is not None:
        scores = jnp.where(legal_or_all(action_mask), scores, -jnp.inf)
    return jax.lax.argmax(scores, 1, jnp.int32)


def _pick(q: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.where(action[:, None] == jnp.arange(q.shape[1]), q, 0).sum(1)


class QPolicy(Policy):
    """Takes the legal action of highest value."""

    encoder: Encoder
    params: PyTree
    network: nn.Module = static_field()
    dueling: bool = static_field()

    def q_values(self, params: PyTree, inputs: PyTree) -> jax.Array:
        """Q(inputs, ·) `[B, actions]`. If dueling, that is V + A − mean A."""
        outputs: Any = self.network.apply({"params": params}, inputs)
        if not self.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True)

    def to_env(self, index: jax.Array) -> jax.Array:
        """The action at a place among the outputs."""
        assert isinstance(self.spec.action_space, Discrete)
        return self.spec.action_space.from_index(index)

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        return self.to_env(best_legal(self.q_values(self.params, self.encoder(obs)), action_mask))

    def value_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        q = self.q_values(self.params, self.encoder(obs))
        return _pick(q, best_legal(q, action_mask))


class QLearner(Record):
    """The network, its slow copy, and its optimiser."""

    policy: QPolicy
    target: PyTree
    optimizer: AdamState


class DQN(OffPolicyAgent):
    """DQN (Mnih et al. 2015) for Discrete actions, with masks.

    Q(s, a) regresses on r + γⁿ Q_target(s′, a′), where a′ is the legal action that the target
    network likes best, or with `double`, the online one (van Hasselt et al. 2016). `dueling`
    follows Wang et al. 2016, with both streams sharing all hidden layers.

    Every `target_period` gradient updates, the target moves a share `tau` of the way.

    >>> soft = DQN(target_period=1, tau=0.005)
    """

    num_envs: int = 4
    learning_rate: float = 1e-3
    max_grad_norm: float | None = 10.0
    batch_size: int = 64
    tau: float = 1.0
    target_period: int = setting(100, "Gradient updates between moves of the target network.")
    double: bool = setting(True, "Choose the next action with the online network.")
    dueling: bool = setting(False, "Learn Q as a state value plus advantages.")
    huber_delta: float | None = setting(
        None, "Error beyond which the loss is linear, not squared.", above=0
    )
    epsilon_start: float = setting(1.0, "Chance of a random legal action at first.", high=1)
    epsilon_end: float = setting(0.05, "That chance once it has fallen.", high=1)
    epsilon_fraction: float = setting(
        0.2, "Share of the budget over which it falls linearly.", high=1
    )

    @property
    def target_interval(self) -> int:
        return self.target_period

    def check(self, spec: Spec) -> None:
        if not isinstance(spec.action_space, Discrete):
            raise InputError(
                f"DQN needs Discrete actions, and cannot act in {spec.action_space}. "
                "Try PPO or TD3."
            )

    def init_learner(self, key: jax.Array, spec: Spec) -> QLearner:
        encoder = Encoder.create(spec, normalize=self.normalize_obs)
        network = Headed(self.torso(), output_size(spec.action_space) + self.dueling, 0.1)
        params = init_params(network, key, encoder(spec.zero_obs(1)))
        return QLearner(
            QPolicy(spec, encoder, params, network, self.dueling), params, adam_init(params)
        )

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def epsilon(self, clock: Clock) -> jax.Array:
        """The chance of a random action: 1 during warm-up, then by its schedule."""
        scheduled = ramp(
            self.epsilon_start, self.epsilon_end, self.epsilon_fraction, clock.progress
        )
        return jnp.where(self.warming_up(clock), 1, scheduled)

    def draw(self, key: jax.Array, spec: Spec) -> jax.Array:
        """Per environment: a random score for each action, then the coin for exploring."""
        return draws.uniform(key, (self.num_envs, output_size(spec.action_space) + 1))

    def act(
        self, state: OffPolicyState, memory: Any, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[jax.Array, PyTree, PyTree]:
        policy = state.learner.policy
        q = policy.q_values(policy.params, policy.encoder(view.obs))
        scores = jnp.where(noise[:, -1:] < self.epsilon(clock), noise[:, :-1], q)
        action = best_legal(scores, view.action_mask)
        return policy.to_env(action), memory, action

    def targets(self, learner: QLearner, batch: Batch) -> jax.Array:
        """What Q(s, a) should be."""
        policy = learner.policy
        later = policy.q_values(learner.target, batch.next_inputs)
        chooser = policy.q_values(policy.params, batch.next_inputs) if self.double else later
        return batch.reward + batch.discount * _pick(
            later, best_legal(chooser, batch.next_action_mask)
        )

    def learn(
        self,
        learner: QLearner,
        key: jax.Array,
        batch: Batch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[QLearner, jax.Array, Diagnostics]:
        policy, target = learner.policy, self.targets(learner, batch)

        def loss(params: PyTree) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            q = _pick(policy.q_values(params, batch.inputs), batch.action)
            if self.huber_delta is None:
                losses = optax.l2_loss(q, target)
            else:
                losses = optax.huber_loss(q, target, delta=self.huber_delta)
            return (batch.weight * losses).mean(), (q, losses)

        grads, (q, losses) = jax.grad(loss, has_aux=True)(policy.params)
        params, optimizer = adam_step(
            policy.params,
            grads,
            learner.optimizer,
            rate=self.learning_rate * factor,
            max_grad_norm=self.max_grad_norm,
        )
        slow = jax.lax.cond(move_targets, self.moved, lambda slow, _: slow, learner.target, params)
        mean_loss, mean_q = jnp.stack([losses, q]).mean(1)
        learner = QLearner(policy.replace(params=params), slow, optimizer)
        return learner, jnp.abs(q - target), {"critic_loss": mean_loss, "q_value": mean_q}

    def update(
        self, state: OffPolicyState, key: jax.Array, rollout: Transition, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        state, diagnostics = super().update(state, key, rollout, clock)
        return state, {**diagnostics, "epsilon": self.epsilon(clock)}
