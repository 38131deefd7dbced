"""What the built-in wrappers become inside a served policy. Their names and fields are stored."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Memory, Obs, PyTree, select
from openclaw_jax.core.record import static_field
from openclaw_jax.core.spaces import Box, zeros_in
from openclaw_jax.core.spec import Spec
from openclaw_jax.learning.distributions import output_size
from openclaw_jax.learning.normalization import Encoder

Observed = tuple[Memory, Obs, Any]


def with_keys(space: PyTree, obs: PyTree, **added: Any) -> dict[str, Any]:
    """Add keys to an observation or its space. A non-dict goes under the key "observation"."""
    own = dict(obs) if isinstance(space, Mapping) else {"observation": obs}
    for name in own.keys() & added.keys():
        raise InputError(f"The observation has the key {name!r} already. Wrap it only once.")
    return own | added


def as_vector(space: PyTree, x: PyTree) -> jax.Array:
    """One element of a space as float32 numbers in a row, with each choice one-hot."""
    encoded = Encoder.create(Spec(space, None), scale_pixels=False)(x)
    return jnp.concatenate([part.ravel() for part in jax.tree.leaves(encoded)])


def stretched(space: Box, action: jax.Array) -> jax.Array:
    """An action between −1 and 1, stretched over the bounds of a space."""
    low, high = space.low / 2, space.high / 2
    return space.nearest((high + low) + (high - low) * action)


class Stack(Conversion):
    """`FrameStack`. It remembers the frames before the newest."""

    frames: int = static_field()

    keeps_keys: ClassVar[bool] = True

    def initial_memory(self) -> Memory:
        if self.frames == 1:
            return ()
        return np.False_, zeros_in(self.spec.observation_space, self.frames - 1, library=np)

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        stack = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.frames, *x.shape)), obs)
        if self.frames == 1:
            return memory, stack, reward
        started, earlier = memory
        shifted = jax.tree.map(lambda old, new: jnp.concatenate([old, new[None]]), earlier, obs)
        stack = select(started, shifted, stack)
        return (np.True_, jax.tree.map(lambda x: x[1:], stack)), stack, reward


class Flatten(Conversion):
    """`FlattenObservation`."""

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        return memory, as_vector(self.spec.observation_space, obs), reward


class MapObservation(Conversion):
    """`TransformObservation`."""

    function: Callable[[Obs], Obs] = static_field()

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        return memory, self.outer_spec.conform_obs(self.function(obs))[0], reward


class AddPrevious(Conversion):
    """`PreviousActionAndReward`."""

    needs_reward: ClassVar[bool] = True
    keeps_keys: ClassVar[bool] = True

    def initial_memory(self) -> Memory:
        return np.False_, np.zeros(output_size(self.spec.action_space), np.float32)

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        started, action = memory
        added = {"previous_action": action, "previous_reward": jnp.where(started, reward, 0)}
        return memory, with_keys(self.spec.observation_space, obs, **added), reward

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        return (np.True_, as_vector(self.spec.action_space, action)), action


class Rescale(Conversion):
    """`RescaleAction`."""

    keeps_keys: ClassVar[bool] = True

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        return memory, stretched(self.spec.action_space, action)


class MapAction(Conversion):
    """`TransformAction`."""

    function: Callable[[Action], Action] = static_field()

    keeps_keys: ClassVar[bool] = True

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        spaces, action = self.spec.action_space, self.function(action)
        return memory, jax.tree.map(lambda _, x: jnp.asarray(x), spaces, action)


class Hold(Conversion):
    """`ActionRepeat`. It remembers the steps left, the action, and the rewards since it began."""

    repeats: int = static_field()

    keeps_keys: ClassVar[bool] = True

    def initial_memory(self) -> Memory:
        return np.float32(0), zeros_in(self.spec.action_space, library=np), np.float32(0)

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        left, held, total = memory
        return (left, held, total + reward), obs, total + reward

    def decides(self, memory: Memory) -> jax.Array:
        return memory[0] == 0

    def act(self, memory: Memory, action: Action) -> tuple[Memory, Action]:
        begun = jnp.float32(self.repeats), action, jnp.float32(0)
        left, held, total = select(self.decides(memory), begun, memory)
        return (left - 1, held, total), held


class _Reward(Conversion):
    only_reward: ClassVar[bool] = True
    keeps_keys: ClassVar[bool] = True


class Scale(_Reward):
    """`ScaleReward`."""

    scale: float

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        return memory, obs, self.scale * reward


class Clip(_Reward):
    """`ClipReward`."""

    limit: float

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        return memory, obs, jnp.clip(reward, -self.limit, self.limit)


class MapReward(_Reward):
    """`TransformReward`."""

    function: Callable[[jax.Array], jax.Array] = static_field()

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        return memory, obs, jnp.asarray(self.function(reward), jnp.float32)


class _AllAgents(Conversion):
    agents: int = static_field()

    @property
    def agent_shape(self) -> tuple[int, ...]:
        return (self.agents,)


class AddAgent(_AllAgents):
    """`AgentId`."""

    keeps_keys: ClassVar[bool] = True

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        numbers = np.arange(self.agents, dtype=np.int32)
        return memory, with_keys(self.spec.observation_space, obs, agent=numbers), reward


class AddAllObservations(_AllAgents):
    """`WorldState`, where the world is what all agents see."""

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        world = jax.vmap(lambda own: as_vector(self.spec.observation_space, own))(obs).ravel()
        world = jnp.broadcast_to(world, (self.agents, world.size))
        return memory, {"observation": obs, "world_state": world}, reward


class AddHiddenWorld(Conversion):
    """`WorldState`, where the environment declares a state that only the critic sees."""

    hidden_keys: ClassVar[tuple[str, ...]] = ("world_state",)

    def observe(self, memory: Memory, obs: Obs, reward: jax.Array) -> Observed:
        world = zeros_in(self.outer_spec.observation_space["world_state"])
        return memory, {"observation": obs, "world_state": world}, reward
