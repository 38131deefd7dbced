"""Games between any two bots, runs or players."""

from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import checked_seed, whole_number
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting.animation import Animation
from openclaw_jax.reporting.statistics import share_interval
from openclaw_jax.territory.game.env import Territory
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
    key = jax.random.key(np.uint32(checked_seed(seed)))
    first, second = loaded = load_contestant(a), load_contestant(b)
    marks = ("diverged " if has_diverged(x) else "" for x in loaded)
    names = [mark + name_of(x) for mark, x in zip(marks, (a, b), strict=True)]
    boards, over = jax.device_get(_record(*_seat(first, second, env, greedy), key))
    ticks = np.arange(np.argmax(over) + 1 if over.any() else len(over))
    animation = pictures.animate(jax.tree.map(lambda x: x[ticks], boards), *names)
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


@jax.jit
def _record(policy: Policy, env: Territory, key: jax.Array) -> tuple[Any, jax.Array]:
    """The board at each tick up to the limit, and whether the game is over by then."""

    def tick(carry: Any, key: jax.Array) -> tuple[Any, Any]:
        (state, obs, over, memory), (act_key, step_key) = carry, draws.split(key, 2)
        action, memory = policy.step(memory, obs, env.action_mask(state), key=act_key)
        after, obs, _, ended = env.step(step_key, state, action)
        return (after, obs, ended, memory), (state.board, over)

    keys = draws.split(key, env.max_steps + 2)
    start = *env.reset(keys[0]), False, policy.initial_memory()
    return jax.lax.scan(tick, start, keys[1:])[1]
