"""A round robin of duels, and Elo ratings from it."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np
from scipy import optimize, special

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import format_table
from openclaw_jax.territory.game.env import Territory
from openclaw_jax.territory.play.contestants import (
    Contestant,
    has_diverged,
    load_contestant,
    territory_env,
)
from openclaw_jax.territory.play.matches import Result, match

_ELO_PER_LOG_ODDS = 400 / math.log(10)


@dataclasses.dataclass(frozen=True, repr=False)
class Standings:
    """What `round_robin` found. `print` gives its table."""

    ratings: dict[str, float]  # Elo, with a mean of 0; the best first
    results: dict[tuple[str, str], Result]  # of the first against the second, in both orders
    diverged: tuple[str, ...] = ()  # those who play with a run that reached NaN

    def __repr__(self) -> str:
        def wins(a: str, b: str) -> str:
            return "" if a == b else f"{self.results[a, b].wins / sum(self.results[a, b]):.0%}"

        rows = [
            [
                f"{a} (diverged)" if a in self.diverged else a,
                f"{elo:+.0f}",
                *(wins(a, b) for b in self.ratings),
            ]
            for a, elo in self.ratings.items()
        ]
        return format_table([["wins against", "Elo", *self.ratings], *rows])


def round_robin(
    contestants: Mapping[str, Contestant], env: Territory | str, games: int = 200, *, seed: int = 0
) -> Standings:
    """Let every pair play `games` duels, and rate all of them.

    Args:
        contestants: A name for each contestant, which may be anything that `match` takes.
        env: A mode for two players, or its name.
        games: The number of games for each pair.
        seed: Decides the maps and every random choice.
    """
    duel = territory_env(env)
    if duel.seats != 2:
        raise InputError("Ratings come from duels. Try Territory-OpenDuel-v0, with any size.")
    if not isinstance(contestants, Mapping) or len(contestants) < 2:
        raise InputError(
            "A round robin needs two or more, by name. Try {'mine': run, 'bot': 'hunter'}."
        )
    ready = {name: load_contestant(contestant) for name, contestant in contestants.items()}
    results, points = {}, np.zeros((len(ready), len(ready)))
    for (i, a), (j, b) in itertools.combinations(enumerate(ready), 2):
        wins, draws, losses = results[a, b] = match(ready[a], ready[b], duel, games, seed=seed)
        results[b, a] = Result(losses, draws, wins)
        points[i, j], points[j, i] = wins + draws / 2, losses + draws / 2
    ratings = sorted(zip(ready, elo(points).tolist(), strict=True), key=lambda pair: -pair[1])
    return Standings(dict(ratings), results, tuple(x for x in ready if has_diverged(ready[x])))


def elo(points: np.ndarray) -> np.ndarray:
    """Maximum-likelihood Elo ratings under the Bradley-Terry model, with a mean of 0.

    `points[i, j]` is what i scored against j: 1 for a win and 1/2 for a draw. Every pair is given
    one more drawn game, which keeps an unbeaten player's rating finite.

    >>> elo(np.array([[0, 9.5], [0.5, 0]])).round().tolist()  # odds of 10 to 1
    [200.0, -200.0]
    """
    points = points + (1 - np.eye(len(points))) / 2

    def cost(strengths: np.ndarray) -> float:
        return -(points * special.log_expit(strengths[:, None] - strengths)).sum() / points.sum()

    strengths = optimize.minimize(cost, np.zeros(len(points)), tol=1e-9).x
    return _ELO_PER_LOG_ODDS * (strengths - strengths.mean())
