"""The actor of `board_armies`, and its fixed input features.

The features describe the player's largest armies: what lies near each, and what it would gain or
lose on a march along a shortest path. They are computed from the observation alone, and none
depends on which way the board is turned.

Here, the "target" is where the hunter bot would head, "home" is the player's own crown, and the
"threat" is the largest visible enemy army.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.learning.layers import dense
from openclaw_jax.territory.game import grid
from openclaw_jax.territory.game.bots import hunter_targets
from openclaw_jax.territory.game.grid import Cells
from openclaw_jax.territory.game.sight import Sight
from openclaw_jax.territory.networks.common import (
    ACTOR_GAIN,
    HIDDEN_GAIN,
    HUNTER_BIAS,
    compressed,
    totals,
)

ARMIES = 8
# Indices of the features that the actor's bias reads: one of an army, and two of a move.
IS_LARGEST, NEARS_TARGET, FAILS_TO_CAPTURE = 0, 0, 1

_RADII = (1, 2, 4, 7, 11)
_REACH = 3  # the distance at which a cell's weight in `_surroundings` has fallen to 1/e
_SHORT_MARCH = 4  # steps; a full march has up to twice the board's side
_COSTLY_CITY = 20  # a city with a larger army is worth a detour
_CHEAP_CITY = 10  # the army that a city under fog is assumed to hold
_UNLIKELY = -20.0  # the logit of every move of the smaller armies


class _March(NamedTuple):
    """How armies would fare on the shortest path to a goal, if nothing else moved."""

    path: jax.Array  # the cells that each steps on, along a last axis
    steps: jax.Array
    gain: jax.Array  # the armies that each picks up on the way, minus those that it loses
    early_gain: jax.Array  # the same, over its first steps


def describe_armies(planes: jax.Array) -> dict[str, jax.Array]:
    """The inputs of `board_armies` for one observation `[N, N, 12]`.

    Returns:
        "cells" `[ARMIES]`, where the armies stand, from the largest down; and the features of the
        "board" `[...]`, of the "armies" `[ARMIES, ...]` and of their "moves" `[ARMIES, 4, ...]`.
    """
    sight = Sight.from_planes(planes)
    home = sight.crowns & sight.own
    own, enemy = ((sight.army * grid.unpack(x)).ravel() for x in (sight.own, sight.enemy))
    sizes, cells = jax.lax.top_k(own.astype(jnp.float32), ARMIES)
    threat, threat_cell = enemy.max(), enemy.argmax().astype(cells.dtype)
    starts = jnp.append(cells, threat_cell)
    closer, within = _search_goals(sight, starts)

    # The first three goals are the target, home and a neutral city. The threat is the last start,
    # and `danger` is what would be left of it on reaching the player's crown.
    marches = _march(sight, closer[:, :3], starts)
    ours = _March(*(x[:, :ARMIES] for x in marches))
    danger = threat - marches.gain[1, ARMIES]
    nearness = _at(within, cells).mean(1)
    places = _at(jnp.stack([home, sight.cities, grid.around(sight.enemy)]), cells)
    guarding = (threat > 0) * _guarding(marches, cells, danger)
    around, slopes = _surroundings(sight, cells)
    prospects = _prospects(sizes, threat, ours)
    armies = jnp.concatenate([prospects, guarding, nearness, places, around], -1)

    threat_features = [
        marches.steps[1, ARMIES] / 8,
        compressed(danger),
        compressed(danger - sizes[0]),
    ]
    intrusion = (sight.enemy & within[:, 1]).any(-1).mean(keepdims=True)
    board = jnp.concatenate([totals(sight), (threat > 0) * jnp.stack(threat_features), intrusion])
    moves = jnp.concatenate([_moves(sight, closer, cells, sizes[0]), slopes], -1)
    return {"cells": cells, "board": board, "armies": armies, "moves": moves}


def _search_goals(sight: Sight, starts: jax.Array) -> tuple[Cells, Cells]:
    """`grid.search` for each of eleven goals, which are its second axis."""
    own, enemy, cities = sight.own, sight.enemy, sight.cities
    known = sight.passable & ~sight.obstacles
    costly = cities & ~own & (grid.pack(sight.army > _COSTLY_CITY) | ~sight.visible)
    index = np.arange(sight.size**2).reshape(sight.size, sight.size)
    largest, second, threat = grid.pack(index == starts[np.array([0, 1, -1]), None, None])
    far = grid.search(
        jnp.stack([hunter_targets(sight), sight.crowns & own, hunter_targets(sight)]),
        jnp.stack([sight.passable, known, known & ~costly]),
        _RADII,
    )
    goals = [
        cities & sight.visible & ~own & ~enemy,
        known & ~own & ~enemy & ~cities,
        sight.unexplored,
        sight.unexplored & grid.around(grid.around(enemy)),
        enemy & cities,
        enemy & threat,
        largest,
        second,
    ]
    near = grid.search(jnp.stack(goals), sight.passable, _RADII, limit=_RADII[-1])
    closer, within = (
        jnp.concatenate([x[:, :2], y, x[:, 2:]], 1) for x, y in zip(far, near, strict=True)
    )
    return closer, within


def _march(sight: Sight, closer: Cells, starts: jax.Array) -> _March:
    """Follow the shortest paths `[4, goals, N]` from each start. Results are `[goals, starts]`."""
    goals, size = closer.shape[1], sight.size
    strides = jnp.select(list(grid.unpack(closer)), _strides(size), 0).reshape(goals, -1)
    guessed = _CHEAP_CITY * grid.unpack(sight.obstacles | sight.cities & ~sight.visible)
    gains = (jnp.where(grid.unpack(sight.own), sight.army, -sight.army - guessed) - 1).ravel()

    def step(cells: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        cells += jnp.take_along_axis(strides, cells, 1, mode="promise_in_bounds")
        return cells, cells

    first = jnp.broadcast_to(starts, (goals, len(starts)))
    path = jax.lax.scan(step, first, length=2 * size)[1]
    moved = path != jnp.concatenate([first[None], path[:-1]])
    gained = moved * gains.at[path].get(mode="promise_in_bounds")
    path = jnp.moveaxis(path, 0, -1)
    return _March(path, moved.sum(0), gained.sum(0), gained[:_SHORT_MARCH].sum(0))


def _prospects(sizes: jax.Array, threat: jax.Array, marches: _March) -> jax.Array:
    """`[ARMIES, ...]`: each army's size, what would reach each goal, and how soon."""

    def of_best(x: jax.Array) -> jax.Array:
        return jnp.maximum(x / jnp.maximum(x.max(-1, keepdims=True), 1), -1)

    arriving = sizes + marches.gain
    rows = [
        np.arange(ARMIES) == 0,
        compressed(sizes),
        of_best(sizes),
        compressed(sizes - threat),
        sizes > threat + 1,
        sizes > _CHEAP_CITY + 1,
        of_best(jnp.maximum(arriving[0], 0)),
        *compressed(arriving),
        *(arriving > 0),
        *(marches.steps / 8),
        *of_best(arriving / (marches.steps + 1)),
        *jnp.clip(marches.early_gain / (sizes[0] + 5), -1, 2),
    ]
    return jnp.stack(rows, -1, dtype=jnp.float32)


