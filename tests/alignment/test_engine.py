"""The engine's bookkeeping, settings and store."""

import collections
import contextlib
import json
import math
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest
from alignment_helpers import ACTION, BAD, GOOD, PINNED, SAMPLE, configure, do, model, query, store
from person import HEADS, Person

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine
from openclaw_jax.cli.main import main


def test_overlapping_tasks_find_their_decisions(engine):
    contexts = [{"task_type": "T1", "title": "a"}, {"task_type": "T1", "title": "b"}, {}, {}]
    a, b, c, d = (engine.on_task_start(context)["decision_id"] for context in contexts)

    def finish(context, **result):
        return engine.on_task_complete(context, GOOD | result)["decision_id"]

    assert finish(contexts[0]) == a
    assert finish({"user_mood": "Focused", "tech_stack": None}) == d
    assert finish(None, decision_id=b) == b
    assert finish({}) == c
    assert engine.get_training_progress()["episodes"] == 4


def test_a_repeated_completion_counts_once_and_an_open_decision_teaches_nothing(engine):
    first = do(engine, GOOD)
    learned = model(engine)
    with pytest.warns(UserWarning, match="completed before"):
        again = engine.on_task_complete({}, BAD | {"decision_id": first["decision_id"]})
    assert again == first | {"repeated": True}
    engine.record_feedback(engine.on_task_start({"task_type": "T3"})["decision_id"], rating=5)
    assert model(engine) == learned
    engine.on_task_start({})
    with pytest.warns(UserWarning, match="count once"):
        assert [engine.on_task_complete({}, GOOD)["repeated"] for _ in range(2)] == [False, True]
    assert engine.get_training_progress()["episodes"] == 2


def test_the_action_really_used_gets_the_credit(engine):
    for _ in range(15):
        do(engine, GOOD | ACTION | {"agent": "Gemini"})
        do(engine, BAD | ACTION)
    advice = engine.on_task_start({})
    assert (advice["agent"], advice["confidence"]["agent"] > 0.7) == ("gemini", True)
    assert engine.get_training_progress()["agent_usage"] == {"codex": 15, "gemini": 15}
    with pytest.raises(InputError, match="needs 30 tasks whose advice was followed"):
        engine.compare({"agent": "codex"})


def test_a_result_without_feedback_is_scored_but_teaches_nothing(engine):
    untaught = model(engine)
    assert do(engine, ACTION)["reward"] == pytest.approx(0.74, abs=0.01)
    assert model(engine) == untaught


def test_past_rewards_survive_a_restart_and_profiles_stay_apart(engine, tmp_path):
    rewards = [do(engine, result | ACTION)["reward"] for result in (GOOD, BAD)]
    signals = do(AlignmentEngine(tmp_path), ACTION)["signals"]
    assert (
        signals["agent_preference"]
        == signals["workflow_preference"]
        == pytest.approx(np.mean(rewards))
    )
    assert (
        do(AlignmentEngine(tmp_path, profile="other"), ACTION)["signals"]["agent_preference"] == 0.5
    )
    with pytest.raises(InputError, match="profile must be"):
        AlignmentEngine(tmp_path, profile="../other")


def test_advice_is_drawn_with_the_logged_probabilities(engine):
    configure(engine, "exploration = 0.3")
    do(engine, GOOD | ACTION)
    counts = collections.Counter(engine.on_task_start({})["agent"] for _ in range(600))
    [(advice, chances, probability)] = query(
        engine, "SELECT advice, chances, probability FROM decisions ORDER BY -number LIMIT 1"
    )
    advice, chances = json.loads(advice), json.loads(chances)
    assert {k: n / 600 for k, n in counts.items()} == pytest.approx(chances["agent"], abs=0.05)
    assert chances["agent"]["codex"] > 0.5
    assert probability == pytest.approx(
        math.prod(chances[h][str(advice[h]).lower()] for h in HEADS)
    )


@pytest.mark.parametrize("settings", ["", "learner = 'actor_critic'"])
def test_forgetting_is_as_if_the_task_had_not_happened(tmp_path, settings):
    ours, twin = (AlignmentEngine(tmp_path, profile=name) for name in ("ours", "twin"))
    for engine in (ours, twin):
        configure(engine, settings + PINNED)
        for number in range(19):
            do(
                engine,
                [GOOD, BAD][number % 2] | ACTION | {"agent": ["codex", "claude"][number % 2]},
            )
    mistake = do(ours, BAD | ACTION | {"agent": "gemini"})["decision_id"]
    ours.record_feedback(mistake, correction={"agent": "claude"})
    assert model(ours) != model(twin)
    ours.forget(mistake)
    assert model(ours) == model(twin)
    for key in ("episodes", "performance", "agent_usage", "weights"):
        assert ours.get_training_progress()[key] == pytest.approx(twin.get_training_progress()[key])
    with pytest.raises(InputError, match=f"{mistake}' is unknown"):
        ours.forget(mistake)


