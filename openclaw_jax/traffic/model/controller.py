"""A policy at work on a road: each minute's detector readings in, limits and rates out."""

import contextlib
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.model.cells import Vehicles
from openclaw_jax.traffic.model.corridor import Corridor, check_is_corridor
from openclaw_jax.traffic.model.readings import TOP_SPEED, Readings
from openclaw_jax.traffic.model.signs import Posted
from openclaw_jax.training.fitting import check_policy

PATIENCE = 3  # the minutes for which a missing reading keeps its last value
_TOP_FLOW, _TOP_QUEUE = 3600, 1000  # veh/h in a lane, and vehicles


class Decision(NamedTuple):
    """What to show in the next minute."""

    limits: list[float]  # for each sign in driving order, in the corridor file's units
    rates: list[float | None]  # for each meter in driving order, in veh/h; None means green
    fallback: bool  # whether readings have been missing for too long to control
    missing: list[str]  # this minute's missing readings, such as "D4 speed"


class _Sensor(NamedTuple):
    station: str
    quantity: str
    highest: float
    factor: float = 1.0  # from the file's units to the model's


class Controller:
    """Turns each minute's detector readings into limits and rates, within the corridor's rules.

    A reading that is missing or impossible keeps its last value for three minutes. After that, the
    signs step up to the highest limit and the meters stay green, until every reading is back.

    Args:
        policy: Such as `oc.load_policy(run).policy`, or one of `baselines(env)`.
        env: The corridor that it was made for.
    """

    def __init__(self, policy: Policy, env: Corridor) -> None:
        check_is_corridor(env)
        check_policy(policy, env)
        self._policy, self._env = policy, env.unlabelled()
        self._sensors, self._sizes = _sensors(env)
        self._values = np.zeros(len(self._sensors), np.float32)
        self._age = np.full(len(self._sensors), PATIENCE + 1)
        self._smoothed: Readings | None = None
        self._memory = policy.initial_memory()
        self.posted = env.no_control()

    @property
    def stations(self) -> dict[str, list[str]]:
        """The readings that `step` wants: each station's name, with its quantities."""
        wanted: dict[str, dict[str, None]] = {}
        for sensor in self._sensors:
            wanted.setdefault(sensor.station, {})[sensor.quantity] = None
        return {station: list(quantities) for station, quantities in wanted.items()}

    def step(self, readings: Mapping[Any, Any]) -> Decision:
        """Decide on one minute's readings, such as `{"D1": {"flow": 4200, "speed": 88}, ...}`.

        Flows are in veh/h over all lanes, and speeds in the corridor file's units. A metered ramp
        also has `arriving`, the flow into its storage; `queue`, the vehicles that wait there; and
        `merging`, those past the meter that wait for a gap.
        """
        self.check_needs_only_detectors()
        if not isinstance(readings, Mapping):
            raise InputError(
                f"readings must be a dict by station, got {type(readings).__name__}. Try "
                f"{{{self._sensors[0].station!r}: {{'flow': 4200, 'speed': 88}}}}."
            )
        given = {name_key(str(k)): x for k, x in readings.items() if isinstance(x, Mapping)}
        values = [self._value(given.get(name_key(x.station), {}), x) for x in self._sensors]
        return self._decide(np.array(values, np.float32))

    def check_needs_only_detectors(self) -> None:
        """Refuse a policy that needs what only a simulator knows, or stations that are mixed up."""
        names = [name_key(x.station) for x in self._sensors if x.quantity == "speed"]
        if len(set(names)) < len(names):
            raise InputError(
                f"Two detectors are named {max(names, key=names.count)!r}, so their readings "
                'cannot be told apart. Give each its own station = "NAME".'
            )
        if self._env.sensors != "detectors" or self._policy.needs_reward:
            raise InputError(
                "This policy needs true densities or its last reward, which detectors do not give. "
                'Train one with sensors="detectors", and without PreviousActionAndReward.'
            )

    def decide(self, readings: Readings, vehicles: Vehicles, reward: Any) -> Decision:
        """`step` for a simulator, which also knows the vehicles and the last reward."""
        return self._decide(np.concatenate(jax.tree.leaves(readings)), vehicles, reward)

    def _decide(self, values: np.ndarray, vehicles: Any = None, reward: Any = None) -> Decision:
        """Decide on a value for each sensor, which is NaN if it is missing."""
        is_missing = np.isnan(values)
        self._values = np.where(is_missing, self._values, values)
        self._age = np.where(is_missing, self._age + 1, 0)
        last = Readings(*np.split(self._values, np.cumsum(self._sizes)[:-1]))
        if fallback := bool((self._age > PATIENCE).any()):
            self._smoothed, self._memory = None, self._policy.initial_memory()
            self.posted = _released(self._env, self.posted, last)
        else:
            self._smoothed = last if self._smoothed is None else self._smoothed.updated(last)
            self.posted, self._memory = _controlled(
                self._policy, self._env, self._smoothed, self.posted, self._memory, vehicles, reward
            )
        missing = (f"{x.station} {x.quantity}" for x in self._sensors)
        return Decision(
            self._env.rules.limits[np.asarray(self.posted.levels)].tolist(),
            [x if x < math.inf else None for x in self._env.rates(self.posted).tolist()],
            fallback,
            list(dict.fromkeys(x for x, lacks in zip(missing, is_missing, strict=True) if lacks)),
        )

    def _value(self, station: Mapping[str, Any], sensor: _Sensor) -> float:
        value = station.get(sensor.quantity)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = float(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return math.nan
        # A loop that is out of order reads a speed of 0, which no passing vehicle has.
        is_low = value <= 0 if sensor.quantity == "speed" else value < 0
        return math.nan if is_low or not value <= sensor.highest else float(value) * sensor.factor


def _sensors(env: Corridor) -> tuple[list[_Sensor], list[int]]:
    """What each value of a `Readings` measures, and how many values each of its fields has."""
    layout = env.layout
    detectors = {x: x.station or layout.label(x) for x in layout.detectors}
    entries = [layout.origin.station or "origin"]
    entries += [ramp.station or layout.label(ramp) for ramp in layout.on_ramps]
    lanes = [layout.lanes_at(0), *[2] * len(layout.on_ramps)]
    fields = [
        [
            _Sensor(detectors[x], "flow", _TOP_FLOW * layout.lanes_at(x.at))
            for x in layout.detectors
        ],
        [
            _Sensor(detectors[x], "speed", TOP_SPEED / layout.km, layout.km)
            for x in layout.detectors
        ],
        [_Sensor(name, "flow", _TOP_FLOW * n) for name, n in zip(entries, lanes, strict=True)],
        [_Sensor(entries[entry], "arriving", 2 * _TOP_FLOW) for entry in layout.meters],
        [_Sensor(entries[entry], "queue", _TOP_QUEUE) for entry in layout.meters],
        [_Sensor(entries[entry], "merging", _TOP_QUEUE) for entry in layout.meters],
    ]
    return [sensor for field in fields for sensor in field], [len(x) for x in fields if x]


@jax.jit
def _controlled(
    policy: Policy,
    env: Corridor,
    readings: Readings,
    posted: Posted,
    memory: Any,
    vehicles: Vehicles,
    reward: Any,
) -> tuple[Posted, Any]:
    told = {"reward": reward} if policy.needs_reward else {}
    action, memory = policy.step(memory, env.observe(readings, posted, vehicles), **told)
    return env.post(posted, readings, action), memory


@jax.jit
def _released(env: Corridor, posted: Posted, readings: Readings) -> Posted:
    return env.post(posted, readings, jax.numpy.array(env.action_space.nvec) - 1)
