"""Brax environments, inside the compiled program."""

import contextlib
import functools
import sys
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs.base import Adapter, Env, typed_like


@functools.cache
def _registered(name: str, backend: str | None) -> Any:
    with contextlib.redirect_stdout(sys.stderr):  # it prints which simulators are missing
        envs = require("brax.envs", "brax")
    try:
        return envs.get_environment(name, **{} if backend is None else {"backend": backend})
    except KeyError:
        raise InputError(
            f"Unknown Brax environment {name!r}. Try 'inverted_pendulum' or 'ant'."
        ) from None
    except ValueError as error:
        raise InputError(f"Brax cannot make {name}: {error} Try backend='generalized'.") from None


class Brax(Env, Adapter):
    """A Brax environment. Its `done` is termination, and `max_steps` truncates.

    Args:
        source: A registered name, or an environment from `brax.envs.get_environment`.
        backend: Brax's physics for a name, such as "spring"; by default, the task's own.
        max_steps: The time limit.
    """

    library = "brax"

    def __init__(self, source: Any, *, backend: str | None = None, max_steps: int = 1000) -> None:
        self.source, self.backend = source, backend
        self.max_steps = whole_number("max_steps", max_steps, example=1000)
        inner = self._inner
        while inner is not None:
            kind = type(inner).__name__
            if kind in ("EpisodeWrapper", "AutoResetWrapper", "VmapWrapper") or not hasattr(
                inner, "action_size"
            ):
                raise InputError(
                    f"A {kind} is no single Brax environment that runs without a time limit. "
                    "Make one with brax.envs.get_environment."
                )
            inner = vars(inner).get("env")

    @property
    def _inner(self) -> Any:
        return (
            _registered(self.source, self.backend) if isinstance(self.source, str) else self.source
        )

    @property
    def observation_space(self) -> Any:
        return _observation_space(self._inner)

    @property
    def action_space(self) -> Any:
        return Box(-1.0, 1.0, (self._inner.action_size,))

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        state = self._inner.reset(key)
        return state, state.obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, PyTree, Any, Any]:
        # Brax writes into the dicts of the state that it is given.
        after = self._inner.step(jax.tree.map(lambda x: x, state), action)
        return typed_like(after, state), after.obs, after.reward, after.done > 0


@functools.lru_cache(16)
def _observation_space(inner: Any) -> PyTree:
    obs = jax.eval_shape(lambda: inner.reset(jax.random.key(0)).obs)
    return jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), obs)
