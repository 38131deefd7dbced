"""The one wrapper: batching, time limits, resets and episode statistics."""

import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import Action, PyTree, Record, same_types, select, strongly_typed
from openclaw_jax.core.records import Metrics, Transition, View
from openclaw_jax.core.spec import Spec, flat_mask
from openclaw_jax.envs.base import Env


class Episodes(Record):
    """`B` episodes under way."""

    state: PyTree  # [B, ...]
    obs: PyTree  # [B, ...]
    action_mask: jax.Array | None  # [B, A]
    length: jax.Array  # [B] int32: steps taken
    total_reward: jax.Array  # [B] float32

    @property
    def view(self) -> View:
        """The part that an agent may see."""
        return View(self.obs, self.action_mask, first=self.length == 0)


def start(env: Env, keys: jax.Array) -> Episodes:
    """One new episode per key `[B]`."""

    def one(key: jax.Array) -> Episodes:
        state, obs = env.reset(key)
        return _episode(env, state, obs, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32))

    return jax.vmap(one)(keys)


def step(
    env: Env, keys: jax.Array, episodes: Episodes, action: Action
) -> tuple[Episodes, Transition]:
    """Step every episode. Those that end are left in their final state; see `restart`."""

    def one(key: jax.Array, old: Episodes, action: Action) -> tuple[Episodes, Transition]:
        state, obs, reward, terminated = env.step(key, old.state, action)
        state = same_types(old.state, state, f"In {type(env).__name__}.step, the state")
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        new = _episode(env, state, obs, old.length + 1, old.total_reward + reward)
        return new, Transition(
            obs=old.obs,
            action_mask=old.action_mask,
            action=action,
            reward=reward,
            next_obs=new.obs,
            next_action_mask=new.action_mask,
            terminated=terminated,
            truncated=(new.length >= env.max_steps) & ~terminated,
            extras=(),
        )

    return jax.vmap(one)(keys, episodes, action)


def restart(episodes: Episodes, done: jax.Array, fresh: Episodes) -> Episodes:
    """Put fresh episodes in the place of those that are `done`."""
    return select(done, fresh, episodes)


def restart_sparingly(env: Env, episodes: Episodes, done: jax.Array, keys: jax.Array) -> Episodes:
    """`restart` from keys. A CPU makes only the fresh episodes that are needed, one at a time."""

    def singly(episodes: Episodes) -> Episodes:
        ended = jnp.argsort(~done)

        def one(index: jax.Array, episodes: Episodes) -> Episodes:
            lane = ended[index]
            fresh = start(env, keys[lane][None])
            return jax.tree.map(lambda x, new: x.at[lane].set(new[0]), episodes, fresh)

        return jax.lax.fori_loop(0, done.sum(), one, episodes)

    def all_at_once(episodes: Episodes) -> Episodes:
        return restart(episodes, done, start(env, keys))

    return jax.lax.platform_dependent(episodes, cpu=singly, default=all_at_once)


def results(env: Env, episodes: Episodes) -> Metrics:
    """Return, length and the environment's metrics, each `[B]`, were the episodes to end now."""

    def one(episode: Episodes) -> Metrics:
        named = {"return": episode.total_reward, "length": episode.length}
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
