"""The default learner, the simulator and the off-policy estimate."""

import jax
import numpy as np
import pytest
from alignment_helpers import lessons, random_state
from person import Person

import openclaw_jax as oc
from openclaw_jax.alignment import AlignmentEngine, simulate, terms
from openclaw_jax.alignment.learners import evidence
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.learners.features import context_features, contrasts
from openclaw_jax.alignment.reports import comparison
from openclaw_jax.alignment.simulation import scoring
from openclaw_jax.alignment.terms import SIZES, Facts
from openclaw_jax.execution import xla_options


def likes_codex(generator, action):
    felt = 0.35 + 0.4 * (action[0] == 1) + 0.15 * (action[1] == 0)
    return Facts(
        rating=1 + 4 * generator.random(),
        revisions=5 * (1 - felt) + 0.4 * generator.normal(),
        rewrite_percentage=1 - felt + 0.1 * generator.normal(),
        duration=3600 * generator.random(),
    )


def test_one_reading_gives_the_posterior_of_bayesian_regression():
    learner = Bayesian(shares=(0.5,), spare_filters=0, drift=0.0)
    [lesson] = lessons(1, lambda *_: Facts(rating=5.0))
    before = learner.init()
    after = learner.learn(before, lesson)
    context = context_features(lesson.state)
    x = np.r_[np.outer(lesson.chosen @ contrasts(SIZES), context).ravel(), context, np.eye(11)[0]]
    noise = learner.unexplained_variance + 0.16**2
    free = before["prior"][0] > 0
    covariance = np.linalg.inv(
        np.diag(1 / before["prior"][0, free]) + np.outer(x[free], x[free]) / noise
    )
    np.testing.assert_allclose(after["covariance"][0][free][:, free], covariance, atol=1e-7)
    np.testing.assert_allclose(
        after["mean"][0, free], covariance @ x[free] * 0.5 / noise, atol=1e-6
    )


def test_numpy_and_jax_learn_the_same():
    learner = Bayesian()
    plain = jitted = learner.init()
    learn = jax.jit(learner.learn)
    for i, lesson in enumerate(lessons(30, likes_codex)):
        lesson = lesson._replace(preferred=np.eye(11)[2] * (i == 20))
        lesson = lesson._replace(facts=Facts()) if i == 10 else lesson
        plain, jitted = learner.learn(plain, lesson), learn(jitted, lesson)
    assert plain["readings"] == 29
    for name, x in plain.items():
        assert type(x) is np.ndarray
        assert x.dtype == jitted[name].dtype == np.float32
        np.testing.assert_allclose(x, jitted[name], atol=2e-3, rtol=2e-3)


def test_it_finds_out_which_signals_tell():
    learner = Bayesian()
    model = learner.init()
    for lesson in lessons(150, likes_codex):
        model = learner.learn(model, lesson)
    slope, noise = evidence.fit(model["channels"])
    precision = dict(zip(evidence.CHANNELS, slope**2 / noise, strict=True))
    assert precision["revisions"] > 10 * max(precision["rating"], precision["time"])
    assert learner.confidence(model, lesson.state)[1] > 0.9


@pytest.mark.slow
@pytest.mark.long
def test_the_engine_learns_a_person_and_follows_a_change(tmp_path):
    # A score's standard deviation over simulated people is 0.10 to 0.16, hence 25 of them.
    scores = []
    for seed in range(25):
        engine, person = AlignmentEngine(tmp_path, seed, profile=f"p{seed}"), Person(seed)
        scores.append([person.work(engine, 50), person.work(engine, 50)])
        person.change()
        scores[-1] += [person.work(engine, 10), person.work(engine, 40), person.work(engine, 50)]
    first, second, upset, _, recovered = np.mean(scores, 0)
    assert first > 0.35
    assert second > 0.7
    assert upset < 0.5
    assert recovered > 0.65


