"""What PPO, A2C and TRPO share: a stochastic actor, a critic, and advantages."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.agents.actor_critic_policy import ActorCriticPolicy, Values
from openclaw_jax.agents.architecture import Architecture
from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.critics import ActorCriticAgent
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.rollouts import Acted, RolloutAgent, RolloutBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws, registry
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import Clock, Metrics, Transition, View, check_metrics
from openclaw_jax.core.pytree import Action, Key, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.second_core import side_by_side
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, Space
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning import returns
from openclaw_jax.learning.distributions import (
    Distribution,
    continuous_size,
    correlate,
    output_size,
    standard_noise,
)
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.minibatches import Minibatches, run_epochs
from openclaw_jax.learning.optimizers import OptimizerState
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.stateful import with_statistics

# What gradient steps give: the parameters and the optimisers' states, each by the name of their
# network ("actor" or "critic"), and the metrics.
Fitted = tuple[dict[str, Params], dict[str, OptimizerState], Metrics]


class OnPolicyState(Record):
    """Everything an on-policy agent carries between iterations."""

    policy: ActorCriticPolicy
    actor_optimizer: OptimizerState
    critic_optimizer: OptimizerState
    running_return: jax.Array | None  # [B], present if rewards are normalised
    critic_memory: jax.Array | None  # [B, memory], present if the critic is recurrent
    extras: PyTree  # from `init_extras`

    def parts(self, *names: str) -> tuple[dict[str, Params], dict[str, OptimizerState]]:
        """The parameters and the optimisers' states of "actor", "critic" or both."""
        params = {name: getattr(self.policy, name) for name in names}
        return params, {name: getattr(self, f"{name}_optimizer") for name in names}


class ActingMemory(Record):
    """What acting carries from step to step, with a leading axis of `num_envs`."""

    noise: PyTree  # the last Gaussian noise of each Box among the actions
    network: jax.Array | None  # the memory of a recurrent actor


