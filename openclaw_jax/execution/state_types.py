"""Checking an agent with an environment, before anything is computed or compiled."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.base import Env, has_hook
from openclaw_jax.envs.check import check_declarations, check_types
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, loop
from openclaw_jax.execution.layout import check_splits
from openclaw_jax.execution.loop import TrainState


def state_types(agent: Agent, env: Env, *, shards: int = 1) -> TrainState:
    """Check a pair, and find the shapes and dtypes of one run's state."""
    state = traced_start(agent, env)[1]
    if shards > 1 and isinstance(env, PythonEnv):
        raise InputError(
            "A run in a Python environment, or on a data set alone, cannot be split. Try shards=1."
        )
    check_splits(state, shards)
    return state


@jax.disable_jit(False)
def traced_start(agent: Agent, env: Env) -> tuple[Callable[..., TrainState], TrainState]:
    """The jitted function from `(agent, env, horizon)` and a seed to a state, and its types."""
    check_agent(agent)
    check_declarations(env)
    return compiler.cached_for("start", agent, env, lambda _: _trace_start(agent, env))


def _trace_start(agent: Agent, env: Env) -> tuple[Callable[..., TrainState], TrainState]:
    @jax.jit
    def start(shared: tuple[Agent, Env, Any], seed: jax.Array) -> TrainState:
        return loop.start(shared[0], shared[1], jax.random.key(seed), shared[2])

    arguments = compiler.as_arrays((agent, env, 1)), np.uint32(0)
    if not has_hook(env):
        check_types(env)
        return start, start.eval_shape(*arguments)
    # A hook may need the agent's kind of policy, so its environment is checked once that is known.
    try:
        state = start.eval_shape(*arguments)
    except InputError:
        raise
    except Exception:
        check_types(env)  # which may know a clearer message
        raise
    check_types(env, jax.eval_shape(lambda state: agent.policy(state), state.agent))
    return start, state
