"""Jumanji environments, inside the compiled program."""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete, Space
from openclaw_jax.envs.adapters import pictures
from openclaw_jax.envs.adapters.suite import Step, Suite, raw_key
from openclaw_jax.envs.base import NO_LIMIT


class Puzzle(Record):
    """Jumanji's state, and the action mask that came in the observation."""

    state: PyTree
    action_mask: jax.Array | None
    # None in Jumanji's own tasks, which truncate only at their time limit.
    truncated: jax.Array | None = marked_field(zero_if_not_stored=True)


class Jumanji(Suite):
    """A Jumanji environment. Observations are dicts, and their "action_mask" is obeyed.

    Where the mask is over combinations of choices, as Sudoku's (row, column, digit), the action
    is one `Discrete` number for each combination, in the order of `numpy.ravel_multi_index`.
    Several agents are controlled as one, which gets the sum of their rewards. `last_info` and
    `summed_info` take keys of Jumanji's `extras`.
    """

    library = "jumanji"
    costly_reset = True

    @classmethod
    def tasks(cls) -> list[str]:
        return sorted(require("jumanji", "jumanji").registered_environments())

    def _make(self, name: str, **options: Any) -> Any:
        return require("jumanji", "jumanji").make(name, **options)

    def _check(self, inner: Any) -> None:
        if getattr(inner, "unwrapped", None) is not inner:
            raise InputError("Pass a Jumanji environment without wrappers, or its name.")
        if self.max_steps > self._own_limit():
            raise InputError(
                f"max_steps can only shorten episodes, and these end after {self._own_limit()} "
                f"steps. Try time_limit={self.max_steps}."
            )

    def _own_limit(self) -> int:
        return int(getattr(self._inner, "time_limit", NO_LIMIT))

    @property
    def _mask_shape(self) -> tuple[int, ...] | None:
        mask = self._first_types[0].action_mask
        return None if mask is None else mask.shape

    @property
    def _has_joint_mask(self) -> bool:
        sizes = np.asarray(getattr(self._inner.action_spec, "num_values", ()))
        return sizes.size > 1 and self._mask_shape == tuple(sizes.tolist())

    @property
    def action_space(self) -> Space:
        spec, mask = self._inner.action_spec, self._mask_shape
        if not hasattr(spec, "minimum"):
            raise InputError(f"The action spec {spec!r} is not supported. Use a bounded array.")
        if jnp.issubdtype(spec.dtype, jnp.floating):
            return Box(np.asarray(spec.minimum), np.asarray(spec.maximum), spec.shape)
        if self._has_joint_mask:
            return Discrete(np.asarray(spec.num_values).prod())
        sizes = np.asarray(spec.maximum) + 1 if mask is None else mask[-1]
        return MultiDiscrete(np.broadcast_to(sizes, spec.shape)) if spec.shape else Discrete(sizes)

    def _begin(self, key: Key) -> tuple[Puzzle, Obs]:
        return self._seen(*self._inner.reset(raw_key(key)))

    def _advance(self, key: Key, state: Puzzle, action: Action) -> Step:
        inner = self._inner
        if self._has_joint_mask:
            action = jnp.stack(jnp.unravel_index(action, self._mask_shape or ()))
        action = action.astype(inner.action_spec.dtype)
        after, timestep = inner.step(jax.tree.map(lambda x: x, state.state), action)
        terminated = self._has_terminated(timestep)
        if hasattr(inner, "time_limit"):
            # Most tasks report their time limit as termination, so ask again with a later limit.
            later = copy.copy(inner)
            later.time_limit += 1
            terminated &= self._has_terminated(later.step(state.state, action)[1])
        return Step(
            *self._seen(after, timestep), timestep.reward.sum(), terminated, timestep.extras or {}
        )

    def _has_terminated(self, timestep: Any) -> jax.Array:
        """A last step whose discount is not 0 is Jumanji's `truncation`."""
        return timestep.last() & (jnp.all(timestep.discount == 0) if self._is_users else True)

    def _seen(self, state: PyTree, timestep: Any) -> tuple[Puzzle, Obs]:
        observation, truncated = timestep.observation, None
        if self._is_users:
            truncated = timestep.last() & ~self._has_terminated(timestep)
        mask = getattr(observation, "action_mask", None)
        return Puzzle(state, mask, truncated), _as_dicts(observation)

    def _picture(self, state: Any) -> Any:
        if not hasattr(self._inner, "animate"):
            return None
        with pictures.unshown_figures():  # some animations leave out their first state
            own = jax.tree.map(jnp.asarray, state.state)
            return pictures.of_animation(self._inner.animate([own, own]))

    def _cut_short(self, state: Puzzle) -> Any:
        return False if state.truncated is None else state.truncated

    def _legal(self, state: Puzzle) -> Any:
        if self._mask_shape is None or isinstance(self.action_space, Box):
            return None
        mask = jnp.asarray(state.action_mask, bool)
        mask = mask.ravel() if self._has_joint_mask else mask
        return (mask | ~mask.any(-1, keepdims=True)).ravel()  # a trapped snake still has to move


def _as_dicts(part: Any) -> Obs:
    if hasattr(part, "_asdict"):
        return {name: _as_dicts(x) for name, x in part._asdict().items()}
    if dataclasses.is_dataclass(part):
        return {name: _as_dicts(x) for name, x in vars(part).items()}
    return jnp.asarray(part)
