"""Many simulated users, each with a learner of their own, in one compiled program."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.alignment import terms
from openclaw_jax.alignment.learners.adviser import make_learner
from openclaw_jax.alignment.learners.learner import Learner
from openclaw_jax.alignment.settings import LEARNERS, ProfileSettings, Rules
from openclaw_jax.alignment.simulation.env import Alignment
from openclaw_jax.alignment.simulation.users import Family
from openclaw_jax.alignment.terms import SIZES, Lesson
from openclaw_jax.core import draws
from openclaw_jax.core.errors import unknown, whole_number

_AT_ONCE = 8  # the models of this many users fit in a CPU's cache


class Trace(NamedTuple):
    """What happened to each user in each task: `[users, tasks, ...]`."""

    gained: np.ndarray  # satisfaction above that of a random action
    possible: np.ndarray  # the same for the best action
    confidence: np.ndarray  # [..., heads]: the learner's confidence in the option that it chose
    correct: np.ndarray  # [..., heads]: whether that option is part of the best action

    def score(self, first: int = 1, last: int | None = None) -> np.ndarray:
        """`[users]`: 0 is random and 1 the best, over tasks `first` to `last`, counted from 1."""
        span = slice(first - 1, last)
        return self.gained[:, span].sum(1) / self.possible[:, span].sum(1)

    def calibration_error(self) -> float:
        """The largest gap between confidence and accuracy, over ten bins, ignoring rare ones."""
        tenths = np.minimum(self.confidence * 10, 9).astype(int).ravel()
        counts = np.bincount(tenths)
        gaps = np.bincount(tenths, (self.confidence - self.correct).ravel()) / np.maximum(counts, 1)
        return float(np.abs(gaps[counts >= min(500, len(tenths) / 20)]).max())


def simulate(
    learner: str = "bayesian",
    *,
    users: int = 48,
    tasks: int = 200,
    family: Family = "habits",
    change_at: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Score a learner on simulated users of `Alignment-v1`, starting untrained for each.

    The score is the satisfaction gained over random actions, as a share of what the best actions
    would have gained.

    Args:
        learner: "bayesian" or "actor_critic".
        users: How many simulated users. Users times tasks can be up to 20 million.
        tasks: How many tasks each user brings.
        family: "graded" or "habits".
        change_at: The task at which each user's taste changes.
        seed: Decides the users and their tasks.

    Returns:
        `scores`, the mean over users and its standard error for each stretch of 50 tasks; and
        `calibration_error`, the largest gap between `confidence` and the share of right choices.
    """
    if learner not in LEARNERS:
        raise unknown("learner", learner, LEARNERS)
    tasks = whole_number("tasks", tasks, high=100_000, example=200)
    users = whole_number("users", users, high=20_000_000 // tasks, example=48)
    seed = whole_number("seed", seed, low=0)
    env = Alignment(
        family=family, users=users, user_seed=seed, max_steps=tasks, change_at=change_at
    )
    trace, scores = play(make_learner(learner, Rules(ProfileSettings())), env, seed), {}
    for first in range(1, tasks + 1, 50):
        last = min(first + 49, tasks)
        by_user = trace.score(first, last)
        error = by_user.std() / np.sqrt(users - 1) if users > 1 else np.nan
        scores[f"{first}-{last}"] = {"mean": float(by_user.mean()), "standard_error": float(error)}
    setup = {"learner": learner, "simulated_users": users, "tasks": tasks, "family": family}
    return setup | {"scores": scores, "calibration_error": trace.calibration_error()}


def play(learner: Learner, env: Alignment, seed: int = 0) -> Trace:
    """One episode for each of the environment's users. T4 is always confirmed, as by the engine."""
    size = min(env.users, _AT_ONCE if jax.default_backend() == "cpu" else 1024)
    batches = [
        _play(learner, env, np.arange(first, first + size, dtype=np.uint32), np.uint32(seed))
        for first in range(0, env.users, size)
    ]
    return Trace(*(np.concatenate(x)[: env.users] for x in zip(*batches, strict=True)))


def episode_keys(env: Alignment, user: Any, seed: Any) -> jax.Array:
    """`[tasks + 1]`: the key of a user's first task, then of each step."""
    words = jnp.stack([~jnp.asarray(user, np.uint32), jnp.asarray(seed, np.uint32)])
    return draws.split(draws.as_keys(words), env.max_steps + 1)


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.vmap, in_axes=(None, None, 0, None))
def _play(learner: Learner, env: Alignment, user: jax.Array, seed: jax.Array) -> Trace:
    def task(carry: Any, key: jax.Array) -> tuple[Any, Trace]:
        state, model = carry
        unconfirmed = np.arange(sum(SIZES)) == sum(SIZES) - 2
        allowed = ~(unconfirmed & (state.task[terms.DANGEROUS] > 0))
        permitted = learner.permitted(model, state.task, allowed)
        chances = learner.probabilities(model, state.task, permitted)
        action = terms.pick(chances, draws.uniform(draws.split(key, 3)[2], (len(SIZES),)), SIZES)
        chosen, heads = terms.one_hot(action, SIZES), terms.head_matrix(SIZES)
        after, _, reward, _ = env.step(key, state, action)
        probability, uncorrected = (heads @ (chosen * chances)).prod(), np.zeros(sum(SIZES))
        lesson = Lesson(state.task, chosen, env.last_facts(after), reward, probability, uncorrected)
        best = jnp.stack(jnp.unravel_index(env.satisfaction(state).argmax(), SIZES))
        trace: Any = (
            after.gained - state.gained,
            after.possible - state.possible,
            heads @ (chosen * learner.confidence(model, state.task)),
            action == best,
        )
        return (after, learner.learn(model, lesson)), Trace(*trace)

    keys = episode_keys(env, user, seed)
    start = env.reset_to_user(user, keys[0]), learner.init(draws.bits(keys[0], ()))
    return jax.lax.scan(task, start, keys[1:])[1]
