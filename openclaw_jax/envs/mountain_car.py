"""MountainCar-v0 and MountainCarContinuous-v0 (Moore 1990)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.envs import scenes
from openclaw_jax.envs.base import Env

_LEFT, _RIGHT = -1.2, 0.6
_MAX_SPEED = 0.07


class _Valley(Env, Settings):
    """A weak car that must rock to climb out. State and observation: position, velocity."""

    gravity: float = setting(0.0025, "Pull of the slope, per step.")

    observation_space = Box([_LEFT, -_MAX_SPEED], [_RIGHT, _MAX_SPEED])

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.stack([draws.uniform(key, (), -0.6, -0.4), 0.0])
        return state, state

    def _drive(self, state: jax.Array, push: jax.Array, goal: float) -> tuple[jax.Array, jax.Array]:
        position, velocity = state
        velocity += push - self.gravity * jnp.cos(3 * position)
        velocity = jnp.clip(velocity, -_MAX_SPEED, _MAX_SPEED)
        position = jnp.clip(position + velocity, _LEFT, _RIGHT)
        velocity = jnp.where(position <= _LEFT, jnp.maximum(velocity, 0), velocity)
        return jnp.stack([position, velocity]), (position >= goal) & (velocity >= 0)

    def render(self, state: Any) -> np.ndarray:
        return scenes.mountain_car(state, 0.45 if self.action_space.shape else 0.5)


class MountainCar(_Valley):
    """Push left, coast or push right. Every step costs 1."""

    force: float = setting(0.001, "Change of velocity from one push.")
    max_steps: int = setting(200, "Time limit.")

    action_space = Discrete(3)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, float, jax.Array]:
        state, arrived = self._drive(state, self.force * jnp.asarray(action - 1, jnp.float32), 0.5)
        return state, state, -1.0, arrived


class MountainCarContinuous(_Valley):
    """Push by any amount a in [−1, 1], at a cost of 0.1 a². Arriving earns 100."""

    force: float = setting(0.0015, "Change of velocity from a full push.")
    max_steps: int = setting(999, "Time limit.")

    action_space = Box(-1.0, 1.0, (1,))

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        state, arrived = self._drive(state, self.force * jnp.clip(action[0], -1, 1), 0.45)
        return state, state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived
