import numpy as np
import pytest
from probes import Probe, small_ppo
from scipy import stats

import openclaw_jax as oc
from openclaw_jax.reporting.curves import moving_average
from openclaw_jax.reporting.statistics import (
    AGGREGATES,
    bootstrap,
    interquartile_mean,
    performance_profile,
)


@pytest.mark.parametrize("count", [1, 3, 4, 7, 8, 21])
def test_the_interquartile_mean_equals_scipys(count):
    scores = np.random.default_rng(count).normal(size=count)
    assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_the_bootstrap_interval_equals_scipys():
    scores = np.random.default_rng(0).exponential(size=12)
    reference = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    assert bootstrap(AGGREGATES["iqm"], scores[None])[1:] == pytest.approx(
        reference.confidence_interval, rel=0.06
    )
    assert np.isnan(bootstrap(AGGREGATES["iqm"], scores[None, :1]).low)


def test_runs_are_resampled_within_their_task():
    scores = np.array([[0.0] * 4, [1.0] * 4, [5.0] * 4])
    assert bootstrap(AGGREGATES["mean"], scores) == (2, 2, 2)
    assert bootstrap(AGGREGATES["median"], scores) == (1, 1, 1)
    np.testing.assert_allclose(
        performance_profile(scores, np.array([0, 0.5, 5, 6])).value, [1, 2 / 3, 1 / 3, 0]
    )


def test_the_moving_average_weighs_episodes_and_looks_only_back():
    average = moving_average(
        np.array([10, 20, 30, 90]), np.array([1.0, 4, 0, 7]), np.array([2, 1, 3, 1]), 15
    )
    assert average.tolist() == [1, 2, 1, 7]


class Costly(Probe):
    """Its score is a cost: by how far the average step missed the best action."""

    score, score_direction = "misses", "min"

    def reset(self, key):
        state, obs = super().reset(key)
        return state | {"misses": 0.0}, obs

    def step(self, key, state, action):
        after, obs, reward, terminated = super().step(key, state, action)
        return after | {"misses": state["misses"] - reward / 5}, obs, reward, terminated

    def metrics(self, state):
        return {"misses": state["misses"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("comparison")


def test_a_comparison_ranks_by_each_environments_score(folder):
    agents = {"learner": small_ppo(learning_rate=0.03), "$idle_$": small_ppo(learning_rate=0)}
    envs = {"gain": Probe(stakes=1.0), "cost": Costly(stakes=1.0), "flat": Probe()}
    # An untrained policy's normalised score is 0 ± 0.6, so the mean of 12 is 0 ± 0.17.
    comparison = oc.compare(agents, envs, seeds=12, steps=3200, episodes=64, out=folder)
    summary = comparison.summary()
    for env, direction in [("gain", -1), ("cost", 1)]:
        learner, idle = summary["results"][env].values()
        assert (learner["iqm"], learner["interval"], learner["steps"]) == (0, [0, 0], 3200)
        assert direction * idle["worst"] == max(direction * np.array(idle["scores"])) > 0
    assert summary["random"]["cost"] == pytest.approx(1, abs=0.15)
    assert summary["aggregates"]["learner"]["iqm"] == {"value": 1, "interval": [1, 1]}
    assert summary["aggregates"]["$idle_$"]["mean"]["value"] < 0.5
    assert "no run beat random actions: flat" in comparison.table()

    figure = comparison.plot(folder / "all.svg")
    assert [axes.get_title() for axes in figure.axes[:3]] == list(envs)
    assert figure.axes[1].get_ylabel() == "misses (lower is better)"
    # Per agent: twelve raw curves, their average, and one band.
    assert (len(figure.axes[0].lines), len(figure.axes[0].collections)) == (26, 2)
    assert figure.axes[4].get_title() == "Performance profile"

    stored = oc.plot(folder / "cost" / "learner").axes[0]
    raw = comparison.runs["cost"]["learner"][0].metrics["misses"]
    np.testing.assert_array_equal(stored.lines[0].get_ydata(), raw[np.isfinite(raw)])
    assert stored.lines[-1].get_ydata()[-1] < 0.1 < stored.lines[-1].get_ydata()[0]
    with pytest.raises(oc.InputError, match="Did you mean 'entropy'"):
        oc.plot(folder / "cost" / "learner", metric="entrop")


@pytest.mark.parametrize(
    ("agents", "envs", "message"),
    [
        (["ppo", "dqn"], "Pendulum-v1", "On Pendulum-v1: DQN needs Discrete"),
        (["ppo", "PPO"], "Pendulum-v1", "twice"),
        ([], "Pendulum-v1", "empty"),
        (["trpo"], Probe(), "Try steps="),
    ],
)
def test_a_comparison_is_checked_before_anything_trains(agents, envs, message, monkeypatch):
    monkeypatch.setattr(
        "openclaw_jax.experiments.compare.sweep", lambda *_, **__: pytest.fail("it trained")
    )
    with pytest.raises(oc.InputError, match=message):
        oc.compare(agents, envs)
