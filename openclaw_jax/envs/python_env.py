"""Environments that run in Python, outside the compiled program."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, PyTree
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.info import LogsInfo
from openclaw_jax.envs.base import Env


class Outcome(NamedTuple):
    """One step of `B` environments. `next_obs` is the observation before any reset."""

    reward: np.ndarray
    next_obs: PyTree
    terminated: np.ndarray
    truncated: np.ndarray
    next_action_mask: np.ndarray | None
    resetting: np.ndarray | None = None  # True where the step was a reset that ignored the action
    own_reward: np.ndarray | None = None  # the reward to report, if `reward` is for learning only
    plays_on: np.ndarray | None = None  # terminated for the learner only, as at a lost life
    info: Mapping[str, np.ndarray] | None = None  # the numbers that are logged


class Simulators(Protocol):
    """`B` live environments, which start a new episode when one ends."""

    def look(self) -> tuple[PyTree, np.ndarray | None]:
        """The observations to act on, and their action masks."""

    def step(self, action: Action) -> Outcome:
        """Take one action in each."""

    def close(self) -> None:
        """Release the environments."""


class PythonEnv(Env, LogsInfo):
    """Declares a Python environment's spaces, and opens simulators, whose state is not saved."""

    masked: bool

    def batch_for(self, wanted: int) -> int:
        """How many environments to open for an evaluation that asks for `wanted`."""
        return wanted

    def check_can_open_twice(self) -> None:
        """Refuse a monitor if the environment cannot be evaluated while training uses it."""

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


class Tally:
    """The return, the length and the logged numbers of the episodes under way in `B` simulators."""

    def __init__(self, env: PythonEnv, count: int) -> None:
        self._env = env
        self._so_far = {"return": np.zeros(count), "length": np.zeros(count)}

    @property
    def lengths(self) -> np.ndarray:
        """The steps taken so far in each episode."""
        return self._so_far["length"]

    def add(self, outcome: Outcome) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Count one step. Returns each episode's results so far, and which episodes ended."""
        reward = outcome.reward if outcome.own_reward is None else outcome.own_reward
        results = {"return": self._so_far["return"] + reward, "length": self.lengths + 1}
        if outcome.info is not None:
            results |= self._env.info_metrics(outcome.info, self._so_far)
        ended = outcome.terminated | outcome.truncated
        if outcome.plays_on is not None:
            ended &= ~outcome.plays_on
        starting = ended if outcome.resetting is None else ended | outcome.resetting
        self._so_far = {name: np.where(starting, 0, x) for name, x in results.items()}
        return {name: x.astype(np.float32) for name, x in results.items()}, ended
