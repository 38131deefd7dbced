"""Twin delayed deep deterministic policy gradient."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.off_policy import Batch, OffPolicyAgent, OffPolicyState
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree, Record, static_field
from openclaw_jax.core.records import Average, Clock, Diagnostics, View
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, MultiDiscrete, Space, Spec
from openclaw_jax.learning.distributions import correlate
from openclaw_jax.learning.networks import MLP, Encoder, Headed, init_params
from openclaw_jax.learning.optimizers import AdamState, adam_init, adam_step


def to_env(space: Space, unit: jax.Array) -> jax.Array:
    """Actions `[B, size]` in [−1, 1], stretched over a Box, or rounded to the nearest choice."""
    if isinstance(space, MultiDiscrete):
        last = np.array(space.sizes, np.float32) - 1
        return space.from_index(jnp.floor(last / 2 * (unit + 1) + 0.5).astype(jnp.int32))
    assert isinstance(space, Box)
    middle, reach = space.high / 2 + space.low / 2, space.high / 2 - space.low / 2
    return jnp.clip(middle + reach * unit.reshape(len(unit), *space.shape), space.low, space.high)


class _WithAction(nn.Module):
    """A user's torso, which sees observations alone; the action joins it in one more layer."""

    torso: nn.Module
    joint: nn.Module

    def __call__(self, inputs: tuple[PyTree, jax.Array]) -> jax.Array:
        return self.joint((self.torso(inputs[0]), inputs[1]))


class DeterministicPolicy(Policy):
    """A tanh actor and twin action-value critics. Inside it, all actions are in [−1, 1]."""

    encoder: Encoder
    actor: PyTree
    critics: tuple[PyTree, PyTree]
    actor_network: nn.Module = static_field()
    critic_network: nn.Module = static_field()

    def drive(self, actor: PyTree, inputs: PyTree) -> Any:
        """The actor's output `[B, size]` before its tanh."""
        return self.actor_network.apply({"params": actor}, inputs)

    def q_value(self, critic: PyTree, inputs: PyTree, action: jax.Array) -> jax.Array:
        """Q(inputs, action) `[B]` under one critic's parameters."""
        outputs: Any = self.critic_network.apply({"params": critic}, (inputs, action))
        return outputs[:, 0]

    def act_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        if action_mask is not None:
            raise InputError("A TD3 policy cannot respect an action mask. Train PPO instead.")
        return to_env(self.spec.action_space, jnp.tanh(self.drive(self.actor, self.encoder(obs))))

    def value_batch(self, obs: PyTree, action_mask: jax.Array | None) -> jax.Array:
        inputs = self.encoder(obs)
        action = jnp.tanh(self.drive(self.actor, inputs))
        first, second = (self.q_value(critic, inputs, action) for critic in self.critics)
        return (first + second) / 2


class TD3Learner(Record):
    """The networks, their slow copies, and their optimisers."""

    policy: DeterministicPolicy
    target_actor: PyTree
    target_critics: tuple[PyTree, PyTree]
    actor_optimizer: AdamState
    critic_optimizers: tuple[AdamState, ...]


