"""What all built-in agents share: their networks, their optimiser, and what their losses see."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.agents.base import Agent
from openclaw_jax.agents.unused import Unused
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Clock
from openclaw_jax.core.leaf_paths import filled_from
from openclaw_jax.core.policy import Policy, needs_memory
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, PyTree
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.equinox_torso import EquinoxTorso, is_equinox
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.losses import regression_loss
from openclaw_jax.learning.networks import (
    MLP,
    Activation,
    ChannelOrder,
    ConvNet,
    Padding,
    has_ambiguous_planes,
    nature_network,
)
from openclaw_jax.learning.normalization import Encoder
from openclaw_jax.learning.optimizers import Optimizer, OptimizerFactory, OptimizerName
from openclaw_jax.learning.precision import Precision
from openclaw_jax.learning.q_values import action_value
from openclaw_jax.learning.schedules import ScheduleName, restarted_progress, schedule_factor
from openclaw_jax.learning.value_heads import ValueHead

_STALLED = 1e-3  # at this share of its initial rate, a run has stopped learning


class Prediction(Record):
    """What the network that is being trained gives for a batch of `N` samples.

    Gradients pass through all of it. A field that a network does not have is None.

    Attributes:
        policy: The policy with the weights that are being trained, for a penalty on them or to
            run it on other observations.
        key: For any randomness in the loss.
        outputs: The main head `[N, outputs]`: logits, means, or every action's Q.
        features: The torso's last layer `[N, features]`.
        heads: The outputs of `auxiliary_heads`, or a critic's of `critic_heads`, by name: each
            `[N, size]`.
        distribution: An actor's π(· | obs), with `log_prob(action)`, `entropy()` and `mode()`.
        value: `[N]`. A critic's V(obs), or its Q of the batch's action. In the actor loss of TD3
            and SAC, the critics' Q of the action that the actor would take.
        estimate: What a critic's `value_head` made that value from, each leaf `[N, ...]`.
        log_prob: `[N]`. In SAC's actor loss, the log probability of that action.
        temperature: In SAC's actor loss, the current α.
    """

    policy: Any
    key: Key
    outputs: jax.Array
    features: Any
    heads: dict[str, jax.Array]
    distribution: Any = None
    value: Any = None
    log_prob: Any = None
    temperature: Any = None
    estimate: Any = None

    @classmethod
    def of(cls, policy: Policy, key: Key, outputs: Outputs, **more: Any) -> "Prediction":
        """The prediction that a network's outputs make. `more` fills the optional fields."""
        return cls(policy, key, outputs.main, outputs.features, outputs.heads, **more)

    @classmethod
    def of_critic(
        cls, policy: Policy, key: Key, outputs: Outputs, action: jax.Array | None = None
    ) -> "Prediction":
        """The same for a critic. If it values every action, `action` says which was taken."""

        def taken(x: jax.Array) -> jax.Array:
            return x[:, 0] if action is None else action_value(x, action)

        value, estimate = jax.tree.map(taken, (outputs.main, outputs.estimate))
        return cls.of(policy, key, outputs, value=value, estimate=estimate)

    def value_loss(self, target: PyTree, huber_delta: ArrayLike | None = None) -> jax.Array:
        """A critic's loss for each sample `[N]`: its `value_head`'s own, or else a regression."""
        head = self.policy.value_head
        if not head.regresses:
            return head.loss(self.estimate, target)
        if not hasattr(target, "shape"):
            raise InputError(
                f"The targets are a {type(target).__name__}, and the usual loss needs an array. "
                "Override critic_loss, or the loss of the agent's value_head."
            )
        return regression_loss(self.value, target, huber_delta)


class NeuralPolicy(Policy):
    """A policy that encodes its observations, and may have a memory. Subclasses give `choose`."""

    encoder: Encoder
    actor_keys: tuple[str, ...] = static_field(default=(), kw_only=True)  # none means all
    memory_size: int = static_field(default=0, kw_only=True)
    value_head: ValueHead = dataclasses.field(
        default_factory=ValueHead, kw_only=True, metadata={"exact": True}
    )

    @property
    def acting_spec(self) -> Spec:
        return self.spec.only(self.actor_keys)

    def choose(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, jax.Array, Memory]:
        """For `[B]` observations: the drawn or the greedy action, its log probability, and the
        next memory."""
        raise NotImplementedError

    def initial_memory(self) -> Memory:
        return np.zeros(self.memory_size, np.float32) if self.memory_size else ()

    def act_batch(self, obs: Obs, action_mask: jax.Array | None) -> Action:
        self._check_has_no_memory()
        return self.choose((), obs, action_mask, None)[0]

    def sample_batch(
        self, key: Key, obs: Obs, action_mask: jax.Array | None
    ) -> tuple[Action, jax.Array]:
        self._check_has_no_memory()
        return self.choose((), obs, action_mask, key)[:2]

    def step_batch(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, Memory]:
        action, _, memory = self.choose(memory, obs, action_mask, key)
        return action, memory

    def _check_has_no_memory(self) -> None:
        if self.memory_size:
            raise needs_memory()


