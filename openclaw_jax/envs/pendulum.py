"""Pendulum-v1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs import scenes
from openclaw_jax.envs.base import Env

_MAX_SPIN = 8.0
_MAX_TORQUE = 2.0
_DT = 0.05


def wrap_angle(angle: jax.Array) -> jax.Array:
    """The same direction, between −π and π."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


class Pendulum(Env, Settings):
    """Swing a rod upright with a motor too weak to lift it directly.

    State: angle from upright, angular velocity. Observation: cosine, sine, angular velocity.
    """

    gravity: float = setting(10.0, "Acceleration of gravity, m/s².")
    mass: float = setting(1.0, "kg.", above=0)
    length: float = setting(1.0, "m.", above=0)
    max_steps: int = setting(200, "Time limit.")

    observation_space = Box([-1.0, -1.0, -_MAX_SPIN], [1.0, 1.0, _MAX_SPIN])
    action_space = Box(-_MAX_TORQUE, _MAX_TORQUE, (1,))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = draws.uniform(key, (2,), -1, 1) * jnp.array([jnp.pi, 1], jnp.float32)
        return state, _observe(state)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array, bool]:
        angle, spin = state
        torque = jnp.clip(action[0], -_MAX_TORQUE, _MAX_TORQUE)
        cost = wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        inertia = self.mass * self.length**2 / 3
        spin_rate = 1.5 * self.gravity / self.length * jnp.sin(angle) + torque / inertia
        spin = jnp.clip(spin + _DT * spin_rate, -_MAX_SPIN, _MAX_SPIN)
        state = jnp.stack([angle + _DT * spin, spin])
        return state, _observe(state), -cost, False

    def render(self, state: Any) -> np.ndarray:
        return scenes.pendulum(state)


def _observe(state: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
