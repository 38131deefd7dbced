import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from probes import Counter, Lamp, Probe, assert_identical, small_ppo

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.storage.history import History

ENV = Probe(stakes=1.0)
SAMPLES = Path(__file__).parent.parent / "samples" / "run-v1"


@pytest.fixture
def run(tmp_path):
    return oc.train(small_ppo(), ENV, 320, stop_at=64, out=tmp_path, seed=4)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_records_the_run(run, tmp_path):
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["steps"], record["budget"]) == (
        2,
        4,
        64,
        320,
    )
    assert record["agent"]["settings"]["hidden"] == [8]
    assert record["platform"]["versions"]["jax"] == jax.__version__
    assert record["platform"]["device"] == jax.devices()[0].device_kind
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [row["steps"] for row in rows] == ["32", "64"]
    np.testing.assert_allclose(
        [float(row["return"]) for row in rows], run.metrics["return"], rtol=1e-6
    )


def test_a_metric_name_cannot_become_a_formula():
    text = History(1).extended(("=1+1",), np.ones((1, 2, 1))).to_csv(8)
    assert text == "steps,episodes,return,length,'=1+1\n8,0,,,1\n"


@pytest.mark.parametrize("name", ["ppo", "trpo", "a2c", "td3", "dqn"])
def test_version_1_samples_open_act_as_they_did_and_resume(name):
    run, expected = (
        oc.load(SAMPLES / name),
        json.loads((SAMPLES / "expected.json").read_text())[name],
    )
    assert run.steps == expected["steps"] == run.metrics["steps"][-1]
    np.testing.assert_allclose(run.policy.value(expected["obs"]), expected["value"], rtol=1e-4)
    np.testing.assert_allclose(run.policy.act(expected["obs"]), expected["action"], rtol=1e-4)
    assert run.resume().steps == 2 * run.steps


@pytest.mark.parametrize("folder", ["run-v1/dqn", "run-v1/td3", "images-v1/dqn"])
def test_the_replay_of_version_1_keeps_every_transition_in_its_slot(folder):
    folder = SAMPLES.parent / folder
    stored = safetensors.numpy.load_file(folder / "checkpoint.safetensors")
    size = int(stored["state/agent/replay/cursor/size"])
    old = {name.rpartition("/")[2]: x[:size] for name, x in stored.items() if "/items/" in name}
    run = oc.load(folder, env=Lamp() if "images" in str(folder) else None)
    new, _ = run.state.agent.replay.get(np.arange(size), gamma=1.0)
    assert size > 10
    for name in ("obs", "action", "reward", "terminated", "truncated"):
        np.testing.assert_array_equal(getattr(new, name), old[name], strict=True)
    going_on = ~old["terminated"]
    np.testing.assert_array_equal(new.next_obs[going_on], old["next_obs"][going_on])


@pytest.mark.parametrize("name", ["ppo", "dqn", "td3", "sac", "pqn", "wrapped", "corridor"])
def test_version_2_samples_open_act_as_they_did_and_resume(name):
    folder = SAMPLES.with_name("run-v2")
    run, expected = oc.load(folder / name), json.loads((folder / "expected.json").read_text())[name]
    action, _ = run.policy.step(run.policy.initial_memory(), expected["obs"])
    np.testing.assert_allclose(action, expected["action"], rtol=1e-4)
    np.testing.assert_allclose(run.policy.value(expected["obs"]), expected["value"], rtol=1e-4)
    assert run.resume().steps == 2 * expected["steps"]


def test_the_plan_of_version_1_is_finished(tmp_path):
    folder = shutil.copytree(SAMPLES.with_name("unfinished-v1"), tmp_path / "sweep")
    assert main(["train", "--resume", str(folder), "--episodes", "2"]) == 0
    assert [oc.load(folder / f"seed-{seed}").steps for seed in (0, 1)] == [32, 32]


