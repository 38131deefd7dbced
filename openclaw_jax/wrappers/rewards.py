"""Wrappers that change what the agent learns from. Reported returns stay as they were."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.pytree import Action, Key, Obs
from openclaw_jax.core.settings import positive_number
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.multi_agent import shared_reward
from openclaw_jax.wrappers.base import State, StatefulWrapper, check_function, for_each_agent
from openclaw_jax.wrappers.conversions import Clip, MapReward, Scale


class _RewardMap(StatefulWrapper):
    """Passes each reward through `_map`, and sums the original rewards for reporting."""

    def _map(self, reward: jax.Array) -> jax.Array:
        raise NotImplementedError

    def reset(self, key: Key) -> tuple[State, Obs]:
        inner, obs = self.env.reset(key)
        own = {"total": jnp.float32(0), "finished": jnp.zeros(self.agent_shape, bool)}
        return State(inner, own), obs

    def step(self, key: Key, state: State, action: Action) -> tuple[State, Obs, Any, Any]:
        inner, obs, reward, terminated = self.env.step(key, state.inner, action)
        reward, finished = jnp.asarray(reward, jnp.float32), state.own["finished"]
        own = {
            "total": state.own["total"] + shared_reward(reward, finished),
            "finished": finished | jnp.asarray(terminated, bool) | self.env.truncated(inner),
        }
        return State(inner, own), obs, for_each_agent(self, self._map)(reward), terminated

    def own_return(self, state: State) -> Any:
        further_in = super().own_return(state)
        return state.own["total"] if further_in is None else further_in


class TransformReward(_RewardMap):
    """The agent learns from `function(reward)`, which is pure and written in JAX."""

    def __init__(self, env: Env, function: Callable[[jax.Array], jax.Array]) -> None:
        super().__init__(env)
        check_function(self, function, "jax.numpy.sign")
        self.function = function

    def _map(self, reward: jax.Array) -> jax.Array:
        return self.function(reward)

    def policy_conversions(self) -> list[Conversion]:
        return [MapReward(self.function)]


class ScaleReward(_RewardMap):
    """The agent learns from `scale × reward`."""

    def __init__(self, env: Env, scale: float) -> None:
        super().__init__(env)
        self.scale = positive_number("scale", scale, example=0.1)

    def _map(self, reward: jax.Array) -> jax.Array:
        return self.scale * reward

    def policy_conversions(self) -> list[Conversion]:
        return [Scale(self.scale)]


class ClipReward(_RewardMap):
    """The agent learns from the reward clipped to `±limit`."""

    def __init__(self, env: Env, limit: float = 1.0) -> None:
        super().__init__(env)
        self.limit = positive_number("limit", limit, example=1.0)

    def _map(self, reward: jax.Array) -> jax.Array:
        return jnp.clip(reward, -self.limit, self.limit)

    def policy_conversions(self) -> list[Conversion]:
        return [Clip(self.limit)]