class OptimizingAgent(Agent):
    """The settings of an agent that learns by gradient descent."""

    learning_rate: float = setting(3e-4, "The optimiser's initial rate.")
    optimizer: OptimizerName | OptimizerFactory = setting(
        "adam",
        "The optimiser, or in Python any function from a rate to an optax transformation.",
        static=True,
    )
    weight_decay: float | None = setting(
        None, "An L2 penalty for adam, rmsprop and sgd; else decoupled. adamw's default is 1e-4."
    )
    max_grad_norm: float | None = setting(0.5, "Limit on the gradient's global norm.", above=0)
    schedule: ScheduleName = setting("constant", "How learning rates fall over the budget.")
    schedule_decay: float = setting(4.0, "k of the exponential, step and inverse_time schedules.")
    schedule_floor: float = setting(0.0, "Lowest share of the initial rates.", high=1)

    def rate_factor(self, clock: Clock) -> jax.Array:
        """What the schedule multiplies the learning rates by.

        Beyond the horizon it stays at its last value. If that would stop learning, the schedule
        runs again at half its height, each time over as many steps as the run has taken.
        """
        at = functools.partial(schedule_factor, self.schedule, decay=self.schedule_decay)
        factor = at(clock.progress, floor=self.schedule_floor)
        if self.schedule == "constant":
            return factor
        again = at(
            restarted_progress(clock.iteration, clock.horizon), floor=2 * self.schedule_floor
        )
        return jnp.where(
            (clock.iteration >= clock.horizon) & (factor < _STALLED), again / 2, factor
        )

    def make_optimizer(self, factor: ArrayLike = 1.0, rate: ArrayLike | None = None) -> Optimizer:
        """The optimiser, at the schedule's `factor` times `rate` (by default `learning_rate`)."""
        rate = factor * (self.learning_rate if rate is None else rate)
        return Optimizer(self.optimizer, rate, self.weight_decay, self.max_grad_norm)

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused, reason = super().unused_settings(spec), f"with schedule={self.schedule!r}"
        if self.schedule in ("constant", "linear", "cosine"):
            unused["schedule_decay"] = Unused(reason, "schedule")
        if self.schedule == "constant":
            unused["schedule_floor"] = Unused(reason, "schedule", is_usual=True)
        return unused


