"""What every environment gets: batching, time limits, resets and episode statistics.

With `A` agents in each of `B` environments, views, actions and transitions have `B × A` rows.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.experience import Metrics, Transition, View
from openclaw_jax.core.leaf_paths import same_types
from openclaw_jax.core.pytree import Action, PyTree, merge_time_and_batch, select, strongly_typed
from openclaw_jax.core.record import Record
from openclaw_jax.core.spec import Spec, flat_mask
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.multi_agent import count_agents, shared_reward


class Episodes(Record):
    """`B` episodes under way."""

    state: PyTree  # [B, ...]
    obs: PyTree  # [B, ...]
    action_mask: jax.Array | None  # [B, A]
    length: jax.Array  # [B] int32: steps taken
    total_reward: jax.Array  # [B] float32
    finished: jax.Array | None = None  # [B, A] bool, where there are several agents

    @property
    def view(self) -> View:
        """The part that an agent may see."""
        view = View(self.obs, self.action_mask, first=self.length == 0)
        if self.finished is None:
            return view
        first = jnp.broadcast_to(view.first[:, None], self.finished.shape)
        return merge_time_and_batch(view.replace(first=first))


def start(env: Env, keys: jax.Array) -> Episodes:
    """One new episode per key `[B]`."""

    def one(key: jax.Array) -> Episodes:
        state, obs = env.reset(key)
        episode = _episode(env, state, obs, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32))
        finished = jnp.zeros(env.agent_shape, bool) if env.agent_shape else None
        return episode.replace(finished=finished)

    return jax.vmap(one)(keys)


def step(
    env: Env, keys: jax.Array, episodes: Episodes, action: Action
) -> tuple[Episodes, Transition]:
    """Step every episode. Those that end are left in their final state; see `restart`."""

    def one(key: jax.Array, old: Episodes, action: Action) -> tuple[Episodes, Transition]:
        state, obs, reward, terminated = env.step(key, old.state, action)
        state = same_types(old.state, state, f"In {type(env).__name__}.step, the state")
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        cut_short = jnp.asarray(env.truncated(state), bool)
        gain, active = reward, None
        if old.finished is not None:
            gain, active = shared_reward(reward, old.finished), ~old.finished
            reward, terminated = jnp.where(active, reward, 0), terminated | old.finished
        new = _episode(env, state, obs, old.length + 1, old.total_reward + gain)
        new = new.replace(finished=None if active is None else terminated | cut_short)
        return new, Transition(
            obs=old.obs,
            action_mask=old.action_mask,
            action=action,
            reward=reward,
            next_obs=new.obs,
            next_action_mask=new.action_mask,
            terminated=terminated,
            truncated=(cut_short | (new.length >= env.max_steps)) & ~terminated,
            extras=(),
            active=active,
        )

    if not env.agent_shape:
        return jax.vmap(one)(keys, episodes, action)
    action = jax.tree.map(lambda x: x.reshape(len(keys), -1, *x.shape[1:]), action)
    episodes, transition = jax.vmap(one)(keys, episodes, action)
    return episodes, merge_time_and_batch(transition)


def first_lengths(count: int, max_steps: int) -> np.ndarray:
    """For `count` staggered environments, after how many steps each first episode is cut off.

    They are evenly spread. Where it is 0, that episode stays whole.
    """
    return (np.arange(count, dtype=np.int64) * max_steps // count).astype(np.int32)


def staggered(
    env: Env, episodes: Episodes, transition: Transition, steps: jax.Array, lengths: Any
) -> tuple[Transition, jax.Array]:
    """A step's transitions with the first episodes cut off, and which episodes are to be reported.

    An episode that might have been cut is never reported, even if it ends earlier by itself.
    Otherwise the reported ones would be the short ones.

    Args:
        episodes: After the step.
        steps: How many each environment has taken, or any number above `max_steps`.
        lengths: Their `first_lengths`.
    """
    is_staggered = (episodes.length == steps) & (lengths > 0)
    is_cut = jnp.repeat(is_staggered & (steps == lengths), count_agents(env))
    truncated = transition.truncated | (is_cut & ~transition.terminated)
    return transition.replace(truncated=truncated), ~is_staggered


def ended(env: Env, transition: Transition) -> jax.Array:
    """In which environments the episode ended: `[..., B]`, for transitions `[..., B × A]`."""
    done = transition.done
    return done.reshape(*done.shape[:-1], -1, *env.agent_shape).all(-1) if env.agent_shape else done


def restart(episodes: Episodes, done: jax.Array, fresh: Episodes) -> Episodes:
    """Put fresh episodes in the place of those that are `done`."""
    return select(done, fresh, episodes)


def restart_sparingly(env: Env, episodes: Episodes, done: jax.Array, keys: jax.Array) -> Episodes:
    """Like `restart`, given keys. Only finished episodes are reset: on CPU one at a time, and
    elsewhere in blocks of a sixteenth of all, since each turn of the loop waits for the host."""

    def in_blocks(size: int, episodes: Episodes) -> Episodes:
        # The slots of the finished ones come first. The rest lie out of range, and are dropped.
        [ended] = jnp.nonzero(done, size=ceil_div(len(done), size) * size, fill_value=len(done))

        def block(index: jax.Array, episodes: Episodes) -> Episodes:
            slots = jax.lax.dynamic_slice_in_dim(ended, index * size, size)
            fresh = start(env, keys[slots])
            if size == 1:  # which XLA updates in place
                return jax.tree.map(lambda x, new: x.at[slots[0]].set(new[0]), episodes, fresh)
            return jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), episodes, fresh)

        return jax.lax.fori_loop(0, (done.sum() + size - 1) // size, block, episodes)

    singly, widely = (functools.partial(in_blocks, x) for x in (1, ceil_div(len(done), 16)))
    return jax.lax.platform_dependent(episodes, cpu=singly, default=widely)


def results(env: Env, episodes: Episodes) -> Metrics:
    """Return, length and the environment's metrics, each `[B]`, of the episodes so far."""

    def one(episode: Episodes) -> Metrics:
        own = env.own_return(episode.state)
        named = {"return": episode.total_reward if own is None else own, "length": episode.length}
        named |= env.metrics(episode.state)
        return {name: jnp.asarray(value, jnp.float32) for name, value in named.items()}

    return jax.vmap(one)(episodes)


def _episode(
    env: Env, state: PyTree, obs: PyTree, length: jax.Array, total_reward: jax.Array
) -> Episodes:
    state = strongly_typed(state)
    obs, _ = Spec(env.observation_space, env.action_space).conform_obs(obs)
    mask = env.action_mask(state)
    mask = None if mask is None else flat_mask(env.action_space, mask)
    return Episodes(state, strongly_typed(obs), mask, length, total_reward)
