"""The values of PPO's `architecture` for this game: which actor goes with which critic.

Stored weights are found by the names of the modules' fields and layers, so those must not change.
"""

import math
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from openclaw_jax.agents.architecture import Architecture
from openclaw_jax.agents.neural import Prediction
from openclaw_jax.agents.rollouts import RolloutBatch
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.learning.networks import MLP
from openclaw_jax.learning.normalization import Encoder
from openclaw_jax.territory.game.env import Territory, spec_for
from openclaw_jax.territory.game.rules import pass_action
from openclaw_jax.territory.game.sight import PLANES
from openclaw_jax.territory.networks.armies import ArmyActor, describe_armies
from openclaw_jax.territory.networks.common import ValueHead
from openclaw_jax.territory.networks.convolutional import ConvActor, ConvCritic, Trunk
from openclaw_jax.territory.networks.fog_free import (
    OWN_VALUE,
    Describe,
    FogFreeCritic,
    FogFreeEnv,
    InputEncoder,
    describe_planes,
)
from openclaw_jax.territory.networks.paths import PathActor, PathCritic
from openclaw_jax.territory.networks.symmetric import SymmetricActor
from openclaw_jax.wrappers.base import Wrapper


class Board(Architecture):
    """`board`: a convolutional actor and critic. The other architectures inherit its checks."""

    def networks(self, spec: Spec) -> tuple[nn.Module, nn.Module]:
        return self.actor(self.acting_spec(spec).observation_space.shape[0]), self.critic()

    def acting_spec(self, spec: Spec) -> Spec:
        """The spec that the trained policy acts in, whose observations are planes."""
        return spec

    def training_env(self, env: Env) -> Env:
        """With a lower discount than the agent's, the shaping would pay it for staying behind."""
        game = env.unwrapped
        if not isinstance(game, Territory):
            return env
        is_default = jnp.float32(game.gamma) == jnp.float32(Territory.gamma)
        return _with_discount(env, jnp.where(is_default, self.agent.gamma, game.gamma))

    def actor(self, board_size: int) -> nn.Module:
        return ConvActor(self._trunk())

    def critic(self) -> nn.Module:
        return ConvCritic(self._trunk(), self.value_head(self.agent.hidden))

    def _trunk(self) -> Trunk:
        agent = self.agent
        return Trunk(agent.channels, agent.activation, agent.precision, parent=None)

    def value_head(self, hidden: tuple[int, ...]) -> ValueHead:
        return ValueHead(MLP(hidden, self.agent.activation, parent=None), parent=None)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        agent, spec = self.agent, self.acting_spec(spec)
        space: Any = spec.observation_space
        size = space.shape[0] if isinstance(space, Box) and space.shape else 0
        wanted = (size, size, PLANES), Discrete(pass_action(size) + 1)
        if not size or (space.shape, spec.action_space) != wanted:
            raise self.refusal(
                f"is for the territory game, not for {space} and {spec.action_space}",
                "architecture='dense'",
            )
        if (agent.kernel_size, agent.stride, agent.padding) != (3, 1, "same"):
            raise self.refusal(
                "has windows of its own", "kernel_size=3, stride=1 and padding='same'"
            )
        if not agent.channels:
            raise self.refusal("needs convolutions", "channels=(16,)")

    def check_raw_inputs(self) -> None:
        """Refuse normalised observations and lower precision, which only `board` supports."""
        if self.agent.normalize_obs:
            raise self.refusal("reads raw planes", "normalize_obs=False")
        if self.agent.precision != "float32":
            raise self.refusal("has no large layers", "precision='float32'")

    def refusal(self, reason: str, remedy: str) -> InputError:
        return InputError(f"architecture={self.agent.architecture!r} {reason}. Try {remedy}.")


class BoardPaths(Board):
    """`board_paths`: a much smaller actor and critic, over fixed path features."""

    def actor(self, board_size: int) -> nn.Module:
        self.check_raw_inputs()
        context = MLP(self.agent.hidden[-1:], self.agent.activation, parent=None)
        return PathActor(self.agent.channels, context)

    def critic(self) -> nn.Module:
        return PathCritic(self.value_head(self.agent.hidden))


class FogFree(Board):
    """The base of the architectures whose critic sees through the fog in training."""

    describe: ClassVar[Describe]

    def critic(self) -> nn.Module:
        hidden = self.agent.hidden
        return FogFreeCritic(self.value_head(hidden), self.value_head(hidden[-1:]))

    def critic_loss(self, prediction: Prediction, batch: RolloutBatch) -> tuple[Any, Any]:
        """Both of the critic's heads regress on the same targets."""
        loss, metrics = super().critic_loss(prediction, batch)
        if (own := prediction.heads.get(OWN_VALUE)) is not None:
            loss += super().critic_loss(prediction.replace(value=own[:, 0]), batch)[0]
        return loss, metrics

    def training_env(self, env: Env) -> Env:
        """Add the true state to observations. In other simulators, the critic does without it."""
        if not isinstance(env.unwrapped, Territory):
            return env
        self.check(Spec(env.observation_space, env.action_space))
        return FogFreeEnv(_with_discount(env, self.agent.gamma), type(self).describe)

    def acting_spec(self, spec: Spec) -> Spec:
        if isinstance(spec.observation_space, dict) and "truth" in spec.observation_space:
            return spec_for(math.isqrt(spec.action_space.n // 8))
        return spec

    def encoder(self, spec: Spec) -> Encoder:
        return InputEncoder(self.acting_spec(spec), (None,), describe=type(self).describe)


class BoardArmies(FogFree):
    """`board_armies`: a small actor over fixed features of the largest armies."""

    describe = describe_armies

    def actor(self, board_size: int) -> nn.Module:
        self.check_raw_inputs()
        return ArmyActor(board_size, self.agent.channels, self.agent.activation)


class BoardSymmetric(FogFree):
    """`board_symmetric`: convolutions that share their weights between the four directions."""

    describe = describe_planes

    def actor(self, board_size: int) -> nn.Module:
        self.check_raw_inputs()
        if min(self.agent.channels) < 8:
            raise self.refusal("needs at least 8 channels in a layer", "channels=(16, 16, 16, 16)")
        return SymmetricActor(self.agent.channels, self.agent.activation)


def _with_discount(env: Env, gamma: Any) -> Env:
    """The game with another shaping discount, and with its maps and its pool as they are."""
    if isinstance(env, Wrapper):
        return with_attributes(env, {"env": _with_discount(env.env, gamma)})
    return with_attributes(env, {"gamma": gamma})
