"""Caution at the start, honest findings, late feedback, and profiles of earlier releases."""

import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
from alignment_helpers import ACTION, BAD, GOOD, PINNED, SAMPLE, configure, do, lessons, query

from openclaw_jax.alignment import AlignmentEngine
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.store.profile import RECENT
from openclaw_jax.alignment.terms import Facts

sys.path.append(str(Path(__file__).parents[2] / "bench" / "workers"))
from indifferent_users import findings_after


def boldness(engine):
    """The pairs of high automation and going unasked that the engine advises."""
    draws = [engine.on_task_start() for _ in range(60)]
    return {(x["automation_level"] == "high", not x["confirmation_needed"]) for x in draws}


def test_autonomy_is_earned(engine):
    assert boldness(engine) == {(False, False)}
    assert "not been earned" in engine.on_task_start()["reasons"][-1]
    # Every result names its options, so that what is learned does not depend on the draws.
    careful = ACTION | {"automation_level": "low", "confirmation_needed": True}
    unjudged = careful | {"duration": 60, "tests_passed": True, "committed": True}
    for level in ["low", "medium"] * 4:
        do(engine, unjudged | {"automation_level": level})
    assert boldness(engine) == {(False, False)}  # the person has judged nothing
    for _ in range(4):
        do(engine, GOOD | ACTION)
        do(engine, BAD | careful)
    assert (True, True) in boldness(engine)


def test_failure_earns_no_full_autonomy(engine):
    for _ in range(12):
        do(engine, BAD)
        assert (True, True) not in boldness(engine)


def test_a_wish_or_a_pin_needs_no_earning(engine):
    engine.record_feedback(do(engine, {})["decision_id"], correction={"confirmation_needed": False})
    assert (False, True) in boldness(engine)
    configure(engine, "pin = {automation_level = 'high', confirmation_needed = false}")
    assert boldness(engine) == {(True, True)}


@pytest.mark.slow
def test_findings_are_seldom_invented_and_mostly_found(tmp_path):
    def share(points, users, sentence):
        found = 0
        for seed in range(users):
            with AlignmentEngine(tmp_path, seed, profile=f"{points}-{seed}") as engine:
                findings = " ".join(findings_after(engine, seed, points, other_likings=True))
            found += any(f"{sentence} {name}" in findings for name in ("claude", "codex", "gemini"))
            shutil.rmtree(tmp_path / f"{points}-{seed}")
        return found / users

    assert share(0, 40, "prefer") <= 0.05
    assert share(2, 20, "You mostly prefer") >= 0.9


def test_the_plot_is_level_for_identical_outcomes(engine):
    decisions = [do(engine, ACTION | {"duration": 600})["decision_id"] for _ in range(30)]
    engine.record_feedback(decisions[3], correction={"agent": "claude"})
    do(engine, ACTION | {"duration": 600})
    assert np.ptp(engine.report()["rewards"]) > 0.02
    assert [np.ptp(line.get_ydata()) < 1e-9 for line in engine.plot().axes[1].lines] == [True] * 2


def test_the_plot_shows_only_the_assistants_that_did_a_task(engine):
    def columns():
        return [label.get_text() for label in engine.plot().axes[0].get_xticklabels()]

    for _ in range(5):
        do(engine, GOOD | {"not_followed": ["agent"]})
    assert columns()[:3] == ["low", "medium", "high"]
    do(engine, GOOD | {"agent": "codex"})
    assert engine.report()["agent_usage"] == {"codex": 1}
    assert columns()[:3] == ["codex", "low", "medium"]


@pytest.mark.parametrize("back", [1, RECENT, 5 * RECENT])
def test_later_feedback_learns_only_a_few_tasks_again(engine, monkeypatch, back):
    agents = ["claude", "codex"] * 3 * RECENT
    agents[-back] = "gemini"
    middling = ACTION | {"user_feedback": {"rating": 3}}
    decision = [do(engine, middling | {"agent": x})["decision_id"] for x in agents][-back]

    def belief(**options):
        return engine.report(**options)["groups"]["all tasks"]["best"]["agent"]["gemini"]

    beliefs, calls, learn = [], [], Bayesian.learn
    with monkeypatch.context() as patch:
        patch.setattr(Bayesian, "learn", lambda *given: calls.append(1) or learn(*given))
        for rating in (1, 5):  # the second replaces the first
            engine.record_feedback(decision, rating=rating)
            beliefs.append(belief())
    assert len(calls) < 2 * 2 * RECENT
    assert beliefs[0] < 0.2 < 0.7 < beliefs[1]
    if back <= RECENT:
        assert beliefs[1] == belief(learner="bayesian")


@pytest.mark.parametrize("first", [Facts(), Facts(rating=1.0)])
def test_amending_a_task_gives_the_posterior_of_learning_it_so(first):
    learner = Bayesian(shares=(0.5,), spare_filters=0, drift=0.0)
    [before] = lessons(1, lambda *_: first)
    after = before._replace(facts=Facts(rating=5.0))
    amended = learner.amend(learner.learn(learner.init(), before), before, after)
    for name in ("mean", "covariance", "verdicts"):
        expected = learner.learn(learner.init(), after)[name]
        np.testing.assert_allclose(amended[name], expected, atol=1e-5)


def test_forgetting_an_old_task_leaves_no_trace_in_either_model(tmp_path):
    ours, twin = (AlignmentEngine(tmp_path, profile=name) for name in ("ours", "twin"))
    for engine in (ours, twin):
        configure(engine, PINNED)
    mistake = do(ours, BAD | ACTION, {"tech_stack": "cobol"})["decision_id"]
    for engine in (ours, twin):
        for _ in range(3 * RECENT):
            do(engine, GOOD | ACTION)
    ours.forget(mistake)
    models = "SELECT name, arrays FROM models ORDER BY name"
    assert query(ours, models) == query(twin, models)


def test_the_migration_keeps_every_row_of_version_1(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)

    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "default/alignment.sqlite3")) as store:
            tables = "decisions", "outcomes", "totals", "notes"
            return {name: store.execute(f"SELECT * FROM {name}").fetchall() for name in tables}

    old = rows()
    with AlignmentEngine(tmp_path) as engine:
        assert query(engine, "PRAGMA user_version") == [(4,)]
        new = rows()
        for table, stored in old.items():
            assert stored
            assert {row[: len(stored[0])] for row in new[table]} >= set(stored)
        oldest = engine.find_tasks(limit=100)[-1]["decision_id"]
        assert engine.record_feedback(oldest, rating=1, words="slow")["reward"] < 0.7
        engine.remember("tests first")
        assert engine.on_task_start({"tech_stack": "rust"})["standing_preferences"]


def test_the_second_format_opens(tmp_path):
    shutil.copytree(SAMPLE.with_name("alignment-v2"), tmp_path, dirs_exist_ok=True)
    with AlignmentEngine(tmp_path, 0) as engine:
        [task] = engine.find_tasks("parser")
        assert (task["tech_stack"], task["words"]) == (["rust"], ["tests first, please"])
        assert task["correction"] == {"test_order": "first"}
        advice = engine.on_task_start({"tech_stack": "rust", "project": "shop"})
        assert (advice["test_order"], advice["standing_preferences"][0]["text"]) == (
            "first",
            "pnpm",
        )
        assert query(engine, "SELECT id, open FROM conversations") == [("one", 1)]
