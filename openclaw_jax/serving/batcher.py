"""Single requests from many threads, answered in batches."""

import math
import operator
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import Action, Memory, PyTree

# A checked request: the memory, the observation, the mask or None, and the reward or None.
Inputs = tuple[Memory, PyTree, Any, Any]


class _Request(NamedTuple):
    inputs: Inputs
    wants_memory: bool
    deadline: float
    answer: Future[Any]


class MicroBatcher:
    """Answers single requests from many threads in batches.

    Make one with `Predictor.batcher`. Use it in a `with` block, or call `close`.

    Attributes:
        requests, batches: How many requests were answered, and in how many calls of the policy.
    """

    def __init__(
        self,
        check: Callable[..., Inputs],
        step: Callable[..., tuple[Action, Memory]],
        max_batch: int,
        max_wait: float,
    ) -> None:
        if not isinstance(max_wait, int | float) or not 0 <= max_wait < math.inf:
            raise InputError(f"max_wait must be seconds from 0, got {max_wait!r}. Try 0.002.")
        self._check, self._step, self._wait = check, step, float(max_wait)
        self._most = whole_number("max_batch", max_batch, example=64)
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self.requests = self.batches = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, obs: PyTree, action_mask: Any = None) -> Future[np.ndarray]:
        """A future for one observation's action. A bad one raises here, and fails no batch."""
        return self._submit(self._check(None, obs, action_mask, None), wants_memory=False)

    def submit_step(
        self, memory: Memory, obs: PyTree, action_mask: Any = None, *, reward: Any = None
    ) -> Future[tuple[Action, Memory]]:
        """`submit` for a policy with memory: a future for the action and the next memory."""
        return self._submit(self._check(memory, obs, action_mask, reward), wants_memory=True)

    def _submit(self, inputs: Inputs, *, wants_memory: bool) -> Future[Any]:
        request = _Request(inputs, wants_memory, time.monotonic() + self._wait, Future())
        with self._lock:
            if self._closed:
                raise InputError("The batcher is closed. Make another with Predictor.batcher().")
            self._queue.put(request)
        return request.answer

    def act(self, obs: PyTree, action_mask: Any = None) -> np.ndarray:
        """`submit`, and wait for the action."""
        return self.submit(obs, action_mask).result()

    def step(
        self, memory: Memory, obs: PyTree, action_mask: Any = None, *, reward: Any = None
    ) -> tuple[Action, Memory]:
        """`submit_step`, and wait for the action and the next memory."""
        return self.submit_step(memory, obs, action_mask, reward=reward).result()

    def close(self) -> None:
        """Answer what has been submitted, and stop."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _serve(self) -> None:
        while (request := self._queue.get()) is not None:
            batch = [request]
            while len(batch) < self._most:
                try:
                    request = self._queue.get(timeout=max(0, batch[0].deadline - time.monotonic()))
                except queue.Empty:
                    break
                if request is None:
                    self._queue.put(None)
                    break
                batch.append(request)
            batch = [one for one in batch if one.answer.set_running_or_notify_cancel()]
            for masked in (False, True):
                self._answer([one for one in batch if (one.inputs[2] is not None) == masked])

    def _answer(self, batch: list[_Request]) -> None:
        if not batch:
            return
        self.requests, self.batches = self.requests + len(batch), self.batches + 1
        try:
            inputs = jax.tree.map(lambda *x: np.stack(x), *(one.inputs for one in batch))
            results = self._step(inputs, (len(batch),))
        except Exception as error:
            for one in batch:
                one.answer.set_exception(error)
            return
        for index, one in enumerate(batch):
            wanted = results if one.wants_memory else results[0]
            one.answer.set_result(jax.tree.map(operator.itemgetter((index, ...)), wanted))
