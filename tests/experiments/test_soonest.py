"""The search for what reaches a target soonest, under a clock that counts work."""

import dataclasses
import json
import tomllib

import jax.numpy as jnp
import numpy as np
import pytest
from probes import Aim, Constant

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.experiments.trials import Trials


class Climber(oc.Agent):
    """Its score rises by `rate` in each step, and a step takes `effort` seconds."""

    num_envs: int = 1
    rollout_steps: int = 1
    rate: float = 1.0
    effort: float = 1.0

    def init(self, key, spec):
        return Constant(spec, jnp.float32(0))

    def policy(self, state):
        return state

    def act(self, state, memory, noise, view, clock):
        return jnp.zeros(1), memory, ()

    def update(self, state, key, rollout, clock):
        return state.replace(total=state.total + self.rate), {}


@pytest.fixture
def finished(monkeypatch):
    """Each run that is trained to its end. Its seconds are its steps times its effort."""
    trained, found = Trials.trained, []

    def timed(*arguments):
        runs = trained(*arguments)
        found.extend(run for run in runs if run.steps == run.budget)
        return [dataclasses.replace(x, seconds=x.steps * x.agent.effort) for x in runs]

    monkeypatch.setattr(Trials, "trained", timed)
    return found


def search(space, **options):
    options = {"target": 100, "confirm_seeds": 0, "episodes": 1} | options
    return oc.tune(Climber(), Aim(), 120, space=space, **options)


def test_the_cheapest_point_that_reaches_the_target_wins(finished, tmp_path):
    space = {"effort": [1.0, 9.0], "rate": [1.0, 2.0], "steps": [120, 60, 20]}
    result = search(space, sampler="grid", confirm_seeds=2, out=tmp_path)
    assert (result.steps, result.agent.rate, result.best.seconds) == (60, 2.0, 60)
    assert [x.outcome for x in result.trials] == [
        *("reached", "missed", "missed", "reached", "reached", "missed"),
        *["pruned"] * 6,
    ]
    assert [x.seconds for x in result.trials[6:9]] == [1080, 540, 180]  # which are foreseen
    assert len(finished) == 6 + 2 * 2 + 2 * 2  # each leader ran twice more, and then fresh seeds
    assert len({run.seed for run in finished}) == len(finished) - 2
    assert {k: x.tolist() for k, x in result.seconds.items()} == {
        "winner": [60] * 2,
        "start": [120] * 2,
    }
    assert "2 reached the target; a run took 60 s" in repr(result)
    assert tomllib.loads((tmp_path / "best.toml").read_text())["steps"] == 60


def test_it_starts_from_the_agent_closes_in_and_resumes(finished, tmp_path):
    space = {"steps": (10, 400, "log"), "rate": (0.1, 4.0)}
    whole = search(space, trials=24)
    assert whole.trials[0].settings == {"steps": 120, "rate": 1.0}
    assert 25 <= whole.steps <= 40  # the least is 25
    search(space, trials=10, out=tmp_path)
    assert search(space, trials=24, out=tmp_path).trials == whole.trials
    for target in (90, None):
        with pytest.raises(oc.InputError, match=r"another target|needs a target"):
            search(space, target=target, out=tmp_path)


def test_a_target_out_of_reach_is_said_and_lower_may_be_better(finished):
    class Cost(Aim):
        score_direction = "min"

    options = {"space": {"rate": [2.0, 1.0]}, "sampler": "grid", "confirm_seeds": 0}
    result = oc.tune(Climber(), Cost(), 10, target=5, **options)
    assert (result.best.score, result.best.outcome) == (10, "missed")
    assert "None reached 5" in repr(result)
    assert oc.tune(Climber(), Cost(), 10, target=15, **options).best.outcome == "reached"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.nan}, "target must be a finite"),
        ({"trials_at_once": 4}, "timed alone"),
        ({"sampler": "pbt"}, "target has no effect"),
        ({"space": {"steps": (0, 9)}}, "steps must"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(oc.InputError, match=message):
        search(**{"space": {"rate": (1.0, 2.0)}} | options)


@pytest.mark.slow
def test_the_command_searches_budgets_and_train_takes_the_winner(tmp_path, capsys):
    words = "tune a2c CartPole-v1 --preset none --target 1 --space steps=16:1k:log --trials 2"
    words += " --num-envs 2 --rollout-steps 4 --hidden 4 --confirm-seeds 1 --json --out"
    assert main([*words.split(), str(tmp_path)]) == 0
    found = json.loads(capsys.readouterr().out)
    words = f"train a2c CartPole-v1 --config {tmp_path}/best.toml --json --out {tmp_path}/run"
    assert main(words.split()) == 0
    assert 0 <= json.loads(capsys.readouterr().out)["steps"] - found["steps"] < 8


@pytest.mark.parametrize("budgets", [(20, 60), [20, 60, 40]])
def test_the_first_trial_has_the_nearest_budget_and_a_miss_is_no_winner(finished, budgets):
    result = search({"steps": budgets}, trials=1, confirm_seeds=2)
    assert (result.best.settings, result.best.outcome) == ({"steps": 60}, "missed")
    legend = [text.get_text() for text in result.plot().axes[0].get_legend().texts]
    assert "closest trial" in legend
    assert "winner" not in f"{result} {legend}"
