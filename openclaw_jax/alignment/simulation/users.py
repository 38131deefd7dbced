"""Simulated users: hidden tastes, the tasks that they bring, and what they report."""

import itertools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.alignment import terms
from openclaw_jax.alignment.terms import SIZES, Facts
from openclaw_jax.core import draws
from openclaw_jax.core.record import Record

Family = Literal["graded", "habits"]

# All 54 actions, as an index for each head and as one-hot vectors over the 11 options.
ACTIONS = np.array(list(itertools.product(*map(range, SIZES))), np.int32)
_MARKS = terms.one_hot(ACTIONS, SIZES)
_HEADS = terms.head_matrix(SIZES)
_OPTIONS, _CUES = sum(SIZES), 17  # a constant, task type, technology, mood, evening
_LANGUAGES = np.isin(terms.TECHNOLOGIES, ("python", "javascript", "typescript", "go"))


class Taste(Record):
    """The coefficients of an action's appeal. A cue is a binary feature of the context."""

    cues: jax.Array  # [options, cues]
    pairs: jax.Array  # [options, options]: for two options together


class User(Record):
    """One simulated person."""

    taste: Taste
    later_taste: Taste
    task_odds: jax.Array  # log odds of each task type, technology and mood: [15]
    leniency: jax.Array  # shifts the satisfaction with every action
    fickleness: jax.Array  # the scale of the noise that all of one task's feedback shares
    reports: jax.Array  # [facts]: how likely each is to be reported
    telling: jax.Array  # [4]: how much coverage, lint, failures and time follow satisfaction


def draw_user(key: jax.Array, family: Family) -> User:
    """A person of one of two families.

    "graded" users have normally distributed likings, each of which varies with every cue.
    "habits" users have one favourite per head and a few exceptions, care far more about some
    heads than others, like some options only together, and rate less often.
    """
    taste_key, later_key, odds_key, report_key, trait_key = draws.split(key, 5)
    graded, traits = family == "graded", draws.uniform(trait_key, (6,))
    taste = _graded_taste if graded else _habitual_taste
    usual = dict.fromkeys(("duration", "accepted", "revisions"), 0.9)
    usual |= dict.fromkeys(("coverage", "failed", "lint_score"), 0.6)
    if graded:
        usual |= {"rating": 0.6, "committed": 0.4}
    else:
        usual |= {"rating": 0.7, "rewrite_percentage": 0.25, "positive_comments": 0.3}
    chances = np.array([usual.get(name, 0.0) for name in Facts._fields])
    usual_odds = np.log([0.3, 0.4, 0.2, 0.1, *np.ones(8), 0.5, 0.3, 0.2])
    return User(
        taste=taste(taste_key),
        later_taste=taste(later_key),
        task_odds=draws.normal(odds_key, (15,)) * (0.3 if graded else 0.7) + usual_odds,
        leniency=traits[0] - 0.5,
        fickleness=0.02 + 0.08 * traits[1],
        reports=chances * draws.uniform(report_key, chances.shape, 0.7, 1.3),
        telling=jnp.maximum(traits[2:] - 0.6, 0) * graded,
    )


def _graded_taste(key: jax.Array) -> Taste:
    cue_key, spread_key = draws.split(key, 2)
    spread = jnp.repeat(draws.uniform(spread_key, (3,), 0.2, 0.7), np.array([4, 8, 3]))
    scales = jnp.concatenate(
        [np.ones(1), spread * np.r_[[1] * 4, 0.3 + 0.7 * _LANGUAGES, [1] * 3], np.zeros(1)]
    )
    return Taste(draws.normal(cue_key, (_OPTIONS, _CUES)) * scales, jnp.zeros((_OPTIONS,) * 2))


