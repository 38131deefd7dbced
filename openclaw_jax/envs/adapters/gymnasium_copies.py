"""Copies of an environment that was handed over as an instance."""

import copy
import functools
from typing import Any

import numpy as np

from openclaw_jax.envs.adapters.gymnasium_layers import SubEnvs, layers, unpatched


def copy_of(env: Any) -> Any:
    """A copy of a single or vector environment, without what the library has added to it."""
    import gymnasium

    base, copied = layers(env)[0], {}
    if isinstance(base, gymnasium.vector.SyncVectorEnv):
        copied = {id(sub_env): copy_of(sub_env) for sub_env in base.envs}
    elif isinstance(base, gymnasium.vector.AsyncVectorEnv):
        copied[id(base)] = gymnasium.vector.SyncVectorEnv(
            [functools.partial(_unpacked, x) for x in SubEnvs.of(env).each(_packed)],
            observation_mode=base.observation_mode,
            autoreset_mode=base.autoreset_mode,
        )
    with unpatched(env):
        duplicate = copy.deepcopy(env, copied)
        if isinstance(base, gymnasium.utils.EzPickle):
            vars(layers(duplicate)[0]).update(_plain_attributes(env))
    return duplicate


def is_made_again(env: Any) -> bool:
    """Whether it is copied by calling its constructor, which forgets what was changed since."""
    from gymnasium.utils import EzPickle

    return isinstance(layers(env)[0], EzPickle)


def _plain_attributes(env: Any) -> dict[str, Any]:
    plain = int | float | str | np.generic
    return {name: x for name, x in vars(layers(env)[0]).items() if isinstance(x, plain)}


def _packed(env: Any) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    with unpatched(env):
        return cloudpickle.dumps((env, _plain_attributes(env)))


def _unpacked(packed: bytes) -> Any:
    import cloudpickle

    env, attributes = cloudpickle.loads(packed)
    vars(layers(env)[0]).update(attributes)
    return env
