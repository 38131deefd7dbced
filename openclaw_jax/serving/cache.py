"""A cache of greedy actions."""

import collections
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import whole_number
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spec import Spec
from openclaw_jax.serving.batcher import one_observation


class ActionCache:
    """Answers an exactly repeated observation and mask from memory, in any thread.

    The least recently used entry is dropped first. Make one with `Predictor.cached`.

    Attributes:
        hits, misses: How many requests were answered from memory, and by the policy.
    """

    def __init__(self, act: Callable[..., np.ndarray], spec: Spec, capacity: int) -> None:
        self._act, self._spec = act, spec
        self._capacity = whole_number("capacity", capacity, example=10_000)
        self._actions: collections.OrderedDict[bytes, np.ndarray] = collections.OrderedDict()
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
        inputs = one_observation(self._spec, obs, action_mask)
        key = hashlib.blake2b(b"".join(x.tobytes() for x in jax.tree.leaves(inputs))).digest()
        with self._lock:
            if key in self._actions:
                self.hits += 1
                self._actions.move_to_end(key)
                return jax.tree.map(np.copy, self._actions[key])
            self.misses += 1
        action = jax.tree.map(np.array, self._act(*inputs))
        with self._lock:
            self._actions[key] = jax.tree.map(np.copy, action)
            if len(self._actions) > self._capacity:
                self._actions.popitem(last=False)
        return action
