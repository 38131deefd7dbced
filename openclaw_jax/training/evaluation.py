"""Whole episodes under a fixed policy."""

import functools
import math
import time
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import (
    MAX_SEED,
    InputError,
    checked_episodes,
    checked_seed,
)
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import (
    Memory,
    PyTree,
    count_numbers,
    select,
    strongly_typed,
    structure_of,
    zeros_like,
)
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import Box, Choices, Space
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, has_hook
from openclaw_jax.envs.check import check_declarations, check_types
from openclaw_jax.envs.multi_agent import count_agents
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, xla_options
from openclaw_jax.training.fitting import fitted
from openclaw_jax.training.host_evaluation import play_on_host

# Below this rough count of operations, unoptimised code ends before optimised code has compiled.
_BRIEF_WORK = 10**8
_MAX_BATCH = {"cpu": 256}  # elsewhere 4,096
_FIRST_STEPS, _CALL_SECONDS = 32, 0.25


def evaluate(
    policy: Policy,
    env: Env,
    episodes: int = 100,
    *,
    seed: int = 0,
    greedy: bool = True,
    device: str | compiler.Device | None = None,
) -> dict[str, np.ndarray]:
    """Play whole episodes: `return`, `length` and the environment's metrics, each `[episodes]`.

    The environment's randomness in episode i depends on `seed` and i alone, so two policies
    evaluated with one seed meet the same starts. It is independent of any training seed.

    Args:
        policy: A run, or what `load_policy` gives: it gets those wrappers of its training that
            `env` lacks. Of a run with a monitor, the best checkpoint plays. Any other `Policy`,
            such as `run.policy`, plays as it is.
        env: Any environment like the one of training, bare or wrapped. Its hook is not called.
        episodes: How many, up to 10 million.
        seed: Decides the episodes.
        greedy: Whether to take the likeliest action, or to sample.
        device: As in `train`.
    """
    episodes = checked_episodes(episodes)
    seed = checked_seed(seed)
    check_declarations(env)
    policy, env = fitted(policy, env)
    check_policy(policy, env)
    target = compiler.find_devices(device)[0]
    if isinstance(env, PythonEnv):
        return play_on_host(jax.device_put(policy, target), env, episodes, seed, greedy)
    size = min(1 << (episodes - 1).bit_length(), _MAX_BATCH.get(target.platform, 4096))
    shared = compiler.as_arrays((policy, env, np.uint32(seed)))
    on_device = jax.device_put(jax.tree.leaves(shared), target)
    observed = sum(math.prod(space.shape) for space in jax.tree.leaves(env.observation_space))
    brief = episodes * env.max_steps * (count_numbers(on_device) + 64 * observed) <= _BRIEF_WORK

    def build(reuse: bool) -> tuple[Any, "_Playing"]:
        check_types(env, policy)
        start = compiler.on_leaves(functools.partial(_start, size), shared)
        play = compiler.on_leaves(functools.partial(_play, size, bool(greedy)), shared)
        try:
            unstarted = zeros_like(jax.eval_shape(start, on_device, np.uint32(0)))
            traced = compiler.trace(play, target, on_device, np.uint32(0), unstarted, np.uint32(0))
        except (TypeError, AttributeError) as error:
            if not has_hook(env):
                raise
            raise InputError(
                f"{type(env).__name__} cannot be played before its between_iterations has run "
                f"({error}). Try run.current_env."
            ) from error
        options = xla_options.BRIEF if brief else xla_options.LASTING
        return compiler.compile_traced(traced, target, options, reuse=reuse), unstarted

    key = "evaluate", size, bool(greedy), target, brief
    play, unstarted = compiler.cached_for(key, policy, env, build, policy)

    def play_batch(first: int) -> Metrics:
        """Play a batch in short calls, so that Ctrl-C is noticed between them."""
        playing, steps = unstarted, _FIRST_STEPS
        while True:
            began = time.perf_counter()
            playing, results = play(on_device, np.uint32(first), playing, np.uint32(steps))
            if np.asarray(playing.done).all():
                return jax.device_get(results)
            steps = int(np.clip(steps * _CALL_SECONDS / (time.perf_counter() - began), 1, 2**24))

    batches = [play_batch(first) for first in range(0, episodes, size)]
    names = dict.fromkeys(["return", "length", *batches[0]])
    return {
        name: np.concatenate([results[name] for results in batches])[:episodes] for name in names
    }


def mean_score(policy: Policy, env: Env, episodes: int, **options: Any) -> float:
    """The mean of the environment's score. `options` go to `evaluate`."""
    return float(evaluate(policy, env, episodes, **options)[env.score].mean(dtype=float))


