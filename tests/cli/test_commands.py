import datetime as dt
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from probes import assert_identical

import openclaw_jax as oc
from openclaw_jax.cli.main import COMMANDS, main

SMALL = "--preset none --num-envs 4 --rollout-steps 8 --epochs 1 --minibatches 1 --hidden 4"
TRAIN = f"train ppo CartPole-v1 {SMALL}"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command with --json: its status, the one object it printed, and standard error."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        status, (out, err) = main([*line.split(), "--json"]), capsys.readouterr()
        return status, json.loads(out), err

    return command


def test_train_evaluate_plot_and_resume(command):
    status, trained, shown = command(f"{TRAIN} --steps 1k --seed 3 --env.gravity 5")
    assert (status, trained["steps"], trained["folder"]) == (0, 1024, "runs/ppo-CartPole-v1")
    assert "100%" in shown
    assert sorted(os.listdir(trained["folder"])) == [
        ".openclaw-jax-files",
        "checkpoint.safetensors",
        "learning_curve.png",
        "metrics.csv",
        "run.json",
    ]
    run = oc.load(trained["folder"])
    assert (run.seed, run.agent.hidden, run.env.gravity) == (3, (4,), 5)
    evaluated = command("evaluate runs/ppo-CartPole-v1 --episodes 70 --seed 2")[1]
    assert evaluated["mean_return"] == pytest.approx(run.evaluate(70, seed=2).mean())
    picture = command("plot runs/ppo-CartPole-v1 --metric entropy")[1]["picture"]
    assert Path(picture).read_bytes().startswith(b"\x89PNG")

    assert (
        "has gamma 0.99, not 0.5" in command("train --resume runs/ppo-CartPole-v1 --gamma 0.5")[2]
    )
    assert "another run" in command(f"{TRAIN} --out runs/ppo-CartPole-v1")[2]
    assert (
        command(f"{TRAIN} --steps 2e3 --seed 3 --out runs/ppo-CartPole-v1 --resume")[1]["steps"]
        == 2016
    )
    assert_identical(oc.load(trained["folder"]).state, run.resume(2000).state)
    assert command(f"{TRAIN} --steps 32")[1]["folder"] == "runs/ppo-CartPole-v1-2"


