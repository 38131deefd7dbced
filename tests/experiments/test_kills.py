"""A kill at any moment, then the same call again, gives what no kill would have given."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import optuna
import pytest
from probes import Counter, assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax import recommender, territory
from openclaw_jax.cli.main import main
from openclaw_jax.io import folders, guard
from openclaw_jax.reporting import style
from openclaw_jax.storage import run_folder
from openclaw_jax.training import driver

SAMPLES = Path(__file__).parent.parent / "samples"
ENV = oc.make_env("CartPole-v1", max_steps=20)
FLAGS = "ppo CartPole-v1 --preset none --num-envs 4 --rollout-steps 8 --hidden 8 --episodes 2"
MONITOR = oc.Monitor(evaluate_every=64, episodes=2)


def content(folder):
    """All that a folder holds, without what differs from one call to the next."""
    found = {}
    for path in sorted(x for x in folder.rglob("*") if x.name != guard.LIST):
        name = path.relative_to(folder).as_posix()
        if path.name == run_folder.CHECKPOINT:
            record, tensors = run_folder.open_folder(path)
            found[name] = {key: x.tobytes() for key, x in tensors.items()}, record["scores"]
        else:
            same_bytes = path.suffix in (".csv", ".gz", ".jsonl", ".toml", ".json")
            found[name] = path.read_bytes() if same_bytes and path.name != "run.json" else None
    return found


@pytest.fixture
def kills(tmp_path, monkeypatch):
    """Runs a call, and gives copies of its folder as kills at seeded moments would leave it."""
    monkeypatch.setattr(driver, "SAVE_SECONDS", 0)
    monkeypatch.setattr(driver, "_PATIENCE", 0)
    # Pictures are still written, but no test here reads them, and rendering takes most of the time.
    monkeypatch.setattr(style, "render", lambda figure, kind: b"a picture")

    def run(call, count, first=None):
        whole, copies = tmp_path / "whole", []

        def noting(function):
            def noted(*args, **kwargs):
                copies.append(shutil.copytree(whole, tmp_path / f"killed-{len(copies)}"))
                return function(*args, **kwargs)

            return noted

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", noting(os.fsync))
            patch.setattr(folders, "finish", noting(folders.finish))
            patch.setattr(optuna.Study, "add_trial", noting(optuna.Study.add_trial))
            call(whole)
        chosen = random.Random(0).sample(copies[:first], min(count, len(copies[:first])))
        return whole, {*chosen, copies[-1]}

    return run


CALLS = {
    "train": lambda out: oc.train(
        small_ppo(), ENV, 256, out=out, monitor=MONITOR, callbacks=[oc.JsonLinesLogger()]
    ),
    "sweep": lambda out: oc.sweep(
        small_ppo(),
        ENV,
        192,
        seeds=2,
        grid={"gamma": [0.5, 0.9]},
        runs_at_once=2,
        out=out,
        monitor=MONITOR,
    ),
    "resume": lambda out: oc.load(SAMPLES / "run-v1/dqn").resume(out=out),
    "compare": lambda out: oc.compare(
        {"a": small_ppo(), "b": small_ppo(gamma=0.5)}, ENV, seeds=2, steps=128, episodes=2, out=out
    ),
    "study": lambda out: oc.tune(
        small_ppo(),
        ENV,
        96,
        space={"learning_rate": (1e-3, 1e-1, "log")},
        trials=12,
        trials_at_once=4,
        confirm_seeds=1,
        episodes=2,
        out=out,
    ),
    "catalogue": lambda out: recommender.prepare(SAMPLES / "catalogue-v1", out),
    "player": lambda out: territory.Player.load(SAMPLES / "player-v1").save(out),
}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=pytest.mark.slow) if x in ("resume", "compare") else x for x in CALLS],
)
def test_the_same_call_finishes_the_folder(kind, kills):
    results = []
    whole, killed = kills(
        lambda out: results.append(CALLS[kind](out)), 16 if kind == "sweep" else 7
    )
    expected = content(whole)
    hidden = {Path(name).name for name in expected if "/." in f"/{name}"}
    assert hidden <= {guard.LIST}
    assert not [name for name in expected if folders.UNFINISHED in name]
    for folder in killed:
        again = CALLS[kind](folder)
        assert content(folder) == expected, folder.name
        if kind == "study":
            assert again.summary() == results[0].summary()


@pytest.mark.slow
def test_resume_starts_the_runs_that_a_sweep_had_not_saved_yet(kills, capsys):
    words = f"sweep {FLAGS} --steps 64 --seeds 3 --grid gamma=0.5,0.9 --out".split()
    whole, killed = kills(lambda out: main([*words, str(out)]), 6, first=20)
    killed = [folder for folder in killed if (folder / folders.UNFINISHED).exists()]
    assert min(len(run_folder.seed_folders(folder)) for folder in killed) < 3
    for folder in killed:
        if run_folder.seed_folders(folder):
            with pytest.warns(UserWarning, match="unfinished"):
                oc.plot(folder)
        assert main(["train", "--resume", str(folder), "--episodes", "2"]) == 0
        assert content(folder) == content(whole)


def test_another_call_cannot_take_over_unfinished_work(kills):
    folder = max(kills(CALLS["compare"], 0)[1])
    for name in ("comparison.json", ".lock"):
        (folder / name).unlink()
    before = content(folder)
    for kind in ("train", "study", "catalogue", "player"):
        with pytest.raises(oc.InputError, match=r"unfinished comparison|not empty|would overwrite"):
            CALLS[kind](folder)
    with pytest.raises(oc.InputError, match="another run"):
        oc.compare({"a": small_ppo(gamma=0.1)}, ENV, seeds=2, steps=128, episodes=2, out=folder)
    assert content(folder) == before


def test_an_unfinished_catalogue_is_not_read(kills):
    with pytest.raises(oc.InputError, match="unfinished"):
        oc.make_env("Recommend-v0", data=max(kills(CALLS["catalogue"], 0)[1]))


def command(words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "openclaw_jax", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.slow
@pytest.mark.xdist_group("signals")
def test_real_signals_at_seeded_moments(tmp_path):
    words = f"sweep {FLAGS} --steps 6400 --seeds 20 --log jsonl --out".split()
    whole, folder, moments = tmp_path / "whole", tmp_path / "killed", random.Random(1)
    assert command([*words, str(whole)]).wait() == 0
    saved = 0
    for send, number in [
        (os.killpg, signal.SIGTERM),
        (os.kill, signal.SIGKILL),
        (os.kill, signal.SIGTERM),
    ]:
        with command([*words, str(folder)]) as process:
            saved += moments.randint(2, 6)
            wait_for(lambda saved=saved: len(run_folder.seed_folders(folder)) >= saved)
            send(process.pid, number)
            assert process.wait() in (130, -signal.SIGKILL)
    assert command([*words, str(folder)]).wait() == 0
    assert content(folder) == content(whole)


@pytest.mark.slow
@pytest.mark.xdist_group("signals")
def test_sigterm_to_the_group_of_a_project_saves_its_jobs(tmp_path):
    (tmp_path / "jobs.toml").write_text(
        '[jobs.long]\nagent = "a2c"\nenv = "CartPole-v1"\npreset = "none"\nsteps = 4e9'
    )
    project = oc.Project(tmp_path / "jobs.toml")
    with command(["jobs", "run", str(tmp_path / "jobs.toml")]) as process:
        wait_for(lambda: project.status()["long"].progress > 0)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait() == 130
    run = oc.load(tmp_path / "jobs/long")
    assert run.steps >= project.status()["long"].progress * run.budget - 1 > 0


@pytest.mark.slow
@pytest.mark.xdist_group("signals")
def test_a_log_that_cannot_be_written_is_named_and_the_run_is_saved(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    words = [*f"train {FLAGS} --steps 10000 --log jsonl --out".split(), str(tmp_path)]
    uncached = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    with command(words, preexec_fn=limit, env=uncached) as process:
        assert f"Cannot write {tmp_path / 'log.jsonl'}" in process.stderr.read()
        assert process.wait() == 2
    assert oc.load(tmp_path).steps > 5000


def test_a_callback_that_fails_loses_no_work(tmp_path):
    class Failing(oc.Callback):
        def on_metrics(self, run, rows):
            if rows[-1]["steps"] >= 96:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        oc.train(small_ppo(), ENV, 60_000, out=tmp_path, callbacks=[Failing()])
    assert 96 <= oc.load(tmp_path).steps < 60_000


def test_a_second_writer_is_refused_at_once(tmp_path):
    refusals = []

    def intrude(folder):
        for attempt in (
            lambda: oc.load(folder).resume(out=folder),
            lambda: CALLS["sweep"](tmp_path),
        ):
            with pytest.raises(oc.InputError, match="Another process is writing") as caught:
                attempt()
            refusals.append(caught.value)

    class Intruding(oc.Callback):
        def on_start(self, run, folder):
            thread = threading.Thread(target=intrude, args=(folder,))
            thread.start()
            thread.join()

    oc.sweep(small_ppo(), ENV, 32, seeds=1, out=tmp_path, callbacks=[Intruding()])
    assert len(refusals) == 2


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda best: (best / run_folder.CHECKPOINT).write_text("")]
)
def test_the_record_holds_without_the_best_checkpoint(harm, tmp_path):
    """In `Counter` every score is 0, so only the first evaluation is ever the best."""
    oc.train(small_ppo(), Counter(), 256, stop_at=128, monitor=MONITOR, out=tmp_path)
    harm(tmp_path / "best")
    with pytest.warns(UserWarning, match="best checkpoint is lost"):
        run = oc.load(tmp_path, env=Counter())
    run = run.resume(out=tmp_path)
    assert (run.steps, len(run.evaluations), run.best) == (256, 4, None)


class Endless(Counter):
    max_steps = 2**31 - 1


def test_ctrl_c_ends_a_long_evaluation_which_a_resumed_run_makes_up_for(tmp_path, monkeypatch):
    score = driver.held_out_score

    def interrupted(*arguments):
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return score(*arguments)

    monkeypatch.setattr(driver, "held_out_score", interrupted)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(oc.Interrupted):
        oc.train(small_ppo(), Endless(), 64, monitor=MONITOR, out=tmp_path)
    signal.signal(signal.SIGINT, earlier)
    run = oc.load(tmp_path, env=Endless())
    assert (run.steps, run.evaluations) == (64, ())
    monkeypatch.setattr(driver, "held_out_score", lambda *arguments: 7.0)
    resumed = run.resume()
    assert resumed.evaluations == ((64, 7.0),)
    assert_identical(resumed.best.state, run.state)


def test_a_failing_write_during_tuning_names_the_study(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise optuna.exceptions.StorageInternalError from OSError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(optuna.storages.RDBStorage, "_create_new_trial", full_disk)
        with pytest.raises(oc.InputError, match=r"study in .* disk is full"):
            CALLS["study"](tmp_path)
    assert len(CALLS["study"](tmp_path).trials) == 12