def _guarding(marches: _March, cells: jax.Array, danger: jax.Array) -> jax.Array:
    """`[ARMIES, ...]`: whether each army blocks the threat's path home, or is nearer to home."""
    lead = marches.steps[1, ARMIES] - marches.steps[1, :ARMIES]
    blocks = (marches.path[1, ARMIES] == cells[:, None]).any(-1)
    rows = [blocks, lead >= 0, compressed(lead), blocks & (danger > 0), (lead >= 0) & (danger > 0)]
    return jnp.stack(rows, -1, dtype=jnp.float32)


def _moves(sight: Sight, closer: Cells, cells: jax.Array, largest: jax.Array) -> jax.Array:
    """`[ARMIES, 4, ...]`: which goals each move approaches, and what it steps on."""
    captures, enemy, cities, crowns = sight.captures, sight.enemy, sight.cities, sight.crowns
    ends = [cities, crowns & sight.own, enemy, grid.around(enemy), grid.around(sight.unexplored)]
    to_target, *to_others = closer.swapaxes(0, 1)
    kinds = [
        to_target,
        ~captures & ~grid.towards(sight.own),
        *to_others,
        captures,
        *(captures & grid.towards(x) for x in (enemy, cities, crowns)),
        *map(grid.towards, ends),
    ]
    signed = jnp.where(grid.unpack(sight.own), sight.army, -sight.army).ravel()
    met = _beside(signed, cells, sight.size)
    sizes = jnp.stack([compressed(met), jnp.clip(met / (largest + 1), -1, 1)], -1)
    return jnp.concatenate([_at(jnp.stack(kinds, 1), cells), sizes], -1)


