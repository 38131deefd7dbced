"""A game in the terminal, in which a person plays seat 0 under fog of war."""

import functools
import re
import string
from collections.abc import Iterator
from typing import TextIO

import jax
import numpy as np
from rich.console import Console
from rich.text import Text

from openclaw_jax.core.errors import InputError, checked_seed
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.env import Game, Territory
from openclaw_jax.territory.game.rules import Board, pass_action
from openclaw_jax.territory.game.sight import Sight

HELP = """Your cells are blue. Enemy cells are red, and start with -.
12* is a crown with an army of 12, and 12+ a city. +45 is a free city that 45 defend.
. is an empty plain, # a mountain, ~ fog, and ? a mountain or city in the fog.
  c4 rrd   send the army on c4 right, right and down, one step a tick (u, d, l, r)
  c4 r/    send half of it
  rd       go on from where you stopped, at first from your crown
  5        wait 5 ticks, or until an enemy comes into sight; Enter waits one
  q        give up; h shows this again"""
_COLUMNS = [*string.ascii_lowercase, *(f"a{letter}" for letter in string.ascii_lowercase)]
_DIRECTIONS = "udlr"  # in the order of grid.DIRECTIONS
_ORDER = re.compile(r"(?:([a-z]{1,2})(\d{1,2}))?((?:[udlr]/?)+)")


class _Match:
    """A game in progress, and the cell from which the person's next move starts."""

    def __init__(self, env: Territory, seed: int) -> None:
        self.env, self.key = env, jax.random.key(np.uint32(checked_seed(seed)))
        self._look(_start(env, self.key))
        self.cursor = tuple(np.argwhere(self.cells["crowns"] & self.cells["own"])[0])

    def tick(self, action: int) -> None:
        self._look(_tick(self.env, jax.random.fold_in(self.key, self.time), self.state, action))

    def _look(self, state: Game) -> None:
        self.state, self.time = state, int(state.board.tick)
        metrics, self.outcome = _metrics(self.env, state), None
        if metrics["win"] or metrics["loss"]:
            self.outcome = f"You {'win' if metrics['win'] else 'lose'} at tick {self.time}."
        elif self.time >= self.env.max_steps:
            self.outcome = f"The game is drawn after {self.time} ticks."
        view = _view(state.board, is_over=self.outcome is not None)
        self.cells, self.army, self.mask = jax.device_get(view)

    def actions(self, order: str) -> Iterator[int]:
        """Yield one action for each tick of an order. An illegal step raises `InputError`."""
        size, order = self.env.size, "".join(order.split())
        if re.fullmatch(r"\d{0,5}", order):
            yield from self._wait(int(order or 1))
            return
        if not (match := _ORDER.fullmatch(order)):
            raise InputError(f"{order[:20]!r} is no order. Type one like c4 rrd, or h for help.")
        if match[1]:
            if match[1] not in _COLUMNS[:size] or not 1 <= int(match[2]) <= size:
                raise InputError(f"The board runs from a1 to {_name((size - 1, size - 1))}.")
            start = int(match[2]) - 1, _COLUMNS.index(match[1])
            if not self.cells["own"][start]:
                raise InputError(f"No move from {_name(start)}: it is not yours.")
            self.cursor = start
        for letter, half in re.findall(r"(\w)(/?)", match[3]):
            direction = _DIRECTIONS.index(letter)
            action = np.ravel_multi_index((*self.cursor, direction, len(half)), (size, size, 4, 2))
            if not self.mask[action]:
                raise InputError(f"No move from {_name(self.cursor)}: {self._hindrance()}.")
            target = tuple(np.add(self.cursor, grid.DIRECTIONS[direction]))
            yield int(action)
            if not self.cells["own"][target]:
                raise InputError(f"The attack on {_name(target)} failed.")
            self.cursor = target

    def _wait(self, ticks: int) -> Iterator[int]:
        for _ in range(ticks):
            saw_enemy = self.cells["enemy"].any()
            yield pass_action(self.env.size)
            if self.cells["enemy"].any() and not saw_enemy:
                return

    def _hindrance(self) -> str:
        if not self.cells["own"][self.cursor]:
            return "it is not yours"
        if self.army[self.cursor] < 2:
            return "it takes an army of 2 or more. Type a number to wait"
        return "a mountain or the edge is in the way"

    def picture(self) -> Text:
        size, own = self.env.size, self.cells["own"]
        width = len(str(max(self.army.max(), 10))) + 3
        text = Text("\n  " + "".join(name.rjust(width) for name in _COLUMNS[:size]), no_wrap=True)
        for row in range(size):
            text.append(f"\n{row + 1:2}")
            for column in range(size):
                symbol, style = self._cell((row, column))
                text.append(symbol.rjust(width), style)
        held = f"You hold {own.sum()} cell(s) and an army of {self.army[own].sum()}"
        place = "" if self.outcome else f", and stand on {_name(self.cursor)}"
        return text.append(f"\nTick {self.time}. {held}{place}.")

    def _cell(self, place: tuple[int, int]) -> tuple[str, str]:
        has = {name: cells[place] for name, cells in self.cells.items()}
        marks = {"mountains": "#", "crowns": "*", "cities": "+", "obstacles": "?"}
        mark = next((mark for name, mark in marks.items() if has[name]), "")
        if not has["visible"]:
            return mark or "~", "dim"
        if has["own"]:
            return f"{self.army[place]}{mark}", "bold blue"
        if has["enemy"]:
            return f"-{self.army[place]}{mark}", "bold red"
        return (f"{mark}{self.army[place]}" if has["cities"] else mark or "."), ""


