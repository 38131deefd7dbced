"""ArmReach-v0: a goal task whose reward is too sparse to find by chance."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs import scenes
from openclaw_jax.envs.base import Env

_LINK = 0.5  # m
_MOST_TURN = 0.15  # radians in a step
_LOW, _HIGH = np.array([[-1.5, 0.0, -2.5], [1.5, 1.5, 0.0]], np.float32)  # base, shoulder, elbow


class ArmState(Record):
    """The three joints' angles, and the point to reach."""

    angles: jax.Array
    goal: jax.Array


class ArmReach(Env, Settings):
    """Bring the tip of an arm to a point in space, and keep it there.

    The arm has two links of half a metre on a turning base, and an action turns its three joints.
    The reward is 0 within `tolerance` of the goal, and else −1. An episode's `success` is whether
    it ends there. Observations have the form of Gymnasium's goal environments.
    """

    tolerance: float = setting(0.05, "The distance that counts as there, m.", above=0)
    max_steps: int = setting(50, "Time limit.")

    observation_space = {  # noqa: RUF012
        "observation": Box(_LOW, _HIGH),
        "achieved_goal": Box(-1.0, 1.0, (3,)),
        "desired_goal": Box(-1.0, 1.0, (3,)),
    }
    action_space = Box(-1.0, 1.0, (3,))

    def reset(self, key: jax.Array) -> tuple[ArmState, dict[str, jax.Array]]:
        angles, wanted = _LOW + (_HIGH - _LOW) * draws.uniform(key, (2, 3))
        state = ArmState(angles, _tip(wanted))
        return state, _observe(state)

    def step(
        self, key: jax.Array, state: ArmState, action: jax.Array
    ) -> tuple[ArmState, dict[str, jax.Array], jax.Array, bool]:
        angles = state.angles + _MOST_TURN * jnp.clip(action, -1, 1)
        state = state.replace(angles=jnp.clip(angles, _LOW, _HIGH))
        return state, _observe(state), self.metrics(state)["success"] - 1, False

    def render(self, state: Any) -> np.ndarray:
        return scenes.arm(state.angles, state.goal, _LINK)

    def metrics(self, state: ArmState) -> Metrics:
        distance = jnp.sqrt(((_tip(state.angles) - state.goal) ** 2).sum())
        return {"success": (distance <= self.tolerance).astype(jnp.float32)}


def _tip(angles: jax.Array) -> jax.Array:
    base, shoulder, elbow = angles
    out = _LINK * (jnp.cos(shoulder) + jnp.cos(shoulder + elbow))
    up = _LINK * (jnp.sin(shoulder) + jnp.sin(shoulder + elbow))
    return jnp.stack([out * jnp.cos(base), out * jnp.sin(base), up])


def _observe(state: ArmState) -> dict[str, jax.Array]:
    achieved = _tip(state.angles)
    return {"observation": state.angles, "achieved_goal": achieved, "desired_goal": state.goal}
