"""Twin delayed deep deterministic policy gradient."""

import itertools

import jax
import jax.numpy as jnp

from openclaw_jax.agents.action_critic_policy import ActionCriticPolicy
from openclaw_jax.agents.action_critics import ActionCriticAgent
from openclaw_jax.agents.neural import Prediction, certain
from openclaw_jax.agents.replay_records import OffPolicyState, ReplayBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.construction import method_owner
from openclaw_jax.core.experience import Clock, Diagnostics, Metrics, View
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, Params
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import is_concrete, setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import correlate
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import td_target
from openclaw_jax.learning.unit_actions import from_unit, uniform_from_normal


class DeterministicPolicy(ActionCriticPolicy):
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
        return self.q_values(obs, self.unit_action(obs)).mean(0)[:, 0]


class TD3Learner(Record):
    """The networks, their target networks, and their optimisers."""

    policy: DeterministicPolicy
    target_actor: Params
    target_critics: tuple[Params, ...]
    actor_optimizer: OptimizerState
    critic_optimizers: tuple[OptimizerState, ...]


class TD3(ActionCriticAgent):
    """TD3 (Fujimoto et al. 2018), for a bounded Box, or by rounding for MultiDiscrete actions.

    The critics regress on r + γⁿ minᵢ Qᵢ_target(s′, clip(π_target(s′) + clip(noise))). Every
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

    def act(
        self, state: OffPolicyState, memory: jax.Array, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[Action, jax.Array, jax.Array]:
        policy = state.learner.policy
        noise = correlate(memory, noise, view.first, self.noise_correlation)
        spread = self.exploration_noise * self.shares_by_row()
        noisy = policy.unit_action(view.obs) + spread * noise
        uniform = uniform_from_normal(noise)
        unit = jnp.clip(jnp.where(self.acts_at_random(state, clock), uniform, noisy), -1, 1)
        return from_unit(policy.spec.action_space, unit), noise, unit

    def next_action(
        self, learner: TD3Learner, key: Key, batch: ReplayBatch
    ) -> tuple[jax.Array, jax.Array]:
        action = learner.policy.replace(actor=learner.target_actor).unit_action(batch.next_obs)
        noise = self.target_noise * draws.normal(key, action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(action + noise, -1, 1), certain(action)

    def targets(self, learner: TD3Learner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`."""
        action, _ = self.next_action(learner, key, batch)
        _, q = self.run_target_critics(learner, key, batch, action)
        return td_target(batch.reward, batch.discount, q[:, 0])

    def actor_value(self, q: jax.Array) -> jax.Array:
        """The first critic's."""
        return q[0]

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
        learner, error, metrics = self.update_critics(learner, key, key, batch, factor)

        def assess(policy: DeterministicPolicy, outputs: Outputs) -> Metrics:
            if method_owner(type(self), "actor_value") is TD3:
                policy = policy.replace(critics=policy.critics[:1])  # the others' work is wasted
            return {"value": self.value_for_actor(policy, batch, jnp.tanh(outputs.main))[:, 0]}

        def update(learner: TD3Learner) -> tuple[TD3Learner, Metrics]:
            learner, metrics, _ = self.update_actor(learner, key, batch, factor, assess)
            return learner.replace(
                target_actor=self.update_target(learner.target_actor, learner.policy.actor),
                target_critics=self.update_target(learner.target_critics, learner.policy.critics),
            ), metrics

        learner, actor_metrics = self.delayed(move_targets, update, learner)
        return learner, error, {**actor_metrics, **metrics}
