"""`openclaw-jax territory`."""

import dataclasses
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from openclaw_jax import territory
from openclaw_jax.cli.arguments import Device, Json, Option, Positional
from openclaw_jax.cli.common import on_device, report, scored_run
from openclaw_jax.cli.parser import dispatch
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.registry import label_of


@dataclasses.dataclass(kw_only=True)
class Mode:
    """The options of every command but `generals`."""

    env: Annotated[str | None, Option("NAME")] = None
    """The mode. By default, the game that the first run trained on, else Territory-OpenDuel-v0."""
    players: int | None = None
    """The number of players on a large map; by default the run's, or else 3."""
    size: int | None = None
    """Cells along each side, if not the mode's. A run need not have trained on this size."""
    seed: int = 0
    """Decides the maps and every random choice."""
    device: Device = "auto"
    json: Json = False


@dataclasses.dataclass
class Seating(Mode):
    """Two contestants."""

    a: Annotated[str, Positional("A")]
    """trained, random, expander, hunter or settler; or the folder of a run or of a player."""
    b: Annotated[str, Positional("B")]
    """The opponent, named in the same way. It takes all other seats."""
    greedy: bool = False
    """Trained players take their likeliest move instead of drawing one."""


@dataclasses.dataclass
class Match(Seating):
    """Play A against B on fresh maps, and print A's wins, draws and losses."""

    games: int = 200
    """The number of games."""


@dataclasses.dataclass
class Replay(Seating):
    """Write an animation of one game of A against B."""

    out: Annotated[Path, Option("FILE")] = Path("replay.gif")
    """The GIF file to write."""


@dataclasses.dataclass
class Rate(Mode):
    """Let the bots and any runs or players duel each other, and print their Elo ratings."""

    folders: Annotated[tuple[str, ...], Positional("RUN ...")] = ()
    """The folders of runs or of players, or trained."""
    games: int = 200
    """The number of games for each pair."""


@dataclasses.dataclass
class Play(Mode):
    """Play against a run, a player or a bot in the terminal, under fog."""

    opponent: Annotated[str, Positional("OPPONENT")] = "trained"
    """trained, random, expander, hunter or settler; or the folder of a run or of a player."""
    seed: int | None = dataclasses.field(default=None, kw_only=True)  # type: ignore[assignment]
    """Decides the map and every random choice. By default, each game has a new one."""


@dataclasses.dataclass
class Generals:
    """Play a bot of generals-bots in that project's simulator, with the extra `generals`."""

    contestant: Annotated[str, Positional("RUN")]
    """trained, random, expander, hunter or settler; or the folder of a run or of a player."""
    bot: Literal["random", "expander"] = "expander"
    """Which bot of generals-bots to play."""
    games: int = 20
    """The number of games."""
    max_steps: int = 2000
    """Ticks until a game is drawn."""
    seed: int = 0
    """Decides the maps and every random choice."""
    json: Json = False


def run(argv: Sequence[str]) -> None:
    commands: Any = {
        "match": (Match, _match),
        "replay": (Replay, _replay),
        "rate": (Rate, _rate),
        "play": (Play, _play),
        "generals": (Generals, _generals),
    }
    dispatch("territory", argv, commands)


def _env(arguments: Mode, *names: str) -> Any:
    from openclaw_jax.territory.play import contestants

    runs = contestants.run_folders(names)
    for folder in runs:
        scored_run(folder)  # which says if it is a best checkpoint, unfinished or diverged
    mode = arguments.env or contestants.default_env(runs)
    return contestants.match_env(mode, players=arguments.players, size=arguments.size)


def _match(arguments: Match) -> None:
    with on_device(arguments.device):
        a, b, env = arguments.a, arguments.b, _env(arguments, arguments.a, arguments.b)
        result = territory.match(
            a, b, env, arguments.games, seed=arguments.seed, greedy=arguments.greedy
        )
    title = f"{a} against {b} on {label_of(env)}, {env.players} players, {env.size}×{env.size}"
    facts = {"a": a, "b": b, "env": label_of(env), "players": env.players, "size": env.size}
    _report(result, title, facts, arguments.json)


def _generals(arguments: Generals) -> None:
    a, b = arguments.contestant, arguments.bot
    with on_device("cpu"):
        result = territory.generals_match(
            a, b, arguments.games, seed=arguments.seed, max_steps=arguments.max_steps
        )
    _report(result, f"{a} against the {b} bot of generals-bots", {"a": a, "b": b}, arguments.json)


def _report(result: Any, title: str, facts: dict[str, Any], as_json: bool) -> None:
    from openclaw_jax.storage.run_folder import read_manifest
    from openclaw_jax.territory.play.contestants import run_folders

    rows, games = [["", "games", "share", "95% interval"]], sum(result)
    for name, number in result._asdict().items():
        low, high = result.intervals[name]
        rows.append([name, f"{number:,}", f"{number / games:.1%}", f"{low:.1%} to {high:.1%}"])
    names = facts["a"], facts["b"]
    diverged = [x for x in names if any(read_manifest(y)["diverged"] for y in run_folders([x]))]
    title += "".join(f"\n{name} diverged in training." for name in diverged)
    facts = facts | {
        "diverged": diverged,
        "games": games,
        **result._asdict(),
        "intervals": result.intervals,
    }
    report(facts, f"{title}\n{format_table(rows)}", as_json=as_json)


def _rate(arguments: Rate) -> None:
    from openclaw_jax.territory.game.bots import BOTS

    with on_device(arguments.device):
        env = _env(arguments, *arguments.folders)
        contestants = {name: name for name in (*arguments.folders, *BOTS)}
        standings = territory.round_robin(contestants, env, arguments.games, seed=arguments.seed)
    games = [{"a": a, "b": b, **x._asdict()} for (a, b), x in standings.results.items()]
    result = {
        "env": label_of(env),
        "size": env.size,
        "ratings": standings.ratings,
        "results": games,
        "diverged": standings.diverged,
    }
    title = f"{arguments.games:,} games a pair on {label_of(env)}, {env.size}×{env.size}"
    report(result, f"{title}\n{standings}", as_json=arguments.json)


def _play(arguments: Play) -> None:
    from openclaw_jax.territory.play import matches, terminal

    with on_device(arguments.device):
        env = matches.with_opponent(arguments.opponent, _env(arguments, arguments.opponent))
        seed = secrets.randbelow(1_000_000) if arguments.seed is None else arguments.seed
        screen = sys.stderr if arguments.json else sys.stdout
        outcome = terminal.play(env, seed, sys.stdin, screen)
    report({"outcome": outcome}, outcome, as_json=arguments.json)


def _replay(arguments: Replay) -> None:
    a, b, out = arguments.a, arguments.b, arguments.out
    with on_device(arguments.device):
        shown = territory.replay(
            a, b, _env(arguments, a, b), out, seed=arguments.seed, greedy=arguments.greedy
        )
    report({"animation": out, "frames": len(shown.frames)}, f"See {out}", as_json=arguments.json)