def test_a_later_rating_teaches_as_one_in_the_result(tmp_path):
    late, prompt = (AlignmentEngine(tmp_path, profile=name) for name in ("late", "prompt"))
    for engine in (late, prompt):
        configure(engine, PINNED)
    decision, expected = do(late, ACTION)["decision_id"], do(prompt, GOOD | ACTION)["reward"]
    for engine in (late, prompt):
        do(engine, BAD | ACTION | {"agent": "claude"})
    assert late.record_feedback(decision, rating=5)["reward"] == pytest.approx(expected)
    assert model(late) == model(prompt)


def test_a_correction_is_heeded_and_moves_the_weights_once(engine):
    before = engine.get_training_progress()["weights"]
    decision = do(engine, BAD | ACTION)["decision_id"]
    assert engine.get_training_progress()["weights"] == before
    for _ in range(2):
        engine.record_feedback(decision, rating=1, correction={"communication_style": "detailed"})
    after = engine.get_training_progress()["weights"]
    assert after["user_rating"] / after["task_time"] == pytest.approx(1.3 * 0.15 * 1.5 / 0.05)
    styles = [engine.on_task_start({})["communication_style"] for _ in range(20)]
    assert styles.count("detailed") >= 18


def test_settings_pin_forbid_and_name_assistants(engine):
    def seen(context, head):
        return {engine.on_task_start(context)[head] for _ in range(40)}

    do(engine, GOOD | ACTION)
    text = """assistants = ["Aider", "cursor", "claude", "local"]
        [pin]
        confirmation_needed = false
        [forbid]
        agent = "claude"
        automation_level = ["high", "low"]"""
    configure(engine, "\ufeff" + text.replace("\n", "\r\n"))
    assert seen({}, "agent") == {"aider", "cursor", "local"}
    assert seen({}, "automation_level") == {"medium"}
    assert seen({}, "confirmation_needed") == {False}
    assert seen({"task_type": "t4"}, "confirmation_needed") == {True}
    assert engine.on_task_start({})["confidence"]["automation_level"] < 0.3  # the log was replayed
    configure(engine, "confirm_dangerous = false\n" + text)
    assert seen({"task_type": "t4"}, "confirmation_needed") == {False}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learnr = 'bayesian'", "Did you mean 'learner'"),
        ("exploration = 2", "exploration should be less than or equal to 1"),
        ("pin.agent = 'cursor'", "Unknown agent 'cursor'"),
        ("pin.agnt = 'codex'", "Did you mean 'agent'"),
        ("forbid.confirmation_needed = [true, false]", "leave no option"),
        ("assistants = []", "1 to 8 different names"),
        ("[pin", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(engine, text, message):
    configure(engine, text)
    with pytest.raises(InputError, match=message) as caught:
        engine.on_task_start({})
    assert "settings.toml" in str(caught.value)


def test_the_engine_runs_on_the_mlp_with_replay(engine):
    configure(
        engine,
        "learner = 'actor_critic'\n[actor_critic]\nnetwork = 'mlp'\nreplay = "
        "'prioritized'\nlearning_rate = 0.3",
    )
    for _ in range(80):
        advice = engine.on_task_start({})
        engine.on_task_complete({}, {"user_feedback": {"accepted": advice["agent"] == "codex"}})
    assert engine.report()["groups"]["all tasks"]["best"]["agent"]["codex"] > 0.8
    assert "You mostly prefer codex." in engine.report(learner="bayesian")["findings"]


@pytest.mark.parametrize(
    ("context", "result", "message"),
    [
        ({}, {"user_feedback": {"rating": 7}}, r"user_feedback\.rating should be .* 5, got 7"),
        ({}, {"user_feedback": {"rating": True}}, "rating should be a number"),
        ({}, {"metrics": {"lint_score": math.nan}}, "lint_score should be a finite number"),
        ({}, {"duration": -1}, "duration should be greater than or equal to 0"),
        ({}, {"errors": 10**400}, "errors should be"),
        ({}, {"decision_id": "x'; DROP TABLE notes"}, "decision_id .* is unknown"),
        ({}, {"notes": "x" * 2**20}, "limit of 1 MB"),
        ({}, {"agent": "cursor"}, "Unknown agent 'cursor'.*assistants"),
        ({}, {"test_result": 3}, "test_result should be a valid dictionary"),
        ({}, [], "result must be an object"),
        ({"task_type": "T5"}, {}, "task_type should be one of T1, T2, T3, T4"),
        ({"user_mood": "sad"}, {}, "focused, relaxed, stressed"),
        ({"time_of_day": 25}, {}, "time_of_day"),
    ],
)
def test_bad_input_changes_nothing(engine, context, result, message):
    engine.on_task_start({})
    before = model(engine), engine.get_training_progress()
    with pytest.raises(InputError, match=message):
        engine.on_task_complete(context, result)
    assert (model(engine), engine.get_training_progress()) == before


def test_null_is_absent_and_only_likely_typos_warn(engine, recwarn):
    plain = do(engine, {"user_feedback": None, "duration": None, "ticket": 7}, {"title": "x"})
    assert (plain["signals"]["task_time"], len(recwarn)) == (1, 0)
    do(engine, {"user_feedback": {"ratting": 1}, "coverage": 80})
    assert [str(w.message).split()[-1] for w in recwarn] == [
        "result.user_feedback.rating?",
        "result.test_result.coverage?",
    ]


def teach_a_favourite_for_each_task_type(engine):
    configure(engine, "exploration = 0.3")
    for number in range(160):
        context = {"task_type": ["T1", "T3"][number % 2]}
        agent = engine.on_task_start(context)["agent"]
        engine.on_task_complete(context, GOOD if agent == ["claude", "codex"][number % 2] else BAD)


def test_report_comparison_and_export(engine, tmp_path):
    teach_a_favourite_for_each_task_type(engine)
    findings = " ".join(engine.report()["findings"])
    assert "For T1 tasks, you prefer claude" in findings
    assert "For T3 tasks, you prefer codex" in findings
    assert "beats a fixed choice of claude" in engine.compare({"agent": "claude"})["verdict"]
    assert engine.export_reference(tmp_path / "out")["agreement"] > 0.9
    imported = AlignmentEngine(tmp_path, profile="imported")
    imported.import_reference(tmp_path / "out")
    assert [imported.on_task_start({"task_type": t})["agent"] for t in ("T1", "T3")] == [
        "claude",
        "codex",
    ]


@pytest.mark.slow
def test_the_comparisons_interval_holds_the_true_gain(tmp_path):
    intervals = []
    for seed in range(3):  # on ten other seeds, every interval held it
        with AlignmentEngine(tmp_path, seed, profile=f"p{seed}") as engine:
            teach_a_favourite_for_each_task_type(engine)
            intervals.append(engine.compare({"agent": "claude"})["interval"])
    # The current policy is right 80% of the time, claude 50%; only the rating differs.
    truth = 0.3 * 0.225 / 1.08
    low, high = np.median(intervals, 0)
    assert 0 < low < truth < high


def test_a_log_without_the_fixed_choice_supports_no_comparison(engine):
    configure(engine, "forbid.agent = 'gemini'")
    Person(0).work(engine, 40)
    with pytest.raises(InputError, match="cannot support a comparison with gemini"):
        engine.compare({"agent": "gemini"})


@pytest.mark.parametrize("damage", ["garbage", "truncated", "foreign"])
def test_a_damaged_store_is_named_kept_and_can_be_reset(engine, tmp_path, damage):
    do(engine, GOOD)
    path = store(engine)
    engine.__exit__()
    content = path.read_bytes()
    middle = len(content) // 2
    if damage == "foreign":
        content = content[:68] + b"else" + content[72:]
    else:
        content = content[:middle] if damage == "truncated" else b"not a database" * 100
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"alignment\.sqlite3 is damaged"):
        AlignmentEngine(tmp_path)
    assert path.read_bytes() == content
    assert main(["align", "reset", "--home", str(tmp_path)]) == 0
    assert len(list(path.parent.glob("*.backup-*.sqlite3"))) == 1
    assert not do(engine, GOOD)["repeated"]
    assert engine.get_training_progress()["episodes"] == 1


