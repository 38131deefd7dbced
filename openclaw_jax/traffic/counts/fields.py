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
        None, "Multiplies the counts. By default, they are used as measured.", high=100, static=True
    )
    interpolation: Literal["conserving", "linear"] | None = setting(
        None, "How counts become flows by the minute; by default, linear up to 15-minute counts."
    )
    min_observed: float | None = setting(
        None,
        "A count is missing if its `% Observed` is below this; by default 50.",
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
    time_zone: str | None = setting(
        None, "The road's, such as Europe/Berlin. Times in UTC or with offsets are converted to it."
    )
    count_unit: str | None = setting(
        None, "veh for the vehicles in each interval, or a rate such as veh/h."
    )
    speed_unit: str | None = setting(None, "Such as km/h, mph or m/s.")
    date_column: str | None = setting(None, "The heading of the dates, which may hold the times.")
    time_column: str | None = setting(None, "The heading of the times of day.")
    count_column: str | None = setting(None, "The heading of the counts.")
    speed_column: str | None = setting(None, "The heading of the speeds.")
    station_column: str | None = setting(None, "The heading of the stations' names.")
    lane_column: str | None = setting(None, "The heading of the lanes, whose counts are added up.")
    header: str | None = setting(
        None, "For counts without a header: their columns in order, such as date_time,volume."
    )
    sheet: str | None = setting(None, "The sheet of a workbook that holds the counts.")
    decimal: str | None = setting(None, "The decimal mark, a point or a comma, in such as 1,250.")
    encoding: str | None = setting(None, "Such as cp1250, if that of the counts is not recognised.")
