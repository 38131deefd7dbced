"""The territory game: the simulator's speed, the bots' matches, and the presets' strength."""

import functools
import statistics
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import tyro
from speed import header, row

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.core import draws
from openclaw_jax.territory.bots import BOTS
from openclaw_jax.territory.rules import Board, play_tick
from openclaw_jax.territory.sight import Sight

MODES = tuple(f"Territory-{mode}-v0" for mode in ("OpenDuel", "MazeDuel", "Open", "Maze"))
GAMES, TICKS = 256, 200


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
        env, keys = (
            oc.make_env(MODES[0], size=size),
            jax.random.split(jax.random.key(0), (TICKS, GAMES)),
        )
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


def cell(a: object, b: object, mode: str, games: int) -> str:
    result = territory.match(a, b, mode, games)
    return "/".join(f"{100 * n / games:.0f}" for n in (result.wins, result.losses, result.draws))


def bots() -> None:
    """Wins, losses and draws in per cent: 2,000 games per duel, 256 per game of three."""
    header("", *MODES)
    for a, b in (("random",) * 2, ("expander", "random"), ("hunter", "expander"), ("hunter",) * 2):
        row(f"{a}–{b}", *(cell(a, b, mode, 2000 if "Duel" in mode else 256) for mode in MODES))


def strength(
    modes: tyro.conf.Positional[tuple[str, ...]] = MODES, out: Path = Path("runs/territory")
) -> None:
    """Train each preset from seed 0, unless `out` has that run, and play it before and after."""
    header("Mode", "Player", "Training s", *BOTS, "itself before PPO")
    for mode in modes:
        (agent, steps), env, began = oc.preset("ppo", mode), oc.make_env(mode), time.perf_counter()
        run = (
            oc.load(out / mode)
            if (out / mode).exists()
            else oc.train(agent, env, steps, out=out / mode)
        )
        seconds = max(time.perf_counter() - began, run.seconds)
        first = jax.jit(functools.partial(oc.init, steps=steps))(agent, env, jax.random.key(0))
        untrained, games = agent.policy(first.agent), 1000 if "Duel" in mode else 128
        row(mode, "before PPO", "", *(cell(untrained, bot, mode, games) for bot in BOTS), "")
        rivals = *BOTS, untrained
        row(mode, "trained", f"{seconds:.0f}", *(cell(run, b, mode, games) for b in rivals))
    oc.plot([out / mode for mode in MODES if (out / mode).exists()], out / "curves.png")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({f.__name__: f for f in (simulator, bots, strength)})