def test_a_backup_can_be_restored(engine):
    do(engine, GOOD)
    path, learned, backup = store(engine), model(engine), engine.reset()["backup"]
    assert engine.get_training_progress()["episodes"] == 0
    engine.__exit__()
    os.replace(backup, path)
    assert (engine.get_training_progress()["episodes"], model(engine)) == (1, learned)


def test_the_first_format_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    with AlignmentEngine(tmp_path, 0) as engine:
        progress = engine.get_training_progress()
        assert (progress["episodes"], progress["open_decisions"]) == (12, 1)
        assert engine.report()["preferences"]["tech_stack"]["primary"] == "python"
        assert "You mostly prefer codex." in engine.report(learner="bayesian")["findings"]
        assert not engine.on_task_complete({"task_type": "T3"}, GOOD)["repeated"]
        query(engine, "PRAGMA user_version = 5")
    with pytest.raises(InputError, match="format version 5"):
        AlignmentEngine(tmp_path)


WORKER = """
import sys
from openclaw_jax.alignment import AlignmentEngine
engine = AlignmentEngine(sys.argv[1])
for _ in range(int(sys.argv[2])):
    decision = engine.on_task_start({})["decision_id"]
    engine.on_task_complete({}, {"decision_id": decision, "user_feedback": {"rating": 4}})
    print(decision, flush=True)
assert "jax" not in sys.modules
"""


