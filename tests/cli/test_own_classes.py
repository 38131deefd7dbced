"""A user's own agents and environments in every command, and no import that a file asks for."""

import json
import sys

import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core import preset_tables, registry

SOURCE = """
import jax.numpy as jnp
import openclaw_jax as oc

class Walk(oc.Env):
    observation_space, action_space, max_steps = oc.Box(0.0, 9.0, (1,)), oc.Discrete(2), 4

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action):
        return state + 1, state + 1, self.pay, False

class Calm(oc.A2C):
    calm: float = oc.setting(0.5, "Weight of the squared logits.")

    def actor_loss(self, prediction, batch):
        loss, metrics = super().actor_loss(prediction, batch)
        return loss + self.calm * (prediction.outputs**2).mean(), metrics | {"calm": self.calm}
"""
REGISTERING = """
from own_classes import Calm, Walk, oc

oc.register_env("Walk-v0", Walk)
oc.register_agent("calm", Calm)
oc.register_preset("calm", "Walk-v0", 64, num_envs=2, hidden=(4,))
"""


def forget():
    """As in a new process."""
    for name in ("own_classes", "own_names"):
        sys.modules.pop(name, None)
    for table in (registry.AGENTS, registry.ENVS):
        table.entries = {name: x for name, x in table.entries.items() if x.built_in}
    preset_tables._users_presets.clear()
    registry._named_modules.clear()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_classes.py").write_text(SOURCE)
    (tmp_path / "own_names.py").write_text(REGISTERING)

    def run(line):
        forget()
        main([*line.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    yield run
    forget()


@pytest.mark.slow
def test_registered_names_work_in_every_command(command, tmp_path):
    trained = command("train calm walk-v0 --import own_names --calm 0.25 --env.pay 2 --out run")
    assert (trained["agent"], trained["steps"], trained["mean_return"]) == ("calm", 64, 8)
    assert "--import MODULE" in command("evaluate run")["error"]
    assert command("evaluate run --import own_names")["mean_return"] == 8
    assert command("train --resume run --steps 96 --import own_names")["steps"] == 96
    assert oc.load("run").metrics["calm"].tolist() == [0.25] * 6
    assert "error" not in command("export run --out policy.onnx --import own_names")
    compared = command("compare calm a2c --env Walk-v0 --seeds 2 --steps 64 --import own_names")
    assert [r["untuned"] for r in compared["results"]["Walk-v0"].values()] == [False, True]
    (tmp_path / "jobs.toml").write_text('[jobs.one]\nagent = "calm"\nenv = "Walk-v0"\ncalm = 2.0')
    assert command("jobs run jobs.toml --import own_names")["jobs"]["one"]["state"] == "done"
    assert oc.load("jobs/one").agent.calm == 2


def test_unregistered_classes_work_by_module_and_name(command):
    first = "train own_classes:Calm own_classes:Walk --hidden 4 --steps 128"
    assert command(f"{first} --out run")["mean_return"] == 4
    assert (
        command("train own_classes:Calm own_classes:Walk --resume run --steps 256")["steps"] == 256
    )
    assert command("evaluate run --env own_classes:Walk")["mean_return"] == 4


def test_installed_packages_register_by_entry_points(command, tmp_path):
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(
        "[openclaw_jax.agents]\ncalm = own_classes:Calm\n"
        "[openclaw_jax.envs]\nWalk-v0 = own_classes:Walk"
    )
    assert command("train calm Walk-v0 --hidden 4 --steps 128 --out run")["agent"] == "calm"
    assert command("evaluate run")["mean_return"] == 4


@pytest.mark.parametrize("role", ["agent", "env"])
@pytest.mark.parametrize("name", ["own_classes:Walk", "gymnasium:own_classes:Walk-v0"])
def test_nothing_that_a_file_names_is_imported(role, name, command, monkeypatch):
    agent, env = oc.A2C(hidden=(4,)), oc.make_env("CartPole-v1")
    run, true_name = oc.train(agent, env, 128), registry.name_of
    with monkeypatch.context() as patch:
        forged = type(getattr(run, role))
        patch.setattr(registry, "name_of", lambda x: name if type(x) is forged else true_name(x))
        run.save("theirs")
    with pytest.raises(oc.InputError, match="cannot import anything"):
        oc.load("theirs")
    for line in (
        "train --resume theirs",
        "train a2c CartPole-v1 --start-from theirs --steps 128",
        "evaluate theirs",
        "export theirs --out policy.onnx",
        "replay theirs",
        "report theirs",
        "territory match theirs random",
        "train a2c CartPole-v1 --resume theirs",  # which may save it under its true name
    ):
        command(line)
        assert "own_classes" not in sys.modules, line