def test_nothing_of_another_run_is_overwritten(run, tmp_path):
    other, further = oc.train(small_ppo(), ENV, 32), run.resume(stop_at=96, out=tmp_path)
    before = contents(tmp_path)
    for attempt, message in [
        (lambda: other.save(tmp_path), "another run"),
        (lambda: other.resume(64, out=tmp_path), "another run"),
        (lambda: oc.train(small_ppo(), ENV, 32, out=tmp_path), "another run"),
        (lambda: oc.sweep(small_ppo(), ENV, 32, seeds=2, out=tmp_path), "another run"),
        (lambda: run.save(tmp_path), "further on"),
        (lambda: other.save(tmp_path / "run.json" / "inside"), "is a file"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            attempt()
    assert contents(tmp_path) == before
    assert oc.load(tmp_path, env=ENV).steps == further.steps
    other.save(tmp_path, overwrite=True)
    assert oc.load(tmp_path, env=ENV).run_id == other.run_id


def test_a_users_own_file_is_not_overwritten(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(oc.InputError, match=r"metrics\.csv"):
        oc.train(small_ppo(), ENV, 32, out=tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:0],
        lambda b: b[:100],
        lambda b: b[:-1],
        lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
        lambda b: b.replace(b'seed\\": 4', b'seed\\": 5'),
    ],
)
def test_damage_is_found(run, tmp_path, damage):
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(oc.InputError, match="truncated or damaged"):
        oc.load(tmp_path, env=ENV)


def test_a_newer_format_is_refused(run, tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(oc.InputError, match=r"version 3.*Upgrade"):
        oc.load(tmp_path, env=ENV)
    (tmp_path / "run.json").unlink()
    assert_identical(oc.load(tmp_path, env=ENV).state, run.state)
    safetensors.numpy.save_file({}, tmp_path / "checkpoint.safetensors", {"format_version": "3"})
    with pytest.raises(oc.InputError, match=r"version 3.*Upgrade"):
        oc.load(tmp_path, env=ENV)


@pytest.mark.filterwarnings("ignore:The .* differs")
def test_loading_says_what_it_needs(run, tmp_path):
    for arguments, message in [
        ({}, r"env=Probe\(...\)"),
        ({"env": Counter()}, "does not fit"),
        ({"env": ENV, "agent": small_ppo(hidden=(9,))}, r"stored as float32\[8, 3\]"),
        ({"env": ENV, "agent": small_ppo(rollout_steps=4)}, "rollout_steps"),
    ]:
        with pytest.raises(oc.InputError, match=message):
            oc.load(tmp_path, **arguments)
    with pytest.raises(oc.InputError, match="holds no run: there is no such folder"):
        oc.load(tmp_path / "absent")
    with pytest.warns(UserWarning, match="gamma was 0.99, now 0.5"):
        assert oc.load(tmp_path, env=ENV, agent=small_ppo(gamma=0.5)).agent.gamma == 0.5


def test_a_kill_during_a_save_leaves_the_earlier_checkpoint(tmp_path):
    folder = shutil.copytree(SAMPLES / "ppo", tmp_path / "run")
    program = """
import dataclasses, os, signal, sys, openclaw_jax as oc
run = oc.load(sys.argv[1])
def die_half_way(descriptor):
    os.ftruncate(descriptor, 500)
    os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_half_way
dataclasses.replace(run, budget=10**6).save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", program, folder], check=False).returncode == -9
    assert list(folder.glob(".*.partial"))
    run = oc.load(folder)
    assert run.budget == oc.load(SAMPLES / "ppo").budget
    run.save(folder)
    assert not list(folder.glob(".*.partial"))


class KeyKeeper(Counter):
    def reset(self, key):
        return key, np.zeros(1)

    def step(self, key, state, action):
        return jax.random.fold_in(state, action), np.zeros(1), jax.random.uniform(state), False


def test_a_state_may_hold_a_typed_key(tmp_path):
    straight = oc.sweep(small_ppo(), KeyKeeper(), 64, seeds=2, out=tmp_path)
    assert_identical(oc.load(tmp_path / "seed-1", env=KeyKeeper()).state, straight[1].state)
