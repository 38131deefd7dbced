"""How to read a file of counts. Commands, environments and `read_counts` share these options."""

import datetime as dt

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import Settings
from openclaw_jax.traffic.counts.dates import read_clock
from openclaw_jax.traffic.counts.fields import CountFields

MINUTE = dt.timedelta(minutes=1)


class CountOptions(Settings, CountFields):
    """Which hours, days, stations and columns of a file of counts to use."""

    def validate(self) -> None:
        super().validate()
        self.hours()

    def hours(self) -> tuple[dt.timedelta, int]:
        """The time from midnight to `start`, and the minutes from there to `end`."""
        first, last = read_clock(self.start), read_clock(self.end)
        if first is None or last is None or last - first < MINUTE:
            raise InputError(
                f"start={self.start!r} and end={self.end!r} must be times of one day, in order. "
                "Try 05:00 and 11:00."
            )
        return first, (last - first) // MINUTE
