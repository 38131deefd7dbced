"""Playing whole episodes in an environment that runs in Python."""

import contextlib

import jax
import numpy as np

from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.envs.python_env import PythonEnv, Simulators, Tally, episode_seeds

_HOST_BATCH = 16


def play_on_host(
    policy: Policy, env: PythonEnv, episodes: int, seed: int, greedy: bool
) -> dict[str, np.ndarray]:
    """Play in batches. Each episode has a seed of its own, so no other episode affects it."""
    count = env.batch_for(min(episodes, _HOST_BATCH))
    seeds = episode_seeds(seed, episodes + -episodes % count).reshape(-1, count)
    batches = []
    with contextlib.closing(env.open(count, seed, scoring=True)) as simulators:
        for number, own in enumerate(seeds):
            if number:
                simulators.restart(own)
            key = None if greedy else jax.random.fold_in(jax.random.key(np.uint32(seed)), number)
            wanted = number * count + np.arange(count) < episodes
            batches.append(_play_batch(policy, simulators, Tally(env, count), wanted, key))
    return {name: np.concatenate([x[name] for x in batches])[:episodes] for name in batches[0]}


def _play_batch(
    policy: Policy, simulators: Simulators, tally: Tally, playing: np.ndarray, key: jax.Array | None
) -> dict[str, np.ndarray]:
    """The results of the first episode in each simulator that is `playing`."""
    memory = memory_for(policy, len(playing))
    final: dict[str, np.ndarray] = {}
    heard = {"reward": np.zeros(len(playing), np.float32)} if policy.needs_reward else {}
    while playing.any():
        key, now = (None, None) if key is None else jax.random.split(key)
        action, memory = policy.step(memory, *simulators.look(), key=now, **heard)
        outcome = simulators.step(jax.tree.map(np.array, action), playing)
        results, ended = tally.add(outcome)
        heard = dict.fromkeys(heard, outcome.reward)
        final = {name: np.where(playing, x, final.get(name, x)) for name, x in results.items()}
        playing = playing & ~ended
    return final
