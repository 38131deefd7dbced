"""Jobs say what `train` says, notice changed data, and leave other people's files alone."""

import json
import os
import shutil
from pathlib import Path

import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core import preset_tables
from openclaw_jax.experiments import project
from openclaw_jax.traffic.model.layout_file import EXAMPLE
from openclaw_jax.training import driver

SAMPLES = Path(__file__).parent.parent / "samples"
JOB = """
[jobs.a]
agent = "a2c"
num_envs = 2
rollout_steps = 4
hidden = [4]
steps = 16
episodes = 2
"""


@pytest.fixture(autouse=True)
def in_this_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(project, "_work_locally", lambda job, *rest: job.work())
    monkeypatch.setattr("openclaw_jax.reporting.report.report", lambda runs, path: path)
    monkeypatch.setattr(preset_tables, "_users_presets", {})


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def counts(volume):
    return "date_time,volume\n" + "".join(f"2024-03-13 {h:02d}:00,{volume}\n" for h in range(24))


def test_changed_counts_are_noticed_from_any_folder_and_the_result_is_kept(capsys):
    Path("mine").mkdir()
    Path("mine/c.csv").write_text(counts(4000))
    settings = 'env_settings = { demand = "c.csv", start = "06:00", end = "06:10" }'
    Path("mine/j.toml").write_text(f'{JOB}env = "Traffic-v0"\n{settings}')
    assert main(["jobs", "run", "mine/j.toml"]) == 0
    printed = capsys.readouterr().out
    assert all(note in printed for note in oc.load("mine/j/a").env.data_notes)
    assert "a2c on Traffic-v0 starts from" in printed
    assert "means of 2 greedy episodes" in printed

    Path("mine").rename("moved")
    Path("moved/c.csv").write_text(counts(4000) + "\n")
    assert main(["jobs", "run", "moved/j.toml"]) == 0
    before = files_in("moved/j")
    Path("moved/c.csv").write_text(counts(5500))
    assert "c.csv has changed" in oc.Project("moved/j.toml").status()["a"].note
    with pytest.raises(oc.InputError, match=r"before its data changed \(demand\)"):
        oc.Project("moved/j.toml").run()
    assert files_in("moved/j") == before

    # A job of version 1 has no checksums, so its run is compared.
    stored = json.loads(Path("moved/j/a/job.json").read_text())
    stored = {name: stored[name] for name in ("agent", "env", "given")}
    Path("moved/j/a/job.json").write_text(
        json.dumps(stored | {"format_version": 1, "registered": True})
    )
    with pytest.raises(oc.InputError, match="before its data changed"):
        oc.Project("moved/j.toml").run()
    os.utime("moved/c.csv", (0, 0))  # so only the way of reading it can have changed
    assert oc.Project("moved/j.toml").run()["a"].state == "done"


@pytest.mark.slow
def test_a_changed_corridor_file_is_noticed():
    road = Path(shutil.copy(EXAMPLE, "road.toml"))
    Path("j.toml").write_text(f'{JOB}env = "Corridor-v0"\nenv_settings.road = "road.toml"')
    assert oc.Project("j.toml").run()["a"].state == "done"
    road.write_text(road.read_text() + "\n# a remark")
    assert oc.Project("j.toml").run()["a"].state == "done"
    road.write_text(road.read_text().replace("lanes = 3", "lanes = 4", 1))
    with pytest.raises(oc.InputError, match=r"data changed \(road\)"):
        oc.Project("j.toml").run()


def test_a_job_finishes_as_it_began_though_its_preset_has_changed(monkeypatch):
    Path("j.toml").write_text(f'{JOB}env = "CartPole-v1"')
    oc.register_preset("a2c", "CartPole-v1", 8, gamma=0.5, env_settings={"gravity": 5.0})

    def stop(self, run, rows):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        stopping = type("Stop", (oc.Callback,), {"on_metrics": stop})
        patch.setattr("openclaw_jax.experiments.recipe.loggers_named", lambda names: [stopping()])
        assert oc.Project("j.toml").run()["a"].state == "interrupted"
    began = oc.load("j/a")
    oc.register_preset("a2c", "CartPole-v1", 8, activation="relu", normalize_obs=True)
    status, run = oc.Project("j.toml").run()["a"], oc.load("j/a")
    assert (status.state, run.steps, run.run_id) == ("done", 16, began.run_id)
    assert (run.agent, run.env.gravity) == (began.agent, 5)
    assert "gamma was 0.5" in status.note
    assert oc.Project("j.toml").run()["a"] == status


def test_the_version_2_sample_is_done():
    shutil.copytree(SAMPLES / "project-v2", "copy")
    before = files_in("copy/study")[Path("copy/study/a/checkpoint.safetensors")]
    assert oc.Project("copy/study.toml").run()["a"].state == "done"
    assert Path("copy/study/a/checkpoint.safetensors").read_bytes() == before
    Path("copy/c.csv").write_text(counts(1))
    with pytest.raises(oc.InputError, match="data changed"):
        oc.Project("copy/study.toml").run()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a/job.json", '{"title": "Engineer"}'),
        ("a/status.json", '{"format_version": 1, "state": "done", "progress": 1, "note": "mine"}'),
        ("a/status.json", "all well"),
        ("a/cancel", "How to cancel an order"),
        ("report.html", "<p>My report"),
    ],
)
def test_someone_elses_file_stops_all_jobs_and_stays(name, text):
    Path("j.toml").write_text(f'{JOB}env = "CartPole-v1"')
    Path("j/a").mkdir(parents=True)
    Path("j", name).write_text(text)
    before = files_in("j")
    with pytest.raises(oc.InputError, match=Path(name).name):
        oc.Project("j.toml").run()
    main(["jobs", "cancel", "j.toml"])
    assert files_in("j") == before


def test_jobs_run_one_by_one_by_name_or_index(monkeypatch, capsys):
    reports = []
    monkeypatch.setattr(
        "openclaw_jax.reporting.report.report", lambda runs, path: reports.append(runs)
    )
    job = f'{JOB}env = "CartPole-v1"\n'
    Path("j.toml").write_text(
        job + job.replace("jobs.a", "jobs.b") + job.replace("jobs.a", "jobs.c")
    )

    def states():
        return [status.state for status in oc.Project("j.toml").status().values()]

    assert main(["jobs", "run", "j.toml", "--index", "1"]) == 0
    assert (states(), reports, Path("j/a").exists()) == (["waiting", "done", "waiting"], [], False)
    assert main(["jobs", "run", "j.toml", "--index", "3"]) == 2
    assert "from 0 to 2" in capsys.readouterr().err
    assert main(["jobs", "run", "j.toml", "d"]) == 2
    assert main(["jobs", "run", "j.toml", "c", "a"]) == 0
    assert (states(), [list(runs) for runs in reports]) == (["done"] * 3, [["a", "b", "c"]])


def test_a_worker_does_not_copy_the_state_after_every_chunk(monkeypatch):
    """A worker runs `job.py` as a script, whose classes would count as a user's."""
    Path("j.toml").write_text(f'{JOB}env = "CartPole-v1"')
    script = {"__name__": "worker"}
    exec(Path(project.job_module.__file__).read_text(), script)
    monkeypatch.setattr(project, "_work_locally", lambda job, *_: script["Job"](job.folder).work())
    copies, sees = [], driver.sees_the_state
    monkeypatch.setattr(driver, "sees_the_state", lambda x: copies.append(sees(x)))
    assert oc.Project("j.toml").run()["a"].state == "done"
    assert copies == [False]
