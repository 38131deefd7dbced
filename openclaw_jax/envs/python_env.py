"""Environments that run in Python, outside the compiled program."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env


class Outcome(NamedTuple):
    """One step of `B` environments. `next_obs` is of the same episode, even at its end."""

    reward: np.ndarray
    next_obs: PyTree
    terminated: np.ndarray
    truncated: np.ndarray
    next_action_mask: np.ndarray | None
    resetting: np.ndarray | None = None  # which spent this step on a reset, and ignored the action


class Simulators(Protocol):
    """`B` live environments, which start a new episode when one ends."""

    def look(self) -> tuple[PyTree, np.ndarray | None]:
        """The observations to act on, and their action masks."""

    def step(self, action: Action) -> Outcome:
        """Take one action in each."""

    def close(self) -> None:
        """Let go of them."""


class PythonEnv(Env):
    """The spaces of such an environment, and the way to open it. Its state is never saved."""

    masked: bool

    def batch_for(self, wanted: int) -> int:
        """How many environments an evaluation that would like `wanted` must open."""
        return wanted

    def check_can_open_twice(self) -> None:
        """Refuse a monitor, if this cannot be evaluated while it is being trained in."""

    def open(self, count: int, seed: int) -> Simulators:
        """Start `count` environments."""
        raise InputError(
            "This run's environment is your own simulator, which the library cannot step. "
            "Use run.policy in your loop, or go on learning with Trainer.resume(run)."
        )

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """A placeholder, which gives a training state its shapes."""
        return (), Spec(self.observation_space, self.action_space).zero_obs()

    def action_mask(self, state: Any) -> Any:
        return jnp.ones(sum(choice_sizes(self.action_space)), bool) if self.masked else None

    def step(self, key: jax.Array, state: Any, action: Action) -> Any:
        raise InputError(
            "This environment runs in Python, so it cannot be part of a compiled function. "
            "Use train, sweep or evaluate."
        )


class External(PythonEnv):
    """The spaces of a simulator whose owner runs the loop."""

    max_steps = 2**31 - 1

    def __init__(self, observation_space: PyTree, action_space: PyTree, masked: bool) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked
