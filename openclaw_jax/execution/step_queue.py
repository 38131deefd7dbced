"""Rollouts from environments that fall out of step with each other."""

import jax
import numpy as np

from openclaw_jax.core.pytree import PyTree

_LEAST_LEAD = 16


class StepQueue:
    """Gathers `length` true steps from each of `B` environments.

    A vector environment may spend a step on resetting one environment while the others play on.
    The others' extra steps wait for the next rollout. Steps that are more than one rollout ahead,
    and more than 16, would be stale by then, so they are dropped.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._steps: list[list[np.ndarray]] = []
        self._waiting: list[np.ndarray] = []  # for each step, which environments' parts are unused
        self._counts: np.ndarray = np.zeros((), int)

    @property
    def is_full(self) -> bool:
        """Whether every environment has a rollout's worth of steps."""
        return bool(self._counts.min() >= self._length)

    def add(self, step: PyTree, counts: np.ndarray) -> None:
        """Note one step `[B, ...]`, and for which environments it was a true one."""
        leaves, self._structure = jax.tree.flatten(step)
        self._steps.append(leaves)
        self._waiting.append(counts)
        self._counts = self._counts + counts

    def take(self) -> PyTree:
        """The oldest steps of each environment, as `[length, B, ...]`."""
        columns = [np.stack(column) for column in zip(*self._steps, strict=True)]
        waiting = np.stack(self._waiting)
        if len(waiting) > self._length:
            rows = np.argsort(~waiting, axis=0, stable=True)[: self._length]
            columns = [x[rows, np.arange(waiting.shape[1])] for x in columns]
        waiting &= waiting.cumsum(0) > self._length
        waiting &= waiting.sum(0) <= max(self._length, _LEAST_LEAD)
        kept = np.flatnonzero(waiting.any(1))
        self._steps, self._waiting = [self._steps[i] for i in kept], list(waiting[kept])
        self._counts = waiting.sum(0)
        return jax.tree.unflatten(self._structure, columns)
