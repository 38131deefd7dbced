"""Deep Q-learning."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.off_policy import OffPolicyAgent
from openclaw_jax.agents.q_policy import EpsilonGreedyAgent, QPolicy
from openclaw_jax.agents.replay_records import OffPolicyState, ReplayBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.experience import Clock, Diagnostics, Metrics, Transition, View
from openclaw_jax.core.pytree import Action, Key, Memory, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import Categorical
from openclaw_jax.learning.heads import Headed
from openclaw_jax.learning.losses import quantile_loss
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import action_value, greedy_action
from openclaw_jax.learning.schedules import ramp
from openclaw_jax.learning.stateful import with_statistics
from openclaw_jax.learning.value_heads import Quantiles, ValueHead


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

    With `quantiles`, the network estimates that many quantiles of each action's return, and Q is
    their mean (Dabney et al. 2018). With `munchausen` (Vieillard et al. 2020), and the target
    network's π = softmax(Q / τ) over the legal actions, the target is

        r + α clip(τ log π(a | s), −1, 0) + γⁿ Σ π(a′ | s′) (Q_target(s′, a′) − τ log π(a′ | s′)).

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
    quantiles: int | None = setting(None, "Learn this many quantiles of each return.", high=1024)
    munchausen: bool = setting(False, "Add the scaled log probability of the action to its reward.")
    munchausen_weight: float = setting(0.9, "α: the weight of that term.", below=1)
    munchausen_temperature: float = setting(0.03, "τ of its softmax over Q.", above=0)

    @property
    def target_interval(self) -> int:
        return self.target_period

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if type(head := self.value_head()) is Quantiles:
            unused.pop("huber_delta", None)
        if not isinstance(head, Quantiles) or head.count != self.quantiles:
            unused["quantiles"] = Unused("with a value_head of its own")
        if self.munchausen:
            return unused | {"double": Unused("with munchausen=True", "munchausen")}
        names = "munchausen_weight", "munchausen_temperature"
        return unused | dict.fromkeys(names, Unused("without munchausen=True", "munchausen"))

    def value_head(self) -> ValueHead:
        return ValueHead() if self.quantiles is None else Quantiles(self.quantiles)

    def init_learner(self, key: Key, spec: Spec) -> QLearner:
        heads = tuple(self.auxiliary_heads(spec).items())
        network = Headed(
            self.torso(), self.output_count(spec), 0.1, auxiliary=heads, precision=self.precision
        )
        policy = self.init_policy(key, spec, network)
        return QLearner(policy, policy.params, self.make_optimizer().init(policy.params))

    def with_policy(self, learner: QLearner, policy: QPolicy) -> QLearner:
        return learner.replace(policy=policy, target=policy.params)

    def act(
        self, state: OffPolicyState, memory: Memory, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[Action, Memory, jax.Array]:
        policy = state.learner.policy
        shares = jnp.where(self.acts_at_random(state, clock), 1.0, self.shares_by_row())
        epsilon = self._epsilon(state, clock) * shares
        index = self.explore(policy.run(view.obs).main, view.action_mask, noise, epsilon)
        return policy.spec.action_space.from_index(index), memory, index

    def targets(self, learner: QLearner, key: Key, batch: ReplayBatch) -> jax.Array:
        """What Q(s, a) should be `[N]`; with quantiles, its equally likely returns `[N, K]`."""
        slow = learner.policy.replace(params=learner.target)
        later, reward = slow.run(batch.next_obs), batch.reward
        has_quantiles = isinstance(slow.value_head, Quantiles)
        returns = later.estimate if has_quantiles else later.main[..., None]  # [N, actions, K]
        if self.munchausen:
            tau, space = self.munchausen_temperature, slow.spec.action_space
            pi = Categorical.create(space, slow.run(batch.obs).main / tau, batch.action_mask)
            reward += self.munchausen_weight * jnp.clip(tau * pi.log_prob(batch.action), -1, 0)
            pi = Categorical.create(space, later.main / tau, batch.next_action_mask)
            chances = jnp.exp(pi.log_probs[:, 0, :, None])
            next_returns = (chances * returns).sum(1) + tau * pi.entropy()[:, None]
        else:
            chooser = learner.policy.run(batch.next_obs) if self.double else later
            next_returns = action_value(
                returns, greedy_action(chooser.main, batch.next_action_mask)
            )
        target = reward[:, None] + batch.discount[:, None] * next_returns
        return target if has_quantiles else target[:, 0]

    def critic_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the Q network minimises, and metrics whose means are logged."""
        if type(self.value_head()) is not Quantiles or self.huber_delta is None:
            loss = prediction.value_loss(batch.target, self.huber_delta)
        else:
            returns = batch.target.reshape(len(batch.target), -1)
            loss = quantile_loss(prediction.estimate, returns, self.huber_delta)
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

        def loss(params: Params) -> tuple[jax.Array, PyTree]:
            policy = learner.policy.replace(params=params)
            outputs = policy.run(batch.obs, key=key)
            prediction = Prediction.of_critic(policy, key, outputs, batch.action)
            total, metrics = self.critic_loss(prediction, batch)
            error = self.td_error(prediction, batch, metrics)
            return total, (with_statistics(params, outputs.statistics), error, metrics)

        gradient = jax.grad(loss, has_aux=True, allow_int=True)
        grads, (params, error, metrics) = gradient(learner.policy.params)
        params, optimizer, norm = self.make_optimizer(factor).step(params, grads, learner.optimizer)
        target = jax.lax.cond(
            move_targets, self.update_target, lambda target, _: target, learner.target, params
        )
        learner = QLearner(learner.policy.replace(params=params), target, optimizer)
        return learner, error, metrics | {"critic_grad_norm": norm}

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
