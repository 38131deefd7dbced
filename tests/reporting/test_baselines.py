"""Presets for families, and the baselines that ship with the package."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core import preset_tables, registry
from openclaw_jax.core.formatting import format_estimate
from openclaw_jax.experiments.recording import rebuilt, record
from openclaw_jax.reporting import baselines

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests" / "samples" / "baseline-v1.json"
TINY = dict(num_envs=4, rollout_steps=16, hidden=(8,), epochs=1, minibatches=1)


@pytest.mark.parametrize(
    ("agent", "env", "asked", "name"),
    [
        ("pqn", "gymnax:seaquest-minatar", None, "minatar"),
        ("sac", "brax:ant", None, "brax"),
        ("ppo", "brax:inverted_pendulum", None, "brax:inverted_pendulum"),
        ("ppo", "brax:inverted_pendulum", "Brax", "brax"),
        ("flashsac", "gymnasium:Hopper-v5", None, "mujoco"),
        ("sac", "envpool:Pong-v5", None, "general"),
        ("td3", "brax:ant", None, "general"),
        ("ppo", "gymnax:Catch-bsuite", None, "general"),
        ("trpo", "gymnax:Catch-bsuite", None, None),
        ("ppo", "Pendulum-v1", "ZOO", "Pendulum-v1/zoo"),
    ],
)
def test_a_task_gets_its_own_preset_or_its_familys(agent, env, asked, name):
    assert preset_tables.starting_name(agent, env, asked) == name


def test_a_run_and_a_comparison_say_which_preset_they_got(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(preset_tables.FAMILIES, "cars", "MountainCar*")
    monkeypatch.setitem(
        preset_tables._users_presets, "pqn", {"cars": preset_tables.Preset(64, TINY)}
    )
    assert main(["train", "pqn", "MountainCar-v0", "--out", str(tmp_path), "--json"]) == 0
    output, sentence = capsys.readouterr(), "starts from the preset of the family cars"
    assert (json.loads(output.out)["preset"], sentence in output.err) == ("cars", True)
    assert sentence in oc.compare(["pqn"], "MountainCar-v0", seeds=1, episodes=2).table()


def test_each_baseline_is_that_of_todays_preset():
    assert len(baselines.shipped()) >= 38
    for found in baselines.shipped():
        agent, steps = oc.preset(found.agent, found.preset)
        recorded = registry.agent_class(found.agent)(**found.settings)
        assert (repr(recorded), found.steps) == (repr(agent), steps), found
        assert len(found.seeds) >= 3
        assert max(found.seeds) < 100  # from where presets are tuned
        assert found.platform["versions"]["jax"]


@pytest.mark.skipif(not (ROOT / "docs").exists(), reason="It is about the docs.")
def test_the_docs_give_the_shipped_figures_within_the_published_budgets():
    sys.path.append(str(ROOT / "bench"))
    from published import FAMILIES, ZOO

    for name, family in FAMILIES.items():
        page = (ROOT / "docs" / f"baselines-{name}.md").read_text()
        for pair in family.rows:
            found = oc.baseline(*pair)
            assert (
                f"| {found.label} | {found.steps:,} | {format_estimate(found.iqm)} |"
                in page.lower()
            )
            assert found.steps <= (ZOO[pair].steps if pair in ZOO else 10_000_000)


def test_a_recorded_curve_keeps_every_episode_and_a_rerun_repeats_it(tmp_path, monkeypatch, capsys):
    agent, env = oc.PPO(**TINY), oc.make_env("CartPole-v1")
    found = record(agent, env, 64 * 130, preset="tiny", seeds=[0, 1], episodes=4)
    run, history = oc.train(agent, env, 64 * 130, seed=1), found.histories()[1]
    assert history.columns(1)["steps"].tolist() == [*range(192, 8320, 192), 8320]
    np.testing.assert_allclose(history.sums.sum(0)[:, 0], run.history.sums.sum(0)[:, 0], rtol=1e-3)
    assert found.scores[1] == pytest.approx(run.evaluate(4, seed=1).mean(), abs=1e-3)

    monkeypatch.setattr(baselines, "shipped", lambda: [found])
    words = ["baseline", "PPO", "cartpole-v1", "--rerun", "--out", str(tmp_path), "--json"]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["rerun"]["scores"] == found.scores
    assert baselines.read_baseline(tmp_path / "baseline.json").curve_returns == found.curve_returns
    assert main(words) == 2
    assert "already holds a rerun" in capsys.readouterr().err


def test_a_run_is_drawn_beside_the_baselines():
    run = oc.train(oc.PPO(**TINY), oc.make_env("CartPole-v1", max_steps=50), 640)
    panels = oc.plot({"mine": run}, baselines=True).axes
    assert [axes.get_title() for axes in panels] == ["CartPole-v1, max_steps=50", "CartPole-v1"]
    mine, theirs = ([text.get_text() for text in axes.get_legend().texts] for axes in panels)
    assert mine == ["mine"]
    assert "dqn baseline (8 seeds)" in theirs
    # A curve ends with its last episode, and Acrobot's are short enough to end in every row.
    [axes] = oc.plot(found := oc.baseline("ppo", "Acrobot-v1"), x="seconds").axes
    assert axes.dataLim.x1 == pytest.approx(max(found.seconds))
    with pytest.raises(oc.InputError, match="hold only the return"):
        oc.plot(run, baselines=True, metric="entropy")
    with pytest.raises(
        oc.InputError, match=r"no baseline of td3 on CartPole-v1\. Choose from: a2c"
    ):
        oc.baseline("td3", "CartPole-v1")


def test_a_preset_tells_two_baselines_of_one_agent_apart(capsys):
    task = "gymnax:Breakout-MinAtar"
    both, plain = oc.baseline("dqn", task), oc.baseline("dqn", task, "plain")
    assert (both.settings["quantiles"], plain.settings["quantiles"]) == (8, None)
    labels = [text.get_text() for text in oc.plot([both, plain]).axes[0].get_legend().texts]
    assert labels == ["dqn baseline (3 seeds)", "plain dqn baseline (3 seeds)"]
    assert main(["baseline", "dqn", task, "--preset", "zoo"]) == 2
    assert "Choose from: minatar, minatar/plain" in capsys.readouterr().err


def test_work_that_began_with_a_released_preset_gets_its_settings():
    now, then = (
        preset_tables.starting_point("sac", "Pendulum-v1", "zoo", released=x) for x in (False, True)
    )
    assert (then.name, then.settings["n_step"]) == (now.name, 3)
    assert then.settings != now.settings


def test_the_first_format_opens_and_a_damaged_file_is_named(tmp_path):
    found = baselines.read_baseline(SAMPLE)
    assert (found.iqm.value, rebuilt(found)[0].hidden, len(oc.plot(found).axes)) == (500, (64,), 1)
    (tmp_path / "cut.json").write_text(json.dumps({"format_version": 1, "agent": "ppo"}))
    with pytest.raises(oc.InputError, match=r"cut\.json is truncated"):
        baselines.read_baseline(tmp_path / "cut.json")
