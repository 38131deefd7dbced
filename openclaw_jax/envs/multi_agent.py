"""The protocol for several agents that act at once."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.envs.base import Env


class MultiAgentEnv(Env):
    """An environment in which `num_agents` agents act at once, and share one policy.

    The spaces are those of one agent. Observations, actions, action masks, rewards and
    `terminated` all have a leading axis of `num_agents`.

    An agent that has terminated or is `truncated` stays finished: its actions are still passed to
    `step`, but its later rewards do not count, and nothing is learned from those steps. An episode
    ends when all have finished, or at the time limit. Its return is the mean over the agents.
    """

    num_agents: int

    @property
    def agent_shape(self) -> tuple[int, ...]:
        if not isinstance(count := getattr(self, "num_agents", None), int) or count < 1:
            raise InputError(
                f"{type(self).__name__}.num_agents must be a positive int, got {count!r}. "
                "Try num_agents = 3."
            )
        return (count,)

    def world_state(self, state: Any) -> PyTree:
        """Optional: arrays for MAPPO's critic, with no axis of agents.

        By default, that critic sees the observations of all agents.
        """
        return None


def count_agents(env: Env) -> int:
    """How many agents act in one copy of an environment."""
    return env.agent_shape[0] if env.agent_shape else 1


def world_state_of(env: Env, state: PyTree) -> PyTree:
    """What an environment declares as the state of its world, or None."""
    return env.world_state(state) if env.agent_shape else None  # type: ignore[attr-defined]


def shared_reward(reward: jax.Array, finished: jax.Array) -> jax.Array:
    """The mean of the agents' rewards in one step. An agent that had finished counts as 0."""
    return jnp.where(finished, 0, reward).mean()


def check_single_agent(env: Env, what: str) -> None:
    """Refuse several agents where only one can act."""
    if env.agent_shape:
        raise InputError(
            f"{what} takes an environment with one agent, and this one has {count_agents(env)}."
        )
