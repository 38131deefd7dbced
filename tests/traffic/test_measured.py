"""Counts are read as they were measured, and an option settles whatever the file leaves open."""

import dataclasses
import datetime as dt
import re
import sys
import zoneinfo
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.traffic import Corridor, Traffic, read_counts
from openclaw_jax.traffic.counts.fields import CountFields
from openclaw_jax.traffic.model.corridor_counts import read_counted
from openclaw_jax.traffic.model.layout_file import checked_layout, read_layout

SAMPLES = Path(__file__).parent.parent / "samples"
DAY = dt.datetime(2024, 3, 13)  # a Wednesday
QUARTERS = [DAY + dt.timedelta(minutes=15 * i) for i in range(96)]
ROAD = {
    "units": "km/h",
    "sections": [{"length": 4, "lanes": 3}],
    "origin": {"peak": 4000},
    "signs": [{"at": 0.5}],
    "detectors": [{"at": 2, "station": "D1"}],
    "rules": {"limits": [60, 80, 100]},
}


def count(time):
    """The vehicles in the quarter of an hour that begins then."""
    return 501 + 40 * time.hour + time.minute


EXPECTED = np.array([4 * count(time) for time in QUARTERS[20:44]])


@pytest.fixture
def write(tmp_path):
    def write(header, *rows, times=QUARTERS):
        lines = [header, *(row(time) for time in times for row in rows)]
        (tmp_path / "counts.csv").write_text("\n".join(filter(None, lines)), "utf-8")
        return tmp_path / "counts.csv"

    return write


def by_quarter(flows):
    return flows.sum(-1, dtype=float).reshape(*flows.shape[:-2], -1, 15).mean(-1)


def total(path, **options):
    return by_quarter(read_counts(path, interpolation="conserving", **options).flows[0])


def plain(time):
    return f"{time},{count(time)}"


def test_one_stations_counts_are_not_scaled(write):
    path = write("date_time,volume", lambda time: f"{time},1000")
    np.testing.assert_allclose(read_counts(path).flows.sum(2), 4000)
    np.testing.assert_allclose(Traffic(demand=path).demand.sum(2), 4000)
    np.testing.assert_allclose(read_counts(path, scale=0.95).flows.sum(2), 3800)
    np.testing.assert_allclose(total(write("date_time,volume", plain)), EXPECTED, rtol=1e-6)


