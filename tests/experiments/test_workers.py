"""Each local worker gets a device of its own, and the parent takes none."""

import contextlib
import subprocess
import sys

import pytest

import openclaw_jax as oc
from openclaw_jax.experiments import workers

VISIBLE = "CUDA_VISIBLE_DEVICES"


def with_devices(monkeypatch, platform, count):
    monkeypatch.setattr(workers, "may_have_accelerator", lambda: True)
    monkeypatch.setattr(workers, "call_in_child", lambda function: (platform, count))


@pytest.mark.parametrize(
    ("visible", "asked", "given"),
    [(None, None, ["0", "1"]), ("3,5", None, ["3", "5"]), ("3,5", 3, ["3", "5", "3"])],
)
def test_workers_are_spread_over_the_gpus(visible, asked, given, monkeypatch):
    with_devices(monkeypatch, "gpu", 2)
    monkeypatch.delenv(VISIBLE, raising=False)
    if visible:
        monkeypatch.setenv(VISIBLE, visible)
    local = workers.LocalWorkers(asked)
    with contextlib.ExitStack() as busy:
        assert [busy.enter_context(local.slot(1))[VISIBLE] for _ in range(local.count)] == given
    with local.slot(2) as variables:
        assert variables.get(VISIBLE) == visible


def test_a_tpu_gets_one_worker(monkeypatch):
    with_devices(monkeypatch, "tpu", 4)
    assert workers.LocalWorkers(None).count == 1
    with pytest.raises(oc.InputError, match="Try workers=1"):
        workers.LocalWorkers(2)


@pytest.mark.slow
def test_where_there_may_be_an_accelerator_jobs_are_checked_without_starting_jax(tmp_path):
    (tmp_path / "study.toml").write_text(
        '[jobs.good]\nagent = "ppo"\nenv = "gymnax:Breakout-MinAtar"\n'
        '[jobs.bad]\nagent = "td3"\nenv = "CartPole-v1"'
    )
    program = """
import openclaw_jax as oc
from openclaw_jax.experiments import workers
workers.may_have_accelerator = lambda: True
try:
    oc.Project("study.toml").run()
except oc.InputError as error:
    print(error)
oc.configure(cpu_devices=7)  # which is refused once JAX has started
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.startswith("study.toml, job bad: TD3 cannot act")
