"""Deep Q-learning."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.off_policy import OffPolicyAgent, OffPolicyState, ReplayBatch
from openclaw_jax.agents.q_policy import EpsilonGreedyAgent, QPolicy
from openclaw_jax.core.experience import Clock, Diagnostics, Metrics, Transition, View
from openclaw_jax.core.pytree import Action, Key, Memory, Params
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.heads import Headed
from openclaw_jax.learning.losses import regression_loss
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import action_value, greedy_action, td_target
from openclaw_jax.learning.schedules import ramp


class QLearner(Record):
    """The Q network, its target network, and its optimiser."""

    policy: QPolicy
    target: Params
    optimizer: OptimizerState


class DQN(OffPolicyAgent, EpsilonGreedyAgent):
    """DQN (Mnih et al. 2015) for Discrete actions, with masks.

    Q(s, a) regresses on r + γⁿ Q_target(s′, a′), where a′ is the best legal action according to
    the target network, or with `double`, to the online network (van Hasselt et al. 2016).
    `dueling` follows Wang et al. 2016, with both streams sharing all hidden layers.

    Every `target_period` gradient updates, the target network moves a fraction `tau` of the way to
    the online network.

    >>> soft = DQN(target_period=1, tau=0.005)
    """

    num_envs: int = 4
    learning_rate: float = 1e-3
    max_grad_norm: float | None = 10.0
    batch_size: int = 64
    tau: float = 1.0
    target_period: int = setting(100, "Gradient updates between moves of the target network.")
    double: bool = setting(True, "Choose the next action with the online network.")

    @property
    def target_interval(self) -> int:
        return self.target_period

    def init_learner(self, key: Key, spec: Spec) -> QLearner:
        heads = tuple(self.auxiliary_heads(spec).items())
        network = Headed(
            self.torso(), self.output_count(spec), 0.1, auxiliary=heads, precision=self.precision
        )
        policy = self.init_policy(key, spec, network)
        return QLearner(policy, policy.params, self.make_optimizer().init(policy.params))

    def with_policy(self, learner: QLearner, policy: QPolicy) -> QLearner:
        return learner.replace(policy=policy, target=policy.params)

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def act(
        self, state: OffPolicyState, memory: Memory, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[Action, Memory, jax.Array]:
        policy = state.learner.policy
        epsilon = self._epsilon(state, clock)
        index = self.explore(policy.run(view.obs).main, view.action_mask, noise, epsilon)
        return policy.spec.action_space.from_index(index), memory, index

    def targets(self, learner: QLearner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`."""
        later = learner.policy.replace(params=learner.target).run(batch.next_obs).main
        chooser = learner.policy.run(batch.next_obs).main if self.double else later
        next_value = action_value(later, greedy_action(chooser, batch.next_action_mask))
        return td_target(batch.reward, batch.discount, next_value)

    def critic_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the Q network minimises, and metrics whose means are logged."""
        loss = regression_loss(prediction.value, batch.target, self.huber_delta)
        return (batch.weight * loss).mean(), {"critic_loss": loss, "q_value": prediction.value}

    def learn(
        self,
        learner: QLearner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        move_targets: jax.Array,
    ) -> tuple[QLearner, jax.Array, Diagnostics]:
        batch = batch.replace(target=self.targets(learner, key, batch))

        def loss(params: Params) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            policy = learner.policy.replace(params=params)
            outputs = policy.run(batch.obs, key=key)
            taken = action_value(outputs.main, batch.action)
            total, metrics = self.critic_loss(
                Prediction.of(policy, key, outputs, value=taken), batch
            )
            return total, (taken, metrics)

        grads, (taken, metrics) = jax.grad(loss, has_aux=True)(learner.policy.params)
        params, optimizer, norm = self.make_optimizer(factor).step(
            learner.policy.params, grads, learner.optimizer
        )
        target = jax.lax.cond(
            move_targets, self.update_target, lambda target, _: target, learner.target, params
        )
        learner = QLearner(learner.policy.replace(params=params), target, optimizer)
        return learner, jnp.abs(taken - batch.target), metrics | {"critic_grad_norm": norm}

    def update(
        self, state: OffPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OffPolicyState, Diagnostics]:
        state, diagnostics = super().update(state, key, rollout, clock)
        return state, {**diagnostics, "epsilon": self._epsilon(state, clock)}

    def _epsilon(self, state: OffPolicyState, clock: Clock) -> jax.Array:
        """A run that starts from another's policy never acts wholly at random."""
        start = jnp.where(self.epsilon_start == 1, self.epsilon_end, self.epsilon_start)
        adopted = ramp(start, self.epsilon_end, self.epsilon_fraction, clock.progress)
        return jnp.where(state.phase.is_adopted, adopted, self.epsilon(clock))
