"""How many runs one program takes at once."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import whole_number
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler
from openclaw_jax.execution.compiled import CompiledExecutor, TooLarge, state_types
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.stepping import SteppingExecutor

# More runs than this outgrow a core's cache: 32 took a quarter longer for each than 8 or 16.
_PER_CPU = 8


def fitting_program(
    pairs: Sequence[tuple[Agent, Env]],
    devices: Sequence[compiler.Device],
    shards: int,
    runs_at_once: int | None,
) -> Any:
    """The program for runs of the same shapes, in as few equal batches as the memory allows."""
    most = (
        max(_PER_CPU * len(devices) // shards, 16) if devices[0].platform == "cpu" else len(pairs)
    )
    most = most if runs_at_once is None else whole_number("runs_at_once", runs_at_once)
    agent, env = pairs[0]
    if isinstance(env, PythonEnv):
        state_types(agent, env, shards=shards)
        return SteppingExecutor.get(agent, env, Layout.create(1, devices))
    varied = _varied(pairs)
    while True:
        size = ceil_div(len(pairs), ceil_div(len(pairs), most))
        try:
            return CompiledExecutor.get(agent, env, Layout.create(size, devices, shards), varied)
        except TooLarge as error:
            if size == 1:
                raise
            most = max(1, min(size - 1, int(size * error.share)))


def _varied(pairs: Sequence[tuple[Agent, Env]]) -> tuple[int, ...]:
    """The places of the leaves in which the pairs differ."""
    columns = enumerate(zip(*map(jax.tree.leaves, pairs), strict=True))
    return tuple(
        place
        for place, (first, *others) in columns
        if not all(x is first or np.array_equal(x, first) for x in others)
    )
