"""The state of an agent with replay, and the batches that it learns from."""

from typing import Any

import jax

from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import Obs, PyTree
from openclaw_jax.core.record import Lockstep, Record
from openclaw_jax.learning.hindsight import GoalEnds
from openclaw_jax.learning.replay_buffer import Priorities
from openclaw_jax.learning.transition_replay import TransitionReplay

Learner = Any  # an agent's own record of networks and optimisers, with a `policy`


class Phase(Lockstep):
    """Gradient updates since the targets last moved. Unlike a running count, it cannot overflow."""

    updates: jax.Array  # [] int32; counted from minus the interval if the policy was adopted

    @property
    def is_adopted(self) -> jax.Array:
        """Whether the run started from another's policy."""
        return self.updates < 0

    def next(self, interval: int) -> "Phase":
        """After one more update."""
        return Phase((self.updates + 1) % interval - interval * self.is_adopted)


class OffPolicyState(Record):
    """Everything an off-policy agent carries between iterations."""

    learner: Learner
    replay: TransitionReplay | None  # None in offline learning
    priorities: Priorities | None
    phase: Phase
    extras: PyTree  # from `init_extras`
    goal_ends: GoalEnds | None = None  # present with hindsight


class ReplayBatch(Record):
    """Replayed transitions, as the losses of the agents with replay see them.

    Each field but `extras` is `[N, ...]`.

    Attributes:
        obs: As the environment gave it. `prediction.policy.encoder(obs)` is the networks' input.
        action_mask: True for each legal action, or None.
        action: A Discrete action's index from 0. Other actions are scaled to [−1, 1].
        reward: The discounted sum over up to `n_step` steps.
        discount: What the next value is multiplied by: γⁿ, or 0 after termination.
        next_obs: The observation after those steps. It means nothing after termination.
        next_action_mask: The legal actions in `next_obs`, or None.
        weight: The importance weight, which corrects for prioritised sampling.
        target: What `targets` gave, on which the critic regresses. It may be any pytree.
        extras: The agent's own arrays, from `init_extras`.
    """

    obs: Obs
    action_mask: jax.Array | None
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_obs: Obs
    next_action_mask: jax.Array | None
    weight: jax.Array | float = 1.0
    target: Any = None
    extras: PyTree = ()

    @classmethod
    def of(cls, drawn: Transition, discount: jax.Array, **more: Any) -> "ReplayBatch":
        """From drawn transitions and their discounts. `more` fills the optional fields."""
        before = drawn.obs, drawn.action_mask, drawn.action
        return cls(*before, drawn.reward, discount, drawn.next_obs, drawn.next_action_mask, **more)
