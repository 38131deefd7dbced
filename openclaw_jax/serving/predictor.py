"""A policy that is compiled to answer with low latency."""

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from openclaw_jax.core.errors import whole_number
from openclaw_jax.core.policy import Policy, conform_memory, needs_memory
from openclaw_jax.core.pytree import Action, Memory, PyTree
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.execution import compiler
from openclaw_jax.io.files import PathLike
from openclaw_jax.serving import policy_file
from openclaw_jax.serving.batcher import MicroBatcher
from openclaw_jax.serving.cache import ActionCache

if TYPE_CHECKING:
    from openclaw_jax.agents.base import Agent
    from openclaw_jax.serving.quantization import Quantization

_SIZES = (1, 8, 64, 512)  # a batch is padded to one of these, or cut into pieces of the last


def load_policy(
    source: PathLike | Any,
    *,
    agent: "Agent | None" = None,
    device: str | compiler.Device | None = None,
) -> "Predictor":
    """The policy of a run, of a run's folder or of a policy file, without its environment.

    No code is stored, so pass `agent` if its class or its network is your own.
    """
    return Predictor(policy_file.read(source, agent), device)


class Predictor:
    """Gives a policy's actions as NumPy arrays, in any thread. Make one with `load_policy`.

    Attributes:
        policy: The `Policy` inside, for `jit` and `vmap`.
    """

    def __init__(
        self, stored: policy_file.Stored, device: str | compiler.Device | None = None
    ) -> None:
        self._stored, self.policy = stored, stored.policy
        self._device, self._spec = compiler.find_devices(device)[0], stored.policy.acting_spec
        self._initial = jax.tree.map(np.asarray, self.policy.initial_memory())
        self._is_recurrent = bool(jax.tree.leaves(self._initial))
        self._programs: dict[tuple[int, bool], Callable[..., Any]] = {}
        self._compiling = threading.Lock()

    def __repr__(self) -> str:
        return f"Predictor({self._spec.observation_space} to {self._spec.action_space})"

    def warm_up(self, max_batch: int = _SIZES[-1]) -> "Predictor":
        """Compile now for all batches up to this size; by default, for every size."""
        largest = _size_for(whole_number("max_batch", max_batch))
        for size in _SIZES[: _SIZES.index(largest) + 1]:
            for masked in {False, self._spec.masked}:
                self._program(size, masked)(*self._example(size, masked))
        return self

    def act(self, obs: PyTree, action_mask: Any = None) -> Action:
        """The greedy legal action for one observation, or for a batch with any leading axes."""
        self._check_has_no_memory()
        return self._greedy((), *self._spec.on_host(obs, action_mask))[0]

    def initial_memory(self) -> Memory:
        """The memory at the start of an episode. That of a feed-forward policy is empty."""
        return jax.tree.map(np.copy, self._initial)

    def step(
        self, memory: Memory, obs: PyTree, action_mask: Any = None, *, key: jax.Array | None = None
    ) -> tuple[Action, Memory]:
        """`Policy.step`: the action and the next memory. With a key, it compiles for each shape."""
        if key is not None:
            with jax.default_device(self._device):
                return jax.device_get(self.policy.step(memory, obs, action_mask, key=key))
        obs, mask, batch = self._spec.on_host(obs, action_mask)
        return self._greedy(conform_memory(self._initial, memory, batch), obs, mask, batch)

    def _greedy(
        self, memory: Memory, obs: PyTree, mask: np.ndarray | None, batch: tuple[int, ...]
    ) -> tuple[Action, Memory]:
        if not batch:
            action, memory = self._program(1, mask is not None)(memory, obs, mask)
            if isinstance(action, jax.Array) and memory is None:
                return np.asarray(action), ()  # a fast path for the usual case
            return jax.tree.map(np.asarray, (action, () if memory is None else memory))
        count = math.prod(batch)
        rows = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(batch) :]), (memory, obs, mask))
        results = jax.tree.map(
            lambda like: np.empty((count, *like.shape), like.dtype),
            (self._spec.action_space, self._initial),
        )
        for first in range(0, count, _SIZES[-1]):
            size = _size_for(count - first)
            index = np.minimum(np.arange(first, first + size), count - 1) if size > 1 else first
            part = jax.tree.map(lambda x, index=index: x[index], rows)
            found = jax.tree.leaves(self._program(size, mask is not None)(*part))
            for whole, x in zip(jax.tree.leaves(results), found, strict=True):
                filled = np.asarray(x).reshape(size, *whole.shape[1:])
                whole[first : first + size] = filled[: count - first]
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), results)

    def _check_has_no_memory(self) -> None:
        if self._is_recurrent:
            raise needs_memory()

    def sample(
        self, key: jax.Array, obs: PyTree, action_mask: Any = None
    ) -> tuple[Action, np.ndarray]:
        """`Policy.sample`, which compiles once for each shape."""
        with jax.default_device(self._device):
            action, log_prob = self.policy.sample(key, obs, action_mask)
        return jax.device_get((action, log_prob))

    def value(self, obs: PyTree, action_mask: Any = None) -> np.ndarray:
        """`Policy.value`, which compiles once for each shape."""
        with jax.default_device(self._device):
            return np.asarray(self.policy.value(obs, action_mask))

    def batcher(self, *, max_batch: int = 64, max_wait: float = 0.002) -> MicroBatcher:
        """Batches the requests of many threads. Each waits at most `max_wait` seconds for more."""
        self._check_has_no_memory()
        batcher = MicroBatcher(self.act, self._spec, max_batch, max_wait)
        self.warm_up(max_batch)
        return batcher

    def cached(self, capacity: int = 10_000) -> ActionCache:
        """Remembers the actions for the last `capacity` distinct observations."""
        self._check_has_no_memory()
        return ActionCache(self.act, self._spec, capacity)

    def quantize(
        self, bits: int, *, env: Any = None, episodes: int = 100, seed: int = 0
    ) -> "Quantization":
        """Round the weights to 8 or 16 bits. With `env`, measure the change in its score."""
        from openclaw_jax.serving.quantization import measured

        smaller = Predictor(self._stored.with_bits(bits), self._device)
        sizes = self._stored.with_bits(32).size(), smaller._stored.size()
        return measured(self.policy, smaller, sizes, env, episodes, seed)

    def save(self, path: PathLike) -> None:
        """Write a file whose ending says its format.

        `.safetensors` is for `load_policy`, `.onnx` for ONNX Runtime, and `.jaxexport` for
        `jax.export.deserialize`. The last two map a batch of raw observations, and masks if the
        environment has them, to actions. For a recurrent policy they also take the memory and give
        the next one.
        """
        from openclaw_jax.serving.export import write

        write(self._stored, path)

    def _example(self, size: int, masked: bool) -> tuple[Memory, PyTree, np.ndarray | None]:
        axes = (size,) if size > 1 else ()
        obs = zeros_in(self._spec.observation_space, *axes, library=np)
        mask = np.ones((*axes, self._spec.mask_size), bool) if masked else None
        return conform_memory(self._initial, self._initial, axes), obs, mask

    def _program(self, size: int, masked: bool) -> Callable[..., Any]:
        if (size, masked) not in self._programs:
            with self._compiling, jax.default_device(self._device):
                if (size, masked) not in self._programs:
                    self._programs[size, masked] = _compile(
                        self.policy, self._example(size, masked), self._device
                    )
        return self._programs[size, masked]


def _compile(policy: Policy, example: Any, device: compiler.Device) -> Callable[..., Any]:
    """Compile with the weights as constants, since passing them takes longer than using them."""

    def step(memory: Memory, obs: PyTree, mask: jax.Array | None) -> tuple[Action, Memory]:
        action, memory = policy.step(memory, obs, mask)
        return action, memory if jax.tree.leaves(memory) else None

    return compiler.compile_traced(compiler.trace(step, device, *example), device)


def _size_for(count: int) -> int:
    return next((size for size in _SIZES if size >= count), _SIZES[-1])