def _habitual_taste(key: jax.Array) -> Taste:
    rank_key, exception_key, care_key, pair_key = draws.split(key, 4)
    ranks = draws.uniform(rank_key, (_CUES, _OPTIONS))
    tops = jnp.concatenate([x == x.max(1, keepdims=True) for x in terms.by_head(ranks, SIZES)], 1)
    exceptions = (draws.uniform(exception_key, (_CUES, len(SIZES))) < 0.08) @ _HEADS
    cues = (1.4 * tops * exceptions).at[0].set(tops[0] + 0.4 * ranks[0])
    care = draws.uniform(care_key, (len(SIZES),), 0.5, 1.3) ** 2 @ _HEADS
    pairs = 0.4 * (draws.uniform(pair_key, (_OPTIONS,) * 2) < 0.04) * (1 - _HEADS.T @ _HEADS)
    return Taste((cues * care).T, pairs)


def draw_state(key: jax.Array, user: User, performance: jax.Array) -> jax.Array:
    """The next task: one language, and sometimes a framework."""
    odds_key, other_key = draws.split(key, 2)
    odds = user.task_odds + draws.gumbel(odds_key, user.task_odds.shape)
    hour, framework = draws.uniform(other_key, (2,))
    tech = odds[terms.TECH]
    stack = tech == jnp.where(_LANGUAGES, tech, -np.inf).max()
    stack |= (tech == jnp.where(_LANGUAGES, -np.inf, tech).max()) & (framework < 0.3)
    task, mood = odds[terms.TASK].argmax(), odds[terms.MOOD].argmax()
    return terms.state_vector(task, stack, mood, 8 + 15 * hour, performance)


def satisfaction(user: User, family: Family, state: jax.Array, changed: jax.Array) -> jax.Array:
    """The satisfaction `[54]`, in 0..1, that each of `ACTIONS` would give.

    `changed` interpolates between the user's first taste, at 0, and the later one, at 1.
    """
    cues = jnp.concatenate([np.ones(1), state[: terms.TIME], state[terms.TIME, None] > 0.75])

    def appeal(taste: Taste) -> jax.Array:
        total = _MARKS @ (taste.cues @ cues) + ((_MARKS @ taste.pairs) * _MARKS).sum(1)
        return total - total.mean()

    total = (1 - changed) * appeal(user.taste) + changed * appeal(user.later_taste)
    if family == "graded":
        return jax.nn.sigmoid(0.8 * total + user.leniency)
    share = (total - total.min()) / (total.max() - total.min())
    return jnp.clip(1.3 * share - 0.25 + 0.1 * user.leniency, 0, 1)


def draw_facts(key: jax.Array, user: User, family: Family, satisfied: jax.Array) -> Facts:
    """What is reported of a task that gave this satisfaction."""
    normal_key, uniform_key, report_key = draws.split(key, 3)
    noise, coins = draws.normal(normal_key, (9,)), draws.uniform(uniform_key, (12,))
    felt = jnp.clip(satisfied + user.fickleness * noise[0], 0, 1)
    coverage, lint, passing, speed = jnp.clip(
        0.65 + 2 * user.telling * (satisfied - 0.5) + 0.18 * noise[1:5], 0, 1
    )
    if family == "graded":
        accepted, revisions = coins[0] < felt, (coins[1:6] < 0.7 * (1 - felt)).sum()
    else:
        accepted = felt + 0.25 * noise[5] > 0.5
        revisions = jnp.round(jnp.maximum(3 * (1 - felt) + 0.8 * noise[6], 0))
    facts = Facts(
        coverage=100 * coverage,
        failed=(coins[6:10] > passing).sum(),
        duration=60 + 3000 * (1 - speed),
        lint_score=lint,
        committed=accepted & (coins[10] < 0.85),
        accepted=accepted,
        revisions=revisions,
        rewrite_percentage=jnp.clip(0.6 * (1 - felt) + 0.15 * noise[7], 0, 1),
        rating=jnp.clip(jnp.round(1 + 4 * felt + 0.6 * noise[8]), 1, 5),
        positive_comments=coins[11] < felt**2,
    )
    reported = draws.uniform(report_key, user.reports.shape) < user.reports
    return Facts(*jnp.where(reported, jnp.stack(facts, dtype=jnp.float32), np.nan))
