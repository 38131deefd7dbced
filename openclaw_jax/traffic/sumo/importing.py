"""A corridor file from a route through an existing SUMO network."""

import collections
import itertools
import math
import re
import xml.sax
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.extras import require
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.guard import write_file
from openclaw_jax.traffic.counts.units import KM_PER_MILE
from openclaw_jax.traffic.model.layout import LEAST_GAP, Layout
from openclaw_jax.traffic.model.layout_file import checked_layout
from openclaw_jax.traffic.outputs import check_outputs
from openclaw_jax.traffic.sumo.network import STORED

LIMIT_MB = 200
_CAR = "passenger"
_AUXILIARY = 0.5  # km: an extra lane at a ramp that is shorter serves only that ramp
_GUESSED = (
    "The network does not tell the demand, or where signs and detectors stand, so those are "
    "guesses. Move the signs and detectors to their real places, name their stations, and run "
    "traffic calibrate."
)


class _Ramp(NamedTuple):
    at: float  # km
    is_on: bool
    edge: Any


def import_network(
    network: PathLike,
    route: str | list[str],
    out: PathLike,
    *,
    route_id: str | None = None,
    units: str = "km/h",
) -> list[str]:
    """Write the corridor file of a route through a SUMO network, and say what to check in it.

    Args:
        network: A .net.xml file, of up to 200 MB.
        route: Its edges in driving order, as a list or with spaces between them. The shortest way
            fills any gap, so the first and the last may do. Or a route file.
        out: The corridor file to write.
        route_id: The route or vehicle to take from a route file that has several.
        units: "km/h" or "mph".
    """
    if units not in ("km/h", "mph"):
        raise unknown("units", units, ("km/h", "mph"))
    is_file = not isinstance(route, list) and bool(re.search(r"\.xml(\.gz)?$", str(route)))
    check_outputs([out], [network, str(route) if is_file else None])
    names = _route_in(Path(str(route)), route_id) if is_file else route
    net = _read(Path(network))
    edges = _edges(net, names if isinstance(names, list) else names.replace(",", " ").split())
    layout, notes = _layout(net, edges, units, network)
    comment = _GUESSED.replace(". ", ".\n# ")
    write_file(out, f"# {comment}\n{layout.to_toml()}".encode())
    return [*notes, _GUESSED]


