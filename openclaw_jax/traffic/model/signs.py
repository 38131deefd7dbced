"""The rules for signs, which hold whatever a controller asks for."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.record import Record
from openclaw_jax.traffic.model.layout import Layout


class Posted(Record):
    """What the signs show."""

    levels: jax.Array  # [signs]: places in the list of limits
    locked: jax.Array  # [signs]: minutes until each may change


class SignRules:
    """Turns wishes into limits that may be shown.

    A wish is a ceiling. Each sign shows the highest limit at which all wishes are met, so the
    neighbours of a low limit lead down to it. Where the rules do not yet let a sign go as low as
    wished, it goes as low as they allow.
    """

    def __init__(self, layout: Layout) -> None:
        rules, count = layout.rules, len(layout.signs)
        self.limits = np.array(rules.limits)
        self.top, self.hold = len(self.limits) - 1, rules.hold_minutes
        self._lowest_next, self._highest_next = self._within(rules.period_step)

        # Signs are neighbours if one's limit holds up to the other. They form rows.
        starts, ends = np.array(layout.zones).T
        opens_row = np.concatenate([[True], starts[1:] > ends[:-1]])
        row, places = opens_row.cumsum(), np.arange(count)
        self._apart = np.where(row == row[:, None], np.abs(places - places[:, None]), count)
        lower, higher = self._within(rules.neighbour_step)
        # The first sign of a row has the road's own limit for a neighbour.
        self._least = np.where(opens_row, lower[self.top], 0)
        # By distance and level, the range of a sign so far away. The last entry is for other rows.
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
        """The highest limit everywhere, and free to change."""
        count = len(self._least)
        return Posted(jnp.full(count, self.top, jnp.int32), jnp.zeros(count, jnp.int32))

    def post(self, posted: Posted, wished: jax.Array) -> Posted:
        """The next minute's signs."""

        def look_up(table: np.ndarray, *indices: jax.Array | np.ndarray) -> jax.Array:
            return jnp.asarray(table, jnp.int32)[indices]

        now, free = posted.levels, posted.locked == 0
        lowest = jnp.maximum(jnp.where(free, look_up(self._lowest_next, now), now), self._least)
        highest = jnp.where(free, look_up(self._highest_next, now), now)
        lowest = look_up(self._down, self._apart, lowest).max(1)
        ceilings = jnp.clip(wished, lowest, highest).astype(jnp.int32)
        levels = look_up(self._up, self._apart, ceilings).min(1)
        locked = jnp.where(levels != now, self.hold, posted.locked)
        return Posted(levels, jnp.maximum(locked - 1, 0))

    def shares(self, levels: jax.Array) -> jax.Array:
        """The limits of these levels, as shares of the highest one."""
        return jnp.asarray(self.limits / self.limits[-1], jnp.float32)[levels]
