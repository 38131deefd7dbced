"""The stochastic policy of SAC, FlashSAC and IQL, and how they explore with it."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.action_critic_policy import ActionCriticPolicy
from openclaw_jax.agents.action_critics import ActionCriticAgent
from openclaw_jax.agents.neural import certain
from openclaw_jax.agents.replay_records import OffPolicyState
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Clock, View
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, PyTree, leading_size
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import (
    Categorical,
    SquashedGaussian,
    correlate,
    standard_noise,
)
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.q_values import action_value
from openclaw_jax.learning.unit_actions import from_unit, log_reach, uniform_from_normal


class SoftPolicy(ActionCriticPolicy):
    """A squashed Gaussian actor; for Discrete actions, a softmax."""

    def distribution(
        self, outputs: Outputs, action_mask: jax.Array | None
    ) -> Categorical | SquashedGaussian:
        """π for the actor's outputs."""
        if self.is_discrete:
            return Categorical.create(self.spec.action_space, outputs.main, action_mask)
        size = outputs.main.shape[1] // 2
        return SquashedGaussian(outputs.main[:, :size], self.log_std(outputs.main[:, size:]))

    def log_std(self, outputs: jax.Array) -> jax.Array:
        """The Gaussian's log standard deviations, from their outputs."""
        return jnp.clip(outputs, -20, 2)

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        self.check_unmasked(action_mask)
        space, count = self.spec.action_space, leading_size(obs)
        pi = self.distribution(self.run_actor(obs), action_mask)
        if isinstance(pi, Categorical):
            index = (
                pi.mode() if key is None else pi.from_noise(standard_noise(key, space, (count,)))
            )
            return pi.to_env(index), pi.log_prob(index), memory
        if key is None:
            action = from_unit(space, pi.mode())
            return action, certain(action), memory
        unit, log_prob = pi.draw(draws.normal(key, pi.mean.shape))
        return from_unit(space, unit), log_prob - log_reach(space), memory

    def value_batch(self, obs: Obs, action_mask: jax.Array | None) -> jax.Array:
        """The critics' mean Q of the greedy action. It includes the entropy still to be earned."""
        action = self.distribution(self.run_actor(obs), action_mask).mode()
        q = self.q_values(obs, action).mean(0)
        return action_value(q, action) if self.is_discrete else q[:, 0]


class SoftActorAgent(ActionCriticAgent):
    """Explores by drawing from a `SoftPolicy`."""

    noise_correlation: float = setting(
        0.0, "Correlation of continuous exploration noise between consecutive steps.", below=1
    )

    def check(self, spec: Spec) -> None:
        if not isinstance(spec.action_space, Discrete):
            super().check(spec)

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if isinstance(spec.action_space, Discrete):
            unused["noise_correlation"] = Unused("with Discrete actions")
        return unused

    def init_soft_policy(self, key: Key, spec: Spec) -> SoftPolicy:
        """A policy with new weights."""
        space = spec.action_space
        outputs = space.n if isinstance(space, Discrete) else 2 * self.stored_action(spec).size
        return self.init_policy(SoftPolicy, key, spec, outputs)

    def init_memory(self, spec: Spec) -> Memory:
        return None if isinstance(spec.action_space, Discrete) else super().init_memory(spec)

    def draw(self, key: Key, spec: Spec) -> PyTree:
        if isinstance(spec.action_space, Discrete):
            return standard_noise(key, spec.action_space, (self.num_envs,))
        return super().draw(key, spec)

    def act(
        self, state: OffPolicyState, memory: Memory, noise: PyTree, view: View, clock: Clock
    ) -> tuple[Action, Memory, jax.Array]:
        policy, at_random = state.learner.policy, self.acts_at_random(state, clock)
        pi = policy.distribution(policy.run_actor(view.obs), view.action_mask)
        shares = self.shares_by_row()
        if isinstance(pi, Categorical):
            mixed = pi.mixed_with_uniform(at_random.astype(jnp.float32))
            index = mixed.from_noise(shares[:, None] * noise)
            return pi.to_env(index), memory, index
        noise = correlate(memory, noise, view.first, self.noise_correlation)
        unit = jnp.where(at_random, uniform_from_normal(noise), pi.draw(shares * noise)[0])
        return from_unit(policy.spec.action_space, unit), noise, unit
