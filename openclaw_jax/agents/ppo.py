"""Proximal policy optimisation."""

from typing import Literal

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.on_policy import OnPolicyAgent, OnPolicyState
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Metrics, Transition
from openclaw_jax.core.pytree import Key
from openclaw_jax.core.second_core import side_by_side
from openclaw_jax.core.settings import setting
from openclaw_jax.learning.losses import approximate_kl, clipped_surrogate_loss


class PPO(OnPolicyAgent):
    """PPO with the clipped surrogate (Schulman et al. 2017), for every action space, with masks.

    With ρ = π(a | s) / π_old(a | s), the actor maximises

        mean min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) + entropy_bonus × mean entropy.

    Actor and critic have their own rates and norm limits, and unless `shared_torso` is set, their
    own networks. The value loss is not clipped.

    >>> PPO(num_envs=4, rollout_steps=128).steps_per_iteration
    512
    """

    epochs: int = setting(4, "Passes over each rollout.")
    minibatches: int = setting(4, "Gradient updates per pass; must divide the rollout.")
    clip: float = setting(0.2, "ε: how far the probability ratio may move with profit.", above=0)
    target_kl: float | None = setting(
        None, "End an iteration's actor updates once the KL passes 1.5 times this.", above=0
    )
    advantage_normalization: Literal["minibatch", "rollout", "off"] = setting(
        "minibatch", "Over which samples advantages are standardised."
    )

    def validate(self) -> None:
        super().validate()
        self.check_minibatches(self.minibatches)
        if self.advantage_normalization != "off":
            groups = self.minibatches if self.advantage_normalization == "minibatch" else 1
            self.check_standardizable(
                self.steps_per_iteration // groups, self.advantage_normalization
            )

    def actor_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The negated objective on one minibatch, and metrics for each sample."""
        pi = prediction.distribution
        log_ratio = pi.log_prob(batch.action) - batch.log_prob
        ratio, entropy = jnp.exp(log_ratio), batch.weighted(pi.entropy())
        loss = batch.weighted(clipped_surrogate_loss(ratio, batch.advantage, self.clip))
        return (loss - self.entropy_bonus * entropy).mean(), {
            "actor_loss": loss,
            "entropy": entropy,
            "kl": batch.weighted(approximate_kl(log_ratio)),
            "clip_fraction": batch.weighted(jnp.abs(ratio - 1) > self.clip),
        }

    def update(
        self, state: OnPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """One iteration's learning, from a rollout `[T, B]`."""
        # Value the observations, and attach advantages and the critic's targets to every sample.
        state, batch = self.prepare(state, rollout)
        if self.advantage_normalization == "rollout":
            batch = batch.standardized()

        # Each epoch visits every sample once, in shuffled minibatches.
        order = self.shuffle(key, batch, self.epochs, self.minibatches)
        standardize = self.advantage_normalization == "minibatch"
        stop = None if self.target_kl is None else self._has_moved_too_far

        # Each network takes one gradient step on each minibatch, on a core of its own if it can.
        actor, critic = side_by_side(
            lambda: self.fit_actor(state, batch, order, clock, standardize=standardize, stop=stop),
            lambda: self.fit_critic(state, batch, order, clock),
        )
        return self.finish(state, rollout, batch, actor, critic)

    def _has_moved_too_far(self, metrics: Metrics) -> jax.Array:
        if "kl" not in metrics or self.target_kl is None:
            raise InputError(
                f"target_kl needs the metric 'kl' from {type(self).__name__}.actor_loss. Return "
                "learning.approximate_kl(log_ratio) under that name, or try target_kl=None."
            )
        return metrics["kl"].mean() > 1.5 * self.target_kl
