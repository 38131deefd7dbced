"""`check_env` for environments that run in Python."""

import contextlib
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import Action, leading_size, structure_of
from openclaw_jax.core.spaces import Choices, choice_sizes
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.python_env import Outcome, PythonEnv, Simulators, Tally

_COPIES, _MOST_STEPS = 8, 1000
Played = list[tuple[Any, np.ndarray | None, Outcome]]  # each step's observations, masks and outcome


def check_python_env(env: PythonEnv, seed: int) -> None:
    """Play random legal actions twice, and raise `InputError` at the first fault."""
    spec = Spec(env.observation_space, env.action_space, env.masked)
    count, steps = env.batch_for(_COPIES), min(2 * env.max_steps, _MOST_STEPS)

    def play() -> Played:
        with contextlib.closing(env.open(count, seed, scoring=True)) as simulators:
            return random_play(simulators, spec, steps, seed)

    first, tally = play(), Tally(env, count)
    for obs, mask, outcome in first:
        if mask is not None:
            _check_mask(env, mask if outcome.resetting is None else mask[~outcome.resetting])
        _check_obs(env, obs, "before")
        _check_obs(env, outcome.next_obs, "after")
        results, ended = tally.add(outcome)
        numbers = {f"metric {name!r}": x[ended] for name, x in results.items()}
        for what, values in {"reward": outcome.reward, **numbers}.items():
            if not np.isfinite(values).all():
                raise InputError(
                    f"{env!r}: the {what} was {values[~np.isfinite(values)][0]}; it must be finite."
                )
    compared = ([(obs, x.next_obs, x.reward) for obs, _, x in y] for y in (first, play()))
    if not all(map(np.array_equal, *map(jax.tree.leaves, compared))):
        raise InputError(
            f"{env!r} gave two different episodes for one seed. Draw random numbers from "
            "self.np_random, and let reset forget the episodes before."
        )


def _check_mask(env: PythonEnv, mask: np.ndarray) -> None:
    heads = np.split(mask, np.cumsum(choice_sizes(env.action_space))[:-1], axis=-1)
    if not all(head.any(-1).all() for head in heads):
        raise InputError(
            f"{env!r}: the action mask allowed no action before the episode had ended. "
            "True means legal; keep one action legal, or terminate."
        )


def _check_obs(env: PythonEnv, obs: Any, when: str) -> None:
    spaces = named_leaves(env.observation_space)
    for (path, space), x in zip(spaces.items(), jax.tree.leaves(obs), strict=True):
        inside = np.reshape(space.within(x) & np.isfinite(x), (len(x), -1)).all(-1)
        if not inside.all():
            raise InputError(
                f"{env!r}: {when} a step, the observation {path and f'{path!r} '}was "
                f"{x[~inside][0]}, outside {space}. Widen the space, or clip the observation."
            )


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
