"""Acrobot-v1."""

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
from openclaw_jax.envs.pendulum import wrap_angle

_DT = 0.2
_HIGH = (1.0, 1.0, 1.0, 1.0, 4 * math.pi, 9 * math.pi)


class Acrobot(Env, Settings):
    """Swing a two-link chain above a line, with torque on its middle joint (Sutton 1996).

    State: both angles, then both angular velocities. Observation: cosine and sine of each
    angle, then the velocities. Every step costs 1, except the one that reaches the line.
    """

    gravity: float = setting(9.8, "Acceleration of gravity, m/s².")
    max_steps: int = setting(500, "Time limit.")

    observation_space = Box([-bound for bound in _HIGH], _HIGH)
    action_space = Discrete(3)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = draws.uniform(key, (4,), -0.1, 0.1)
        return state, _observe(state)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        torque = jnp.asarray(action - 1, jnp.float32)

        # Classical Runge-Kutta, as a loop over its four stages so that it compiles once.
        def stage(slope: jax.Array, reach: jax.Array) -> tuple[jax.Array, jax.Array]:
            slope = self._slope(state + _DT * reach * slope, torque)
            return slope, slope

        reaches = jnp.array([0, 0.5, 0.5, 1], jnp.float32)
        slopes = jax.lax.scan(stage, jnp.zeros_like(state), reaches)[1]
        k1, k2, k3, k4 = slopes
        moved = state + _DT / 6 * (k1 + 2 * (k2 + k3) + k4)
        limit = jnp.array(_HIGH[4:], jnp.float32)
        state = jnp.concatenate([wrap_angle(moved[:2]), jnp.clip(moved[2:], -limit, limit)])
        above = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, _observe(state), jnp.where(above, 0.0, -1.0), above

    def _slope(self, state: jax.Array, torque: jax.Array) -> jax.Array:
        """d state / dt, for links of unit mass, length and inertia, each balanced at its middle."""
        upper, lower, upper_spin, lower_spin = state
        sin, cos = jnp.sin(lower), jnp.cos(lower)
        # Solve [[a, b], [b, c]] @ accelerations = [upper_force, lower_force].
        a, b, c = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
        lower_weight = 0.5 * self.gravity * jnp.sin(upper + lower)
        upper_weight = 1.5 * self.gravity * jnp.sin(upper) + lower_weight
        upper_force = sin * lower_spin * (0.5 * lower_spin + upper_spin) - upper_weight
        lower_force = torque - 0.5 * sin * upper_spin**2 - lower_weight
        lower_rate = (a * lower_force - b * upper_force) / (a * c - b**2)
        return jnp.stack([upper_spin, lower_spin, (upper_force - b * lower_rate) / a, lower_rate])

    def render(self, state: Any) -> np.ndarray:
        return scenes.acrobot(state)


def _observe(state: jax.Array) -> jax.Array:
    directions = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
    return jnp.concatenate([directions.ravel(), state[2:]])
