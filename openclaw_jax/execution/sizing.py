"""How many runs one program takes at once."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.config import core_count
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import count_bytes
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.envs.recorded import Recorded
from openclaw_jax.execution import compiler, debugging
from openclaw_jax.execution.compiled import CompiledExecutor
from openclaw_jax.execution.executor import Executor
from openclaw_jax.execution.layout import Layout
from openclaw_jax.execution.loop import TrainState, steps_in_halves
from openclaw_jax.execution.memory import TooLarge
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.execution.stepping import SteppingExecutor

# More runs than this outgrow a core's cache: 32 took a quarter longer for each than 8 or 16.
_PER_CPU = 8


def fitting_executor(
    pairs: Sequence[tuple[Agent, Env]],
    devices: Sequence[compiler.Device],
    shards: int,
    runs_at_once: int | None,
) -> Executor:
    """The executor for runs of the same shapes, in as few equal batches as the memory allows."""
    most = (
        max(_PER_CPU * len(devices) // shards, 16) if devices[0].platform == "cpu" else len(pairs)
    )
    most = most if runs_at_once is None else whole_number("runs_at_once", runs_at_once)
    agent, env = pairs[0]
    if isinstance(env, PythonEnv) and not isinstance(env, Recorded):
        state_types(agent, env, shards=shards)
        return SteppingExecutor.get(agent, env, Layout.create(1, devices))
    if debugging.is_on():
        state_types(agent, env)
        return debugging.DebuggingExecutor(agent, env, Layout.create(1, devices))
    has_work_to_share = agent.can_use_second_core or steps_in_halves(agent, env)
    if len(pairs) == shards == 1 and _has_spare_core(devices) and has_work_to_share:
        with contextlib.suppress(TooLarge):
            executor = CompiledExecutor.get(agent, env, Layout(1, tuple(devices[:2])))
            if executor.can_be_repeated:
                return executor
    varied = _varied(pairs)
    while True:
        size = ceil_div(len(pairs), ceil_div(len(pairs), most))
        try:
            return CompiledExecutor.get(agent, env, Layout.create(size, devices, shards), varied)
        except TooLarge as error:
            if size == 1:
                raise
            most = max(1, min(size - 1, int(size * error.share)))


def _has_spare_core(devices: Sequence[compiler.Device]) -> bool:
    return devices[0].platform == "cpu" and min(len(devices), core_count()) > 1


def _varied(pairs: Sequence[tuple[Agent, Env]]) -> tuple[int, ...]:
    """The places of the leaves in which the pairs differ."""
    columns = enumerate(zip(*compiler.leaves_of_pairs(pairs), strict=True))
    return tuple(
        place
        for place, (first, *others) in columns
        if not all(x is first or np.array_equal(x, first) for x in others)
    )


def check_fits_host(
    groups: Sequence[tuple[TrainState, int]], devices: Sequence[compiler.Device], copies: int
) -> None:
    """Refuse runs that would outgrow the host's memory, given each group's state and its count.

    The host keeps `copies` of every run. On CPU, it also holds at least one that is training.
    """
    sizes = [count_bytes(state) for state, _ in groups]
    needed = copies * sum(size * count for size, (_, count) in zip(sizes, groups, strict=True))
    needed += max(sizes) if devices[0].platform == "cpu" else 0
    available = compiler.memory_bytes(jax.local_devices(backend="cpu"))
    if available is not None and needed > available:
        runs = sum(count for _, count in groups)
        fewer = f" or at most {int(runs * available / needed):,} runs in one call"
        raise InputError(
            f"With the copies that are kept of it, this needs at least {needed / 1e9:,.1f} GB at "
            f"its peak, and there are {available / 1e9:,.1f} GB. Use fewer environments, a smaller "
            f"replay_capacity or a smaller network{fewer if runs * available >= needed else ''}."
        )
