"""Four scripted players. Each chooses a move from its own `Sight` of one board."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.record import static_field
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.grid import Cells
from openclaw_jax.territory.game.rules import pass_action
from openclaw_jax.territory.game.sight import Sight

_HOME_RADIUS = 4


def hunter_targets(sight: Sight) -> Cells:
    """Where the hunter heads: known enemy crowns, else visible enemies, else unexplored cells."""
    others = grid.unless_empty(sight.enemy, sight.unexplored)
    return grid.unless_empty(sight.crowns & ~sight.own, others)


def _random(key: jax.Array, sight: Sight) -> jax.Array:
    return _any_of(key, sight.moves, halves=True)


def _expander(key: jax.Array, sight: Sight) -> jax.Array:
    captures = sight.captures
    attacks = captures & grid.towards(sight.enemy)
    weights = sight.army * (grid.unpack(captures).astype(jnp.int32) + grid.unpack(attacks))
    # Draw a direction and a row, then a column. Recomputing that one row's weights is quicker
    # than keeping the weights of every row.
    line_draw, column_draw = draws.uniform(key, (2,))
    direction, row = jnp.divmod(_draw(line_draw, weights.sum(-1).ravel()), sight.size)
    times = _bits(captures[direction, row], sight.size) + _bits(attacks[direction, row], sight.size)
    capture = _action(sight.size, row, _draw(column_draw, sight.army[row] * times), direction)
    return jnp.where(captures.any(), capture, _any_of(key, sight.moves))


def _hunter(key: jax.Array, sight: Sight) -> jax.Array:
    return _march(key, sight, hunter_targets(sight))


def _settler(key: jax.Array, sight: Sight) -> jax.Array:
    """Attacks enemies near its crown, else cities that it can take. Else it spreads or hunts."""
    largest = (sight.army * grid.unpack(sight.own)).max()
    [near_home] = grid.search(sight.crowns & sight.own, sight.passable, (_HOME_RADIUS,))[1]
    intruders = sight.enemy & near_home & grid.pack(sight.army > 2)
    affordable = sight.cities & sight.visible & ~sight.own & grid.pack(sight.army + 1 < largest)
    urgent = grid.unless_empty(intruders, affordable)
    march = _march(key, sight, grid.unless_empty(urgent, hunter_targets(sight)))
    spreading = sight.captures & grid.pack(sight.army < largest)
    spreads = spreading.any() & ~urgent.any() & (sight.phase >= 0.6)  # just before plains grow
    return jnp.where(spreads, _any_of(key, spreading), march)


def _march(key: jax.Array, sight: Sight, targets: Cells) -> jax.Array:
    """A move of the largest army that can get closer to a target."""
    closer, _ = grid.search(targets, sight.passable)
    useful = closer & (sight.captures | sight.moves & grid.towards(sight.own))
    largest = (sight.army * grid.unpack(grid.union(useful))).max()
    return _any_of(key, useful & grid.pack(sight.army == largest))


BOTS: dict[str, Callable[[jax.Array, Sight], jax.Array]] = {
    "random": _random,
    "expander": _expander,
    "hunter": _hunter,
    "settler": _settler,
}


def _any_of(key: jax.Array, moves: Cells, *, halves: bool = False) -> jax.Array:
    """A uniformly drawn move from the sets `[4, N]`, or the pass if they are empty."""
    size, (line_draw, column_draw, coin) = moves.shape[-1], draws.uniform(key, (3,))
    line = _draw(line_draw, jax.lax.population_count(moves).astype(jnp.int32).ravel())
    direction, row = jnp.divmod(line, size)
    column = _draw(column_draw, _bits(moves.ravel()[line], size))
    move = _action(size, row, column, direction) + ((coin < 0.5) & halves)
    return jnp.where(moves.any(), move, pass_action(size))


def _bits(row: jax.Array, size: int) -> jax.Array:
    return (row >> grid.columns(size) & 1).astype(jnp.int32)


def _action(size: int, row: jax.Array, column: jax.Array, direction: jax.Array) -> jax.Array:
    return 8 * (row * size + column) + 2 * direction


def _draw(uniform: jax.Array, weights: jax.Array) -> jax.Array:
    """An index, drawn in proportion to integer weights with a uniform number in [0, 1)."""
    ends = jnp.cumsum(weights)
    point = jnp.minimum((uniform * ends[-1]).astype(jnp.int32), ends[-1] - 1)
    return (ends <= point).sum(dtype=jnp.int32)


class Bot(Policy):
    """A bot as a policy over observations. Its `sample` always reports a log probability of 0."""

    name: str = static_field()

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        """There is no key here, so a hash of each observation seeds the bot's random choices."""
        words = jax.lax.bitcast_convert_type(obs, np.uint32).reshape(len(obs), -1, 2)
        place = np.arange(words.shape[1], dtype=np.uint32)[:, None]
        return self._actions(draws.as_keys(draws.mix(words + place).sum(1)), obs)

    def sample_batch(
        self, key: jax.Array, obs: jax.Array, action_mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        return self._actions(draws.split(key, len(obs)), obs), jnp.zeros(len(obs), jnp.float32)

    def _actions(self, keys: jax.Array, obs: jax.Array) -> jax.Array:
        return jax.vmap(lambda k, x: BOTS[self.name](k, Sight.from_planes(x)))(keys, obs)
