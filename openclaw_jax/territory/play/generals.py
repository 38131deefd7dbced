"""A trained player in the simulator of generals-bots, which runs offline."""

from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, checked_seed, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.policy import Policy
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.bots import Bot
from openclaw_jax.territory.game.env import spec_for
from openclaw_jax.territory.game.rules import pass_action
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.play.contestants import Contestant, load_contestant
from openclaw_jax.territory.play.matches import Result
from openclaw_jax.territory.play.player import Player

THEIR_BOTS = {"random": "RandomAgent", "expander": "ExpanderAgent"}
_GROWTH_PERIOD = 50  # in generals-bots, all land gains 1 every 50 ticks


class GeneralsAgent:
    """A player or a bot as an agent of generals-bots, with `id`, `reset()` and `act(observation)`.

    That simulator's observations omit terrain that is back under fog, so this agent remembers it.
    A board that is not square is padded with mountains.

    Args:
        contestant: A run, a `Player` or the folder of one; or a bot's name, or "trained".
        id: Its name in the game.
        seed: Decides the moves that it draws.
    """

    def __init__(self, contestant: Contestant, id: str = "openclaw_jax", *, seed: int = 0) -> None:
        player = load_contestant(contestant)
        if isinstance(player, Policy):
            raise InputError("A bare policy fits one size of board. Pass its run, or a Player.")
        self.id, self._player = id, player
        self._key = jax.random.key(np.uint32(checked_seed(seed)))
        self.reset()

    def __str__(self) -> str:
        return self.id

    def reset(self) -> None:
        """Forget the last game."""
        self._known: dict[str, np.ndarray] = {}
        self._memory: Any = None

    def act(self, observation: Any) -> np.ndarray:
        """Whether to pass, the row, the column, the direction, and whether to send half."""
        size = max(observation["armies"].shape)
        if size > grid.MAX_SIZE:
            raise InputError(f"The board has a side of {size}, and the limit is {grid.MAX_SIZE}.")
        layers, army = self._remembered(observation, size), _padded(observation["armies"], size, 0)
        phase = np.float32(observation["timestep"] % _GROWTH_PERIOD / _GROWTH_PERIOD)
        policy = self._policy(size)
        if self._memory is None or observation["timestep"] == 0:
            self._memory = policy.initial_memory()
        action, self._memory, self._key = _move(
            policy, self._memory, layers, army.astype(np.int32), phase, self._key
        )
        if (action := int(action)) == pass_action(size):
            return np.array([1, 0, 0, 0, 0], np.int8)
        return np.array([0, *np.unravel_index(action, (size, size, 4, 2))], np.int8)

    def _policy(self, size: int) -> Policy:
        if not isinstance(self._player, Player):
            return Bot(spec_for(size), self._player)
        knows_open = any(mode.startswith("open") for mode in self._player.modes)
        return self._player.policy(f"{'open' if knows_open else 'maze'}-{size}")

    def _remembered(self, observation: Any, size: int) -> np.ndarray:
        """`[8, size, size]`: the sets of a `Sight`, in its order."""

        def layer(name: str, outside: bool = False) -> np.ndarray:
            return _padded(np.asarray(observation[name], bool), size, outside)

        hidden = layer("fog_cells") | layer("structures_in_fog")
        now = {"mountains": layer("mountains", True), "cities": layer("cities")}
        now |= {"crowns": layer("generals"), "seen": ~hidden}
        if self._known and observation["timestep"] > 0:
            now = {name: np.where(hidden, self._known[name], x) for name, x in now.items()}
        self._known, own = now, layer("owned_cells")
        visible = ~hidden & _padded(np.ones(observation["armies"].shape, bool), size, False)
        terrain = now["mountains"], now["cities"], now["crowns"]
        obstacles = layer("structures_in_fog") & ~now["seen"]
        return np.stack([own, layer("opponent_cells"), *terrain, visible, now["seen"], obstacles])


def _padded(cells: np.ndarray, size: int, outside: Any) -> np.ndarray:
    return np.pad(cells, [(0, size - side) for side in cells.shape], constant_values=outside)


@jax.jit
def _move(
    policy: Policy,
    memory: Any,
    layers: jax.Array,
    army: jax.Array,
    phase: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, Any, jax.Array]:
    sight = Sight(*grid.pack(layers), army=army, phase=phase)  # type: ignore[misc]
    now, later = jax.random.split(key)
    return *policy.step(memory, sight.planes, sight.action_mask, key=now), later


def generals_match(
    contestant: Contestant,
    bot: str = "expander",
    games: int = 20,
    *,
    seed: int = 0,
    max_steps: int = 2000,
) -> Result:
    """Play one of generals-bots' own bots on its default maps. It needs the extra `generals`.

    Args:
        contestant: What `GeneralsAgent` takes.
        bot: "random" or "expander".
        games: The number of games. The two sides take turns to be the first agent.
        seed: Decides the maps and every random choice.
        max_steps: Ticks until a game is drawn.
    """
    if bot not in THEIR_BOTS:
        raise unknown("bot of generals-bots", bot, THEIR_BOTS)
    games = whole_number("games", games, high=10_000, example=20)
    max_steps = whole_number("max_steps", max_steps, high=100_000, example=2000)
    generals = require("generals", "generals")
    ours = GeneralsAgent(contestant, seed=seed)
    theirs = getattr(require("generals.agents", "generals"), THEIR_BOTS[bot])()
    maps, winners = generals.GridFactory(seed=seed), []
    global_state = np.random.get_state()  # their bots draw from NumPy's global generator
    np.random.seed(seed)
    try:
        for index in range(games):
            agents = [ours, theirs] if index % 2 == 0 else [theirs, ours]
            game = generals.core.game.Game(maps.generate(), [agent.id for agent in agents])
            seen = {agent.id: game.agent_observation(agent.id) for agent in agents}
            ours.reset()
            while not game.is_done() and game.time < max_steps:
                seen, _ = game.step({agent.id: agent.act(seen[agent.id]) for agent in agents})
            winners.append(game.winner)
    finally:
        np.random.set_state(global_state)
    return Result(winners.count(ours.id), winners.count(None), winners.count(theirs.id))