@pytest.mark.optimized
def test_simulated_users_are_learned_with_calibrated_confidence(monkeypatch):
    # The marker reaches only the library's compiler, and the simulation uses plain `jax.jit`.
    play = jax.jit(
        scoring._play.__wrapped__, static_argnums=0, compiler_options=xla_options.LASTING
    )
    monkeypatch.setattr(scoring, "_play", play)
    # Other seeds give 0.68 to 0.71, about 0.92, and a calibration error of 0.04 to 0.07.
    result = simulate(users=48, seed=7)
    assert result["scores"]["1-50"]["mean"] >= 0.58
    assert result["scores"]["151-200"]["mean"] >= 0.86
    assert 0 < result["calibration_error"] <= 0.1


@pytest.mark.slow
@pytest.mark.optimized
def test_ppo_learns_one_simulated_user_through_the_common_loop():
    agent, _ = oc.preset("ppo", "Alignment-v1")
    env = oc.make_env("Alignment-v1", family="graded", max_steps=50)
    for run in oc.sweep(agent, env, 60_000, seeds=3):  # other seeds go from 0 ± 0.02 to 0.98
        assert abs(run.metrics["alignment"][0]) < 0.1
        assert run.metrics["alignment"][-1] > 0.6


def test_the_environment_and_simulate_have_the_same_default_users():
    assert oc.make_env("Alignment-v1").family == simulate(users=1, tasks=1)["family"]


@pytest.mark.slow
def test_thousands_of_users_differ_and_their_tastes_change():
    env = oc.make_env("Alignment-v1", family="graded", users=10**6, change_at=5)

    def best(key):
        state, _ = env.reset(key)
        later, other = state.scorer._replace(tasks=5), state.task.at[:4].set(state.task[3::-1])
        states = state, state.replace(task=other), state.replace(scorer=later)
        facts = env.last_facts(env.step(key, state, np.zeros(4, int))[0])
        return (
            [env.satisfaction(x).argmax() for x in states],
            env.satisfaction(state)[0, 0, 0, 0],
            facts.rating,
        )

    (now, elsewhere, later), satisfied, rating = jax.jit(jax.vmap(best))(
        jax.random.split(jax.random.key(0), 4096)
    )
    assert len(set(now.tolist())) == 54
    assert 0.1 < np.mean(now == elsewhere) < 0.7
    assert np.mean(now == later) < 0.05
    rated = ~np.isnan(rating)
    assert 0.5 < rated.mean() < 0.7
    assert 0.7 < np.corrcoef(satisfied[rated], rating[rated])[0, 1] < 0.95


def test_the_interval_covers_an_effect_of_two_heads_together():
    generator, covered, errors = np.random.default_rng(0), [], []
    states = np.array([random_state(generator) for _ in range(300)])
    logged = np.tile([0.6, 0.25, 0.15, 0.5, 0.25, 0.25, 1 / 3, 1 / 3, 1 / 3, 0.5, 0.5], (300, 1))
    first, second = logged.copy(), logged.copy()
    first[:, :6], second[:, :3] = [0, 1, 0, 1, 0, 0], [1, 0, 0]
    second[:, 3:6] = 1, 0, 0
    pick = jax.jit(jax.vmap(lambda row, uniform: terms.pick(row, uniform, SIZES)))
    for _ in range(150):
        actions = np.asarray(pick(logged, generator.random((300, 4))))
        outcomes = 0.2 * (actions[:, 0] == 1) * (actions[:, 1] == 0) + 0.1 * generator.normal(
            size=300
        )
        chosen = terms.one_hot(actions, SIZES)
        difference, error = comparison.estimate(
            SIZES, states, chosen, logged, (first, second), outcomes
        )
        covered.append(abs(difference - 0.2) <= 1.96 * error)
        errors.append(error)
    assert 0.88 <= np.mean(covered) <= 0.995
    assert np.mean(errors) < 0.03
