"""Wrappers for environments with several agents."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.spaces import Discrete, unbounded
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.wrappers.base import Wrapper
from openclaw_jax.wrappers.conversions import (
    AddAgent,
    AddAllObservations,
    AddHiddenWorld,
    as_vector,
    with_keys,
)
from openclaw_jax.wrappers.observations import as_declared


class _Added(Wrapper):
    """Extends the agents' observations by `_add`, which also gets the state."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not env.agent_shape:
            raise InputError(f"{type(self).__name__} needs a MultiAgentEnv, got {env!r}.")

    def _add(self, state: PyTree, obs: Obs) -> Obs:
        raise NotImplementedError

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, obs = self.env.reset(key)
        return state, self._add(state, obs)

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        state, obs, *outcome = self.env.step(key, state, action)
        return state, self._add(state, obs), *outcome


class AgentId(_Added):
    """Adds each agent's number under the key "agent", so that one policy can play several roles.

    An observation that is not a dict goes under the key "observation".
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        numbers = Discrete(count_agents(env))
        self.observation_space = with_keys(
            env.observation_space, env.observation_space, agent=numbers
        )

    def _add(self, state: PyTree, obs: Obs) -> Obs:
        return with_keys(self.env.observation_space, obs, agent=jnp.arange(count_agents(self)))

    def policy_conversions(self) -> list[Conversion]:
        return [AddAgent(count_agents(self))]


class WorldState(_Added):
    """What a central critic sees: `{"observation": the agent's own, "world_state": the whole}`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        world = jax.eval_shape(lambda: self._world(*env.reset(jax.random.key(0))))
        own = env.observation_space
        self.observation_space = {"observation": own, "world_state": unbounded(world)}

    def _world(self, state: PyTree, obs: Obs) -> PyTree:
        if (declared := self.world_state(state)) is not None:
            return jax.tree.map(jnp.asarray, declared)
        encode = jax.vmap(lambda own: as_vector(self.env.observation_space, own))
        return encode(as_declared(self.env, obs)).ravel()

    def _add(self, state: PyTree, obs: Obs) -> Obs:
        world = jax.tree.map(
            lambda x: jnp.broadcast_to(x, self.agent_shape + x.shape), self._world(state, obs)
        )
        return {"observation": obs, "world_state": world}

    def policy_conversions(self) -> list[Conversion]:
        declared = jax.eval_shape(lambda: self.world_state(self.env.reset(jax.random.key(0))[0]))
        return [AddAllObservations(count_agents(self)) if declared is None else AddHiddenWorld()]
