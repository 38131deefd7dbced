"""Which column of a file of counts holds what."""

import re
from collections.abc import Sequence

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.files import PathLike
from openclaw_jax.io.tables import heading_key
from openclaw_jax.io.text import name_key
from openclaw_jax.traffic.counts.options import CountOptions
from openclaw_jax.traffic.counts.units import split_heading

REQUIRED = ("volume", "date_time")
OPTIONS = {
    "volume": "count_column",
    "date_time": "date_column",
    "time": "time_column",
    "station": "station_column",
    "speed": "speed_column",
    "lane": "lane_column",
}
# The headings that each column may have, best first. The patterns are a wide table's.
_COUNTS = (
    *("{station}", "{station} volume", "{station} count", "{station} flow"),
    *("volume {station}", "count {station}", "flow {station}"),
)
_SPEEDS = "{station} speed", "{station} avg speed", "speed {station}"
_USUAL = {
    "volume": "volume count traffic_volume counts vehicles vehicle_count traffic total_volume "
    "total_flow flow total_carriageway_flow agg_flow mainline",
    "date_time": "date_time timestamp date day report_date local_date time hour 5_minutes "
    "15_minutes date_time_utc timestamp_utc time_utc",
    "time": "time hour time_of_day time_period_ending local_time time_utc",
    "station": "station station_id site_name site site_id detector detector_id vds",
    "lane_type": "lane_type",
    "lane": "lane lane_number lane_no lane_id",
    "direction": "direction direction_of_travel dir",
    "holiday": "holiday is_holiday",
    "ramp": "ramp_volume ramp_count ramp_flow on_ramp_volume",
    "maybe_ramp": "ramp on_ramp",  # counts, unless they only say yes or no
    "speed": "speed avg_speed average_speed mean_speed avg_mph speed_value agg_speed",
}
_OBSERVED = re.compile(r"(%|pct|percent)[\W_]*observed|observed[\W_]*(%|pct|percent)", re.I)


def terms(name: str) -> list[str]:
    """The names in a sum such as "Lane 1 + Lane 2"."""
    return [term.strip() for term in name.split(" + ")]


class Columns:
    """Finds the columns that the options and the stations' `names` ask for, the mainline first.

    A wide table's columns are called `NAME counts` and `NAME speed`. If an option joins several
    headings by " + ", the later ones are called `volume + 1`, and so on.
    """

    def __init__(
        self, path: PathLike, options: CountOptions, names: Sequence[str | None], speeds: bool
    ) -> None:
        self.path, self.header = path, list[str]()
        self.positions: dict[str, int] = {}
        named = {role: getattr(options, option) for role, option in OPTIONS.items()}
        self.wanted: dict[str, Sequence[str]] = {}
        self._sums: dict[str, list[str]] = {}
        for role, heading in named.items():
            if heading and "{station}" not in heading and name_key(heading) != "none":
                self.wanted[role], self._sums[role] = (heading,), terms(heading)
        self.required = {*REQUIRED, *self.wanted}

        def of_station(name: str, role: str, usual: Sequence[str]) -> list[str]:
            patterns = [named[role]] if "{station}" in (named[role] or "") else usual
            return [pattern.replace("{station}", name) for pattern in patterns]

        first = [names[0], *terms(names[0])] if names[0] else []
        own = [heading for name in first for heading in of_station(name, "volume", _COUNTS)]
        self.wanted.setdefault("volume", [*own, *_USUAL["volume"].split()])
        for role, usual in _USUAL.items():
            if name_key(named.get(role) or "") != "none" and (speeds or role != "speed"):
                self.wanted.setdefault(role, usual.split())
        self._wide: dict[str, Sequence[str]] = {}
        for name in [x for whole in names if whole for x in (whole, *terms(whole))]:
            self._wide[f"{name} counts"] = of_station(name, "volume", _COUNTS)
            if speeds:
                self._wide[f"{name} speed"] = of_station(name, "speed", _SPEEDS)

    def find(self, cells: list[str]) -> dict[str, int]:
        """The position of each column that stands among these cells."""
        header, found = _Header(cells), dict[str, list[int]]()
        if sum(map(bool, cells)) < 2:  # a title, or a line that is split by another mark
            return {}
        for role, headings in self.wanted.items():
            taken = {first for first, *_ in found.values()}
            if places := header.places(headings, role, taken, exactly=role in self._sums):
                found[role] = places
            elif role in self._sums:
                each = [header.places([x], role, taken, exactly=True) for x in self._sums[role]]
                for index, places in enumerate(each if all(each) else ()):
                    found[f"{role} + {index}" if index else role] = places
        if self.required <= found.keys():
            taken = {x[0] for role, x in found.items() if role in ("date_time", "time", "station")}
            for role, headings in self._wide.items():
                if places := header.places(headings, role, taken, exactly=True):
                    found[role] = places
            if observed := [at for at, cell in enumerate(cells) if _OBSERVED.search(cell)]:
                found["observed"] = observed[-1:]  # that of all lanes follows each lane's own
            for role, places in found.items():
                self._check_is_one(role, [cells[at] for at in places])
            self.header, self.positions = cells, {role: x[0] for role, x in found.items()}
        return {role: places[0] for role, places in found.items()}

    def _check_is_one(self, role: str, headings: Sequence[str]) -> None:
        if len(headings) < 2 or role in ("direction", "maybe_ramp", "holiday", "lane_type"):
            return
        one, other, *_ = headings
        choices = [f"{one} #1", f"{other} #2"] if one == other else [one, other]
        option = (OPTIONS | {"ramp": "ramp"}).get(role.partition(" + ")[0])
        if role in self._wide and role.endswith(" speed"):
            name = role.removesuffix(" speed")
            option, choices = "speed_column", [x.replace(name, "{station}") for x in choices]
        raise InputError(
            f"{self.path} has two columns that could be meant, headed {one!r} and {other!r}. Name "
            f"one with {option or 'mainline, ramp or its station'}, as {choices[0]!r} or "
            f"{choices[1]!r}."
        )


class _Header:
    """One row's cells, by each of the spellings under which they are looked up."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._places: dict[tuple[str, str], list[int]] = {}
        for at, cell in enumerate(cells):
            spellings = {"exact": cell, "name": name_key(cell), "key": heading_key(cell)}
            if len(cell) < 200 and re.search(r"[^\W\d]{3}|%", cell):  # no title, and no figure
                spellings["count"] = heading_key(split_heading(cell)[0])
                spellings["speed"] = heading_key(split_heading(cell, of_speeds=True)[0])
            for spelling in spellings.items():
                if spelling[1]:
                    self._places.setdefault(spelling, []).append(at)

    def places(
        self, headings: Sequence[str], role: str, taken: set[int], exactly: bool
    ) -> list[int]:
        """Where the first of these headings stands. The closest spelling wins.

        `volume #2` is the second of the columns that are headed `volume`.
        """
        for heading in headings:
            spellings = [("exact", heading)] * exactly
            spellings += [("name", name_key(heading)), ("key", heading_key(heading))]
            if role.endswith("speed"):
                spellings.append(("speed", heading_key(heading)))
            elif role.startswith(("volume", "ramp")) or role.endswith(" counts"):
                spellings.append(("count", heading_key(heading)))
            numbered = re.fullmatch(r"(.+) #([1-9]\d?)", heading)
            alike = self._places.get(("name", name_key(numbered[1])), []) if numbered else []
            if numbered and len(alike) >= max(int(numbered[2]), 2):
                return [alike[int(numbered[2]) - 1]]
            for spelling in spellings:
                if free := [at for at in self._places.get(spelling, ()) if at not in taken]:
                    return free
        return []
