"""A batch of whole episodes under a fixed policy, as `rollout` and `evaluate` play it."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import Memory, count_numbers, select, strongly_typed, zeros_like
from openclaw_jax.core.record import Record
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, has_hook
from openclaw_jax.envs.check import check_types
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.execution import compiler, xla_options

Shared = tuple[Policy, Env, jax.Array]  # the last is the data of a key: two uint32
# Below this rough count of operations, unoptimised code ends before optimised code has compiled.
_BRIEF_WORK = 10**8


class Playing(Record):
    """A batch of episodes under way. Those that are done stay in their last state."""

    time: jax.Array  # [] uint32: steps played
    episodes: vectorized.Episodes
    memory: Memory
    done: jax.Array


def start(size: int, shared: Shared, first: jax.Array) -> Playing:
    """The episodes with the numbers from `first`, before their first step."""
    policy, env, words = shared
    episodes = vectorized.start(env, draws.as_keys(_episode_words(size, words, first)[0]))
    memory = strongly_typed(memory_for(policy, size * count_agents(env)))
    return Playing(jnp.uint32(0), episodes, memory, jnp.zeros(size, bool))


def step(
    shared: Shared, first: jax.Array, now: Playing, greedy: bool
) -> tuple[Playing, Transition]:
    """One step of each episode. The transitions of those that were done mean nothing."""
    policy, env, words = shared
    own = _episode_words(len(now.done), words, first)[1]
    keys = jax.vmap(lambda words: draws.split(draws.as_keys(words + now.time), 2))(own)
    view = now.episodes.view.replace(state=now.episodes.state, env=env)
    action, memory = policy.step_view(now.memory, view, None if greedy else keys[0, 1])
    stepped, transition = vectorized.step(env, keys[:, 0], now.episodes, action)
    return Playing(
        now.time + 1,
        select(now.done, now.episodes, stepped),
        policy.with_reward(memory, transition.reward),
        now.done | vectorized.ended(env, transition),
    ), transition


def _episode_words(size: int, words: jax.Array, first: jax.Array) -> jax.Array:
    """`[2, size, 2]`: the data of each episode's key for starting, and of its keys for steps."""
    # The numbers are complemented, so that no episode's key is some `jax.random.key(seed)`.
    numbers = ~(draws.mix(words[0]) + first + jnp.arange(size, dtype=jnp.uint32))
    data = jnp.stack([numbers, jnp.full(size, words[1])], axis=1)
    return jax.vmap(lambda words: draws.bits(draws.as_keys(words), (2, 2)), out_axes=1)(data)


@jax.disable_jit(False)
def compiled_play(
    play: Callable[..., tuple[Playing, Any]],
    policy: Policy,
    env: Env,
    words: np.ndarray,
    size: int,
    episodes: int,
    options: Any,
    device: compiler.Device,
) -> Callable[[int, Playing | None, int], tuple[Playing, Any]]:
    """Compile `play(size, options, shared, first, now, steps)`, for `episodes` in all.

    The result takes the last three arguments, where `now` is None before the first step. Its
    first call waits for the compiler, so other work can go on until then.
    """
    shared = compiler.as_arrays((policy, env, words))
    on_device = jax.device_put(jax.tree.leaves(shared), device)
    observed = sum(math.prod(space.shape) for space in jax.tree.leaves(env.observation_space))
    brief = episodes * env.max_steps * (count_numbers(on_device) + 64 * observed) <= _BRIEF_WORK

    def build(reuse: bool) -> tuple[Future[Any], Playing]:
        check_types(env, policy)
        begin = compiler.on_leaves(functools.partial(start, size), shared)
        go_on = compiler.on_leaves(functools.partial(play, size, options), shared)
        try:
            unstarted = zeros_like(jax.eval_shape(begin, on_device, np.uint32(0)))
            traced = compiler.trace(go_on, device, on_device, np.uint32(0), unstarted, np.uint32(0))
        except (TypeError, AttributeError) as error:
            if not has_hook(env):
                raise
            raise InputError(
                f"{type(env).__name__} cannot be played before its between_iterations has run "
                f"({error}). Try run.current_env."
            ) from error
        effort = xla_options.BRIEF if brief else xla_options.LASTING
        return compiler.compile_soon(traced, device, effort, reuse=reuse), unstarted

    key = play, size, options, device, brief
    program, unstarted = compiler.cached_for(key, policy, env, build, policy)
    return lambda first, now, steps: program.result()(
        on_device, np.uint32(first), now or unstarted, np.uint32(steps)
    )
