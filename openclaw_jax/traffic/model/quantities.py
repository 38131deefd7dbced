"""Values of a corridor file that name their unit, as `length = "800 m"` and `at_ft = 900` do."""

import datetime as dt
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError
from openclaw_jax.traffic.counts.units import flow_unit, km_of, kmh_of, words


class _Quantity(NamedTuple):
    factor: Callable[[str], float | None]  # of a unit; None if it is not known
    examples: str
    in_miles: bool  # whether a file in mph holds it in miles


def _flow(unit: str, *, per_lane: bool = False) -> float | None:
    found = flow_unit(unit)
    if found is None or found.period is None or found.per_lane > per_lane:
        return None
    return dt.timedelta(hours=1) / found.period


_LENGTH = _Quantity(km_of, "km, m, miles or ft", True)
_SPEED = _Quantity(kmh_of, "km/h, mph or m/s", True)
_FLOW = _Quantity(_flow, "veh/h or veh/min", False)
_LANE_FLOW = _FLOW._replace(factor=lambda unit: _flow(unit, per_lane=True))
_SHARE = _Quantity(
    lambda unit: 0.01 if words(unit) in ("%", "pct", "percent") else None, "%", False
)
_QUANTITIES = {
    **dict.fromkeys(("length", "at", "until"), _LENGTH),
    **dict.fromkeys(("limits", "neighbour_step", "period_step"), _SPEED),
    **dict.fromkeys(("free_speed", "wave_speed"), _SPEED),
    **dict.fromkeys(
        ("share", "capacity_drop", "capacity_spread", "slowdown", "speed_bias", "compliance"),
        _SHARE,
    ),
    **dict.fromkeys(("ramp_share", "mainline_drop"), _SHARE),
    **dict.fromkeys(("peak", "capacity", "min_rate", "max_rate"), _FLOW),
}
_WITH_UNIT = re.compile(r"\s*([-+]?\d*\.?\d+)\s*((?![eE][-+]?\d)[^\d\s.,].*)")


def in_file_units(
    entry: dict[str, Any], keys: Collection[str], km: float, label: str
) -> dict[str, Any]:
    """An entry with its `keys` in the file's own units, whose length is `km`.

    >>> in_file_units({"at": "800 m", "until_m": 900}, ["at", "until"], 1.0, "a sign")
    {'at': 0.8, 'until': 0.9}
    """

    def converted(key: str, value: Any, unit: str | None) -> Any:
        if isinstance(value, list):
            return [converted(key, item, unit) for item in value]
        if isinstance(value, str) and (found := _WITH_UNIT.fullmatch(value)):
            value, unit = float(found[1]), found[2]
        if unit is None or type(value) not in (int, float):
            return value
        is_of_lane = key == "capacity" and "free_speed" in keys
        quantity = _LANE_FLOW if is_of_lane else _QUANTITIES[key]
        if (factor := quantity.factor(unit)) is None:
            raise InputError(
                f"{label}, the unit {unit!r} of {key} is not known. Try {quantity.examples}."
            )
        return round(value * factor / (km if quantity.in_miles else 1), 9)

    result, known = {}, [key for key in _QUANTITIES if key in keys]
    for written, value in entry.items():
        key = max((x for x in known if re.match(rf"{x}(?![a-z])", written)), key=len, default=None)
        unit = written.removeprefix(key or written).strip("_ ()[]") or None
        # Any other ending of a key is more likely a slip, which is reported as an unknown key.
        if key is None or (unit and not _QUANTITIES[key].factor(unit) and "lane" not in unit):
            result[written] = value
        elif key in result:
            raise InputError(f"{label}, {key} is given twice. Keep one.")
        else:
            result[key] = converted(key, value, unit)
    return result