def test_a_sweep_resumes_even_if_its_seeds_were_saved_at_different_steps(command):
    result = command(f"{TRAIN} --steps 64 --seeds 3 --seed 10 --out many")[1]
    assert [run["seed"] for run in result["runs"]] == [10, 11, 12]
    oc.load("many/seed-11").resume(128, stop_at=96, out="many/seed-11")
    assert [run["steps"] for run in command("train --resume many --steps 128")[1]["runs"]] == [
        128
    ] * 3
    with pytest.raises(oc.InputError, match="name one seed"):
        oc.load("many")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_flags_override_the_file_which_overrides_the_preset(command, encoding):
    lines = [
        "Steps = 64",
        "Gamma = 0.5",
        "clip = 0.3",
        "[agent]",
        "max-grad-norm = 'None'",
        "schedule = 'Cosine'",
        "[env]",
        "force = 3",
    ]
    Path("a.toml").write_bytes("\r\n".join(lines).encode(encoding))
    small = SMALL.replace("--preset none", "")
    assert (
        command(
            f"train PPO cartpole-v1 --config a.toml {small} --clip=0.1 --no-normalize-obs --out a"
        )[0]
        == 0
    )
    run = oc.load("a")
    assert (run.steps, run.agent.gamma, run.agent.clip, run.env.force) == (64, 0.5, 0.1, 3)
    assert (run.agent.max_grad_norm, run.agent.schedule) == (None, "cosine")
    assert run.agent.learning_rate == oc.preset("ppo", "CartPole-v1")[0].learning_rate


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train ppo", "Name an agent and an environment"),
        ("train pop CartPole-v1", "Did you mean 'ppo'"),
        ("train ppo CartPole", "Did you mean 'CartPole-v1'"),
        ("train dqn Pendulum-v1", "DQN needs Discrete"),
        (f"{TRAIN} --learning-rat 1", "Did you mean '--learning-rate'"),
        (f"{TRAIN} --learning-rate -1e-3", "at least 0"),
        (f"{TRAIN} --gamma nan", "finite"),
        (f"{TRAIN} --gamma", "takes one value"),
        (f"{TRAIN} --minibatches 5", "does not divide"),
        (f"{TRAIN} --steps many", "no whole number"),
        (f"{TRAIN} --steps -1", "steps must be"),
        (f"{TRAIN} --seeds 0", "seeds must be"),
        (f"{TRAIN} --device abacus", "not available"),
        (f"{TRAIN} --config absent.toml", "Cannot read absent.toml"),
        (f"{TRAIN} --config typo.toml", "Did you mean 'gamma'"),
        (f"{TRAIN} --config broken.toml", "not valid TOML"),
        ("train td3 Traffic-v0 --env.cell-length 0.1", "CFL"),
        ("train --resume absent", "holds no run"),
        ("evaluate absent", "holds no run"),
        ("evaluate", "RUN is missing"),
        ("evaluate a b", "Unrecognized arguments: b"),
        ("evaluate a --episodes", "expected one argument"),
        ("evaluate a --epis 3", "Did you mean '--episodes'"),
        ("plot a --x step", "Did you mean 'steps'"),
        (f"{TRAIN} --target high", "no number"),
        (f"{TRAIN} --step 3", "Did you mean '--steps'"),
        ("recommend prepare", "--out FOLDER is missing"),
        ("list --import absent_module", "Cannot import absent_module"),
        ("plot absent", "holds no run"),
        ("list --all", "Unknown option"),
        ("compare ppo", "--env"),
        ("traffic evalute", "Did you mean 'evaluate'"),
        ("traffic evaluate absent --all-days", "Add --demand"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(command, line, message):
    Path("typo.toml").write_text("gama = 0.5")
    Path("broken.toml").write_text("gamma: 0.5")
    status, result, shown = command(line)
    assert (status, shown.strip()) == (2, f"error: {result['error']}")
    assert message in shown
    assert sorted(os.listdir()) == ["broken.toml", "typo.toml"]


def test_divergence_has_its_own_status(command):
    status, result, _ = command(f"{TRAIN} --learning-rate 1e30 --steps 320 --out a")
    assert status == 1
    assert f"from step {oc.load('a').steps}, is saved in a" in result["error"]


def test_help_and_list_need_no_jax():
    program = f"""
import sys
from openclaw_jax.cli.main import main
helps = [[name, "--help"] for name in {list(COMMANDS)}]
for argv in [["--help"], ["list"], ["traffic", "evaluate", "-h"], *helps]:
    assert main(argv) == 0
assert "jax" not in sys.modules
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(word in shown for word in ("--resume", "--episodes", "Pendulum-v1", "--skip-gaps"))


def test_help_for_an_agent_shows_the_presets_values(capsys):
    assert main(["train", "ppo", "Pendulum-v1", "--preset", "textbook", "--help"]) == 0
    heads = {line.strip().split("  ")[0] for line in capsys.readouterr().out.splitlines()}
    assert {"--hidden 128 128", "--env.gravity 10.0"} <= heads


@pytest.mark.parametrize(
    "how", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM]
)
def test_a_signal_saves_and_exits(tmp_path, how):
    line = [
        sys.executable,
        "-m",
        "openclaw_jax",
        *TRAIN.split(),
        "--steps",
        "1e9",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (tmp_path / "metrics.csv").exists() and process.poll() is None:
                time.sleep(0.05)
            time.sleep(0.5)
            process.send_signal(how)
            shown = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in shown) == (130, False)
    assert f"Stopped at step {oc.load(tmp_path).steps:,}." in shown
    assert "train --resume" in shown
    assert os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"])


def test_compare(command):
    status, result, shown = command(
        "compare ppo a2c --env CartPole-v1 --seeds 2 --steps 1000 --episodes 4 --out c"
    )
    assert (status, list(result["results"]["CartPole-v1"])) == (0, ["ppo", "a2c"])
    run = oc.load("c/CartPole-v1/a2c/seed-1")
    assert result["results"]["CartPole-v1"]["a2c"]["scores"][1] == run.evaluate(4, seed=1).mean()
    assert json.loads(Path("c/comparison.json").read_text())["results"] == result["results"]
    assert Path(result["picture"]).stat().st_size > 10_000
    assert "95% interval" in shown


@pytest.mark.slow
def test_traffic_trains_on_counts_and_is_evaluated_without_the_file(command):
    hours = [dt.datetime(2017, 6, 13) + dt.timedelta(hours=h) for h in range(48)]
    Path("counts.csv").write_text(
        "\n".join(["date_time;count", *(f"{t};{2000 * (t.day - 12)}" for t in hours)])
    )
    flags = "--hidden 4 --batch-size 4 --replay-capacity 100"
    flags += " --env.zones 1-3 7-9 --env.demand counts.csv"
    assert command(f"train td3 Traffic-v0 --steps 64 {flags} --out a")[0] == 0
    Path("counts.csv").rename("moved.csv")
    result = command("traffic evaluate a")[1]
    assert (list(result["total_time_spent"]), result["days"]) == (
        ["agent", "no_control", "constant", "feedback"],
        2,
    )
    # Six hours of free flow: 80% drive 7 km and 20% drive 1 km, at 100 km/h.
    assert result["total_time_spent"]["no_control"] == pytest.approx(
        6 * 3000 * (0.8 * 7 + 0.2) / 100, rel=1e-4
    )
    assert result["total_time_spent"]["agent"] > result["total_time_spent"]["no_control"]
    assert Path("a/density.png").exists()
    again = command("traffic evaluate a --demand moved.csv")[1]
    assert again.pop("notes") == [x.replace("counts.csv", "moved.csv") for x in result.pop("notes")]
    assert again == result
    assert np.isclose(
        command("traffic evaluate a --demand nominal")[1]["total_time_spent"]["no_control"],
        1151.894,
    )
