"""Synchronous advantage actor-critic."""

from typing import Any, Literal

import jax

from openclaw_jax.agents.on_policy import ActorCriticPolicy, OnPolicyAgent, OnPolicyState, Samples
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.records import Clock, Metrics, View
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Choices, Spec
from openclaw_jax.learning.distributions import Categorical, Distribution
from openclaw_jax.learning.minibatches import Order


class A2C(OnPolicyAgent):
    """A2C (Mnih et al. 2016), for every action space, with masks.

    One gradient update per rollout maximises

        mean log μ(a | s) A + entropy_bonus × mean entropy of π.

    The behaviour μ is π itself, or with `epsilon`, (1 − ε) π + ε × uniform in each head. Using
    μ in the gradient keeps it unbiased under that exploration. Unlike the paper, this uses Adam
    and not RMSProp.

    >>> A2C(epsilon=0.1).rollout_steps
    8
    """

    num_envs: int = 16
    rollout_steps: int = 8
    learning_rate: float = 1e-3
    gae_lambda: float = 1.0
    epsilon: float | None = setting(None, "Chance of a uniform legal action in each head.", high=1)
    advantage_normalization: Literal["rollout", "off"] = setting(
        "off", "Over which samples advantages are standardised."
    )

    def validate(self) -> None:
        if self.advantage_normalization == "rollout":
            self.check_standardizable(self.steps_per_iteration, "rollout")

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.epsilon is not None and not isinstance(spec.action_space, Choices):
            raise InputError(
                f"epsilon needs Discrete or MultiDiscrete actions, not {spec.action_space}. "
                "Try epsilon=None, and explore with entropy_bonus or noise_correlation."
            )

    def behaviour(self, pi: Distribution) -> Distribution:
        """μ, from which actions are drawn."""
        if self.epsilon is not None and isinstance(pi, Categorical):
            return pi.mixed_with_uniform(self.epsilon)
        return pi

    def explore(
        self, pi: Distribution, memory: jax.Array | None, noise: Any, view: View
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        return super().explore(self.behaviour(pi), memory, noise, view)

    def actor_loss(
        self, policy: ActorCriticPolicy, actor: PyTree, batch: Samples
    ) -> tuple[jax.Array, Metrics]:
        """The negated objective, and its diagnostics per sample."""
        pi = policy.distribution(actor, batch.inputs, batch.action_mask)
        gain, entropy = self.behaviour(pi).log_prob(batch.action) * batch.advantage, pi.entropy()
        return -(gain + self.entropy_bonus * entropy).mean(), {
            "actor_loss": -gain,
            "entropy": entropy,
        }

    def improve(
        self, state: OnPolicyState, key: jax.Array, samples: Samples, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        if self.advantage_normalization == "rollout":
            samples = samples.standardized()
        return self.descend_both(state, self.actor_loss, samples, Order(), clock)
