"""Dates and times in users' tables, read as the time on the road's own clock."""

import datetime as dt
import functools
import itertools
import re
import zoneinfo
from typing import Literal

import dateutil.parser

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table

DateOrder = Literal["dmy", "mdy", "ymd"]

_CLOCK = r"(\d{1,2})(?:[:h](\d\d)(?::(\d\d)(?:[.,]\d+)?)?)?\s*(?:([ap])\.?m\.?)?"
# The end of a cell that is a time of day, perhaps with a zone.
_ENDING = re.compile(
    r"(?:^|[\st_])(\d{1,2}(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?|\s*[ap]\.?m\.?))"
    r"\s*(z|[a-z]{3,4}|(?:utc|gmt)?[-+]\d\d?:?(?:\d\d)?)?$"
)
# The end of a cell that names an interval, as 07:00-07:15 does.
_UNTIL = re.compile(r"(?<=:\d\d) ?(?:-|–|to) ?\d{1,2}:\d\d(?::\d\d)?$")
# Other languages' ways to write a time of day, and what each stands for.
_SPELLINGS = {
    r"(?:上午|午前|오전) ?([\d:]+)$": r" \1 am",
    r"(?:下午|午後|오후) ?([\d:]+)$": r" \1 pm",
    r"\b([ap])\. m\.$": r"\1m",
    r" (?<=\d )(\d\d?)[.h](\d\d)$": r" \1:\2",
    r" (?<=\d{4} )(\d\d?)\.(\d\d)\.(\d\d)$": r" \1:\2:\3",
}
_UTC = ("z", "utc", "gmt")
_SPREADSHEET_EPOCH = dt.datetime(1899, 12, 30)


@functools.lru_cache(maxsize=4096)
def read_clock(text: str) -> dt.timedelta | None:
    """The time since midnight in "7", "07:30", "7:30:00 PM" or "24:00"; None if it is no time."""
    match = re.fullmatch(_CLOCK, str(text).strip().lower())
    if not match:
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (match[4] == "p")
    clock = dt.timedelta(hours=hour, minutes=minute, seconds=second)
    return clock if minute < 60 and second < 60 and clock <= dt.timedelta(days=1) else None


def zone_named(name: str) -> dt.tzinfo:
    """The time zone of a name such as Europe/Berlin."""
    try:
        return dt.UTC if name.lower() == "utc" else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"time_zone={name!r} is not known. Try Europe/London, America/Chicago or UTC."
        ) from None


@functools.lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, dt.datetime]:
    """What a date may mean, by order of day and month; "any" if the order does not matter."""
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):
        minutes = round(float(text.replace(",", ".")) * 1440)
        return {"any": _SPREADSHEET_EPOCH + dt.timedelta(minutes=minutes)}
    numbers = re.findall(r"\d+", text)
    if len(numbers) != 3 or len(numbers[0]) > 2:  # the year is first, or the month is a word
        date = _parsed(text, day_first=len(numbers) == 2 and len(numbers[0]) <= 2)
        return {} if date is None else {"any": date}
    # The parser swaps a day and a month that fit only the other way round.
    dmy, mdy = (_parsed("/".join(numbers), day_first=first) for first in (True, False))
    readings = {"dmy": dmy} if dmy and dmy.day == int(numbers[0]) else {}
    return readings | ({"mdy": mdy} if mdy and mdy.month == int(numbers[0]) else {})


class _MonthsByTheirStart(dateutil.parser.parserinfo):
    """Also reads such names as Januar and septembre."""

    def month(self, name: str) -> int | None:
        return super().month(name[:3])


_PARSER = dateutil.parser.parser(_MonthsByTheirStart())


def _parsed(text: str, *, day_first: bool) -> dt.datetime | None:
    """The date, or None unless the text gives year, month and day, and no time of day."""
    try:
        one, other = (
            _PARSER.parse(text[:100], default, True, dayfirst=day_first, fuzzy=True)
            for default in (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 2))
        )
    except (ValueError, OverflowError):
        return None
    return one if one == other and one.time() == dt.time() and one.year < 9999 else None


@functools.lru_cache(maxsize=4096)
def _year_first(text: str) -> dt.datetime | None:
    """What a date such as 24-03-05 means if its year comes first."""
    found = re.fullmatch(r"(\d\d)\W(\d\d)\W(\d\d)", text)
    return _parsed(f"20{found[1]}-{found[2]}-{found[3]}", day_first=False) if found else None


def _plain(cells: list[str]) -> list[str]:
    """A column in lower case, with the start of each interval that is written as a range."""
    lines = "".join(" ".join(cell.lower().split()) + "\n" for cell in cells)
    for spelling, plain in _SPELLINGS.items():
        lines = re.sub(spelling, plain, lines, flags=re.MULTILINE)
    texts = [line.strip() for line in lines.splitlines()]
    # An offset from UTC looks the same, but takes hardly more than two values.
    ends = {found[0] for text in set(texts) if (found := _UNTIL.search(text))}
    return [_UNTIL.sub("", text) for text in texts] if len(ends) > 3 else texts


