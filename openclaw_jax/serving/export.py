"""A policy as a file for another program, with normalisation, masks and action scaling inside."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import named_leaves
from openclaw_jax.io.files import PathLike, write_atomically
from openclaw_jax.learning.distributions import output_size
from openclaw_jax.serving.policy_file import Stored
from openclaw_jax.training.checkpoint import CHECKPOINT

ENDINGS = (".safetensors", ".onnx", ".jaxexport")


def check_path(path: PathLike) -> None:
    """Refuse a path that names no format, or a run's own file."""
    if Path(path).suffix.lower() not in ENDINGS or Path(path).name.lower() == CHECKPOINT:
        raise InputError(
            f"{path} must end in one of {', '.join(ENDINGS)}, and not be a run's {CHECKPOINT}. "
            "Try policy.onnx."
        )


def write(stored: Stored, path: PathLike) -> None:
    """Write the format that the path's ending names."""
    check_path(path)
    ending = Path(path).suffix.lower()
    make = {".onnx": _onnx, ".jaxexport": _jax_export}.get(ending, Stored.to_bytes)
    write_atomically(Path(path), make(stored))


def _greedy(policy: Policy) -> tuple[Callable[..., jax.Array], dict[str, Any]]:
    """The function to export, and its inputs by name, for any size of batch."""
    spec, [batch] = policy.spec, jax.export.symbolic_shape("batch")
    spaces = spec.observation_space
    inputs = {
        "obs": jax.tree.map(lambda s: jax.ShapeDtypeStruct((batch, *s.shape), s.dtype), spaces)
    }
    if spec.masked:
        inputs["action_mask"] = jax.ShapeDtypeStruct((batch, output_size(spec.action_space)), bool)
    # Under vmap, a network's own code sees a batch of one, and no symbolic size.
    return jax.vmap(lambda *one: policy.act(*one)), inputs


def _jax_export(stored: Stored) -> bytes:
    require("flatbuffers", "export")
    function, inputs = _greedy(stored.policy)
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(exported(*inputs.values()).serialize())


def _onnx(stored: Stored) -> bytes:
    require("onnx", "export")
    from openclaw_jax.serving.onnx_graph import to_onnx

    function, inputs = _greedy(stored.policy)
    names = [
        f"{name}.{path.replace('/', '.')}" if path else name
        for name, tree in inputs.items()
        for path in named_leaves(tree)
    ]
    return to_onnx(jax.make_jaxpr(function)(*inputs.values()), names, stored.bits)