def start(home, tasks):
    command = [sys.executable, "-c", WORKER, str(home), str(tasks)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def check_whole(home, acknowledged):
    """Every acknowledged task is in the log, and the model is the one that the log gives."""
    engine = AlignmentEngine(home)
    stored = {id_ for (id_,) in query(engine, "SELECT id FROM decisions WHERE open = 0")}
    assert stored >= set(acknowledged)
    assert engine.get_training_progress()["episodes"] == len(stored)
    assert engine.report() == engine.report(learner="bayesian")


@pytest.mark.slow
def test_eight_processes_lose_nothing(tmp_path):
    workers = [start(tmp_path, 15) for _ in range(8)]
    acknowledged = [line for worker in workers for line in worker.communicate()[0].split()]
    assert [worker.returncode for worker in workers] == [0] * 8
    assert len(acknowledged) == 120
    check_whole(tmp_path, acknowledged)


@pytest.mark.slow
def test_a_kill_loses_no_acknowledged_task(tmp_path):
    acknowledged = []
    for delay in (0, 0.003, 0.011, 0.029, 0.05):
        worker = start(tmp_path, 10**6)
        acknowledged.append(worker.stdout.readline().strip())
        time.sleep(delay)
        worker.send_signal(signal.SIGKILL)
        acknowledged += worker.communicate()[0].split()
        check_whole(tmp_path, acknowledged)


def edit(engine, statement):
    path = store(engine)
    engine.close()
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        assert connection.execute(statement).rowcount
    return lambda: AlignmentEngine(path.parent.parent, 0)


def test_a_model_that_fails_its_checksum_is_learned_anew(engine):
    do(engine, GOOD)
    before = model(engine)
    reopen = edit(engine, "UPDATE models SET arrays = zeroblob(9)")
    with pytest.warns(UserWarning, match="learned anew"):
        assert model(reopen()) == before


@pytest.mark.parametrize(
    ("table", "column", "key"),
    [
        ("notes", "value", "weights"),
        ("outcomes", "facts", "duration"),
        ("outcomes", "signals", "bug_count"),
        ("outcomes", "action", "agent"),
        ("decisions", "chances", "agent"),
    ],
)
def test_a_changed_key_in_the_store_gets_a_message(engine, table, column, key):
    do(engine, GOOD | {"duration": 60})
    reopen = edit(engine, f"UPDATE {table} SET {column} = replace({column}, '{key}', 'other')")
    with pytest.raises(InputError, match="not as it was written"):
        reopen().report() and reopen().get_training_progress()


def test_a_complaint_shifts_the_weights_only_once_its_task_is_completed(engine):
    def weight():
        return engine.get_training_progress()["weights"]["user_rating"]

    before, decision = weight(), engine.on_task_start()["decision_id"]
    engine.record_feedback(decision, rating=1)
    engine.forget(do(engine, GOOD)["decision_id"])
    assert weight() == before
    engine.on_task_complete(None, GOOD | {"decision_id": decision})
    # 0.225 of 1.18 at first; then times 1.3, while the sum grows by 0.0675 + 0.06 − 0.02.
    assert (before, weight()) == pytest.approx((0.225 / 1.18, 0.2925 / 1.2875))
