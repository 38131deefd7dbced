"""Giving a new run a data set: for its replay, and for the moments of its observations."""

from typing import Any

import jax
import numpy as np

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import count_bytes
from openclaw_jax.data.dataset import Dataset, check_dataset
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler
from openclaw_jax.execution.layout import host_copy
from openclaw_jax.execution.loop import TrainState
from openclaw_jax.training.planned import PlannedRun

_PIECE_BYTES = 2**23


def check(run: PlannedRun, data: Dataset | None) -> None:
    """Refuse an agent or an environment that does not go with the data, or with having none."""
    if data is None:
        run.agent.check_online(None)
        return
    check_dataset(data)
    if run.data is not None:
        run.agent.check_offline()
    else:
        breaks = data.logged.is_last
        if not getattr(run.agent, "hindsight", False):  # which keeps the last observations too
            breaks = breaks & ~data.transitions.terminated
        run.agent.check_online((len(data), len(data) + int(breaks.sum())))
    data.check_fits(spec_of(run.env))
    if isinstance(run.env, PythonEnv) and run.env.statistics:
        raise InputError(
            f"{run.env!r} normalises by running statistics, which the data does not share. Record "
            "and train without that wrapper; rollout(run, bare_env, key) still applies it."
        )


def taken_in(run: PlannedRun, state: TrainState, data: Dataset | None) -> TrainState:
    """A run's first state, after its agent has been shown all the data.

    The rows are cut into one stretch for each environment, as if those had played them. To make
    these equally long, the last stretch goes on with the first rows.
    """
    if data is None:
        return state
    agent, envs = compiler.as_arrays(run.agent), run.agent.num_envs
    steps = ceil_div(len(data), envs)
    most = max(1, _PIECE_BYTES * steps // count_bytes(data.transitions))
    piece = min(most, ceil_div(steps, 2))  # a replay takes at most half its size at once

    def build(reuse: bool) -> Any:
        return jax.jit(lambda agent, own, rollout: agent.take_in(own, rollout), donate_argnums=1)

    take_in, own = compiler.cached_for("take in", run.agent, run.env, build), state.agent
    for first in range(0, steps, piece):
        times = np.arange(first, min(first + piece, steps))
        rows = (times[:, None] + steps * np.arange(envs)) % len(data)
        own = take_in(agent, own, jax.tree.map(lambda x, rows=rows: x[rows], data.transitions))
    return state.replace(agent=host_copy(own))
