"""Noticing that a run has gone wrong: NaN, infinity, empty masks, and wrong goal rewards."""

import warnings

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import WRONG_GOAL_REWARDS
from openclaw_jax.core.pytree import is_key
from openclaw_jax.execution import compiler
from openclaw_jax.execution.executor import Log
from openclaw_jax.execution.report import EMPTY_MASKS
from openclaw_jax.storage.history import History
from openclaw_jax.training.snapshot import Snapshot

ENV_ADVICE = "Look at the environment with check_env, or try a lower learning_rate."
AGENT_ADVICE = "Try a lower learning_rate, or normalise observations and rewards."


def warn_of_empty_masks(history: History) -> bool:
    """Warn if an action mask ever allowed nothing, and say whether one did."""
    if EMPTY_MASKS not in history.names:
        return False
    if count := int(history.sums[:, 0, history.names.index(EMPTY_MASKS)].sum()):
        warnings.warn(
            f"In {count:,} steps, the action mask allowed nothing, so all actions counted as "
            f"legal. The metric {EMPTY_MASKS} shows when. Keep one action legal, such as a pass.",
            RuntimeWarning,
            stacklevel=4,
        )
    return count > 0


def check_goal_rewards(log: Log) -> None:
    """Refuse to go on if hindsight would give other rewards than the environment has given."""
    if WRONG_GOAL_REWARDS not in log.names:
        return
    if count := int(log.averages[:, 0, log.names.index(WRONG_GOAL_REWARDS)].sum()):
        raise InputError(
            f"In {count:,} steps, the environment gave another reward than hindsight would have "
            "for the same goal. hindsight=True expects 0 within goal_tolerance of the goal, and "
            "else −1. Set goal_tolerance to the environment's, or give the reward as a function: "
            "hindsight=lambda achieved, desired: ... It must allow for any wrapper that changes "
            "rewards or stacks goals."
        )


def count_non_finite(run: Snapshot) -> int:
    """How many of the policy's numbers are NaN or infinite. A user's may start with some."""
    leaves = compiler.as_arrays(jax.tree.leaves(run.policy))
    return sum(x.size - np.count_nonzero(np.isfinite(x)) for x in leaves if not is_key(x))


def first_fault(log: Log) -> tuple[int, str, str] | None:
    """The row, the quantity and the likely cure of the first number that is not finite."""
    bad_means = ~np.isfinite(log.averages[:, 0, len(log.results) :])
    bad_rows = np.flatnonzero((log.table[:, 0] > 0) | bad_means.any(1))
    if not len(bad_rows):
        return None
    row = int(bad_rows[0])
    names = [name for name, bad in zip(log.diagnostics, bad_means[row], strict=True) if bad]
    if log.table[row, 0] > 0:
        return row, "the observations", ENV_ADVICE
    if "reward" in names:
        return row, "the reward", ENV_ADVICE
    return row, ", ".join(names), AGENT_ADVICE