def _split(text: str) -> tuple[str, str | None, str | None]:
    """A cell's date, time of day and zone."""
    if text.isdecimal():
        if re.fullmatch(r"1\d{9}(\d{3})?", text):  # seconds or milliseconds of Unix time
            moment = dt.datetime.fromtimestamp(int(text[:10]), dt.UTC)
            return f"{moment:%Y-%m-%d}", f"{moment:%H:%M:%S}", "utc"
        if len(text) in (10, 12, 14):  # such as 202403050715
            return text[:8], f"{text[8:10]}:{text[10:12] or '00'}:{text[12:] or '00'}", None
    if ending := _ENDING.search(text):
        return text[: ending.start()].strip(" ,"), ending[1], ending[2]
    return text, None, None


def _clocks(cells: list[str]) -> list[tuple[str, str | None]]:
    """The time of day and the zone in each cell of a column of times."""
    texts = _plain(cells)
    has_no_colons = any(re.fullmatch(r"\d{3,4}", text) for text in set(texts))
    # 7.30 is a time of day. Decimal hours, such as 7.50, and shares of a day have other endings.
    endings = {text.partition(".")[2][:3].rstrip(".") for text in texts if text[:1].isdigit()}
    has_dots = endings == {"00"} or ({"00", "30"} <= endings and max(endings) < "60")
    has_dots &= not any(":" in text for text in texts)

    @functools.cache
    def read(text: str) -> tuple[str, str | None]:
        if has_dots:
            return text.replace(".", ":"), None
        if has_no_colons and re.fullmatch(r"\d{1,4}", text):
            return f"{int(text) // 100}:{int(text) % 100:02}", None
        if re.fullmatch(r"0[.,]\d+", text):  # a spreadsheet's share of a day
            minutes = round(float(text.replace(",", ".")) * 1440)
            return f"{minutes // 60}:{minutes % 60:02}", None
        _, clock, zone = _split(text)
        return clock or text, zone

    return list(map(read, texts))


@functools.lru_cache(maxsize=64)
def _offset(zone: str | None) -> dt.timedelta | None:
    """A zone's distance from UTC. None for a name such as CEST, which marks a local time."""
    if found := re.fullmatch(r"(?:utc|gmt)?([-+])(\d\d?):?(\d\d)?", zone or ""):
        return int(f"{found[1]}1") * dt.timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
    return dt.timedelta() if zone in _UTC else None


def _check_are_local(table: Table, zones: list[str | None]) -> None:
    """Refuse times in UTC, or with offsets further apart than summer time moves a clock."""
    offsets = {_offset(zone) for zone in set(zones) - {None}}
    known = sorted(offset for offset in offsets if offset is not None)
    if offsets == {dt.timedelta()} or (known and known[-1] - known[0] > dt.timedelta(hours=1)):
        raise InputError(
            f"{table.path} has times in {'several zones' if any(known) else 'UTC'}, and start and "
            'end are times on the road. Name its time zone, as in time_zone="Europe/Berlin". '
            'time_zone="UTC" takes times in UTC as they are.'
        )


def _check_year_is_last(table: Table, texts: list[str], order: str) -> None:
    """Refuse dates such as 24-03-05 if they lie years apart, but would not with the year first."""
    dates = [(_readings(x).get(order), _year_first(x)) for x in set(texts) if _readings(x)]
    pairs = [(last, first) for last, first in dates if last and first]
    if pairs and all(first for _, first in dates):
        if_last, if_first = (max(x) - min(x) for x in zip(*pairs, strict=True))
        if if_last > max(dt.timedelta(days=360), 10 * if_first):
            raise table.error(
                0,
                f"the date {texts[0]!r} is ambiguous, since its year may come first. "
                "Set date_order to ymd, dmy or mdy.",
            )


def _filled_down(dates: list[str], clocks: list[str]) -> list[str]:
    """If only each day's first row has a date, that date for the later times below it."""
    if 2 * dates.count("") <= len(dates):
        return dates
    filled = dates[:1]
    for date, pair in zip(dates[1:], itertools.pairwise(map(read_clock, clocks)), strict=True):
        before, now = pair
        is_later = before is not None and now is not None and before <= now
        filled.append(date or filled[-1] * is_later)
    return filled


