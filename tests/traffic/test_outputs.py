"""No traffic command or function replaces a user's file or its own input."""

import json
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.cli.main import main
from openclaw_jax.io.guard import LIST, write_file
from openclaw_jax.traffic.control import controllers, pictures, traffic_report, tuned
from openclaw_jax.traffic.control.days import fixed_days
from openclaw_jax.traffic.model import calibration
from openclaw_jax.wrappers import FrameStack, PreviousActionAndReward

SAMPLES = Path(__file__).parent.parent / "samples"
SUMO = "sumo road.toml --demand counts.csv --start 06:00 --end 06:02 --days 2"
SUMOS_FILES = "nodes.xml edges.xml connections.xml corridor.net.xml detectors.add.xml day2.rou.xml"


def command(line):
    return main(["traffic", *shlex.split(line)])


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traffic.write_example(".")


@pytest.fixture
def assert_refused(monkeypatch, capsys):
    """Checks that a command refuses before any work, and leaves every file as it was."""

    def work(*arguments, **options):
        pytest.fail("The work began.")

    def assert_refused(line, name):
        before = contents()
        with monkeypatch.context() as patch:
            patch.setattr(calibration, "Fit", work)
            patch.setattr(controllers, "corridor_controllers", work)
            patch.setattr(traffic_report, "compare_runs", work)
            assert command(line) == 2
        assert name in capsys.readouterr().err
        assert contents() == before

    return assert_refused


def users(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("example out", "out/counts.csv"),
        ("example out", "out/road.toml/notes.txt"),
        ("calibrate road.toml counts.csv", "road-fitted.toml"),
        ("calibrate road.toml counts.csv --out out/fit.toml", "out/fit.png"),
        ("evaluate run", "run/density.png"),
        *((f"{SUMO} --out out", f"out/{x}") for x in ("days.csv", "report.png", "detectors.csv")),
        *((f"{SUMO} --out out", f"out/sumo/{x}") for x in (*SUMOS_FILES.split(), "day1.sumocfg")),
    ],
)
def test_a_users_file_is_refused_before_any_work(line, path, assert_refused):
    if line.startswith("sumo"):
        pytest.importorskip("libsumo")
    shutil.copytree(SAMPLES / "traffic-v2/ppo", "run")
    users(path)
    assert_refused(line, path.removesuffix("/notes.txt"))


def test_an_input_is_not_replaced_even_if_we_wrote_it(assert_refused):
    pytest.importorskip("libsumo")
    for name in ("out/detectors.csv", "fit.png"):
        write_file(name, Path("counts.csv").read_bytes())
    Path("link.csv").symlink_to("out/detectors.csv")
    for counts in ("out/../out/detectors.csv", "link.csv"):
        assert_refused(f"{SUMO.replace('counts.csv', counts)} --out out", "is an input")
    assert_refused("calibrate road.toml fit.png --out fit.toml", "is an input")


def test_functions_refuse_before_they_write_or_simulate(monkeypatch):
    write_file("out/days.csv", Path("counts.csv").read_bytes())
    env = traffic.Corridor(demand="out/days.csv", start="06:00", end="06:02")
    report = traffic.compare({"none": controllers.no_control(env)}, env, 1)
    users("other/report.png")
    fit = calibration.Calibration(env.layout, env.layout, {}, (), (), "", ("road.toml",))
    monkeypatch.setattr(pictures, "rollout", None)
    before, merge = contents(), traffic.Traffic()
    for call in (
        lambda: report.save("out"),
        lambda: report.save("other"),
        lambda: fit.save("road.toml"),
        lambda: fit.plot("other/report.png"),
        lambda: traffic.plot_density(traffic.baselines(merge), merge, "other/report.png"),
    ):
        with pytest.raises(oc.InputError, match="not replaced"):
            call()
    assert contents() == before


def test_sumo_finishes_what_a_kill_left_also_without_a_list(monkeypatch):
    pytest.importorskip("libsumo")
    line = f"{SUMO} --controllers no_control --out out"
    assert command(line.replace("--days 2", "--days 3")) == 0
    assert command(line) == 0
    whole = contents()
    assert sorted(x.name for x in Path("out/sumo").iterdir() if x.name != LIST) == sorted(
        [*SUMOS_FILES.split(), "day1.rou.xml", "day1.sumocfg", "day2.sumocfg"]
    )
    # Release 0.2.0 kept no list, wrote in place, and left netconvert's note of the time.
    for path in (*Path("out").glob("*.*"), Path("out/sumo", LIST), Path("out/sumo/day2.sumocfg")):
        path.unlink(missing_ok=True)
    routes, network = Path("out/sumo/day2.rou.xml"), Path("out/sumo/corridor.net.xml")
    routes.write_bytes(routes.read_bytes()[:8192])
    network.write_bytes(network.read_bytes().replace(b"generated by", b"generated on Monday by"))
    assert command(line) == 0
    assert {k: x for k, x in contents().items() if k.name != LIST} == {
        k: x for k, x in whole.items() if k.name != LIST
    }


@pytest.mark.slow
def test_a_wrapped_run_is_evaluated_as_it_was_trained(monkeypatch, capsys, assert_refused):
    monkeypatch.setattr(tuned, "_SEARCH", tuned.Search(1, 2, 1, 1))
    bare = fixed_days(traffic.Corridor(demand="nominal", noise=0, variation=0), 1, 0)
    env = FrameStack(PreviousActionAndReward(bare), 2)
    agent = oc.PPO(num_envs=2, rollout_steps=2, minibatches=1, hidden=(8,))
    run = oc.train(agent, env, 4, out="run")
    users("run/report/days.csv")
    assert_refused("evaluate run", "days.csv")
    assert command("evaluate run --out out --json") == 0
    result = json.loads(capsys.readouterr().out)["by_day"]["agent"]
    trained = oc.evaluate(run.policy, env, 1)["total_time_spent"]
    np.testing.assert_allclose(result["time_spent"], jax.device_get(trained), rtol=1e-4)
    assert result["sign_changes"][0] > 1


@pytest.mark.slow
def test_a_wrapped_run_of_the_merge_is_scored_and_drawn(capsys):
    env = PreviousActionAndReward(traffic.Traffic(demand="nominal"))
    agent = oc.PPO(num_envs=2, rollout_steps=2, minibatches=1, hidden=(8,))
    run = oc.train(agent, env, 4, out="run")
    assert command("evaluate run --json") == 0
    spent = json.loads(capsys.readouterr().out)["total_time_spent"]["agent"]
    assert spent == pytest.approx(oc.evaluate(run.policy, env, 1)["total_time_spent"][0], rel=1e-4)
    assert Path("run/density.png").read_bytes().startswith(b"\x89PNG")
