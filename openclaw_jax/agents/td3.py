"""Twin delayed deep deterministic policy gradient."""

import itertools
import math

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction, certain
from openclaw_jax.agents.off_policy import OffPolicyState, ReplayBatch
from openclaw_jax.agents.twin_critics import TwinCriticAgent, TwinCriticPolicy, from_unit
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Average, Clock, Diagnostics, Metrics, View, check_metrics
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, Params
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import is_concrete, setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import correlate
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import td_target


class DeterministicPolicy(TwinCriticPolicy):
    """An actor whose outputs pass through tanh."""

    def unit_action(self, obs: Obs) -> jax.Array:
        """The action `[N, size]` in [−1, 1]."""
        return jnp.tanh(self.run_actor(obs).main)

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        self.check_unmasked(action_mask)
        action = from_unit(self.spec.action_space, self.unit_action(obs))
        return action, certain(action), memory

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        first, second = self.twin_q(obs, self.unit_action(obs))
        return (first + second)[:, 0] / 2


class TD3Learner(Record):
    """The networks, their target networks, and their optimisers."""

    policy: DeterministicPolicy
    target_actor: Params
    target_critics: tuple[Params, Params]
    actor_optimizer: OptimizerState
    critic_optimizers: tuple[OptimizerState, ...]


class TD3(TwinCriticAgent):
    """TD3 (Fujimoto et al. 2018), for a bounded Box, or by rounding for MultiDiscrete actions.

    Both critics regress on r + γⁿ minᵢ Qᵢ_target(s′, clip(π_target(s′) + clip(noise))). Every
    `policy_delay` updates, the actor takes a step up Q₁, and each target network moves a fraction
    `tau` of the way to its online network.

    Noise is in units of half of each action's range. With a `noise_correlation` ρ, it is an
    Ornstein-Uhlenbeck process with θ Δt = 1 − ρ and the same spread, during warm-up too. Replay
    holds the noisy action before rounding, so the critics also learn between levels.

    >>> ornstein_uhlenbeck = TD3(exploration_noise=0.5, noise_correlation=0.85)
    """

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

    def init_learner(self, key: Key, spec: Spec) -> TD3Learner:
        policy = self.init_policy(DeterministicPolicy, key, spec, self.stored_action(spec).size)
        return TD3Learner(
            policy,
            policy.actor,
            policy.critics,
            self.make_optimizer().init(policy.actor),
            tuple(map(self.make_critic_optimizer().init, policy.critics)),
        )

    def with_policy(self, learner: TD3Learner, policy: DeterministicPolicy) -> TD3Learner:
        targets = {"target_actor": policy.actor, "target_critics": policy.critics}
        return learner.replace(policy=policy, **targets)

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        for name, other in itertools.permutations(("target_noise", "target_noise_clip")):
            if is_concrete(value := getattr(self, other)) and value == 0:
                unused[name] = Unused(f"with {other}=0", other, is_usual=True)
        return unused

    def init_memory(self, spec: Spec) -> jax.Array:
        """The last step's noise."""
        return jnp.zeros((self.num_envs, *self.stored_action(spec).shape), jnp.float32)

    def draw(self, key: Key, spec: Spec) -> jax.Array:
        return draws.normal(key, (self.num_envs, *self.stored_action(spec).shape))

    def act(
        self, state: OffPolicyState, memory: jax.Array, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[Action, jax.Array, jax.Array]:
        policy = state.learner.policy
        noise = correlate(memory, noise, view.first, self.noise_correlation)
        noisy = policy.unit_action(view.obs) + self.exploration_noise * noise
        uniform = jax.lax.erf(noise / math.sqrt(2))
        unit = jnp.clip(jnp.where(self.acts_at_random(state, clock), uniform, noisy), -1, 1)
        return from_unit(policy.spec.action_space, unit), noise, unit

    def targets(self, learner: TD3Learner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`."""
        slow = learner.policy.replace(actor=learner.target_actor, critics=learner.target_critics)
        noise = self.target_noise * draws.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        action = jnp.clip(slow.unit_action(batch.next_obs) + noise, -1, 1)
        next_value = jnp.minimum(*slow.twin_q(batch.next_obs, action))[:, 0]
        return td_target(batch.reward, batch.discount, next_value)

    def actor_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises, and metrics whose means are logged.

        The action that the actor would take is `jnp.tanh(prediction.outputs)`.
        """
        loss = self.saturation_penalty * (prediction.outputs**2).mean() - prediction.value.mean()
        return loss, {"actor_loss": loss}

    def learn(
        self,
        learner: TD3Learner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[TD3Learner, jax.Array, Diagnostics]:
        batch = batch.replace(target=self.targets(learner, key, batch))
        learner, error, metrics = self.update_critics(learner, key, batch, factor)
        update = jax.jit(lambda learner: self._update_actor(learner, key, batch, factor))
        nothing = jax.tree.map(jnp.zeros_like, update.eval_shape(learner)[1])
        learner, actor_metrics = jax.lax.cond(
            move_targets, update, lambda learner: (learner, nothing), learner
        )
        delayed = {name: Average(x, move_targets) for name, x in actor_metrics.items()}
        return learner, error, {**delayed, **metrics}

    def _update_actor(
        self, learner: TD3Learner, key: Key, batch: ReplayBatch, factor: jax.Array
    ) -> tuple[TD3Learner, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            policy = learner.policy.replace(actor=actor)
            outputs = policy.run_actor(batch.obs, key)
            q = policy.run_critic(policy.critics[0], batch.obs, jnp.tanh(outputs.main)).main
            return self.actor_loss(Prediction.of(policy, key, outputs, value=q[:, 0]), batch)

        grads, metrics = jax.grad(loss, has_aux=True)(learner.policy.actor)
        check_metrics(metrics, self.batch_size)
        actor, optimizer, norm = self.make_optimizer(factor).step(
            learner.policy.actor, grads, learner.actor_optimizer
        )
        return learner.replace(
            policy=learner.policy.replace(actor=actor),
            actor_optimizer=optimizer,
            target_actor=self.update_target(learner.target_actor, actor),
            target_critics=self.update_target(learner.target_critics, learner.policy.critics),
        ), jax.tree.map(jnp.mean, metrics | {"actor_grad_norm": norm})
