"""`check_env` for environments that run in Python."""

import contextlib
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, leading_size, structure_of
from openclaw_jax.core.spaces import Choices, choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.episode_checks import (
    COPIES,
    check_finite,
    check_masks,
    check_observations,
    steps_to_play,
)
from openclaw_jax.envs.python_env import Outcome, PythonEnv, Simulators, Tally

Played = list[tuple[Any, np.ndarray | None, Outcome]]  # each step's observations, masks and outcome


def check_python_env(env: PythonEnv, seed: int) -> None:
    """Play random legal actions twice, and raise `InputError` at the first fault."""
    name, spec = repr(env), Spec(env.observation_space, env.action_space, env.masked)
    count = env.batch_for(COPIES)

    def play() -> Played:
        with contextlib.closing(env.open(count, seed, scoring=True)) as simulators:
            return random_play(simulators, spec, steps_to_play(env.max_steps), seed)

    first, tally = play(), Tally(env, count)
    for obs, mask, outcome in first:
        if mask is not None:
            acting = True if outcome.resetting is None else ~outcome.resetting
            check_masks(name, env.action_space, mask, acting)
        check_observations(name, env.observation_space, obs, outcome.next_obs)
        check_finite(name, outcome.reward, *tally.add(outcome))
    if not are_alike(first, play()):
        raise InputError(
            f"{name} gave two different episodes for one seed. Draw random numbers from "
            "self.np_random, and let reset forget the episodes before."
        )


def are_alike(first: Played, second: Played) -> bool:
    """Whether two plays had the same observations and rewards."""
    compared = ([(obs, x.next_obs, x.reward) for obs, _, x in steps] for steps in (first, second))
    return all(map(np.array_equal, *map(jax.tree.leaves, compared)))


def random_play(simulators: Simulators, spec: Spec, steps: int, seed: int) -> Played:
    """Take uniformly random legal actions."""
    generator, played = np.random.default_rng(seed), []
    for _ in range(steps):
        obs, mask = simulators.look()
        outcome = simulators.step(_random_action(generator, spec, leading_size(obs), mask))
        played.append((obs, mask, outcome))
    return played


def _random_action(
    generator: np.random.Generator, spec: Spec, count: int, mask: np.ndarray | None
) -> Action:
    sizes = choice_sizes(spec.action_space)
    weights = generator.uniform(1, 2, (count, sum(sizes))) * (True if mask is None else mask)
    heads = iter(np.split(weights, np.cumsum(sizes, dtype=int)[:-1], axis=-1))

    def one(space: Any) -> np.ndarray:
        if isinstance(space, Choices):
            chosen = np.stack([next(heads).argmax(-1) for _ in space.sizes], axis=-1)
            return (chosen + np.ravel(space.start)).reshape(count, *space.shape)
        low = np.where(np.isfinite(space.low), space.low, np.minimum(space.high, 1) - 2.0)
        high = np.where(np.isfinite(space.high), space.high, low + 2.0)
        return generator.uniform(low, high, (count, *space.shape)).astype(space.dtype)

    return structure_of(spec.action_space).unflatten(map(one, jax.tree.leaves(spec.action_space)))
