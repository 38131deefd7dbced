"""Hindsight experience replay (Andrychowicz et al. 2017): learning from goals that were reached."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import Obs
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import Space
from openclaw_jax.learning.transition_replay import Step, TransitionReplay

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GoalReward = Callable[[jax.Array, jax.Array], Any]  # of one achieved and one desired goal


def check_goals(space: Any, reward: GoalReward) -> None:
    """Refuse observations without goals, and a function that gives no reward for them."""
    goals = [space.get(name) if isinstance(space, dict) else None for name in (ACHIEVED, DESIRED)]
    achieved, desired = (x if isinstance(x, Space) else None for x in goals)
    if achieved is None or desired is None or achieved.shape != desired.shape:
        raise InputError(
            f"hindsight needs a dict of observations with {ACHIEVED!r} and {DESIRED!r} of one "
            f"shape, as in ArmReach-v0, got {space}. Try hindsight=False."
        )
    advice = "Try hindsight=lambda achieved, desired: -1.0 * jnp.any(achieved != desired)."
    goal = jax.ShapeDtypeStruct(desired.shape, desired.dtype)
    try:
        given = jax.eval_shape(lambda *goals: jnp.asarray(reward(*goals)), goal, goal)
    except TypeError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            "hindsight must take an achieved and a desired goal, and use jax.numpy: "
            f"{reason} {advice}"
        ) from error
    if given.shape:
        raise InputError(f"hindsight must give one reward, got the shape {given.shape}. {advice}")


def sparse_reward(achieved: jax.Array, desired: jax.Array, tolerance: ArrayLike) -> jax.Array:
    """0 within `tolerance` of the goal, and else −1."""
    distance = jnp.sqrt(((achieved.astype(jnp.float32) - desired) ** 2).sum())
    return jnp.where(distance <= tolerance, 0.0, -1.0)


def with_goal(obs: Obs, goal: jax.Array) -> Obs:
    """Observations with other desired goals."""
    return obs | {DESIRED: goal.astype(obs[DESIRED].dtype)}


def rewards(reward: GoalReward, achieved: jax.Array, desired: jax.Array, axes: int) -> jax.Array:
    """The rewards of goals with so many leading axes."""
    for _ in range(axes):
        reward = jax.vmap(reward)
    return jnp.asarray(reward(achieved, jnp.broadcast_to(desired, achieved.shape)), jnp.float32)


def count_wrong(reward: GoalReward, rollout: Transition) -> jax.Array:
    """How many of a rollout's rewards are not those of the function."""
    achieved, desired = rollout.next_obs[ACHIEVED], rollout.obs[DESIRED]
    tried = [achieved]
    if jnp.issubdtype(achieved.dtype, jnp.floating):  # a simulator rounds differently at the edge
        tried += [desired + share * (achieved - desired) for share in (0.999, 1.001)]
    earned = jnp.stack([rewards(reward, x, desired, 2) for x in tried])
    return (~jnp.isclose(earned, rollout.reward, rtol=1e-3, atol=1e-4).any(0)).sum()


class GoalEnds(Record):
    """The highest rewards so far of steps that terminated, and of steps that did not.

    If the first is higher, the environment ends episodes at their goal, and a step is there when
    it earns more than the second.
    """

    terminal: jax.Array
    other: jax.Array

    @classmethod
    def create(cls) -> "GoalEnds":
        """Before any step."""
        return cls(jnp.float32(-1e30), jnp.float32(-1e30))

    def update(self, rollout: Transition) -> "GoalEnds":
        """With a rollout's steps too."""
        return GoalEnds(
            jnp.where(rollout.terminated, rollout.reward, self.terminal).max().clip(self.terminal),
            jnp.where(rollout.terminated, self.other, rollout.reward).max().clip(self.other),
        )

    def at(self, reward: jax.Array) -> jax.Array:
        """Whether steps with these rewards end their episodes at the goal."""
        least = self.other + 1e-5 * jnp.abs(self.other)  # beyond rounding
        return (self.terminal > least) & (reward > least)


def relabelled(
    replay: TransitionReplay,
    slots: jax.Array,
    noise: jax.Array,
    reward: GoalReward,
    *,
    share: ArrayLike,
    ends: GoalEnds,
    gamma: ArrayLike,
    n_step: int,
) -> tuple[Transition, jax.Array]:
    """`replay.get`, where a `share` of the transitions aim at a goal that was achieved later.

    `noise` holds uniform numbers `[2, N]`.
    """
    slots, is_changed = replay.usable(slots), noise[0] < share
    goal = replay.next_obs(replay.later(slots, noise[1]))[ACHIEVED]

    def edit(steps: Step, slots: jax.Array) -> Step:
        earned = rewards(reward, replay.next_obs(slots)[ACHIEVED], goal, slots.ndim)
        # An episode that ended at its own goal would have gone on with another one.
        is_cut = steps.terminated & ends.at(steps.reward)
        terminated = (steps.terminated & ~is_cut) | ends.at(earned)
        truncated = (steps.truncated | is_cut) & ~terminated
        return steps.replace(
            reward=jnp.where(is_changed, earned, steps.reward),
            terminated=jnp.where(is_changed, terminated, steps.terminated),
            truncated=jnp.where(is_changed, truncated, steps.truncated),
        )

    def aimed(obs: Obs) -> Obs:
        changes = jnp.expand_dims(is_changed, range(1, goal.ndim))
        return with_goal(obs, jnp.where(changes, goal, obs[DESIRED]))

    drawn, discount = replay.get(slots, gamma=gamma, n_step=n_step, edit=edit)
    return drawn.replace(obs=aimed(drawn.obs), next_obs=aimed(drawn.next_obs)), discount
