"""Finding the stations in a file of counts, whatever its layout.

A long table has a column of stations' names. A wide one has a column for each station.
"""

import dataclasses
import datetime as dt
import itertools
import re
from collections.abc import Sequence

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import Headerless, Table, heading_key, read_table
from openclaw_jax.traffic.counts.dates import DateOrder, read_times
from openclaw_jax.traffic.counts.options import CountOptions

LIMIT_MB = 20
_VOLUME = (
    "volume count traffic_volume counts vehicles vehicle_count traffic total_volume total_flow"
)
_HEADINGS = {
    "volume": (*_VOLUME.split(), "flow"),
    "date_time": (
        *["date_time", "timestamp", "date", "day", "report_date", "time", "hour"],
        "5 minutes",
        "15 minutes",
    ),
    "time": ("time", "hour", "time_of_day", "time_period_ending"),
    "station": ("station", "station_id", "site_name", "site", "site_id", "detector", "detector_id"),
    "lane_type": ("lane_type",),
    "holiday": ("holiday", "is_holiday"),
    "ramp": ("ramp_volume", "ramp_count", "ramp_flow", "on_ramp_volume"),
}
_LANE_TYPES = {"ML": "the mainline", "OR": "an on-ramp", "FR": "an off-ramp"}  # PeMS's
_SPEED = ("speed", "avg_speed", "average_speed", "mean_speed", "avg_mph")
_PEMS_CLEARINGHOUSE = Headerless(
    re.compile(
        r'^"?[\d/.-]+ [\d:]+"?(?P<delimiter>[,;\t|])(\W*\d+){3}\W+[NSEW]\W+[A-Z]{2}\b', re.M | re.I
    ),
    "Timestamp,Station,,,,Lane Type,,,,Total Flow,,Avg Speed (mph)",
)


@dataclasses.dataclass(frozen=True)
class Station:
    """The rows of one station, in a table whose columns are `volume` and perhaps `speed`."""

    name: str
    table: Table
    times: list[dt.datetime | InputError]


