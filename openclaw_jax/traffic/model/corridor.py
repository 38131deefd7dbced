"""Corridor-v0: a road from a corridor file, whose agent sees only noisy detectors."""

import functools
import tomllib
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, MultiDiscrete
from openclaw_jax.traffic.counts.reading import Days
from openclaw_jax.traffic.model.cells import Cells, Diagram, Minute, Vehicles
from openclaw_jax.traffic.model.corridor_counts import read_corridor_demand
from openclaw_jax.traffic.model.demand import RushHour
from openclaw_jax.traffic.model.layout import Layout, checked_layout, read_layout
from openclaw_jax.traffic.model.recorded import DemandEnv
from openclaw_jax.traffic.model.signs import Posted, SignRules

# An observation holds (value − centre) / unit. Flows are per lane, and speeds are shares of the
# highest limit. They do not depend on the `[model]`, so a run can act on a recalibrated road.
_FLOW, _SPEED, _DENSITY, _RAMP = (1500, 400), (0.7, 0.3), (20, 15), (800, 400)


class Readings(Record):
    """The detectors' readings. Flows are moving averages, with weight 0.5 on the last minute."""

    flows: jax.Array  # [detectors] veh/h
    speeds: jax.Array  # [detectors] km/h
    entering: jax.Array  # [entries] veh/h

    def updated(self, last: "Readings | Minute") -> "Readings":
        """The readings after one more minute's measurements."""
        flows, entering = (self.flows + last.flows) / 2, (self.entering + last.entering) / 2
        return Readings(flows, last.speeds, entering)


class CorridorState(Record):
    """The road after `minute` minutes."""

    vehicles: Vehicles
    posted: Posted
    readings: Readings
    diagram: Diagram  # this day's
    day: Any  # a RushHour for each entry, or the index of a recorded day
    minute: jax.Array
    total_time_spent: jax.Array  # vehicle-hours
    delay: jax.Array  # vehicle-hours, in the last minute


class Trace(Record):
    """What happened under one controller. Each array starts with the axes `[days, minutes]`."""

    minutes: Minute
    levels: Any  # the level that each sign showed


@functools.lru_cache(maxsize=32)
def _parts(road: str) -> tuple[Layout, Cells, SignRules]:
    layout = checked_layout(tomllib.loads(road), "The corridor")
    return layout, Cells.of(layout), SignRules(layout)


def _as_text(road: str | Path) -> str:
    return road if isinstance(road, str) and "\n" in road else read_layout(road).to_toml()


def _for_demand(layout: Layout) -> tuple[Any, ...]:
    """All of a corridor that decides what demand its counts give."""
    entries = layout.origin, layout.on_ramps, layout.off_ramps
    return layout.counts, layout.lanes_at(0), *entries


