"""Proximal policy optimisation."""

from typing import Literal

import jax
import jax.numpy as jnp

from openclaw_jax.agents.on_policy import (
    ActorCriticPolicy,
    OnPolicyAgent,
    OnPolicyState,
    Samples,
)
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.records import Clock, Metrics
from openclaw_jax.core.settings import setting
from openclaw_jax.learning.minibatches import Order, check_minibatches


class PPO(OnPolicyAgent):
    """PPO with the clipped surrogate (Schulman et al. 2017), for every action space, with masks.

    With ρ = π(a | s) / π_old(a | s), the actor maximises

        mean min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) + entropy_bonus × mean entropy.

    Actor and critic have their own networks, rates and norm limits, so there is no value-loss
    weight. The value loss is not clipped.

    >>> PPO(num_envs=4, rollout_steps=128).steps_per_iteration
    512
    """

    epochs: int = setting(4, "Passes over each rollout.")
    minibatches: int = setting(4, "Gradient updates per pass; must divide the rollout.")
    clip: float = setting(0.2, "ε: how far the probability ratio may move with profit.", above=0)
    advantage_normalization: Literal["minibatch", "rollout", "off"] = setting(
        "minibatch", "Over which samples advantages are standardised."
    )

    def validate(self) -> None:
        check_minibatches("minibatches", self.minibatches, self.num_envs, self.rollout_steps)
        if self.advantage_normalization != "off":
            groups = self.minibatches if self.advantage_normalization == "minibatch" else 1
            self.check_standardizable(
                self.steps_per_iteration // groups, self.advantage_normalization
            )

    def actor_loss(
        self, policy: ActorCriticPolicy, actor: PyTree, batch: Samples
    ) -> tuple[jax.Array, Metrics]:
        """The negated objective on one minibatch, and its diagnostics per sample."""
        pi = policy.distribution(actor, batch.inputs, batch.action_mask)
        log_ratio = pi.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        surrogate = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
        entropy = pi.entropy()
        return -(surrogate + self.entropy_bonus * entropy).mean(), {
            "actor_loss": -surrogate,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,  # its mean is an unbiased estimate of KL(π_old ‖ π)
            "clip_fraction": (ratio != clipped).astype(jnp.float32),
        }

    def improve(
        self, state: OnPolicyState, key: jax.Array, samples: Samples, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        order = Order.shuffled(key, len(samples.advantage), self.epochs, self.minibatches)
        if self.advantage_normalization == "rollout":
            samples = samples.standardized()
        prepare = Samples.standardized if self.advantage_normalization == "minibatch" else None
        return self.descend_both(state, self.actor_loss, samples, order, clock, prepare)
