"""What was scored is what is served, and whatever comes from a diverged run says so."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import onnx
import pytest
from probes import small_ppo

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.cli.main import main
from openclaw_jax.core import preset_tables
from openclaw_jax.core.preset_tables import Start
from openclaw_jax.reporting import curves, style
from openclaw_jax.reporting.comparison import Comparison
from openclaw_jax.reporting.paper_tables import csv_table

ENV, OBS = oc.make_env("Pendulum-v1", max_steps=8), np.float32([0.6, 0.8, -1.0])


@pytest.fixture(scope="module")
def run():
    """A run that was at its best halfway."""
    half = oc.train(small_ppo(learning_rate=0.05), ENV, 128, stop_at=64)
    best = dataclasses.replace(half, evaluations=((64, -1.0),))
    return dataclasses.replace(half.resume(), evaluations=((64, -1.0), (128, -2.0)), best=best)


@pytest.fixture(scope="module")
def diverged(run):
    return dataclasses.replace(run, diverged="Training reached NaN.", seed=1, run_id="other")


def command(capsys, *words):
    """The JSON result, and the text."""
    assert main([*map(str, words), "--json"]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


def texts(figure):
    return " ".join(text.get_text() for axes in figure.axes for text in axes.get_legend().texts)


def test_the_best_checkpoint_is_served_unless_the_last_is_asked_for(run, tmp_path):
    run.save(tmp_path)
    best, last = run.best.policy.act(OBS), run.policy.act(OBS)
    assert abs(best - last) > 1e-3
    for source in (run, tmp_path, tmp_path / "best", tmp_path / "best/checkpoint.safetensors"):
        predictor = oc.load_policy(source)
        np.testing.assert_allclose(predictor.act(OBS), best, 1e-4)
        assert predictor.standing == ("finished", "best", 64, 128)
    for predictor in (
        oc.load_policy(run, checkpoint="last"),
        oc.load_policy(tmp_path, checkpoint="last"),
        oc.load_policy(tmp_path / "checkpoint.safetensors"),
    ):
        np.testing.assert_allclose(predictor.act(OBS), last, 1e-4)
    np.testing.assert_array_equal(oc.evaluate(run, ENV, 2)["return"], run.best.evaluate(2))
    with pytest.raises(oc.InputError, match="best"):
        oc.load_policy(tmp_path, checkpoint="bets")
    shutil.rmtree(tmp_path / "best")
    with pytest.warns(UserWarning, match="best checkpoint .* is lost"):
        assert oc.load_policy(tmp_path).standing.checkpoint == "last"


def test_commands_agree_on_the_checkpoint(run, tmp_path, capsys):
    run.save(tmp_path)
    file = tmp_path / "policy.safetensors"
    for flags, wanted in (((), run.best), (("--checkpoint", "last"), run)):
        score = pytest.approx(wanted.evaluate(2).mean())
        assert (
            command(capsys, "evaluate", tmp_path, "--episodes=2", *flags)[0]["mean_return"] == score
        )
        rounding = "--bits=16", "--episodes=2", "--out", file
        assert command(capsys, "export", tmp_path, *rounding, *flags)[0]["score_before"] == score
        np.testing.assert_allclose(oc.load_policy(file).act(OBS), wanted.policy.act(OBS), atol=1e-3)
        assert command(capsys, "replay", tmp_path, *flags)[0]["steps"] == wanted.steps
    assert (
        oc.replay(run).frames
        == oc.replay(run.best).frames
        != oc.replay(run, checkpoint="last").frames
    )


@pytest.mark.parametrize("place", ["", "best"])
def test_commands_say_that_a_run_diverged(diverged, place, tmp_path, capsys):
    diverged.save(tmp_path)
    for name, *flags in (("evaluate", "--episodes=2"), ("export",), ("replay",)):
        result, text = command(capsys, name, tmp_path / place, *flags)
        assert "diverged" in text
        assert result.get("diverged") or result["state"] == "diverged"
    assert "diverged" in texts(oc.plot(tmp_path / place))


def test_files_and_calls_say_that_a_run_diverged(run, diverged, tmp_path):
    with pytest.warns(RuntimeWarning, match="diverged"):
        predictor = oc.load_policy(diverged)
    for ending in ("onnx", "jaxexport", "safetensors"):
        predictor.save(tmp_path / f"p.{ending}")
    facts = {x.key: x.value for x in onnx.load(tmp_path / "p.onnx").metadata_props}
    assert (facts["state"], facts["checkpoint"], facts["steps"]) == ("diverged", "best", "64")
    exported = jax.export.deserialize(bytearray((tmp_path / "p.jaxexport").read_bytes()))
    assert "diverged" in exported.fun_name
    for call in (
        lambda: oc.load_policy(tmp_path / "p.safetensors"),
        lambda: diverged.evaluate(2),
        lambda: oc.evaluate(diverged, ENV, 2),
    ):
        with pytest.warns(RuntimeWarning, match="diverged"):
            call()
    assert "diverged" in repr(predictor)
    assert oc.replay(diverged).frames != oc.replay(run).frames
    assert "(2 seeds, 1 diverged)" in texts(oc.plot([run, diverged]))
    assert oc.report([run, diverged], tmp_path / "r.html").read_text().count("1 diverged") == 2


def test_an_unfinished_run_says_so(run, tmp_path, capsys):
    dataclasses.replace(run.best, evaluations=()).save(tmp_path)
    for name, *flags in (("evaluate", "--episodes=2"), ("export",)):
        assert "unfinished" in command(capsys, name, tmp_path, *flags)[1]
    assert "unfinished" in texts(oc.plot(tmp_path))
    assert "unfinished" not in texts(oc.plot(run.best))


def comparison_of(sound, broken, labels=("a", "b")):
    runs = dict(zip(labels, ([sound, sound], [sound, broken]), strict=True))
    scores = dict(zip(labels, np.array([[1.0, 2.0], [3.0, 4.0]]), strict=True))
    return Comparison({"x": runs, "y": runs}, {"x": scores, "y": scores}, {"x": 0, "y": 0}, 2)


def test_every_form_of_a_comparison_marks_the_agent_that_diverged(run, diverged):
    comparison = comparison_of(run, diverged)
    assert r"x & $1.5$ $[1, 2]$ & $3.5^{\dagger 1}$ $[3, 4]$ \\" in comparison.latex()
    assert "seeds diverged" in comparison.latex()
    assert "dagger" not in comparison_of(run, run).latex()
    assert comparison.summary()["diverged"] == ["b"]
    assert comparison.table().count("b (1 diverged)") == comparison.table().count("b (2 div") == 2
    assert texts(comparison.plot()).count("diverged") == 4


def test_control_characters_in_a_label_reach_no_output(run, diverged, tmp_path):
    label = "re\x1b[31md\x07\r\u202e"
    comparison = comparison_of(run, diverged, ("a", label))
    oc.plot({label: run}, tmp_path / "p.svg")
    page = oc.report({label: run}, tmp_path / "r.html").read_bytes().decode()
    outputs = comparison.latex(), comparison.table(), csv_table(comparison.rows()), page
    for text in (*outputs, texts(comparison.plot()), (tmp_path / "p.svg").read_text()):
        assert not set(text.replace("\r\n", "")) & set("\x1b\x07\r\u202e")


def test_a_preset_trains_in_its_own_task_and_is_scored_in_the_named_one(monkeypatch):
    settings = {"num_envs": 4, "rollout_steps": 8, "epochs": 2, "minibatches": 2, "hidden": (8,)}
    start = Start("mine", 32, settings, {"max_steps": 8}, ({"name": "RescaleAction"},))
    monkeypatch.setattr(preset_tables, "starting_point", lambda *_, **options: start)
    comparison = oc.compare(["ppo"], "Pendulum-v1", seeds=1, episodes=2)
    [trained] = comparison.runs["Pendulum-v1"]["ppo"]
    assert trained.env.max_steps == 8
    named = wrappers.RescaleAction(oc.make_env("Pendulum-v1"))
    wanted = oc.evaluate(trained.policy, named, 2)["return"].mean()
    assert comparison.scores["Pendulum-v1"]["ppo"] == pytest.approx([wanted], rel=1e-3)


def test_baselines_share_a_panel_only_with_the_same_task(run):
    pendulum = oc.make_env("Pendulum-v1")
    same = dataclasses.replace(run, env=wrappers.ScaleReward(pendulum, 0.1))
    assert len(oc.plot(same, baselines=True).axes) == 1
    for figure in (oc.plot(run, baselines=True), oc.plot([run, oc.baseline("ppo", "Pendulum-v1")])):
        assert [x.get_title() for x in figure.axes] == ["Pendulum-v1, max_steps=8", "Pendulum-v1"]


def test_a_users_file_is_refused_before_anything_is_drawn(run, tmp_path, monkeypatch):
    monkeypatch.setattr(style, "new_figure", None)
    monkeypatch.setattr(curves, "curves_of", None)
    for name, write in {
        "a.png": lambda path: oc.plot(run, path),
        "b.png": comparison_of(run, run).plot,
        "c.html": lambda path: oc.report(run, path),
        "d.gif": lambda path: oc.replay(run, path),
    }.items():
        (tmp_path / name).write_text("mine")
        with pytest.raises(oc.InputError, match="not replaced"):
            write(tmp_path / name)
        assert (tmp_path / name).read_text() == "mine"


def test_the_best_checkpoint_alone_says_what_it_is(run, diverged, tmp_path):
    assert oc.load_policy(run.best).standing == ("finished", "best", 64, 128)
    run.save(tmp_path / "run")
    shutil.copytree(tmp_path / "run/best", tmp_path / "sound")
    assert oc.load_policy(tmp_path / "sound").standing == ("finished", "best", 64, 128)
    dataclasses.replace(run, diverged="Training reached NaN.").save(tmp_path / "run")
    shutil.copytree(tmp_path / "run/best", tmp_path / "broken")
    for source in (diverged.best, tmp_path / "broken"):
        with pytest.warns(RuntimeWarning, match="diverged"):
            assert oc.load_policy(source).standing == ("diverged", "best", 64, 128)


def test_no_other_state_passes_for_the_best(run, tmp_path, capsys):
    run.save(tmp_path)
    best = tmp_path / "best"
    assert main(["train", "--resume", str(best)]) == 2
    assert "is the best checkpoint of" in capsys.readouterr().err
    for call in (lambda: run.best.resume(out=best), lambda: run.save(best)):
        with pytest.raises(oc.InputError, match="is the best checkpoint of"):
            call()
    assert oc.load(tmp_path).best.steps == 64
    dataclasses.replace(run.best, run_id="other").save(best, overwrite=True)
    with pytest.warns(UserWarning, match="holds another run"):
        assert oc.load(tmp_path).best is None
