"""Parallelised Q-learning."""

import jax
import jax.numpy as jnp

from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.q_policy import EpsilonGreedyAgent, QPolicy
from openclaw_jax.agents.rollouts import Acted, RolloutAgent, RolloutBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.experience import Clock, Metrics, Transition, View, check_metrics
from openclaw_jax.core.pytree import Action, Key, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.minibatches import run_epochs
from openclaw_jax.learning.networks import Activation
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.q_values import action_value, greedy_action
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.returns import gae
from openclaw_jax.learning.stateful import with_statistics


class PQNState(Record):
    """Everything PQN carries between iterations."""

    policy: QPolicy
    optimizer: OptimizerState
    extras: PyTree  # from `init_extras`


class PQN(EpsilonGreedyAgent, RolloutAgent):
    """PQN (Gallici et al. 2024) for Discrete actions, with masks: no replay, no target network.

    Many environments side by side and layer normalisation keep Q-learning stable. With
    V(s) = max Q(s, ·) over the legal actions, Q(sₜ, aₜ) regresses on Peng's Q(λ) return

        Gₜ = rₜ + γ ((1 − λ) V(sₜ₊₁) + λ Gₜ₊₁),

    computed once for each rollout. After a time limit and at the rollout's end, Gₜ₊₁ is V(sₜ₊₁).
    The paper uses RAdam, which is `optimizer=optax.radam` here.

    >>> PQN(q_lambda=0.9).layer_norm
    True
    """

    num_envs: int = 32
    rollout_steps: int = 32
    activation: Activation = "relu"
    layer_norm: bool = True
    learning_rate: float = 1e-3
    max_grad_norm: float | None = 10.0
    epochs: int = setting(4, "Passes over each rollout.")
    minibatches: int = setting(4, "Gradient updates per pass; must divide the rollout.")
    q_lambda: float = setting(0.65, "λ of the Q(λ) return; 0 is one-step Q-learning.", high=1)

    def validate(self) -> None:
        self.check_minibatches(self.minibatches)

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if self.rollout_steps == 1:
            unused["q_lambda"] = Unused("with rollout_steps=1", "rollout_steps", is_usual=True)
        return unused

    def init(self, key: Key, spec: Spec) -> PQNState:
        network_key, extras_key = draws.split(key, 2)
        network = self.headed(
            self.torso(), self.output_count(spec), 0.1, self.auxiliary_heads(spec)
        )
        policy = self.init_policy(network_key, spec, network)
        optimizer = self.make_optimizer().init(policy.params)
        return PQNState(policy, optimizer, self.init_extras(extras_key, spec))

    def init_memory(self, spec: Spec) -> jax.Array | None:
        return self.empty_memory(self.headed(self.torso(), self.output_count(spec), 0.1))

    def act(
        self, state: PQNState, memory: jax.Array | None, noise: jax.Array, view: View, clock: Clock
    ) -> tuple[Action, jax.Array | None, Acted]:
        sequences = None if memory is None else Sequences.of_one_step(memory, view.first)
        outputs = state.policy.run(view.obs, sequences)
        epsilon = self.epsilon(clock) * self.shares_by_row()
        index = self.explore(outputs.main, view.action_mask, noise, epsilon)
        value = action_value(outputs.main, greedy_action(outputs.main, view.action_mask))
        acted = Acted(index, None, memory, None if memory is None else view.first, value)
        return state.policy.spec.action_space.from_index(index), outputs.memory, acted

    def targets(self, rollout: Transition, value: jax.Array, next_value: jax.Array) -> jax.Array:
        """What Q(s, a) should be `[T, B]`, given the highest legal Q of `obs` and `next_obs`.

        `next_value` means nothing where the episode has terminated.
        """
        ends = rollout.terminated, rollout.truncated
        return value + gae(rollout.reward, value, next_value, *ends, self.gamma, self.q_lambda)

    def critic_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The number that the Q network minimises, and metrics whose means are logged."""
        loss = batch.weighted(prediction.value_loss(batch.target, self.huber_delta))
        return loss.mean(), {"critic_loss": loss, "q_value": batch.weighted(prediction.value)}

    def prepare(self, state: PQNState, rollout: Transition) -> RolloutBatch:
        """Value a rollout's observations, and attach targets."""
        rollout = self.following_edits(state.policy, rollout)
        sequences = {} if self.recurrent is None else {"critic": rollout.extras.sequences()}

        def value_of(observed: PyTree, sequences: Sequences | None) -> PyTree:
            obs, action_mask = observed
            return state.policy.best_value(obs, action_mask, sequences)

        value, next_value, _ = self.values_of(value_of, rollout, sequences.get("critic"))
        target = self.targets(rollout, value, next_value)
        advantage = target - value if getattr(target, "shape", None) == value.shape else None
        return self.make_batch(rollout, value, advantage, target, sequences)

    def estimate_advantages(self, state: PQNState, rollout: Transition) -> jax.Array | None:
        advantage = self.prepare(state, rollout).advantage
        return None if advantage is None else self._by_time(advantage, rollout)

    def update(
        self, state: PQNState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[PQNState, Metrics]:
        def loss(
            params: Params, batch: RolloutBatch, key: Key
        ) -> tuple[jax.Array, Metrics, Params]:
            policy = state.policy.replace(params=params["critic"])
            outputs = policy.run(batch.obs, batch.sequences.get("critic"), key)
            prediction = Prediction.of_critic(policy, key, outputs, batch.action)
            total, metrics = self.critic_loss(prediction, batch.replace(extras=state.extras))
            check_metrics(metrics, len(batch.reward))
            return total, metrics, with_statistics(params, outputs.statistics)

        batch = self.prepare(state, rollout)
        optimizer = self.make_optimizer(self.rate_factor(clock))
        params, states, metrics = run_epochs(
            loss,
            {"critic": state.policy.params},
            {"critic": optimizer},
            {"critic": state.optimizer},
            batch.grouped(),
            self.shuffle(key, batch, self.epochs, self.minibatches),
            prepare=RolloutBatch.ungrouped,
        )
        encoder = state.policy.encoder.update(rollout.obs, rollout.active)
        policy = state.policy.replace(params=params["critic"], encoder=encoder)
        metrics |= {"epsilon": self.epsilon(clock), "learning_rate": jnp.asarray(optimizer.rate)}
        return state.replace(policy=policy, optimizer=states["critic"]), metrics
