"""When each rating was given."""

import contextlib
import datetime as dt
import functools
import re

import dateutil.parser
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.io.tables import Table, heading_key
from openclaw_jax.recommender.data.options import Ratings

_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-]) ?(\d\d?)[./-] ?\d\d")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?( ?[ap]m)?", re.IGNORECASE)


def read_times(table: Table, options: Ratings) -> np.ndarray | None:
    """Numbers that rise with the time of each rating; None if there are none, or none is needed."""
    if "time" not in table.cells:
        if options.split == "time":
            raise InputError(
                f"{table.path} has no timestamp to split by. Name the column with --time-column, "
                f"or give {table.advice('split', 'random')}."
            )
        return None
    texts = table.cells["time"]
    days = [column for heading, column in table.others.items() if heading_key(heading) == "date"]
    if days and _CLOCK.fullmatch(texts[0]):
        texts = [f"{day} {clock}" for day, clock in zip(days[0], texts, strict=True)]
    try:
        if re.fullmatch(r"[\d\s,]+(\.\d*)?([eE]\+?\d+)?|\d+(\.\d{3}){2,}", texts[0]):
            return np.array(table.numbers("time"))
        day_first = _is_day_first(table, texts, options.date_order)
        seconds = list(map(functools.cache(lambda text: _seconds(text, day_first)), texts))
        if None in seconds:
            index = seconds.index(None)
            raise table.error(
                index, f"time is {texts[index][:40]!r}. Write it like 2017-04-17 05:00."
            )
        return np.array(seconds)
    except InputError as error:
        if options.split == "random":
            return None
        advice = table.advice("split", "random")
        raise InputError(f"{error} To do without times, give {advice}.") from None


def _is_day_first(table: Table, texts: list[str], order: str | None) -> bool:
    """By the option, else by any date that fits only one order. Dates with dots are day first."""
    if order is not None:
        return order == "dmy"
    open_ended = None
    for index, date in enumerate(map(_DAY_AND_MONTH.match, texts)):
        if date and (max(int(date[1]), int(date[3])) > 12):
            return int(date[1]) > 12
        if date and date[2] != "." and int(date[1]) != int(date[3]) and open_ended is None:
            open_ended = index
    if open_ended is not None:
        raise table.error(
            open_ended,
            f"time is {texts[open_ended][:40]!r}, where the day or the month may be first. Give "
            f"{table.advice('date_order', 'dmy')}, or mdy.",
        )
    return True


def _seconds(text: str, day_first: bool) -> float | None:
    """Seconds since 1970, or None unless the text is a whole date in the given order."""
    try:
        moment: dt.datetime | None = dt.datetime.fromisoformat(text)
    except ValueError:
        moment = _written_out(text[:100], day_first)
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp()


def _written_out(text: str, day_first: bool) -> dt.datetime | None:
    date = _DAY_AND_MONTH.match(text)
    with contextlib.suppress(ValueError, OverflowError):
        one, other = (
            dateutil.parser.parse(
                text,
                default=default,
                dayfirst=day_first and date is not None,
                tzinfos=lambda name, offset: offset or 0,
            )
            for default in (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 2))
        )
        # The parser fills in what is missing, and swaps a day and a month that do not fit.
        if one == other and (date is None or one.day == int(date[1 if day_first else 3])):
            return one
    return None
