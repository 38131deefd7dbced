"""Plain corrections, which hold for good or for one task, and can be undone."""

import shutil
from pathlib import Path

import pytest
from alignment_helpers import ACTION, COMMIT, EDIT, GOOD, PINNED, SAMPLE, configure, do, model

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine
from openclaw_jax.alignment.store import profile
from openclaw_jax.alignment.words.understanding import Listener

BRIEF, DETAILED = ({"communication_style": x} for x in ("brief", "detailed"))


@pytest.mark.parametrize(
    ("words", "label", "once"),
    [
        ("Too wordy!", "brief", False),
        ("太啰嗦了", "brief", False),
        ("just do it", "go_ahead", False),
        ("just do it this time", "go_ahead", True),
        ("Too wordy. Now add a logout button to the page", "brief", False),
        ("the error message is too wordy", None, None),
        ("yes, go ahead", None, None),
        ("yes, just do it", "go_ahead", True),
        ("this time don't ask me again", "go_ahead", True),
        ("Set the label to: don't ask me again", None, None),
        ("Write the release notes, keep it short", "brief", True),
        ("Fix the header. And don't ask me again", "go_ahead", False),
        ("Login fails on Safari. That's wrong", None, None),
        ("too wordy, and don't ask me again", "brief go_ahead", False),
        ("perfect, but too wordy", "praised brief", False),
    ],
)
def test_set_phrases_need_no_model(words, label, once):
    meaning = Listener("none").meaning(words)
    assert (meaning and " ".join(meaning.labels), meaning and meaning.once) == (label, once)


@pytest.mark.slow  # it downloads the model
def test_messages_that_were_kept_out_of_tuning_are_understood():
    path = Path(__file__).parents[2] / "bench/messages/held_out.tsv"
    listener, understood, moved = Listener(None, download=True), [], []
    for labels, text in (line.split("\t") for line in path.read_text("utf-8").splitlines()):
        label = getattr(listener.meaning(text), "labels", ["none"])[0]
        if labels == "none":
            moved.append(label != "none")
        else:
            understood.append(label in labels.split("|"))
    assert sum(understood) >= 0.9 * len(understood)
    assert sum(moved) <= 0.02 * len(moved)


def test_a_message_is_understood_shown_and_undone(chat):
    chat.turn("Add a cart", EDIT, COMMIT)
    before = model(chat.engine)
    answer = chat.turn("太啰嗦了")
    assert "the wish for brief communication" in answer["notice"]
    assert "Keep your answers brief" in answer["advice"]
    assert chat.engine.find_tasks("cart")[0]["correction"] == BRIEF
    undone = chat.send("alignment_feedback", fields={"undo": True})
    assert undone["message"] == "Took back the wish for brief communication."
    assert (model(chat.engine), chat.engine.find_tasks("cart")[0]["words"]) == (before, [])
    with pytest.raises(InputError, match="no feedback to undo"):
        chat.engine.undo_feedback()


def test_a_correction_for_one_task_teaches_nothing(chat):
    assert not chat.turn("just do it this time", EDIT, COMMIT)["ask_first"]
    assert chat.turn("Add a login")["ask_first"]
    assert [x["correction"] for x in chat.engine.find_tasks()] == [{}, {}]


def test_a_later_correction_overrules_an_earlier_one(engine):
    for wish in (BRIEF, DETAILED, BRIEF, BRIEF, DETAILED):
        engine.record_feedback(do(engine, {})["decision_id"], correction=wish)
        assert all(wish.items() <= engine.on_task_start().items() for _ in range(8))


def test_words_can_bring_the_question_back_or_undo_a_notice(chat):
    chat.turn("Add a cart", EDIT, approvals=["allow-once"])
    assert chat.turn("ask me first this time")["ask_first"]
    chat.turn("too wordy")
    assert chat.turn("undo that")["notice"] == "Took back the wish for brief communication."