class TD3(OffPolicyAgent):
    """TD3 (Fujimoto et al. 2018), for a bounded Box, or MultiDiscrete levels by rounding.

    Both critics regress on r + γⁿ minᵢ Qᵢ_target(s′, clip(π_target(s′) + clip(noise))). Every
    `policy_delay` updates, the actor climbs Q₁ and all targets move a share `tau` of the way.

    Noise is in units of half of each action's range. With a `noise_correlation` ρ, it is an
    Ornstein-Uhlenbeck process with θ Δt = 1 − ρ and the same spread, during warm-up too. Replay
    holds the noisy action before rounding, so the critics also learn between levels.

    >>> ornstein_uhlenbeck = TD3(exploration_noise=0.5, noise_correlation=0.85)
    """

    hidden: tuple[int, ...] = (256, 256)
    max_grad_norm: float | None = None
    critic_learning_rate: float | None = setting(None, "The critics' rate, if not learning_rate.")
    critic_max_grad_norm: float | None = setting(None, "Each critic's own norm limit.", above=0)
    policy_delay: int = setting(2, "Critic updates per update of the actor and the targets.")
    exploration_noise: float = setting(0.1, "Standard deviation of the noise on actions.")
    noise_correlation: float = setting(
        0.0, "Its correlation between steps: 0 is Gaussian, more is Ornstein-Uhlenbeck.", below=1
    )
    target_noise: float = setting(0.2, "Standard deviation of the noise that smooths targets.")
    target_noise_clip: float = setting(0.5, "Limit on that noise.")
    saturation_penalty: float = setting(0.0, "Weight of the actor's squared output before tanh.")

    @property
    def target_interval(self) -> int:
        return self.policy_delay

    def check(self, spec: Spec) -> None:
        space = spec.action_space
        continuous = isinstance(space, Box) and space.bounded and space.dtype.kind == "f"
        if not continuous and not isinstance(space, MultiDiscrete):
            other = "PPO" if isinstance(space, Box) else "DQN or PPO"
            raise InputError(
                f"TD3 needs a Box of floats with finite bounds, or MultiDiscrete levels, and "
                f"cannot act in {space}. Try {other}."
            )
        if spec.masked:
            raise InputError("TD3 cannot respect this environment's action mask. Try PPO.")

    def init_learner(self, key: jax.Array, spec: Spec) -> TD3Learner:
        encoder = Encoder.create(spec, normalize=self.normalize_obs)
        inputs, size = encoder(spec.zero_obs(1)), math.prod(spec.action_space.shape)
        torso = self.torso()
        if self.network is not None:
            torso = _WithAction(
                torso, MLP(self.hidden[-1:], self.activation, parent=None), parent=None
            )
        actor_network, critic_network = Headed(self.torso(), size, 0.01), Headed(torso, 1, 0.1)
        actor_key, *critic_keys = draws.split(key, 3)
        actor = init_params(actor_network, actor_key, inputs)
        first, second = (
            init_params(critic_network, k, (inputs, jnp.zeros((1, size), jnp.float32)))
            for k in critic_keys
        )
        policy = DeterministicPolicy(
            spec, encoder, actor, (first, second), actor_network, critic_network
        )
        return TD3Learner(
            policy, actor, policy.critics, adam_init(actor), (adam_init(first), adam_init(second))
        )

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((math.prod(spec.action_space.shape),), jnp.float32)

    def init_memory(self, spec: Spec) -> jax.Array:
        """The last step's noise."""
        return jnp.zeros((self.num_envs, *self.stored_action(spec).shape), jnp.float32)

    def draw(self, key: jax.Array, spec: Spec) -> jax.Array:
        return draws.normal(key, (self.num_envs, *self.stored_action(spec).shape))

    def act(
        self, state: OffPolicyState, memory: jax.Array, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[jax.Array, PyTree, PyTree]:
        policy = state.learner.policy
        noise = correlate(memory, noise, view.first, self.noise_correlation)
        greedy = jnp.tanh(policy.drive(policy.actor, policy.encoder(view.obs)))
        uniform = jax.lax.erf(noise / math.sqrt(2))
        unit = jnp.clip(
            jnp.where(self.warming_up(clock), uniform, greedy + self.exploration_noise * noise),
            -1,
            1,
        )
        return to_env(policy.spec.action_space, unit), noise, unit

    def targets(self, learner: TD3Learner, key: jax.Array, batch: Batch) -> jax.Array:
        """What Q(s, a) should be."""
        policy, limit = learner.policy, self.target_noise_clip
        noise = self.target_noise * draws.normal(key, batch.action.shape)
        action = jnp.tanh(policy.drive(learner.target_actor, batch.next_inputs))
        action = jnp.clip(action + jnp.clip(noise, -limit, limit), -1, 1)
        first, second = (
            policy.q_value(c, batch.next_inputs, action) for c in learner.target_critics
        )
        return batch.reward + batch.discount * jnp.minimum(first, second)

    def learn(
        self,
        learner: TD3Learner,
        key: jax.Array,
        batch: Batch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[TD3Learner, jax.Array, Diagnostics]:
        policy, target = learner.policy, self.targets(learner, key, batch)
        rate = (
            self.learning_rate if self.critic_learning_rate is None else self.critic_learning_rate
        )

        def loss(critic: PyTree) -> tuple[jax.Array, jax.Array]:
            error = policy.q_value(critic, batch.inputs, batch.action) - target
            return (0.5 * batch.weight * error**2).mean(), error

        def fit(critic: PyTree, optimizer: AdamState) -> tuple[PyTree, AdamState, jax.Array]:
            grads, error = jax.grad(loss, has_aux=True)(critic)
            return *adam_step(
                critic,
                grads,
                optimizer,
                rate=rate * factor,
                max_grad_norm=self.critic_max_grad_norm,
            ), error

        critics, optimizers, errors = zip(
            *map(fit, policy.critics, learner.critic_optimizers), strict=True
        )
        learner = learner.replace(
            policy=policy.replace(critics=critics), critic_optimizers=optimizers
        )
        learner, actor_loss = jax.lax.cond(
            move_targets,
            lambda learner: self._update_actor(learner, batch, factor),
            lambda learner: (learner, jnp.float32(0)),
            learner,
        )
        error = jnp.stack(errors)
        return (
            learner,
            jnp.abs(error).mean(0),
            {
                "actor_loss": Average(actor_loss, move_targets),
                "critic_loss": (0.5 * error**2).mean(),
                "q_value": (error + target).mean(),
            },
        )

    def _update_actor(
        self, learner: TD3Learner, batch: Batch, factor: jax.Array
    ) -> tuple[TD3Learner, jax.Array]:
        policy = learner.policy

        def loss(actor: PyTree) -> jax.Array:
            drive = policy.drive(actor, batch.inputs)
            q = policy.q_value(policy.critics[0], batch.inputs, jnp.tanh(drive))
            return self.saturation_penalty * (drive**2).mean() - q.mean()

        value, grads = jax.value_and_grad(loss)(policy.actor)
        actor, optimizer = adam_step(
            policy.actor,
            grads,
            learner.actor_optimizer,
            rate=self.learning_rate * factor,
            max_grad_norm=self.max_grad_norm,
        )
        return learner.replace(
            policy=policy.replace(actor=actor),
            actor_optimizer=optimizer,
            target_actor=self.moved(learner.target_actor, actor),
            target_critics=self.moved(learner.target_critics, policy.critics),
        ), value
