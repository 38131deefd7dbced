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
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spec import Spec


class _Request(NamedTuple):
    inputs: tuple[PyTree, np.ndarray | None]
    deadline: float
    answer: Future[np.ndarray]


def one_observation(spec: Spec, obs: PyTree, mask: Any) -> tuple[PyTree, np.ndarray | None]:
    """A checked observation and mask, which must not be a batch."""
    obs, mask, batch = spec.on_host(obs, mask)
    if batch:
        raise InputError(f"This takes one observation, got a batch of {batch}. Try Predictor.act.")
    return obs, mask


class MicroBatcher:
    """Answers single requests from many threads in batches.

    Make one with `Predictor.batcher`. Use it in a `with` block, or call `close`.

    Attributes:
        requests, batches: How many requests were answered, and in how many calls of the policy.
    """

    def __init__(
        self, act: Callable[..., np.ndarray], spec: Spec, max_batch: int, max_wait: float
    ) -> None:
        if not isinstance(max_wait, int | float) or not 0 <= max_wait < math.inf:
            raise InputError(f"max_wait must be seconds from 0, got {max_wait!r}. Try 0.002.")
        self._act, self._spec, self._wait = act, spec, float(max_wait)
        self._most = whole_number("max_batch", max_batch, example=64)
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self.requests = self.batches = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, obs: PyTree, action_mask: Any = None) -> Future[np.ndarray]:
        """A future for one observation's action. A bad one raises here, and fails no batch."""
        inputs = jax.tree.map(np.array, one_observation(self._spec, obs, action_mask))
        request = _Request(inputs, time.monotonic() + self._wait, Future())
        with self._lock:
            if self._closed:
                raise InputError("The batcher is closed. Make another with Predictor.batcher().")
            self._queue.put(request)
        return request.answer

    def act(self, obs: PyTree, action_mask: Any = None) -> np.ndarray:
        """`submit`, and wait for the action."""
        return self.submit(obs, action_mask).result()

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
                self._answer([one for one in batch if (one.inputs[1] is not None) == masked])

    def _answer(self, batch: list[_Request]) -> None:
        if not batch:
            return
        self.requests, self.batches = self.requests + len(batch), self.batches + 1
        try:
            actions = self._act(
                *jax.tree.map(lambda *x: np.stack(x), *(one.inputs for one in batch))
            )
        except Exception as error:
            for one in batch:
                one.answer.set_exception(error)
            return
        for index, one in enumerate(batch):
            one.answer.set_result(jax.tree.map(operator.itemgetter((index, ...)), actions))