def _swapped_back(days: list[dict[str, dt.datetime]]) -> list[dict[str, dt.datetime]]:
    """Undo what a spreadsheet of another country does to dates such as 12/03/2024.

    It stores those up to the 12th with day and month swapped, and leaves the others as text. They
    are swapped back if that brings the dates of neighbouring rows closer together.
    """
    stored = {day["any"] for day in days if "any" in day}
    typed = {frozenset(day) for day in days if day and "any" not in day}
    if not stored or max(x.day for x in stored) > 12 or list(map(len, typed)) != [1]:
        return days
    back = {x: {"any": x.replace(month=x.day, day=x.month)} for x in stored}
    swapped = [back[day["any"]] if "any" in day else day for day in days]

    def jumps(column: list[dict[str, dt.datetime]]) -> int:
        dates = (date for day in column for date in day.values())
        return sum(abs(a - b).days for a, b in itertools.pairwise(dates))

    return min(days, swapped, key=jumps)


def _with_closing_midnights(
    times: list[dt.datetime | InputError],
) -> list[dt.datetime | InputError]:
    """If every 00:00 is the last row of its date and follows the evening, it stands for 24:00."""
    stamps = [x for x, _ in itertools.groupby(times) if isinstance(x, dt.datetime)]
    midnights, day = set(), dt.timedelta(days=1)
    for at, stamp in enumerate(stamps):
        if stamp.time() == dt.time():
            follows = at > 0 and stamps[at - 1].date() == stamp.date() and stamps[at - 1].hour == 23
            if not follows or any(x.date() == stamp.date() for x in stamps[at + 1 : at + 2]):
                return times
            midnights.add(stamp)
    return [x + day if isinstance(x, dt.datetime) and x in midnights else x for x in times]


def read_times(
    table: Table, order: DateOrder | None, usual: DateOrder | None, time_zone: str | None
) -> list[dt.datetime | InputError]:
    """The column `date_time`, with the time of day in it or in the column `time`.

    A row without a valid date or time yields an error in place of its value. Without `order`, the
    order of day and month is taken from any date that can be read in only one way. If there is
    none, dates with dots are day first. Others, such as 03/04/2017, follow the agency's `usual`
    order, or are refused if that is None. Times with an offset are converted to `time_zone`.
    """
    texts = table.cells["date_time"]
    apart = _clocks(table.cells["time"]) if "time" in table.cells else None
    headings = " ".join(table.headings.get(name, "") for name in ("date_time", "time")).lower()
    headed_zone = "utc" if re.search(r"(?<![a-z])(utc|gmt)(?![a-z])", headings) else None
    dates, clocks, zones = [], [], []
    for index, (date, clock, zone) in enumerate(map(_split, _plain(texts))):
        if apart and not read_clock(clock or "0"):
            clock, zone = apart[index]
        dates.append(date)
        clocks.append("0" if clock is None else clock)
        zones.append(zone or headed_zone)
    dates = _filled_down(dates, clocks) if apart else dates
    days = _swapped_back(list(map(_readings, dates)))

    told = (key for day in days if len(day) == 1 for key in day if key != "any")
    has_dots = any(re.match(r"\d+\.\s*\d+\.", text) for text in texts[:1])
    chosen: str | None = order or next(told, None if has_dots else usual)
    if order is None:
        _check_year_is_last(table, dates, chosen or "dmy")
    road = None if time_zone is None else zone_named(time_zone)
    if road is None:
        _check_are_local(table, zones)

    def read(index: int) -> dt.datetime | InputError:
        text, day, since_midnight = texts[index], days[index], read_clock(clocks[index])
        if order == "ymd" and (date := _year_first(dates[index])):
            day = {"any": date}
        if not day:
            return table.error(
                index,
                f"{text[:40]!r} is not a date. Write it like 2017-04-17 05:00, or name the "
                "dates' column with date_column.",
            )
        if since_midnight is None:
            return table.error(
                index,
                f"{clocks[index][:40]!r} is not a time of day. Write it like 05:00, or name the "
                "times' column with time_column.",
            )
        if chosen is None and len(set(day.values())) > 1 and not re.match(r"\d+\.\s*\d+\.", text):
            raise table.error(
                index,
                f"the date {text!r} is ambiguous: {day['dmy']:%d %B} or {day['mdy']:%d %B}. "
                f"Write dates like {day['dmy']:%Y-%m-%d}, or set date_order to dmy or mdy.",
            )
        date = day.get("any") or day.get(chosen or "dmy")
        if date is None:
            raise table.error(
                index,
                f"{text!r} is not in the order {chosen} of the other dates. "
                "Write all like 2017-04-17.",
            )
        if road is None or (offset := _offset(zones[index])) is None:
            return date + since_midnight
        in_utc = (date + since_midnight - offset).replace(tzinfo=dt.UTC)
        return in_utc.astimezone(road).replace(tzinfo=None)

    return _with_closing_midnights([read(index) for index in range(len(texts))])
