"""Counts as spreadsheets of other countries, and people who type into them, save them."""

import datetime as dt

import numpy as np
import openpyxl
import pytest

from openclaw_jax.traffic import read_counts

QUARTER = dt.timedelta(minutes=15)
COUNTS = {dt.datetime(2024, 3, 12) + n * QUARTER: 500 + 37 * n % 700 for n in range(192)}


def check(path):
    days = read_counts(path, start="00:00", end="24:00", interpolation="conserving")
    assert days.dates == (dt.date(2024, 3, 12), dt.date(2024, 3, 13))
    read = days.flows.sum(2).reshape(-1, 15).mean(1) / 4
    np.testing.assert_allclose(read, list(COUNTS.values()), rtol=1e-5)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date;time", lambda t: f"{t:%d.%m.%Y;%H.%M}"),
        ("date;time", lambda t: f"{'' if t.hour or t.minute else t.date()};{t:%H:%M}"),
        ("date;time", lambda t: f"{t.date()};{t + QUARTER:%H:%M}"),
        ("timestamp", lambda t: f"{t:%d.%m.%Y %H.%M.%S}"),
        ("timestamp", lambda t: f"{t:%d/%m/%Y %Hh%M}"),
        ("timestamp", lambda t: f"{t:%d/%m/%Y %I:%M:%S} {'ap'[t.hour > 11]}. m."),
        ("timestamp", lambda t: f"{t:%Y/%m/%d} {'上下'[t.hour > 11]}午 {t:%I:%M:%S}"),
        ("timestamp", lambda t: f'="{t}"'),
    ],
)
def test_ways_to_write_the_time(header, row, tmp_path):
    lines = [f"{header};volume", *(f"{row(time)};{count}" for time, count in COUNTS.items())]
    (path := tmp_path / "counts.csv").write_text("\n".join(lines), "utf-8")
    check(path)


@pytest.mark.parametrize(("lane", "is_total"), [("0", True), ("Cross-section", True), ("0", False)])
def test_a_lane_that_sums_up_the_others_is_not_added_to_them(lane, is_total, tmp_path):
    lines = ["timestamp,lane,volume"]
    for time, count in COUNTS.items():
        lanes = (
            {1: 100, 2: count - 100, lane: count} if is_total else {1: 9, 2: count - 10, lane: 1}
        )
        lines += [f"{time},{name},{own}" for name, own in lanes.items()]
    (path := tmp_path / "counts.csv").write_text("\n".join(lines), "utf-8")
    check(path)


@pytest.mark.parametrize("stored", [{"month": 12, "day": 3}, {}])
def test_dates_that_a_spreadsheet_has_swapped(stored, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["timestamp", "volume"])
    for time, count in COUNTS.items():
        cell = time.replace(**stored) if time.day == 12 else f"{time:%d/%m/%Y %H:%M}"
        book.active.append([cell, count])
    book.save(path := tmp_path / "counts.xlsx")
    check(path)
