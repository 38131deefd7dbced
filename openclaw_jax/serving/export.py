"""A policy as a file for another program, with normalisation, masks and action scaling inside."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import PyTree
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

    A recurrent policy takes its memory first, and gives the action and the next memory.
    """
    spec, [batch] = policy.acting_spec, jax.export.symbolic_shape("batch")
    mask = Box(0, 1, (spec.mask_size,), bool) if spec.masked else None
    parts = {"memory": policy.initial_memory(), "obs": spec.observation_space, "action_mask": mask}
    inputs = {
        name: jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), part)
        for name, part in parts.items()
        if jax.tree.leaves(part)
    }

    def step(*arguments: PyTree) -> PyTree:
        if "memory" in inputs:
            return policy.step(*arguments)
        return policy.step(parts["memory"], *arguments)[0]

    # Under vmap, a network's own code sees a batch of one, and no symbolic size.
    return jax.vmap(step), inputs


def _flat_names(trees: dict[str, PyTree]) -> list[str]:
    return [
        f"{name}.{path.replace('/', '.')}" if path else name
        for name, tree in trees.items()
        for path in named_leaves(tree)
    ]


def _jax_export(stored: Stored) -> bytes:
    require("flatbuffers", "export")
    function, inputs = _greedy(stored.policy)
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(exported(*inputs.values()).serialize())


def _onnx(stored: Stored) -> bytes:
    require("onnx", "export")
    from openclaw_jax.serving.onnx_graph import to_onnx

    function, inputs = _greedy(stored.policy)
    outputs = {"action": stored.policy.spec.action_space, "next_memory": inputs.get("memory")}
    closed = jax.make_jaxpr(function)(*inputs.values())
    return to_onnx(closed, _flat_names(inputs), _flat_names(outputs), stored.bits)
