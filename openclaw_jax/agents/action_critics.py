"""What TD3, SAC and FlashSAC share: an actor, critics of its actions, and their gradient steps."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.agents.action_critic_policy import ActionCriticPolicy, Pairs
from openclaw_jax.agents.critics import ActorCriticAgent
from openclaw_jax.agents.edits import merged
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.off_policy import OffPolicyAgent
from openclaw_jax.agents.replay_records import Learner, ReplayBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, MissingMethodError
from openclaw_jax.core.experience import Average, Diagnostics, Metrics, Transition, check_metrics
from openclaw_jax.core.pytree import Key, Memory, Params, PyTree, merge_time_and_batch
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.heads import Headed, Outputs, WithAction, call_torso, init_params
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.stateful import statistics_of, with_statistics
from openclaw_jax.learning.unit_actions import from_unit, to_unit

P = TypeVar("P", bound=ActionCriticPolicy)


class _JoinedWithAction(nn.Module):
    """A critic on the actor's kind of torso: its features and the action go through more layers."""

    torso: nn.Module
    joint: nn.Module

    def __call__(self, obs: PyTree, action: jax.Array) -> jax.Array:
        return self.joint((call_torso(self.torso, obs), action))


def _combined(method: str, value: jax.Array, q: jax.Array) -> jax.Array:
    if jnp.shape(value) != q.shape[1:]:
        raise InputError(
            f"For Q of the shape {q.shape}, {method} gives {jnp.shape(value)}, where {q.shape[1:]} "
            "is needed. Combine the critics along the first axis alone, as q.mean(0) does."
        )
    return value