@pytest.mark.parametrize("seconds", [3600, 1800, 60, 30, 20])
def test_each_interval_has_the_vehicles_that_were_counted(write, seconds):
    times = [DAY + dt.timedelta(hours=4, seconds=x) for x in range(0, 8 * 3600, seconds)]
    counts = dict(
        zip(times, np.random.default_rng(seconds).integers(0, 2 * seconds, len(times)), strict=True)
    )
    path = write("date_time,volume", lambda time: f"{time},{counts[time]}", times=times)
    vehicles, span = read_counts(path).flows[0].sum(1) / 60, max(seconds, 60)
    counted = np.array([x for time, x in counts.items() if 5 <= time.hour < 11])
    np.testing.assert_allclose(
        vehicles.reshape(-1, span // 60).sum(1), counted.reshape(-1, span // seconds).sum(1), 1e-5
    )
    assert 0 <= vehicles.min() <= vehicles.max() <= max(counts.values()) * 60 / seconds + 1e-3


def test_straight_lines_between_hourly_counts_can_be_asked_for(write):
    path = write(
        "time,volume", lambda t: f"{t},{6000 if t.hour == 7 else 2000}", times=QUARTERS[::4]
    )
    flows = read_counts(path, interpolation="linear").flows[0].sum(1)
    np.testing.assert_allclose(
        flows.reshape(6, 60).mean(1), [2000, 2500, 5000, 2500, 2000, 2000], 1e-5
    )


@pytest.mark.parametrize(
    ("heading", "per_count"),
    [
        *((x, 4) for x in ("volume_vph", "flow_veh_h", "Flow veh/h", "FlowVPH", "flow_vph (NB)")),
        *((x, 4) for x in ("volume [veh·h⁻¹]", "Hourly flow", "volume per hour", "flow（veh/h）")),
        *((x, 1) for x in ("volume_15min", "flow (veh/15 min)", "flow (veh)", "Total Flow")),
        ("flow_veh_per_5min", 1 / 3),
        ("flow (veh/s)", 1 / 900),
    ],
)
def test_flows_are_converted(write, heading, per_count):
    path = write(f"date_time,{heading}", lambda time: f"{time},{per_count * count(time):.6f}")
    np.testing.assert_allclose(total(path), EXPECTED, rtol=1e-5)


def named_times(time):
    return f"{time.year},{time.month},{time.day},{time.hour},{time.minute},{count(time)}"


def lane(number):
    return lambda time: f"{time},{number},{count(time) // 2 + (number == 1) * (count(time) % 2)}"


CHICAGO = zoneinfo.ZoneInfo("America/Chicago")


def in_utc(time):
    return time.replace(tzinfo=CHICAGO).astimezone(dt.UTC)


UNSURE = {
    "a bare flow": ("date_time,flow", [plain], {"count_unit": "veh"}),
    "a rate": ("date_time,flow", [lambda t: f"{t},{4 * count(t)}"], {"count_unit": "veh/h"}),
    "a total rate": ("time,total flow", [lambda t: f"{t},{4 * count(t)}"], {"count_unit": "vph"}),
    "an unknown unit": ("date_time,volume (axles)", [plain], {"count_unit": "veh"}),
    "an unknown suffix": ("date_time,volume_per_day", [plain], {"count_unit": "veh"}),
    "a percentage": ("date_time,volume %", [plain], {"count_unit": "veh"}),
    "by the lane": (
        "date_time,flow_vphpl",
        [lambda t: f"{t},{2 * count(t)}"],
        {"count_unit": "veh/h", "scale": 2},
    ),
    "two directions": (
        "date_time,volume (NB),volume (SB)",
        [lambda t: f"{t},7,{count(t)}"],
        {"count_column": "volume (SB)"},
    ),
    "equal headings": (
        "date_time,volume,volume",
        [lambda t: f"{t},7,{count(t)}"],
        {"count_column": "volume #2"},
    ),
    "columns of lanes": (
        "date_time,left,right",
        [lambda t: f"{t},100,{count(t) - 100}"],
        {"count_column": "left + right"},
    ),
    "rows of lanes": ("date_time,Spur,volume", [lane(1), lane(2)], {"lane_column": "Spur"}),
    "a detector in each lane": ("time,site,volume", [lane(1), lane(2)], {"mainline": "1 + 2"}),
    "rows of directions": (
        "date_time,volume,station,direction",
        [lambda t: f"{plain(t)},7,N", lambda t: f"{t},5,7,S"],
        {"mainline": "7 N"},
    ),
    "dates in parts": (
        "year,month,day,hour,minute,volume",
        [named_times],
        {"date_column": "year + month + day", "time_column": "hour + minute"},
    ),
    "no header": ("", [plain], {"header": "date_time,volume"}),
    "utc": (
        "date_time,volume",
        [lambda t: f"{in_utc(t):%FT%T}Z,{count(t)}"],
        {"time_zone": "America/Chicago"},
    ),
    "utc in the heading": (
        "Timestamp (UTC),volume",
        [lambda t: f"{in_utc(t):%F %T},{count(t)}"],
        {"time_zone": "America/Chicago"},
    ),
    "unix time": (
        "timestamp,volume",
        [lambda t: f"{in_utc(t).timestamp():.0f},{count(t)}"],
        {"time_zone": "America/Chicago"},
    ),
    "several zones": (
        "date_time,volume",
        [lambda t: f"{in_utc(t) if t.minute else t.replace(tzinfo=CHICAGO)},{count(t)}"],
        {"time_zone": "America/Chicago"},
    ),
    "filled in": (
        "date_time,volume,% Observed",
        [lambda t: f"{plain(t)},{0 if t.hour == 7 else 66.667}"],
        {"min_observed": 0},
    ),
    "thousands or decimals": (
        "date_time;volume",
        [lambda t: f"{t};{(count(t) + 1000) / 1000:.3f}"],
        {"decimal": ",", "scale": 1},
    ),
}


@pytest.mark.parametrize("case", UNSURE)
def test_the_option_that_a_refusal_names_settles_it(write, case):
    header, rows, options = UNSURE[case]
    path, expected = write(header, *rows), EXPECTED + 4000 * ("decimal" in options)
    with pytest.raises(oc.InputError, match=next(iter(options))):
        read_counts(path)
    np.testing.assert_allclose(total(path, **options), expected, rtol=1e-6)
    road = tomli_w.dumps(ROAD | {"counts": options | {"interpolation": "conserving"}})
    np.testing.assert_allclose(
        by_quarter(Corridor(road=road, demand=path).demand[0]), expected, 1e-6
    )


@pytest.mark.parametrize("command", ["traffic calibrate", "traffic evaluate", "traffic sumo", ""])
def test_every_option_is_a_flag(command, capsys):
    main([*(command or "train ppo Corridor-v0").split(), "--help"])
    offered = set(re.findall(r"--(?:env\.)?([\w-]+)", capsys.readouterr().out))
    assert {field.name.replace("_", "-") for field in dataclasses.fields(CountFields)} <= offered


def later(time):
    return time + dt.timedelta(minutes=15)


CLEAR = {
    "equal lanes": (
        "date_time,lane,volume",
        [lambda t, n=n: f"{t},{n},{count(t) / 2}" for n in "12"],
    ),
    "lanes and their total": (
        "date_time,lane,volume",
        [lane(1), lane(2), lambda t: f"{t},Total,{count(t)}"],
    ),
    "a ramp": ("date_time,volume,ramp", [lambda t: f"{t},{count(t) - 50},50"]),
    "a no-break space": (
        "date_time,volume,station",
        [lambda t: plain(t) + (",Elm St" if t.minute else ",Elm\N{NO-BREAK SPACE}St")],
    ),
    "ranges": ("date,time,volume", [lambda t: f"{t:%F,%R} - {later(t):%R},{count(t)}"]),
    "ranges like zones": ("time,volume", [lambda t: f"{t:%F %R}-{later(t):%R},{count(t)}"]),
    "no colons": ("date,time,volume", [lambda t: f"{t:%F},{100 * t.hour + t.minute},{count(t)}"]),
    "digits only": ("time,volume", [lambda t: f"{t:%Y%m%d%H%M},{count(t)}"]),
    "shares of a day": (
        "date,time,volume",
        [lambda t: f"{t:%F},{(t - DAY) / dt.timedelta(1):.6f},{count(t)}"],
    ),
    "up to midnight": ("date_time,volume", [lambda t: f"{later(t)},{count(t)}"]),
    "a local offset": ("time,volume", [lambda t: f"{t.replace(tzinfo=CHICAGO)},{count(t)}"]),
    "PeMS's contours": (
        "Date,Time,Postmile (Abs),VDS,AggFlow,# Lane Points,% Observed",
        [lambda t: f"{t:%F,%R},1.5,900001,{count(t)},4,100"],
    ),
    "TRIS": (
        "TMU ID, Site Name\nA,Invented\n\nLocal Date, Local Time, Total Carriageway Flow",
        [lambda t: f"{t + dt.timedelta(minutes=14):%F,%T},{count(t)}"],
    ),
}


@pytest.mark.parametrize("case", CLEAR)
def test_clear_files_need_no_option(write, case):
    header, rows = CLEAR[case]
    np.testing.assert_allclose(total(write(header, *rows)), EXPECTED, rtol=1e-6)


def test_a_column_that_is_named_holds_counts_unless_its_numbers_are_rates(write):
    np.testing.assert_allclose(
        total(write("time,NetFlow", plain), count_column="NetFlow"), EXPECTED
    )
    with pytest.raises(oc.InputError, match="count_unit"):
        read_counts(write("time,q flow", lambda t: f"{t},{4 * count(t)}"), count_column="q flow")


def test_a_ramp_beside_one_of_several_stations_is_used(write):
    rows = [lambda t, x=x: f"{t},{x}" for x in ("A,100,10", "B,200,30")]
    days = read_counts(write("time,station,volume,ramp_volume", *rows), mainline="b")
    np.testing.assert_allclose(days.flows[0, 0], [800, 120])


def test_a_lane_that_lacks_a_count_is_a_gap(write):
    path = write("date_time,lane,volume", lane(1), lambda t: t.hour != 7 and lane(2)(t))
    with pytest.raises(oc.InputError, match="07:00 is missing"):
        read_counts(path)


def test_stations_that_count_on_different_days_are_not_one(write):
    times = [time + dt.timedelta(days) for days in (0, 1) for time in QUARTERS]
    path = write("time,volume,site", lambda t: f"{plain(t)},Elm {t.day}", times=times)
    with pytest.raises(oc.InputError, match=r"mainline=Elm 13.*station_column"):
        read_counts(path)
    assert len(read_counts(path, mainline="elm\N{NO-BREAK SPACE}14").dates) == 1
    assert len(read_counts(path, station_column="none").dates) == 2


def test_a_year_that_may_come_first_is_not_guessed(write):
    times = [time + dt.timedelta(days) for days in (0, 1) for time in QUARTERS]
    path = write("time,volume", lambda t: f"{t:%y-%m-%d %R},{count(t)}", times=times)
    with pytest.raises(oc.InputError, match="date_order to ymd"):
        read_counts(path)
    assert read_counts(path, date_order="ymd").dates == (DAY.date(), dt.date(2024, 3, 14))


@pytest.mark.parametrize("sunday", [dt.date(2024, 3, 10), dt.date(2024, 11, 3)])
def test_mornings_keep_their_hours_when_clocks_change(write, sunday):
    first = dt.datetime.combine(sunday - dt.timedelta(1), dt.time(), CHICAGO).astimezone(dt.UTC)
    times = [first + dt.timedelta(minutes=15 * i) for i in range(4 * 72)]

    def row(time):
        local = time.astimezone(CHICAGO)
        return f"{time},{count(local) + local.fold}"

    path, options = write("time,volume", row, times=times), {"time_zone": CHICAGO.key}
    days = read_counts(path, all_days=True, interpolation="conserving", **options)
    np.testing.assert_allclose(by_quarter(days.flows), [EXPECTED] * 3, rtol=1e-6)
    with pytest.raises(oc.InputError, match="skip_gaps"):
        read_counts(path, all_days=True, start="0", **options)
    assert (
        sunday not in read_counts(path, all_days=True, start="0", skip_gaps=True, **options).dates
    )


def test_skipping_gaps_takes_work_in_proportion_to_the_days(write):
    def calls(days):
        times = [DAY + dt.timedelta(hours=hour) for hour in range(24 * days) if hour % 48 != 7]
        path, made = write("date_time,volume", plain, times=times), []
        read_counts(path, skip_gaps=True)  # which fills caches
        before = sys.getprofile()
        sys.setprofile(lambda *_: made.append(None))
        try:
            found = read_counts(path, skip_gaps=True, all_days=True)
        finally:
            sys.setprofile(before)
        assert len(found.dates) == days // 2
        return len(made)

    assert calls(300) < 10.5 * calls(30)


@pytest.mark.parametrize("apart", [False, True])
def test_a_workbook_with_real_dates_and_times(tmp_path, apart):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    book, path = openpyxl.Workbook(), tmp_path / "counts.xlsx"
    book.active.append(["Counts on an invented road"])
    for name, factor in (("North", 1), ("South", 2)):
        sheet = book.create_sheet(name)
        sheet.append([*(["Date", "Time"] if apart else ["Timestamp"]), "Volume", "% Observed"])
        for time in QUARTERS:
            stamp = [time.date(), time.time()] if apart else [time]
            sheet.append([*stamp, factor * count(time), 1])
        sheet.append(["Total", *[None] * apart, factor * sum(map(count, QUARTERS))])
    book.save(path)
    with pytest.raises(oc.InputError, match='sheet="North"'):
        read_counts(path)
    np.testing.assert_allclose(total(path, sheet="South"), 2 * EXPECTED, rtol=1e-6)
    assert "Left out row 98 of counts.xlsx" in "".join(Traffic(demand=path, sheet="North").notes)


def measured(path, **options):
    layout = checked_layout(ROAD | {"origin": {"station": "origin"}}, "test")
    return read_counted(path, layout, layout.count_options(options), needs_speeds=True)


@pytest.mark.parametrize(
    ("heading", "speed"),
    [
        *((f"D1 speed {unit}", 25) for unit in ("(m/s)", "[m s-1]", "m/s", "in metres per second")),
        *((x, 25) for x in ("D1_speed_mps", "D1_speed_m_s", "d1_speed_ms", "speed (m/s)")),
        *((x, 90) for x in ("D1 speed", "D1 speed (avg km/h)", "D1_speed_kmh", "D1SpeedKPH")),
        *((x, 55.923) for x in ("D1 speed (mph)", "D1_speed_mph", "speed_D1 (mi/h)")),
        ("D1 speed (ft/s)", 82.021),
        ("D1 speed (knots)", 48.596),
    ],
)
def test_speeds_are_converted(write, heading, speed):
    path = write(f"date_time,origin,D1,{heading}", lambda time: f"{time},900,900,{speed}")
    np.testing.assert_allclose(measured(path).speeds, 90, rtol=1e-4)


@pytest.mark.parametrize(
    "heading", ["D1 speed (furlongs)", "D1 speed (m/h)", "D1 speed %", "D1 speed_vph", "D1 speed"]
)
@pytest.mark.parametrize(("unit", "speed"), [("m/s", 25), ("mph", 55.923)])
def test_speeds_in_an_unknown_unit_are_refused_until_it_is_named(write, heading, unit, speed):
    path = write(f"date_time,origin,D1,{heading}", lambda time: f"{time},900,900,{speed}")
    with pytest.raises(oc.InputError, match="speed_unit"):
        measured(path)
    np.testing.assert_allclose(measured(path, speed_unit=unit).speeds, 90, rtol=1e-4)


def test_patterns_name_a_wide_tables_columns(write):
    path = write("time,q_origin,q_D1,v_D1", lambda time: f"{time},900,800,90")
    found = measured(path, count_column="q_{station}", speed_column="v_{station}")
    assert (found.origin[0, 0], found.flows[0, 0, 0], found.speeds[0, 0, 0]) == (
        3600,
        3200,
        90,
    )


def test_lanes_speeds_are_weighted_by_their_vehicles(write):
    cells = "origin,1,400,", "D1,1,100,80", "D1,2,300,100", "D1,3,0,"
    found = measured(
        write("time,station,lane,volume,speed", *(lambda t, x=x: f"{t},{x}" for x in cells))
    )
    assert (found.flows[0, 0, 0], found.speeds[0, 0, 0]) == (1600, 95)


def test_a_corridor_knows_the_lanes_of_a_flow_by_the_lane(write):
    path = write("date_time,flow (veh/h/lane)", lambda time: f"{time},1200")
    np.testing.assert_allclose(Corridor(road=tomli_w.dumps(ROAD), demand=path).demand, 3600)


def test_values_in_a_corridor_file_may_name_their_unit():
    table = ROAD | {
        "units": "mph",
        "sections": [{"length": "3218.688 m", "lanes": 3}],
        "origin": {"peak": "60 veh/min"},
        "off_ramps": [{"at_ft": 2640, "share": "8%"}],
        "detectors": [{"at (km)": 1.609344}],
        "rules": {"limits_kmh": [80.4672, "65 mph"]},
        "model": {"capacity": "1900 veh/h/lane", "wave_speed": "4.4704 m/s"},
    }
    road = checked_layout(table, "test")
    assert (road.length, road.origin.peak, road.rules.limits) == (2, 3600, (50, 65))
    assert (road.off_ramps[0].at, road.off_ramps[0].share, road.detectors[0].at) == (0.5, 0.08, 1)
    assert (road.model.capacity, road.model.wave_speed) == (1900, 10)
    assert road.to_toml().startswith("format_version = 1\n")
    for change, message in (
        ({"signs": [{"at": "2 leagues"}]}, "unit 'leagues' of at is not known"),
        ({"signs": [{"at_leagues": 2}]}, "unknown key 'at_leagues'"),
        ({"signs": [{"at": 1, "at_m": 900}]}, "given twice"),
        ({"origin": {"peak": "1200 veh/h/lane"}}, "not known"),
        ({"counts": {"count_colum": "q"}}, r"\[counts\].*Did you mean 'count_column'"),
        ({"counts": {"time_zone": "Mars"}}, r"\[counts\].*Europe/London"),
    ):
        with pytest.raises(oc.InputError, match=message):
            checked_layout(ROAD | change, "test")


def test_given_options_override_those_of_the_stored_sample(write):
    road, path = SAMPLES / "corridor-v2.toml", write("time,station,Kfz", lambda t: f"{t},A 7,3000")
    env = Corridor(road=road, demand=path)
    np.testing.assert_allclose(env.demand, np.full((1, 120, 2), [3000, 600]))
    assert Corridor(road=env.road).layout == read_layout(road)
    assert Corridor(road=road).replace(demand=path).max_steps == 120
    assert Corridor(road=road, demand=path, start="05:00").max_steps == 180
    assert env.replace(start="05:00").max_steps == 180