class Corridor(DemandEnv):
    """Post speed limits every minute on a road of your own, within its rules for signs.

    The action requests a level for each sign. The score is the total time spent, in
    vehicle-hours. The reward is three times the fall in a minute's delay, less the cost of signs.
    Its sum is nearly the same for every policy, so it teaches only with `gamma` well below 1.

    `demand` is "random", "nominal", a file of counts, or an array `[days, minutes, entries]` of
    flows at the origin and on each on-ramp. Each episode draws a day.

    >>> Corridor().action_space
    MultiDiscrete([9, 9, 9, 9])
    """

    road: str | Path = setting("example", "A corridor file, or example.")
    sensors: Literal["detectors", "everything"] = setting(
        "detectors", "What the agent sees; everything adds each cell's density and each queue."
    )
    noise: float = setting(0.05, "Standard deviation of a reading, as a share of it.", high=0.3)
    variation: float = setting(
        0.05, "In training, a day's capacity and compliance vary by up to this share.", high=0.3
    )
    sign_cost: float = setting(
        0.01, "Reward lost for each change of a sign, and for each minute that it is lowered."
    )
    capacity_drop: float | None = setting(None, "Overrides the corridor file's value.", high=0.5)
    compliance: float | None = setting(None, "Overrides the corridor file's value.", high=1)
    exit_shares: np.ndarray | None = setting(
        None, "`[days, off-ramps]`: overrides the corridor file's shares. Counts fill it in."
    )

    def validate(self) -> None:
        # The file is read now, so that a saved run holds its text and not a path.
        vars(self)["road"] = _as_text(self.road)
        super().validate()
        if isinstance(self.demand, str) and not all(entry.peak for entry in self.layout.entries):
            raise InputError(
                f"demand={self.demand!r} needs a rush hour's flow for [origin] and for each of "
                "[[on_ramps]], as in peak = 1200. Add those, or give a file of counts as demand."
            )
        if isinstance(self.exit_shares, np.ndarray | list | tuple):
            shares = vars(self)["exit_shares"] = np.array(self.exit_shares, np.float32)
            shape = (len(self.demand), len(self.layout.off_ramps))  # type: ignore[arg-type]
            fits = not isinstance(self.demand, str) and shares.shape == shape
            if not fits or not ((shares >= 0) & (shares <= 0.9)).all():
                raise InputError(
                    "exit_shares must hold a share from 0 to 0.9 for each recorded day and each "
                    f"off-ramp, got shape {shares.shape}. Leave it out to use the file's."
                )

    @property
    def layout(self) -> Layout:
        """The content of the corridor file."""
        return _parts(self.road)[0]

    @property
    def cells(self) -> Cells:
        """The road as the model divides it."""
        return _parts(self.road)[1]

    @property
    def rules(self) -> SignRules:
        """The rules for signs."""
        return _parts(self.road)[2]

    @property
    def diagram(self) -> Diagram:
        """How traffic behaves on an average day."""
        changes = {"capacity_drop": self.capacity_drop, "compliance": self.compliance}
        return Diagram.of(self.layout).replace(
            **{k: x for k, x in changes.items() if x is not None}
        )

    @property
    def entries(self) -> int:
        return len(self.layout.entries)

    @property
    def data_notes(self) -> tuple[str, ...]:
        cells, layout = self.cells, self.layout
        covered = [
            f"{place / layout.km:g}"
            for cell, place in enumerate(cells.edges[:-1])
            if cells.is_bottleneck[cell] and cells.signs[cell] == cells.signs[cell - 1] >= 0
        ]
        if not covered:
            return super().data_notes
        return *super().data_notes, (
            f"A sign's limit holds through the merge or lane drop at {', '.join(covered)} "
            f"{layout.length_unit}, so it lowers the capacity there too. To relieve one, end a "
            "limit some way before it, with `until`."
        )

    def read_days(self, path: str | Path, options: dict[str, Any]) -> Days:
        return read_corridor_demand(path, self.layout, self.layout.count_options(options))

    def usual_options(self, changes: dict[str, Any]) -> dict[str, Any]:
        return super().usual_options(changes) | (self._layout_after(changes).counts or {})

    def _layout_after(self, changes: dict[str, Any]) -> Layout:
        return _parts(_as_text(changes.get("road", self.road)))[0]

    def reads_counts_anew(self, changes: dict[str, Any]) -> list[str]:
        names = super().reads_counts_anew(changes)
        if not self.notes:  # the demand came as an array
            return names
        if _for_demand(self._layout_after(changes)) != _for_demand(self.layout):
            names.append("road")
        if self.source and changes.get("exit_shares", ()) is None:
            names.append("exit_shares")
        return names

    @property
    def observation_space(self) -> Box:
        size = 3 * len(self.layout.detectors) + self.entries + 2 * len(self.layout.signs)
        if self.sensors == "everything":
            size += len(self.cells.lanes) + self.entries
        return Box(-np.inf, np.inf, (size,))

    @property
    def action_space(self) -> MultiDiscrete:
        return MultiDiscrete([len(self.rules.limits)] * len(self.layout.signs))

    def reset(self, key: jax.Array) -> tuple[CorridorState, jax.Array]:
        day_key, diagram_key = draws.split(key, 2)
        day: Any
        if not isinstance(self.demand, str):
            day = draws.below(draws.uniform(day_key, ()), len(jnp.asarray(self.demand)))
        elif self.demand == "random":
            day = jax.vmap(RushHour.random)(draws.split(day_key, self.entries))
        else:
            day = jax.vmap(RushHour.nominal, axis_size=self.entries)()
        usual, factors = self.diagram, 1 + self.variation * draws.uniform(diagram_key, (2,), -1, 1)
        diagram = usual.replace(
            capacity=factors[0] * usual.capacity,
            compliance=jnp.minimum(factors[1] * usual.compliance, 1),
        )
        return self.start_day(day, diagram)

    def start_day(self, day: Any, diagram: Diagram) -> tuple[CorridorState, jax.Array]:
        """Like `reset`, but for a given day and diagram."""
        diagram, minute = jax.tree.map(jnp.float32, diagram), jnp.int32(0)
        demand, shares = self.demand_at(day, minute), self.exit_shares_of(day)
        flows = self.cells.passing(demand, shares)[self.cells.detector_cells]
        state = CorridorState(
            self.cells.at_start(diagram, demand, shares),
            self.rules.blank(),
            Readings(flows, jnp.full_like(flows, diagram.free_speed), demand),
            diagram,
            day,
            minute,
            jnp.float32(0),
            jnp.float32(0),
        )
        return state, self.observe(state.readings, state.posted, state.vehicles)

    def step(
        self, key: jax.Array, state: CorridorState, action: jax.Array
    ) -> tuple[CorridorState, jax.Array, jax.Array, bool]:
        after, obs, _ = self.advance(key, state, action)
        return after, obs, self.reward(state.delay - after.delay, state.posted, after.posted), False

    def reward(self, fall_in_delay: Any, before: Posted, after: Posted) -> jax.Array:
        """The reward of a minute in which the signs went from `before` to `after`."""
        changed = (after.levels != before.levels).sum()
        lowered = (after.levels < self.rules.top).sum()
        return 3 * fall_in_delay - self.sign_cost * (changed + lowered)

    def advance(
        self, key: jax.Array, state: CorridorState, action: jax.Array
    ) -> tuple[CorridorState, jax.Array, Minute]:
        """Like `step`, but it returns the minute's measurements and no reward."""
        day_key, *noise_keys = draws.split(key, 4)
        posted = self.rules.post(state.posted, action)
        vehicles, minute = self.cells.advance(
            state.diagram,
            state.vehicles,
            self.rules.shares(posted.levels),
            self.demand_at(state.day, state.minute),
            self.exit_shares_of(state.day),
        )
        exact = minute.flows, minute.speeds, minute.entering
        noisy = [
            x * jnp.maximum(1 + self.noise * draws.normal(noise_key, x.shape), 0)
            for x, noise_key in zip(exact, noise_keys, strict=True)
        ]
        after = state.replace(
            vehicles=vehicles,
            posted=posted,
            readings=state.readings.updated(Readings(*noisy)),
            day=self.a_minute_later(day_key, state.day),
            minute=state.minute + 1,
            delay=minute.time_spent - minute.distance / state.diagram.free_speed,
            total_time_spent=state.total_time_spent + minute.time_spent,
        )
        return after, self.observe(after.readings, posted, vehicles), minute

    def a_minute_later(self, key: jax.Array, day: Any) -> Any:
        """The day with the next minute's noise in its demand. Only a random day has noise."""
        if self.has_random_demand:
            return jax.vmap(RushHour.a_minute_later)(day, draws.split(key, self.entries))
        return day

    def demand_at(self, day: Any, minute: jax.Array) -> jax.Array:
        """`[entries]`: the demand during this minute."""
        if not isinstance(self.demand, str):
            return self.recorded_demand(day, minute)
        shares = jax.vmap(RushHour.shares_of_peak, (0, None))(day, minute)
        peaks = np.array([x.peak for x in self.layout.entries], np.float32)
        return self.demand_scale * peaks * jnp.concatenate([shares[:1, 0], shares[1:, 1]])

    def exit_shares_of(self, day: Any) -> jax.Array:
        """`[off-ramps]`: the share of the passing vehicles that takes each exit."""
        if self.exit_shares is None:
            return jnp.array([ramp.share for ramp in self.layout.off_ramps], jnp.float32)
        return jnp.asarray(self.exit_shares)[day]

    def observe(self, readings: Readings, posted: Posted, vehicles: Vehicles) -> jax.Array:
        """The observation. It includes `vehicles` only with `sensors="everything"`."""
        lanes, top = self.cells.lanes, self.layout.km * self.rules.limits[-1]
        flows = readings.flows / lanes[self.cells.detector_cells]
        parts = [
            _centred(flows, _FLOW),
            _centred(readings.speeds / top, _SPEED),
            _centred(measured_density(flows, readings.speeds), _DENSITY),
            _centred(readings.entering[:1] / lanes[0], _FLOW),
            _centred(readings.entering[1:], _RAMP),
            _centred(self.rules.shares(posted.levels), _SPEED),
            posted.locked / self.rules.hold,
        ]
        if self.sensors == "everything":
            parts += [_centred(vehicles.density, _DENSITY), jnp.log1p(vehicles.queues / 50)]
        return jnp.concatenate(parts, dtype=jnp.float32)

    def read_sensors(self, obs: jax.Array) -> tuple[Readings, jax.Array]:
        """The readings in one observation, and each sign's limit as a share of the highest."""
        count, lanes = len(self.layout.detectors), self.cells.lanes
        sizes = np.cumsum([count, count, count, 1, self.entries - 1, len(self.layout.signs)])
        flows, speeds, _, origin, ramps, limits, _ = jnp.split(obs, sizes)
        return Readings(
            _restored(flows, _FLOW) * lanes[self.cells.detector_cells],
            _restored(speeds, _SPEED) * self.layout.km * self.rules.limits[-1],
            jnp.concatenate([_restored(origin, _FLOW) * lanes[0], _restored(ramps, _RAMP)]),
        ), _restored(limits, _SPEED)


def measured_density(lane_flows: jax.Array, speeds: jax.Array) -> jax.Array:
    """Flow over speed, capped at 100. The small terms give a standstill that density too."""
    return jnp.minimum((lane_flows + 10) / (speeds + 0.1), 100)


def _centred(values: jax.Array, scale: tuple[float, float]) -> jax.Array:
    return (values - scale[0]) / scale[1]


def _restored(values: jax.Array, scale: tuple[float, float]) -> jax.Array:
    return values * scale[1] + scale[0]
