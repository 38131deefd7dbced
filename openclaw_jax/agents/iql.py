"""Implicit Q-learning."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.replay_records import OffPolicyState, ReplayBatch
from openclaw_jax.agents.soft_actor import SoftActorAgent, SoftPolicy
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Diagnostics, Metrics
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.pytree import Key, Obs, Params, PyTree
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import Categorical
from openclaw_jax.learning.heads import Headed, Outputs, init_params, run_network
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import action_value, td_target
from openclaw_jax.learning.stateful import with_statistics


class IQLLearner(Record):
    """The policy, the target critics, the network of V, and their optimisers."""

    policy: SoftPolicy
    target_critics: tuple[Params, ...]
    value: Params
    actor_optimizer: OptimizerState
    critic_optimizers: tuple[OptimizerState, ...]
    value_optimizer: OptimizerState
    value_network: nn.Module = static_field()

    def run_value(self, obs: Obs, key: Key | None = None) -> Outputs:
        """V(obs) as the main output `[N, 1]`."""
        return run_network(self.value_network, self.value, self.policy.encoder(obs), key=key)


class IQL(SoftActorAgent):
    """IQL (Kostrikov et al. 2021) for `train_offline`, with the action spaces of SAC.

    It never values an action that is not in the data. With u = minᵢ Qᵢ_target(s, a) − V(s):

    - V minimises |τ − 1(u < 0)| u², and so estimates an upper expectile τ of the data's Q.
    - The critics regress on r + γⁿ V(s′).
    - The actor clones the data's actions, each with the weight min(exp(β u), `max_weight`).

    β suits rewards that give returns in the hundreds or thousands; raise it for smaller ones. The
    policy is SAC's, so that SAC can start from it. For continuous actions, cloning is therefore
    `SquashedGaussian.cloning_loss`. `train` lets it go on learning by playing.

    >>> IQL().expectile, IQL().inverse_temperature
    (0.7, 3.0)
    """

    normalize_obs: bool = True
    expectile: float = setting(
        0.7,
        "τ: at 0.5, V is that of the data's policy; nearer 1, of its best actions.",
        above=0,
        below=1,
    )
    inverse_temperature: float = setting(3.0, "β: how strongly cloning prefers good actions.")
    max_weight: float = setting(100.0, "The greatest weight of one action in cloning.", above=0)

    def init_learner(self, key: Key, spec: Spec) -> IQLLearner:
        policy_key, value_key = draws.split(key, 2)
        policy, optimizer = self.init_soft_policy(policy_key, spec), self.make_critic_optimizer()
        torso = with_attributes(self, {"critic_network": None}).critic_torso()  # it has no action
        network = Headed(torso, 1, 0.1, precision=self.precision)
        value = init_params(network, value_key, policy.encoder(spec.zero_obs(1)))
        return IQLLearner(
            policy,
            policy.critics,
            value,
            self.make_optimizer().init(policy.actor),
            tuple(map(optimizer.init, policy.critics)),
            optimizer.init(value),
            network,
        )

    def with_policy(self, learner: IQLLearner, policy: SoftPolicy) -> IQLLearner:
        return learner.replace(policy=policy, target_critics=policy.critics)

    def carry_over(self, state: OffPolicyState, source: Agent, learned: PyTree) -> OffPolicyState:
        """The V of another run of IQL."""
        if not isinstance(source, IQL):
            return state
        return state.replace(learner=state.learner.replace(value=learned.learner.value))

    def next_action(self, learner: IQLLearner, key: Key, batch: ReplayBatch) -> tuple[Any, Any]:
        """The greedy action. No target uses it, but a critic's batch normalisation sees it."""
        outputs = learner.policy.run_actor(batch.next_obs)
        action = learner.policy.distribution(outputs, batch.next_action_mask).mode()
        return (None if learner.policy.is_discrete else action), None

    def targets(self, learner: IQLLearner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`."""
        next_value = learner.run_value(batch.next_obs).main[:, 0]
        return td_target(batch.reward, batch.discount, next_value)

    def value_loss(self, advantage: jax.Array, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that V minimises, given u `[N]`, and metrics whose means are logged."""
        loss = jnp.where(advantage < 0, 1 - self.expectile, self.expectile) * advantage**2
        return (batch.weight * loss).mean(), {"value_loss": loss}

    def actor_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises. `prediction.value` is u for the data's actions."""
        exponent = jnp.minimum(
            self.inverse_temperature * prediction.value, jnp.log(self.max_weight)
        )
        pi, weight = prediction.distribution, jnp.exp(exponent)
        is_choice = isinstance(pi, Categorical)
        cloning = -pi.log_prob(batch.action) if is_choice else pi.cloning_loss(batch.action)
        loss = weight * cloning
        return loss.mean(), {"actor_loss": loss, "cloning_weight": weight}

    def learn(
        self,
        learner: IQLLearner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[IQLLearner, jax.Array, Diagnostics]:
        target_key, critic_key, value_key, actor_key = draws.split(key, 4)
        batch = batch.replace(target=self.targets(learner, target_key, batch))
        slow = learner.policy.replace(critics=learner.target_critics)
        q = slow.q_values(batch.obs, batch.action)
        q = jax.vmap(action_value, (0, None))(q, batch.action) if slow.is_discrete else q[..., 0]

        def loss(params: Params) -> tuple[jax.Array, PyTree]:
            outputs = learner.replace(value=params).run_value(batch.obs, value_key)
            value = outputs.main[:, 0]
            total, metrics = self.value_loss(self.target_value(target_key, q) - value, batch)
            return total, (with_statistics(params, outputs.statistics), value, metrics)

        gradient = jax.grad(loss, has_aux=True, allow_int=True)
        grads, (params, value, metrics) = gradient(learner.value)
        optimizer = self.make_critic_optimizer(factor)
        params, state, _ = optimizer.step(params, grads, learner.value_optimizer)
        learner = learner.replace(value=params, value_optimizer=state)
        learner, error, critic_metrics = self.update_critics(
            learner, target_key, critic_key, batch, factor
        )

        def assess(policy: SoftPolicy, outputs: Outputs) -> dict[str, Any]:
            pi = policy.distribution(outputs, batch.action_mask)
            return {"distribution": pi, "value": self.actor_value(q) - value}

        def update(learner: IQLLearner) -> tuple[IQLLearner, Metrics]:
            return self.update_actor(learner, actor_key, batch, factor, assess)[:2]

        learner, actor_metrics = self.delayed(move_targets, update, learner)
        targets = self.update_target(learner.target_critics, learner.policy.critics)
        metrics = critic_metrics | metrics
        return learner.replace(target_critics=targets), error, {**actor_metrics, **metrics}
