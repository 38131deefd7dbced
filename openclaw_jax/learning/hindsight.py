"""Hindsight experience replay (Andrychowicz et al. 2017): learning from goals that were reached."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import Obs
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


def _judge(
    reward: GoalReward, achieved: jax.Array, desired: jax.Array, axes: int
) -> tuple[jax.Array, jax.Array]:
    """The rewards of goals with so many leading axes, and whether each goal was reached."""

    def judge(achieved: jax.Array, desired: jax.Array) -> tuple[jax.Array, jax.Array]:
        earned, best = (jnp.asarray(reward(x, desired), jnp.float32) for x in (achieved, desired))
        return earned, earned == best

    for _ in range(axes):
        judge = jax.vmap(judge)
    return judge(achieved, jnp.broadcast_to(desired, achieved.shape))


def compare(reward: GoalReward, rollout: Transition) -> tuple[jax.Array, jax.Array]:
    """How many of a rollout's rewards the function gets wrong, and a vote on what a goal does.

    The vote is the number of steps that reached their goal and terminated, less those that reached
    it and went on.
    """
    achieved, desired = rollout.next_obs[ACHIEVED], rollout.obs[DESIRED]
    tried = [achieved]
    if jnp.issubdtype(achieved.dtype, jnp.floating):  # a simulator rounds differently at the edge
        tried += [desired + share * (achieved - desired) for share in (0.999, 1.001)]
    earned, reached = zip(*(_judge(reward, x, desired, 2) for x in tried), strict=True)
    is_right = jnp.isclose(jnp.stack(earned), rollout.reward, rtol=1e-3, atol=1e-4).any(0)
    vote = jnp.where(reached[0], jnp.where(rollout.terminated, 1.0, -1.0), 0).sum()
    return (~is_right).sum(), vote


def relabelled(
    replay: TransitionReplay,
    slots: jax.Array,
    noise: jax.Array,
    reward: GoalReward,
    *,
    share: ArrayLike,
    goal_ends: ArrayLike,
    gamma: ArrayLike,
    n_step: int,
) -> tuple[Transition, jax.Array]:
    """`replay.get`, where a `share` of the transitions aim at a goal that was achieved later.

    Args:
        noise: Uniform numbers `[2, N]`.
        goal_ends: Whether reaching a goal terminates an episode.
    """
    slots, is_changed = replay.usable(slots), noise[0] < share
    goal = replay.next_obs(replay.later(slots, noise[1]))[ACHIEVED]
    own_goal = replay.get(slots, gamma=gamma)[0].obs[DESIRED]

    def edit(steps: Step, slots: jax.Array) -> Step:
        achieved = replay.next_obs(slots)[ACHIEVED]
        earned, reached = _judge(reward, achieved, goal, slots.ndim)
        # An episode that ended at its own goal would have gone on with another one.
        is_cut = steps.terminated & goal_ends & _judge(reward, achieved, own_goal, slots.ndim)[1]
        terminated = (steps.terminated & ~is_cut) | (reached & goal_ends)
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
