"""Soft actor-critic."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.replay_records import OffPolicyState, ReplayBatch
from openclaw_jax.agents.soft_actor import SoftActorAgent, SoftPolicy
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Diagnostics, Metrics
from openclaw_jax.core.pytree import Key, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import (
    Categorical,
    SquashedGaussian,
    legal_or_all,
)
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.optimizers import Optimizer, OptimizerState
from openclaw_jax.learning.q_values import td_target

_TRAINED = 0.05  # the share of the default temperature with which a trained policy starts


def _drawn(pi: Categorical | SquashedGaussian, key: Key) -> tuple[jax.Array | None, jax.Array]:
    """An action and its log π. Critics value all Discrete actions, so those need only the mean."""
    if isinstance(pi, Categorical):
        return None, -pi.entropy()
    return pi.draw(draws.normal(key, pi.mean.shape))


def _expected(pi: Categorical | SquashedGaussian, q: jax.Array) -> jax.Array:
    """The mean of Q under π `[N]`: exact for Discrete actions, and else that of the drawn one."""
    return (jnp.exp(pi.log_probs[:, 0]) * q).sum(1) if isinstance(pi, Categorical) else q[:, 0]


class SACLearner(Record):
    """The networks, the target critics, the temperature, and their optimisers."""

    policy: SoftPolicy
    target_critics: tuple[Params, ...]
    log_temperature: jax.Array  # [1]
    actor_optimizer: OptimizerState
    critic_optimizers: tuple[OptimizerState, ...]
    temperature_optimizer: OptimizerState


class SAC(SoftActorAgent):
    """SAC (Haarnoja et al. 2018) for a bounded Box or MultiDiscrete levels, and for Discrete
    actions with masks (Christodoulou 2019).

    With the temperature α, the critics regress on

        r + γⁿ (minᵢ Qᵢ_target(s′, a′) − α log π(a′ | s′)),  a′ ~ π,

    and the actor minimises α log π(a | s) − minᵢ Qᵢ(s, a). α is learned, so that the entropy
    approaches its target. Entropy is that of actions stretched to [−1, 1]. With `n_step` above 1,
    the steps in between earn no entropy.

    >>> fixed_temperature = SAC(temperature=0.2, learn_temperature=False)
    """

    temperature: float = setting(1.0, "α at first: the weight of the entropy.", above=0)
    learn_temperature: bool = setting(True, "Adjust α so that the entropy meets its target.")
    target_entropy: float | None = setting(
        None,
        "The entropy that α aims at. By default, minus the number of continuous actions.",
        low=-float("inf"),
    )
    target_entropy_share: float = setting(
        0.5, "For Discrete actions, that default as a share of log(legal actions).", high=1
    )

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if not isinstance(spec.action_space, Discrete):
            unused["target_entropy_share"] = Unused("unless actions are Discrete")
        if not self.learn_temperature:
            fixed = Unused("with learn_temperature=False", "learn_temperature")
            unused |= {"target_entropy": fixed, "target_entropy_share": fixed}
        elif self.target_entropy is not None:
            unused["target_entropy_share"] = Unused("beside target_entropy", "target_entropy")
        return unused

    @property
    def _log_temperature(self) -> jax.Array:
        return jnp.log(jnp.full(1, self.temperature, jnp.float32))

    def init_learner(self, key: Key, spec: Spec) -> SACLearner:
        policy, log_temperature = self.init_soft_policy(key, spec), self._log_temperature
        return SACLearner(
            policy,
            policy.critics,
            log_temperature,
            self.make_optimizer().init(policy.actor),
            tuple(map(self.make_critic_optimizer().init, policy.critics)),
            Optimizer().init(log_temperature),
        )

    def with_policy(self, learner: SACLearner, policy: SoftPolicy) -> SACLearner:
        """The default temperature would make a trained policy random again, so it starts lower."""
        if self.learn_temperature and self.temperature == type(self).temperature:
            learner = learner.replace(log_temperature=self._log_temperature + math.log(_TRAINED))
        return learner.replace(policy=policy, target_critics=policy.critics)

    def carry_over(self, state: OffPolicyState, source: Agent, learned: PyTree) -> OffPolicyState:
        """The temperature that another run of SAC has learned."""
        is_same = isinstance(source, SAC) and self.temperature == source.temperature
        if not (is_same and self.learn_temperature):
            return state
        learner = state.learner.replace(log_temperature=learned.learner.log_temperature)
        return state.replace(learner=learner)

    def next_action(self, learner: SACLearner, key: Key, batch: ReplayBatch) -> tuple[Any, Any]:
        outputs = learner.policy.run_actor(batch.next_obs)
        return _drawn(learner.policy.distribution(outputs, batch.next_action_mask), key)

    def targets(self, learner: SACLearner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`."""
        policy, (action, log_prob) = learner.policy, self.next_action(learner, key, batch)
        _, q = self.run_target_critics(learner, key, batch, action)
        pi = policy.distribution(policy.run_actor(batch.next_obs), batch.next_action_mask)
        next_value = _expected(pi, q) - jnp.exp(learner.log_temperature) * log_prob
        return td_target(batch.reward, batch.discount, next_value)

    def actor_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises, and metrics whose means are logged."""
        loss = prediction.temperature * prediction.log_prob - prediction.value
        return loss.mean(), {"actor_loss": loss}

    def default_target_entropy(self, policy: SoftPolicy, batch: ReplayBatch) -> jax.Array | float:
        """What stands for `target_entropy=None`, for each sample or for all."""
        if not policy.is_discrete:
            return -float(batch.action.shape[1])
        mask = batch.action_mask
        legal = policy.spec.mask_size if mask is None else legal_or_all(mask).sum(1)
        return self.target_entropy_share * jnp.log(legal)

    def update_temperature(
        self, learner: SACLearner, batch: ReplayBatch, entropy: jax.Array, factor: jax.Array
    ) -> SACLearner:
        """One gradient step on log α × (entropy − target), given each sample's entropy `[N]`."""
        target: Any = self.target_entropy
        if target is None:
            target = self.default_target_entropy(learner.policy, batch)
        gradient = (entropy - target).mean()[None]
        stepped, state, _ = Optimizer("adam", self.learning_rate * factor).step(
            learner.log_temperature, gradient, learner.temperature_optimizer
        )
        return learner.replace(log_temperature=stepped, temperature_optimizer=state)

    def learn(
        self,
        learner: SACLearner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[SACLearner, jax.Array, Diagnostics]:
        if not self.learn_temperature:  # the setting may have changed since the state was made
            learner = learner.replace(log_temperature=self._log_temperature)
        target_key, critic_key, actor_key, action_key = draws.split(key, 4)
        batch = batch.replace(target=self.targets(learner, target_key, batch))
        learner, error, metrics = self.update_critics(
            learner, target_key, critic_key, batch, factor
        )
        temperature = jnp.exp(learner.log_temperature[0])

        def assess(policy: SoftPolicy, outputs: Outputs) -> dict[str, Any]:
            pi = policy.distribution(outputs, batch.action_mask)
            action, log_prob = _drawn(pi, action_key)
            q = _expected(pi, self.value_for_actor(policy, batch, action))
            return dict(distribution=pi, value=q, log_prob=log_prob, temperature=temperature)

        def update(learner: SACLearner) -> tuple[SACLearner, Metrics]:
            learner, metrics, log_prob = self.update_actor(
                learner, actor_key, batch, factor, assess
            )
            if self.learn_temperature:
                learner = self.update_temperature(learner, batch, -log_prob, factor)
            return learner, metrics | {"entropy": -log_prob}

        learner, actor_metrics = self.delayed(move_targets, update, learner)
        targets = self.update_target(learner.target_critics, learner.policy.critics)
        metrics |= {"temperature": temperature}
        return learner.replace(target_critics=targets), error, {**actor_metrics, **metrics}
