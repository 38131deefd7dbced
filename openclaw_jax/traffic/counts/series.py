"""A station's counts on an even grid of intervals, and its flow by the minute on a chosen day."""

import bisect
import collections
import datetime as dt
import functools
import itertools
import math
import re

import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.counts.columns import count_unit, percentages
from openclaw_jax.traffic.counts.options import MINUTE, CountOptions
from openclaw_jax.traffic.counts.stations import Part, Station
from openclaw_jax.traffic.counts.units import FlowUnit, flow_unit, words

MAX_FLOW = 100_000  # veh/h
_HOUR = dt.timedelta(hours=1)
_BUSIEST_ROAD = 15_000  # veh/h; hardly any carriageway carries more
_LEAST_OBSERVED = 50  # percent
# Straight lines between counts shave a peak, by an amount that grows with the interval squared.
_LONGEST_LINEAR = 15 * MINUTE


class Series:
    """One column's counts. A faulty row is an error only if the chosen hours of a day need it.

    `lanes` is the number of lanes that it covers, where that is known.
    """

    def __init__(self, part: Part, options: CountOptions, lanes: int | None) -> None:
        self.table, self.times, self._options = part.table, part.times, options
        self._first_minute, self._minutes = options.hours()
        stamps = {i: x for i, x in enumerate(part.times) if isinstance(x, dt.datetime)}
        self.unreadable = {i: x for i, x in enumerate(part.times) if isinstance(x, InputError)}
        if len(self.unreadable) > len(stamps):
            raise next(iter(self.unreadable.values()))
        self.interval = self._usual_interval(stamps)
        self._set_grid(stamps, options.stamps)

        counts = np.array(self.table.numbers_or_nan("volume"))
        self.rates = counts * self._to_hourly(counts, part.agency, lanes)
        self._least_observed = (
            _LEAST_OBSERVED if options.min_observed is None else options.min_observed
        )
        self._observed = np.full(len(counts), np.nan)
        if "observed" in self.table.cells:
            self._observed = percentages(self.table, "observed")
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
    def was_observed(self) -> bool:
        """Whether it ever counted a vehicle, in a row that the agency did not fill in."""
        return bool(((self.rates > 0) & ~(self._observed < self._least_observed)).any())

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
        """veh/h in each minute. An interval's middle has the flow that was counted in it.

        "linear" joins those middles by straight lines. "conserving" gives each interval just its
        own vehicles, on a slope that stays between its neighbours' counts (van Leer's monotonised
        central slope).
        """
        moments, slots = self._moments(date), self._slots(date)
        around = np.arange(slots[0] - 1, slots[-1] + 2)
        rates = self._in_slots(self.rates, around)
        usual = "linear" if self.interval <= _LONGEST_LINEAR else "conserving"
        if (self._options.interpolation or usual) == "linear":
            known = ~np.isnan(rates)
            flows = np.interp(moments, around[known] + 0.5, rates[known])
        else:
            before, after = np.nan_to_num([np.diff(rates)[:-1], np.diff(rates)[1:]])
            steepest = np.abs([2 * before, 2 * after, (before + after) / 2]).min(0)
            slopes = np.where(before * after > 0, np.sign(after) * steepest, 0)
            own = slots - slots[0]
            flows = rates[1 + own] + slopes[own] * (moments - slots - 0.5)
        return flows.reshape(self._minutes, -1).mean(1)

    def by_minute(self, values: np.ndarray, date: dt.date) -> np.ndarray:
        """`[minutes, rows]`: the values of each minute's rows; NaN if one is not valid."""
        return self._in_slots(values, self._slots(date)).reshape(self._minutes, -1)

    def _in_slots(self, values: np.ndarray, slots: np.ndarray) -> np.ndarray:
        sound = [None if x in self.faults else self.rows.get(x) for x in slots.tolist()]
        return np.array([np.nan if index is None else values[index] for index in sound])

    def _moments(self, date: dt.date) -> np.ndarray:
        """The middle of each chosen minute, or shorter row, in intervals since the first."""
        start = dt.datetime.combine(date, dt.time()) + self._first_minute - self._origin
        rows = math.ceil(MINUTE / self.interval)
        minutes = start / MINUTE + np.arange(self._minutes * rows) / rows + 0.5 / rows
        return minutes / (self.interval / MINUTE)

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
        heading = words(self.table.headings.get("time", self.table.headings["date_time"]))
        says_end = bool(re.search(r"\bend(ing)?\b|ending$", heading))
        if not re.search(r"\b(start|begin)", heading):
            # Whole days that run from 01:00 to 24:00 are stamped at the end of each hour.
            since_midnight = min(stamps.values()) - midnight
            says_end |= since_midnight == self.interval and max(stamps.values()).time() == dt.time()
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

    def _to_hourly(self, counts: np.ndarray, agency: str | None, lanes: int | None) -> float:
        """What a count is multiplied by to give veh/h over all lanes."""
        given, heading = self._options.count_unit, self.table.headings["volume"]
        unit = count_unit(self.table) if given is None else flow_unit(given)
        if unit is None and not agency and self._may_be_rates(counts):
            raise InputError(
                f"{self.table.path} has a column {heading!r}, which may hold counts or a rate. "
                'Set count_unit="veh" for the vehicles in each interval, or count_unit="veh/h", '
                "as the heading `flow (veh/h)` would say."
            )
        period, per_lane = unit or FlowUnit(None)
        if per_lane and lanes is None:
            each = f"veh/{period / MINUTE:g} min" if period else "veh"
            raise InputError(
                f"{self.table.path} counts by the lane in {heading!r}, so its unit is not known "
                f'for the whole road. Set count_unit="{each.replace("60 min", "h")}", and scale to '
                "the number of lanes."
            )
        return (lanes if per_lane and lanes else 1) * (_HOUR / (period or self.interval))

    def _may_be_rates(self, counts: np.ndarray) -> bool:
        """Whether a column without a unit is headed as a flow, and could be in veh/h.

        If the user or the word "total" says that it holds counts, its numbers must speak against
        that: as counts they are too high, or they are all what whole counts give as hourly rates.
        """
        heading = words(self.table.headings["volume"]).split()
        if not {"flow", "rate"} & set(heading) or self.interval == _HOUR:
            return False
        if "total" not in heading and self._options.count_column is None:
            return True
        values, per_hour = np.unique(counts[counts > 0]), _HOUR / self.interval
        is_too_high = len(values) > 0 and per_hour * np.quantile(values, 0.9) > _BUSIEST_ROAD
        return is_too_high or (len(values) > 20 and not (values % per_hour).any())

    def _fault(
        self, index: int, slot: int, counts: np.ndarray, is_on_time: bool
    ) -> InputError | None:
        count, earlier = counts[index], self.rows.get(slot, index)
        if not is_on_time:
            stamp = self.times[index]
            problem = (
                f"{stamp:%Y-%m-%d %H:%M} is out of step: the other counts are {self.spacing} apart."
            )
        elif math.isnan(count):
            return self.table.no_number(index, "volume")
        elif self._observed[index] < self._least_observed:
            problem = (
                f"only {self._observed[index]:g}% of the count was observed, and the rest was "
                "filled in. min_observed=0 accepts that."
            )
        elif count < 0:
            problem = f"the count {count:g} is negative. A count is 0 or more."
        elif (rate := self.rates[index]) > MAX_FLOW:
            problem = f"{count:g} vehicles are {rate:,.0f} an hour; the limit is {MAX_FLOW:,}."
        elif not math.isclose(counts[earlier], count):
            problem = (
                f"the count for {self._start_of(slot):%Y-%m-%d %H:%M} is {count:g}, but row "
                f"{self.table.row_number(earlier)} gives {counts[earlier]:g}. Keep one; if "
                "they are of two stations or lanes, name the column of those with station_column "
                "or lane_column."
            )
        else:
            return None
        return self.table.error(index, problem)

    @functools.cached_property
    def _filled(self) -> tuple[list[int], list[int]]:
        """In order, the intervals that have a row, and the rows whose stamps cannot be read."""
        return sorted(self.rows.keys() | self.faults.keys()), list(self.unreadable)

    def _gap(self, slot: int) -> InputError:
        """The error for an interval without a row, unless a row with a bad stamp stands there."""
        slots, unreadable = self._filled
        at = bisect.bisect(slots, slot)
        before, after = (
            self.faults[x][0] if x in self.faults else self.rows[x] for x in slots[at - 1 : at + 1]
        )
        at = bisect.bisect(unreadable, min(before, after))
        if at < len(unreadable) and unreadable[at] < max(before, after):
            return self.unreadable[unreadable[at]]
        first, second = (f"{self.times[index]:%Y-%m-%d %H:%M}" for index in (before, after))
        return self.table.error(
            after,
            f"there is a gap: {second} follows {first} (row {self.table.row_number(before)}), so "
            f"{self._stamp_of(slot):%Y-%m-%d %H:%M} is missing.",
        )


class Total:
    """A station's counts: those of one column, or the sum over its lanes or columns."""

    def __init__(self, station: Station, options: CountOptions, lanes: int | None = None) -> None:
        self.name = station.name
        self.parts = [Series(part, options, 1 if part.is_lane else lanes) for part in station.parts]

    def flows(self, date: dt.date) -> np.ndarray:
        """veh/h in each of the chosen minutes."""
        return np.sum([part.flows(date) for part in self.parts], 0)


def _commonest(durations: list[dt.timedelta]) -> dt.timedelta:
    """The most common duration. A tie goes to the shortest."""
    return collections.Counter(sorted(durations)).most_common(1)[0][0]
