"""Corridor-v0: a road from a corridor file, whose agent sees only noisy detectors."""

import functools
import tomllib
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.record import Record
from openclaw_jax.core.settings import setting
from openclaw_jax.core.spaces import Box, MultiDiscrete
from openclaw_jax.traffic.counts.reading import Days
from openclaw_jax.traffic.model import observation
from openclaw_jax.traffic.model.cells import Cells, Minute, Vehicles, before_meters
from openclaw_jax.traffic.model.corridor_counts import read_corridor_demand
from openclaw_jax.traffic.model.demand import RushHour
from openclaw_jax.traffic.model.diagram import Diagram, drifted
from openclaw_jax.traffic.model.layout import Fitted, Layout
from openclaw_jax.traffic.model.layout_file import checked_layout, read_layout
from openclaw_jax.traffic.model.meters import OFF, MeterRules
from openclaw_jax.traffic.model.readings import Readings
from openclaw_jax.traffic.model.recorded import DemandEnv
from openclaw_jax.traffic.model.signs import Posted, SignRules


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
    luck: Any = None  # [bottlenecks], if the file gives their capacity a spread


class Trace(Record):
    """What happened under one controller. Each array starts with the axes `[days, minutes]`."""

    minutes: Minute
    levels: Any  # the level that each sign showed
    rates: Any  # veh/h at each meter; infinite while it stays green


@functools.lru_cache(maxsize=32)
def _parts(road: str) -> tuple[Layout, Cells, SignRules, MeterRules]:
    layout = checked_layout(tomllib.loads(road), "The corridor")
    return layout, Cells.of(layout), SignRules(layout), MeterRules(layout)


def _as_text(road: str | Path) -> str:
    return road if isinstance(road, str) and "\n" in road else read_layout(road).to_toml()


def _for_demand(layout: Layout) -> tuple[Any, ...]:
    """All of a corridor that decides what demand its counts give."""
    on_ramps = [(ramp.at, ramp.peak, ramp.station) for ramp in layout.on_ramps]
    others = layout.origin, layout.off_ramps, layout.detectors
    return layout.counts, layout.lanes_at(0), on_ramps, *others


