"""Replay for transitions, which holds each observation once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import (
    Action,
    Obs,
    leading_size,
    merge_time_and_batch,
    take,
    zeros_like,
)
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.learning.replay_buffer import Replay
from openclaw_jax.learning.returns import n_step_return

# Observations are numbered as they are written, modulo this many times the size of their ring
# buffer. A step is overwritten before that buffer has wrapped twice, so the number always tells how
# old the step's observation is.
TURNS = 3


class Observed(Record):
    """Observations with their action masks."""

    obs: Obs
    action_mask: jax.Array | None


class Step(Record):
    """A transition whose observations are given by their numbers."""

    obs_number: jax.Array
    next_obs_number: jax.Array
    action: Action
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class TransitionReplay(Record):
    """The newest transitions of `B` environments, in their own dtypes.

    A step's next observation is usually the observation of the following step, and is then stored
    once. After a time limit the two differ, so the final observation takes an extra slot. The
    oldest steps then lose their observations a little early, and stop being `intact`. After
    termination nothing bootstraps from the next observation, so it is not stored, and `get`
    returns the step's own observation instead.

    >>> obs, no = jnp.arange(4.0)[:, None], jnp.zeros((3, 1), bool)
    >>> rollout = Transition(obs[:3], None, obs[:3], obs[1:], obs[1:], None, no, no, ())
    >>> replay = TransitionReplay.create(rollout, capacity=8).add(rollout)
    >>> drawn, discount = replay.get(jnp.array([0]), n_step=2, gamma=0.5)
    >>> drawn.next_obs.tolist(), drawn.reward.tolist(), discount.tolist()
    ([2.0], [2.0], [0.25])
    """

    steps: Replay
    observed: Observed = marked_field(split_by="replay_capacity", fills_up=True)
    written: jax.Array  # [] int32: the number of the next observation to be written
    newest: Observed  # [B]: each environment's last next observation
    newest_number: jax.Array  # [B] int32: its number, or −1 if it was not kept

    @classmethod
    def create(cls, rollout: Transition, capacity: int, spare: int = 0) -> "TransitionReplay":
        """An empty replay for rollouts `[T, B]` with the shapes and dtypes of this one.

        It has room for `capacity` steps, and for `spare` more observations than they need when
        no episode reaches a time limit.
        """
        steps, envs = rollout.reward.shape
        number = jnp.zeros((steps, envs), jnp.int32)
        step = Step(number, number, rollout.action, rollout.reward, *[number.astype(bool)] * 2)

        def zeros(tree: Record, *count: int) -> Observed:
            return jax.tree.map(lambda x: jnp.zeros((*count, *x.shape[2:]), x.dtype), tree)

        observed = Observed(rollout.obs, rollout.action_mask)
        return cls(
            Replay.create(zeros(step), capacity),
            zeros(observed, observation_places(capacity, steps, envs) + spare),
            jnp.int32(0),
            zeros(observed, envs),
            jnp.full(envs, -1, jnp.int32),
        )

    def emptied(self) -> "TransitionReplay":
        """An empty replay of the same size, on the host."""
        return zeros_like(self).replace(newest_number=np.full_like(self.newest_number, -1))

    def add(self, rollout: Transition) -> "TransitionReplay":
        """Write a rollout `[T, B]` over the oldest steps."""
        places, terminated = leading_size(self.observed), rollout.terminated
        before = Observed(rollout.obs, rollout.action_mask)
        after = Observed(rollout.next_obs, rollout.next_action_mask)

        def one_step_earlier(newest: jax.Array, later: jax.Array) -> jax.Array:
            return jnp.concatenate([newest[None], later[:-1]])

        # Compare the values, because a simulator may restart without reporting an episode's end.
        known = one_step_earlier(self.newest_number >= 0, ~terminated)
        for newest, now, later in zip(
            *map(jax.tree.leaves, (self.newest, before, after)), strict=True
        ):
            known &= (one_step_earlier(newest, later) == now).reshape(*known.shape, -1).all(-1)
        needed = jnp.stack([~known, ~terminated], axis=1)  # [T, 2, B], in the order of time
        counts = _running_count(needed.ravel())
        numbers = ((self.written + counts - 1) % (TURNS * places)).reshape(needed.shape)
        own = jnp.where(known, one_step_earlier(self.newest_number, numbers[:, 1]), numbers[:, 0])
        following = jnp.where(terminated, own, numbers[:, 1])
        targets = jnp.where(needed, numbers % places, places).ravel()  # beyond the end: not written

        def write(ring: jax.Array, now: jax.Array, later: jax.Array) -> jax.Array:
            both = jnp.stack([now, later], axis=1).reshape(len(targets), *ring.shape[1:])
            return jnp.asarray(ring).at[targets].set(both, mode="drop", wrap_negative_indices=False)

        steps = Step(own, following, rollout.action, rollout.reward, terminated, rollout.truncated)
        return TransitionReplay(
            self.steps.add(merge_time_and_batch(steps)),
            jax.tree.map(write, self.observed, before, after),
            (self.written + counts[-1]) % (TURNS * places),
            jax.tree.map(lambda x: x[-1], after),
            jnp.where(terminated[-1], -1, following[-1]),
        )

    def intact(self, slots: jax.Array) -> jax.Array:
        """Whether the steps in these slots still have their observations."""
        places = leading_size(self.observed)
        return (self.written - take(self.steps.items.obs_number, slots)) % (
            TURNS * places
        ) <= places

    def get(
        self, slots: jax.Array, *, gamma: ArrayLike, n_step: int = 1
    ) -> tuple[Transition, jax.Array]:
        """Transitions `[N]`, each over up to `n_step` steps, and the discount of its bootstrap.

        A transition is shorter at an episode's end and among the newest steps. The discount is γ
        to its length, or 0 if it terminated. A step that is not `intact` is replaced by one from
        the newer half of the buffer, whose steps are always intact.
        """
        capacity, envs = self.steps.capacity, len(self.newest_number)
        slots = jnp.where(self.intact(slots), slots, (slots + capacity // 2) % capacity)
        first: Step = self.steps.get(slots)
        last, reward, discount = first, first.reward, jnp.asarray(gamma)
        if n_step > 1:
            window, available = self.steps.following(slots, n_step, envs)
            ahead: Step = self.steps.get(window)
            # A simulator that was started anew, as on resuming, leaves a gap between two steps.
            joined = ahead.obs_number[1:] == ahead.next_obs_number[:-1]
            available &= jnp.concatenate([available[:1], joined])
            done = ahead.terminated | ahead.truncated
            reward, length = n_step_return(ahead.reward, done, available, gamma=gamma)
            last = self.steps.get((slots + (length - 1) * envs) % capacity)
            discount **= length
        before, after = (
            take(self.observed, number % leading_size(self.observed))
            for number in (first.obs_number, last.next_obs_number)
        )
        drawn = Transition(
            before.obs,
            before.action_mask,
            first.action,
            reward,
            after.obs,
            after.action_mask,
            last.terminated,
            last.truncated,
            (),
        )
        return drawn, jnp.where(last.terminated, 0, discount)


def observation_places(capacity: int, rollout_steps: int, num_envs: int) -> int:
    """Observation slots for any one rollout, and for the newer half of the steps in any case."""
    return max(capacity, 2 * rollout_steps * num_envs) + 4 * num_envs


def _running_count(flags: jax.Array) -> jax.Array:
    """The cumulative sum of flags. For short arrays this takes one kernel, and `cumsum` five."""
    if len(flags) > 32:
        return jnp.cumsum(flags, dtype=jnp.int32)
    return (jnp.tri(len(flags), dtype=bool) & flags).sum(1, dtype=jnp.int32)
