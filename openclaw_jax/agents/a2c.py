"""Synchronous advantage actor-critic."""

from typing import Literal

import jax

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.on_policy import OnPolicyAgent, OnPolicyState
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Metrics, Transition
from openclaw_jax.core.pytree import Key
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Choices
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import Categorical, Distribution
from openclaw_jax.learning.losses import policy_gradient_loss


class A2C(OnPolicyAgent):
    """A2C (Mnih et al. 2016), for every action space, with masks.

    One gradient update per rollout maximises

        mean log μ(a | s) A + entropy_bonus × mean entropy of π.

    The behaviour μ is π itself, or with `epsilon`, (1 − ε) π + ε × uniform in each head. Using
    μ in the gradient keeps it unbiased under that exploration. The default optimiser is Adam;
    the paper's is `optimizer="rmsprop"`.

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
        super().validate()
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

    def actor_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The negated objective, and metrics for each sample."""
        pi = prediction.distribution
        loss = policy_gradient_loss(self.behaviour(pi).log_prob(batch.action), batch.advantage)
        loss, entropy = batch.weighted(loss), batch.weighted(pi.entropy())
        return (loss - self.entropy_bonus * entropy).mean(), {
            "actor_loss": loss,
            "entropy": entropy,
        }

    def update(
        self, state: OnPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """One gradient step for each network, on the whole rollout."""
        state, batch = self.prepare(state, rollout)
        if self.advantage_normalization == "rollout":
            batch = batch.standardized()
        return self.step_once(state, key, rollout, batch, clock)
