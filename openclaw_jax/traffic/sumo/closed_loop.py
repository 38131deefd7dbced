"""A controller in closed loop with SUMO: it reads the detectors, and its signs set the speeds."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.extras import require
from openclaw_jax.core.policy import Policy
from openclaw_jax.traffic.model.cells import Minute, Vehicles
from openclaw_jax.traffic.model.corridor import Corridor, Readings, Trace
from openclaw_jax.traffic.model.signs import Posted
from openclaw_jax.traffic.sumo.network import Drivers, Network, Trips, day_files
from openclaw_jax.traffic.sumo.scenario import Scenario

_SLOW = 30 / 3.6  # m/s; a vehicle on a ramp that is slower is in its queue


class Simulator:
    """Writes a corridor and its recorded days as SUMO's files, and runs policies on them."""

    def __init__(self, env: Corridor, folder: Path, seed: int, drivers: Drivers) -> None:
        self.sumo = require("libsumo", "sumo")
        scenario = Scenario(env, seed, drivers)
        self.env, self.network, self.warm_up = env, scenario.network, scenario.warm_up
        self.folder, self.days = folder, scenario.write(folder)

    def run(self, policy: Policy, after_day: Callable[[], None] = lambda: None) -> Trace:
        """Simulate every day under a policy."""
        traces = []
        for day in range(len(self.days)):
            traces.append(self.run_day(policy, day))
            after_day()
        return jax.tree.map(lambda *days: np.array(days), *traces)

    def run_day(self, policy: Policy, day: int, *options: str) -> Trace:
        """Simulate one day. `options` are added to SUMO's command line."""
        configuration, trips = self.folder / day_files(day)[1], self.days[day]
        self.sumo.start(["sumo", "--configuration-file", os.fspath(configuration), *options])
        try:
            return self._closed_loop(policy, _Road(self.sumo, self.env, self.network, trips))
        finally:
            self.sumo.close()

    def _closed_loop(self, policy: Policy, road: "_Road") -> Trace:
        env = self.env.replace(dates=(), notes=())
        for _ in range(self.warm_up):
            minute = road.advance()
        readings = Readings(minute.flows, minute.speeds, minute.entering)
        posted, memory, steps = env.rules.blank(), policy.initial_memory(), []
        delay, reward = 0.0, np.float32(0)
        for _ in range(env.max_steps):
            vehicles, shown = Vehicles(road.densities(), minute.queues), posted
            readings, posted, memory = _decide(
                policy, env, readings, minute, vehicles, posted, memory, reward
            )
            road.show(np.asarray(posted.levels))
            minute = road.advance()
            if policy.needs_reward:
                before, delay = delay, minute.time_spent - minute.distance / env.diagram.free_speed
                reward = np.float32(env.reward(before - delay, shown, posted))
            steps.append(Trace(minute, posted.levels))
        return jax.tree.map(lambda *minutes: np.array(minutes), *steps)


@jax.jit
def _decide(
    policy: Policy,
    env: Corridor,
    readings: Readings,
    last: Minute,
    vehicles: Vehicles,
    posted: Posted,
    memory: Any,
    reward: jax.Array,
) -> tuple[Readings, Posted, Any]:
    readings = readings.updated(last)
    told = {"reward": reward} if policy.needs_reward else {}
    action, memory = policy.step(memory, env.observe(readings, posted, vehicles), **told)
    return readings, env.rules.post(posted, action), memory


class _Road:
    """A running simulation, in the model's terms."""

    def __init__(self, sumo: Any, env: Corridor, network: Network, trips: Trips) -> None:
        self.sumo, self.env, self.network, self.trips = sumo, env, network, trips
        self.loops = [[name for name, _, _ in station] for station in network.loops()]
        self.entries = [network.pieces[0].name, *(f"on{i}" for i in range(env.entries - 1))]
        self.second, self.arrived, self.metres_of_arrived, self.metres = 0, 0, 0.0, 0.0
        self.route_metres = network.route_lengths()
        # SUMO's drivers go by the limits alone, whatever free speed the model was given.
        diagram, limits = env.diagram, env.rules.limits
        diagram = diagram.replace(free_speed=diagram.highest_limit)
        self.speeds = (diagram.speed_under(limits / limits[-1]) / 3.6).tolist()

    def show(self, levels: np.ndarray) -> None:
        """Set each edge's speed to its sign's limit, as far as drivers comply with it."""
        for piece in self.network.pieces:
            if piece.sign is not None:
                self.sumo.edge.setMaxSpeed(piece.name, self.speeds[levels[piece.sign]])

    def advance(self) -> Minute:
        """Simulate a minute. A vehicle's time counts from the second at which it is due."""
        sumo, seconds_spent = self.sumo, 0
        for _ in range(60):
            sumo.simulationStep()
            for name in sumo.simulation.getArrivedIDList():
                self.arrived += 1
                self.metres_of_arrived += self.route_metres[name.partition(".")[0]]
            self.second += 1
            seconds_spent += int(np.searchsorted(self.trips.due, self.second)) - self.arrived
        before = self.metres
        self.metres = self.metres_of_arrived + sum(
            map(sumo.vehicle.getDistance, sumo.vehicle.getIDList())
        )
        flows, speeds = np.array([self._read(station) for station in self.loops], np.float32).T
        entries, ramps = self.env.entries, self.env.entries + len(self.network.off_ramps)
        return Minute(
            time_spent=seconds_spent / 3600,
            distance=(self.metres - before) / 1000,
            queues=np.array([self._queue(i) for i in range(entries)], np.float32),
            entering=flows[:entries],
            exiting=flows[entries:ramps],
            flows=flows[ramps:],
            speeds=speeds[ramps:],
        )

    def densities(self) -> np.ndarray:
        """The density in each of the model's cells; zeros unless the controller may see it."""
        cells, vehicle = self.env.cells, self.sumo.vehicle
        if self.env.sensors == "detectors":
            return np.zeros_like(cells.lanes)
        places = [
            (piece.start + vehicle.getLanePosition(name)) / 1000
            for piece in self.network.pieces
            for name in self.sumo.edge.getLastStepVehicleIDs(piece.name)
        ]
        return np.histogram(places, cells.edges)[0].astype(np.float32) / (
            cells.lanes * cells.lengths
        )

    def _read(self, station: list[str]) -> tuple[float, float]:
        """The last minute's flow and mean speed over a station's lanes."""
        loops = self.sumo.inductionloop
        counts = [loops.getLastIntervalVehicleNumber(name) for name in station]
        if not sum(counts):  # the road is empty, or at a standstill
            is_blocked = max(map(loops.getLastIntervalOccupancy, station)) > 0
            return 0, 0 if is_blocked else 3.6 * self.network.speed
        speeds = [loops.getLastIntervalMeanSpeed(name) for name in station]
        return 60 * sum(counts), 3.6 * np.average(speeds, weights=counts)

    def _queue(self, entry: int) -> int:
        edge, vehicle = self.sumo.edge, self.sumo.vehicle
        on_ramp = edge.getLastStepVehicleIDs(self.entries[entry]) if entry else ()
        slow = sum(vehicle.getSpeed(name) < _SLOW for name in on_ramp)
        entries, due, released = self.trips
        held = ((entries == entry) & (due < self.second) & (self.second <= released)).sum()
        return len(edge.getPendingVehicles(self.entries[entry])) + slow + int(held)
