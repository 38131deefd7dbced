"""The four modes as environments. The learner has seat 0; the environment plays the rest."""

from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box, Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.envs.self_play import SelfPlay
from openclaw_jax.territory.game import grid, maps
from openclaw_jax.territory.game.bots import BOTS, Bot
from openclaw_jax.territory.game.rules import MAX_PLAYERS, Board, pass_action, play_tick
from openclaw_jax.territory.game.sight import PLANES, Sight

Opponent = Literal["random", "expander", "hunter", "settler", "self"]
_STAGE_PLAYERS = (3, 5, MAX_PLAYERS)  # the most players in each stage of the curriculum


class Game(Record):
    """The state of an episode."""

    board: Board
    opponents: jax.Array  # [seats − 1] int32: for each other seat, an index into `env.opponents`
    memory: Any = ()  # [seats − 1, ...]: each seat's memory, if a recurrent policy plays it


def spec_for(size: int) -> Spec:
    """The spaces of a board with this many cells along each side."""
    return Spec(Box(0.0, np.inf, (size, size, PLANES)), Discrete(pass_action(size) + 1), True)


class Territory(Settings, Env, SelfPlay):
    """Take the other players' crowns, under fog of war. docs/territory.md gives the rules."""

    size: int = setting(10, "Cells along each side.", high=grid.MAX_SIZE)
    max_steps: int = setting(500, "Ticks until a game is drawn.", high=100_000)
    players: int | None = setting(None, "The number of players, if not the mode's own.", low=0)
    opponents: tuple[Opponent, ...] = setting(
        ("expander", "hunter"), "In each game, each opponent is drawn from these."
    )
    easy_iterations: int = setting(
        0, "Iterations over which opponents in training go from passing to always moving.", low=0
    )
    shaping: float = setting(1.0, "Weight of the reward for gaining land and army.")
    gamma: float = setting(
        0.99,
        "The shaping reward's discount. Left at 0.99, it follows a board network's agent.",
        high=1,
    )
    lead_reward: float = setting(
        0.0, "The most that a tick pays for having more cities than any rival.", low=0
    )
    maps_per_iteration: int = setting(64, "New maps made before each iteration.", high=65_536)
    pool_size: int = setting(8, "Earlier policies kept as opponents in self-play.", high=256)
    pool_interval: int = setting(20, "Iterations between additions to that pool.")

    layout: ClassVar[maps.Layout]
    player_range: ClassVar[range]
    score = "win"

    # `between_iterations` sets these. Until it has run, each reset makes its own map.
    boards: ClassVar[Any] = None  # Board [maps_per_iteration]
    idleness: ClassVar[Any] = None  # the chance that an opponent passes in place of its move

    def validate(self) -> None:
        name, default = type(self).__name__, type(self).size
        if self.size < maps.SMALLEST[self.layout] or (self.layout == "maze" and self.size % 2 == 0):
            odd = "an odd" if self.layout == "maze" else "a"
            raise InputError(
                f"{name} needs {odd} size of at least {maps.SMALLEST[self.layout]}, got "
                f"{self.size}. Try size={default}."
            )
        fewest, most = self.player_range[0], self.player_range[-1]
        if self.players is not None and self.players not in self.player_range:
            allowed = f"{fewest}" if fewest == most else f"{fewest} to {most}"
            raise InputError(
                f"{name} is for {allowed} players, got {self.players}. Try players={fewest}."
            )
        room = maps.most_players(self.layout, self.size)
        if self.seats > room:
            fewer = f", or players={room}" if room >= fewest else ""
            raise InputError(
                f"A map of size {self.size} has room for {room} players, and {name} needs "
                f"{self.seats}. Try size={default}{fewer}."
            )
        if not self.opponents:
            raise InputError("opponents must name at least one. Try opponents=('expander',).")

    @property
    def seats(self) -> int:
        """The most players that a game can have."""
        return self.players or self.player_range[-1]

    @property
    def observation_space(self) -> Box:
        return spec_for(self.size).observation_space

    @property
    def action_space(self) -> Discrete:
        return spec_for(self.size).action_space

    @property
    def scored_as_made(self) -> bool:  # type: ignore[override]
        """A run is scored against opponents at full speed, also while they are still easy."""
        return self.easy_iterations > 0

    def bot(self, name: str) -> Policy:
        """The "random", "expander", "hunter" or "settler" bot, as a policy for this environment."""
        if name not in BOTS:
            raise unknown("bot", name, BOTS)
        return Bot(spec_for(self.size), name)

    def draw_players(self, key: jax.Array) -> jax.Array:
        """The number of players in a new game."""
        return jnp.int32(self.seats)

    def new_board(self, key: jax.Array) -> Board:
        """The starting position on a newly generated map."""
        map_key, players_key = draws.split(key, 2)
        players = self.draw_players(players_key)
        return maps.new_board(map_key, self.layout, self.size, self.seats, players)

    def reset(self, key: jax.Array) -> tuple[Game, jax.Array]:
        map_key, seat_key = draws.split(key, 2)
        if self.boards is None:
            board = self.new_board(map_key)
        else:
            index = _below(map_key, (), self.maps_per_iteration)
            board = jax.tree.map(lambda x: jnp.asarray(x)[index], self.boards)
        opponents = _below(seat_key, (self.seats - 1,), len(self.opponents))
        memory = jax.vmap(self.rival_memory, axis_size=self.seats - 1)()
        return Game(board, opponents, memory), Sight.of(board, 0).planes

    def step(
        self, key: jax.Array, state: Game, action: jax.Array
    ) -> tuple[Game, jax.Array, jax.Array, jax.Array]:
        others, memory = jax.vmap(self._opponent_action, (0, None, 0, 0, 0))(
            draws.split(key, self.seats - 1),
            state.board,
            jnp.arange(1, self.seats),
            state.opponents,
            state.memory,
        )
        if self.idleness is not None:
            idle = draws.uniform(draws.split(key, self.seats)[-1], others.shape) < self.idleness
            others = jnp.where(idle, pass_action(self.size), others)
        board = play_tick(state.board, jnp.append(jnp.asarray(action, jnp.int32), others))
        won, lost = _outcome(board)
        over = won | lost
        gain = self.gamma * jnp.where(over, 0, potential(board)) - potential(state.board)
        reward = won.astype(jnp.float32) - lost + self.shaping * gain
        reward += self.lead_reward * jnp.where(over, 0, lead(board))
        return state.replace(board=board, memory=memory), Sight.of(board, 0).planes, reward, over

    def _opponent_action(
        self, key: jax.Array, board: Board, seat: jax.Array, kind: jax.Array, memory: Any
    ) -> tuple[jax.Array, Any]:
        sight = Sight.of(board, seat)
        actions: dict[str, jax.Array] = {
            name: BOTS[name](key, sight) for name in self.opponents if name != "self"
        }
        if "self" in self.opponents and self.rival is None:  # nothing has been learned yet
            actions["self"] = BOTS["random"](key, sight)
        elif "self" in self.opponents:
            actions["self"], memory = self.rival_action(
                key, memory, sight.planes, sight.action_mask
            )
        return jnp.stack([actions[name] for name in self.opponents])[kind], memory

    def action_mask(self, state: Game) -> jax.Array:
        return Sight.of(state.board, 0).action_mask

    def metrics(self, state: Game) -> dict[str, Any]:
        won, lost = _outcome(state.board)
        return {"win": won, "loss": lost, "players": state.board.players}

    def between_iterations(self, key: jax.Array, iteration: jax.Array, policy: Policy) -> Self:
        """Make new maps. For self-play, keep the pool and draw this iteration's rival from it."""
        map_key, rival_key = draws.split(key, 2)
        boards = jax.vmap(self.new_board)(draws.split(map_key, self.maps_per_iteration))
        changes: dict[str, Any] = {"boards": boards}
        if self.easy_iterations:
            changes["idleness"] = 1 - jnp.float32(iteration) / self.easy_iterations
        if "self" in self.opponents:
            changes |= self.next_rival(rival_key, iteration, policy)
        return Env.replace(self, **changes)


