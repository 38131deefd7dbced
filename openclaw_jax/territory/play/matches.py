"""Games between any two bots, runs or players."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.core.errors import checked_seed, whole_number
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting.animation import Animation
from openclaw_jax.reporting.statistics import share_interval
from openclaw_jax.territory.game.env import Territory
from openclaw_jax.territory.game.rules import Board
from openclaw_jax.territory.play import pictures
from openclaw_jax.territory.play.contestants import (
    Contestant,
    has_diverged,
    is_bot,
    load_contestant,
    match_env,
    name_of,
    policy_of,
)
from openclaw_jax.training.evaluation import evaluate
from openclaw_jax.training.rollout import pieces

MAX_GAMES = 1_000_000


class Result(NamedTuple):
    """How many games the first contestant won, drew and lost."""

    wins: int
    draws: int
    losses: int

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Wilson's 95% intervals for the shares of wins, draws and losses."""
        return {name: share_interval(n, sum(self)) for name, n in self._asdict().items()}


def match(
    a: Contestant,
    b: Contestant,
    env: Territory | str,
    games: int = 200,
    *,
    seed: int = 0,
    greedy: bool = False,
) -> Result:
    """Play games on fresh maps, with `a` in one seat and `b` in all others.

    Args:
        a: A bot's name, such as "hunter", or "trained"; a run, a `Player` or the folder of one;
            or a policy.
        b: The opponent, given in the same way.
        env: A territory environment or its name. A large one has 3 players unless it sets them.
        games: The number of games, up to a million.
        seed: Decides the maps and every random choice.
        greedy: Whether trained contestants take their likeliest move, or draw one as in training.
    """
    games = whole_number("games", games, high=MAX_GAMES, example=200)
    played = evaluate(*_seat(a, b, env, greedy), games, seed=seed, greedy=False)
    wins, losses = int(played["win"].sum()), int(played["loss"].sum())
    return Result(wins, games - wins - losses, losses)


def replay(
    a: Contestant,
    b: Contestant,
    env: Territory | str,
    path: PathLike | None = None,
    *,
    seed: int = 0,
    greedy: bool = False,
) -> Animation:
    """One game as an animation, which a notebook shows. `path` names a GIF file to write.

    The other arguments are those of `match`.
    """
    Animation.check_path(path)
    seed = checked_seed(seed)
    first, second = loaded = load_contestant(a), load_contestant(b)
    marks = ("diverged " if has_diverged(x) else "" for x in loaded)
    names = [mark + name_of(x) for mark, x in zip(marks, (a, b), strict=True)]
    animation = pictures.animate(_first_game(*_seat(first, second, env, greedy), seed), *names)
    if path is not None:
        animation.save(path)
    return animation


def _seat(a: Contestant, b: Contestant, env: Any, greedy: bool) -> tuple[Policy, Territory]:
    """The policy for seat 0, and an environment in which `b` plays the other seats on new maps."""
    env = with_opponent(b, env, greedy)
    return policy_of(a, env, greedy), env


def with_opponent(opponent: Contestant, env: Any, greedy: bool = False) -> Territory:
    """An environment in which a contestant has all seats but the first."""
    env = match_env(env)
    if is_bot(opponent):
        return env.replace(opponents=(str(opponent).lower(),))
    return with_attributes(
        env.replace(opponents=("self",)), {"rival": policy_of(opponent, env, greedy)}
    )


def _first_game(policy: Policy, env: Territory, seed: int) -> Board:
    """The board at each tick `[ticks]` of the first game that `match` plays with this seed."""
    boards: list[Board] = []
    for piece in pieces(policy, env, np.array([0, seed], np.uint32), 1, False, True):
        played: Any = piece
        if not boards:
            boards.append(jax.tree.map(itemgetter(np.s_[:1, 0]), played.state.board))
        boards.append(jax.tree.map(itemgetter(played.active), played.next_state.board))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *boards)
