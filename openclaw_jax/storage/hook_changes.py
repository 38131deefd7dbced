"""Fitting what a hook had changed in a stored run to what it changes in this version."""

import numpy as np

from openclaw_jax.core.construction import is_same
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.envs.base import Env
from openclaw_jax.storage.manifest import Tensors

_PREFIX = "state/env_changes/"


def fit_hook_changes(tensors: Tensors, types: PyTree, env: Env) -> None:
    """Make the stored `env_changes` fit these `types`, in place, where that changes no value.

    Runs of release 0.2.0 lack what a constructor derives from a replaced setting. Such an attribute
    starts from the value that the run was using, and follows from the hook's next call.
    """
    wanted, own = named_leaves(types), named_leaves(env)
    stored = {name.removeprefix(_PREFIX) for name in tensors if name.startswith(_PREFIX)}
    for path in (wanted.keys() - stored) & own.keys() if stored else ():
        tensors[_PREFIX + path] = np.asarray(own[path], wanted[path].dtype)
    for path in (stored - wanted.keys()) & own.keys():
        if is_same(tensors[_PREFIX + path], own[path]):
            del tensors[_PREFIX + path]
