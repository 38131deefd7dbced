"""A critic that sees through the fog while it trains. The actor never does.

The outcome of a game and the shaped reward both depend on cells that the player cannot see. Without
the true state, the critic cannot predict them, and the actor's advantages are noisier.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.record import static_field
from openclaw_jax.core.spaces import unbounded
from openclaw_jax.envs.base import Env
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.normalization import Encoder
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.env import potential
from openclaw_jax.territory.game.rules import Board
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.networks.common import ValueHead, compressed, totals
from openclaw_jax.wrappers.base import Wrapper, innermost_state

Describe = Callable[[jax.Array], dict[str, jax.Array]]  # from planes to the networks' inputs
TRUTH_SIZE = 29
OWN_VALUE = "own_value"  # the head that estimates the value from the observation alone
_RADII = (1, 2, 4, 7, 11)


def truth_of(board: Board) -> jax.Array:
    """`[TRUTH_SIZE]`: a summary of the whole board, without fog, from seat 0's side."""
    own, enemy = board.land[0], grid.union(board.land[1:])
    sides, growing = jnp.stack([own, enemy]), board.cities | board.crowns
    passable = grid.whole(len(own)) & ~board.mountains

    def spread(_: jax.Array, reached: grid.Cells) -> grid.Cells:
        return reached | grid.union(grid.towards(reached)) & passable & ~grid.union(reached)

    # Each quantity is a pair: seat 0's, then its enemies'. `nearer` holds the cells that a side
    # can reach no later than the other.
    nearer = jax.lax.fori_loop(0, 3 * len(own), spread, sides)
    armies = grid.unpack(sides) * board.army
    largest = armies.max((1, 2))
    pairs = [armies.sum((1, 2)), largest, *grid.count(jnp.stack([sides, nearer]) & growing)]
    each_army = (grid.unpack(board.land) * board.army).sum((1, 2))
    others = []
    for each in (each_army, grid.count(board.land & growing)):
        pairs.append(jnp.stack([each[0], each[1:].max()]))
        others.append(each[1:].sum() - each[1:].max())
    levels = compressed(jnp.stack(pairs))
    crowns = enemy & board.crowns
    others += [(grid.unpack(crowns) * board.army).sum(), grid.count(crowns), board.tick]

    # How near each side's land and largest army are to the other's crown.
    near = grid.search(sides[::-1] & board.crowns, passable, _RADII, limit=_RADII[-1])[1]
    largest_armies = sides & grid.pack(armies == largest[:, None, None])
    is_found = (grid.union(board.seen_crowns[1:]) & own).any()
    parts = [
        levels[:4].ravel(),
        levels[4:, 1],
        3 * (levels[:, 0] - levels[:, 1]),
        compressed(jnp.append(grid.count(sides), jnp.stack(others))),
        *((near & x).any(-1).mean(0) for x in (sides, largest_armies)),
        jnp.stack([is_found, 4 * potential(board)]),
    ]
    return jnp.concatenate(parts, dtype=jnp.float32)


def describe_planes(planes: jax.Array) -> dict[str, jax.Array]:
    """The planes as they are, for the actor, and their totals for the critic."""
    return {"planes": planes, "board": totals(Sight.from_planes(planes))}


class FogFreeEnv(Wrapper):
    """The game in training. Its observations are the networks' inputs, with the "truth" added.

    Computing the inputs here does it once for each step, and not again in every epoch.
    """

    costly_reset = True

    def __init__(self, env: Env, describe: Describe) -> None:
        super().__init__(env)
        self.describe = describe
        self.observation_space = unbounded(jax.eval_shape(self.reset, jax.random.key(0))[1])

    def _inputs(self, state: Any, planes: jax.Array) -> dict[str, jax.Array]:
        return self.describe(planes) | {"truth": truth_of(innermost_state(self.env, state).board)}

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, planes = self.env.reset(key)
        return state, self._inputs(state, planes)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, Any, Any]:
        state, planes, reward, terminated = self.env.step(key, state, action)
        return state, self._inputs(state, planes), reward, terminated


class InputEncoder(Encoder):
    """Computes the networks' inputs from planes, unless `FogFreeEnv` has already done so."""

    describe: Describe = static_field(default=describe_planes)

    def __call__(self, obs: Any, keys: Sequence[str] = ()) -> Any:
        return obs if isinstance(obs, Mapping) else jax.vmap(self.describe)(obs.astype(jnp.float32))

    def update(self, obs: Any, where: jax.Array | None = None) -> Encoder:
        return self


class FogFreeCritic(nn.Module):
    """Two value heads: `informed` also reads the truth, and `own` serves `Policy.value`."""

    informed: ValueHead
    own: ValueHead

    def __call__(self, inputs: dict[str, jax.Array]) -> Outputs:
        seen = inputs["board"]
        if (armies := inputs.get("armies")) is not None:
            seen = jnp.concatenate([seen, armies[:, 0], armies[:, 1], armies.mean(1)], -1)
        truth = inputs.get("truth", jnp.zeros((len(seen), TRUTH_SIZE), jnp.float32))
        informed, own = self.informed(jnp.concatenate([seen, truth], -1)), self.own(seen)
        if "truth" not in inputs:
            return Outputs(own, None, {}, None)
        return Outputs(informed, None, {OWN_VALUE: own}, None)
