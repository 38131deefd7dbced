"""One station's counts on an even grid of intervals, and its flow by the minute on a chosen day."""

import collections
import datetime as dt
import itertools
import math
import re

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.counts.columns import counting_period
from openclaw_jax.traffic.counts.options import MINUTE, CountOptions
from openclaw_jax.traffic.counts.stations import Station

MAX_FLOW = 100_000  # veh/h
_HOUR = dt.timedelta(hours=1)


class Series:
    """One station's counts. A faulty row is an error only if the chosen hours of a day need it."""

    def __init__(self, station: Station, options: CountOptions) -> None:
        self.station, self.table = station, station.table
        self._first_minute, self._minutes = options.hours()
        stamps = {i: x for i, x in enumerate(station.times) if isinstance(x, dt.datetime)}
        self.unreadable = {i: x for i, x in enumerate(station.times) if isinstance(x, InputError)}
        if len(self.unreadable) > len(stamps):
            raise next(iter(self.unreadable.values()))
        self.interval = self._usual_interval(stamps)
        self._set_grid(stamps, options.stamps)

        counts = np.array(self.table.numbers_or_nan("volume"))
        self.rates = counts * (_HOUR / self._counting_period())
        self.rows: dict[int, int] = {}  # by interval: its row's index
        self.faults: dict[int, tuple[int, InputError]] = {}  # by interval: a row, and its fault
        self._spans: dict[dt.date, list[int]] = collections.defaultdict(list)
        for index, stamp in stamps.items():
            slot, late = divmod(stamp - self._stamp_of(0) + self._leeway, self.interval)
            self._spans[self._start_of(slot).date()].append(slot)
            if fault := self._fault(index, slot, counts, is_on_time=self._is_on_time(late)):
                self.faults.setdefault(slot, (index, fault))
            else:
                self.rows.setdefault(slot, index)

    @property
    def dates(self) -> set[dt.date]:
        """The days that have any row."""
        return set(self._spans)

    @property
    def spacing(self) -> str:
        """The interval, in words."""
        return "1 minute" if self.interval == MINUTE else f"{self.interval / MINUTE:g} minutes"

    def covers(self, date: dt.date) -> bool:
        """Whether the rows of a day reach over all of the chosen hours."""
        slots, span = self._slots(date), self._spans.get(date)
        if not span:
            return False
        # An interval that began the evening before may hold the day's first minutes.
        return (min(span) <= slots[0] or slots[0] in self.rows) and slots[-1] <= max(span)

    def problem(self, date: dt.date) -> InputError | None:
        """The first fault or gap in the chosen hours of a day that is covered."""
        for slot in range(*(self._slots(date)[[0, -1]] + (0, 1))):
            if slot in self.faults:
                return self.faults[slot][1]
            if slot not in self.rows:
                return self._gap(slot)
        return None

    def flows(self, date: dt.date) -> np.ndarray:
        """veh/h in each minute, interpolated between the middles of the intervals."""
        first, last = self._slots(date)[[0, -1]]
        known = [x for x in range(first - 1, last + 2) if x in self.rows and x not in self.faults]
        rates = self.rates[[self.rows[slot] for slot in known]]
        return np.interp(self._moments(date), np.array(known) + 0.5, rates)

    def by_minute(self, values: np.ndarray, date: dt.date) -> np.ndarray:
        """For each minute, the value of the row that holds it; NaN if there is no valid row."""
        sound = [None if x in self.faults else self.rows.get(x) for x in self._slots(date)]
        return np.array([np.nan if index is None else values[index] for index in sound])

    def _moments(self, date: dt.date) -> np.ndarray:
        """The middle of each chosen minute, in intervals since the first."""
        start = dt.datetime.combine(date, dt.time()) + self._first_minute - self._origin
        return (start / MINUTE + np.arange(self._minutes) + 0.5) / (self.interval / MINUTE)

    def _slots(self, date: dt.date) -> np.ndarray:
        return np.floor(self._moments(date)).astype(int)

    def _start_of(self, slot: int) -> dt.datetime:
        return self._origin + slot * self.interval

    def _stamp_of(self, slot: int) -> dt.datetime:
        return self._start_of(slot) + self._stamp_after_start

    def _usual_interval(self, stamps: dict[int, dt.datetime]) -> dt.timedelta:
        ordered = sorted({stamp: index for index, stamp in stamps.items()}.items())
        steps = [after - before for (before, _), (after, _) in itertools.pairwise(ordered)]
        if not steps:
            raise InputError(
                f"{self.table.path} has counts for one time only. It needs a series of them."
            )
        interval = _commonest(steps)
        if interval > _HOUR:
            raise self.table.error(
                ordered[1 + steps.index(interval)][1],
                f"counts are {interval / MINUTE:g} minutes apart. They must be hourly or finer. If "
                "the times of day have a column of their own, name it with time_column.",
            )
        return interval

    def _set_grid(self, stamps: dict[int, dt.datetime], declared: str | None) -> None:
        """Find where intervals begin, and which part of one a stamp names."""
        midnight = dt.datetime.combine(min(stamps.values()).date(), dt.time())
        phase = _commonest([(stamp - midnight) % self.interval for stamp in stamps.values()])
        heading = self.table.headings.get("time", self.table.headings["date_time"])
        says_end = re.search(r"(?<![a-z])end(ing)?(?![a-z])|ending$", heading.lower())
        self._origin, self._leeway = midnight + phase, dt.timedelta()
        if declared != "start" and self.interval >= 5 * MINUTE and self.interval - phase <= MINUTE:
            # Such as 07:14. WebTRIS stamps the last minute that had data, which may be earlier.
            self.stamped, self._stamp_after_start = "in its last minute", self.interval - MINUTE
            self._origin, self._leeway = midnight, self.interval // 5
        elif declared == "end" or (declared is None and says_end):
            self.stamped, self._stamp_after_start = "at its end", self.interval
        else:
            self.stamped, self._stamp_after_start = "at its start", dt.timedelta()

    def _is_on_time(self, late: dt.timedelta) -> bool:
        """`late` is the time since the earliest stamp that an interval may have."""
        return late < self._leeway + MINUTE if self._leeway else not late

    def _counting_period(self) -> dt.timedelta:
        period, heading = counting_period(self.table, "volume"), self.table.headings["volume"]
        # PeMS's "Total Flow" is known to be a count.
        is_bare_flow = re.search(r"(?<!total.)flow$", heading.lower())
        if period is None and is_bare_flow and self.interval != _HOUR:
            raise InputError(
                f"{self.table.path} has a column {heading!r}, which may hold counts or a rate. "
                "Head it `volume` for the vehicles in each interval, or `flow (veh/h)`."
            )
        return period or self.interval

    def _fault(
        self, index: int, slot: int, counts: np.ndarray, is_on_time: bool
    ) -> InputError | None:
        count, earlier = counts[index], self.rows.get(slot, index)
        if not is_on_time:
            stamp = self.station.times[index]
            problem = (
                f"{stamp:%Y-%m-%d %H:%M} is out of step: the other counts are {self.spacing} apart."
            )
        elif math.isnan(count):
            return self.table.no_number(index, "volume")
        elif count < 0:
            problem = f"the count {count:g} is negative. A count is 0 or more."
        elif (rate := self.rates[index]) > MAX_FLOW:
            problem = f"{count:g} vehicles are {rate:,.0f} an hour; the limit is {MAX_FLOW:,}."
        elif not math.isclose(counts[earlier], count):
            problem = (
                f"the count for {self._start_of(slot):%Y-%m-%d %H:%M} is {count:g}, but row "
                f"{self.table.rows[earlier]} gives {counts[earlier]:g}. Keep one; if they are of "
                "two stations, name the column of those with station_column."
            )
        else:
            return None
        return self.table.error(index, problem)

    def _gap(self, slot: int) -> InputError:
        """The error for an interval without a row, unless a row with a bad stamp stands there."""
        rows = self.rows | {slot: index for slot, (index, _) in self.faults.items()}
        before, after = (
            rows[max(x for x in rows if x < slot)],
            rows[min(x for x in rows if x > slot)],
        )
        for index, error in self.unreadable.items():
            if min(before, after) < index < max(before, after):
                return error
        first, second = (f"{self.station.times[index]:%Y-%m-%d %H:%M}" for index in (before, after))
        return self.table.error(
            after,
            f"there is a gap: {second} follows {first} (row {self.table.rows[before]}), so "
            f"{self._stamp_of(slot):%Y-%m-%d %H:%M} is missing.",
        )


def _commonest(durations: list[dt.timedelta]) -> dt.timedelta:
    """The most common duration. A tie goes to the shortest."""
    return collections.Counter(sorted(durations)).most_common(1)[0][0]
