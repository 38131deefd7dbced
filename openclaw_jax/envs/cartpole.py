"""CartPole-v1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.envs import scenes
from openclaw_jax.envs.base import Env

_TRACK_LIMIT = 2.4
_ANGLE_LIMIT = math.radians(12)
_DT = 0.02
_HIGH = (2 * _TRACK_LIMIT, math.inf, 2 * _ANGLE_LIMIT, math.inf)


class CartPole(Env, Settings):
    """Balance a pole by pushing its cart left or right (Barto, Sutton and Anderson 1983).

    State and observation: position, velocity, angle, angular velocity. Every step earns 1.
    """

    gravity: float = setting(9.8, "Acceleration of gravity, m/s².")
    cart_mass: float = setting(1.0, "kg.", above=0)
    pole_mass: float = setting(0.1, "kg.", above=0)
    half_length: float = setting(0.5, "Half the pole's length, m.", above=0)
    force: float = setting(10.0, "Strength of a push, N.")
    max_steps: int = setting(500, "Time limit.")

    observation_space = Box([-bound for bound in _HIGH], _HIGH)
    action_space = Discrete(2)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = draws.uniform(key, (4,), -0.05, 0.05)
        return state, state

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, float, jax.Array]:
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass = self.cart_mass + self.pole_mass
        lever = self.pole_mass * self.half_length / mass
        drive = jnp.where(action == 1, self.force, -self.force) / mass + lever * spin**2 * sin
        spin_rate = (self.gravity * sin - drive * cos) / (4 / 3 * self.half_length - lever * cos**2)
        state = state + _DT * jnp.stack(
            [velocity, drive - lever * spin_rate * cos, spin, spin_rate]
        )
        fallen = (jnp.abs(state[0]) > _TRACK_LIMIT) | (jnp.abs(state[2]) > _ANGLE_LIMIT)
        return state, state, 1.0, fallen

    def render(self, state: Any) -> np.ndarray:
        return scenes.cartpole(state)


class CartPoleWithoutVelocities(CartPole):
    """CartPole that shows only the cart's position and the pole's angle, so it needs memory."""

    observation_space = Box(
        CartPole.observation_space.low[::2], CartPole.observation_space.high[::2]
    )

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state, obs = super().reset(key)
        return state, obs[::2]

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any, jax.Array]:
        state, obs, reward, terminated = super().step(key, state, action)
        return state, obs[::2], reward, terminated