def test_undo_that_takes_back_only_the_feedback_of_its_notice(chat):
    chat.turn("Add a cart", EDIT, COMMIT)
    chat.engine.record_feedback(rating=5)
    chat.turn("Add a login", EDIT, COMMIT)
    chat.turn("too wordy")
    chat.engine.undo_feedback()
    assert chat.turn("undo that")["notice"] == "That feedback was already taken back."
    assert chat.engine.find_tasks("cart")[0]["rating"] == 5

    chat.turn("too wordy")
    chat.engine.record_feedback(chat.engine.find_tasks("cart")[0]["decision_id"], rating=4)
    assert chat.turn("undo that")["notice"] == "Took back the wish for brief communication."
    assert chat.engine.find_tasks("cart")[0]["rating"] == 4
    assert not any(task["correction"] for task in chat.engine.find_tasks())


@pytest.mark.parametrize("feedback", [None, {"correction": BRIEF}])
@pytest.mark.parametrize("earlier", [[], [("Add a cart", EDIT, COMMIT)]])
def test_undo_that_works_although_the_notices_turn_ended_a_task(chat, earlier, feedback):
    for turn in earlier:
        chat.turn(*turn)
    chat.turn("too wordy", feedback=feedback)
    assert chat.turn("undo that")["notice"] == "Took back the wish for brief communication."


def test_undo_that_after_a_change_rejects_the_change(chat):
    chat.turn("Add a cart", EDIT, COMMIT)
    chat.turn("too wordy", EDIT)
    assert "the work was not right" in chat.turn("undo that")["notice"]
    assert chat.engine.find_tasks("cart")[-1]["correction"] == BRIEF


def test_the_command_corrects_the_last_task(align, engine):
    names = [do(engine, GOOD | ACTION)["decision_id"] for _ in range(2)]
    before = model(engine)
    assert "this task only" in align("feedback", "too wordy", "--once")["message"]
    assert model(engine) == before
    answer = align("feedback", "too wordy")
    assert (answer["decision_id"], answer["understood"]) == (names[-1], BRIEF)
    assert model(engine) != before
    assert "brief" in align("undo")["message"]
    assert model(engine) == before


def test_the_report_gives_what_it_acts_on_and_has_no_doubt_of_a_correction(engine):
    for number in range(8):
        name = do(engine, {"duration": number})["decision_id"]
        if number in (2, 5):
            engine.record_feedback(name, correction=DETAILED)
    findings = engine.report()["findings"]
    assert "I advise detailed communication, since you asked for that twice." in findings
    assert not [x for x in findings if "communication" in x and "cannot tell" in x]
    assert [x for x in findings if "the assistant" in x and "cannot tell" in x]


def test_forgetting_in_a_long_log_catches_up_with_never_having_known(tmp_path, monkeypatch):
    for name, count in {"_STOPGAP_TASKS": 18, "_SLICE": 6}.items():
        monkeypatch.setattr(profile, name, count)
    with AlignmentEngine(tmp_path, 0) as engine:
        configure(engine, PINNED)
        names = [
            do(engine, {"user_feedback": {"rating": 1 + n % 5}})["decision_id"] for n in range(26)
        ]
        engine.forget(names[3])
        stopgap, own = model(engine), profile.Profile(tmp_path, "default")
        with own.log() as log:
            while own.catch_up(log):
                pass
        caught_up = model(engine)
        with own.log() as log:
            own.rebuild(log)
        own.database.close()
        assert stopgap != caught_up == model(engine)


def test_the_fourth_format_opens(tmp_path):
    shutil.copytree(SAMPLE.with_name("alignment-v4"), tmp_path, dirs_exist_ok=True)
    with AlignmentEngine(tmp_path) as engine:
        found = [(x["approved"], x["accepted"], x["correction"]) for x in engine.find_tasks()]
        assert found == [
            (True, None, BRIEF),
            (False, None, {"confirmation_needed": True}),
            (True, False, {}),
        ]
        assert engine.undo_feedback()["message"] == "Took back the wish for brief communication."