def _surroundings(sight: Sight, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Five distance-weighted sums at each army `[ARMIES, 5]`, and their slopes `[ARMIES, 4, 5]`.

    The sums are over unseen cells, cities to take, all cells (which measures how central an army
    is), own armies and enemy armies. A slope is the change that a move would bring.
    """
    everything = jnp.full_like(sight.seen, grid.whole(sight.size))
    kinds = [everything & ~sight.seen, sight.cities & ~sight.own, everything]
    armies = grid.unpack(jnp.stack([sight.own, sight.enemy])) * (sight.army - 1).clip(0)
    things = jnp.concatenate([grid.unpack(jnp.stack(kinds)), armies], dtype=jnp.float32)
    line = np.arange(sight.size, dtype=np.float32)
    weights = np.exp(-abs(line - line[:, None]) / _REACH)
    amounts = jnp.log(0.1 + weights @ things @ weights).reshape(len(things), -1).T
    here = amounts.at[cells].get(mode="promise_in_bounds")
    there = _beside(amounts, cells, sight.size)
    return here / 3, (_REACH * (there - here[:, None])).clip(-1, 1)


def _beside(values: jax.Array, cells: jax.Array, size: int) -> jax.Array:
    """`[cells, 4, ...]`: the values `[size², ...]` one step away. Off the board, any value."""
    return values.at[cells[:, None] + np.array(_strides(size))].get(mode="clip")


def _strides(size: int) -> list[int]:
    """What a step in each direction adds to a cell's number."""
    return [size * down + right for down, right in grid.DIRECTIONS]


def _at(sets: Cells, cells: jax.Array) -> jax.Array:
    """`[cells, ...]`: whether each cell is in each of the sets `[..., N]`, as a float."""
    rows, columns = jnp.divmod(cells, sets.shape[-1])
    words = jnp.moveaxis(sets, -1, 0).at[rows].get(mode="promise_in_bounds")
    shifts = columns.astype(np.uint32).reshape(-1, *(1,) * (sets.ndim - 1))
    return (words >> shifts & 1).astype(jnp.float32)


class ArmyActor(nn.Module):
    """Gives logits to the moves of the largest armies. Other moves get almost no probability."""

    board_size: int
    channels: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, inputs: dict[str, jax.Array]) -> jax.Array:
        activation = getattr(jax.nn, self.activation)
        each, moves = inputs["armies"], inputs["moves"]
        board = jnp.concatenate([inputs["board"], each[:, 0]], -1)
        context = activation(dense(32, HIDDEN_GAIN, "context")(board))
        x = each
        for i, size in enumerate(self.channels):
            # Each army sees the board's context, and after the first layer the armies' mean.
            shared = jnp.concatenate([context, x.mean(1)], -1) if i else context
            bias = dense(size, 0.5, f"army_{i}_bias")(shared)[:, None]
            x = activation(dense(size, 1.0, f"army_{i}")(x) + bias)
        x = jnp.concatenate([x, each], -1)
        outputs = dense(moves.shape[-1] + 2, ACTOR_GAIN, "moves")(x)[:, :, None]
        full = outputs[..., -2] + (outputs[..., :-2] * moves).sum(-1)
        # A fixed bias favours moving all of the largest army as the hunter would.
        full += HUNTER_BIAS * (moves[..., NEARS_TARGET] - moves[..., FAILS_TO_CAPTURE])
        full += (HUNTER_BIAS + 1) * each[..., IS_LARGEST, None]
        half = full + outputs[..., -1] - HUNTER_BIAS
        chosen = jnp.stack([full, half], -1).reshape(*each.shape[:2], 8)
        logits = jnp.full((len(each), self.board_size**2, 8), _UNLIKELY)
        rows = jnp.arange(len(each))[:, None]
        logits = logits.at[rows, inputs["cells"]].set(chosen, unique_indices=True)
        passing = dense(1, ACTOR_GAIN, "pass")(context)
        return jnp.concatenate([logits.reshape(len(each), -1), passing], -1)
