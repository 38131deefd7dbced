"""Turning what a user names (a bot, a folder, a run or a player) into a policy and a mode."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.registry import ENVS, make_env
from openclaw_jax.io.files import PathLike
from openclaw_jax.storage import run_folder
from openclaw_jax.territory.game.bots import BOTS
from openclaw_jax.territory.game.env import Territory
from openclaw_jax.territory.play.player import Player, mode_of, run_folders_of
from openclaw_jax.training.fitting import check_policy
from openclaw_jax.training.run import Run

Contestant = str | PathLike | Run | Player | Policy
TRAINED = "trained"  # the name of the player that comes with the library
_RULES = "size", "max_steps", "players"  # the other settings only shape training


class _Greedy(Policy):
    """A policy that takes its likeliest action even when it is asked to draw one."""

    policy: Policy

    def initial_memory(self) -> Any:
        return self.policy.initial_memory()

    def step_batch(
        self, memory: Any, obs: Any, action_mask: jax.Array | None, key: jax.Array | None
    ) -> tuple[Any, Any]:
        return self.policy.step_batch(memory, obs, action_mask, None)


def is_bot(contestant: Contestant) -> bool:
    """Whether it is the name of a bot, in upper or lower case."""
    return isinstance(contestant, str) and contestant.lower() in BOTS


def _is_trained(contestant: Contestant) -> bool:
    return isinstance(contestant, str) and contestant.lower() == TRAINED


def name_of(contestant: Contestant) -> str:
    """What pictures call a contestant."""
    if isinstance(contestant, str | os.PathLike):
        return os.path.basename(os.path.abspath(contestant))
    return getattr(contestant, "name", type(contestant).__name__.lower())


def has_diverged(contestant: Contestant) -> bool:
    """Whether a loaded contestant plays with a run that reached NaN."""
    return isinstance(contestant, Player) and any(x.diverged for x in contestant.runs.values())


def load_contestant(contestant: Contestant) -> str | Player | Policy:
    """A bot's name, a player or a policy. A folder or a run becomes a player."""
    if is_bot(contestant):
        return str(contestant).lower()
    if _is_trained(contestant):
        return Player.trained()
    if isinstance(contestant, str | os.PathLike):
        if not os.path.exists(contestant):
            raise unknown("bot or folder", os.fspath(contestant), [*BOTS, TRAINED])
        return Player.load(contestant)
    if isinstance(contestant, Run):
        return Player([contestant])
    if not isinstance(contestant, Player | Policy):
        raise InputError(f"{contestant!r} cannot play. Try 'hunter', a run or a Player.")
    return contestant


def policy_of(contestant: Contestant, env: Territory, greedy: bool) -> Policy:
    """The policy with which a contestant plays in `env`."""
    contestant = load_contestant(contestant)
    if isinstance(contestant, str):
        return env.bot(contestant)
    policy = contestant.policy(mode_of(env)) if isinstance(contestant, Player) else contestant
    check_policy(policy, env)
    return _Greedy(policy.spec, policy) if greedy else policy


def run_folders(names: Iterable[str]) -> list[Path]:
    """The folders of the runs with which the named contestants play."""
    named = [Path(name) for name in names if not (is_bot(name) or _is_trained(name))]
    return [place for x in named for place in run_folders_of(x) if run_folder.has_run(place)]


def default_env(folders: Iterable[Path]) -> Territory:
    """The game that the first of these runs trained on, or else the open duel."""
    for stored in (run_folder.read_manifest(folder)["env"] for folder in folders):
        # Only a registered name counts, since `make_env` would import any other.
        if (name := stored["name"] or "").startswith("Territory-") and name in ENVS:
            return make_env(name, **{k: stored["settings"][k] for k in _RULES})
    return make_env("Territory-OpenDuel-v0")


def territory_env(env: Any) -> Territory:
    """The environment, or the one with this name. Any other game is refused."""
    env = make_env(env) if isinstance(env, str) else env
    mode_of(env)
    return env


def match_env(
    env: Territory | str, *, players: int | None = None, size: int | None = None
) -> Territory:
    """The environment with a fixed number of players: by default its own, or else its fewest."""
    game = territory_env(env)
    if players is None:
        players = game.players or game.player_range[0]
    return game.replace(players=players, size=game.size if size is None else size)
