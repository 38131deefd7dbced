"""Whole episodes under a fixed policy."""

import contextlib
import functools
import math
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
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import count_numbers, select
from openclaw_jax.core.records import Metrics
from openclaw_jax.envs import vectorized
from openclaw_jax.envs.base import Env, definition, has_hook, with_changes
from openclaw_jax.envs.check import check_declarations, check_types
from openclaw_jax.envs.python_env import PythonEnv
from openclaw_jax.execution import compiler, xla_options

# Below this rough count of operations, unoptimised code ends before optimised code has compiled.
_BRIEF_WORK = 10**8
_MAX_BATCH = {"cpu": 256}  # elsewhere 4,096
_HOST_BATCH = 16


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
        policy: Such as `run.policy`; or a run, or what `load_policy` gives.
        env: Any environment with the spaces that the policy was trained for. Its hook is not
            called.
        episodes: How many, up to 10 million.
        seed: Decides the episodes.
        greedy: Whether to take the likeliest action, or to sample.
        device: As in `train`.
    """
    episodes = checked_episodes(episodes)
    seed = checked_seed(seed)
    policy = getattr(policy, "policy", policy)
    check_policy(policy, env)
    target = compiler.find_devices(device)[0]
    if isinstance(env, PythonEnv):
        return _play_on_host(jax.device_put(policy, target), env, episodes, seed, greedy)
    size = min(1 << (episodes - 1).bit_length(), _MAX_BATCH.get(target.platform, 4096))
    shared = compiler.as_arrays((policy, env, np.uint32(seed)))
    placed = jax.device_put(jax.tree.leaves(shared), target)
    observed = sum(math.prod(space.shape) for space in jax.tree.leaves(env.observation_space))
    brief = episodes * env.max_steps * (count_numbers(placed) + 64 * observed) <= _BRIEF_WORK

    def build() -> Any:
        check_types(env, policy)
        function = compiler.on_leaves(functools.partial(_play, size, bool(greedy)), shared)
        try:
            lowered = jax.jit(function).lower(placed, np.uint32(0))
        except (TypeError, AttributeError) as error:
            if not has_hook(env):
                raise
            raise InputError(
                f"{type(env).__name__} cannot be played before its between_iterations has run "
                f"({error}). Try run.current_env."
            ) from error
        return compiler.compile_lowered(
            lowered, target, xla_options.BRIEF if brief else xla_options.LASTING
        )

    key = (compiler.signature(shared), definition(env), size, bool(greedy), target, brief)
    play = compiler.cached(("evaluate", *key), build)
    batches = [jax.device_get(play(placed, np.uint32(first))) for first in range(0, episodes, size)]
    names = dict.fromkeys(["return", "length", *batches[0]])
    return {
        name: np.concatenate([results[name] for results in batches])[:episodes] for name in names
    }


def mean_score(policy: Policy, env: Env, episodes: int, **options: Any) -> float:
    """The mean of the environment's score. `options` go to `evaluate`."""
    return float(evaluate(policy, env, episodes, **options)[env.score].mean(dtype=float))


def held_out_score(run: Any, episodes: int, device: str | compiler.Device | None) -> float:
    """A run's mean score on episodes that are kept for choosing between policies."""
    env = with_changes(run.env, run.state.env_changes)
    return mean_score(run.policy, env, episodes, seed=MAX_SEED, device=device)


def check_policy(policy: Policy, env: Env) -> None:
    """Refuse a policy that was made for other spaces."""
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a Policy, got {policy!r}. Try run.policy.")
    check_declarations(env)

    def shapes(spaces: Any) -> Any:
        return jax.tree.map(lambda space: getattr(space, "sizes", space.shape), spaces)

    spec = policy.spec
    if spec.action_space != env.action_space or shapes(spec.observation_space) != shapes(
        env.observation_space
    ):
        raise InputError(
            f"The policy maps {spec.observation_space} to {spec.action_space}, but "
            f"{type(env).__name__} has {env.observation_space} and {env.action_space}. "
            "Evaluate it in an environment like the one it was trained in."
        )


def _play_on_host(
    policy: Policy, env: PythonEnv, episodes: int, seed: int, greedy: bool
) -> dict[str, np.ndarray]:
    """Each simulator plays a fixed share, or short episodes would be counted too often."""
    count = env.batch_for(min(episodes, _HOST_BATCH))
    shares = (episodes + np.arange(count)[::-1]) // count
    ended: list[list[np.ndarray]] = [[] for _ in shares]
    totals, key = np.zeros((count, 2)), jax.random.key(np.uint32(seed))
    with contextlib.closing(env.open(count, seed)) as simulators:
        while any(len(own) < share for own, share in zip(ended, shares, strict=True)):
            if greedy:
                action = policy.act(*simulators.look())
            else:
                key, now = jax.random.split(key)
                action, _ = policy.sample(now, *simulators.look())
            outcome = simulators.step(np.array(action))
            totals += np.stack([outcome.reward, np.ones(count)], 1)
            for i in np.flatnonzero(outcome.terminated | outcome.truncated):
                ended[i].append(totals[i].astype(np.float32))
                totals[i] = 0
    played = np.array([x for own, share in zip(ended, shares, strict=True) for x in own[:share]])
    return {"return": played[:, 0], "length": played[:, 1]}


def _play(
    size: int, greedy: bool, shared: tuple[Policy, Env, jax.Array], first: jax.Array
) -> Metrics:
    policy, env, seed = shared
    # A key's data is (episode, seed), complemented to differ from every `jax.random.key(seed)`.
    data = jnp.stack([~(first + jnp.arange(size, dtype=jnp.uint32)), jnp.full(size, seed)], axis=1)
    starts, clocks = jax.vmap(lambda words: draws.bits(draws.as_keys(words), (2, 2)), out_axes=1)(
        data
    )

    def step(carry: tuple[jax.Array, vectorized.Episodes, jax.Array]) -> Any:
        time, episodes, done = carry
        now = jax.vmap(lambda words: draws.split(draws.as_keys(words + time), 2))(clocks)
        if greedy:
            action = policy.act_batch(episodes.obs, episodes.action_mask)
        else:
            action, _ = policy.sample_batch(now[0, 1], episodes.obs, episodes.action_mask)
        stepped, transition = vectorized.step(env, now[:, 0], episodes, action)
        return time + 1, select(done, episodes, stepped), done | transition.done

    carry = (jnp.uint32(0), vectorized.start(env, draws.as_keys(starts)), jnp.zeros(size, bool))
    return vectorized.results(
        env, jax.lax.while_loop(lambda carry: ~carry[2].all(), step, carry)[1]
    )
