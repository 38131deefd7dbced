"""A policy as a file for another program, with its wrappers, normalisation and masks inside."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree, merge_time_and_batch
from openclaw_jax.core.spaces import Box
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import check_replaceable, write_file
from openclaw_jax.serving.policy_file import Stored
from openclaw_jax.storage.run_folder import CHECKPOINT

ENDINGS = (".safetensors", ".onnx", ".jaxexport")


def check_path(path: PathLike) -> None:
    """Refuse a path that names no format, a run's own file, or someone else's."""
    if Path(path).suffix.lower() not in ENDINGS or Path(path).name.lower() == CHECKPOINT:
        raise InputError(
            f"{path} must end in one of {', '.join(ENDINGS)}, and not be a run's {CHECKPOINT}. "
            "Try policy.onnx."
        )
    check_replaceable(path)


def write(stored: Stored, path: PathLike) -> None:
    """Write the format that the path's ending names."""
    check_path(path)
    ending = Path(path).suffix.lower()
    make = {".onnx": _onnx, ".jaxexport": _jax_export}.get(ending, Stored.to_bytes)
    write_file(path, make(stored))


def _greedy(policy: Policy) -> tuple[Callable[..., PyTree], dict[str, Any]]:
    """The function to export, and its inputs by name, for any size of batch.

    A policy with memory takes that first, and gives the action and the next memory. Where it tells
    several agents apart, the agents of one environment are adjoining rows.
    """
    spec, agents = policy.acting_spec, policy.agent_shape
    [batch] = jax.export.symbolic_shape("batch")
    parts = {
        "memory": policy.initial_memory(),
        "obs": spec.observation_space,
        "action_mask": Box(0, 1, (spec.mask_size,), bool) if spec.masked else None,
        "reward": Box(-math.inf, math.inf, ()) if policy.needs_reward else None,
    }
    rows = batch * math.prod(agents)
    inputs = {
        name: jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), part)
        for name, part in parts.items()
        if jax.tree.leaves(part)
    }

    def step(*arguments: PyTree) -> PyTree:
        given = {"memory": parts["memory"]} | dict(zip(inputs, arguments, strict=True))
        memory, obs, mask = (given.pop(name, None) for name in ("memory", "obs", "action_mask"))
        action, memory = policy.step(memory, obs, mask, **given)
        return (action, memory) if "memory" in inputs else action

    def by_environment(*arguments: PyTree) -> PyTree:
        teams = jax.tree.map(lambda x: x.reshape(batch, *agents, *x.shape[1:]), arguments)
        return merge_time_and_batch(jax.vmap(step)(*teams))

    # Under vmap, a network's own code sees a batch of one, and no symbolic size.
    return by_environment if agents else jax.vmap(step), inputs


def _flat_names(trees: dict[str, PyTree]) -> list[str]:
    return [
        f"{name}.{path.replace('/', '.')}" if path else name
        for name, tree in trees.items()
        for path in named_leaves(tree)
    ]


def _jax_export(stored: Stored) -> bytes:
    require("flatbuffers", "export")
    function, inputs = _greedy(stored.served)
    # The function's name is the only text that this format holds.
    state = stored.standing.state if stored.standing else None
    function.__name__ = (
        f"policy_of_{state}_run" if state in ("diverged", "unfinished") else "policy"
    )
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(exported(*inputs.values()).serialize())


def _onnx(stored: Stored) -> bytes:
    require("onnx", "export")
    from openclaw_jax.serving.onnx_graph import to_onnx

    function, inputs = _greedy(policy := stored.served)
    outputs = {"action": policy.spec.action_space, "next_memory": inputs.get("memory")}
    closed = jax.make_jaxpr(function)(*inputs.values())
    standing = stored.standing
    facts = {} if standing is None else standing._asdict() | {"note": standing.note}
    return to_onnx(closed, _flat_names(inputs), _flat_names(outputs), stored.bits, facts)
