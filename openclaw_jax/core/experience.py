"""The records that pass between the training loop and an agent."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Obs, PyTree
from openclaw_jax.core.record import Lockstep, Record

Metrics = dict[str, jax.Array]
# The loop's own columns, which no metric or diagnostic may be called.
RESERVED = ("return", "length", "episodes", "reward", "steps", "evaluation")
# The diagnostic that counts rewards which differ from those that hindsight would give.
WRONG_GOAL_REWARDS = "wrong_goal_rewards"


class Average(Record):
    """A diagnostic that is measured `count` times in an iteration, possibly not at all."""

    total: jax.Array
    count: jax.Array

    @classmethod
    def of(cls, value: "jax.Array | Average") -> "Average":
        """A plain number, or the mean over samples, as one measurement; either way in float32."""
        parts = (value.total, value.count) if isinstance(value, Average) else (jnp.mean(value), 1)
        return cls(*(jnp.asarray(part, jnp.float32) for part in parts))

    @property
    def mean(self) -> jax.Array:
        """The mean, which is NaN where nothing was measured."""
        measured = self.count > 0  # 0 / 0 would make the gradients of the other means NaN too
        return jnp.where(measured, self.total / jnp.where(measured, self.count, 1), jnp.nan)


Diagnostics = Mapping[str, jax.Array | Average]


def check_metrics(metrics: Diagnostics, *samples: int) -> None:
    """Refuse a metric unless it is one number, or one for each sample: `[N]` or `[T, B]`."""
    count = math.prod(samples)
    for name, value in metrics.items():
        shape = () if isinstance(value, Average) else jnp.shape(value)
        if math.prod(shape) != 1 and shape not in (samples, (count,), (*samples, 1)):
            raise InputError(
                f"The metric {name!r} has the shape {shape}. A metric is one number, or one for "
                f"each sample {samples}, whose mean is logged. Take its mean, or log each part "
                f"under a name of its own, as {name}_0."
            )


class Clock(Lockstep):
    """Where a run stands, in iterations. Steps are derived on the host, so they never overflow."""

    iteration: jax.Array  # [] int32: iterations completed
    horizon: jax.Array  # [] int32: the iteration at which schedules end

    @property
    def progress(self) -> jax.Array:
        """The share of the horizon that has passed, from 0 to 1."""
        done = jnp.minimum(self.iteration, self.horizon)
        return done.astype(jnp.float32) / self.horizon.astype(jnp.float32)


class View(Record):
    """What an agent sees before it acts in `B` environments."""

    obs: Obs  # [B, ...]
    action_mask: jax.Array | None  # [B, A] bool, True means legal
    first: jax.Array  # [B] bool: this is an episode's first step
    # The environment's states [B, ...] and the environment itself, where they are asked for.
    state: PyTree = None
    env: Any = None


class Transition(Record):
    """Steps of experience; `update` receives them with leading axes `[T, B]`.

    `next_obs` and `next_action_mask` belong to the same episode as `obs`, even at its end.
    Bootstrap from them unless `terminated`; cut traces when `done`. With several agents in an
    environment, each has a column of its own.
    """

    obs: Obs
    action_mask: jax.Array | None
    action: Action  # as the environment received it
    reward: jax.Array
    next_obs: Obs
    next_action_mask: jax.Array | None
    terminated: jax.Array
    truncated: jax.Array  # the time limit was reached, and the episode had not terminated
    extras: PyTree  # whatever the agent's `act` asked to keep
    active: jax.Array | None = None  # where it is kept: False once this agent has finished

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended with this step, for either reason."""
        return self.terminated | self.truncated


class Rollout(Transition):
    """Transitions with more of what happened, as `rollout` and `Env.after_rollout` have them.

    Attributes:
        state: The environment's state before each step. With several agents, it has no axis for
            them.
        next_state: Its state after each step, before any reset.
        advantage: In `Env.after_rollout`, the agent's estimate for each step.
    """

    state: PyTree = None
    next_state: PyTree = None
    advantage: jax.Array | None = None
