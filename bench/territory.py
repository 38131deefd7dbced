"""The territory game: the simulator's speed, the bots' matches, and the presets' strength."""

import itertools
import statistics
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import tyro
from matplotlib.figure import Figure
from speed import header, row

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.core import draws
from openclaw_jax.io.folders import UNFINISHED
from openclaw_jax.territory.game.bots import BOTS
from openclaw_jax.territory.game.rules import Board, play_tick
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.play.player import SHIPPED, mode_of

MODES = tuple(f"Territory-{mode}-v0" for mode in ("OpenDuel", "MazeDuel", "Open", "Maze"))
GAMES, TICKS = 256, 200
OUT = Path("runs/territory")
# Each is a mode, with the variant of its preset after a slash.
RECIPES = (
    "OpenDuel/paths",
    "OpenDuel/symmetric",
    *(f"{mode}/{name}" for mode in ("MazeDuel", "Open", "Maze") for name in ("paths", "armies")),
    "Maze/cities",
)
DEFAULTS = "OpenDuel/paths", "MazeDuel/armies", "Open/armies", "Maze/cities"


def simulator() -> None:
    """Steps per second of 256 duels on ready maps, with two random bots and both observations."""

    @jax.vmap
    def tick(board: Board, key: jax.Array) -> tuple[Board, list[jax.Array]]:
        sights, keys = [Sight.of(board, seat) for seat in (0, 1)], draws.split(key, 2)
        actions = jnp.stack([BOTS["random"](keys[seat], sights[seat]) for seat in (0, 1)])
        return play_tick(board, actions), [sight.planes for sight in sights]

    # The number of ticks is an argument, so every tick's observations must be written out.
    @jax.jit
    def play(boards: Board, keys: jax.Array, ticks: int) -> tuple[Board, list[jax.Array]]:
        return jax.lax.fori_loop(1, ticks, lambda i, x: tick(x[0], keys[i]), tick(boards, keys[0]))

    header("Board", "Steps/s (range)")
    for size in (10, 20):
        env = oc.make_env(MODES[0], size=size)
        keys = jax.random.split(jax.random.key(0), (TICKS, GAMES))
        boards, rates = jax.jit(jax.vmap(env.new_board))(keys[0]), []
        for _ in range(10):
            began = time.perf_counter()
            jax.block_until_ready(play(boards, keys, TICKS))
            rates.append(GAMES * TICKS / (time.perf_counter() - began))
        rates = rates[1:]
        row(
            f"{size}×{size}",
            f"{statistics.median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})",
        )


def cell(a: object, b: object, mode: str | oc.Env, games: int) -> str:
    """A table cell: the wins, losses and draws of `a` in per cent."""
    result = territory.match(a, b, mode, games)
    return "/".join(f"{100 * n / games:.0f}" for n in (result.wins, result.losses, result.draws))


def bots() -> None:
    """Wins, losses and draws in per cent: 2,000 games per duel, 256 per game of three."""
    header("", *MODES)
    for a, b in (("random",) * 2, ("expander", "random"), ("hunter", "expander"), ("hunter",) * 2):
        row(f"{a}–{b}", *(cell(a, b, mode, 2000 if "Duel" in mode else 256) for mode in MODES))


def trained(recipe: str, seed: int, out: Path) -> oc.Run:
    """Train a recipe. If `out` already holds that run, open it, or finish it first."""
    agent, steps = oc.preset("ppo", name_of(recipe, with_variant=True))
    env = oc.preset_env("ppo", name_of(recipe, with_variant=True))
    folder = folder_of(recipe, out) / f"seed-{seed}"
    if folder.exists() and not (folder / UNFINISHED).exists():
        return oc.load(folder)
    return oc.train(agent, env, steps, seed=seed, out=folder)


def name_of(recipe: str, *, with_variant: bool = False) -> str:
    """The environment of "Maze/armies" is "Territory-Maze-v0", and its preset adds "/armies"."""
    mode, slash, variant = recipe.partition("/")
    return f"Territory-{mode}-v0" + (slash + variant if with_variant else "")


def folder_of(recipe: str, out: Path) -> Path:
    return out / recipe.replace("/", "-")


def runs_of(recipe: str, out: Path) -> list[Path]:
    return sorted(folder_of(recipe, out).glob("seed-*"))


def strength(
    recipes: tyro.conf.Positional[tuple[str, ...]] = RECIPES,
    seeds: tuple[int, ...] = (0,),
    out: Path = OUT,
) -> None:
    """Train each recipe, and play it against the bots."""
    header("Recipe", "Seed", "Training s", *BOTS)
    for recipe, seed in itertools.product(recipes, seeds):
        run, games = trained(recipe, seed, out), 1000 if "Duel" in recipe else 256
        results = [cell(run, bot, name_of(recipe), games) for bot in BOTS]
        row(recipe, seed, f"{run.seconds:.0f}", *results)


def transfer(out: Path = OUT) -> None:
    """Play the MazeDuel/armies runs that `strength` saved in larger mazes."""
    header("Run", "13×13, against the expander", "Maze, against two hunters")
    larger, maze = oc.make_env(name_of("MazeDuel"), size=13), name_of("Maze")
    for folder in runs_of("MazeDuel/armies", out):
        run = oc.load(folder)
        row(folder.name, cell(run, "expander", larger, 200), cell(run, "hunter", maze, 256))


def ship(out: Path = OUT) -> None:
    """Write the library's own player: seed 0 of each mode's default preset, in 16 bits."""
    SHIPPED.mkdir(exist_ok=True)
    for recipe in DEFAULTS:
        run = trained(recipe, 0, out)
        (path := SHIPPED / f"{mode_of(run.env)}.safetensors").unlink(missing_ok=True)
        oc.load_policy(run).quantize(16).predictor.save(path)
    header("Mode", "Wins, losses and draws against the hunter")
    for mode in MODES:
        row(mode, cell("trained", "hunter", mode, 1000 if "Duel" in mode else 256))


def curves(out: Path = OUT) -> None:
    """Draw the share of training games won, for the default presets' runs in `out`."""
    figure = Figure(figsize=(12, 3), layout="constrained")
    for recipe, ax in zip(DEFAULTS, figure.subplots(1, len(DEFAULTS)), strict=True):
        oc.plot([oc.load(x) for x in runs_of(recipe, out)], ax=ax)
        ax.set(title=recipe, ylim=(0, 1.02))
        ax.legend().remove()  # it would be wider than the panel
    figure.savefig(out / "curves.png", dpi=100)


def ratings(out: Path = OUT) -> None:
    """In each duel, a round robin of the bots and the first seed of each recipe trained there."""
    for mode in MODES[:2]:
        runs = {x: runs_of(x, out) for x in RECIPES if name_of(x) == mode}
        players = {recipe: folders[0] for recipe, folders in runs.items() if folders}
        print(mode, territory.round_robin(players | {bot: bot for bot in BOTS}, mode), sep="\n")


if __name__ == "__main__":
    commands = simulator, bots, strength, transfer, ship, curves, ratings
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in commands})
