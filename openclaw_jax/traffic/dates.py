"""Dates and times in users' tables. They are taken as written; time zones are not converted."""

import datetime as dt
import functools
import re
from typing import Literal

from openclaw_jax.core.errors import unknown
from openclaw_jax.io.tables import Table

DateOrder = Literal["dmy", "mdy"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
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
    parts = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    months = [
        i + 1
        for word in re.findall(r"[a-z]+", text)
        for i, m in enumerate(_MONTHS)
        if word.startswith(m)
    ]
    options: dict[str, tuple[str, str | int, str]] = {}
    if len(months) == 1 and len(parts) == 2:
        year, day = parts if len(parts[0]) == 4 else reversed(parts)
        options = {"any": (year, months[0], day)}
    elif not months and len(parts) == 3:
        a, b, c = parts
        options = {"any": (a, b, c)} if len(a) == 4 else {"dmy": (c, b, a), "mdy": (c, a, b)}
    readings = {}
    for order, (year, month, day) in options.items():
        if len(year) in (2, 4) and len(day) <= 2 and len(str(month)) <= 2:
            full = int(year) if len(year) == 4 else int(year) + (2000 if int(year) < 69 else 1900)
            try:
                readings[order] = dt.datetime(min(full, 9998), int(month), int(day))
            except ValueError:
                continue
    return readings


def read_times(
    table: Table, column: str, time_column: str, order: DateOrder | None
) -> list[dt.datetime]:
    """A column of dates, with the time of day in it or in `time_column`, if the table has that.

    Without `order`, it is taken from any date that can be read in one way only. If there is none,
    dates with dots are day first, and others such as 03/04/2017 are refused.
    """
    if order not in (None, "dmy", "mdy"):
        raise unknown("date_order", order, ("dmy", "mdy"))
    texts, days, clocks = table.cells[column], [], []
    for index, text in enumerate(texts):
        plain = " ".join(text.lower().split())
        ending = _ENDING.search(plain)
        days.append(_readings(plain[: ending.start()].strip(" ,") if ending else plain))
        clock = ending[1] if ending else "0"
        if time_column in table.cells and not read_clock(clock):
            clock = table.cells[time_column][index]
        if not days[-1]:
            raise table.error(
                index, f"{text[:40]!r} is not a date. Write it like 2017-04-17 05:00."
            )
        if (since_midnight := read_clock(clock)) is None:
            raise table.error(index, f"{clock[:40]!r} is not a time of day. Write it like 05:00.")
        clocks.append(since_midnight)

    chosen: str | None = order or next(
        (k for day in days if len(day) == 1 for k in day if k != "any"), None
    )
    times = []
    for index, (day, since_midnight) in enumerate(zip(days, clocks, strict=True)):
        dotted = "dmy" if re.match(r"\d+\.\s*\d+\.", texts[index]) else None
        if chosen is None and dotted is None and len(set(day.values())) > 1:
            raise table.error(
                index,
                f"the date {texts[index]!r} is ambiguous: "
                f"{day['dmy']:%d %B} or {day['mdy']:%d %B}. "
                f"Write dates like {day['dmy']:%Y-%m-%d}, or set date_order to dmy or mdy.",
            )
        date = day.get("any") or day.get(chosen or "dmy")
        if date is None:
            raise table.error(
                index,
                f"{texts[index]!r} is not in the order {chosen} of the other dates. "
                "Write all like 2017-04-17.",
            )
        times.append(date + since_midnight)
    return times
