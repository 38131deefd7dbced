"""The rules and the observation once more, in slow plain Python, and positions drawn as text."""

import dataclasses
import math

import numpy as np

from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.rules import Board

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1)]
UP, DOWN, LEFT, RIGHT = range(4)


@dataclasses.dataclass
class Cell:
    kind: str  # "." plain, "#" mountain, "o" city, "*" crown
    owner: int | None
    army: int


class Game:
    def __init__(self, cells, players, first=0):
        self.cells, self.players, self.first, self.tick = cells, players, first, 0
        self.size = math.isqrt(len(cells))
        self.memory = [{} for _ in range(players)]
        self.look()

    @classmethod
    def drawn(cls, text, players=2, first=0):
        """Words such as `a*5` (player a's crown with 5), `o41`, `b.3`, `#` and `.`."""
        cells = {}
        for row, line in enumerate(text.strip().splitlines()):
            for column, word in enumerate(line.split()):
                owner = "abcd".index(word[0]) if word[0] in "abcd" else None
                word = word if owner is None else word[1:]
                cells[row, column] = Cell(word[0], owner, int(word[1:] or 0))
        return cls(cells, players, first)

    @classmethod
    def of(cls, board):
        terrain = {"#": board.mountains, "o": board.cities, "*": board.crowns}
        cells = {}
        for (r, c), army in np.ndenumerate(np.asarray(board.army)):
            kinds = [kind for kind, rows in terrain.items() if int(rows[r]) >> c & 1]
            owners = [seat for seat, rows in enumerate(board.land) if int(rows[r]) >> c & 1]
            assert len(kinds) <= 1
            assert len(owners) <= 1
            cells[r, c] = Cell(kinds[0] if kinds else ".", owners[0] if owners else None, int(army))
        return cls(cells, int(board.players), int(board.first))

    def board(self, seats=None):
        def where(test):
            flags = np.reshape([test(cell) for cell in self.cells.values()], (self.size, -1))
            return (flags << np.arange(self.size)).sum(1).astype(np.uint32)

        terrain = [where(lambda cell, kind=kind: cell.kind == kind) for kind in "#o*"]
        land = [where(lambda cell, p=p: cell.owner == p) for p in range(seats or self.players)]
        army = np.reshape([cell.army for cell in self.cells.values()], (self.size, -1))
        return Board.create(terrain, np.stack(land), army, self.players, self.first)

    def action(self, row, column, direction, half=False):
        return 8 * (row * self.size + column) + 2 * direction + half

    def ends(self, player, action):
        """The source and the target of a legal move; else None."""
        (r, c), (down, right) = divmod(action // 8, self.size), STEPS[action // 2 % 4]
        source, target = self.cells.get((r, c)), self.cells.get((r + down, c + right))
        if source and target and source.owner == player and source.army > 1 and target.kind != "#":
            return source, target
        return None

    def mask(self, player):
        return [bool(self.ends(player, a)) for a in range(8 * self.size**2)] + [True]

    def play(self, actions):
        for turn in range(self.players):
            player = (self.first + self.tick + turn) % self.players
            if ends := self.ends(player, actions[player]):
                self.move(player, *ends, half=actions[player] % 2)
        self.tick += 1
        for cell in self.cells.values():
            if cell.owner is not None and (cell.kind != "." or self.tick % 10 == 0):
                cell.army += 1
        self.look()

    def move(self, player, source, target, half):
        sent = source.army // 2 if half else source.army - 1
        source.army -= sent
        if target.owner == player:
            target.army += sent
        elif sent <= target.army:
            target.army -= sent
        else:
            loser, target.owner, target.army = target.owner, player, sent - target.army
            if target.kind == "*":
                target.kind = "o"
                for cell in self.cells.values():
                    cell.owner = player if cell.owner == loser else cell.owner

    def visible(self, player):
        own = [place for place, cell in self.cells.items() if cell.owner == player]
        return {(r + i, c + j) for r, c in own for i in (-1, 0, 1) for j in (-1, 0, 1)} & {
            *self.cells
        }

    def look(self):
        for player, memory in enumerate(self.memory):
            memory.update({place: self.cells[place].kind for place in self.visible(player)})

    def planes(self, player):
        planes, visible = np.zeros((self.size, self.size, 12)), self.visible(player)
        for place, cell in self.cells.items():
            last = self.memory[player].get(place)
            if place in visible:
                whose = 0 if cell.owner == player else 2 if cell.owner is None else 1
                planes[place][whose] = math.log1p(cell.army) / 5
                planes[place][3:5] = whose == 0, whose == 1
            planes[place][5:10] = (
                last == "#",
                last == "o",
                last == "*",
                place in visible,
                bool(last),
            )
            planes[place][10:] = last is None and cell.kind in "#o", self.tick % 10 / 10
        return planes

    def distances(self, starts, blocked="#"):
        steps, queue = dict.fromkeys(starts, 0), list(starts)
        for r, c in queue:
            for place in ((r + i, c + j) for i, j in STEPS):
                if (
                    place in self.cells
                    and place not in steps
                    and self.cells[place].kind not in blocked
                ):
                    steps[place] = steps[r, c] + 1
                    queue.append(place)
        return steps


def flags(cells):
    return np.asarray(grid.unpack(cells))
