"""Games between any two bots, runs or players."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, checked_seed, unknown, whole_number
from openclaw_jax.core.node import Node
from openclaw_jax.core.policy import Policy, memory_for
from openclaw_jax.core.pytree import Action, Key, Memory, Obs
from openclaw_jax.core.registry import make_env
from openclaw_jax.io.files import PathLike
from openclaw_jax.reporting.animation import Animation
from openclaw_jax.reporting.statistics import share_interval
from openclaw_jax.territory.game.bots import BOTS
from openclaw_jax.territory.game.env import Territory
from openclaw_jax.territory.play import pictures
from openclaw_jax.territory.play.player import Player, mode_of
from openclaw_jax.training.evaluation import check_policy, evaluate
from openclaw_jax.training.run import Run

Contestant = str | PathLike | Run | Player | Policy
MAX_GAMES = 1_000_000


class Result(NamedTuple):
    """How many games the first contestant won, drew and lost."""

    wins: int
    draws: int
    losses: int

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each one's share of the games."""
        return {name: share_interval(n, sum(self)) for name, n in self._asdict().items()}


class _Greedy(Policy):
    """A policy that takes its likeliest action even when it is asked to draw one."""

    policy: Policy

    def initial_memory(self) -> Memory:
        return self.policy.initial_memory()

    def step_batch(
        self, memory: Memory, obs: Obs, action_mask: jax.Array | None, key: Key | None
    ) -> tuple[Action, Memory]:
        return self.policy.step_batch(memory, obs, action_mask, None)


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
        a: A bot's name, such as "hunter"; a run, a `Player` or the folder of one; or a policy.
        b: The same.
        env: A territory environment or its name. A large one has 3 players unless it sets them.
        games: How many, up to a million.
        seed: Decides the maps and every draw.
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
    boards, over = jax.device_get(_record(*_seat(a, b, env, greedy), key))
    ticks = np.arange(np.argmax(over) + 1 if over.any() else len(over))
    animation = pictures.animate(jax.tree.map(lambda x: x[ticks], boards), _name(a), _name(b))
    if path is not None:
        animation.save(path)
    return animation


def _seat(a: Contestant, b: Contestant, env: Any, greedy: bool) -> tuple[Policy, Territory]:
    """The policy for seat 0, and an environment that plays the others on maps of their own."""
    env = against(b, env, greedy)
    return _policy_of(a, env, greedy), env


def against(opponent: Contestant, env: Any, greedy: bool = False) -> Territory:
    """An environment in which a contestant has all seats but the first."""
    env = make_env(env) if isinstance(env, str) else env
    mode_of(env)
    env = env.replace(players=env.players or env.player_range[0])
    if _is_bot(opponent):
        return env.replace(opponents=(str(opponent).lower(),))
    return Node.replace(env.replace(opponents=("self",)), rival=_policy_of(opponent, env, greedy))


def opened(contestant: Contestant) -> str | Player | Policy:
    """A bot's name, a player or a policy."""
    if _is_bot(contestant):
        return str(contestant).lower()
    if isinstance(contestant, str | os.PathLike):
        if not os.path.exists(contestant):
            raise unknown("bot or folder", os.fspath(contestant), BOTS)
        return Player.load(contestant)
    if isinstance(contestant, Run):
        return Player([contestant])
    if not isinstance(contestant, Player | Policy):
        raise InputError(f"{contestant!r} cannot play. Try 'hunter', a run or a Player.")
    return contestant


def _policy_of(contestant: Contestant, env: Territory, greedy: bool) -> Policy:
    contestant = opened(contestant)
    if isinstance(contestant, str):
        return env.bot(contestant)
    policy = contestant.policy(mode_of(env)) if isinstance(contestant, Player) else contestant
    check_policy(policy, env)
    return _Greedy(policy.spec, policy) if greedy else policy


def _is_bot(contestant: Contestant) -> bool:
    return isinstance(contestant, str) and contestant.lower() in BOTS


def _name(contestant: Contestant) -> str:
    if isinstance(contestant, str | os.PathLike):
        return os.path.basename(os.path.abspath(contestant))
    return getattr(contestant, "name", type(contestant).__name__.lower())


@jax.jit
def _record(policy: Policy, env: Territory, key: jax.Array) -> tuple[Any, jax.Array]:
    """The board at each tick up to the limit, and whether the game is over by then."""

    def tick(carry: Any, key: jax.Array) -> tuple[Any, Any]:
        (state, obs, over, memory), (act_key, step_key) = carry, draws.split(key, 2)
        action, memory = policy.step_batch(memory, obs[None], env.action_mask(state)[None], act_key)
        after, obs, _, ended = env.step(step_key, state, action[0])
        return (after, obs, ended, memory), (state.board, over)

    keys = draws.split(key, env.max_steps + 2)
    return jax.lax.scan(tick, (*env.reset(keys[0]), False, memory_for(policy, 1)), keys[1:])[1]
