"""Ahead-of-time compilation: devices, compiler options, and a cache of programs."""

import collections
import contextlib
import ctypes
import os
import platform
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from openclaw_jax.core import fingerprint
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy, forget_policy_traces
from openclaw_jax.core.pytree import PyTree, structure_of
from openclaw_jax.envs.base import Env, declarations, has_hook
from openclaw_jax.envs.check import check_types
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import lapack, programs, unrolling, xla_options

T = TypeVar("T")
Device = Any  # jax.Device, which type checkers do not accept as a type

_KEPT_PROGRAMS = 128
_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def find_devices(device: str | Device | None) -> list[Device]:
    """The local devices that "cpu", "gpu", "gpu:1" or a `jax.Device` stands for."""
    if isinstance(device, jax.Device):
        return [device]
    if device is None or device == "auto":
        default = jax.default_device.value
        return jax.local_devices() if default is None else find_devices(default)
    platform, colon, index = str(device).lower().partition(":")
    try:
        devices = jax.local_devices(backend=platform) if platform else []
    except RuntimeError:
        devices = []
    if colon:
        devices = devices[int(index) : int(index) + 1] if index.isdecimal() else []
    if not devices:
        present = ", ".join(f"{d.platform}:{i}" for i, d in enumerate(jax.local_devices()))
        raise InputError(
            f"device={device!r} is not available; JAX sees {present}. "
            f"Try device={jax.default_backend()!r}, or install JAX for that accelerator."
        )
    return devices


def memory_bytes(devices: Sequence[Device]) -> int | None:
    """How much memory the devices have together, where the system tells."""
    if devices[0].platform != "cpu":
        stats = jax.local_devices(backend=devices[0].platform)[0].memory_stats() or {}
        return stats.get("bytes_limit", 0) * len(devices) or None
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # a container may be allowed less
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total * len({device.process_index for device in devices})


def as_arrays(tree: T) -> T:
    """Python numbers as 32-bit NumPy scalars, so that no program depends on how one was typed."""
    kinds = {float: np.float32, np.float64: np.float32, int: np.int32, bool: np.bool_}
    return jax.tree.map(lambda x: kinds[type(x)](x) if type(x) in kinds else x, tree)


def leaves_of_pairs(pairs: Sequence[tuple[PyTree, Env]]) -> list[list[Any]]:
    """The leaves of each agent with its environment. Many seeds share the very same objects."""
    distinct = {tuple(map(id, pair)): pair for pair in pairs}
    leaves = {key: jax.tree.leaves(as_arrays(pair)) for key, pair in distinct.items()}
    return [leaves[tuple(map(id, pair))] for pair in pairs]


def signature(tree: PyTree) -> Hashable:
    """The structure, shapes and dtypes of a pytree of arrays."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((x.shape, x.dtype) for x in leaves)


def on_leaves(function: Callable[..., T], example: PyTree) -> Callable[..., T]:
    """`function`, taking its first argument as the leaves of a tree like `example`.

    Calling it then does not compare the tree's static parts again.
    """
    structure = structure_of(example)
    return lambda leaves, *rest: function(structure.unflatten(leaves), *rest)


def cached(key: Hashable, build: Callable[[], T]) -> T:
    """What `build` made for this key under JAX's present settings, if it was used recently."""
    key = key, fingerprint.jax_settings()
    program = _programs.pop(key, None) or build()
    _programs[key] = program
    while len(_programs) > _KEPT_PROGRAMS:
        _programs.popitem(last=False)
    return program


def cached_for(
    key: Hashable,
    learner: PyTree,
    env: Env,
    build: Callable[[bool], T],
    policy: Policy | None = None,
) -> T:
    """`cached` for an agent's or a policy's program in an environment. It notices edited code.

    A user's environment is identified by the trace of its methods. If the agent or a hook holds a
    user's code, `build(True)` traces the whole program again. It must compile with
    `compile_traced(..., reuse=True)`, which skips compiling if the trace has not changed.

    Args:
        policy: What the environment's hook is shown, where training does not call the hook.
    """
    key = key, signature(as_arrays((learner, env))), declarations(env)

    def find() -> T:
        own_env = not isinstance(env, PythonEnv) and fingerprint.holds_users_code(env)
        if fingerprint.holds_users_code(learner) or (own_env and policy is None and has_hook(env)):
            forget_policy_traces()
            return build(True)
        methods = fingerprint.trace_key(check_types(env, policy)) if own_env else None
        return cached((key, methods, fingerprint.methods_in((learner, env))), lambda: build(False))

    return fingerprint.remembered((key, fingerprint.jax_settings()), find)


def trace(
    function: Callable[..., Any],
    device: Device,
    *arguments: Any,
    lasting: bool = False,
    **options: Any,
) -> jax.stages.Traced:
    """`jax.jit(function, **options).trace(*arguments)`, in a form that suits the device.

    On a CPU it cannot deadlock. On a GPU, a `lasting` one has its short loops unrolled.
    """
    traced = jax.jit(function, **options).trace(*arguments)
    jaxpr = original = traced.jaxpr
    if device.platform == "cpu":
        jaxpr = lapack.in_blocks(original)
    if lasting and device.platform in unrolling.PLATFORMS:
        jaxpr = unrolling.unrolled(original)
    if jaxpr is original:
        return traced
    return jax.jit(programs.as_function(jaxpr, traced.out_info), **options).trace(*arguments)


def compile_traced(
    traced: jax.stages.Traced,
    device: Device,
    cpu_options: dict[str, Any] | None = None,
    *,
    reuse: bool = False,
    placement: Hashable = None,
) -> Any:
    """Compile a traced function, by default with the options for its matrix products.

    With `reuse`, an equal trace with an equal `placement` of its arguments compiles only once.
    """
    options = xla_options.for_training(traced.jaxpr) if cpu_options is None else cpu_options

    def build() -> Any:
        return compile_lowered(traced.lower(), device, options)

    if not reuse:
        return build()
    trees = traced.in_tree, structure_of(traced.out_info)
    return cached((fingerprint.trace_key(traced.jaxpr), trees, device, placement), build)


def compile_lowered(
    lowered: jax.stages.Lowered, device: Device, cpu_options: dict[str, Any]
) -> Any:
    """Compile, leaving out any option that this release of XLA does not know."""
    options = dict(cpu_options if device.platform == "cpu" else xla_options.ACCELERATOR)
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if not options or "RESOURCE_EXHAUSTED" in str(error):
                raise
            blamed = [name for name in options if name in str(error)] or list(options)
            options = {name: value for name, value in options.items() if name not in blamed}


def return_free_memory() -> None:
    """Give the system back what the compiler has freed. glibc would keep some 250 MB of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def compile_soon(
    traced: jax.stages.Traced,
    device: Device,
    cpu_options: dict[str, Any],
    *,
    reuse: bool,
    placement: Hashable = None,
) -> Future[Any]:
    """`compile_traced` in a thread. XLA compiles without the interpreter lock, so tracing goes on.

    With `reuse` it compiles at once, since the cache of programs belongs to this thread.
    """
    future: Future[Any] = Future()
    if reuse:
        future.set_result(
            compile_traced(traced, device, cpu_options, reuse=True, placement=placement)
        )
        return future
    lowered = traced.lower()

    def run() -> None:
        try:
            future.set_result(compile_lowered(lowered, device, cpu_options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future