def held_out_score(run: Any, episodes: int, device: str | compiler.Device | None) -> float:
    """A run's mean score on episodes that are kept for choosing between policies."""
    return mean_score(run.policy, run.scoring_env, episodes, seed=MAX_SEED, device=device)


def check_policy(policy: Policy, env: Env) -> None:
    """Refuse a policy that was made for other spaces."""
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a Policy, got {policy!r}. Try run.policy.")
    check_declarations(env)

    def shapes(spaces: Any) -> Any:
        return jax.tree.map(lambda space: getattr(space, "sizes", space.shape), spaces)

    spec, seen = policy.acting_spec, env.observation_space
    if isinstance(seen, Mapping):
        seen = {key: space for key, space in seen.items() if key not in spec.ignored_keys}
    if shapes(spec.observation_space) != shapes(seen) or not _same_actions(
        spec.action_space, env.action_space
    ):
        raise InputError(
            f"The policy maps {spec.observation_space} to {spec.action_space}, but "
            f"{type(env).__name__} has {env.observation_space} and {env.action_space}. "
            "Evaluate it in an environment like the one it was trained in."
        )
    if policy.agent_shape not in ((), env.agent_shape):
        raise InputError(
            f"The policy tells {policy.agent_shape[0]} agents apart, and {type(env).__name__} has "
            f"{count_agents(env)}. Evaluate it with as many as it was trained with."
        )


def _same_actions(ours: PyTree, theirs: PyTree) -> bool:
    """Whether two action spaces hold the same actions, apart from dtypes and their rounding."""

    def same(a: Space, b: Space) -> bool:
        if isinstance(a, Choices) and isinstance(b, Choices):
            return (type(a), a.sizes, a.start) == (type(b), b.sizes, b.start)
        if isinstance(a, Box) and isinstance(b, Box) and a.shape == b.shape:
            return np.allclose([a.low, a.high], [b.low, b.high], rtol=1e-6, atol=0)
        return False

    return structure_of(ours) == structure_of(theirs) and jax.tree.all(
        jax.tree.map(same, ours, theirs)
    )


class _Playing(Record):
    """A batch of episodes under evaluation. Those that are done stay in their last state."""

    time: jax.Array  # [] uint32: steps played
    episodes: vectorized.Episodes
    memory: Memory
    done: jax.Array


def _episode_words(size: int, seed: jax.Array, first: jax.Array) -> jax.Array:
    """`[2, size, 2]`: the data of each episode's key for starting, and of its keys for steps."""
    # A key's data is (episode, seed), complemented to differ from every `jax.random.key(seed)`.
    data = jnp.stack([~(first + jnp.arange(size, dtype=jnp.uint32)), jnp.full(size, seed)], axis=1)
    return jax.vmap(lambda words: draws.bits(draws.as_keys(words), (2, 2)), out_axes=1)(data)


def _start(size: int, shared: tuple[Policy, Env, jax.Array], first: jax.Array) -> _Playing:
    policy, env, seed = shared
    episodes = vectorized.start(env, draws.as_keys(_episode_words(size, seed, first)[0]))
    memory = strongly_typed(memory_for(policy, size * count_agents(env)))
    return _Playing(jnp.uint32(0), episodes, memory, jnp.zeros(size, bool))


def _play(
    size: int,
    greedy: bool,
    shared: tuple[Policy, Env, jax.Array],
    first: jax.Array,
    playing: _Playing,
    steps: jax.Array,
) -> tuple[_Playing, Metrics]:
    """Play on for at most `steps` steps, or start if no step has been played."""
    policy, env, seed = shared
    words, until = _episode_words(size, seed, first)[1], playing.time + steps

    def step(now: _Playing) -> _Playing:
        keys = jax.vmap(lambda words: draws.split(draws.as_keys(words + now.time), 2))(words)
        episodes, key = now.episodes, None if greedy else keys[0, 1]
        view = episodes.view
        action, memory = policy.step_batch(now.memory, view.obs, view.action_mask, key)
        stepped, transition = vectorized.step(env, keys[:, 0], episodes, action)
        episodes = select(now.done, episodes, stepped)
        memory = policy.with_reward(memory, transition.reward)
        return _Playing(
            now.time + 1, episodes, memory, now.done | vectorized.ended(env, transition)
        )

    playing = select(playing.time == 0, _start(size, shared, first), playing)
    playing = jax.lax.while_loop(lambda now: (now.time < until) & ~now.done.all(), step, playing)
    return playing, vectorized.results(env, playing.episodes)
