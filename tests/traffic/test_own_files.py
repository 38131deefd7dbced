"""A folder of daily counts, clock times in pictures, and a corridor from a SUMO network."""

import gzip
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.model.layout_file import EXAMPLE, read_layout
from openclaw_jax.traffic.sumo.network import Network

COUNTS, HOURS = EXAMPLE.with_name("counts.csv"), {"start": "06:20", "end": "08:00"}


def daily(folder, written=lambda row: row):
    _, header, *rows = COUNTS.read_text().splitlines()
    folder.mkdir()
    for date, own in itertools.groupby(rows, lambda row: row[:10]):
        (folder / f"day {date}.csv").write_text("\n".join([header, *map(written, own)]))
    return folder


@pytest.mark.parametrize(
    "written",
    [lambda x: x, lambda x: x[11:], lambda x: f"{x[8:10]}/{x[5:7]}/2024{x[10:]}"],
    ids=["dated", "dated by name", "day first"],
)
def test_a_folder_of_daily_files_reads_like_one_file(tmp_path, written):
    folder = daily(tmp_path / "days", written)
    first = min(folder.iterdir())
    first.with_suffix(".csv.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    for other in (".DS_Store", "~$day.xlsx", "map.png"):
        (folder / other).write_bytes(b"\0\1")
    joined, whole = (traffic.Corridor(demand=x, **HOURS) for x in (folder, COUNTS))
    assert joined.dates == whole.dates
    np.testing.assert_array_equal(joined.demand, whole.demand)
    np.testing.assert_array_equal(joined.measured, whole.measured)
    assert "Joined 9 file(s)" in "".join(joined.notes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("07:00,", "07:00,-", r"day 2024-03-06.csv, row 14: the count -\d+ is negative"),
        ("origin", "origin (veh/h)", r"2024-03-06.csv has the heading 'origin \(veh/h\)' where"),
        (",", ";", "saved in different ways"),
    ],
)
def test_an_error_in_a_folder_names_its_file(tmp_path, old, new, message):
    path = daily(tmp_path / "days") / "day 2024-03-06.csv"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(oc.InputError, match=message):
        traffic.Corridor(demand=path.parent, **HOURS)


def test_a_folder_without_counts_is_refused(tmp_path):
    with pytest.raises(oc.InputError, match="holds 0 files of counts"):
        traffic.read_counts(tmp_path)


def test_pictures_of_recorded_days_show_the_time_of_day():
    env = traffic.Corridor(demand=COUNTS, **HOURS)
    axes = traffic.compare({"none": no_control(env)}, env, 2).plot().axes[0]
    labels = {x.get_position()[0]: x.get_text() for x in axes.get_xticklabels()}
    assert (labels[10], labels[40]) == ("06:30", "07:00")


@pytest.fixture
def network(tmp_path):
    pytest.importorskip("sumo")
    path = tmp_path / "example.net.xml"
    path.write_bytes(Network(read_layout("example"), "idm").files()["corridor.net.xml"])
    return path


def test_a_network_gives_back_the_corridor_that_it_was_built_from(network, tmp_path):
    example, out = read_layout("example"), tmp_path / "road.toml"
    last = Network(example, "idm").pieces[-1].name
    assert (
        main(["traffic", "import", str(network), "--route", f"main0,{last}", "--out", str(out)])
        == 0
    )
    found = traffic.Corridor(road=out).layout
    assert (found.sections, found.meters) == (example.sections, example.meters)
    assert [x.at for x in found.ramps] == [x.at for x in example.ramps]
    assert found.rules.limits[-1] == 100


def test_a_network_with_junctions_and_both_directions(tmp_path):
    sumo = pytest.importorskip("sumo")
    places = {"a": (0, 0), "b": (1500, 0), "c": (1550, 0), "d": (3219, 0), "r": (1200, -90)}
    places["x"] = 1900, -90
    nodes = "".join(f'<node id="{k}" x="{x}" y="{y}"/>' for k, (x, y) in places.items())
    edges = "".join(
        f'<edge id="{"-" * (a > b)}{a}{b}" from="{a}" to="{b}" numLanes="{lanes}" speed="29"/>'
        for (a, b), lanes in {"ab": 3, "bc": 3, "cd": 2, "dc": 2, "cb": 3, "ba": 3}.items()
    )
    edges += '<edge id="on" from="r" to="b" name="Elm"/><edge id="off" from="c" to="x"/>'
    (tmp_path / "n.xml").write_text(f"<nodes>{nodes}</nodes>")
    (tmp_path / "e.xml").write_text(f"<edges>{edges}</edges>")
    words = ["-n", "n.xml", "-e", "e.xml", "-o", "road.net.xml", "--xml-validation", "never"]
    subprocess.run([Path(sumo.SUMO_HOME, "bin/netconvert"), *words], cwd=tmp_path, check=True)
    routes = tmp_path / "trips.rou.xml"
    routes.write_text(
        '<routes><route id="west" edges="-dc -cb -ba"/>'
        '<vehicle id="east" depart="0"><route edges="ab bc cd"/></vehicle></routes>'
    )
    files = tmp_path / "road.net.xml", routes, tmp_path / "road.toml"
    with pytest.raises(oc.InputError, match="has 2 routes"):
        traffic.import_network(*files)
    notes = traffic.import_network(*files, route_id="east", units="mph")
    found = read_layout(files[2])
    assert (found.length, found.rules.limits[-1]) == pytest.approx((2, 65), abs=0.01)
    assert [x.lanes for x in found.sections] == [3, 2]
    assert [x.name for x in found.ramps] == ["Elm", "off"]
    assert "The ramp off is moved on" in "".join(notes)


def test_bad_routes_and_networks_are_refused_and_nothing_is_replaced(network, tmp_path):
    out = tmp_path / "road.toml"
    for route, message in (
        ("main0 mian3", "Did you mean 'main3'"),
        ("main3 main0", "No way leads"),
    ):
        with pytest.raises(oc.InputError, match=message):
            traffic.import_network(network, route, out)
    with pytest.raises(oc.InputError, match="cannot be read as a SUMO network"):
        traffic.import_network(COUNTS, "main0", out)
    out.write_text("mine")
    with pytest.raises(oc.InputError):
        traffic.import_network(network, "main0 main3", out)
    assert out.read_text() == "mine"