def play(env: Territory, seed: int, keyboard: TextIO, screen: TextIO) -> str:
    """Take orders until the game is over, and return a sentence that says how it ended."""
    console = Console(file=screen, markup=False, highlight=False, soft_wrap=True)
    game = _Match(env, seed)
    rivals = int(game.state.board.players) - 1
    goal = "the other crown" if rivals == 1 else f"the {rivals} other crowns"
    console.print(f"Take {goal} within {env.max_steps:,} ticks.\n{HELP}")
    console.print(f"To play this map again, give --seed {seed}.")
    shown_at = None
    while game.outcome is None:
        if game.time != shown_at:
            console.print(game.picture())
            shown_at = game.time
        console.print("> ", end="")
        line = keyboard.readline()
        if not line or (order := line.strip().lower()) in ("q", "quit"):
            return f"You gave up at tick {game.time}."
        try:
            if order in ("h", "help", "?"):
                console.print(HELP)
                continue
            for action in game.actions(order):
                game.tick(action)
                if game.outcome is not None:
                    break
        except InputError as error:
            console.print(str(error))
    console.print(game.picture())
    return game.outcome


def _name(cell: tuple[int, ...]) -> str:
    return f"{_COLUMNS[cell[1]]}{cell[0] + 1}"


@jax.jit
def _start(env: Territory, key: jax.Array) -> Game:
    return env.reset(key)[0]


@jax.jit
def _tick(env: Territory, key: jax.Array, state: Game, action: jax.Array) -> Game:
    return env.step(key, state, action)[0]


@jax.jit
def _metrics(env: Territory, state: Game) -> dict[str, jax.Array]:
    return env.metrics(state)


@functools.partial(jax.jit, static_argnames="is_over")
def _view(board: Board, is_over: bool) -> tuple[dict, jax.Array, jax.Array]:
    """The person's sets of cells, armies and legal moves. When the game is over, the fog lifts."""
    sight = Sight.without_fog(board, 0) if is_over else Sight.of(board, 0)
    cells = {k: grid.unpack(x) for k, x in vars(sight).items() if k not in ("army", "phase")}
    return cells, sight.army, sight.action_mask
