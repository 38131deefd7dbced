"""The content of policy files. docs/formats.md describes the format."""

import json
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.converted_policy import converted
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.leaf_paths import filled_from, named_leaves
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.record import leaf_marks
from openclaw_jax.execution import compiler
from openclaw_jax.storage import manifest, stored_conversions, tensor_file
from openclaw_jax.storage.stored_spaces import describe_spec
from openclaw_jax.training.standing import Standing

FORMAT_VERSION = 2
_BITS = (8, 16, 32)


def packed(x: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Quantise a weight matrix to integers, with a scale for each output. Other arrays are kept.

    >>> whole, scale = packed(np.array([[1.0, 0.0], [-0.25, 0.0]], np.float32), 8)
    >>> whole.tolist()
    [[127, 0], [-32, 0]]
    """
    if bits == 32 or x.ndim < 2 or x.dtype.kind != "f":
        return x, None
    largest = 2 ** (bits - 1) - 1
    scale = (np.abs(x).max(tuple(range(x.ndim - 1))) / largest).astype(np.float32)
    whole = np.clip(np.round(x / np.where(scale > 0, scale, 1)), -largest, largest)
    return whole.astype(f"int{bits}"), scale


class Stored(NamedTuple):
    """All that a policy file holds."""

    policy: Policy  # of the wrapped environment
    agent: Agent  # which gives the policy its structure
    bits: int = 32
    conversions: tuple[Conversion, ...] = ()
    standing: Standing | None = None

    @property
    def served(self) -> Policy:
        """The policy of the bare environment."""
        return converted(self.policy, self.conversions)

    def tensors(self) -> manifest.Tensors:
        """The policy's leaves by path, with `PATH/scale` beside each packed one."""
        tensors, policy = {}, compiler.as_arrays(self.policy)
        leaves = zip(named_leaves(policy).items(), leaf_marks(policy, "exact"), strict=True)
        for (path, leaf), exact in leaves:
            tensors[path], scale = packed(np.asarray(leaf), 32 if exact else self.bits)
            if scale is not None:
                tensors[f"{path}/scale"] = scale
        return tensors

    def with_bits(self, bits: int) -> "Stored":
        """A copy with the weights that a file of this precision would give back."""
        if bits not in _BITS:
            raise unknown("number of bits", bits, map(str, _BITS))
        rounded = self._replace(bits=int(bits))
        leaves = _unpacked(rounded.tensors(), named_leaves(self.policy))
        return rounded._replace(policy=structure_of(self.policy).unflatten(leaves.values()))

    def size(self) -> int:
        """The size of the policy file in bytes, or of the tensors if no file can be written."""
        try:
            return len(self.to_bytes())
        except InputError:
            return sum(x.nbytes for x in self.tensors().values())

    def to_bytes(self) -> bytes:
        """The content of a policy file."""
        tensors, spec = self.tensors(), describe_spec(self.policy.spec)
        if spec is None or self.agent.needs_env:
            raise InputError(
                "This policy cannot be rebuilt from its spaces alone. Keep the run's folder, or "
                "save it as policy.jaxexport."
            )
        agent = manifest.describe(self.agent, "agent", tensors)
        record = {"format_version": FORMAT_VERSION, "kind": "policy", "bits": self.bits}
        record["conversions"] = stored_conversions.describe(self.conversions, tensors)
        record["standing"] = None if self.standing is None else self.standing._asdict()
        return tensor_file.to_bytes(
            json.dumps(record | {"agent": agent, "spec": spec}), tensors, FORMAT_VERSION
        )


def _unpacked(tensors: manifest.Tensors, paths: Any) -> dict[str, np.ndarray]:
    return {
        path: tensors[path] * tensors[f"{path}/scale"]
        if f"{path}/scale" in tensors
        else tensors[path]
        for path in paths
        if path in tensors
    }


def policy_in(tensors: manifest.Tensors, types: Policy, culprit: str) -> Policy:
    """The policy with the shapes of `types` that a policy file's tensors hold."""
    return filled_from(types, _unpacked(tensors, named_leaves(types)), culprit)
