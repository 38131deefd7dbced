"""Trust region policy optimisation."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from openclaw_jax.agents.on_policy import ActorCriticPolicy, OnPolicyAgent, OnPolicyState, Samples
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.records import Clock, Metrics
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Spec
from openclaw_jax.learning.distributions import Distribution
from openclaw_jax.learning.minibatches import Order, check_minibatches
from openclaw_jax.learning.trust_region import conjugate_gradient, fisher_product, line_search


class TRPO(OnPolicyAgent):
    """TRPO (Schulman et al. 2015), for every action space, with masks.

    With ρ = π(a | s) / π_old(a | s), each iteration takes one step towards

        maximise mean ρ A + entropy_bonus × mean entropy,  subject to  mean KL(π_old ‖ π) ≤ δ.

    The direction solves (F + damping I) x = g by conjugate gradient, and is scaled to reach δ
    in the quadratic model. It is then shrunk until the true KL is within δ and the objective has
    improved; failing that, the actor stays as it is. Only the critic uses Adam. A schedule
    scales δ as well as the critic's rate.

    >>> TRPO(max_kl=0.02).steps_per_iteration
    1024
    """

    learning_rate: float = setting(1e-3, "The critic's initial rate; the actor has none.")
    max_grad_norm: float | None = setting(None, "Limit on the critic's gradient norm.", above=0)
    epochs: int = setting(10, "The critic's passes over each rollout.")
    minibatches: int = setting(8, "The critic's updates per pass; must divide the rollout.")
    max_kl: float = setting(0.01, "δ: the limit on the mean KL of one step.", above=0)
    cg_iterations: int = setting(10, "Iterations of conjugate gradient.")
    cg_damping: float = setting(0.1, "Added to the diagonal of the Fisher matrix.")
    line_search_steps: int = setting(10, "Step lengths to try before giving up.")
    line_search_shrink: float = setting(0.8, "Ratio of each try to the last.", above=0, below=1)
    advantage_normalization: Literal["rollout", "off"] = setting(
        "rollout", "Over which samples advantages are standardised."
    )

    def validate(self) -> None:
        check_minibatches("minibatches", self.minibatches, self.num_envs, self.rollout_steps)
        if self.advantage_normalization == "rollout":
            self.check_standardizable(self.steps_per_iteration, "rollout")

    @property
    def critic_norm_limit(self) -> float | None:
        own = self.critic_max_grad_norm
        return self.max_grad_norm if own is None else own

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        return super().init(key, spec).replace(actor_optimizer=None)

    def step_actor(
        self, policy: ActorCriticPolicy, samples: Samples, max_kl: jax.Array
    ) -> tuple[PyTree, Metrics]:
        """The actor's parameters after one trust-region step."""
        params, unravel = ravel_pytree(policy.actor)

        def distribution(params: jax.Array) -> Distribution:
            return policy.distribution(unravel(params), samples.inputs, samples.action_mask)

        old = distribution(params)
        old_log_prob, old_entropy = old.log_prob(samples.action), old.entropy()

        def measure(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            """The objective's gain, taken sample by sample so that rounding cannot fake one."""
            pi = distribution(params)
            gain = jnp.expm1(pi.log_prob(samples.action) - old_log_prob) * samples.advantage
            gain += self.entropy_bonus * (pi.entropy() - old_entropy)
            return gain.mean(), old.kl(pi).mean()  # type: ignore[arg-type]

        gradient = jax.grad(lambda params: measure(params)[0])(params)
        fisher = fisher_product(distribution, params)
        direction = conjugate_gradient(
            lambda v: fisher(v) + self.cg_damping * v, gradient, self.cg_iterations
        )
        # Conjugate gradient leaves a residual orthogonal to x, so xᵀ(F + damping I)x = xᵀg.
        curvature = direction @ gradient
        length = jnp.where(curvature > 1e-20, jnp.sqrt(2 * max_kl / curvature), 0)
        params, share, gain, kl = line_search(
            measure,
            params,
            length * direction,
            max_kl=max_kl,
            shrink=self.line_search_shrink,
            tries=self.line_search_steps,
        )
        metrics = {"kl": kl, "objective_gain": gain, "step_fraction": share}
        return unravel(params), metrics | {"entropy": old_entropy.mean()}

    def improve(
        self, state: OnPolicyState, key: jax.Array, samples: Samples, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        if self.advantage_normalization == "rollout":
            samples = samples.standardized()
        actor, metrics = self.step_actor(
            state.policy, samples, self.max_kl * self.rate_factor(clock)
        )
        order = Order.shuffled(key, len(samples.advantage), self.epochs, self.minibatches)
        critic, optimizer, critic_metrics = self.fit_critic(state, samples, order, clock)
        policy = state.policy.replace(actor=actor, critic=critic)
        return state.replace(policy=policy, critic_optimizer=optimizer), metrics | critic_metrics
