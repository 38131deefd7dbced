"""Wrappers that change what the agent sees."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.errors import whole_number
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Box, Choices, MultiDiscrete, Space, unbounded, zeros_in
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.wrappers.base import (
    State,
    StatefulWrapper,
    Wrapper,
    check_function,
    for_each_agent,
)
from openclaw_jax.wrappers.conversions import (
    AddPrevious,
    Flatten,
    MapObservation,
    Stack,
    as_vector,
    with_keys,
)


def as_declared(env: Env, obs: Obs) -> Obs:
    """An observation as JAX arrays in the dtypes of its space."""
    spec = Spec(env.observation_space, env.action_space)
    return jax.tree.map(jnp.asarray, spec.conform_obs(obs)[0])


class FrameStack(StatefulWrapper):
    """The last `frames` observations along a new first axis, the newest last.

    An episode starts with its first observation repeated. Each part of a dict is stacked.

    >>> from openclaw_jax import make_env
    >>> FrameStack(make_env("CartPole-v1"), 3).observation_space.shape
    (3, 4)
    """

    def __init__(self, env: Env, frames: int = 4) -> None:
        super().__init__(env)
        self.frames = whole_number("frames", frames, high=1024, example=4)
        self.observation_space = jax.tree.map(self._stacked, env.observation_space)

    def _stacked(self, space: Space) -> Space:
        shape = (self.frames, *space.shape)
        if isinstance(space, Choices):
            sizes, starts = (
                np.broadcast_to(np.reshape(x, space.shape), shape)
                for x in (space.sizes, space.start)
            )
            return MultiDiscrete(sizes, start=starts, dtype=space.dtype)
        assert isinstance(space, Box)
        return Box(space.low, space.high, shape, space.dtype)

    def reset(self, key: Key) -> tuple[State, Obs]:
        inner, obs = self.env.reset(key)
        repeat = for_each_agent(self, lambda x: jnp.stack([x] * self.frames))
        stack = jax.tree.map(repeat, as_declared(self.env, obs))
        return State(inner, stack), stack

    def step(self, key: Key, state: State, action: Action) -> tuple[State, Obs, Any, Any]:
        inner, obs, reward, terminated = self.env.step(key, state.inner, action)
        shift = for_each_agent(self, lambda old, new: jnp.concatenate([old[1:], new[None]]))
        stack = jax.tree.map(shift, state.own, as_declared(self.env, obs))
        return State(inner, stack), stack, reward, terminated

    def policy_conversions(self) -> list[Conversion]:
        return [Stack(self.frames)]


class _ObservationMap(Wrapper):
    """Passes each agent's observation through `_map`."""

    def _map(self, obs: Obs) -> Obs:
        raise NotImplementedError

    def _mapped_space(self) -> PyTree:
        return unbounded(jax.eval_shape(lambda: self._map(zeros_in(self.env.observation_space))))

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, obs = self.env.reset(key)
        return state, for_each_agent(self, self._map)(as_declared(self.env, obs))

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        state, obs, *outcome = self.env.step(key, state, action)
        return state, for_each_agent(self, self._map)(as_declared(self.env, obs)), *outcome


class TransformObservation(_ObservationMap):
    """The agent sees `function(obs)`.

    Args:
        env: The environment.
        function: Pure, and written in JAX.
        observation_space: The space of its results. By default, unbounded boxes of their shapes.
    """

    def __init__(
        self, env: Env, function: Callable[[Obs], Obs], observation_space: PyTree = None
    ) -> None:
        super().__init__(env)
        check_function(self, function, "lambda obs: obs[:2]")
        self.function = function
        given = observation_space
        self.observation_space = self._mapped_space() if given is None else given

    def _map(self, obs: Obs) -> Obs:
        return self.function(obs)

    def policy_conversions(self) -> list[Conversion]:
        return [MapObservation(self.function)]


class FlattenObservation(_ObservationMap):
    """All of an observation in one float32 vector: keys in sorted order, and choices one-hot."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = self._mapped_space()

    def _map(self, obs: Obs) -> Obs:
        return as_vector(self.env.observation_space, obs)

    def policy_conversions(self) -> list[Conversion]:
        return [Flatten()]


class PreviousActionAndReward(Wrapper):
    """Adds the keys "previous_action" and "previous_reward", which are zeros in a first step.

    The action is a vector with each choice one-hot. An observation that is not a dict goes under
    the key "observation".
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        vector = jax.eval_shape(lambda: as_vector(env.action_space, zeros_in(env.action_space)))
        self.observation_space = with_keys(
            env.observation_space,
            env.observation_space,
            previous_action=unbounded(vector),
            previous_reward=Box(-np.inf, np.inf, ()),
        )

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, obs = self.env.reset(key)
        spaces = {k: self.observation_space[k] for k in ("previous_action", "previous_reward")}
        return state, with_keys(
            self.env.observation_space, obs, **zeros_in(spaces, *self.agent_shape)
        )

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        state, obs, reward, terminated = self.env.step(key, state, action)
        encode = for_each_agent(self, lambda x: as_vector(self.action_space, x))
        vector = encode(jax.tree.map(jnp.asarray, action))
        added = {"previous_action": vector, "previous_reward": jnp.float32(reward)}
        return state, with_keys(self.env.observation_space, obs, **added), reward, terminated

    def policy_conversions(self) -> list[Conversion]:
        return [AddPrevious()]
