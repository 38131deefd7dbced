"""Units of length, speed and flow, as people write them."""

import datetime as dt
import re
import unicodedata
from typing import NamedTuple

KM_PER_MILE = 1.609344
_KM = {
    "kms?|kilomet(?:er|re)s?|км": 1.0,
    "mi|miles?": KM_PER_MILE,
    "m|met(?:er|re)s?|м": 1e-3,
    "cm": 1e-5,
    "ft|feet|foot": KM_PER_MILE / 5280,
    "yds?|yards?": KM_PER_MILE / 1760,
}
_SECONDS = {"s|secs?|seconds?|с": 1, "mins?|minutes?": 60, "h|hrs?|hours?|std|stunde|u|ч": 3600}
_SHORT = {
    "kph|kmph|kmh|kmhr": "km per h",
    "mph": "mi per h",
    "mps": "m per s",
    "fps": "ft per s",
    "vph|vehh": "veh per h",
    "hourly": "per h",
    "vpm": "veh per min",
    "vphpl": "veh per h per lane",
}
_VEHICLES = "vehicles?|vehs?|cars?|counts?|kfz|fz|number|no|n|v"
# Words that say which vehicles are meant, or how they are summed up. They are no unit.
_ASIDES = "total|all|of|in|lanes|avg|average|mean|harmonic|[nsew]b|(north|south|east|west)(bound)?"
_LENGTH, _TIME = "|".join(_KM), "|".join(_SECONDS)
_LANE = "(?: per (?:lane|ln))"
# What can only be a unit where it follows a name, whether or not it can be converted.
_SUFFIX = (
    rf"(?:(?:{_VEHICLES}|pcus?|{_LENGTH}) )?per (?:\d+ )?(?:{_TIME}|d|days?|weeks?|years?|interval)"
    rf"|(?:veh|vehs|vehicles|pcu|km|mi) (?:{_TIME})|\d+ min(?:ute)?s?|knots|pct|percent|thousands|%"
)
_ANY_SUFFIX = re.compile(rf"(?<= )(?:in )?(?:(?:{_SUFFIX}){_LANE}?|(?:veh )?per lane)(?= )")
_SPEED_SUFFIX = re.compile(r"(?<= )(?:in )?(?:ms|m s|ft s|kn|kts?)(?= $)")


class FlowUnit(NamedTuple):
    """What a number of vehicles refers to."""

    period: dt.timedelta | None  # None stands for the row's own interval
    per_lane: bool = False


def words(text: str) -> str:
    """Text as lower-case words, with units spelt in one way.

    >>> words("AvgSpeed_KPH"), words("veh/5min"), words("m·s⁻¹")
    ('avg speed km per h', 'veh per 5 min', 'm per s')
    """
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", text)).lower()
    text = re.sub(r"(hr?|s|min)\s*\^?[-−]1(?!\d)", r" per \1", text).replace("/", " per ")
    text = " ".join(re.findall(r"[^\W\d_]+|\d+|%", text))
    for spelling, plain in (_SHORT | {"pro": "per"}).items():
        text = re.sub(rf"\b(?:{spelling})\b", plain, text)
    return text


def split_heading(heading: str, *, of_speeds: bool = False) -> tuple[str, list[str]]:
    """A heading's name, and whatever may be its unit: what stands in brackets, or follows it.

    >>> split_heading("D1_speed_mph"), split_heading("Flow veh/h [NB]")
    (('d 1 speed', ['mi per h']), ('flow', ['nb', 'veh per h']))
    """
    brackets = re.compile(r"[(\[](.*?)[)\]]")
    heading = unicodedata.normalize("NFKC", heading)
    units = [words(unit) for unit in brackets.findall(heading)]
    name = f" {words(brackets.sub(' ', heading))} "
    for suffix in (_ANY_SUFFIX, _SPEED_SUFFIX)[: 1 + of_speeds]:
        units += suffix.findall(name)
        name = suffix.sub("", name)
    return " ".join(name.split()), units


def is_unit(text: str) -> bool:
    """Whether text is more than an aside such as "all lanes" or "NB"."""
    return bool(_plain(text))


def km_of(unit: str) -> float | None:
    """A unit of length in km, or None if it is not known."""
    return _looked_up(_KM, _plain(unit))


def kmh_of(unit: str) -> float | None:
    """A unit of speed in km/h, or None if it is not known.

    >>> kmh_of("m/s"), kmh_of("miles per hour"), kmh_of("min/km")
    (3.6, 1.609344, None)
    """
    unit = _plain(unit)
    if re.fullmatch("knots?|kn|kts?", unit):
        return 1.852
    length, _, time = ("m s" if unit == "ms" else unit.replace(" per ", " ")).partition(" ")
    km, seconds = _looked_up(_KM, length), _looked_up(_SECONDS, time)
    if km is None or seconds is None or (length, seconds) == ("m", 3600):  # miles, or metres?
        return None
    return km * (3600 / seconds)


def flow_unit(unit: str) -> FlowUnit | None:
    """A unit of counts or flows, or None if it is not known."""
    unit = re.sub(rf"^(?:(?:{_VEHICLES})\b ?)*", " ", _plain(unit))
    unit, lanes = re.subn(_LANE, "", unit)
    period = unit.strip().removeprefix("per ")
    if period in ("", "interval"):
        return FlowUnit(None, lanes > 0)
    found = re.fullmatch(r"(?:([1-9]\d{0,3}) )?(\w+)", period)
    if not found or (seconds := _looked_up(_SECONDS, found[2])) is None:
        return None
    return FlowUnit(dt.timedelta(seconds=seconds * int(found[1] or 1)), lanes > 0)


def _plain(unit: str) -> str:
    return " ".join(word for word in words(unit).split() if not re.fullmatch(_ASIDES, word))


def _looked_up(table: dict[str, float] | dict[str, int], word: str) -> float | None:
    return next((value for names, value in table.items() if re.fullmatch(names, word)), None)
