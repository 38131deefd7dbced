"""`openclaw-jax territory`."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.cli.common import COUNT, dispatch, mention_best, on_device, report
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.registry import ENVS, label_of


@dataclasses.dataclass(kw_only=True)
class Mode:
    """What the commands on our own maps take."""

    env: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The mode. By default, that of the first run named, else Territory-OpenDuel-v0."""
    players: int | None = None
    """How many play on a large map; 3 by default."""
    size: int | None = None
    """Cells along each side, if not the mode's. A run need not have trained on this size."""
    seed: int = 0
    """Decides the maps and every draw."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


@dataclasses.dataclass
class Seating(Mode):
    """Two contestants."""

    a: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="A")]
    """random, expander, hunter or settler; or the folder of a run or of a player."""
    b: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="B")]
    """The same; it takes all other seats."""
    greedy: bool = False
    """Trained players take their likeliest move instead of drawing one."""


@dataclasses.dataclass
class Match(Seating):
    """Play A against B on fresh maps, and print A's wins, draws and losses."""

    games: Annotated[int, COUNT] = 200
    """How many games."""


@dataclasses.dataclass
class Replay(Seating):
    """Write an animation of one game of A against B."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE")] = Path("replay.gif")
    """The GIF file to write."""


@dataclasses.dataclass
class Rate(Mode):
    """Let the bots and any runs or players duel each other, and print their Elo ratings."""

    folders: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="RUN ...")] = ()
    """The folders of runs or of players."""
    games: Annotated[int, COUNT] = 200
    """For each pair."""


@dataclasses.dataclass
class Play(Mode):
    """Play against a run, a player or a bot in the terminal, under fog."""

    opponent: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The folder of a run or of a player; or random, expander, hunter or settler."""


@dataclasses.dataclass
class Generals:
    """Play a bot of generals-bots in that project's simulator, with the extra `generals`."""

    contestant: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The folder of a run or of a player, or one of our bots."""
    bot: Literal["random", "expander"] = "expander"
    """Theirs."""
    games: Annotated[int, COUNT] = 20
    """How many games."""
    max_steps: Annotated[int, COUNT] = 2000
    """Ticks until a game is drawn."""
    seed: int = 0
    """Decides the maps and every draw."""
    json: bool = False
    """Print one JSON object."""


def run(argv: Sequence[str]) -> None:
    commands: Any = {
        "match": (Match, _match),
        "replay": (Replay, _replay),
        "rate": (Rate, _rate),
        "play": (Play, _play),
        "generals": (Generals, _generals),
    }
    dispatch("territory", argv, commands)


def _env(arguments: Mode, *contestants: str) -> Any:
    from openclaw_jax.storage.run_folder import has_run, read_manifest
    from openclaw_jax.territory.game.bots import BOTS
    from openclaw_jax.territory.play.player import mode_of

    named = [Path(x) for x in contestants if x.lower() not in BOTS]
    runs = [folder for folder in named if has_run(folder)]
    for folder in runs:
        mention_best(folder)
    trained = [read_manifest(folder)["env"]["name"] or "" for folder in runs]
    modes = [name for name in trained if name.startswith("Territory-") and name in ENVS]
    env = oc.make_env(arguments.env or next(iter(modes), "Territory-OpenDuel-v0"))
    mode_of(env)
    given = {"players": arguments.players, "size": arguments.size}
    return env.replace(
        **{"players": env.player_range[0]} | {k: v for k, v in given.items() if v is not None}
    )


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
    rows, games = [["", "games", "share", "95% interval"]], sum(result)
    for name, number in result._asdict().items():
        low, high = result.intervals[name]
        rows.append([name, f"{number:,}", f"{number / games:.1%}", f"{low:.1%} to {high:.1%}"])
    facts = facts | {"games": games, **result._asdict(), "intervals": result.intervals}
    report(facts, f"{title}\n{format_table(rows)}", as_json=as_json)


def _rate(arguments: Rate) -> None:
    from openclaw_jax.territory.game.bots import BOTS

    with on_device(arguments.device):
        env, contestants = (
            _env(arguments, *arguments.folders),
            {x: x for x in (*arguments.folders, *BOTS)},
        )
        standings = territory.round_robin(contestants, env, arguments.games, seed=arguments.seed)
    games = [{"a": a, "b": b, **x._asdict()} for (a, b), x in standings.results.items()]
    result = {
        "env": label_of(env),
        "size": env.size,
        "ratings": standings.ratings,
        "results": games,
    }
    title = f"{arguments.games:,} games a pair on {label_of(env)}, {env.size}×{env.size}"
    report(result, f"{title}\n{standings}", as_json=arguments.json)


def _play(arguments: Play) -> None:
    from openclaw_jax.territory.play import matches, terminal

    with on_device(arguments.device):
        env = matches.against(arguments.opponent, _env(arguments, arguments.opponent))
        screen = sys.stderr if arguments.json else sys.stdout
        outcome = terminal.play(env, arguments.seed, sys.stdin, screen)
    report({"outcome": outcome}, outcome, as_json=arguments.json)


def _replay(arguments: Replay) -> None:
    a, b, out = arguments.a, arguments.b, arguments.out
    with on_device(arguments.device):
        shown = territory.replay(
            a, b, _env(arguments, a, b), out, seed=arguments.seed, greedy=arguments.greedy
        )
    report({"animation": out, "frames": len(shown.frames)}, f"See {out}", as_json=arguments.json)
