"""The transitions of whole episodes under a fixed policy."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.construction import has_tracers
from openclaw_jax.core.errors import InputError, checked_episodes
from openclaw_jax.core.experience import Rollout
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import count_bytes, is_key, select
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.check import check_declarations
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, lapack, playing
from openclaw_jax.training.fitting import check_policy, fitted
from openclaw_jax.training.host_evaluation import play_on_host

_PIECE_STEPS = 100  # outside `jit`, episodes are played in pieces, until all have ended


def rollout(
    policy: Policy,
    env: Env,
    key: jax.Array,
    episodes: int = 100,
    *,
    greedy: bool = True,
    states: bool = False,
) -> Rollout:
    """Play whole episodes, and give their transitions. It is pure: `jit`, `vmap` or `grad` it.

    Every field has the leading axes `[T, episodes]`, and then one for the agents if there are
    several. T is the environment's `max_steps`, or the length of the longest episode if it runs in
    Python. After an episode's end, `active` is False and all numbers are 0. So
    `played.reward.sum(0)` is each episode's sum of rewards. Outside JAX's transformations, the
    arrays are NumPy's.

    >>> from openclaw_jax import PPO, init, make_env
    >>> agent, env, key = PPO(), make_env("Pendulum-v1"), jax.random.key(0)
    >>> untrained = agent.policy(init(agent, env, key, steps=1).agent)
    >>> rollout(untrained, env, key, episodes=3).obs.shape
    (200, 3, 3)

    Args:
        policy: A policy, a run, or what `load_policy` gives, as in `evaluate`.
        env: The environment. Its hooks are not called.
        key: Decides the episodes. `jax.random.key(s)` gives those of `evaluate(seed=s)`.
        episodes: How many. It is static under `jit`, as are `greedy` and `states`.
        greedy: Whether to take the likeliest action, or to sample.
        states: Also keep the environment's `state` and `next_state` of each step.
    """
    episodes, words = checked_episodes(episodes), _key_words(key)
    check_declarations(env)
    policy, env = fitted(policy, env)
    check_policy(policy, env)
    is_traced = has_tracers((policy, env, words))
    if isinstance(env, PythonEnv):
        if is_traced or states:
            raise InputError(
                f"{env!r} runs in Python, so it has no states to keep, and cannot be played under "
                "jit or vmap. Call rollout outside them, with states=False."
            )
        return _on_host(policy, env, int(words[1] ^ draws.mix(words[:1])[0]), episodes, greedy)
    options, shared = (env.max_steps, bool(greedy), bool(states)), (policy, env, words)
    if is_traced:
        first = jnp.uint32(0)
        return lapack.call_in_blocks(
            lambda: _record(options, shared, first, playing.start(episodes, shared, first))[1]
        )
    return _gathered(pieces(policy, env, words, episodes, greedy, states), env.max_steps)


def pieces(
    policy: Policy, env: Env, words: np.ndarray, episodes: int, greedy: bool, states: bool
) -> Iterator[Rollout]:
    """A `rollout` in consecutive pieces on the host. They stop once all episodes have ended."""
    options = min(env.max_steps, _PIECE_STEPS), bool(greedy), bool(states)
    device = compiler.find_devices(None)[0]
    play = playing.compiled_play(_piece, policy, env, words, episodes, episodes, options, device)
    now = None
    while now is None or not np.asarray(now.done).all():
        now, piece = play(0, now, 0)
        yield jax.tree.map(lambda x: x if is_key(x) else np.asarray(x), piece)


def _key_words(key: Any) -> Any:
    """Two uint32 that stand for a key of any kind."""
    is_array = isinstance(key, jax.Array | np.ndarray)
    words = jax.random.key_data(key) if is_array and is_key(key) else key
    if not is_array or words.dtype != np.uint32 or words.shape not in ((2,), (4,)):
        raise InputError(f"key must be one random key, got {key!r}. Try jax.random.key(0).")
    # Under `jit`, this is traced even for a key that is not, and so tells that there is a trace.
    words = jnp.bitwise_or(words if len(words) == 2 else draws.mix(words[:2]) + words[2:], 0)
    return words if has_tracers(words) else np.asarray(words)


def _piece(
    size: int, options: Any, shared: playing.Shared, first: jax.Array, now: playing.Playing, _: Any
) -> tuple[playing.Playing, Rollout]:
    now = select(now.time == 0, playing.start(size, shared, first), now)
    return _record(options, shared, first, now)


def _record(
    options: tuple[int, bool, bool], shared: playing.Shared, first: jax.Array, now: playing.Playing
) -> tuple[playing.Playing, Rollout]:
    steps, greedy, states = options
    rows = (len(now.done), *shared[1].agent_shape)

    def step(now: playing.Playing, _: None) -> tuple[playing.Playing, Rollout]:
        after, transition = playing.step(shared, first, now, greedy)
        transition = jax.tree.map(lambda x: x.reshape(*rows, *x.shape[1:]), transition)
        active = ~now.done if transition.active is None else transition.active & ~now.done[:, None]
        kept = (now.episodes.state, after.episodes.state) if states else (None, None)
        fields = vars(_zero_unless(active, transition)) | {"active": active}
        state, next_state = _zero_unless(~now.done, kept)
        return after, Rollout(**fields, state=state, next_state=next_state)

    return jax.lax.scan(step, now, length=steps)


def _zero_unless(condition: jax.Array, tree: Any) -> Any:
    return select(condition, tree, jax.tree.map(jnp.zeros_like, tree))


def _gathered(parts: Iterable[Rollout], steps: int) -> Rollout:
    """Pieces as one rollout. The zeros after the last piece take no memory."""
    whole, types, start = None, None, 0
    for part in parts:
        types, part = part, jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, part)
        length = len(part.reward)
        if whole is None:
            _check_fits(count_bytes(part) // length * steps, part.reward.shape[1], steps)
            whole = jax.tree.map(lambda x: np.zeros((steps, *x.shape[1:]), x.dtype), part)
        for rows, new in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            rows[start : start + length] = new[: steps - start]
        start += length

    def typed(x: Any, like: Any) -> Any:
        return jax.random.wrap_key_data(x, impl=jax.random.key_impl(like)) if is_key(like) else x

    return jax.tree.map(typed, whole, types)


def _check_fits(needed: int, episodes: int, steps: int) -> None:
    available = compiler.memory_bytes(jax.local_devices(backend="cpu"))
    if available is not None and needed > available:
        raise InputError(
            f"{episodes:,} episodes of up to {steps:,} steps need {needed / 1e9:,.1f} GB, and "
            f"there are {available / 1e9:,.1f} GB. Try a lower max_steps in the environment, or "
            f"episodes={max(episodes * available // needed, 1)}. For scores alone, use evaluate."
        )


def _on_host(policy: Policy, env: PythonEnv, seed: int, episodes: int, greedy: bool) -> Rollout:
    taken = []
    for step in play_on_host(policy, env, episodes, seed, greedy):
        own = np.flatnonzero(np.asarray(step.transition.active))
        rows = jax.tree.map(lambda x, own=own: np.asarray(x)[own], step.transition)
        taken.append((step.time, step.first + own, rows))
    steps = 1 + max(time for time, _, _ in taken)
    whole = jax.tree.map(lambda x: np.zeros((steps, episodes, *x.shape[1:]), x.dtype), taken[0][2])
    leaves = jax.tree.leaves(whole)
    while taken:
        time, numbers, rows = taken.pop()
        for column, new in zip(leaves, jax.tree.leaves(rows), strict=True):
            column[time, numbers] = new
    return Rollout(**vars(whole))