class OnPolicyAgent(RolloutAgent, ActorCriticAgent):
    """Acts by the current policy, and estimates advantages with a critic.

    Override `actor_loss`, `critic_loss` or `advantages` to change an algorithm, and `update` to
    write a new one.
    """

    architecture: str | Callable[..., Architecture] = setting(
        "dense",
        "Dense heads on the torso, an application's networks, or in Python your own subclass of "
        "Architecture.",
        choices=lambda: registry.ARCHITECTURES,
    )
    shared_torso: bool = setting(False, "Let the critic be a head on the actor's torso.")
    critic_weight: float = setting(0.5, "With a shared torso, the weight of the critic's loss.")
    gae_lambda: float = setting(0.95, "λ of generalised advantage estimation.", high=1)
    entropy_bonus: float = setting(0.0, "Weight of the policy's entropy in its objective.")
    normalize_reward: bool = setting(False, "Divide rewards by the running spread of returns.")
    initial_std: float = setting(1.0, "The Gaussian's standard deviation at first.", above=0)
    squash: bool = setting(False, "Keep actions within bounds by tanh, in place of clipping them.")
    noise_correlation: float = setting(
        0.0, "Correlation of Gaussian exploration noise between consecutive steps.", below=1
    )

    def validate(self) -> None:
        kind = self.architecture
        if callable(kind) and not (isinstance(kind, type) and issubclass(kind, Architecture)):
            raise InputError(
                f"architecture must be a subclass of Architecture, got {kind!r}. For a torso of "
                "your own, try network=... instead."
            )
        if self.shared_torso and self.actor_obs:
            raise InputError(
                "With a shared torso, the critic cannot see more than the actor. "
                "Try shared_torso=False, or actor_obs=()."
            )

    @property
    def can_use_second_core(self) -> bool:
        return not self.shared_torso

    @property
    def builds_its_torso(self) -> bool:
        return self.architecture == "dense"

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if not self.shared_torso:
            unused["critic_weight"] = Unused("without shared_torso=True", "shared_torso")
        elif self.critic_network is None:
            unused.pop("critic_hidden", None)
        if not continuous_size(spec.action_space):
            gaussian = "noise_correlation", "initial_std", "squash"
            unused |= dict.fromkeys(gaussian, Unused("when no action is continuous"))
        if self.rollout_steps == 1:
            unused["gae_lambda"] = Unused("with rollout_steps=1", "rollout_steps", is_usual=True)
        return unused

    def make_architecture(self) -> Architecture:
        """What builds the actor and the critic."""
        kind = self.architecture
        return (kind if callable(kind) else registry.ARCHITECTURES.load(kind))(self)

    def check(self, spec: Spec) -> None:
        self.make_architecture().check(spec)
        for space in jax.tree.leaves(spec.action_space):
            if self.squash and isinstance(space, Box) and not space.bounded:
                raise InputError(f"squash needs finite bounds, got {space}. Try squash=False.")

    def training_env(self, env: Any) -> Any:
        return self.make_architecture().training_env(env)

    def init(self, key: Key, spec: Spec) -> OnPolicyState:
        actor_key, critic_key, extras_key = draws.split(key, 3)
        policy = self.make_architecture().init_policy(actor_key, critic_key, spec)
        return OnPolicyState(
            policy,
            actor_optimizer=self.make_optimizer().init(policy.actor),
            critic_optimizer=self.make_critic_optimizer().init(policy.critic),
            running_return=jnp.zeros(self.num_envs, jnp.float32) if self.normalize_reward else None,
            critic_memory=self.empty_memory(policy.critic_network),
            extras=self.init_extras(extras_key, policy.spec),
        )

    def carry_over(self, state: OnPolicyState, source: Agent, learned: PyTree) -> OnPolicyState:
        """The learned spread stays, unless `initial_std` asks for a new one."""
        actor = state.policy.actor
        if "log_std" not in actor or self.initial_std in (1, getattr(source, "initial_std", 1)):
            return state
        log_std = np.full(actor["log_std"].shape, np.log(self.initial_std), np.float32)
        return state.replace(policy=state.policy.replace(actor=actor | {"log_std": log_std}))

    def init_memory(self, spec: Spec) -> ActingMemory:
        def noise(space: Space) -> jax.Array | None:
            is_box = isinstance(space, Box)
            return jnp.zeros((self.num_envs, output_size(space)), jnp.float32) if is_box else None

        actor, _ = self.make_architecture().networks(spec)
        return ActingMemory(jax.tree.map(noise, spec.action_space), self.empty_memory(actor))

    def draw(self, key: Key, spec: Spec) -> PyTree:
        return standard_noise(key, spec.action_space, (self.num_envs,))

    def behaviour(self, pi: Distribution) -> Distribution:
        """The distribution from which actions are drawn in training; by default, π itself."""
        return pi

    def act(
        self, state: OnPolicyState, memory: ActingMemory, noise: PyTree, view: View, clock: Clock
    ) -> tuple[Action, ActingMemory, Acted]:
        """Draw an action from the behaviour distribution, and record its log probability.

        With correlated noise, the recorded density is each step's marginal one. It ignores the
        noise of earlier steps, so it is exact only for a correlation of 0.
        """

        def correlated(fresh: jax.Array, last: jax.Array | None) -> jax.Array:
            if last is None:
                return fresh
            return correlate(last, fresh, view.first, self.noise_correlation)

        noise = jax.tree.map(correlated, noise, memory.noise)
        kept = jax.tree.map(lambda now, last: None if last is None else now, noise, memory.noise)
        first, sequences = None, None
        if memory.network is not None:
            first, sequences = view.first, Sequences.of_one_step(memory.network, view.first)
        pi, outputs = state.policy.run_actor(view.obs, view.action_mask, sequences)
        pi = self.behaviour(pi)
        action = pi.from_noise(noise)
        value = None
        if self.shared_torso and self.recurrent is None:
            value = Values.of(state.policy.run_value_head(outputs))
        acted = Acted(action, pi.log_prob(action), memory.network, first, value)
        return pi.to_env(action), ActingMemory(kept, outputs.memory), acted

    def advantages(
        self, rollout: Transition, value: jax.Array, next_value: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The advantages and the critic's targets, each `[T, B]`. By default, GAE and λ-returns.

        Args:
            rollout: Its rewards are in the critic's units.
            value: V(obs).
            next_value: V(next_obs), which means nothing where the episode has terminated.
        """
        advantage = returns.gae(
            rollout.reward,
            value,
            next_value,
            rollout.terminated,
            rollout.truncated,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
        )
        return advantage, advantage + value

    def advantages_from(
        self, state: OnPolicyState, rollout: Transition, now: Values, later: Values
    ) -> tuple[jax.Array, PyTree]:
        """`advantages`, given all that the critic says of `obs` and of `next_obs`."""
        return self.advantages(rollout, now.value, later.value)

    def actor_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises, and metrics whose means are logged."""
        raise MissingMethodError(self, "actor_loss", "OnPolicyAgent")

    def critic_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The number that the critic minimises, and metrics whose means are logged."""
        loss = batch.weighted(prediction.value_loss(batch.target))
        return loss.mean(), {"critic_loss": loss}

    def update(
        self, state: OnPolicyState, key: Key, rollout: Transition, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """By default, one gradient step for each network, on the whole rollout."""
        state, batch = self.prepare(state, rollout)
        return self.step_once(state, key, rollout, batch, clock)

    def step_once(
        self, state: OnPolicyState, key: Key, rollout: Transition, batch: RolloutBatch, clock: Clock
    ) -> tuple[OnPolicyState, Metrics]:
        """The rest of an update that takes one gradient step on a whole prepared batch."""
        order = self.shuffle(key, batch, epochs=1, minibatches=1)
        actor, critic = side_by_side(
            lambda: self.fit_actor(state, batch, order, clock),
            lambda: self.fit_critic(state, batch, order, clock),
        )
        return self.finish(state, rollout, batch, actor, critic)

    def prepare(
        self, state: OnPolicyState, rollout: Transition
    ) -> tuple[OnPolicyState, RolloutBatch]:
        """Scale a rollout's rewards, value its observations, and attach advantages and targets."""
        policy, sequences, drawn = state.policy, {}, rollout.extras.action
        rollout = self.following_edits(policy, rollout)
        if policy.return_moments is not None and state.running_return is not None:
            carried, totals = returns.running_returns(
                state.running_return, rollout.reward, rollout.done, gamma=self.gamma
            )
            moments = policy.return_moments.update(totals, rollout.active)
            policy = policy.replace(return_moments=moments)
            state = state.replace(policy=policy, running_return=carried)
            rollout = rollout.replace(reward=rollout.reward / policy.reward_scale)
        if self.recurrent is not None:
            sequences["actor"] = rollout.extras.sequences()
        if self.recurrent is not None and (self.shared_torso or state.critic_memory is not None):
            sequences["critic"] = rollout.extras.sequences(state.critic_memory)

        def value_of(observed: PyTree, sequences: Sequences | None) -> PyTree:
            outputs = policy.run_critic(observed[0], sequences)
            return Values.of(outputs), outputs.memory

        now, later, memory = self.values_of(value_of, rollout, sequences.get("critic"))
        if state.critic_memory is not None:
            state = state.replace(critic_memory=memory)
        advantage, target = self.advantages_from(state, rollout, now, later)
        batch = self.make_batch(rollout, now.value, advantage, target, sequences)
        if rollout.extras.action is not drawn:
            batch = self._with_log_probs(policy, batch, self._flatten(drawn))
        return state, batch

    def estimate_advantages(self, state: OnPolicyState, rollout: Transition) -> jax.Array:
        return self._by_time(self.prepare(state, rollout)[1].advantage, rollout)

    def _with_log_probs(
        self, policy: ActorCriticPolicy, batch: RolloutBatch, drawn: Action
    ) -> RolloutBatch:
        """The batch, where each edited action has the log probability that it would have had."""
        pi, _ = policy.run_actor(batch.obs, batch.action_mask, batch.sequences.get("actor"))
        same = jax.tree.map(lambda x, y: (x == y).reshape(len(x), -1).all(1), batch.action, drawn)
        is_kept = jnp.stack(jax.tree.leaves(same)).all(0)
        log_prob = self.behaviour(pi).log_prob(batch.action)
        return batch.replace(log_prob=jnp.where(is_kept, batch.log_prob, log_prob))

    def check_standardizable(self, samples: int, scope: str) -> None:
        """Refuse to standardise advantages over one sample."""
        if samples == 1:
            raise InputError(
                f"A {scope} holds one sample, whose standardised advantage is always 0. Collect "
                f"more (rollout_steps={2 * self.rollout_steps}) or set "
                "advantage_normalization='off'."
            )

    def fit_actor(
        self,
        state: OnPolicyState,
        batch: RolloutBatch,
        order: Minibatches,
        clock: Clock,
        *,
        standardize: bool = False,
        stop: Callable[[Metrics], jax.Array] | None = None,
    ) -> Fitted:
        """Gradient steps on `actor_loss`. With a shared torso, they train the value head too.

        Args:
            standardize: Whether to standardise the advantages of each minibatch.
            stop: Ends the steps early; see `learning.run_epochs`.
        """

        def loss(params: Params, batch: RolloutBatch, key: Key) -> tuple[Any, Metrics, Params]:
            batch = batch.ungrouped().replace(extras=state.extras)
            batch = batch.standardized() if standardize else batch
            policy, sequences = state.policy.replace(**params), batch.sequences.get("actor")
            pi, outputs = policy.run_actor_to_learn(
                state.policy.actor, batch.obs, batch.action_mask, sequences, key
            )
            prediction = Prediction.of(policy, key, outputs, distribution=pi)
            total, metrics = self.actor_loss(prediction, batch)
            check_metrics(metrics, len(batch.reward))
            moved = {"actor": with_statistics(policy.actor, outputs.statistics)}
            if not self.shared_torso:
                return total, metrics, moved
            outputs = policy.run_value_head(outputs, key)
            critic_loss, critic_metrics, critic = self._critic_loss(policy, key, outputs, batch)
            total += self.critic_weight * critic_loss
            return total, metrics | critic_metrics, moved | critic

        factor = self.rate_factor(clock)
        optimizers = {"actor": self.make_optimizer(factor)}
        if self.shared_torso:
            optimizers["critic"] = self.make_critic_optimizer(factor)
        params, states = state.parts(*optimizers)
        params, states, metrics = run_epochs(
            loss, params, optimizers, states, batch.grouped(), order, stop=stop
        )
        return params, states, metrics | {"learning_rate": jnp.asarray(optimizers["actor"].rate)}

    def fit_critic(
        self, state: OnPolicyState, batch: RolloutBatch, order: Minibatches, clock: Clock
    ) -> Fitted:
        """Gradient steps on `critic_loss`. With a shared torso, `fit_actor` takes them instead."""
        if self.shared_torso:
            return {}, {}, {}

        def loss(params: Params, batch: RolloutBatch, key: Key) -> tuple[Any, Metrics, Params]:
            policy, batch = state.policy.replace(**params), batch.ungrouped()
            outputs = policy.run_critic(batch.obs, batch.sequences.get("critic"), key)
            return self._critic_loss(policy, key, outputs, batch.replace(extras=state.extras))

        optimizers = {"critic": self.make_critic_optimizer(self.rate_factor(clock))}
        params, states = state.parts("critic")
        return run_epochs(loss, params, optimizers, states, batch.grouped(), order)

    def _critic_loss(
        self, policy: ActorCriticPolicy, key: Key, outputs: Outputs, batch: RolloutBatch
    ) -> tuple[Any, Metrics, Params]:
        prediction = Prediction.of_critic(policy, key, outputs)
        loss, metrics = self.make_architecture().critic_loss(prediction, batch)
        check_metrics(metrics, len(batch.reward))
        return loss, metrics, {"critic": with_statistics(policy.critic, outputs.statistics)}

    def finish(
        self,
        state: OnPolicyState,
        rollout: Transition,
        batch: RolloutBatch,
        actor: Fitted,
        critic: Fitted,
    ) -> tuple[OnPolicyState, Metrics]:
        """The state with the new weights and observation moments, and the update's metrics."""
        params, states, metrics = (a | c for a, c in zip(actor, critic, strict=True))
        if getattr(batch.target, "shape", None) == batch.value.shape:
            metrics["explained_variance"] = returns.explained_variance(
                batch.value, batch.target, where=batch.active
            )
        # The observation moments are updated last, so that learning and acting normalise alike.
        encoder = state.policy.encoder.update(rollout.obs, rollout.active)
        optimizers = {f"{name}_optimizer": new for name, new in states.items()}
        policy = state.policy.replace(**params, encoder=encoder)
        return state.replace(policy=policy, **optimizers), metrics
