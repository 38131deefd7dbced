"""Policy files, and the policy inside a run's folder. docs/formats.md describes the format."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.agents.base import Agent, check_agent
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.leaf_paths import filled_from, named_leaves
from openclaw_jax.core.policy import Policy, forget_policy_traces
from openclaw_jax.core.pytree import structure_of
from openclaw_jax.core.record import leaf_marks
from openclaw_jax.core.spec import Spec
from openclaw_jax.execution import compiler
from openclaw_jax.storage import manifest, run_folder, tensor_file
from openclaw_jax.storage.stored_spaces import describe_spec, rebuild_spec
from openclaw_jax.training.run import load
from openclaw_jax.training.snapshot import Snapshot

FORMAT_VERSION = 1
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
    """A policy, the agent that gives it its structure, and the bits in which it is kept."""

    policy: Policy
    agent: Agent
    bits: int = 32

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


def read(source: Any, agent: Agent | None) -> Stored:
    """The policy of a run, a run's folder or a policy file."""
    if agent is not None:
        check_agent(agent)
    if isinstance(source, Snapshot):
        return Stored(source.policy, source.agent)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load a policy from {source!r}. Pass a run, a folder or a file.")
    if Path(source).is_file() and Path(source).name != run_folder.CHECKPOINT:
        record, tensors = tensor_file.read(Path(source), FORMAT_VERSION)
    else:
        record, tensors = run_folder.open_folder(source)
    agent = manifest.rebuild(record["agent"], "agent", tensors, agent)
    if not record.get("spec") or agent.needs_env:
        return read(load(source, agent=agent), None)
    forget_policy_traces()
    learner = agent.with_rows_for(record.get("num_agents", 1))
    state = _state_types(learner, rebuild_spec(record["spec"]))
    if record.get("kind") == "policy":
        types = jax.eval_shape(lambda state: agent.policy(state), state)
        leaves = _unpacked(tensors, named_leaves(types))
        return Stored(filled_from(types, leaves, f"{source}"), agent, record["bits"])
    own = {
        path.removeprefix("state/agent/"): x
        for path, x in tensors.items()
        if path.startswith("state/agent/")
    }
    return Stored(agent.policy(filled_from(state, own, f"The run in {source}")), agent)


def _state_types(agent: Agent, spec: Spec) -> Any:
    return jax.eval_shape(lambda: agent.init(jax.random.key(0), spec))