def _check_size(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file that exists.")
    if path.stat().st_size > LIMIT_MB * 10**6:
        raise InputError(
            f"{path} is larger than the limit of {LIMIT_MB} MB. Cut out your road, as with "
            "netconvert --keep-edges.in-boundary."
        )


def _read(path: Path) -> Any:
    sumolib = require("sumolib", "sumo")
    _check_size(path)
    try:
        net = sumolib.net.readNet(str(path), withInternal=True, withFoes=False)
    except (xml.sax.SAXException, SyntaxError, KeyError, IndexError, ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read as a SUMO network (.net.xml): {error}") from None
    if not any(edge.getLanes() for edge in net.getEdges(withInternal=False)):
        raise InputError(
            f"{path} has no edges with lanes. Give the .net.xml file that netconvert wrote."
        )
    return net


def _route_in(path: Path, name: str | None) -> list[str]:
    sumolib = require("sumolib", "sumo")
    _check_size(path)
    routes = {}
    try:
        for kinds in (["route"], ["vehicle", "flow"]):
            for found in sumolib.xml.parse(str(path), kinds):
                own = found.getChild("route")[0] if found.hasChild("route") else found
                if found.hasAttribute("id") and own.hasAttribute("edges"):
                    routes[found.id] = own.edges
    except (SyntaxError, OSError) as error:
        raise InputError(f"{path} cannot be read as a SUMO route file: {error}") from None
    if name is None and len(set(routes.values())) != 1:
        example = next(iter(routes), None)
        advice = f"Name one, as in route_id={example!r}." if routes else "Name the edges instead."
        raise InputError(f"{path} has {len(routes):,} routes. {advice}")
    if name is not None and name not in routes:
        raise InputError(f"{path}: {unknown('route', name, list(routes)[:1000])}")
    return routes[name or next(iter(routes))].split()


def _edges(net: Any, names: list[str]) -> list[Any]:
    """The named edges, with the shortest way between any two that do not meet."""
    known = [edge.getID() for edge in net.getEdges(withInternal=False) if edge.allows(_CAR)]
    for name in [name for name in names or [""] if name not in known][:1]:
        raise unknown("edge for cars", name, known)
    edges = [net.getEdge(names[0])]
    for goal in map(net.getEdge, names[1:]):
        is_next = goal in edges[-1].getOutgoing()
        way = [None, goal] if is_next else net.getShortestPath(edges[-1], goal, vClass=_CAR)[0]
        if not way:
            raise InputError(
                f"No way leads from the edge {edges[-1].getID()} to {goal.getID()}. List the edges "
                "in the direction of travel."
            )
        edges += way[1:]
    return edges


def _layout(net: Any, edges: list[Any], units: str, where: PathLike) -> tuple[Layout, list[str]]:
    ends, ramps, notes = [0.0], list[_Ramp](), list[str]()
    for edge, following in zip(edges, [*edges[1:], None], strict=True):
        at = ends[-1] + edge.getLength() / 1000
        if following is not None:
            via = edge.getOutgoing()[following][0].getViaLaneID()
            at += net.getLane(via).getLength() / 1000 if via else 0
            ramps += [_Ramp(at, False, x) for x in _branches(edge.getOutgoing(), following)]
            ramps += [_Ramp(at, True, x) for x in _branches(following.getIncoming(), edge)]
            if edge.getTLS():
                notes.append(f"The traffic light after {edge.getID()} is left out.")
        ends.append(at)
    lanes = [sum(lane.allows(_CAR) for lane in edge.getLanes()) for edge in edges]
    runs = _without_auxiliary_lanes(list(zip(ends[1:], lanes, strict=True)), ramps)
    ramps = _spaced(ramps, ends[-1], notes)
    sections = _snapped(runs, [ramp.at for ramp in ramps])

    km, step = (KM_PER_MILE, 5) if units == "mph" else (1, 10)
    speeds = collections.Counter[int]()
    for edge in edges:
        speeds[max(round(edge.getSpeed() * 3.6 / km / step), 2) * step] += edge.getLength()
    highest = speeds.most_common(1)[0][0]
    if len(speeds) > 1:
        notes.append(f"The edges' limits differ. The commonest is used, {highest} {units}.")

    def place(at: float) -> float:
        return round(at / km, 4)

    def described(ramp: _Ramp) -> dict[str, Any]:
        name = (ramp.edge.getName() or ramp.edge.getID())[:100]
        guess = {"peak": 600} | _meter(ramp.edge) if ramp.is_on else {"share": 0.1}
        return {"at": place(ramp.at), "name": name} | guess

    drops = [end for (end, one), (_, other) in itertools.pairwise(sections) if other < one]
    bottlenecks = sorted({*drops, *(ramp.at for ramp in ramps if ramp.is_on)})
    places = [0, *(place(end) for end, _ in sections)]
    table = {
        "units": units,
        "sections": [
            {"length": round(end - start, 4), "lanes": count}
            for (start, end), (_, count) in zip(itertools.pairwise(places), sections, strict=True)
        ],
        "origin": {"peak": 1500 * min(count for _, count in sections)},
        "on_ramps": [described(ramp) for ramp in ramps if ramp.is_on],
        "off_ramps": [described(ramp) for ramp in ramps if not ramp.is_on],
        "signs": [{"at": place(a), "until": place(b)} for a, b in _zones(bottlenecks, ends[-1])],
        "detectors": [{"at": place(at)} for at in _detectors(bottlenecks, ends[-1])],
        "rules": {"limits": list(range(min(4 * step, highest - step), highest + 1, step))},
    }
    layout = checked_layout(table, f"The route through {where}")
    summary = (
        f"The route has {len(edges)} edge(s) and is {layout.length:.2f} {layout.length_unit} long, "
        f"with {len(layout.on_ramps)} on-ramp(s), {len(layout.meters)} meter(s), "
        f"{len(layout.off_ramps)} off-ramp(s) and {len(drops)} lane drop(s)."
    )
    return layout, [summary, *notes]


def _branches(connections: dict[Any, list[Any]], mainline: Any) -> list[Any]:
    """The other roads for cars among an edge's connections, without turns to the other side."""
    return [
        edge
        for edge, links in connections.items()
        if edge is not mainline and not edge.getFunction() and edge.allows(_CAR)
        if any(link.getDirection().lower() != "t" for link in links)
    ]


def _meter(ramp: Any) -> dict[str, Any]:
    """A signal where a ramp begins is its meter, if a single road leads to it."""
    before = _branches(ramp.getIncoming(), None)
    if len(before) != 1 or not before[0].getTLS():
        return {}
    storage = round(before[0].getLength() * before[0].getLaneNumber() / STORED)
    return {"meter": {"storage": min(max(storage, 5), 500)}}


def _joined(runs: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Stretches as their end and their lanes, with those of equal lanes made one."""
    return [list(group)[-1] for _, group in itertools.groupby(runs, lambda run: run[1])]


def _without_auxiliary_lanes(
    runs: list[tuple[float, int]], ramps: list[_Ramp]
) -> list[tuple[float, int]]:
    runs = _joined(runs)
    for index, ((start, before), (end, lanes), (_, after)) in enumerate(
        zip(runs, runs[1:], runs[2:], strict=False), 1
    ):
        serves_ramp = any(ramp.at == (start if ramp.is_on else end) for ramp in ramps)
        if serves_ramp and end - start <= _AUXILIARY and lanes > max(before, after):
            runs[index] = end, max(before, after)
    return _joined(runs)


def _spaced(ramps: list[_Ramp], length: float, notes: list[str]) -> list[_Ramp]:
    """The ramps, at least as far from each other and from the ends as a corridor needs."""
    kept, gap = list[_Ramp](), 1.01 * LEAST_GAP
    for ramp in ramps:
        at = max(ramp.at, (kept[-1].at if kept else 0) + gap)
        if at > length - gap:
            notes.append(f"The ramp {ramp.edge.getID()} is too near the end, and is left out.")
            continue
        if at > ramp.at:
            notes.append(
                f"The ramp {ramp.edge.getID()} is moved on by {1000 * (at - ramp.at):.0f} m."
            )
        kept.append(ramp._replace(at=at))
    return kept


def _snapped(runs: list[tuple[float, int]], ramps: list[float]) -> list[tuple[float, int]]:
    """Move a change of lanes onto a ramp that is near, and drop stretches that are too short."""
    kept, gap, length = list[tuple[float, int]](), 1.005 * LEAST_GAP, runs[-1][0]
    for end, lanes in runs:
        end = next((at for at in ramps if abs(at - end) < gap), end)
        if end - (kept[-1][0] if kept else 0) >= gap:
            kept.append((end, lanes))
    return _joined([*kept[:-1], (length, (kept or runs)[-1][1])])


def _zones(bottlenecks: list[float], length: float) -> list[tuple[float, float]]:
    """Where a limit could relieve each bottleneck: from 1.5 to 0.5 km before it."""
    zones = [
        (max(at - 1.5, before + 0.3), at - 0.5)
        for before, at in itertools.pairwise([-0.3, *bottlenecks])
    ]
    return [(start, end) for start, end in zones if end - start > 0.2] or [(0, length)]


def _detectors(bottlenecks: list[float], length: float) -> list[float]:
    """One on either side of each bottleneck, and others about a kilometre apart."""
    near = [at + shift for at in bottlenecks for shift in (-0.25, 0.4)]
    count = min(math.ceil(length), 90)
    places = list[float]()
    for at in [*near, *(length * (index + 0.5) / count for index in range(count))]:
        if 0 < at < length and all(abs(at - other) > 0.3 for other in places):
            places.append(at)
    return sorted(places)[:200]
