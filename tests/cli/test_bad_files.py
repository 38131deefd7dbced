"""Damaged and outsize files get a message, never a traceback."""

import json
import shutil
from pathlib import Path

import pytest

import openclaw_jax as oc
from openclaw_jax import territory
from openclaw_jax.cli.main import main

SAMPLES = Path(__file__).parent.parent / "samples"
DEEP = "[" * 100_000 + "]" * 100_000
BAD_JSON = [DEEP, "[" * 200 + "]" * 200, "9" * 5000, '{"format_version": 1e999}', "[]", "", "\0"]


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"gamma = {DEEP}", "limit of 32 levels"),
        ("gamma = " + "[" * 100 + "]" * 100, "limit of 32 levels"),
        ("a" + ".a" * 400_000 + " = 1", "limit of 32 levels"),
        ("gamma = " + "9" * 5000, "limit of 300 digits"),
        ("gamma = 0x" + "f" * 5000, "limit of 300 digits"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize(
    "command", ["train ppo CartPole-v1 --config bad.toml", "jobs status bad.toml"]
)
def test_toml_beyond_the_limits(command, text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bad.toml").write_text(text)
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("text", BAD_JSON, ids=range(len(BAD_JSON)))
def test_stored_json(text, samples):
    for file, read in {
        "player-v1/player.json": lambda: territory.Player.load("player-v1"),
        "catalogue-v1/catalogue.json": lambda: oc.make_env("Recommend-v0", data="catalogue-v1"),
        "project-v1/study/short/status.json": oc.Project("project-v1/study.toml").status,
        "run-v1/a2c/unfinished.json": lambda: oc.load("run-v1/a2c").resume(out="run-v1/a2c"),
    }.items():
        Path(file).write_text(text)
        with pytest.raises(oc.InputError, match=Path(file).name):
            read()
    Path("run-v1/ppo/run.json").write_text(text)  # which is only a copy
    assert oc.load("run-v1/ppo").steps == oc.load(SAMPLES / "run-v1/ppo").steps


@pytest.mark.parametrize(
    "change", [{"more": 1}, {"state": None}, {"state": "x"}, {"progress": "1"}]
)
def test_a_status_with_other_keys(change, samples):
    path = Path("project-v1/study/short/status.json")
    changed = json.loads(path.read_text()) | change
    path.write_text(json.dumps({key: x for key, x in changed.items() if x is not None}))
    with pytest.raises(oc.InputError, match=r"status\.json is truncated or damaged"):
        oc.Project("project-v1/study.toml").status()


def test_a_policy_file_is_no_checkpoint(samples):
    shutil.copy("policy-v1.safetensors", "run-v1/ppo/checkpoint.safetensors")
    for read in (oc.load, oc.plot):
        with pytest.raises(oc.InputError, match="load_policy"):
            read("run-v1/ppo")


def test_asking_for_a_status_writes_nothing(samples):
    def listing():
        return {path: path.stat().st_mtime_ns for path in Path("project-v1").rglob("*")}

    Path("project-v1/study/short/.lock").touch()
    before = listing()
    assert main(["jobs", "status", "project-v1/study.toml"]) == 0
    assert listing() == before


def test_awkward_names_of_jobs(tmp_path, capsys):
    (tmp_path / "jobs.toml").write_text('[jobs."report.html"]\n[jobs."red\\u001b[31m"]')
    shutil.copytree(SAMPLES / "run-v1/ppo", tmp_path / "jobs/report.html")
    assert main(["jobs", "report", str(tmp_path / "jobs.toml")]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "red\\x1b[31m" in printed
    assert (tmp_path / "jobs/report-2.html").is_file()
