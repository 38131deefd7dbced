"""The options for a file of counts, as the command line and the environments both declare them."""

import dataclasses
from typing import Literal

from openclaw_jax.core.setting_field import setting
from openclaw_jax.traffic.counts.dates import DateOrder


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class CountFields:
    """The fields of `CountOptions`, without its checks, so that `--help` need not import JAX."""

    start: str = setting("05:00", "For counts: the time of day at which an episode begins.")
    end: str = setting("11:00", "For counts: the time at which it ends.")
    all_days: bool = setting(False, "For counts: keep weekends and holidays.")
    skip_gaps: bool = setting(False, "For counts: leave out days that lack a count in those hours.")
    scale: float | None = setting(
        None,
        "Multiplies the counts: 1, or 0.95 where Traffic-v0 splits a single station's.",
        high=100,
        static=True,
    )
    ramp_share: float | None = setting(
        None, "The ramp's share of a single station's counts; by default 0.2.", high=1, static=True
    )
    mainline: str | None = setting(None, "The station or column that counts the mainline.")
    ramp: str | None = setting(None, "The station or column that counts Traffic-v0's ramp.")
    date_order: DateOrder | None = setting(None, "How to read dates such as 03/04/2017.")
    stamps: Literal["start", "end"] | None = setting(
        None, "Whether a row's time is at the start or the end of its interval."
    )
    date_column: str | None = setting(None, "The heading of the dates, which may hold the times.")
    time_column: str | None = setting(None, "The heading of the times of day.")
    count_column: str | None = setting(None, "The heading of the counts.")
    speed_column: str | None = setting(None, "The heading of the speeds.")
    station_column: str | None = setting(None, "The heading of the stations' names.")
    encoding: str | None = setting(
        None, "Such as cp1251, unless the counts are in UTF-8, UTF-16 or Windows-1252."
    )
