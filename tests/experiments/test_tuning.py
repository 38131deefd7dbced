import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optuna
import pytest

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.experiments import trials as module
from openclaw_jax.training import progress


class Still(oc.Env):
    """One step that costs (x − 0.3)², whatever the agent does and whatever `idle` is."""

    observation_space, action_space, max_steps = oc.Box(0.0, 1.0, (1,)), oc.Discrete(2), 1
    score, score_direction = "cost", "min"

    def __init__(self, x=0.9, idle=0.0):
        self.x, self.idle = x, idle

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, state, action):
        return state, jnp.zeros(1), 0 * jnp.sqrt(self.x), True

    def metrics(self, state):
        return {"cost": (self.x - 0.3) ** 2}


AGENT = oc.A2C(num_envs=1, rollout_steps=2, hidden=())
SPACE = {"env.x": (0.0, 1.0), "env.idle": (1e-3, 1.0, "log")}


def test_it_finds_the_minimum_prunes_the_worse_half_and_knows_what_matters(tmp_path):
    result = oc.tune(
        AGENT, Still(), 6, space=SPACE, trials=48, trials_at_once=8, confirm_seeds=2, out=tmp_path
    )
    # With the seeds 1 to 8, it misses by at most 0.011, and x has over 80% of the importance.
    assert result.env.x == pytest.approx(0.3, abs=0.03)
    for first in range(0, 48, 8):
        ranked = sorted(result.trials[first : first + 8], key=lambda trial: trial.score)
        assert [trial.outcome for trial in ranked] == ["complete"] * 4 + ["pruned"] * 4
    assert result.importance["env.x"] > result.importance["env.idle"]
    np.testing.assert_allclose(result.confirmed["start"], [0.36] * 2, rtol=1e-5)
    np.testing.assert_allclose(result.confirmed["winner"], [result.best.score] * 2)
    assert (tmp_path / "tuning.png").read_bytes().startswith(b"\x89PNG")


def test_a_grid_survives_a_kill_and_a_diverging_trial(tmp_path, monkeypatch):
    values, calls, score = [-1.0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8], [], module.held_out_score
    options = {
        "space": {"env.x": values},
        "sampler": "grid",
        "trials_at_once": 4,
        "prune": False,
        "confirm_seeds": 0,
    }

    def dying(run, *rest):
        calls.append(run.env.x)
        if len(calls) == 4:
            raise SystemExit
        return score(run, *rest)

    monkeypatch.setattr(module, "held_out_score", dying)
    with pytest.raises(SystemExit):
        oc.tune(AGENT, Still(), 6, out=tmp_path, **options)
    result = oc.tune(AGENT, Still(), 6, out=tmp_path, **options)
    assert calls == [0.1, 0.2, 0.35, 0.5, 0.5, 0.6, 0.7, 0.8]
    assert [trial.settings["env.x"] for trial in result.trials] == values
    assert (result.trials[0].outcome, result.env.x) == ("diverged", 0.35)
    with pytest.raises(oc.InputError, match="another steps"):
        oc.tune(AGENT, Still(), 8, out=tmp_path, **options)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "must name settings"),
        ({"gama": (0.9, 1.0)}, "Did you mean 'gamma'"),
        ({"gamma": (0.9, 1.1)}, "at most 1"),
        ({"gamma": (1.0, 0.9)}, "low below high"),
        ({"gamma": (0.0, 1.0, "log")}, "above 0"),
        ({"gamma": {"low": 0.5, "hi": 1}}, "The range of gamma"),
        ({"num_envs": (1.5, 4)}, "whole number"),
        ({"activation": ["relu", "rleu"]}, "Unknown activation"),
    ],
)
def test_a_bad_space_is_refused_before_anything_runs(space, message, tmp_path):
    with pytest.raises(oc.InputError, match=message):
        oc.tune(AGENT, Still(), 6, space=space, out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


WORDS = "tune a2c CartPole-v1 --preset none --hidden 4 --steps 256 --sampler random"
WORDS += " --trials-at-once 2 --no-prune"
WORDS += " --confirm-seeds 1 --space learning_rate=1e-4:1e-2:log env.gravity=5,9.8 --json --trials"


def test_the_version_1_sample_goes_on_and_train_reads_the_winner(tmp_path, capsys):
    shutil.copytree(Path(__file__).parent.parent / "samples/study-v1", study := tmp_path / "study")
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{study}/study.sqlite3").trials
    assert main([*WORDS.split(), "4", "--out", str(study)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [trial["score"] for trial in result["trials"]][:-2] == [trial.value for trial in stored]
    words = [
        "train",
        "a2c",
        "CartPole-v1",
        "--config",
        result["settings_file"],
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(words) == 0
    run, best = oc.load(tmp_path / "run"), result["best"]["settings"]
    assert run.agent == oc.A2C(hidden=(4,), learning_rate=best["learning_rate"])
    assert (run.steps, run.env.gravity) == (256, best["env.gravity"])


@pytest.mark.parametrize(
    ("options", "titles"),
    [
        (
            {"trials": 3, "trials_at_once": 2},
            ["trials 0-1 (2/3)", "trials 0-1 (2/3), better half", "trial 2 (3/3)", "fresh seeds"],
        ),
        (
            {"trials": 1, "target": -1.0},
            ["trial 0 (1/1), run 1", "fresh seeds, winner, run 1", "fresh seeds, start, run 1"],
        ),
        (
            {"trials": 2, "sampler": "pbt", "generations": 2},
            ["generation 1/2", "generation 2/2", "fresh seeds 1/2", "fresh seeds 2/2"],
        ),
    ],
)
def test_each_progress_bar_says_how_far_the_search_is(options, titles, monkeypatch):
    shown = []
    monkeypatch.setattr(progress, "_TerminalBar", shown.append)
    space = {"env.x": (0.0, 1.0)}
    result = oc.tune(AGENT, Still(), 6, space=space, confirm_seeds=1, progress=True, **options)
    assert shown == titles
    assert "The start on 1 fresh seed: 0.36" in repr(result)


def test_a_target_that_is_no_number_is_refused_with_a_score_to_try():
    with pytest.raises(oc.InputError, match=r"got nan\. Try target=100\."):
        oc.tune(AGENT, Still(), 6, space=SPACE, target=float("nan"))
