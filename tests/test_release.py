"""What each release offered still works, and what it stored still opens."""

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
from openclaw_jax.core import registry
from openclaw_jax.core.settings import setting_help

SAMPLES = Path(__file__).parent / "samples"
ROOT = SAMPLES.parents[1]
RELEASES = [json.loads(path.read_text()) for path in sorted(SAMPLES.glob("interface-*.json"))]
# What was given up on purpose, as a pattern over the entries of those files, with the words by
# which the changelog's upgrade step is known.
BROKEN = {r".*Alignment-v0.*": "Alignment-v0", r".*\.read_counts": "read_counts"}


def is_broken(name):
    return any(re.fullmatch(pattern, name) for pattern in BROKEN)


def released(part):
    """The entries of one part of the releases' interfaces. Equal ones come once."""
    pairs = {json.dumps(pair): pair for release in RELEASES for pair in release[part].items()}
    return [pair for pair in pairs.values() if not is_broken(pair[0])]


def test_every_break_has_its_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [words for words in BROKEN.values() if words not in changelog] == []
    assert re.search(r"^## (\S+)", changelog, re.M)[1] == oc.__version__
    assert len(RELEASES) == len(re.findall(r"^## ", changelog, re.M)) - 1


def parameters_of(text):
    """The parameters of a signature that was stored as text. `...` stands for any default."""
    names = {"np": np}
    text = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", text)
    exec(f"def function{text}: pass", names)
    return list(inspect.signature(names["function"]).parameters.values())


def assert_takes_the_same_calls(function, released):
    now = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_name, before = {p.name: p for p in now}, parameters_of(released)
    for place, old in enumerate(before):
        new = by_name.pop(old.name)
        assert new.kind == old.kind, old.name
        may_be_any = old.default is ... or old.default is old.empty
        assert new.default == old.default or (may_be_any and new.default is not new.empty)
        assert old.kind is not old.POSITIONAL_OR_KEYWORD or now[place].name == old.name
    optional = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    assert all(p.default is not p.empty or p.kind in optional for p in by_name.values())


@pytest.mark.parametrize(
    "changed",
    [lambda b, a, c=1: 0, lambda a, b, c=2: 0, lambda a, b, *, c=1: 0, lambda a, b, c=1, *, d: 0],
)
def test_a_breaking_signature_would_be_noticed(changed):
    assert_takes_the_same_calls(lambda a, b, c=1, d=2: 0, "(a, b, c=1)")
    with pytest.raises(AssertionError):
        assert_takes_the_same_calls(changed, "(a, b, c=1)")


def test_names():
    for path, signature in released("names"):
        module, _, name = path.rpartition(".")
        exported = getattr(importlib.import_module(module), name)
        assert callable(exported), path
        if signature:
            assert_takes_the_same_calls(exported, signature)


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

    for path, signature in released("members"):
        name, member = path.split(".")
        ours = [kind for kind in classes[name] if kind.__module__.startswith("openclaw_jax")]
        owners = [kind for kind in ours if not issubclass(kind, tuple) or hasattr(kind, member)]
        owners = [kind for kind in owners if has(kind, member)]
        assert owners, path
        if signature:
            assert_takes_the_same_calls(getattr(owners[0], member), signature)


def test_settings_keep_their_defaults_and_choices():
    for path, setting in released("settings"):
        owner, name = path.split()
        if owner in registry.AGENTS:
            kind = registry.agent_class(owner)
        else:
            kind = getattr(oc, owner, None) or registry.env_class(owner)
        fields = {field.name: field for field in dataclasses.fields(kind)}
        assert repr(fields[name].default) == setting["default"], path
        for choice in setting.get("choices", ()):
            assert str(choice) in setting_help(fields[name]), path


def test_presets():
    for agent, names in released("presets"):
        kept = [name for name in names if not is_broken(name)]
        assert all(isinstance(oc.preset(agent, name)[0], oc.Agent) for name in kept)


@pytest.mark.parametrize("command", dict(released("commands")))
def test_flags(command, capsys):
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    offered = set(re.findall(r"--[\w.-]*[\w-]", capsys.readouterr().out))
    for release in RELEASES:
        assert set(release["commands"].get(command, ())) <= offered


def test_every_version_of_every_format_has_a_sample():
    samples = {
        "Unfinished folder": "unfinished",
        "List of written file": "written",
        "Run folder": "run",
        "Policy file": "policy",
        "Data set": "dataset",
        "Population folder": "population",
        "Study": "study",
        "Task file": "task",
        "Project folder": "project",
        "Catalogue": "catalogue",
        "Conversation": "conversation",
        "Comparison folder": "comparison",
        "Territory player": "player",
        "Corridor file": "corridor",
        "Baseline": "baseline",
        "Marks in an assistant's file": "marks",
        "Alignment profile": "alignment",
    }
    page = (ROOT / "docs/formats.md").read_text()
    formats = dict(re.findall(r"^## (.*?)s?, version (\d+)", page, re.M))
    assert formats.keys() == samples.keys()
    present = {path.stem for path in SAMPLES.iterdir()}
    for name, newest in formats.items():
        assert {f"{samples[name]}-v{n + 1}" for n in range(int(newest))} <= present


@pytest.mark.parametrize(
    "name", ["Alignment-v0", pytest.param("Alignment-v1", marks=pytest.mark.slow)]
)
def test_runs_of_both_alignment_environments_score_and_resume_as_they_did(name):
    expected = json.loads((SAMPLES / "renamed-v2/expected.json").read_text())[name]
    run = oc.load(SAMPLES / "renamed-v2" / name)
    assert run.env == oc.make_env("Alignment-v1", family=expected["family"], max_steps=4)
    np.testing.assert_allclose(run.evaluate(3), expected["returns"], rtol=1e-4)
    np.testing.assert_allclose(run.resume().metrics["reward"], expected["resumed_reward"], 1e-4)


def test_the_upgraded_call_finishes_a_sweep_of_a_renamed_environment(tmp_path):
    folder = shutil.copytree(SAMPLES / "renamed-v2/unfinished", tmp_path / "sweep")
    stored = oc.load(folder / "seed-0")
    with pytest.raises(oc.InputError, match="Try Alignment-v1 with family='graded'"):
        oc.make_env("Alignment-v0")
    env = oc.make_env("Alignment-v1", family="graded", max_steps=4)
    [run] = oc.sweep(stored.agent, env, 16, seeds=1, out=folder)
    assert (run.run_id, run.steps) == (stored.run_id, 16)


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
