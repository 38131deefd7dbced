"""Finding the stations in a file of counts, whatever its layout.

A long table has a column of stations' names. A wide one has a column for each station.
"""

import collections
import dataclasses
import datetime as dt
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import Headerless, MissingColumns, Table, heading_key, read_table
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.counts.columns import small_numbers
from openclaw_jax.traffic.counts.dates import DateOrder, read_times
from openclaw_jax.traffic.counts.folder import read_folder
from openclaw_jax.traffic.counts.headings import OPTIONS, Columns, terms
from openclaw_jax.traffic.counts.options import CountOptions

LIMIT_MB = 20
_LANE_TYPES = {"ML": "the mainline", "OR": "an on-ramp", "FR": "an off-ramp"}  # PeMS's
_ALL_LANES = ("total", "all", "sum", "all lanes", "combined", "both")
# These columns count as left out, unless they come to matter.
_MINOR = ("observed", "lane", "direction", "maybe_ramp", "ramp")
_PEMS_CLEARINGHOUSE = Headerless(
    re.compile(
        r'^"?[\d/.-]+ [\d:]+"?(?P<delimiter>[,;\t|])(\W*\d+){3}\W+[NSEW]\W+[A-Z]{2}\b', re.M | re.I
    ),
    "Timestamp,Station,,,,Lane Type,,,% Observed,Total Flow,,Avg Speed (mph)",
)


@dataclasses.dataclass(frozen=True)
class Part:
    """One series of counts, in a table whose columns are `volume` and perhaps `speed`."""

    table: Table
    times: list[dt.datetime | InputError]
    agency: str | None
    is_lane: bool


@dataclasses.dataclass(frozen=True)
class Station:
    """A place on the road. Its flow is the sum of its parts, which are lanes or columns."""

    name: str
    parts: tuple[Part, ...]


