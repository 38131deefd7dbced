"""Comparing what policies compute, whatever their weights are."""

import contextlib
from typing import Any

import jax
import numpy as np

from openclaw_jax.core import fingerprint
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import structure_of, type_name


def is_same_function(first: Policy | None, second: Policy | None) -> bool:
    """Whether two policies would compute the same, given the same weights."""
    if first is None or second is None:
        return first is second
    if [*map(type_name, jax.tree.leaves(first))] != [*map(type_name, jax.tree.leaves(second))]:
        return False
    return structure_of(first) == structure_of(second) or digest(first) == digest(second)


def digest(policy: Policy, *, acting: bool = False) -> Any:
    """A digest of all that a policy computes, or of what `acting` does with which weights."""

    def answers(policy: Policy, key: jax.Array, memory: Any, seen: Any, obs: Any, mask: Any) -> Any:
        found = [policy.step_batch(memory, seen, mask, drawn) for drawn in (None, key)]
        with contextlib.suppress(NotImplementedError):
            return found, None if acting else policy.value_batch(obs, mask)
        return found

    spec = policy.spec
    mask = np.ones((2, spec.mask_size), bool) if spec.masked else None
    inputs = memory_for(policy, 2), policy.acting_spec.zero_obs(2), spec.zero_obs(2), mask
    key = jax.eval_shape(jax.random.key, 0)
    if acting:  # the other fields may differ, so they are no inputs
        parts = {name: getattr(policy, name) for name in ("actor", "encoder")}
        traced = jax.make_jaxpr(lambda parts, *x: answers(policy.replace(**parts), *x))
        return fingerprint.trace_key(traced(parts, key, *inputs))
    return fingerprint.trace_key(jax.make_jaxpr(answers)(policy, key, *inputs))
