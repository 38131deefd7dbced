"""What TD3 and SAC share: an actor, two critics of its actions, and actions in [−1, 1]."""

import math
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.agents.edits import merged
from openclaw_jax.agents.neural import NeuralPolicy, Prediction
from openclaw_jax.agents.off_policy import Learner, OffPolicyAgent, ReplayBatch
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Metrics, Transition
from openclaw_jax.core.pytree import Key, Obs, Params, PyTree, merge_time_and_batch
from openclaw_jax.core.record import static_field
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete, Space
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.heads import Headed, Outputs, call_torso, init_params, run_network
from openclaw_jax.learning.losses import regression_loss
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.optimizers import Optimizer
from openclaw_jax.learning.q_values import action_value


def from_unit(space: Space, unit: jax.Array) -> jax.Array:
    """Actions `[B, size]` in [−1, 1], stretched over a Box, or rounded to the nearest choice."""
    unit = unit.reshape(len(unit), *space.shape)
    if isinstance(space, MultiDiscrete):
        last = np.reshape(space.sizes, space.shape).astype(np.float32) - 1
        return space.from_index(jnp.floor(last / 2 * (unit + 1) + 0.5).astype(jnp.int32))
    assert isinstance(space, Box)
    low, high = np.array([space.low, space.high], np.float32) / 2
    return space.nearest((high + low) + (high - low) * unit)


def to_unit(space: Space, action: jax.Array) -> jax.Array:
    """Undo `from_unit`, for actions with any leading axes. They keep their shape."""
    if isinstance(space, MultiDiscrete):
        last = np.reshape(space.sizes, space.shape).astype(np.float32) - 1
        return 2 * space.to_index(action) / np.maximum(last, 1) - (last > 0)
    assert isinstance(space, Box)
    low, high = np.array([space.low, space.high], np.float32) / 2
    return (action - (high + low)) / np.where(high > low, high - low, 1)


class _WithAction(nn.Module):
    """A critic on a user's torso: its features and the action go through one more layer."""

    torso: nn.Module
    joint: nn.Module

    def __call__(self, inputs: tuple[PyTree, jax.Array]) -> jax.Array:
        return self.joint((call_torso(self.torso, inputs[0]), inputs[1]))


