"""A controller in closed loop with SUMO: it reads the detectors, and sets signs and signals."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.extras import require
from openclaw_jax.core.policy import Policy
from openclaw_jax.traffic.model.cells import Minute, Vehicles
from openclaw_jax.traffic.model.controller import Controller, Decision
from openclaw_jax.traffic.model.corridor import Corridor, Trace
from openclaw_jax.traffic.model.readings import Readings
from openclaw_jax.traffic.sumo.network import SLOW, Drivers, Network, Trips, day_files
from openclaw_jax.traffic.sumo.scenario import Scenario
from openclaw_jax.traffic.sumo.signal import Signal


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
        env, controller, steps = self.env, Controller(policy, self.env), []
        for _ in range(self.warm_up):
            minute = road.advance()
        delay, reward = 0.0, np.float32(0)
        for _ in range(env.max_steps):
            vehicles, shown = Vehicles(road.densities(), minute.queues), controller.posted
            decision = controller.decide(road.readings(minute), vehicles, reward)
            road.show(decision)
            minute, posted = road.advance(), controller.posted
            if policy.needs_reward:
                before, delay = delay, minute.time_spent - minute.distance / env.diagram.free_speed
                reward = np.float32(env.reward(before - delay, shown, posted))
            steps.append(Trace(minute, posted.levels, env.rates(posted)))
        return jax.tree.map(lambda *minutes: np.array(minutes), *steps)


class _Road:
    """A running simulation, in the model's terms."""

    def __init__(self, sumo: Any, env: Corridor, network: Network, trips: Trips) -> None:
        self.sumo, self.env, self.network, self.trips = sumo, env, network, trips
        self.loops = [[name for name, _, _ in station] for station in network.loops()]
        self.entries = [[network.pieces[0].name], *map(network.ramp_edges, range(env.entries - 1))]
        self.second = 0
        self.arrived = 0  # the vehicles that have left the road
        self.metres, self.metres_of_arrived = 0.0, 0.0  # driven so far: by all, and by those
        self.route_metres = network.route_lengths()
        self.signals = [Signal(sumo, ramp) for ramp in network.storage]

    def show(self, decision: Decision) -> None:
        """Set the meters, and each edge's speed to its sign's limit as far as drivers comply."""
        # SUMO's drivers go by the limits alone, whatever free speed the model was given.
        diagram, highest = self.env.diagram, self.env.rules.limits[-1]
        diagram = diagram.replace(free_speed=diagram.highest_limit)
        for piece in self.network.pieces:
            if piece.sign is not None:
                speed = diagram.speed_under(decision.limits[piece.sign] / highest)
                self.sumo.edge.setMaxSpeed(piece.name, float(speed) / 3.6)
        for signal, rate in zip(self.signals, decision.rates, strict=True):
            signal.set_rate(rate)

    def readings(self, last: Minute) -> Readings:
        """What the detectors read in the last minute."""
        ramps, areas = self.network.storage, self.sumo.lanearea
        arriving = [self._read([f"arriving{ramp}"])[0] for ramp in ramps]
        queues = [areas.getLastStepHaltingNumber(f"queue{ramp}") for ramp in ramps]
        merging = last.merging[list(ramps)]
        parts = last.flows, last.speeds, last.entering, arriving, queues, merging
        return Readings(*(np.array(x, np.float32) for x in parts))

    def advance(self) -> Minute:
        """Simulate a minute. A vehicle's time counts from the second at which it is due."""
        sumo, seconds_spent = self.sumo, 0
        for _ in range(60):
            for signal in self.signals:
                signal.tick()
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
        merging = np.array([self._merging(ramp) for ramp in range(entries - 1)], np.float32)
        return Minute(
            time_spent=seconds_spent / 3600,
            distance=(self.metres - before) / 1000,
            queues=np.float32([self._waiting(i) for i in range(entries)] + np.append(0, merging)),
            entering=flows[:entries],
            exiting=flows[entries:ramps],
            flows=flows[ramps:],
            speeds=speeds[ramps:],
            merging=merging,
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
            cells.widths * cells.lengths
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

    def _merging(self, ramp: int) -> int:
        """The slow vehicles on a ramp. One with a meter has a detector for them."""
        sumo = self.sumo
        if ramp in self.network.storage:
            return sumo.lanearea.getLastStepHaltingNumber(f"merging{ramp}")
        on_ramp = sumo.edge.getLastStepVehicleIDs(f"on{ramp}")
        return sum(sumo.vehicle.getSpeed(name) < SLOW for name in on_ramp)

    def _waiting(self, entry: int) -> int:
        """The vehicles that wait before the road, a ramp or its meter."""
        edge, slow = self.sumo.edge, 0
        if entry - 1 in self.network.storage:
            slow = self.sumo.lanearea.getLastStepHaltingNumber(f"queue{entry - 1}")
        entries, due, released = self.trips
        held = ((entries == entry) & (due < self.second) & (self.second <= released)).sum()
        return len(edge.getPendingVehicles(self.entries[entry][0])) + slow + int(held)
