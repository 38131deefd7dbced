"""Dates and times in users' tables. They are taken as written; time zones are not converted."""

import datetime as dt
import functools
import re
from typing import Literal

import dateutil.parser

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table

DateOrder = Literal["dmy", "mdy"]

_CLOCK = r"(\d{1,2})(?:[:h](\d\d)(?::(\d\d)(?:[.,]\d+)?)?)?\s*(?:([ap])\.?m\.?)?"
# The end of a cell that is a time of day, perhaps with a zone.
_ENDING = re.compile(
    r"(?:^|[\st_])(\d{1,2}(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?|\s*[ap]\.?m\.?))\s*(?:z|[a-z]{3,4}|[-+]\d\d:?(?:\d\d)?)?$"
)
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


def read_times(
    table: Table, column: str, time_column: str, order: DateOrder | None, usual: DateOrder | None
) -> list[dt.datetime | InputError]:
    """A column of dates, with the time of day in it or in `time_column`, if the table has that.

    A row without a valid date or time yields an error in place of its value. Without `order`, the
    order of day and month is taken from any date that can be read in only one way. If there is
    none, dates with dots are day first. Others, such as 03/04/2017, follow the agency's `usual`
    order, or are refused if that is None.
    """
    texts, days, clocks = table.cells[column], [], []
    for index, text in enumerate(texts):
        plain = " ".join(text.lower().split())
        ending = _ENDING.search(plain)
        days.append(_readings(plain[: ending.start()].strip(" ,") if ending else plain))
        clock = ending[1] if ending else "0"
        if time_column in table.cells and not read_clock(clock):
            clock = table.cells[time_column][index]
        clocks.append(clock)

    told = (key for day in days if len(day) == 1 for key in day if key != "any")
    has_dots = any(re.match(r"\d+\.\s*\d+\.", text) for text in texts[:1])
    chosen: str | None = order or next(told, None if has_dots else usual)

    def read(index: int) -> dt.datetime | InputError:
        text, day, since_midnight = texts[index], days[index], read_clock(clocks[index])
        if not day:
            return table.error(
                index, f"{text[:40]!r} is not a date. Write it like 2017-04-17 05:00."
            )
        if since_midnight is None:
            problem = f"{clocks[index][:40]!r} is not a time of day. Write it like 05:00."
            return table.error(index, problem)
        is_dotted = re.match(r"\d+\.\s*\d+\.", text)
        if chosen is None and not is_dotted and len(set(day.values())) > 1:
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
        return date + since_midnight

    return [read(index) for index in range(len(texts))]
