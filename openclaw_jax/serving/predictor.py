"""A policy that is compiled to answer with low latency."""

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.policy import (
    Policy,
    check_all_agents,
    conform_memory,
    conform_reward,
    needs_memory,
)
from openclaw_jax.core.pytree import Action, Memory, PyTree
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.execution import compiler
from openclaw_jax.io.files import PathLike
from openclaw_jax.serving import policy_file, sources
from openclaw_jax.serving.batcher import Inputs, MicroBatcher
from openclaw_jax.serving.cache import ActionCache

if TYPE_CHECKING:
    from openclaw_jax.agents.base import Agent
    from openclaw_jax.envs.base import Env
    from openclaw_jax.serving.quantization import Quantization

_SIZES = (1, 8, 64, 512)  # a batch is padded to one of these, or cut into pieces of the last


def load_policy(
    source: PathLike | Any,
    *,
    agent: "Agent | None" = None,
    env: "Env | None" = None,
    checkpoint: str = "best",
    with_wrappers: bool = True,
    device: str | compiler.Device | None = None,
) -> "Predictor":
    """The policy of a run, of a run's folder or of a policy file, for the bare environment.

    Args:
        source: The run, the folder or the file.
        agent: No code is stored, so pass it if its class or its network is your own.
        env: The wrapped environment, if a wrapper is your own or holds a function.
        checkpoint: "best" takes the one that a monitor chose, if the run had one; or "last".
        with_wrappers: If False, the policy takes the observations of the wrapped environment,
            and gives its actions.
        device: As in `train`.
    """
    stored = sources.read(source, agent, env, checkpoint, with_wrappers)
    predictor = Predictor(stored, device)
    if stored.standing is not None:
        stored.standing.warn_if_diverged()
    return predictor


