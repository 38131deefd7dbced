"""Trust region policy optimisation."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.on_policy import OnPolicyAgent, OnPolicyState
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.differentiation import finite_sqrt
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock, Metrics, Transition, check_metrics
from openclaw_jax.core.pytree import Key, Params
from openclaw_jax.core.second_core import side_by_side
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import Distribution
from openclaw_jax.learning.optimizers import Optimizer
from openclaw_jax.learning.stateful import trainable, with_statistics, with_trainable
from openclaw_jax.learning.trust_region import conjugate_gradient, fisher_product, line_search


class TRPO(OnPolicyAgent):
    """TRPO (Schulman et al. 2015), for every action space, with masks.

    With ρ = π(a | s) / π_old(a | s), each iteration takes one step towards

        maximise mean ρ A + entropy_bonus × mean entropy,  subject to  mean KL(π_old ‖ π) ≤ δ.

    The direction solves (F + damping I) x = g by conjugate gradient, and is scaled to reach δ
    in the quadratic model. It is then shrunk until the true KL is within δ and the objective has
    improved; failing that, the actor stays as it is. Only the critic uses the optimiser. A schedule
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
        super().validate()
        self.check_minibatches(self.minibatches)
        if self.advantage_normalization == "rollout":
            self.check_standardizable(self.steps_per_iteration, "rollout")
        if self.shared_torso:
            raise InputError(
                "TRPO cannot share a torso: the critic's steps would move the actor out of its "
                "trust region. Try shared_torso=False."
            )

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        for name in ("learning_rate", "max_grad_norm"):
            if getattr(self, own := f"critic_{name}") is not None:
                reason = f"beside {own}, since only the critic uses the optimiser"
                unused[name] = Unused(reason, own, is_usual=True)
        if self.line_search_steps == 1:
            unused["line_search_shrink"] = Unused("with line_search_steps=1", "line_search_steps")
        return unused

    def check_agent_count(self, count: int | None) -> None:
        if count is not None:
            raise InputError("TRPO cannot learn for several agents. Try IPPO, MAPPO or PQN.")

    def make_critic_optimizer(self, factor: ArrayLike = 1.0) -> Optimizer:
        optimizer = super().make_critic_optimizer(factor)
        if optimizer.max_grad_norm is None:
            return optimizer.replace(max_grad_norm=self.max_grad_norm)
        return optimizer

    def init(self, key: Key, spec: Spec) -> OnPolicyState:
        return super().init(key, spec).replace(actor_optimizer=None)

    def actor_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The negated objective over the whole rollout, and metrics for each sample.

        It uses ρ − 1 for ρ, so that the loss starts at 0 and rounding cannot fake a gain.
        """
        pi = prediction.distribution
        gain = jnp.expm1(pi.log_prob(batch.action) - batch.log_prob) * batch.advantage
        entropy = pi.entropy()
        return -(gain + self.entropy_bonus * entropy).mean(), {"entropy": entropy}

    def step_actor(
        self, policy: ActorCriticPolicy, key: Key, batch: RolloutBatch, max_kl: jax.Array
    ) -> tuple[Params, Metrics]:
        """The actor's parameters after one trust-region step. Dropout stays off in it."""
        params, unravel = ravel_pytree(trainable(policy.actor))
        observed = batch.obs, batch.action_mask, batch.sequences.get("actor")

        def predict(params: jax.Array) -> Prediction:
            tried = policy.replace(actor=with_trainable(policy.actor, unravel(params)))
            pi, outputs = tried.run_actor(*observed)
            return Prediction.of(tried, key, outputs, distribution=pi)

        def distribution(params: jax.Array) -> Distribution:
            return predict(params).distribution

        old = predict(params).distribution
        batch = batch.replace(log_prob=old.log_prob(batch.action))
        (old_loss, metrics), gradient = jax.value_and_grad(
            lambda params: self.actor_loss(predict(params), batch), has_aux=True
        )(params)
        check_metrics(metrics, len(batch.reward))
        gradient = -gradient

        def measure(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            prediction = predict(params)
            gain = old_loss - self.actor_loss(prediction, batch)[0]
            return gain, old.kl(prediction.distribution).mean()

        fisher = fisher_product(distribution, params)
        direction = conjugate_gradient(
            lambda v: fisher(v) + self.cg_damping * v, gradient, self.cg_iterations
        )
        # Conjugate gradient leaves a residual orthogonal to x, so xᵀ(F + damping I)x = xᵀg.
        curvature = direction @ gradient
        is_curved = curvature > 1e-20
        length = jnp.where(
            is_curved, finite_sqrt(2 * max_kl / jnp.where(is_curved, curvature, 1)), 0
        )
        params, share, gain, kl = line_search(
            measure,
            params,
            length * direction,
            max_kl=max_kl,
            shrink=self.line_search_shrink,
            tries=self.line_search_steps,
        )
        stepped = predict(params).policy
        return with_statistics(stepped.actor, stepped.run_actor(*observed, key)[1].statistics), {
            **jax.tree.map(jnp.mean, metrics),
            "kl": kl,
            "objective_gain": gain,
            "step_fraction": share,
            "actor_grad_norm": jnp.linalg.norm(gradient),
        }

    def update(
        self, state: OnPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """One trust-region step for the actor, and `epochs` passes for the critic."""
        state, batch = self.prepare(state, rollout)
        if self.advantage_normalization == "rollout":
            batch = batch.standardized()
        max_kl = self.max_kl * self.rate_factor(clock)
        order = self.shuffle(key, batch, self.epochs, self.minibatches)
        actor, critic = side_by_side(
            lambda: self.step_actor(state.policy, key, batch.replace(extras=state.extras), max_kl),
            lambda: self.fit_critic(state, batch, order, clock),
        )
        return self.finish(state, rollout, batch, ({"actor": actor[0]}, {}, actor[1]), critic)
