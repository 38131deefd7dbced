"""Counts in agencies' layouts. The files are synthetic, and peak at about 6,500 veh/h at 07:42."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.traffic import Corridor, Traffic, baselines, read_counts, total_time_spent

LAYOUTS = Path(__file__).parent / "layouts"
ROAD = Path(__file__).parent.parent / "samples/corridor-v1.toml"


def edited(tmp_path, name, edit):
    lines = edit((LAYOUTS / name).read_text().splitlines())
    (tmp_path / name).write_text("\n".join(lines))
    return tmp_path / name


def cell(name, row_start, column):
    [row] = [x for x in (LAYOUTS / name).read_text().splitlines() if x.startswith(row_start)]
    return float(row.split(",")[column])


@pytest.mark.parametrize("path", sorted(LAYOUTS.iterdir()), ids=lambda path: path.name)
def test_each_layout_reads_as_it_comes(path):
    days = read_counts(path, scale=1)
    total = days.flows[0].sum(1)
    assert days.dates[0] == dt.date(2024, 3, 12)
    assert total.max() == pytest.approx(6500, rel=0.04)
    weights = np.maximum(total - 4000, 0)
    # Each count is the flow at the start of its interval. A wrong stamp would move it by all of it.
    interval = 15 if path.name.startswith("webtris") else 5
    centre = 300.5 + np.average(np.arange(360), weights=weights)
    assert centre == pytest.approx(7 * 60 + 42 + interval / 2, abs=2)


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        (
            "pems_station_5min.txt",
            ("03/12/2024 07:00:00,717696", "03/12/2024 07:00:00,717697"),
            (9, 9),
        ),
        (
            "pems_headed_2stations.csv",
            ("03/12/2024 07:00:00,717696", "03/12/2024 07:00:00,717697"),
            (3, 3),
        ),
        ("main_and_ramp.csv", ("2024-03-12 07:00",) * 2, (1, 2)),
    ],
)
def test_a_counted_ramp_is_used_as_measured(name, rows, columns):
    days = read_counts(LAYOUTS / name, start="07:00")
    counts = np.array([cell(name, *place) for place in zip(rows, columns, strict=True)])
    np.testing.assert_allclose(days.flows[0, 2], 12 * counts)  # the middle of 07:00 to 07:05
    assert "The counts are not scaled." in days.notes
    asked = read_counts(LAYOUTS / name, start="07:00", scale=0.95)
    np.testing.assert_allclose(asked.flows, 0.95 * days.flows, rtol=1e-6)
    with pytest.raises(oc.InputError, match="counts the ramp itself"):
        read_counts(LAYOUTS / name, ramp_share=0.2)


def test_webtris_stamps_name_the_last_minute(tmp_path):
    name = "webtris_daily.csv"
    days = read_counts(LAYOUTS / name, start="07:00", scale=1, ramp_share=0)
    assert days.flows[0, 7, 0] == 4 * cell(name, "M25/4876A,12/03/2024 00:00:00,07:14", 9)
    early = edited(tmp_path, name, lambda lines: [x.replace("07:14:00", "07:12:00") for x in lines])
    np.testing.assert_array_equal(read_counts(early).flows, read_counts(LAYOUTS / name).flows)


def test_a_fault_counts_only_within_the_chosen_hours(tmp_path):
    blank, clean = LAYOUTS / "webtris_blank_0129.csv", read_counts(LAYOUTS / "webtris_daily.csv")
    np.testing.assert_array_equal(read_counts(blank).flows, clean.flows)
    assert "rows with a bad count or stamp (7)" in read_counts(blank).notes[2]
    with pytest.raises(oc.InputError, match=r"row 7: volume is empty.*skip_gaps"):
        read_counts(blank, start="01:00")
    assert read_counts(blank, start="01:00", skip_gaps=True).dates == clean.dates[1:]
    for fault in (
        "2024-03-12 01:02,5,5",
        "2024-03-12 01:00,999,5",
        "soon,5,5",
        "2024-03-12 01:00,-1,1e9",
    ):
        path = edited(
            tmp_path, "main_and_ramp.csv", lambda x, fault=fault: [*x[:14], fault, *x[14:]]
        )
        np.testing.assert_array_equal(
            read_counts(path).flows, read_counts(LAYOUTS / path.name).flows
        )


def test_options_name_what_cannot_be_known(tmp_path):
    clean = read_counts(LAYOUTS / "pems_headed_2stations.csv")
    path = edited(tmp_path, "pems_headed_2stations.csv", lambda x: ["Zeit,Ort,Art,Kfz", *x[1:]])
    options = {"date_column": "zeit", "count_column": "KFZ", "station_column": "Ort"}
    with pytest.raises(oc.InputError, match="count_column and date_column"):
        read_counts(path)
    with pytest.raises(oc.InputError, match=r"717696, 717697.*mainline=717696"):
        read_counts(path, **options, date_order="mdy")
    with pytest.raises(oc.InputError, match=r"no counts for the ramp.*Did you mean '717697'"):
        read_counts(path, **options, mainline="717696", ramp="717697x", date_order="mdy")
    named = read_counts(path, **options, mainline="717696", ramp="717697", date_order="mdy")
    np.testing.assert_array_equal(named.flows, clean.flows)

    wide = read_counts(LAYOUTS / "main_and_ramp.csv")
    path = edited(tmp_path, "main_and_ramp.csv", lambda x: ["date_time,A 7 north,Elm St.", *x[1:]])
    np.testing.assert_array_equal(
        read_counts(path, mainline="a 7 north", ramp="Elm St.").flows, wide.flows
    )
    assert "the columns Elm St." in read_counts(path, mainline="A 7 north").notes[2]
    later = read_counts(path, mainline="A 7 north", ramp="Elm St.", stamps="end")
    np.testing.assert_array_equal(later.flows[:, :-5], wide.flows[:, 5:])


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        ("date_time,end_time,volume", lambda hour: f"{hour + 1}:00"),
        ("date_time,on_ramp,Volume (NB)", lambda hour: 0),
        ("date_time,lane_type,volume (all lanes)", lambda hour: "general"),
        ("date_time,detector,volume", lambda hour: "old" if hour < 7 else "new"),
    ],
)
def test_other_columns_change_nothing(tmp_path, header, extra):
    rows = [f"04.03.2024 {hour}:00,{extra(hour)},{100 * hour}" for hour in range(24)]
    (tmp_path / "counts.csv").write_text("\n".join([header, *rows]))
    days = read_counts(tmp_path / "counts.csv", scale=1)
    assert days.dates == (dt.date(2024, 3, 4),)
    np.testing.assert_allclose(days.flows[0, 29:31].mean(0), [400, 100], rtol=1e-5)


def test_a_named_columns_heading_gives_its_unit_and_its_stamps(tmp_path):
    path = edited(tmp_path, "main_and_ramp.csv", lambda x: ["Period Ending,Flow veh/h,x", *x[1:]])
    days = read_counts(
        path, date_column="Period Ending", count_column="Flow veh/h", scale=12, ramp_share=0
    )
    clean = read_counts(LAYOUTS / path.name)
    np.testing.assert_allclose(days.flows[0, :-5, 0], clean.flows[0, 5:, 0], rtol=1e-6)
    with pytest.raises(oc.InputError, match="named for both the mainline and the ramp"):
        read_counts(LAYOUTS / path.name, mainline="volume", ramp="volume")


def test_a_flow_without_a_unit_is_ambiguous(tmp_path):
    path = edited(tmp_path, "main_and_ramp.csv", lambda x: ["date_time,flow,other", *x[1:]])
    with pytest.raises(oc.InputError, match=r"counts or a rate.*flow \(veh/h\)"):
        read_counts(path)


def test_a_corridor_takes_its_stations_from_its_file(tmp_path):
    counts = LAYOUTS / "pems_station_5min.txt"
    env = Corridor(road=ROAD, demand=counts, start="06:00", end="09:00")
    np.testing.assert_array_equal(env.demand, read_counts(counts, start="6", end="9").flows)
    assert env.dates == ("2024-03-12",)
    assert "takes the file's share of 10.0%" in env.notes[-1]

    road = tmp_path / "road.toml"
    with pytest.raises(oc.InputError, match=r"marks the station 717697 as an on-ramp \(OR\)"):
        Corridor(road=ROAD, demand=counts, mainline="717697")
    counts = edited(tmp_path, counts.name, lambda lines: [x.replace(",OR,", ",FR,") for x in lines])
    road.write_text(
        ROAD.read_text()
        .replace("station = 717697", "")
        .replace("share = 0.1", "share = 0.1\nstation = 717697")
    )
    other = Corridor(road=road, demand=counts, start="06:00", end="09:00")
    mainline, counted = env.demand[0].T
    assert (other.exit_shares[0, :, 0] * mainline).sum() == pytest.approx(counted.sum(), rel=1e-3)
    assert other.exit_shares[0, 90, 0] == pytest.approx(
        counted[75:106].sum() / mainline[75:106].sum()
    )
    np.testing.assert_allclose(other.demand[0, :, 1], mainline * 800 / 3200)
    assert "it adds 25.0%" in other.notes[-1]
    assert other.replace(demand="random").exit_shares is None


def test_counts_that_replace_the_demand_are_scaled_only_when_asked():
    wide, path = Traffic(lanes=4, demand_scale=1.33), LAYOUTS / "pems_export.csv"
    for counts in (path, read_counts(path)):
        with pytest.raises(oc.InputError, match="give demand_scale=1 to use them as measured"):
            wide.replace(demand=counts)
    assert wide.replace(demand=path, demand_scale=1).demand_scale == 1
    assert wide.replace(demand="nominal").demand_scale == 1.33
    assert "by 1.2." in wide.replace(demand=path, demand_scale=1.2).data_notes[-1]
    with pytest.raises(oc.InputError, match="start applies to a file of counts"):
        Traffic(start="06:00")


@pytest.mark.slow
def test_train_and_evaluate_read_counts_alike(tmp_path, capsys):
    def command(*words):
        assert main([*map(str, words), "--json"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    path, hours = LAYOUTS / "pems_export.csv", {"start": "07:00", "end": "07:30"}
    train = ["train", "td3", "Traffic-v0", "--steps", 64, "--episodes", 1, "--env.lanes", 4]
    train += [
        "--env.demand-scale",
        1.33,
        "--env.demand",
        path,
        "--env.start",
        "7",
        "--env.end",
        "7:30",
    ]
    _, printed = command(*train, "--out", tmp_path / "run")
    assert "The counts are not scaled." in printed
    assert "20% of them enter by the ramp" in printed
    assert "multiplies all demand by 1.33" in printed
    np.testing.assert_array_equal(
        oc.load(tmp_path / "run").env.demand, read_counts(path, **hours).flows
    )
    assert command("traffic", "evaluate", tmp_path / "run")[0]["notes"] == printed.splitlines()[:5]

    result, printed = command(
        "traffic", "evaluate", tmp_path / "run", "--demand", path, "--start", "7", "--end", "7:30"
    )
    env = Traffic(lanes=4, demand=path, **hours)
    [expected] = total_time_spent(baselines(env)["no_control"], env)
    assert result["total_time_spent"]["no_control"] == pytest.approx(expected)
    assert "1.33" not in printed