class CountFile:
    """A file or folder of counts. `names` are the stations to be asked for, the mainline first."""

    def __init__(
        self,
        path: PathLike,
        options: CountOptions,
        names: Sequence[str | None],
        speeds: bool = False,
    ) -> None:
        self.path, self.options = path, options
        self._columns = Columns(path, options, names, speeds)
        read = functools.partial(_read, options=options, columns=self._columns)
        self.table = read_folder(Path(path), read) if os.path.isdir(path) else read(path)
        self.notes = [x.replace(os.fspath(path), Path(path).name) for x in self.table.notes]
        self._used_stations, self._used_columns = set[str](), set[str]()
        usual: dict[str | None, DateOrder] = {"PeMS": "mdy", "WebTRIS": "dmy", "TRIS": "dmy"}
        order = options.date_order, usual.get(self.agency)
        self._times = read_times(self.table, *order, options.time_zone)
        if options.time_zone is not None:
            self.notes.append(f"Times are those of {options.time_zone}.")
        self._rows = self._rows_by_station()
        self.listed = list(self._rows)
        if not any(names) and len(self.listed) > 1 and self._is_one_renamed():
            self.notes.append(f"{listing(self.listed)} are taken for one station, renamed.")
            self.listed = self.listed[:1]

    @functools.cached_property
    def agency(self) -> str | None:
        """The agency whose layout the file has, recognised by headings that only it uses."""
        headings = set(map(heading_key, self._columns.header))
        lane_types = {kind.upper() for kind in self.table.cells.get("lane_type", ())}
        if "lanepoints" in headings or lane_types & set(_LANE_TYPES):
            return "PeMS"
        if "totalcarriagewayflow" in headings:
            return "TRIS"
        return "WebTRIS" if {"sitename", "timeinterval"} <= headings else None

    def of_lane_type(self, kind: str) -> list[str]:
        """The stations that PeMS marks as mainline (ML) or on-ramp (OR)."""
        kinds = self.table.cells.get("lane_type")
        return [x for x, rows in self._rows.items() if kinds and kinds[rows[0]].upper() == kind]

    def mainline(self, name: str | None, how_to_name: str) -> Station:
        """The station of this name, or else the only one that can be the mainline."""
        if name is not None:
            return self.station(name, "the mainline", "ML")
        candidates = self.of_lane_type("ML") or self.listed
        if len(candidates) > 1:
            raise InputError(
                f"{self.path} has the stations {listing(candidates)}. Name the one that counts "
                f"the mainline, as in {how_to_name.format(candidates[0])}. If they are one station "
                'under several names, set station_column="none".'
            )
        return self._station(candidates[0] if candidates else None, "volume", "speed")

    def only_ramp(self, mainline: str) -> Station | None:
        """The on-ramp's station, or its column beside the mainline's, if the file marks one."""
        ramps, cells = self.of_lane_type("OR"), self.table.cells
        if len(ramps) > 1:
            raise InputError(
                f"{self.path} has the on-ramps {listing(ramps)}, and Traffic-v0 has one. Name it, "
                f"as in ramp={ramps[0]}, or describe the road in a corridor file."
            )
        if ramps:
            return self._station(ramps[0], "volume", "speed")
        column = "ramp"
        if "ramp" not in cells and "maybe_ramp" in cells and self.options.ramp_share is None:
            column = "maybe_ramp" if (small_numbers(self.table, "maybe_ramp") > 1).any() else column
        if column not in cells:
            return None
        beside = self._station(mainline if mainline in self._rows else None, column, "")
        return Station(self.table.headings[column], beside.parts)

    def station(
        self, name: str, role: str, lane_type: str, *, only_speeds: bool = False
    ) -> Station:
        """The station or column of this name, or the sum of several, as in "A + B".

        `role` and `lane_type` say what it is to count. With `only_speeds`, no other station needs
        speeds, so a wide table's plain column `speed` is this one's.
        """
        listed = {name_key(station): station for station in self.listed}
        if found := name if name in self.listed else listed.get(name_key(name)):
            for other in _LANE_TYPES.keys() - {lane_type}:
                if found in self.of_lane_type(other):
                    raise InputError(
                        f"{self.path} marks the station {name} as {_LANE_TYPES[other]} ({other}), "
                        f"so it cannot count {role}. Name one that is marked {lane_type}."
                    )
            return self._station(found, "volume", "speed")
        if f"{name} counts" in self.table.cells and len(self.listed) < 2:
            is_plain = only_speeds and f"{name} speed" not in self.table.cells
            return self._station(None, f"{name} counts", "speed" if is_plain else f"{name} speed")
        if len(terms(name)) > 1:
            return _sum([self.station(term, role, lane_type) for term in terms(name)])
        others = [self.table.headings["volume"], *self.table.unused]
        error = unknown("station or column", name, self.listed or others)
        how = (
            " Name the column of the stations' names with station_column, or give the pattern of "
            'their headings, as in count_column="q_{station}".'
        )
        raise InputError(f"{self.path} has no counts for {role}. {error}{how * (not self.listed)}")

    def unused(self) -> list[str]:
        """In words, the stations and columns that were not asked for."""
        stations = [name for name in self.listed if name not in self._used_stations]
        header, positions = self._columns.header, self._columns.positions
        used = {at for x, at in positions.items() if x not in _MINOR or x in self._used_columns}
        if ",".join(header) == _PEMS_CLEARINGHOUSE.header:
            used.add(positions["observed"])  # the file has no such heading
        order = sorted(range(len(header)), key=lambda at: at == positions.get("ramp"))
        columns = [header[at] for at in order if header[at] and at not in used]
        found = {"the stations": stations if len(self.listed) > 1 else [], "the columns": columns}
        return [f"{kind} {listing(names)}" for kind, names in found.items() if names]

    def _dated(self, rows: Iterable[int]) -> list[int]:
        return [row for row in rows if isinstance(self._times[row], dt.datetime)]

    def _grouped(self, rows: Iterable[int], column: str) -> dict[str, list[int]]:
        """These rows by their name in a column, in its first spelling. Each has a dated row."""
        groups: dict[str, tuple[str, list[int]]] = {}
        cells, key = self.table.cells.get(column), functools.cache(name_key)
        for row in rows if cells else ():
            if name := cells[row]:  # type: ignore[index]
                groups.setdefault(key(name), (name, []))[1].append(row)
        return {name: rows for name, rows in groups.values() if self._dated(rows)}

    def _repeats_a_time(self, groups: Iterable[list[int]]) -> bool:
        times = [{self._times[row] for row in self._dated(rows)} for rows in groups]
        return len(set().union(*times)) < sum(map(len, times))

    def _rows_by_station(self) -> dict[str, list[int]]:
        """Each station of a long table. One that counts both directions is two stations."""
        every_row, found = list(range(len(self._times))), dict[str, list[int]]()
        for name, rows in (self._grouped(every_row, "station") or {"": every_row}).items():
            directions = self._grouped(rows, "direction")
            if self._repeats_a_time(directions.values()):
                self._used_columns.add("direction")
                found |= {f"{name} {way}".strip(): own for way, own in directions.items()}
            elif name:
                found[name] = rows
        return found

    def _is_one_renamed(self) -> bool:
        """Whether each name takes over from the one before it, within a day."""
        spans = []
        for rows in self._rows.values():
            times = [x for row in rows if isinstance(x := self._times[row], dt.datetime)]
            spans.append((min(times), max(times)))
        pairs = itertools.pairwise(sorted(spans))
        return all(end < start and end.date() == start.date() for (_, end), (start, _) in pairs)

    def _station(self, name: str | None, counts: str, speeds: str) -> Station:
        is_one_of_several = name is not None and len(self.listed) > 1
        rows = self._rows[str(name)] if is_one_of_several else list(range(len(self._times)))
        columns = [x for x in self.table.cells if x == counts or x.startswith(f"{counts} + ")]
        columns = columns if counts == "volume" else [counts]
        self._used_columns.update(columns)
        self._used_stations.add(name := name or " + ".join(self.table.headings[x] for x in columns))
        lanes = self._grouped(rows, "lane")
        if not self._repeats_a_time(lanes.values()):
            return Station(name, tuple(self._part(rows, x, speeds, False) for x in columns))
        self._used_columns.add("lane")
        if total := self._total_of(lanes, columns[0]):
            return Station(name, tuple(self._part(total, x, speeds, False) for x in columns))
        self.notes.append(f"The lanes {listing(list(lanes))} of {name} are added up.")
        parts = (self._part(own, x, speeds, True) for own in lanes.values() for x in columns)
        return Station(name, tuple(parts))

    def _total_of(self, lanes: dict[str, list[int]], column: str) -> list[int] | None:
        """The rows that sum up the other lanes, by their name or, as for lane 0, their counts."""
        for lane, rows in lanes.items():
            if name_key(lane) in _ALL_LANES:
                return rows
        unnumbered = [rows for lane, rows in lanes.items() if not re.search("[1-9]", lane)]
        if len(unnumbered) != 1 or len(lanes) < 3:
            return None
        [own], counts = unnumbered, self.table.numbers_or_nan(column)
        every_lane: dict[object, float] = collections.defaultdict(float)
        for row in itertools.chain(*lanes.values()):
            every_lane[self._times[row]] += counts[row]
        counted = [row for row in own if counts[row] > 0]
        sums = sum(every_lane[self._times[row]] == 2 * counts[row] for row in counted)
        return own if 2 * sums > len(counted) else None

    def _part(self, rows: list[int], counts: str, speeds: str, is_lane: bool) -> Part:
        sources = {name: name for name in ("date_time", "time", "holiday", "observed")}
        sources |= {"volume": counts, "speed": speeds}

        def renamed(columns: dict) -> dict:
            return {new: columns[old] for new, old in sources.items() if old in columns}

        table = dataclasses.replace(
            self.table,
            rows=[self.table.rows[row] for row in rows],
            files=self.table.files and [self.table.files[row] for row in rows],
            cells={k: [x[row] for row in rows] for k, x in renamed(self.table.cells).items()},
            headings=renamed(self.table.headings),
            units=renamed(self.table.units),
        )
        return Part(table, [self._times[row] for row in rows], self.agency, is_lane)


