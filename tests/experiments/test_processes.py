"""Real processes on loopback: runs across hosts, local workers and a Dask cluster."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.storage.run_folder import read_history

SETTINGS = {"num_envs": 2, "rollout_steps": 4, "hidden": (4,)}
AGENT, ENV = oc.A2C(**SETTINGS, normalize_obs=True), oc.make_env("CartPole-v1")
JOBS = """
[defaults]
agent = "a2c"
env = "CartPole-v1"
preset = "none"
num_envs = 2
rollout_steps = 4
hidden = [4]
[jobs.short]
steps = 80
env_settings = { gravity = 5.0 }
[jobs.long]
steps = 4e9
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def saved_steps(folder):
    return read_history(folder)[0]["steps"] if (folder / "checkpoint.safetensors").exists() else 0


@pytest.fixture
def start():
    started = []

    def one(*words, **options):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
        started.append(
            psutil.Popen([sys.executable, "-m", *words], env=environment, text=True, **options)
        )
        return started[-1]

    yield one
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        process.communicate()


@pytest.fixture
def hosts(start):
    # JAX's CPU collectives take no address: they listen on the one that the host's name has.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this host's name does not stand for loopback")

    def both(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        joining = [f"--coordinator=127.0.0.1:{free_port()}", "--hosts=2", "--host-timeout=30"]
        command = ["openclaw_jax", "train", *words, *joining]
        return [start(*command, f"--host-index={i}", **pipes) for i in (0, 1)]

    return both


def test_two_hosts_resume_a_run_as_one_would(hosts, tmp_path):
    oc.train(AGENT, ENV, 80, stop_at=40, out=tmp_path)
    for process in hosts("--resume", str(tmp_path), "--json"):
        printed, complaint = process.communicate(timeout=180)
        assert process.returncode == 0, complaint
        assert json.loads(printed)["steps"] == 80
    expected = oc.train(AGENT, ENV, 80).state
    jax.tree.map(
        lambda *x: np.testing.assert_allclose(*x, atol=1e-4), oc.load(tmp_path).state, expected
    )


@pytest.mark.slow
def test_a_host_notices_a_lost_peer(hosts, tmp_path):
    oc.train(AGENT, ENV, 80, out=tmp_path)
    for lost in (1, 0):
        log = tmp_path / "log.jsonl"
        log.unlink(missing_ok=True)
        processes = hosts("--resume", str(tmp_path), "--steps=4e9", "--log=jsonl")
        until(lambda log=log: log.exists() and log.read_text().count("\n") > 100)
        processes[lost].children()[0].kill()
        complaint = processes[1 - lost].communicate(timeout=90)[1]
        assert processes[1 - lost].returncode == 3, complaint
        assert "error: Another host has stopped" in complaint
        assert oc.load(tmp_path).steps >= 80


@pytest.fixture
def project(tmp_path):
    (tmp_path / "study.toml").write_text(JOBS)
    made = oc.Project(tmp_path / "study.toml")
    with ThreadPoolExecutor(1) as made.thread:
        yield made
        made.cancel()


def survives_a_kill(project, running, worker):
    """Kill the long job's worker once it has a checkpoint; see it go on from there; cancel it."""
    folder = project.folder / "long"
    until(lambda: project.status()["short"].state == "done")
    checkpoint, run_id = until(lambda: saved_steps(folder)), read_history(folder)[0]["run_id"]
    worker().kill()
    killed = time.time()
    until(lambda: (folder / "run.json").stat().st_mtime > killed + 0.5)
    assert project.status()["long"].state == "running"
    project.cancel("long")
    assert {k: x.state for k, x in running.result(180).items()} == {
        "short": "done",
        "long": "cancelled",
    }
    assert saved_steps(folder) > checkpoint
    assert read_history(folder)[0]["run_id"] == run_id
    assert oc.load(project.folder / "short").env.gravity == 5
    assert "long" in (project.folder / "report.html").read_text()


@pytest.mark.slow
def test_local_workers(project):
    def worker():
        return next(
            p for p in psutil.Process().children() if str(project.folder / "long") in p.cmdline()
        )

    survives_a_kill(project, project.thread.submit(project.run, workers=2), worker)


@pytest.mark.across_versions
@pytest.mark.slow
def test_a_dask_cluster(project, start, tmp_path):
    port = free_port()
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    )
    start("dask", "scheduler", f"--port={port}", *quiet)
    nanny = start(
        "dask", "worker", address, "--nthreads=1", f"--local-directory={tmp_path}", *quiet
    )
    until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
    (tmp_path / "first.toml").write_text(JOBS.partition("[jobs.long]")[0])
    assert (
        oc.Project(tmp_path / "first.toml", out=project.folder)
        .run(scheduler=address)["short"]
        .state
        == "done"
    )
    done = (project.folder / "short/checkpoint.safetensors").stat().st_mtime_ns

    def worker():
        return max(nanny.children(), key=lambda p: p.memory_info().rss)

    survives_a_kill(project, project.thread.submit(project.run, scheduler=address), worker)
    assert (project.folder / "short/checkpoint.safetensors").stat().st_mtime_ns == done
    nanny.send_signal(signal.SIGTERM)


def test_an_unreachable_scheduler_is_an_error_and_nothing_runs(project, monkeypatch):
    monkeypatch.setattr("openclaw_jax.experiments.project._CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", ""):
            with pytest.raises(oc.InputError, match="dask scheduler"):
                project.run(scheduler=address)
    assert not project.folder.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOBS + "gama = 0.9", "job long: .* Did you mean 'gamma'"),
        (JOBS + "grid = { gamma = [0.5, 2] }", "job long: gamma must be"),
        (JOBS + "shards = 3", "Try num_envs=3"),
        (JOBS + 'agent = "td3"', "job long: TD3 cannot act"),
        ("[job.a]", "Did you mean 'jobs'"),
        ("[jobs.a]", "needs lines such as"),
    ],
)
def test_one_bad_job_stops_all_before_they_start(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(oc.InputError, match=message):
        oc.Project(tmp_path / "study.toml").run()
    assert not (tmp_path / "study").exists()


def test_the_version_1_sample_is_done_and_a_changed_job_is_refused(tmp_path, capsys):
    shutil.copytree(
        Path(__file__).parent.parent / "samples/project-v1", tmp_path, dirs_exist_ok=True
    )
    file, checkpoint = tmp_path / "study.toml", tmp_path / "study/short/checkpoint.safetensors"
    before = checkpoint.read_bytes()
    assert main(["jobs", "run", str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["jobs"] == {
        "short": {"state": "done", "progress": 1, "note": ""}
    }
    file.write_text(file.read_text().replace("80", "88"))
    assert main(["jobs", "run", str(file)]) == 2
    assert checkpoint.read_bytes() == before
