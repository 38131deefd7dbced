"""How to read a file of counts. Commands, environments and `read_counts` share these options."""

import dataclasses
import datetime as dt

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import Settings
from openclaw_jax.traffic.counts.dates import read_clock, zone_named
from openclaw_jax.traffic.counts.fields import CountFields
from openclaw_jax.traffic.counts.units import flow_unit, kmh_of

MINUTE = dt.timedelta(minutes=1)
DEFAULTS = {field.name: field.default for field in dataclasses.fields(CountFields)}


class CountOptions(Settings, CountFields):
    """Which hours, days, stations and columns of a file of counts to use."""

    def validate(self) -> None:
        super().validate()
        self.hours()
        if self.time_zone is not None:
            zone_named(self.time_zone)
        if self.count_unit is not None and flow_unit(self.count_unit) is None:
            raise InputError(
                f"count_unit={self.count_unit!r} is not known. Try veh, veh/h or veh/5 min."
            )
        if self.speed_unit is not None and kmh_of(self.speed_unit) is None:
            raise InputError(f"speed_unit={self.speed_unit!r} is not known. Try km/h, mph or m/s.")

    def hours(self) -> tuple[dt.timedelta, int]:
        """The time from midnight to `start`, and the minutes from there to `end`."""
        first, last = read_clock(self.start), read_clock(self.end)
        if first is None or last is None or last - first < MINUTE:
            raise InputError(
                f"start={self.start!r} and end={self.end!r} must be times of one day, in order. "
                "Try 05:00 and 11:00."
            )
        return first, (last - first) // MINUTE

    def start_clock(self) -> str:
        """`start`, written as HH:MM."""
        return "{:02}:{:02}".format(*divmod(self.hours()[0] // MINUTE, 60))
