"""What release 0.1.0 offered still works, and what it stored still opens."""

import contextlib
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from probes import Lamp

import openclaw_jax as oc
from openclaw_jax.cli.main import main

SAMPLES = Path(__file__).parent / "samples"
RELEASED = json.loads((SAMPLES / "interface-0.1.0.json").read_text())


def parameters_of(text):
    """The parameters of a signature that was stored as text."""
    names = {"np": np}
    exec(f"def function{text.replace(repr(np.float32), 'np.float32')}: pass", names)
    return list(inspect.signature(names["function"]).parameters.values())


def assert_takes_the_same_calls(function, released):
    now = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_name, before = {p.name: p for p in now}, parameters_of(released)
    for place, old in enumerate(before):
        new = by_name.pop(old.name)
        assert (new.kind, new.default) == (old.kind, old.default), old.name
        assert old.kind is not old.POSITIONAL_OR_KEYWORD or now[place].name == old.name
    assert all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in by_name.values())


@pytest.mark.parametrize(
    "changed",
    [lambda b, a, c=1: 0, lambda a, b, c=2: 0, lambda a, b, *, c=1: 0, lambda a, b, c=1, *, d: 0],
)
def test_a_breaking_signature_would_be_noticed(changed):
    assert_takes_the_same_calls(lambda a, b, c=1, d=2: 0, "(a, b, c=1)")
    with pytest.raises(AssertionError):
        assert_takes_the_same_calls(changed, "(a, b, c=1)")


@pytest.mark.parametrize("path", RELEASED["names"])
def test_names(path):
    module, _, name = path.rpartition(".")
    exported = getattr(importlib.import_module(module), name)
    assert callable(exported)
    if RELEASED["names"][path]:
        assert_takes_the_same_calls(exported, RELEASED["names"][path])


def test_members():
    classes = {}
    for entry in pkgutil.walk_packages(oc.__path__, "openclaw_jax."):
        for name, kind in inspect.getmembers(importlib.import_module(entry.name), inspect.isclass):
            classes.setdefault(name, set()).add(kind)

    def has(kind, member):
        if hasattr(kind, member) or member in getattr(kind, "__dataclass_fields__", ()):
            return True
        source = "".join(inspect.getsource(base) for base in kind.__mro__[:-1])
        return re.search(rf"self\.{member}\b[^(\n]*=|^    {member}\b.*[:=]", source, re.M)

    for path, signature in RELEASED["members"].items():
        name, member = path.split(".")
        ours = [kind for kind in classes[name] if kind.__module__.startswith("openclaw_jax")]
        owners = [kind for kind in ours if not issubclass(kind, tuple) or hasattr(kind, member)]
        owners = [kind for kind in owners if has(kind, member)]
        assert owners, path
        if signature:
            assert_takes_the_same_calls(getattr(owners[0], member), signature)


def test_settings_keep_their_defaults_and_choices():
    from openclaw_jax.core import registry

    for path, released in RELEASED["settings"].items():
        owner, name = path.split()
        if owner in RELEASED["presets"]:
            kind = registry.agent_class(owner)
        else:
            kind = getattr(oc, owner, None) or registry.env_class(owner)
        defaults = {field.name: field.default for field in dataclasses.fields(kind)}
        assert repr(defaults[name]) == released["default"], path
        for choice in released.get("choices", ()) if owner != "Recommend-v0" else ():
            assert getattr(kind(**{name: choice}), name) == choice


def test_presets():
    for agent, names in RELEASED["presets"].items():
        assert all(isinstance(oc.preset(agent, name)[0], oc.Agent) for name in names)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_flags(command, capsys):
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    offered = set(re.findall(r"--[\w.-]+", capsys.readouterr().out))
    assert set(RELEASED["commands"][command]) <= offered


def test_a_comparison_folder_opens(tmp_path):
    folder = SAMPLES / "comparison-v1"
    results = json.loads((folder / "comparison.json").read_text())["results"]
    run = oc.load(folder / "CartPole-v1/ppo/seed-1")
    assert run.evaluate(2, seed=1).mean() == results["CartPole-v1"]["ppo"]["scores"][1]
    assert oc.report(folder / "CartPole-v1/ppo", tmp_path / "report.html").exists()


def test_a_sweep_folder_resumes_with_its_monitor(tmp_path):
    folder = shutil.copytree(SAMPLES / "sweep-v1", tmp_path / "sweep")
    assert main(["train", "--resume", str(folder), "--episodes", "2"]) == 0
    for gamma in (0.5, 0.9):
        run = oc.load(folder / f"gamma={gamma}/seed-1")
        assert (run.steps, run.agent.gamma, len(run.evaluations)) == (64, gamma, 4)
        assert run.best.evaluations[-1][1] == max(score for _, score in run.evaluations)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_runs_on_images_act_as_they_did(name):
    folder, obs = SAMPLES / "images-v1", np.arange(72).reshape(2, 6, 6) * 3
    expected = json.loads((folder / "expected.json").read_text())[name]
    run = oc.load(folder / name, env=Lamp())
    for policy in (run.policy, oc.load_policy(folder / name)):
        assert policy.act(obs) == expected["action"]
        assert policy.value(obs) == pytest.approx(expected["value"], rel=1e-4)
    assert run.resume().steps == 96