class NeuralAgent(OptimizingAgent):
    """The settings of an agent's networks."""

    gamma: float = setting(0.99, "Discount per step.", high=1)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the dense layers.", high=65_536)
    activation: Activation = setting("tanh", "Nonlinearity after each layer.")
    layer_norm: bool = setting(False, "Normalise each layer before its activation.")
    channels: tuple[int, ...] = setting(
        (), "Widths of convolutions over image observations.", high=65_536
    )
    kernel_size: int = setting(3, "Side of each convolution's window.")
    stride: int = setting(1, "Stride of each convolution.")
    padding: Padding = setting(
        "same", "Whether convolutions pad an image with zeros, or shrink it."
    )
    channel_order: ChannelOrder = setting(
        "auto", "Where an image has its planes; auto goes by its shape.", if_not_stored="last"
    )
    network: Literal["nature"] | Callable[..., Any] | None = setting(
        None,
        "A torso in place of the layers above: the Nature DQN network, or in Python your own "
        "module (Flax linen, NNX or Equinox) from observations to features.",
        static=True,
    )
    precision: Precision = setting(
        "float32", "Of the torso's arithmetic. Parameters, heads and losses stay float32."
    )
    normalize_obs: bool = setting(False, "Standardise observations by their running moments.")
    scale_pixels: bool = setting(
        True, "Divide observations that are bytes from 0 to 255 by 255.", if_not_stored=False
    )

    @property
    def builds_its_torso(self) -> bool:
        """Whether the networks come from `torso`, so that the settings above describe them."""
        return True

    def unused_settings(self, spec: Spec) -> dict[str, Unused]:
        unused = super().unused_settings(spec)
        if not self.builds_its_torso:
            return unused
        windows = ("kernel_size", "stride", "padding")
        if self.network is not None:
            replaced = Unused("when network takes the place of its layers", "network")
            unused |= dict.fromkeys(("channels", *windows), replaced)
            unused |= dict.fromkeys(("hidden", "activation"), replaced._replace(is_usual=True))
            if self.network != "nature":
                unused["layer_norm"] = replaced
                unused["channel_order"] = replaced._replace(is_usual=True)
        elif not self.channels:
            dense = Unused("without convolutions, such as channels=(16,)", "channels")
            unused |= dict.fromkeys(windows, dense)
            unused["channel_order"] = dense._replace(is_usual=True)
        boxes = [x for x in jax.tree.leaves(spec.observation_space) if isinstance(x, Box)]
        if not boxes and not self.needs_world_state:
            unused["normalize_obs"] = Unused("when no observation is a Box", is_usual=True)
        return unused

    def check_unambiguous(self, spec: Spec) -> None:
        convolves = self.network == "nature" or (self.network is None and self.channels)
        if self.builds_its_torso and convolves and self.channel_order == "auto":
            for space in jax.tree.leaves(spec.observation_space):
                if isinstance(space, Box) and has_ambiguous_planes(space.shape):
                    raise InputError(
                        f"An image of shape {space.shape} may have its planes first or last. Say "
                        "which, with channel_order='last' or channel_order='first'."
                    )

    def adopted(self, own: Any, policy: Policy) -> Any:
        """The policy `own` with the weights and the statistics of another run's."""
        adopted = filled_from(own, policy, "The run to start from")
        assert isinstance(policy, NeuralPolicy)
        if policy.encoder.scaled_spaces != adopted.encoder.scaled_spaces:
            raise InputError(
                "The run to start from scales its images in another way. "
                f"Try scale_pixels={policy.encoder.scale_pixels}."
            )
        mine, theirs = (jax.tree.leaves(x) for x in (self.value_head(), policy.value_head))
        if not all(map(np.allclose, mine, theirs)):
            raise InputError(
                "The run to start from has other numbers in its value_head, which give its "
                f"outputs their meaning. Try {[np.asarray(x).tolist() for x in theirs]}."
            )
        return adopted

    def torso(self) -> nn.Module:
        """The module from encoded observations to features. Each network gets its own copy."""
        if isinstance(self.network, nn.Module):
            return self.network
        if isinstance(self.network, type) and issubclass(self.network, nn.Module):
            raise InputError(f"A network must be an instance. Try {self.network.__name__}().")
        if callable(self.network) and is_equinox(self.network):
            return EquinoxTorso.of(self.network)
        if callable(self.network):
            from openclaw_jax.learning.nnx_torso import NNXTorso  # NNX is slow to import

            return NNXTorso(self.network, parent=None)
        if self.network == "nature":
            return nature_network(layer_norm=self.layer_norm, channel_order=self.channel_order)
        if not self.channels:
            return MLP(self.hidden, self.activation, self.layer_norm, parent=None)
        return ConvNet(
            self.channels,
            self.kernel_size,
            self.stride,
            self.hidden,
            self.activation,
            self.layer_norm,
            self.padding,
            self.channel_order,
            parent=None,
        )

    def auxiliary_heads(self, spec: Spec) -> dict[str, int]:
        """Override it to add linear heads: the size of each, by name.

        They read the features of the actor, or of the Q network where there is no actor, and its
        loss finds their outputs in `prediction.heads`.
        """
        return {}

    def value_head(self) -> ValueHead:
        """Override it to give the critic's estimates another form, such as `learning.Atoms`."""
        return ValueHead()

    def make_value_head(self) -> ValueHead:
        """`value_head`, checked."""
        if not isinstance(head := self.value_head(), ValueHead):
            raise InputError(
                f"value_head must return an instance of learning.ValueHead, got {head!r}. "
                "Try learning.Quantiles(8)."
            )
        head.validate()
        return head

    def init_extras(self, key: Key, spec: Spec) -> PyTree:
        """Override it to keep arrays of your own in `state.extras`, such as counts of visits.

        They are saved, swept and resumed with the run. Change them in `update`; a loss finds them
        in `batch.extras`.
        """
        return ()

    def make_encoder(self, spec: Spec) -> Encoder:
        """What turns observations into the networks' inputs."""
        return Encoder.create(spec, normalize=self.normalize_obs, scale_pixels=self.scale_pixels)


def certain(action: jax.Array) -> jax.Array:
    """The log probability of deterministic actions `[B, ...]`, which is 0."""
    return jnp.zeros(len(action), jnp.float32)
