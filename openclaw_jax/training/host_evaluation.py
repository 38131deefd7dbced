"""Playing whole episodes in an environment that runs in Python."""

import contextlib
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import (
    InputError,
)
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import (
    select,
)
from openclaw_jax.envs.base import NO_LIMIT
from openclaw_jax.envs.python_env import PythonEnv, Tally

_HOST_BATCH = 16


def play_on_host(
    policy: Policy, env: PythonEnv, episodes: int, seed: int, greedy: bool
) -> dict[str, np.ndarray]:
    """Each simulator plays a fixed number of episodes, so that short ones count no more often."""
    count = env.batch_for(min(episodes, _HOST_BATCH))
    shares = (episodes + np.arange(count)[::-1]) // count
    played: list[list[dict[str, Any]]] = [[] for _ in shares]
    tally, key = Tally(env, count), jax.random.key(np.uint32(seed))
    memory = initial = memory_for(policy, count)
    with contextlib.closing(env.open(count, seed)) as simulators:
        while any(len(own) < share for own, share in zip(played, shares, strict=True)):
            key, now = (key, None) if greedy else jax.random.split(key)
            action, memory = policy.step(memory, *simulators.look(), key=now)
            results, ended = tally.add(simulators.step(jax.tree.map(np.array, action)))
            for i in np.flatnonzero(ended):
                played[i].append({name: x[i] for name, x in results.items()})
            if (starting := tally.lengths == 0).any():
                memory = select(starting, initial, memory)
            if tally.lengths.max() > max(env.max_steps, NO_LIMIT):
                raise InputError(
                    f"An episode has not ended after {tally.lengths.max() - 1:,.0f} steps, and a "
                    "vector environment cannot be cut short from outside. Give its environments a "
                    "time limit, as in gymnasium.wrappers.TimeLimit(env, 1000)."
                )
    counted = [x for own, share in zip(played, shares, strict=True) for x in own[:share]]
    return {name: np.array([episode[name] for episode in counted]) for name in counted[0]}
