"""Playing whole episodes in an environment that runs in Python."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.core.experience import Transition
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.envs.python_env import PythonEnv, Simulators, Tally, episode_seeds

_HOST_BATCH = 16


class HostStep(NamedTuple):
    """One step of a batch of episodes. The simulators may overwrite its arrays in the next."""

    first: int  # the number of the batch's first episode
    time: int  # the steps before this one
    transition: Transition  # `active` marks the episodes that took this step
    results: dict[str, np.ndarray]  # of each episode so far
    simulators: Simulators


def play_on_host(
    policy: Policy,
    env: PythonEnv,
    episodes: int,
    seed: int,
    greedy: bool,
    on_start: Callable[[Simulators], None] = lambda simulators: None,
) -> Iterator[HostStep]:
    """Play in batches. Each episode has a seed of its own, so no other episode affects it."""
    count = env.batch_for(min(episodes, _HOST_BATCH))
    seeds = episode_seeds(seed, episodes + -episodes % count).reshape(-1, count)
    with contextlib.closing(env.open(count, seed, scoring=True)) as simulators:
        for number, own in enumerate(seeds):
            if number:
                simulators.restart(own)
            on_start(simulators)
            key = None if greedy else jax.random.fold_in(jax.random.key(np.uint32(seed)), number)
            wanted = number * count + np.arange(count) < episodes
            steps = _play_batch(policy, simulators, Tally(env, count), wanted, key)
            for time, step in enumerate(steps):
                yield HostStep(number * count, time, *step, simulators)


def _play_batch(
    policy: Policy, simulators: Simulators, tally: Tally, playing: np.ndarray, key: jax.Array | None
) -> Iterator[tuple[Transition, dict[str, np.ndarray]]]:
    """The steps of the first episode in each simulator that is `playing`."""
    memory = memory_for(policy, len(playing))
    final: dict[str, np.ndarray] = {}
    heard = {"reward": np.zeros(len(playing), np.float32)} if policy.needs_reward else {}
    while playing.any():
        key, now = (None, None) if key is None else jax.random.split(key)
        obs, mask = jax.tree.map(np.array, simulators.look())
        action, memory = policy.step(memory, obs, mask, key=now, **heard)
        outcome = simulators.step(jax.tree.map(np.array, action), playing)
        results, ended = tally.add(outcome)
        heard = dict.fromkeys(heard, outcome.reward)
        final = {name: np.where(playing, x, final.get(name, x)) for name, x in results.items()}
        after: tuple[Any, Any, Any, Any, Any] = (
            outcome.reward,
            outcome.next_obs,
            outcome.next_action_mask,
            outcome.terminated,
            outcome.truncated & ~outcome.terminated,
        )
        active: Any = playing if outcome.resetting is None else playing & ~outcome.resetting
        yield Transition(obs, mask, action, *after, extras=(), active=active), final
        playing = playing & ~ended
