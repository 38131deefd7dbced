"""A corridor and a day's demand as SUMO's input files."""

import dataclasses
import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.traffic.model.layout import Layout, OnRamp

Drivers = Literal["idm", "krauss"]
# "idm" gives a merge a capacity drop of the usual size, and was chosen independently of any
# controller. "krauss" is SUMO's default. docs/sumo.md has the measurements.
DRIVERS: dict[str, dict[str, Any]] = {
    "idm": {"carFollowModel": "IDM", "tau": 1.1, "accel": 1.0, "decel": 2.0, "lcAssertive": 3},
    "krauss": {},
}
SPEED_SPREAD = 0.08  # the standard deviation of drivers' desired speeds, as a share of the limit
ACCELERATION_LANE, DECELERATION_LANE, RAMP = 250.0, 150.0, 300.0  # metres
_SHORTEST_PIECE = 30.0  # metres


@dataclasses.dataclass(frozen=True)
class Piece:
    """A stretch of the mainline that is one of SUMO's edges. Places are in metres."""

    name: str
    start: float
    end: float
    lanes: int  # with any extra one on the right, for a ramp's vehicles
    sign: int | None


class Network:
    """The edges that stand for a corridor."""

    def __init__(self, layout: Layout, drivers: Drivers) -> None:
        metres = 1000 * layout.km
        self.layout, self.drivers = layout, DRIVERS[drivers]
        self.speed = layout.rules.limits[-1] * layout.km / 3.6  # m/s
        self.on_ramps = [ramp.at * metres for ramp in layout.on_ramps]
        self.off_ramps = [ramp.at * metres for ramp in layout.off_ramps]
        extra = [(start * metres, end * metres) for start, end in _extra_lanes(layout)]
        zones = [(start * metres, end * metres) for start, end in layout.zones]
        cuts = {
            0.0,
            *(end * metres for end in layout.section_ends),
            *self.on_ramps,
            *self.off_ramps,
        }
        for place in itertools.chain(*zones, *extra):
            inside = 0 < place < layout.length * metres
            if inside and min(abs(place - cut) for cut in cuts) >= _SHORTEST_PIECE:
                cuts.add(place)
        self.pieces = []
        for index, (start, end) in enumerate(itertools.pairwise(sorted(cuts))):
            middle = (start + end) / 2
            has_extra = any(low < middle < high for low, high in extra)
            sign = next((i for i, (low, high) in enumerate(zones) if low <= middle < high), None)
            lanes = layout.lanes_at(middle / metres) + has_extra
            self.pieces.append(Piece(f"main{index}", start, end, lanes, sign))

    def piece_at(self, place: float) -> int:
        """The index of the piece just downstream of a place, or of the last one."""
        return sum(piece.end <= place for piece in self.pieces[:-1])

    def write(self, folder: Path) -> None:
        """Write corridor.net.xml and detectors.add.xml."""
        netconvert = Path(require("sumo", "sumo").SUMO_HOME, "bin", "netconvert")
        parts = dict(zip(("node", "edge", "connection"), self._plain_parts(), strict=True))
        command = [os.fspath(netconvert), "--no-internal-links", "--xml-validation", "never"]
        for kind, rows in parts.items():
            _write_xml(folder / f"{kind}s.xml", f"{kind}s", [(kind, row) for row in rows])
            command += [f"--{kind}-files", f"{kind}s.xml"]
        command += ["--offset.disable-normalization", "--output-file", "corridor.net.xml"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        loops = [
            ("inductionLoop", {"id": name, "lane": lane, "pos": at, "period": 60, "file": "NUL"})
            for station in self.loops()
            for name, lane, at in station
        ]
        _write_xml(folder / "detectors.add.xml", "additional", loops)

    def loops(self) -> list[list[tuple[str, str, float]]]:
        """The name, lane and place of the loops at the origin, each ramp and each detector."""
        first = self.pieces[0]
        stations = [(first.name, first.lanes, 20.0)]
        stations += [(f"on{i}", 1, 20.0) for i in range(len(self.on_ramps))]
        stations += [(f"off{i}", 1, 20.0) for i in range(len(self.off_ramps))]
        for detector in self.layout.detectors:
            place = detector.at * 1000 * self.layout.km
            piece = self.pieces[self.piece_at(place)]
            # Vehicles appear and vanish at the road's very ends, where a loop would miss some.
            at = np.clip(place - piece.start, 10, piece.end - piece.start - 10)
            stations.append((piece.name, piece.lanes, float(at)))
        return [
            [(f"loop{index}_{lane}", f"{edge}_{lane}", at) for lane in range(lanes)]
            for index, (edge, lanes, at) in enumerate(stations)
        ]

    def _plain_parts(self) -> tuple[list[dict[str, Any]], ...]:
        """Nodes, edges and connections, as netconvert reads them."""
        places = [0.0, *(piece.end for piece in self.pieces)]
        nodes = [{"id": f"n{i}", "x": place, "y": 0} for i, place in enumerate(places)]
        edges, connections = [], []

        def edge(name: str, start: str, end: str, lanes: int, length: float) -> None:
            ends = {"id": name, "from": start, "to": end}
            edges.append(ends | {"numLanes": lanes, "speed": self.speed, "length": length})

        def connect(start: str, end: str, from_lane: int, to_lane: int) -> None:
            connections.append({"from": start, "to": end, "fromLane": from_lane, "toLane": to_lane})

        for i, piece in enumerate(self.pieces):
            edge(piece.name, f"n{i}", f"n{i + 1}", piece.lanes, piece.end - piece.start)
        for before, after in itertools.pairwise(self.pieces):
            # Lanes are matched from the left. A ramp takes the extra lane for itself.
            leaving = before.lanes - (before.end in self.off_ramps)
            entering = after.lanes - (after.start in self.on_ramps)
            for from_left in range(1, min(leaving, entering) + 1):
                connect(before.name, after.name, before.lanes - from_left, after.lanes - from_left)
        for i, place in enumerate(self.on_ramps):
            at = self.piece_at(place)
            nodes.append({"id": f"on{i}", "x": place - RAMP, "y": -60})
            edge(f"on{i}", f"on{i}", f"n{at}", 1, RAMP)
            connect(f"on{i}", self.pieces[at].name, 0, 0)
        for i, place in enumerate(self.off_ramps):
            at = self.piece_at(place)
            nodes.append({"id": f"off{i}", "x": place + RAMP, "y": -60})
            edge(f"off{i}", f"n{at}", f"off{i}", 1, RAMP)
            connect(self.pieces[at - 1].name, f"off{i}", 0, 0)
        return nodes, edges, connections

    def write_day(
        self, folder: Path, day: int, flows: np.ndarray, exit_shares: np.ndarray, seed: int
    ) -> tuple[Path, np.ndarray]:
        """Write a day's files, and give its configuration and the second when each vehicle is due.

        A minute has just the vehicles that `flows` `[minutes, entries]` asks for, at random times.
        Their exits and desired speeds are drawn here too, so all controllers meet the same ones.
        """
        random = np.random.default_rng([seed, day])
        so_far = np.round(np.cumsum(flows, 0, dtype=float) / 60).astype(int)
        counts = np.diff(so_far, axis=0, prepend=0)
        minutes, entries = (np.repeat(x.ravel(), counts.ravel()) for x in np.indices(counts.shape))
        seconds = 60 * minutes + random.integers(0, 60, len(minutes))
        order = np.argsort(seconds, kind="stable")
        seconds, entries = seconds[order], entries[order]
        factors = 1 + SPEED_SPREAD * np.clip(random.standard_normal(len(seconds)), -2, 2)
        downstream = np.array([0.0, *self.on_ramps])[entries, None] < self.off_ramps
        leaves = downstream & (random.random(downstream.shape) < exit_shares)
        exits = np.column_stack([leaves, np.ones(len(leaves), bool)]).argmax(1)

        rows: list[tuple[str, dict[str, Any]]] = [("vType", {"id": "car", **self.drivers})]
        rows += [("route", {"id": k, "edges": " ".join(x)}) for k, x in self._routes().items()]
        how = {"type": "car", "departLane": "free", "departSpeed": "avg"}
        for index, (second, entry, exit_, factor) in enumerate(
            zip(seconds, entries, exits, factors, strict=True)
        ):
            route = f"{entry}to{exit_}"
            trip = {"id": f"{route}.{index}", "depart": second, "route": route}
            rows.append(("vehicle", trip | how | {"speedFactor": f"{factor:.3f}"}))
        _write_xml(folder / f"day{day + 1}.rou.xml", "routes", rows)
        options = {
            "net-file": "corridor.net.xml",
            "additional-files": "detectors.add.xml",
            "route-files": f"day{day + 1}.rou.xml",
            "seed": random.integers(2**31),
            # No vehicle is taken off the road, for waiting long or for coming too close.
            "time-to-teleport": -1,
            "collision.action": "none",
            "no-step-log": "true",
            "no-warnings": "true",
            "xml-validation": "never",
        }
        path = folder / f"day{day + 1}.sumocfg"
        _write_xml(path, "configuration", [(key, {"value": x}) for key, x in options.items()])
        return path, seconds

    def route_lengths(self) -> dict[str, float]:
        """Each route's length in metres. Vehicles are named ROUTE.NUMBER, which finds theirs."""
        lengths = {piece.name: piece.end - piece.start for piece in self.pieces}
        return {k: sum(lengths.get(x, RAMP) for x in edges) for k, edges in self._routes().items()}

    def _routes(self) -> dict[str, list[str]]:
        """The edges from each entry to each exit after it. The last exit is the road's end."""
        starts = [(0, []), *((self.piece_at(x), [f"on{i}"]) for i, x in enumerate(self.on_ramps))]
        ends = [(self.piece_at(x), [f"off{i}"]) for i, x in enumerate(self.off_ramps)]
        return {
            f"{entry}to{exit_}": [*on, *(piece.name for piece in self.pieces[first:end]), *off]
            for entry, (first, on) in enumerate(starts)
            for exit_, (end, off) in enumerate([*ends, (len(self.pieces), [])])
            if first < end
        }


def _extra_lanes(layout: Layout) -> Iterator[tuple[float, float]]:
    """The acceleration and deceleration lanes, for ramps at which no lane joins or leaves."""
    for ramp in layout.ramps:
        is_on = isinstance(ramp, OnRamp)
        gained = layout.lanes_at(ramp.at) - layout.lanes_at(ramp.at - 1e-6)
        if gained > 0 if is_on else gained < 0:
            continue
        length = (ACCELERATION_LANE if is_on else DECELERATION_LANE) / 1000 / layout.km
        if (layout.length - ramp.at if is_on else ramp.at) < 2 * length - 1e-9:
            raise InputError(
                f"For SUMO, the road must reach {2 * length:.2g} {layout.length_unit} "
                f"{'beyond' if is_on else 'before'} the ramp {layout.label(ramp)}. Make it longer."
            )
        yield (ramp.at, ramp.at + length) if is_on else (ramp.at - length, ramp.at)


def _write_xml(path: Path, root_name: str, rows: list[tuple[str, dict[str, Any]]]) -> None:
    root = ElementTree.Element(root_name)
    for name, values in rows:
        ElementTree.SubElement(root, name, {key: str(value) for key, value in values.items()})
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8")