class Predictor:
    """Gives a policy's actions as NumPy arrays, in any thread. Make one with `load_policy`.

    Attributes:
        policy: The `Policy` inside, with its wrappers, for `jit` and `vmap`.
        standing: Which checkpoint it is, and how its training ended; None if that is unknown.
    """

    def __init__(
        self, stored: policy_file.Stored, device: str | compiler.Device | None = None
    ) -> None:
        self._stored, self.policy, self.standing = stored, stored.served, stored.standing
        self._device, self._spec = compiler.find_devices(device)[0], self.policy.acting_spec
        self._initial = jax.tree.map(np.asarray, self.policy.initial_memory())
        self._has_memory = bool(jax.tree.leaves(self._initial))
        self._agents, self._needs_reward = self.policy.agent_shape, self.policy.needs_reward
        self._programs: dict[tuple[int, bool], Callable[..., Any]] = {}
        self._compiling = threading.Lock()

    def __repr__(self) -> str:
        state = self.standing.state if self.standing else None
        remark = f", {state}" if state in ("diverged", "unfinished") else ""
        return f"Predictor({self._spec.observation_space} to {self._spec.action_space}{remark})"

    def warm_up(self, max_batch: int = _SIZES[-1]) -> "Predictor":
        """Compile now for all batches up to this size; by default, for every size."""
        largest = _size_for(whole_number("max_batch", max_batch))
        for size in _SIZES[: _SIZES.index(largest) + 1]:
            for masked in {False, self._spec.masked}:
                self._program(size, masked)(*self._example(size, masked))
        return self

    def act(self, obs: PyTree, action_mask: Any = None) -> Action:
        """The greedy legal action for one observation, or for a batch with any leading axes."""
        return self._greedy(*self._checked(None, obs, action_mask, None))[0]

    def initial_memory(self) -> Memory:
        """The memory at the start of an episode. It is empty if the policy remembers nothing."""
        return jax.tree.map(np.copy, self._initial)

    def step(
        self,
        memory: Memory,
        obs: PyTree,
        action_mask: Any = None,
        *,
        key: jax.Array | None = None,
        reward: Any = None,
    ) -> tuple[Action, Memory]:
        """`Policy.step`: the action and the next memory. With a key, it compiles for each shape."""
        inputs, batch = self._checked(memory, obs, action_mask, reward)
        if key is None:
            return self._greedy(inputs, batch)
        with jax.default_device(self._device):
            return jax.device_get(_step(self.policy, *inputs, key=key))

    def _checked(
        self, memory: Memory, obs: PyTree, mask: Any, reward: Any
    ) -> tuple[Inputs, tuple[int, ...]]:
        """A request as checked NumPy arrays, and its leading axes before that of the agents."""
        if memory is None and self._has_memory:
            raise needs_memory()
        obs, mask, batch = self._spec.on_host(obs, mask)
        check_all_agents(self._agents, batch)
        memory = self._initial if memory is None else conform_memory(self._initial, memory, batch)
        reward = conform_reward(jax.device_get(reward), batch) if self._needs_reward else None
        return (memory, obs, mask, reward), batch[:-1] if self._agents else batch

    def _one_request(self, memory: Memory, obs: PyTree, mask: Any, reward: Any) -> Inputs:
        inputs, batch = self._checked(memory, obs, mask, reward)
        if batch:
            raise InputError(
                f"This takes one observation, got a batch of {batch}. Try Predictor.act."
            )
        return jax.tree.map(np.array, inputs)

    def _greedy(self, inputs: Inputs, batch: tuple[int, ...] = ()) -> tuple[Action, Memory]:
        masked = inputs[2] is not None
        if not batch:
            action, memory = self._program(1, masked)(*inputs)
            if isinstance(action, jax.Array) and memory is None:
                return np.asarray(action), ()  # a fast path for the usual case
            return jax.tree.map(np.asarray, (action, () if memory is None else memory))
        count = math.prod(batch)
        rows = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(batch) :]), inputs)
        results = jax.tree.map(
            lambda like: np.empty((count, *self._agents, *like.shape), like.dtype),
            (self._spec.action_space, self._initial),
        )
        for first in range(0, count, _SIZES[-1]):
            size = _size_for(count - first)
            index = np.minimum(np.arange(first, first + size), count - 1) if size > 1 else first
            part = jax.tree.map(lambda x, index=index: x[index], rows)
            found = jax.tree.leaves(self._program(size, masked)(*part))
            for whole, x in zip(jax.tree.leaves(results), found, strict=True):
                filled = np.asarray(x).reshape(size, *whole.shape[1:])
                whole[first : first + size] = filled[: count - first]
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), results)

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
        batcher = MicroBatcher(self._one_request, self._greedy, max_batch, max_wait)
        self.warm_up(max_batch)
        return batcher

    def cached(self, capacity: int = 10_000) -> ActionCache:
        """Remembers the actions for the last `capacity` distinct requests."""
        return ActionCache(self._one_request, self._greedy, capacity)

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
        `jax.export.deserialize`. The last two map a batch of the bare environment's observations,
        and masks if it has them, to actions. A policy with memory also takes that, and gives the
        next one.
        """
        from openclaw_jax.serving.export import write

        write(self._stored, path)

    def _example(self, size: int, masked: bool) -> Inputs:
        axes = ((size,) if size > 1 else ()) + self._agents
        obs = zeros_in(self._spec.observation_space, *axes, library=np)
        mask = np.ones((*axes, self._spec.mask_size), bool) if masked else None
        reward = np.zeros(axes, np.float32) if self._needs_reward else None
        return conform_memory(self._initial, self._initial, axes), obs, mask, reward

    def _program(self, size: int, masked: bool) -> Callable[..., Any]:
        if (size, masked) not in self._programs:
            with self._compiling, jax.default_device(self._device):
                if (size, masked) not in self._programs:
                    self._programs[size, masked] = _compile(
                        self.policy, self._example(size, masked), self._device
                    )
        return self._programs[size, masked]


def _step(
    policy: Policy, memory: Memory, obs: PyTree, mask: Any, reward: Any, **options: Any
) -> tuple[Action, Memory]:
    options |= {} if reward is None else {"reward": reward}
    return policy.step(memory, obs, mask, **options)


def _compile(policy: Policy, example: Any, device: compiler.Device) -> Callable[..., Any]:
    """Compile with the weights as constants, since passing them takes longer than using them."""

    def step(*inputs: PyTree) -> tuple[Action, Memory]:
        action, memory = _step(policy, *inputs)
        return action, memory if jax.tree.leaves(memory) else None

    return compiler.compile_traced(compiler.trace(step, device, *example), device)


def _size_for(count: int) -> int:
    return next((size for size in _SIZES if size >= count), _SIZES[-1])
