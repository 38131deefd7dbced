"""`openclaw-jax territory`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.cli.common import COUNT, dispatch, mention_best, on_device, report
from openclaw_jax.core.formatting import format_table
from openclaw_jax.core.registry import ENVS, label_of


@dataclasses.dataclass
class Seating:
    """What both commands take."""

    a: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="A")]
    """random, expander or hunter; or the folder of a run or of a player."""
    b: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="B")]
    """The same; it takes all other seats."""
    env: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The mode. By default, that of the first run named, else Territory-OpenDuel-v0."""
    players: int | None = None
    """How many play on a large map; 3 by default."""
    size: int | None = None
    """Cells along each side, if not the mode's."""
    seed: int = 0
    """Decides the maps and every draw."""
    greedy: bool = False
    """Trained players take their likeliest move instead of drawing one."""
    device: str = "auto"
    """cpu, gpu, tpu or gpu:1."""
    json: bool = False
    """Print one JSON object."""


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


def run(argv: Sequence[str]) -> None:
    dispatch("territory", argv, {"match": (Match, _match), "replay": (Replay, _replay)})


def _env(arguments: Seating) -> Any:
    from openclaw_jax.storage.run_folder import has_run, read_manifest
    from openclaw_jax.territory.bots import BOTS
    from openclaw_jax.territory.player import mode_of

    named = [Path(x) for x in (arguments.a, arguments.b) if x.lower() not in BOTS]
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
        a, b, games, env = arguments.a, arguments.b, arguments.games, _env(arguments)
        result = territory.match(a, b, env, games, seed=arguments.seed, greedy=arguments.greedy)
    rows = [["", "games", "share", "95% interval"]]
    for name, number in result._asdict().items():
        low, high = result.intervals[name]
        rows.append([name, f"{number:,}", f"{number / games:.1%}", f"{low:.1%} to {high:.1%}"])
    title = f"{a} against {b} on {label_of(env)}, {env.players} players"
    facts = {"a": a, "b": b, "env": label_of(env), "players": env.players, "games": games}
    facts["size"] = env.size
    report(
        facts | result._asdict() | {"intervals": result.intervals},
        f"{title}\n{format_table(rows)}",
        as_json=arguments.json,
    )


def _replay(arguments: Replay) -> None:
    a, b, out = arguments.a, arguments.b, arguments.out
    with on_device(arguments.device):
        shown = territory.replay(
            a, b, _env(arguments), out, seed=arguments.seed, greedy=arguments.greedy
        )
    report({"animation": out, "frames": len(shown.frames)}, f"See {out}", as_json=arguments.json)
