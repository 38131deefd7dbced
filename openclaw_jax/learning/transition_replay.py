"""Replay for transitions, which holds each observation once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.core import draws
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
    age: jax.Array | None = None  # steps since the episode began, if whole episodes are kept


class TransitionReplay(Record):
    """The newest transitions of `B` environments, in their own dtypes.

    A step's next observation is usually the observation of the following step, and is then stored
    once. After a time limit the two differ, so the final observation takes an extra slot. The
    oldest steps then lose their observations a little early, and stop being `intact`. After
    termination nothing bootstraps from the next observation, so it is not stored, and `get`
    returns the step's own observation instead. A replay of `whole_episodes` stores it.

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
    def create(
        cls, rollout: Transition, capacity: int, spare: int = 0, *, whole_episodes: bool = False
    ) -> "TransitionReplay":
        """An empty replay for rollouts `[T, B]` with the shapes and dtypes of this one.

        It has room for `capacity` steps, and for `spare` more observations than they need when
        no episode reaches a time limit. With `whole_episodes`, it can find `later` steps.
        """
        steps, envs = rollout.reward.shape
        number = jnp.zeros((steps, envs), jnp.int32)
        flag, age = number.astype(bool), number if whole_episodes else None
        step = Step(number, number, rollout.action, rollout.reward, flag, flag, age)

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
        places, whole_episodes = leading_size(self.observed), self.steps.items.age is not None
        dropped = jnp.zeros_like(rollout.terminated) if whole_episodes else rollout.terminated
        before = Observed(rollout.obs, rollout.action_mask)
        after = Observed(rollout.next_obs, rollout.next_action_mask)

        def one_step_earlier(newest: jax.Array, later: jax.Array) -> jax.Array:
            return jnp.concatenate([newest[None], later[:-1]])

        # Compare the values, because a simulator may restart without reporting an episode's end.
        known = one_step_earlier(self.newest_number >= 0, ~dropped)
        for newest, now, later in zip(
            *map(jax.tree.leaves, (self.newest, before, after)), strict=True
        ):
            known &= (one_step_earlier(newest, later) == now).reshape(*known.shape, -1).all(-1)
        needed = jnp.stack([~known, ~dropped], axis=1)  # [T, 2, B], in the order of time
        counts = _running_count(needed.ravel())
        numbers = ((self.written + counts - 1) % (TURNS * places)).reshape(needed.shape)
        own = jnp.where(known, one_step_earlier(self.newest_number, numbers[:, 1]), numbers[:, 0])
        following = jnp.where(dropped, own, numbers[:, 1])
        targets = jnp.where(needed, numbers % places, places).ravel()  # beyond the end: not written

        def write(ring: jax.Array, now: jax.Array, later: jax.Array) -> jax.Array:
            both = jnp.stack([now, later], axis=1).reshape(len(targets), *ring.shape[1:])
            return jnp.asarray(ring).at[targets].set(both, mode="drop", wrap_negative_indices=False)

        age = self._ages(known, rollout.done) if whole_episodes else None
        ends = rollout.terminated, rollout.truncated
        steps = Step(own, following, rollout.action, rollout.reward, *ends, age)
        return TransitionReplay(
            self.steps.add(merge_time_and_batch(steps)),
            jax.tree.map(write, self.observed, before, after),
            (self.written + counts[-1]) % (TURNS * places),
            jax.tree.map(lambda x: x[-1], after),
            jnp.where(dropped[-1], -1, following[-1]),
        )

    def _ages(self, joined: jax.Array, done: jax.Array) -> jax.Array:
        """For new steps `[T, B]`, how many earlier ones lead up to each without an end or a gap."""
        envs = done.shape[1]
        newest = (self.steps.cursor.position - envs + jnp.arange(envs)) % self.steps.capacity
        last = self.steps.get(newest)

        def count(
            coming: jax.Array, now: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            age = jnp.where(now[0], coming, 0)
            return jnp.where(now[1], 0, age + 1), age

        coming = jnp.where(last.terminated | last.truncated, 0, last.age + 1)
        return jax.lax.scan(count, coming, (joined, done))[1]

    def later(self, slots: jax.Array, share: jax.Array) -> jax.Array:
        """For each slot and share in (0, 1), the step that far through the rest of its episode.

        The rest is what is stored from the step itself on. Uniform shares give uniform steps.
        """
        capacity, envs, ages = self.steps.capacity, len(self.newest_number), self.steps.items.age
        age, newer = take(ages, slots), (self.steps.cursor.position - 1 - slots) % capacity // envs
        rounds = (capacity // envs).bit_length()

        def search(turn: jax.Array, found: jax.Array) -> jax.Array:
            """A binary search: k steps later, the episode is the same if its age is k greater."""
            tried = jnp.minimum(found + (1 << (rounds - 1 - turn)), newer)
            is_same = take(ages, (slots + tried * envs) % capacity) == age + tried
            return jnp.where(is_same, tried, found)

        remaining = jax.lax.fori_loop(0, rounds, search, jnp.zeros_like(slots))
        return (slots + draws.below(share, remaining + 1) * envs) % capacity

    def next_obs(self, slots: jax.Array) -> Obs:
        """The observations after the steps in these slots."""
        numbers = take(self.steps.items.next_obs_number, slots)
        return take(self.observed.obs, numbers % leading_size(self.observed))

    def usable(self, slots: jax.Array) -> jax.Array:
        """These slots, with one from the newer half in the place of each that is not `intact`."""
        capacity = self.steps.capacity
        return jnp.where(self.intact(slots), slots, (slots + capacity // 2) % capacity)

    def intact(self, slots: jax.Array) -> jax.Array:
        """Whether the steps in these slots still have their observations."""
        places = leading_size(self.observed)
        return (self.written - take(self.steps.items.obs_number, slots)) % (
            TURNS * places
        ) <= places

    def get(
        self,
        slots: jax.Array,
        *,
        gamma: ArrayLike,
        n_step: int = 1,
        edit: Callable[[Step, jax.Array], Step] = lambda steps, slots: steps,
    ) -> tuple[Transition, jax.Array]:
        """Transitions `[N]`, each over up to `n_step` steps, and the discount of its bootstrap.

        A transition is shorter at an episode's end and among the newest steps. The discount is γ
        to its length, or 0 if it terminated. A step that is not `intact` is replaced by one from
        the newer half of the buffer, whose steps are always intact. `edit` gets steps and their
        slots, each `[..., N]`, and may change their rewards and ends before those are summed.
        """
        capacity, envs = self.steps.capacity, len(self.newest_number)

        def read(slots: jax.Array) -> Step:
            return edit(self.steps.get(slots), slots)

        slots = self.usable(slots)
        first = read(slots)
        last, reward, discount = first, first.reward, jnp.asarray(gamma)
        if n_step > 1:
            window, available = self.steps.following(slots, n_step, envs)
            ahead = read(window)
            # A simulator that was started anew, as on resuming, leaves a gap between two steps.
            joined = ahead.obs_number[1:] == ahead.next_obs_number[:-1]
            available &= jnp.concatenate([available[:1], joined])
            done = ahead.terminated | ahead.truncated
            reward, length = n_step_return(ahead.reward, done, available, gamma=gamma)
            last = read((slots + (length - 1) * envs) % capacity)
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