def listing(names: Sequence[object], most: int = 8) -> str:
    """The first `most` names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def _sum(stations: Sequence[Station]) -> Station:
    parts = tuple(part for station in stations for part in station.parts)
    return Station(" + ".join(station.name for station in stations), parts)


def _read(path: PathLike, options: CountOptions, columns: Columns) -> Table:
    try:
        table = read_table(
            path,
            columns.wanted,
            optional=columns.wanted.keys() - columns.required,
            find=columns.find,
            limit_mb=LIMIT_MB,
            headerless=_PEMS_CLEARINGHOUSE,
            encoding=options.encoding,
            sheet=options.sheet,
            header=options.header,
            decimal=options.decimal,
            advice=lambda name, value: f'{name}="{value}"',
        )
    except MissingColumns as error:
        names = " and ".join(OPTIONS[column] for column in error.missing)
        wide = " If each station has a column, name one with mainline." * (
            "volume" in error.missing
        )
        raise InputError(f"{error} Name other headings with {names}.{wide}") from None
    cells = dict(table.cells)
    for role, mark in (("date_time", "-"), ("time", ":")):  # such as "year + month + day"
        if later := [x for name, x in cells.items() if name.startswith(f"{role} + ")]:
            rows = zip(cells[role], *later, strict=True)
            cells[role] = [mark.join(cell and cell.zfill(2) for cell in row) for row in rows]
    table = dataclasses.replace(table, cells=cells)
    return table.without_trimmings(names=("station", "lane", "direction"))
