"""A cache of greedy actions."""

import collections
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import whole_number
from openclaw_jax.core.pytree import Action, Memory, PyTree
from openclaw_jax.serving.batcher import Inputs


class ActionCache:
    """Answers a request that repeats exactly without running the policy, in any thread.

    The least recently used entry is dropped first. Make one with `Predictor.cached`.

    Attributes:
        hits, misses: How many requests were answered from the cache, and by the policy.
    """

    def __init__(
        self,
        check: Callable[..., Inputs],
        step: Callable[[Inputs], tuple[Action, Memory]],
        capacity: int,
    ) -> None:
        self._check, self._step = check, step
        self._capacity = whole_number("capacity", capacity, example=10_000)
        self._actions: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
        self._lock = threading.Lock()
        self.hits = self.misses = 0

    def __len__(self) -> int:
        return len(self._actions)

    @property
    def hit_rate(self) -> float:
        """The share of requests that were hits; 0 before the first."""
        return self.hits / max(self.hits + self.misses, 1)

    def act(self, obs: PyTree, action_mask: Any = None) -> np.ndarray:
        """The greedy legal action for one observation."""
        return self.step(None, obs, action_mask)[0]

    def step(
        self, memory: Memory, obs: PyTree, action_mask: Any = None, *, reward: Any = None
    ) -> tuple[Action, Memory]:
        """`act` for a policy with memory, which must repeat too. It also gives the next one."""
        inputs = self._check(memory, obs, action_mask, reward)
        key = hashlib.blake2b(b"".join(x.tobytes() for x in jax.tree.leaves(inputs))).digest()
        with self._lock:
            if key in self._actions:
                self.hits += 1
                self._actions.move_to_end(key)
                return jax.tree.map(np.copy, self._actions[key])
            self.misses += 1
        answer = jax.tree.map(np.array, self._step(inputs))
        with self._lock:
            self._actions[key] = jax.tree.map(np.copy, answer)
            if len(self._actions) > self._capacity:
                self._actions.popitem(last=False)
        return answer
