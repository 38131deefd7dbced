import re

import numpy as np
import pytest
from PIL import Image

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.reporting.convergence import diagnose

STEPS = np.arange(1, 41) * 1000.0


def noisy(curve, seed):
    return curve + np.random.default_rng(seed).normal(0, 1, len(STEPS))


@pytest.mark.parametrize("seed", range(5))
def test_verdicts_and_asymptotes_of_known_curves(seed):
    settled = diagnose(STEPS, noisy(200 - 150 * np.exp(-STEPS / 5000), seed))
    assert (settled.verdict, settled.plateaus) == ("converged", ())
    assert 12_000 < settled.settled_at < 20_000  # 5% of the range is left at step 16,000
    assert settled.fit.asymptote == pytest.approx(200, abs=1.5)

    rising = diagnose(STEPS, noisy(200 - 150 * np.exp(-STEPS / 30_000), seed))
    assert rising.verdict == "improving"
    assert abs(rising.fit.asymptote - 200) < 1.5 * rising.fit.margin < 30

    assert diagnose(STEPS, noisy(STEPS / 200, seed)).fit.asymptote is None
    assert diagnose(STEPS, noisy(0 * STEPS, seed)).verdict == "flat"
    assert diagnose(STEPS, noisy(STEPS / 200, seed), sign=-1).verdict == "declining"
    assert (
        diagnose(
            STEPS, noisy(np.interp(STEPS, [0, 9000, 32_000, 40_000], [0, 500, 500, 420]), seed)
        ).verdict
        == "declining"
    )
    stairs = np.interp(STEPS, [0, 5000, 20_000, 25_000], [0, 50, 50, 100])
    [(first, last)] = diagnose(STEPS, noisy(stairs, seed)).plateaus
    assert (first, last) == (pytest.approx(5000, abs=1500), pytest.approx(20_000, abs=1500))


def test_the_page_is_self_contained_escaped_and_shows_unfinished_runs(tmp_path):
    agent, env = oc.A2C(num_envs=4, hidden=(4,)), oc.make_env("CartPole-v1")
    done = oc.train(agent, env, 3200, out=tmp_path / "<b>done")
    oc.train(agent.replace(gamma=0.5), env, 3200, stop_at=32, out=tmp_path / "going")
    assert main(["report", str(tmp_path / "<b>done"), str(tmp_path / "going")]) == 0
    page = (tmp_path / "<b>done/report.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<b>" not in page
    assert "<th>gamma</th></tr><tr><td>&lt;b&gt;done</td><td>0.99</td></tr>" in page
    assert "<td>unfinished</td>" in page
    last = (done.metrics["episodes"] > 0) & (
        done.metrics["steps"] >= 0.9 * done.metrics["steps"][done.metrics["episodes"] > 0][-1]
    )
    final = np.average(done.metrics["return"][last], weights=done.metrics["episodes"][last])
    assert f"<td>{final:.4g} (" in page
    assert f"<td>{final:.4g} (" in done._repr_html_()


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "Traffic-v0"]
)
def test_a_replay_moves(name, tmp_path):
    env = oc.make_env(name) if name == "Traffic-v0" else oc.make_env(name, max_steps=6)
    oc.train(oc.A2C(num_envs=1, rollout_steps=1, hidden=()), env, 1, out=tmp_path)
    assert main(["replay", str(tmp_path)]) == 0
    with Image.open(tmp_path / "replay.gif") as picture:
        assert picture.n_frames == env.max_steps + 1  # the start, and each step