class CountFile:
    """A file of counts. `names` are the stations that will be asked for, the mainline first."""

    def __init__(
        self,
        path: PathLike,
        options: CountOptions,
        names: Sequence[str | None],
        speeds: bool = False,
    ) -> None:
        self.path, self.options, self._used = path, options, set[str]()
        self.table = _read(path, options, names, speeds).without_trimmings(names=("station",))
        cells = self.table.cells
        dated = zip(cells.get("station", ()), cells["date_time"], strict=False)
        # Each station of a long table, in the order of their first rows.
        self.listed = list(dict.fromkeys(name for name, date in dated if name and date))
        stamps = set(itertools.zip_longest(cells["date_time"], cells.get("time", ())))
        if not any(names) and len(stamps) == len(self.table.rows):
            self.listed = self.listed[:1]  # no time repeats, so it is one station, renamed

    @property
    def agency(self) -> str | None:
        """The agency whose layout the file has, recognised by headings that only it uses."""
        headings = {heading_key(x) for x in (*self.table.headings.values(), *self.table.unused)}
        lane_types = {kind.upper() for kind in self.table.cells.get("lane_type", ())}
        if "lanepoints" in headings or lane_types & set(_LANE_TYPES):
            return "PeMS"
        return "WebTRIS" if {"sitename", "timeinterval"} <= headings else None

    def of_lane_type(self, kind: str) -> list[str]:
        """The stations that PeMS marks as mainline (ML) or on-ramp (OR)."""
        pairs = zip(*(self.table.cells.get(x, ()) for x in ("station", "lane_type")), strict=False)
        return list(dict.fromkeys(name for name, lane_type in pairs if lane_type.upper() == kind))

    def mainline(self, name: str | None, how_to_name: str) -> Station:
        """The station of this name, or else the only one that can be the mainline."""
        if name is not None:
            return self.station(name, "the mainline", "ML")
        candidates = self.of_lane_type("ML") or self.listed
        if len(candidates) > 1:
            raise InputError(
                f"{self.path} has the stations {listing(candidates)}. Name the one that counts "
                f"the mainline, as in {how_to_name.format(candidates[0])}."
            )
        return self._station(candidates[0] if candidates else None, "volume", "speed")

    def only_ramp(self) -> Station | None:
        """The on-ramp's station or column, if the file marks one as such."""
        ramps = self.of_lane_type("OR")
        if len(ramps) > 1:
            raise InputError(
                f"{self.path} has the on-ramps {listing(ramps)}, and Traffic-v0 has one. Name it, "
                f"as in ramp={ramps[0]}, or describe the road in a corridor file."
            )
        if ramps:
            return self._station(ramps[0], "volume", "speed")
        has_column = "ramp" in self.table.cells and len(self.listed) < 2
        return self._station(None, "ramp", "") if has_column else None

    def station(self, name: str, role: str, lane_type: str) -> Station:
        """The station or column of this name. `role` and `lane_type` say what it is to count."""
        for other in _LANE_TYPES.keys() - {lane_type}:
            if name in self.of_lane_type(other):
                raise InputError(
                    f"{self.path} marks the station {name} as {_LANE_TYPES[other]} ({other}), so "
                    f"it cannot count {role}. Name one that is marked {lane_type}."
                )
        listed = {station.lower(): station for station in self.listed}
        if name in self.listed or name.lower() in listed:
            return self._station(
                name if name in self.listed else listed[name.lower()], "volume", "speed"
            )
        keys = {heading_key(heading) for heading in _count_headings(name)}
        for column, heading in self.table.headings.items():
            if heading_key(heading) in keys and len(self.listed) < 2:
                return self._station(None, column, f"{name} speed")
        others = [self.table.headings["volume"], *self.table.unused]
        error = unknown("station or column", name, self.listed or others)
        raise InputError(f"{self.path} has no counts for {role}. {error}")

    def unused(self) -> list[str]:
        """In words, the stations and columns that were not asked for."""
        stations = [name for name in self.listed if name not in self._used]
        columns = [*self.table.unused]
        if "ramp" in self.table.headings and self.table.headings["ramp"] not in self._used:
            columns.append(self.table.headings["ramp"])
        found = {"the stations": stations if len(self.listed) > 1 else [], "the columns": columns}
        return [f"{kind} {listing(names)}" for kind, names in found.items() if names]

    def _station(self, name: str | None, counts: str, speeds: str) -> Station:
        table = self.table
        if name is not None and len(self.listed) > 1:
            table = table.only([cell == name for cell in table.cells["station"]])
        sources = {name: name for name in ("date_time", "time", "holiday")}
        sources |= {"volume": counts, "speed": speeds}

        def renamed(columns: dict) -> dict:
            return {new: columns[old] for new, old in sources.items() if old in columns}

        table = dataclasses.replace(
            table,
            cells=renamed(table.cells),
            headings=renamed(table.headings),
            units=renamed(table.units),
        )
        usual: dict[str | None, DateOrder] = {"PeMS": "mdy", "WebTRIS": "dmy"}
        order = self.options.date_order, usual.get(self.agency)
        self._used.add(name := name or table.headings["volume"])
        return Station(name, table, read_times(table, "date_time", "time", *order))


def listing(names: Sequence[object], most: int = 8) -> str:
    """The first `most` names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def _count_headings(name: str) -> tuple[str, ...]:
    return name, f"{name} volume", f"{name} count", f"{name} flow"


def _read(
    path: PathLike, options: CountOptions, names: Sequence[str | None], speeds: bool
) -> Table:
    named = {
        "volume": options.count_column,
        "date_time": options.date_column,
        "time": options.time_column,
        "station": options.station_column,
        "speed": options.speed_column,
    }
    columns: dict[str, Sequence[str]] = {k: (heading,) for k, heading in named.items() if heading}
    required = {"volume", "date_time", *columns}
    if names[0] is not None:
        columns.setdefault("volume", (*_count_headings(names[0]), *_HEADINGS["volume"]))
    columns |= {k: x for k, x in _HEADINGS.items() if k not in columns and k != "ramp"}
    columns |= {f"{name} counts": _count_headings(name) for name in names[1:] if name}
    columns["ramp"] = _HEADINGS["ramp"]
    if speeds:
        columns.setdefault("speed", _SPEED)
        columns |= {f"{name} speed": (f"{name} speed",) for name in names if name}
    try:
        return read_table(
            path,
            columns,
            optional=columns.keys() - required,
            limit_mb=LIMIT_MB,
            encoding=options.encoding,
            headerless=_PEMS_CLEARINGHOUSE,
        )
    except InputError as error:
        if "needs a column" not in str(error):
            raise
        raise InputError(
            f"{error} Name other headings with count_column and date_column."
        ) from None
