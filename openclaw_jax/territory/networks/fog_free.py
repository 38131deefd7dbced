"""A critic that sees through the fog while it trains. The actor never does.

Much of a game's outcome hangs on what the player cannot see, and so does the shaped reward. A
critic that cannot explain them passes them on to the actor as noise.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.record import static_field
from openclaw_jax.core.spaces import unbounded
from openclaw_jax.envs.base import Env
from openclaw_jax.learning.heads import Headed, Outputs
from openclaw_jax.learning.normalization import Encoder
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.env import potential
from openclaw_jax.territory.game.rules import Board
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.networks.armies import compressed, totals
from openclaw_jax.wrappers.base import Wrapper, innermost_state

Describe = Callable[[jax.Array], dict[str, jax.Array]]  # from planes to the networks' inputs
TRUTH_SIZE = 29
OWN_VALUE = "own_value"  # the head that estimates the value from the observation alone
_RADII = (1, 2, 4, 7, 11)


def truth_of(board: Board) -> jax.Array:
    """`[TRUTH_SIZE]`: how seat 0 really stands."""
    own, enemy = board.land[0], grid.union(board.land[1:])
    sides, growing = jnp.stack([own, enemy]), board.cities | board.crowns
    passable = grid.whole(len(own)) & ~board.mountains

    def spread(_: jax.Array, reached: grid.Cells) -> grid.Cells:
        return reached | grid.union(grid.towards(reached)) & passable & ~grid.union(reached)

    # Each of these is a pair: seat 0's and its enemies'.
    hinterland = jax.lax.fori_loop(0, 3 * len(own), spread, sides)
    armies = grid.unpack(sides) * board.army
    largest = armies.max((1, 2))
    pairs = [armies.sum((1, 2)), largest, *grid.count(jnp.stack([sides, hinterland]) & growing)]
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
    spearheads = sides & grid.pack(armies == largest[:, None, None])
    is_found = (grid.union(board.seen_crowns[1:]) & own).any()
    parts = [
        levels[:4].ravel(),
        levels[4:, 1],
        3 * (levels[:, 0] - levels[:, 1]),
        compressed(jnp.append(grid.count(sides), jnp.stack(others))),
        *((near & x).any(-1).mean(0) for x in (sides, spearheads)),
        jnp.stack([is_found, 4 * potential(board)]),
    ]
    return jnp.concatenate(parts, dtype=jnp.float32)


def describe_planes(planes: jax.Array) -> dict[str, jax.Array]:
    """The planes as they are, for the actor, and their totals for the critic."""
    return {"planes": planes, "board": totals(Sight.from_planes(planes))}


class Described(Wrapper):
    """Gives the networks' inputs in place of the planes, so that they are worked out only once."""

    costly_reset = True

    def __init__(self, env: Env, describe: Describe) -> None:
        super().__init__(env)
        self.describe = describe
        self.observation_space = unbounded(jax.eval_shape(self.reset, jax.random.key(0))[1])

    def _inputs(self, state: PyTree, planes: Obs) -> Obs:
        return self.describe(planes) | {"truth": truth_of(innermost_state(self.env, state).board)}

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, planes = self.env.reset(key)
        return state, self._inputs(state, planes)

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        state, planes, reward, terminated = self.env.step(key, state, action)
        return state, self._inputs(state, planes), reward, terminated


class Describer(Encoder):
    """Works out the networks' inputs from planes, unless `Described` has done so."""

    describe: Describe = static_field(default=describe_planes)

    def __call__(self, obs: Obs, keys: Sequence[str] = ()) -> PyTree:
        return obs if isinstance(obs, Mapping) else jax.vmap(self.describe)(obs.astype(jnp.float32))

    def update(self, obs: Obs, where: jax.Array | None = None) -> Encoder:
        return self


class FogFreeCritic(nn.Module):
    """The value, given the truth. A second head learns it without, for `Policy.value`."""

    informed: Headed
    own: Headed

    def __call__(self, inputs: dict[str, jax.Array]) -> Outputs:
        seen = inputs["board"]
        if (armies := inputs.get("armies")) is not None:
            seen = jnp.concatenate([seen, armies[:, 0], armies[:, 1], armies.mean(1)], -1)
        truth = inputs.get("truth", jnp.zeros((len(seen), TRUTH_SIZE), jnp.float32))
        informed, own = self.informed(jnp.concatenate([seen, truth], -1)).main, self.own(seen).main
        if "truth" not in inputs:
            return Outputs(own, None, {}, None)
        return Outputs(informed, None, {OWN_VALUE: own}, None)