class ActionCriticAgent(OffPolicyAgent, ActorCriticAgent):
    """Regresses several critics on one target. Using the lowest of them counters overestimation."""

    hidden: tuple[int, ...] = (256, 256)
    max_grad_norm: float | None = None
    num_critics: int = setting(2, "Critics, each with weights of its own.", high=100)
    policy_delay: int = setting(1, "Critic updates per update of the actor.")

    @property
    def target_interval(self) -> int:
        return self.policy_delay

    def check(self, spec: Spec) -> None:
        space, name = spec.action_space, type(self).__name__
        if not (isinstance(space, Box) and space.bounded) and not isinstance(space, MultiDiscrete):
            other = "DQN or PPO" if isinstance(space, Discrete) else "PPO"
            raise InputError(
                f"{name} cannot act in {space}: it stretches its actions over a Box with finite "
                f"bounds, or over MultiDiscrete levels. Try {other}."
            )
        if spec.masked:
            raise InputError(f"{name} cannot respect this environment's action mask. Try PPO.")

    def stored_action(self, spec: Spec) -> jax.ShapeDtypeStruct:
        if isinstance(spec.action_space, Discrete):
            return super().stored_action(spec)
        return jax.ShapeDtypeStruct((math.prod(spec.action_space.shape),), jnp.float32)

    def replayed_action(self, space: Any, rollout: Transition) -> jax.Array:
        if isinstance(space, Discrete):
            return super().replayed_action(space, rollout)
        action, kept = rollout.action, rollout.extras
        unit = to_unit(space, action).reshape(*rollout.reward.shape, -1).astype(jnp.float32)
        if getattr(kept, "shape", None) != unit.shape:  # as in logged data, which has no extras
            return unit
        sent = from_unit(space, merge_time_and_batch(kept)).reshape(action.shape)
        return merged(space, action, sent, kept, unit)

    def init_memory(self, spec: Spec) -> Memory:
        """The last step's Gaussian noise, with which the next may be correlated."""
        return jnp.zeros((self.num_envs, *self.stored_action(spec).shape), jnp.float32)

    def draw(self, key: Key, spec: Spec) -> PyTree:
        return draws.normal(key, (self.num_envs, *self.stored_action(spec).shape))

    def _joins_action_later(self, spec: Spec) -> bool:
        """Whether the critics start with a user's torso that sees only the observation."""
        is_borrowed = callable(self.network) and self.critic_network is None
        return is_borrowed and not isinstance(spec.action_space, Discrete)

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if not self._joins_action_later(spec):
            return unused
        joint = ["critic_hidden", "activation", "layer_norm"]
        joint += ["hidden"] if self.critic_hidden is None else []
        return {name: why for name, why in unused.items() if name not in joint}

    def init_policy(self, kind: type[P], key: Key, spec: Spec, actor_outputs: int) -> P:
        """A policy with new weights."""
        spec.only(self.actor_obs)
        encoder, obs, head = self.make_encoder(spec), spec.zero_obs(1), self.make_value_head()
        torso, inputs, outputs = self.critic_torso(), encoder(obs), head.size
        if isinstance(spec.action_space, Discrete):
            outputs *= spec.action_space.n
        else:
            inputs = WithAction(inputs, jnp.zeros((1, self.stored_action(spec).size), jnp.float32))
        if self._joins_action_later(spec):
            hidden = self.hidden[-1:] if self.critic_hidden is None else self.critic_hidden
            joint = MLP(hidden, self.activation, self.layer_norm, parent=None)
            torso = _JoinedWithAction(torso, joint, parent=None)
        heads = [tuple(x.items()) for x in (self.auxiliary_heads(spec), self.critic_heads(spec))]
        actor = Headed(self.torso(), actor_outputs, 0.01, None, heads[0], self.precision)
        critic = Headed(torso, outputs, 0.1, None, heads[1], self.precision)
        actor_key, *critic_keys = draws.split(key, 1 + self.num_critics)
        weights = init_params(actor, actor_key, encoder(obs, self.actor_obs))
        critics = (init_params(critic, key, inputs) for key in critic_keys)
        return kind(
            spec,
            encoder,
            self.make_optimizer().constrained(weights),
            tuple(map(self.make_critic_optimizer().constrained, critics)),
            actor,
            critic,
            actor_keys=self.actor_obs,
            value_head=head,
        )

    def next_action(self, learner: Learner, key: Key, batch: ReplayBatch) -> tuple[Any, Any]:
        """The action in `next_obs` that a target values `[N, size]`, and its log probability."""
        raise MissingMethodError(self, "next_action", "ActionCriticAgent")

    def target_value(self, key: Key, q: jax.Array) -> jax.Array:
        """What a target makes of the target critics' Q `[critics, ...]`; by default, the lowest."""
        return q.min(0)

    def actor_value(self, q: jax.Array) -> jax.Array:
        """What the actor maximises of the critics' Q `[critics, ...]`; by default, the lowest."""
        return q.min(0)

    def run_target_critics(
        self, learner: Learner, key: Key, batch: ReplayBatch, next_action: jax.Array | None
    ) -> tuple[Outputs, jax.Array]:
        """The target critics' outputs for `next_obs` `[critics, N, ...]`, and `target_value`."""
        pairs = (batch.obs, batch.action), (batch.next_obs, next_action)
        choice_key, *keys = draws.split(draws.split(key, 1)[0], 1 + len(learner.target_critics))
        each = [
            learner.policy.run_critic_jointly(critic, *pairs, key)[1]
            for critic, key in zip(learner.target_critics, keys, strict=True)
        ]
        later = jax.tree.map(lambda *x: jnp.stack(x), *each)
        return later, _combined(
            "target_value", self.target_value(choice_key, later.main), later.main
        )

    def value_for_actor(self, policy: Any, batch: ReplayBatch, action: Any) -> jax.Array:
        """`actor_value` of the critics' Q for the batch's observations and these actions."""
        q = policy.q_values(batch.obs, action)
        return _combined("actor_value", self.actor_value(q), q)

    def targets(self, learner: Learner, key: Key, batch: ReplayBatch) -> PyTree:
        """What the critics regress on."""
        raise MissingMethodError(self, "targets", "ActionCriticAgent")

    def critic_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that each critic minimises, and metrics whose means are logged."""
        loss = prediction.value_loss(batch.target)
        return (batch.weight * loss).mean(), {"critic_loss": loss, "q_value": prediction.value}

    def actor_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that the actor minimises, and metrics whose means are logged."""
        raise MissingMethodError(self, "actor_loss", "ActionCriticAgent")

    def update_critics(
        self, learner: Learner, target_key: Key, key: Key, batch: ReplayBatch, factor: jax.Array
    ) -> tuple[Learner, jax.Array, Metrics]:
        """One gradient step on each critic: the learner, the mean |TD error|, and metrics."""
        policy, optimizer = learner.policy, self.make_critic_optimizer(factor)
        count, now = len(policy.critics), (batch.obs, batch.action)
        later: Pairs | None = None
        if statistics_of(policy.critics[0]) is not None:
            later = batch.next_obs, self.next_action(learner, target_key, batch)[0]

        def loss(critic: Params, key: Key) -> tuple[jax.Array, PyTree]:
            if later is None:
                outputs = policy.run_critic(critic, *now, key)
            else:
                outputs, _ = policy.run_critic_jointly(critic, now, later, key)
            alone = policy.replace(critics=(critic,) * count)
            taken = batch.action if policy.is_discrete else None
            prediction = Prediction.of_critic(alone, key, outputs, taken)
            total, metrics = self.critic_loss(prediction, batch)
            error = self.td_error(prediction, batch, metrics)
            return total, (with_statistics(critic, outputs.statistics), error, metrics)

        @jax.jit  # so that all critics share one trace
        def fit(critic: Params, state: PyTree, key: Key) -> PyTree:
            gradient = jax.grad(loss, has_aux=True, allow_int=True)
            grads, (critic, error, metrics) = gradient(critic, key)
            critic, state, norm = optimizer.step(critic, grads, state)
            return critic, state, (error, metrics | {"critic_grad_norm": norm})

        fitted = map(fit, policy.critics, learner.critic_optimizers, draws.split(key, count))
        critics, states, measured = zip(*fitted, strict=True)
        error, metrics = jax.tree.map(lambda *each: sum(each) / count, *measured)
        learner = learner.replace(policy=policy.replace(critics=critics), critic_optimizers=states)
        return learner, error, metrics

    def update_actor(
        self,
        learner: Learner,
        key: Key,
        batch: ReplayBatch,
        factor: jax.Array,
        assess: Callable[[Any, Outputs], dict[str, Any]],
    ) -> tuple[Learner, Metrics, Any]:
        """One gradient step on the actor: the learner, metrics, and the prediction's `log_prob`.

        `assess` maps the policy and its actor's outputs to the other fields of a `Prediction`.
        """

        def loss(actor: Params) -> tuple[jax.Array, PyTree]:
            policy = learner.policy.replace(actor=actor)
            outputs = policy.run_actor(batch.obs, key)
            prediction = Prediction.of(policy, key, outputs, **assess(policy, outputs))
            total, metrics = self.actor_loss(prediction, batch)
            return total, (with_statistics(actor, outputs.statistics), metrics, prediction.log_prob)

        gradient = jax.grad(loss, has_aux=True, allow_int=True)
        grads, (actor, metrics, log_prob) = gradient(learner.policy.actor)
        actor, state, norm = self.make_optimizer(factor).step(actor, grads, learner.actor_optimizer)
        learner = learner.replace(policy=learner.policy.replace(actor=actor), actor_optimizer=state)
        return learner, metrics | {"actor_grad_norm": norm}, log_prob

    def delayed(
        self,
        is_due: jax.Array,
        update: Callable[[Learner], tuple[Learner, Metrics]],
        learner: Learner,
    ) -> tuple[Learner, Diagnostics]:
        """`update(learner)` if it is due, as it is once in `policy_delay` times."""
        if self.policy_delay == 1:
            return update(learner)

        @jax.jit  # so that finding the metrics' names costs no second trace
        def averaged(learner: Learner) -> tuple[Learner, Metrics]:
            learner, metrics = update(learner)
            check_metrics(metrics, self.batch_size)
            return learner, jax.tree.map(jnp.mean, metrics)

        nothing = jax.tree.map(jnp.zeros_like, averaged.eval_shape(learner)[1])
        learner, metrics = jax.lax.cond(is_due, averaged, lambda same: (same, nothing), learner)
        return learner, {name: Average(x, is_due) for name, x in metrics.items()}