class Corridor(DemandEnv):
    """Set speed limits and ramp meters every minute on a road of your own, within its rules.

    The action requests a level for each sign, and then for each meter. The score is the total time
    spent, in vehicle-hours. The reward is three times the fall in a minute's delay, less the cost
    of signs and meters. Its sum is nearly the same for every policy, so it teaches only with
    `gamma` well below 1.

    `demand` is "random", "nominal", a file of counts, or an array `[days, minutes, entries]` of
    flows at the origin and on each on-ramp. Each episode draws a day.

    >>> Corridor().action_space
    MultiDiscrete([9, 9, 9, 9, 17])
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
        0.01, "Reward lost for a change of a sign, and for each minute that one or a meter is on."
    )
    capacity_drop: float | None = setting(None, "Overrides the corridor file's value.", high=0.5)
    compliance: float | None = setting(None, "Overrides the corridor file's value.", high=1)
    exit_shares: np.ndarray | None = setting(
        None, "`[days, off-ramps]` or `[days, minutes, off-ramps]`, in place of the file's shares."
    )
    measured: np.ndarray | None = setting(
        None, "`[days, minutes, detectors, 2]`: the counts' flows and speeds, to check the model."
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
            days, ramps = len(self.demand), len(self.layout.off_ramps)  # type: ignore[arg-type]
            shapes = (days, ramps), (days, self.max_steps, ramps)
            fits = not isinstance(self.demand, str) and shares.shape in shapes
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
    def meters(self) -> MeterRules:
        """The rules for ramp meters."""
        return _parts(self.road)[3]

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
        return Box(-np.inf, np.inf, (observation.size(self),))

    @property
    def action_space(self) -> MultiDiscrete:
        signs = [len(self.rules.limits)] * len(self.layout.signs)
        return MultiDiscrete(signs + [OFF + 1] * len(self.layout.meters))

    def reset(self, key: jax.Array) -> tuple[CorridorState, jax.Array]:
        day_key, diagram_key, fit_key, luck_key = draws.split(key, 4)
        day: Any
        if not isinstance(self.demand, str):
            day = draws.below(draws.uniform(day_key, ()), len(jnp.asarray(self.demand)))
        elif self.demand == "random":
            day = jax.vmap(RushHour.random)(draws.split(day_key, self.entries))
        else:
            day = jax.vmap(RushHour.nominal, axis_size=self.entries)()
        usual = self._within_intervals(fit_key)
        factors = 1 + self.variation * draws.uniform(diagram_key, (2,), -1, 1)
        diagram = usual.replace(
            capacity=factors[0] * usual.capacity,
            compliance=jnp.minimum(factors[1] * usual.compliance, 1),
        )
        return self.start_day(luck_key, day, diagram)

    def _within_intervals(self, key: jax.Array) -> Diagram:
        """A diagram that is drawn from the calibration's intervals."""
        diagram, layout = self.diagram, self.layout
        names = get_args(Fitted)
        shares = dict(zip(names, draws.uniform(key, (len(names),)), strict=True))
        # The counts tell the flow out of a queue well, so a higher capacity has a larger drop.
        shares["capacity_drop"] = shares["capacity"]
        for name, (low, high) in layout.intervals.items():
            # A value that the user has set, in the file or as a setting, stays as it is.
            is_overridden = name == "capacity_drop" and self.capacity_drop is not None
            if low <= (getattr(layout.model, name) or 0) <= high and not is_overridden:
                unit = layout.km if name.endswith("speed") else 1
                diagram = diagram.replace(**{name: unit * (low + shares[name] * (high - low))})
        return diagram

    def start_day(
        self, key: jax.Array, day: Any, diagram: Diagram
    ) -> tuple[CorridorState, jax.Array]:
        """Like `reset`, but for a given day and diagram."""
        diagram, minute = jax.tree.map(jnp.float32, diagram), jnp.int32(0)
        demand, shares = self.demand_at(day, minute), self.exit_shares_at(day, minute)
        flows = self.cells.passing(demand, shares)[self.cells.detector_cells]
        vehicles = self.cells.at_start(diagram, demand, shares)
        readings = Readings(flows, jnp.full_like(flows, diagram.free_speed), demand)
        bottlenecks = int(self.cells.is_bottleneck.sum())
        state = CorridorState(
            vehicles,
            self.no_control(),
            self._with_queues(readings, demand, vehicles),
            diagram,
            day,
            minute,
            jnp.float32(0),
            jnp.float32(0),
            draws.normal(key, (bottlenecks,)) if self.layout.model.capacity_spread else None,
        )
        return state, self.observe(state.readings, state.posted, state.vehicles)

    def step(
        self, key: jax.Array, state: CorridorState, action: jax.Array
    ) -> tuple[CorridorState, jax.Array, jax.Array, bool]:
        after, obs, _ = self.advance(key, state, action)
        return after, obs, self.reward(state.delay - after.delay, state.posted, after.posted), False

    def reward(self, fall_in_delay: Any, before: Posted, after: Posted) -> jax.Array:
        """The reward of a minute in which signs and meters went from `before` to `after`."""
        changed = (after.levels != before.levels).sum()
        lowered = (after.levels < self.rules.top).sum()
        metering = 0 if after.meters is None else (after.meters < OFF).sum()
        return 3 * fall_in_delay - self.sign_cost * (changed + lowered + metering)

    def no_control(self) -> Posted:
        """Signs that show the highest limit, and meters that stay green."""
        return self.rules.blank().replace(meters=self.meters.off() if self.layout.meters else None)

    def post(self, posted: Posted, readings: Readings, action: jax.Array) -> Posted:
        """What signs and meters show in the next minute, when the rules have had their say."""
        signs, meters = jnp.split(jnp.asarray(action), [len(self.layout.signs)])
        posted = self.rules.post(posted, signs)
        if not self.layout.meters:
            return posted
        return posted.replace(meters=self.meters.post(meters, readings.arriving, readings.queues))

    def rates(self, posted: Posted) -> jax.Array:
        """`[meters]`: the rates in veh/h. That of a meter that stays green is infinite."""
        return jnp.zeros(0) if posted.meters is None else self.meters.rates(posted.meters)

    def advance(
        self, key: jax.Array, state: CorridorState, action: jax.Array
    ) -> tuple[CorridorState, jax.Array, Minute]:
        """Like `step`, but it returns the minute's measurements and no reward."""
        day_key, *noise_keys, luck_key = draws.split(key, 8)
        posted = self.post(state.posted, state.readings, action)
        demand = self.demand_at(state.day, state.minute)
        if (luck := state.luck) is not None:
            luck = drifted(luck, draws.normal(luck_key, luck.shape))
        vehicles, minute = self.cells.advance(
            state.diagram,
            state.vehicles,
            self.rules.shares(posted.levels),
            demand,
            self.exit_shares_at(state.day, state.minute),
            jnp.full(self.entries - 1, np.inf).at[self.meters.entries - 1].set(self.rates(posted)),
            luck,
        )
        exact = Readings(minute.flows, minute.speeds, minute.entering)
        leaves, structure = jax.tree.flatten(self._with_queues(exact, demand, vehicles))
        noisy = jax.tree.unflatten(
            structure,
            [
                x * jnp.maximum(1 + self.noise * draws.normal(noise_key, x.shape), 0)
                for x, noise_key in zip(leaves, noise_keys, strict=False)
            ],
        )
        after = state.replace(
            vehicles=vehicles,
            posted=posted,
            readings=state.readings.updated(noisy),
            day=self.a_minute_later(day_key, state.day),
            minute=state.minute + 1,
            luck=luck,
            delay=minute.time_spent - minute.distance / state.diagram.free_speed,
            total_time_spent=state.total_time_spent + minute.time_spent,
        )
        return after, self.observe(after.readings, posted, vehicles), minute

    def _with_queues(self, readings: Readings, demand: jax.Array, vehicles: Vehicles) -> Readings:
        """Add the meters' detectors. They do not see the vehicles that wait beyond the storage."""
        if not self.layout.meters:
            return readings
        own, storage = self.meters.entries, self.meters.storage
        queues = before_meters(vehicles)[own]
        return readings.replace(
            arriving=jnp.where(queues < storage, demand[own], readings.entering[own]),
            queues=jnp.minimum(queues, storage),
            merging=vehicles.merging[own - 1],
        )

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

    def exit_shares_at(self, day: Any, minute: Any) -> jax.Array:
        """`[off-ramps]`: the share of the passing vehicles that takes each exit."""
        if self.exit_shares is None:
            return jnp.array([ramp.share for ramp in self.layout.off_ramps], jnp.float32)
        shares = jnp.asarray(self.exit_shares)
        return shares[day] if shares.ndim == 2 else shares.at[day, minute].get(mode="clip")

    def observe(self, readings: Readings, posted: Posted, vehicles: Vehicles) -> jax.Array:
        """The observation. It includes `vehicles` only with `sensors="everything"`."""
        return observation.observe(self, readings, posted, vehicles)

    def read_sensors(self, obs: jax.Array) -> tuple[Readings, jax.Array, jax.Array]:
        """The readings in an observation, the limits as shares, and the meters' levels."""
        return observation.read_sensors(self, obs)


def check_is_corridor(env: Any) -> None:
    """Refuse any other environment."""
    if not isinstance(env, Corridor):
        raise InputError(f"This needs the environment Corridor-v0, got {type(env).__name__}.")
