"""Mistakes of callers, which must not change what is credited or lose a confirmation."""

import json

import pytest

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine
from openclaw_jax.alignment.records import Result
from openclaw_jax.cli.main import main


def rated(rating):
    return {"user_feedback": {"rating": rating}}


@pytest.mark.parametrize(
    "given", [{"Context": {"task_type": "T4"}}, {"context": {"task_type": "T4"}, "mine": 1}]
)
def test_a_wrapped_t4_is_a_t4(given, tmp_path, capsys):
    assert main(["align", "recommend", json.dumps(given), "--home", str(tmp_path)]) == 0
    assert "a T4 task is dangerous" in capsys.readouterr().out


def test_a_repeat_does_not_take_a_similar_tasks_decision(engine):
    ids = [engine.on_task_start({"task_id": n})["decision_id"] for n in (1, 2)]
    engine.on_task_complete({"task_id": 1}, rated(5))
    with pytest.warns(UserWarning, match="count once"):
        assert engine.on_task_complete({"task_id": 1}, rated(5))["decision_id"] == ids[0]
    assert (
        engine.on_task_complete({}, {"decision_id": ids[1], **rated(1)})["signals"]["user_rating"]
        == 0
    )


def test_a_field_that_is_given_twice_is_refused(tmp_path, capsys):
    given = json.dumps({"task_type": "T4", "context": {"task_type": "T1"}})
    assert main(["align", "recommend", given, "--home", str(tmp_path)]) == 2
    assert "given twice" in capsys.readouterr().out


def test_a_plain_slip_takes_effect_and_a_mere_likeness_does_not(engine):
    with pytest.warns(UserWarning, match="read as the nearest"):
        advice = engine.on_task_start({"taskType": "T4"})
    assert ("dangerous" in advice["reasons"][-1], "ignored" in advice) == (True, False)
    given = {"rating": 1, "commited": True, "tests_failed": 3, "duration_ms": 9, "coverage": "all"}
    with pytest.warns(UserWarning, match="Did you mean"):
        assert Result.parse(given, "result").facts() == {"rating": 1, "committed": 1}


def test_a_second_result_adds_the_facts_that_the_first_lacked(engine):
    decision = {"decision_id": engine.on_task_start()["decision_id"]}
    engine.on_task_complete({}, decision | {"duration": 1800})
    with pytest.warns(UserWarning, match="completed before"):
        signals = engine.on_task_complete({}, decision | rated(1) | {"duration": 0})["signals"]
    assert (signals["user_rating"], signals["task_time"]) == (0, 0.5)


def test_counts_as_text():
    given = {"errors": "it broke", "tests_passed": "false", "user_feedback": {"revisions": "3"}}
    assert Result.parse(given, "result").facts() == {"errors": 1, "tests_passed": 0, "revisions": 3}
    with pytest.raises(InputError, match="errors should be"):
        Result.parse({"errors": "NaN"}, "result")


def test_a_complaint_can_be_withdrawn_and_an_empty_correction_is_none(engine):
    decision = engine.on_task_start()["decision_id"]
    reward = engine.on_task_complete({}, rated(5))["reward"]
    weights = engine.get_training_progress()["weights"]
    engine.record_feedback(decision, rating=1)
    assert engine.get_training_progress()["weights"] != pytest.approx(weights)
    again = engine.record_feedback(decision, rating=5, correction={"agent": None})
    assert again["reward"] == pytest.approx(reward, abs=0.02)
    assert engine.get_training_progress()["weights"] == pytest.approx(weights)


def test_a_person_who_likes_everything_has_no_preference(engine):
    for _ in range(20):
        engine.on_task_complete(
            {}, {"decision_id": engine.on_task_start()["decision_id"], **rated(5)}
        )
    assert not [finding for finding in engine.report()["findings"] if "prefer " in finding]


def test_a_store_cut_to_nothing_is_not_replaced(tmp_path):
    with AlignmentEngine(tmp_path):
        pass
    (tmp_path / "default/alignment.sqlite3").write_bytes(b"")
    with pytest.raises(InputError, match="it is empty"):
        AlignmentEngine(tmp_path)
