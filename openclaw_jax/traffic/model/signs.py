"""The rules for signs, which hold whatever a controller asks for."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.traffic.model.layout import Layout


class Posted(Record):
    """What the signs and the meters show."""

    levels: jax.Array  # [signs]: indices into the list of limits
    locked: jax.Array  # [signs]: minutes until each may change
    meters: Any = None  # [meters]: their levels; None on a road without any


class SignRules:
    """Turns requested limits into limits that may be shown.

    A request is an upper bound. Each sign shows the highest limit that meets all requests within
    the rules, so the neighbours of a low limit step down to it. A sign that may not yet go as low
    as requested goes as low as it may.
    """

    def __init__(self, layout: Layout) -> None:
        rules, count = layout.rules, len(layout.signs)
        self.limits = np.array(rules.limits)
        self.top, self.hold = len(self.limits) - 1, rules.hold_minutes
        self._lowest_next, self._highest_next = self._within(rules.period_step)

        # Two signs are neighbours if one's limit holds up to the other. A row is a run of them.
        starts, ends = np.reshape(layout.zones, (count, 2)).T
        opens_row = starts > np.append(-1, ends)[:-1]
        row, places = opens_row.cumsum(), np.arange(count)
        self._apart = np.where(row == row[:, None], np.abs(places - places[:, None]), count)
        lower, higher = self._within(rules.neighbour_step)
        # The first sign of a row must stay within a step of the road's own limit.
        self._least = np.where(opens_row, lower[self.top], 0)
        # `_down[d, level]` and `_up[d, level]` bound a sign that is d signs away from one that
        # shows `level`. The last d stands for signs in other rows, which are not bound.
        down, up = [np.arange(self.top + 1)], [np.arange(self.top + 1)]
        for _ in range(count - 1):
            down.append(lower[down[-1]])
            up.append(higher[up[-1]])
        self._down = np.array([*down, np.zeros_like(lower)])
        self._up = np.array([*up, np.full_like(higher, self.top)])

    def _within(self, step: float | None) -> tuple[np.ndarray, np.ndarray]:
        """For each level, the lowest and the highest that are at most a step away."""
        reach = np.inf if step is None else step + 1e-9
        lowest = np.searchsorted(self.limits, self.limits - reach)
        return lowest, np.searchsorted(self.limits, self.limits + reach) - 1

    def blank(self) -> Posted:
        """Signs that all show the highest limit, and are free to change."""
        count = len(self._least)
        return Posted(jnp.full(count, self.top, jnp.int32), jnp.zeros(count, jnp.int32))

    def post(self, posted: Posted, requested: jax.Array) -> Posted:
        """What the signs show in the next minute, given the requested levels `[signs]`."""

        def look_up(table: np.ndarray, *indices: jax.Array | np.ndarray) -> jax.Array:
            return jnp.asarray(table, jnp.int32)[indices]

        now, free = posted.levels, posted.locked == 0
        lowest = jnp.maximum(jnp.where(free, look_up(self._lowest_next, now), now), self._least)
        highest = jnp.where(free, look_up(self._highest_next, now), now)
        lowest = look_up(self._down, self._apart, lowest).max(1, initial=0)
        ceilings = jnp.clip(requested, lowest, highest).astype(jnp.int32)
        levels = look_up(self._up, self._apart, ceilings).min(1, initial=self.top)
        locked = jnp.where(levels != now, self.hold, posted.locked)
        return posted.replace(levels=levels, locked=jnp.maximum(locked - 1, 0))

    def shares(self, levels: jax.Array) -> jax.Array:
        """The limits of these levels, as shares of the highest one."""
        return jnp.asarray(self.limits / self.limits[-1], jnp.float32)[levels]