class OpenDuel(Territory):
    """Two players on an open 10×10 map."""

    layout: ClassVar[maps.Layout] = "open"
    player_range = range(2, 3)


class MazeDuel(OpenDuel):
    """Two players in a 9×9 maze."""

    size = 9
    layout = "maze"


class Open(Territory):
    """Three to eight players on an open 20×20 map; more of them as training goes on."""

    size = 20
    max_steps = 1500
    curriculum: tuple[int, ...] = setting(
        (1000, 5000), "Episodes after which games have up to 5, then up to 8 players.", low=0
    )

    layout: ClassVar[maps.Layout] = "open"
    player_range = range(3, MAX_PLAYERS + 1)
    episodes_played: ClassVar[Any] = 0
    # Asking for a curriculum lifts the number of players that a preset has fixed.
    overruled_by: ClassVar[dict[str, str]] = {"curriculum": "players"}

    def validate(self) -> None:
        super().validate()
        if len(self.curriculum) != 2 or self.curriculum[0] > self.curriculum[1]:
            raise InputError(
                f"curriculum must be two rising counts of episodes, got {self.curriculum}. "
                "Try curriculum=(1000, 5000)."
            )

    def after_episodes(self, count: jax.Array) -> Self:
        played = jnp.minimum(count, self.curriculum[1] - self.episodes_played)
        return Env.replace(self, episodes_played=self.episodes_played + played)

    def draw_players(self, key: jax.Array) -> jax.Array:
        if self.players is not None:
            return super().draw_players(key)
        stage = (self.episodes_played >= jnp.asarray(self.curriculum)).sum()
        fewest = self.player_range[0]
        return fewest + _below(key, (), jnp.asarray(_STAGE_PLAYERS)[stage] - fewest + 1)


class Maze(Open):
    """Three to eight players in a 19×19 maze; more of them as training goes on."""

    size = 19
    layout = "maze"


def _below(key: jax.Array, shape: tuple[int, ...], count: Any) -> jax.Array:
    """Uniform integers from 0 to `count` − 1."""
    return draws.below(draws.uniform(key, shape), count)


def _outcome(board: Board) -> tuple[jax.Array, jax.Array]:
    """Whether seat 0 has won, and whether it has lost."""
    return ~board.land[1:].any(), ~board.land[0].any()


def potential(board: Board) -> jax.Array:
    """Φ: the mean of seat 0's shares of held land and army, minus 1 / players."""
    own, held = grid.unpack(board.land[0]), grid.unpack(grid.union(board.land))
    shares = own.sum() / held.sum() + (own * board.army).sum() / (held * board.army).sum()
    return (shares / 2 - 1 / board.players).astype(jnp.float32)


def lead(board: Board) -> jax.Array:
    """From −1 to 1: how seat 0's cities and crown compare with those of its largest rival."""
    counts = grid.count(board.land & (board.cities | board.crowns)).astype(jnp.float32).clip(1)
    return jnp.tanh(1.5 * jnp.log(counts[0] / counts[1:].max()))
