"""The processes that run jobs on this machine, and the device that each one gets.

A process that starts JAX takes most of a GPU's memory, and a TPU admits only one. So where there
may be an accelerator, the process that hands out the jobs never starts JAX itself.
"""

import contextlib
import importlib.util
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from openclaw_jax.core.config import core_count
from openclaw_jax.core.errors import InputError, whole_number

T = TypeVar("T")
_VISIBLE = "CUDA_VISIBLE_DEVICES"  # AMD's GPUs follow it too


class LocalWorkers:
    """`count` slots for workers. By default, one for each GPU or CPU core, or one for a TPU."""

    def __init__(self, count: int | None) -> None:
        count = None if count is None else whole_number("workers", count, high=1024)
        self.platform, self._devices = "cpu", core_count()
        if may_have_accelerator():
            self.platform, self._devices = call_in_child(find_platform)
        if self.platform == "tpu" and count not in (None, 1):
            raise InputError(f"A TPU admits one process, got workers={count}. Try workers=1.")
        self.count = count or (1 if self.platform == "tpu" else self._devices)
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.count):
            self._free.put(slot)

    @contextlib.contextmanager
    def slot(self, shards: int) -> Iterator[dict[str, str]]:
        """Take a free slot, and yield its environment variables. A sharded job sees all GPUs."""
        slot = self._free.get()
        # A GPU may be shared, so no worker reserves all of it.
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **child_environment()}
        if self.platform == "gpu" and shards == 1:
            names = os.environ.get(_VISIBLE, ",".join(map(str, range(self._devices)))).split(",")
            variables[_VISIBLE] = names[slot % self._devices]
        try:
            yield variables
        finally:
            self._free.put(slot)


def may_have_accelerator() -> bool:
    """Whether JAX has a plugin for a GPU or a TPU, and is allowed to use it."""
    plugins = map(importlib.util.find_spec, ("jax_plugins", "libtpu"))
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(plugins)


def find_platform() -> tuple[str, int]:
    """JAX's default platform, and how many workers it has room for. This starts JAX."""
    import jax

    platform = jax.default_backend()
    return platform, core_count() if platform == "cpu" else jax.local_device_count()


def call_on_cpu(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that starts JAX, without taking an accelerator from the workers."""
    if may_have_accelerator():
        return call_in_child(function, *arguments, variables={"JAX_PLATFORMS": "cpu"})
    return function(*arguments)


def call_in_child(
    function: Callable[..., T], *arguments: Any, variables: Mapping[str, str] | None = None
) -> T:
    """Call a function in a new process. An `InputError` is raised again here."""
    ended = subprocess.run(
        (sys.executable, "-m", __name__),
        env={**child_environment(), **(variables or {})},
        input=pickle.dumps((function, arguments)),
        stdout=subprocess.PIPE,
        check=True,
    )
    result, message = pickle.loads(ended.stdout)  # from the child, not from a file
    if message is not None:
        raise InputError(message)
    return result


def child_environment() -> dict[str, str]:
    """Environment variables with which a new process imports what this one does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _answer_the_parent() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a user's code prints must stay out of the answer
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump((function(*arguments), None), answers)
        except InputError as error:
            pickle.dump((None, str(error)), answers)


if __name__ == "__main__":
    _answer_the_parent()