class TwinCriticPolicy(NeuralPolicy):
    """An actor and two critics. For Discrete actions, a critic gives the Q of every action."""

    actor: Params
    critics: tuple[Params, Params]
    actor_network: nn.Module = static_field()
    critic_network: nn.Module = static_field()

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one choice, and not numbers in [−1, 1]."""
        return isinstance(self.spec.action_space, Discrete)

    def run_actor(self, obs: Obs, key: Key | None = None) -> Outputs:
        """All that the actor's network gives for observations `[N, ...]`."""
        inputs = self.encoder(obs, self.actor_keys)
        return run_network(self.actor_network, self.actor, inputs, key=key)

    def run_critic(
        self, critic: Params, obs: Obs, action: jax.Array | None, key: Key | None = None
    ) -> Outputs:
        """One critic's Q(obs, action) `[N, 1]`; for Discrete actions, Q(obs, ·) `[N, actions]`."""
        inputs = self.encoder(obs) if self.is_discrete else (self.encoder(obs), action)
        return run_network(self.critic_network, critic, inputs, key=key)

    def twin_q(self, obs: Obs, action: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """The main outputs of both critics."""
        first, second = (self.run_critic(critic, obs, action).main for critic in self.critics)
        return first, second

    def check_unmasked(self, action_mask: jax.Array | None) -> None:
        """Refuse a mask that actions in [−1, 1] could not respect."""
        if action_mask is not None and not self.is_discrete:
            raise InputError("This policy cannot respect an action mask. Train PPO instead.")


P = TypeVar("P", bound=TwinCriticPolicy)


class TwinCriticAgent(OffPolicyAgent):
    """Regresses two critics on one target. Using the lower of them counters overestimation."""

    hidden: tuple[int, ...] = (256, 256)
    max_grad_norm: float | None = None
    critic_learning_rate: float | None = setting(None, "The critics' rate, if not learning_rate.")
    critic_max_grad_norm: float | None = setting(None, "Each critic's own norm limit.", above=0)
    actor_obs: tuple[str, ...] = setting(
        (), "The only keys of a dict observation that the actor sees. The critics see all."
    )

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
            return jax.ShapeDtypeStruct((), jnp.int32)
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

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if callable(self.network) and not isinstance(spec.action_space, Discrete):
            joint = ("hidden", "activation", "layer_norm")  # the layer that also sees the action
            return {name: why for name, why in unused.items() if name not in joint}
        return unused

    def make_critic_optimizer(self, factor: ArrayLike = 1.0) -> Optimizer:
        """`make_optimizer` with the critics' rate and norm limit."""
        return self.make_optimizer(factor, self.critic_learning_rate).replace(
            max_grad_norm=self.critic_max_grad_norm
        )

    def init_policy(self, kind: type[P], key: Key, spec: Spec, actor_outputs: int) -> P:
        """A policy with new weights."""
        spec.only(self.actor_obs)
        encoder, obs = self.make_encoder(spec), spec.zero_obs(1)
        heads = tuple(self.auxiliary_heads(spec).items())
        actor_network = Headed(
            self.torso(), actor_outputs, 0.01, auxiliary=heads, precision=self.precision
        )
        torso, inputs, outputs = self.torso(), encoder(obs), 1
        if isinstance(spec.action_space, Discrete):
            outputs = spec.action_space.n
        else:
            inputs = (inputs, jnp.zeros((1, *self.stored_action(spec).shape), jnp.float32))
            if callable(self.network):
                joint = MLP(self.hidden[-1:], self.activation, self.layer_norm, parent=None)
                torso = _WithAction(torso, joint, parent=None)
        critic_network = Headed(torso, outputs, 0.1, precision=self.precision)
        actor_key, *critic_keys = draws.split(key, 3)
        actor = init_params(actor_network, actor_key, encoder(obs, self.actor_obs))
        first, second = (init_params(critic_network, k, inputs) for k in critic_keys)
        networks = actor_network, critic_network
        return kind(spec, encoder, actor, (first, second), *networks, actor_keys=self.actor_obs)

    def critic_loss(self, prediction: Prediction, batch: ReplayBatch) -> tuple[jax.Array, Metrics]:
        """The number that each critic minimises, and metrics whose means are logged."""
        loss = regression_loss(prediction.value, batch.target)
        return (batch.weight * loss).mean(), {"critic_loss": loss, "q_value": prediction.value}

    def update_critics(
        self, learner: Learner, key: Key, batch: ReplayBatch, factor: jax.Array
    ) -> tuple[Learner, jax.Array, Metrics]:
        """One gradient step on each critic: the learner, the mean |TD error|, and metrics."""
        policy, optimizer = learner.policy, self.make_critic_optimizer(factor)

        def loss(critic: Params, key: Key) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            outputs = policy.run_critic(critic, batch.obs, batch.action, key)
            q = outputs.main
            value = action_value(q, batch.action) if policy.is_discrete else q[:, 0]
            alone = policy.replace(critics=(critic, critic))
            total, metrics = self.critic_loss(
                Prediction.of(alone, key, outputs, value=value), batch
            )
            return total, (jnp.abs(value - batch.target), metrics)

        def fit(critic: Params, state: PyTree, key: Key) -> PyTree:
            grads, (error, metrics) = jax.grad(loss, has_aux=True)(critic, key)
            critic, state, norm = optimizer.step(critic, grads, state)
            return critic, state, (error, metrics | {"critic_grad_norm": norm})

        fitted = map(fit, policy.critics, learner.critic_optimizers, draws.split(key, 2))
        critics, states, measured = zip(*fitted, strict=True)
        error, metrics = jax.tree.map(lambda first, second: (first + second) / 2, *measured)
        learner = learner.replace(policy=policy.replace(critics=critics), critic_optimizers=states)
        return learner, error, metrics
