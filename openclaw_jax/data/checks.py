"""Turning users' arrays into transitions, or refusing them with the row that is wrong."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.pytree import PyTree, structure_of
from openclaw_jax.core.spaces import Box, Choices, Space
from openclaw_jax.core.spec import Spec, flat_mask

MAX_ROWS = 2**31 - 1
_BLOCK_NUMBERS = 2**20  # rows are tested in blocks, so that no test needs much memory
_ANY_NUMBER, _FLAG = Box(-np.inf, np.inf, ()), Box(0, 1, (), bool)


def checked_transitions(spec: Spec, given: Mapping[str, Any]) -> Transition:
    """Transitions `[N]` in the dtypes of their spaces. An array that has those is not copied."""
    count = _count_rows(given["reward"])

    def column(name: str, spaces: PyTree) -> PyTree:
        return _column(name, given[name], spaces, count)

    seen, masks = spec.observation_space, [None, None]
    if spec.masked:
        if not spec.mask_size:
            raise InputError(f"An action mask needs a Discrete space, not {spec.action_space}.")
        legal = Box(0, 1, (spec.mask_size,), bool)
        for i, name in enumerate(("action_mask", "next_action_mask")):
            if given.get(name) is None:
                raise InputError(
                    f"{name} is missing. Give both action_mask and next_action_mask, or neither."
                )
            is_flat = isinstance(given[name], np.ndarray | jax.Array) and given[name].ndim == 2
            mask = given[name] if is_flat else flat_mask(spec.action_space, given[name], np)
            masks[i] = _column(name, mask, legal, count)
    terminated, truncated = column("terminated", _FLAG), column("truncated", _FLAG)
    checked = Transition(
        obs=column("obs", seen),
        action_mask=masks[0],
        action=column("action", spec.action_space),
        reward=column("reward", _ANY_NUMBER),
        next_obs=column("next_obs", seen),
        next_action_mask=masks[1],
        terminated=terminated,
        truncated=truncated & ~terminated,
        extras=(),
    )
    if spec.masked:
        _check_legal(spec, checked)
    return checked


def in_blocks(test: Callable[..., Any], *columns: np.ndarray) -> np.ndarray:
    """`[N]` bool: for which rows `test` is true of every entry."""
    count, found = len(columns[0]), np.empty(len(columns[0]), bool)
    size = max(1, _BLOCK_NUMBERS * count // max(columns[0].size, 1))
    for first in range(0, count, size):
        passed = test(*(x[first : first + size] for x in columns))
        found[first : first + size] = passed.reshape(len(passed), -1).all(1)
    return found


def _count_rows(reward: Any) -> int:
    shape = _array("reward", reward).shape
    if not shape or shape[1:] not in ((), (1,)) or not 0 < shape[0] <= MAX_ROWS:
        raise InputError(
            f"reward has the shape {shape}. It needs one number for each transition, of which "
            f"there may be from 1 to {MAX_ROWS:,}. Join the episodes along the first axis."
        )
    return shape[0]


def _array(name: str, given: Any) -> np.ndarray:
    try:
        x = np.asarray(given)
    except ValueError:
        shapes = [np.shape(row) for row in given]
        row = next(i for i, shape in enumerate(shapes) if shape != shapes[0])
        raise InputError(
            f"In row {row}, {name} has the shape {shapes[row]}, and in row 0 {shapes[0]}. All rows "
            "need the same shape."
        ) from None
    if x.dtype.kind not in "biuf" and not jax.dtypes.issubdtype(x.dtype, np.floating):
        raise InputError(f"{name} must hold numbers, got {x.dtype}. Try np.asarray({name}, float).")
    return x


def _column(name: str, given: Any, spaces: PyTree, count: int) -> PyTree:
    try:
        parts = structure_of(spaces).flatten_up_to(given)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must have the structure of {spaces}, with an array of all rows in the place "
            "of each space."
        ) from None
    labels = [f"{name}{jax.tree_util.keystr(x)}" for x, _ in jax.tree.leaves_with_path(spaces)]
    triples = zip(labels, parts, jax.tree.leaves(spaces), strict=True)
    return structure_of(spaces).unflatten(_part(*triple, count) for triple in triples)


def _part(name: str, given: Any, space: Space, count: int) -> np.ndarray:
    x, wanted = _array(name, given), (count, *space.shape)
    if space is _FLAG and not x.ndim:
        x = np.broadcast_to(x, wanted)
    if x.shape != wanted and {x.shape, wanted} != {(count,), (count, 1)}:
        is_cut = x.ndim and x.shape[1:] == wanted[1:]
        extra = f" Row {min(len(x), count)} is incomplete." if is_cut else ""
        raise InputError(
            f"{name} has the shape {x.shape}, where {wanted} is needed: one row for each of the "
            f"{count:,} rewards.{extra}"
        )
    x = x.reshape(wanted)

    def refuse_unless(test: Callable[[np.ndarray], np.ndarray], fault: str) -> None:
        if not (passed := in_blocks(test, x)).all():
            row = int(np.argmin(passed))
            shown = np.array2string(x[row], threshold=12, separator=", ").replace("nan", "NaN")
            others = f" So it is in {more:,} more rows." if (more := (~passed).sum() - 1) else ""
            raise InputError(f"In row {row}, {name} is {shown}, {fault}{others}")

    if x.dtype.kind not in "biu":
        refuse_unless(lambda x: np.abs(x) <= np.finfo(np.float32).max, "and it must be finite.")
    is_action = name.startswith("action") and "mask" not in name
    if space.dtype == bool and not is_action:
        refuse_unless(lambda x: (x == 0) | (x == 1), "and it must be true or false, or 1 or 0.")
    elif isinstance(space, Choices):
        refuse_unless(space.within, f"which is outside {space}.")
    elif space.dtype.kind != "f":
        refuse_unless(lambda x: x == x.astype(space.dtype), f"and {space} holds {space.dtype}.")
    if is_action and isinstance(space, Box):
        advice = "If the environment clipped it, clip it too, as with np.clip."
        refuse_unless(
            lambda x: space.within(x.astype(space.dtype)), f"which is outside {space}. {advice}"
        )
    return np.ascontiguousarray(x, space.dtype)


def _check_legal(spec: Spec, rows: Transition) -> None:
    """Refuse an action that its mask forbids. A mask that allows nothing counts as allowing all."""
    start, count, masks = 0, len(rows.reward), np.asarray(rows.action_mask)
    for space, action in zip(*map(jax.tree.leaves, (spec.action_space, rows.action)), strict=True):
        if not isinstance(space, Choices):
            continue
        indices = space.to_index(action).reshape(count, -1).T
        for size, index in zip(space.sizes, indices, strict=True):
            mask, start = masks[:, start : start + size], start + size
            is_legal = np.take_along_axis(mask, index[:, None].astype(int), 1)[:, 0] | ~mask.any(1)
            if not is_legal.all():
                row = int(np.argmin(is_legal))
                raise InputError(
                    f"In row {row}, the action is {action[row]}, which its action_mask forbids. "
                    "True means legal."
                )
