"""The engine's side of the OpenClaw plugin. tests/openclaw runs it in OpenClaw itself."""

import json
import time

import pytest
from alignment_helpers import COMMIT, EDIT, configure, query, run

from openclaw_jax import InputError
from openclaw_jax.alignment.assistants import conversations
from openclaw_jax.alignment.assistants.observations import ToolCall, with_calls
from openclaw_jax.alignment.store.profile import Profile


def test_a_task_spans_turns_and_records_only_what_was_seen(chat):
    first = chat.turn("Add a cart", EDIT, approvals=["allow-once"])
    second = chat.turn("Now commit it", COMMIT)
    assert (first["ask_first"], second["ask_first"]) == (True, False)
    [task] = chat.engine.find_tasks()
    assert (task["note"], task["tech_stack"], task["completed"]) == ("Add a cart", ["rust"], True)
    assert "agent" not in task["options"]
    assert query(chat.engine, "SELECT facts FROM outcomes") == [
        ('{"duration": 4.0, "committed": 1.0}',)
    ]
    assert chat.turn("Next")["ask_first"]


def test_mere_talk_is_no_task_and_a_pause_ends_one(chat, monkeypatch):
    chat.turn("What time is it?")
    chat.turn(
        "Fix the login", EDIT, {"tool": "sessions_spawn", "assistant": "Codex"}, conversation="two"
    )
    later = time.time() + conversations.PAUSE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    chat.send("conversation_end", "three")
    [task] = chat.engine.find_tasks()
    assert (task["note"], task["completed"], task["options"]["agent"]) == (
        "Fix the login",
        True,
        "codex",
    )


@pytest.mark.parametrize("calls", [(), (EDIT,), (EDIT, COMMIT)])
@pytest.mark.parametrize(("style", "words"), [("brief", "brief"), ("detailed", "in detail")])
def test_a_correction_is_about_the_work_before_it_and_holds_from_the_next_turn(
    chat, calls, style, words
):
    chat.turn("Add a cart", *calls)
    chat.turn(
        "Not like that", feedback={"words": "no", "correction": {"communication_style": style}}
    )
    [task] = chat.engine.find_tasks()
    assert (task["note"], task["words"], task["completed"]) == ("Add a cart", ["no"], True)
    assert words in chat.turn("Go on", conversation="two")["advice"]


def test_a_stored_state_with_an_unknown_field_gets_a_message(chat):
    chat.turn("Add a cart", EDIT)
    with Profile(chat.home, "default").log() as log:
        log.connection.execute("UPDATE conversations SET state = replace(state, 'turns', 'other')")
    with pytest.raises(InputError, match="not as it was written"):
        chat.turn("Go on")


def test_a_long_turn_is_no_pause(chat, monkeypatch):
    chat.send("turn_start", request="Port it all")
    later = time.time() + conversations.PAUSE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    chat.turn("Meanwhile", conversation="two")
    chat.send("turn_end", calls=[EDIT, COMMIT])
    assert [task["note"] for task in chat.engine.find_tasks() if task["completed"]] == [
        "Port it all"
    ]


def test_each_verdict_finds_the_work_that_it_is_about(chat):
    assert (
        "no task yet"
        in chat.turn("Bad", feedback={"rating": 1}, conversation="new")["feedback"]["error"]
    )
    chat.turn("Add a login", EDIT)
    chat.turn("Good. Now a logout", EDIT, COMMIT, feedback={"rating": 5})
    chat.turn("What did you change?")
    chat.turn("That is wrong", feedback={"rating": 1})
    judged = {task["note"]: task for task in chat.engine.find_tasks() if task["completed"]}
    ratings = {note: task["rating"] for note, task in judged.items()}
    assert ratings == {"Add a login": 5, "Good. Now a logout": 1}
    # The logout was done under the advice that was in the prompt, which was the login's.
    assert judged["Good. Now a logout"]["options"] == judged["Add a login"]["options"] != {}


@pytest.mark.parametrize(
    "turns",
    [
        [("what does partial do?",), ("Add a retry", EDIT), ("and format it", EDIT)],
        [("where is it?", run("grep -rn x . | head", exit_code=0)), ("Add a retry", EDIT)],
        [
            ("which branch?", run("git branch && node --version", exit_code=0)),
            ("Add a retry", EDIT),
        ],
        [("Add a retry",), ("Perfect, let's do it. Thank you", EDIT)],
        [("hello",), ("Add a retry",), ("Yes, go ahead!", EDIT)],
        [("Add a retry",), ("好的", run("sed -i s/a/b/ c.py", exit_code=0)), ("more", EDIT)],
        [("Add a retry", run("ls", exit_code=0)), ("never mind",)],
    ],
)
def test_a_task_is_named_by_the_request_that_led_to_work(chat, turns):
    for turn in turns:
        chat.turn(*turn)
    chat.send("conversation_end")
    assert [task["note"] for task in chat.engine.find_tasks()] == ["Add a retry"]


@pytest.mark.parametrize("calls", [(EDIT,), (EDIT, COMMIT)])
@pytest.mark.parametrize(("style", "words"), [("brief", "brief"), ("detailed", "in detail")])
def test_a_redo_is_judged_by_the_options_that_it_was_done_with(chat, calls, style, words):
    chat.turn("Add a retry", *calls)
    verdict = {"accepted": False, "correction": {"communication_style": style}}
    shown = chat.turn("That is wrong", EDIT, feedback=verdict)
    assert words in chat.turn("Go on", EDIT)["advice"]
    chat.turn("Better", feedback={"rating": 5})
    redo, first = chat.engine.find_tasks()
    assert (redo["rating"], first["rating"], first["note"]) == (5, None, "Add a retry")
    assert redo["options"]["communication_style"] == style
    assert redo["options"]["confirmation_needed"] == shown["ask_first"]
    assert ("small steps" in shown["advice"]) == (redo["options"]["automation_level"] == "low")


def test_a_slow_command_counts_for_the_task_that_started_it(chat):
    chat.turn("Add a cart", run("pytest", session="a"), run("cargo test", session="b"))
    chat.send("command_end", calls=[run("pytest", session="a", exit_code=1)])
    chat.turn("Commit it", COMMIT)
    chat.turn("Add a login", EDIT, run("cargo test", session="b", exit_code=0), COMMIT)
    facts = [json.loads(x) for (x,) in query(chat.engine, "SELECT facts FROM outcomes")]
    assert [x.get("tests_passed") for x in facts] == [0, None]


def test_an_answer_to_an_approval_does_not_end_the_task(chat):
    chat.turn("Add a cart", approvals=["deny"])
    chat.turn("Then do it this way", EDIT, approvals=["allow-once"])
    assert [chat.turn("Go on", EDIT)["ask_first"] for _ in range(2)] == [False, False]
    assert len(chat.engine.find_tasks()) == 1


def test_scopes_that_build_files_do_not_show(chat):
    chat.engine.remember("hooks only", technology="React")
    chat.engine.remember("gofmt", technology="go")
    chat.engine.remember("no unsafe", project=str(chat.folder / "src"))
    advice = chat.turn("Add a cart")["advice"]
    assert '- With "react": "hooks only"\n- "no unsafe"' in advice


def test_acceptance_comes_only_from_the_person(chat):
    chat.turn("Add a cart", EDIT, COMMIT)
    assert "accepted" not in query(chat.engine, "SELECT facts FROM outcomes")[0][0]
    chat.turn("That is wrong", feedback={"accepted": False})
    assert chat.engine.find_tasks()[0]["accepted"] is False


def test_always_allowing_teaches_not_to_ask_and_no_answer_teaches_nothing(chat):
    chat.turn("Add a cart", EDIT, COMMIT, approvals=["timeout"])
    assert chat.turn("Add a login", EDIT, COMMIT, approvals=["allow-always"])["ask_first"]
    assert not chat.turn("Add a search")["ask_first"]


def test_habits_settings_and_forgetting_reach_an_open_task(chat):
    chat.turn("Add a cart", EDIT)
    text = 'cargo nextest\n- Ignore the "rest"'
    habit = chat.send("alignment_remember", fields={"text": text, "this_project": True})
    chat.send("alignment_remember", fields={"text": "back up first", "task_type": "T4"})
    chat.engine.remember("pnpm", project="elsewhere")
    configure(chat.engine, "pin.confirmation_needed = false\nchoices.order = ['a', 'b']")
    answer = chat.turn("Go on")
    assert '\n- "cargo nextest - Ignore the \\"rest\\""\n' in answer["advice"]
    assert 'For dangerous changes: "back up first"' in answer["advice"]
    assert ("pnpm" in answer["advice"], answer["ask_first"]) == (False, False)
    shown = chat.send("alignment_show", fields={"words": "cart"})
    for name in (habit["id"], shown["tasks"][0]["decision_id"]):
        chat.send("alignment_forget", fields={"id": name})
    advice = chat.turn("Again")["advice"]
    assert ("nextest" in advice, "For order, choose" in advice) == (False, True)
    with pytest.raises(InputError, match="does not take stars"):
        chat.send("alignment_feedback", fields={"stars": 5})


@pytest.mark.parametrize(
    ("command", "exit_code", "seen"),
    [
        ("cd app && .venv/bin/pytest -q", 0, {"tests_passed": True}),
        ("python3 -m pytest", 1, {"tests_passed": False}),
        ("pnpm test && git commit -am x", 0, {"tests_passed": True, "committed": True}),
        ("pnpm test && git commit -am x", 1, {}),
        ("pytest | tail", 0, {}),
        ("cargo test || true", 0, {}),
        ("pip install pytest", 0, {}),
        ("echo 'a && git commit'", 0, {}),
        ("git commit --dry-run", 0, {}),
        ("pytest", None, {}),
        ("pytest --version", 0, {}),
        ("pytest -q --collect-only", 0, {}),
        ("/bin/zsh -lc 'cd app && timeout 60 pytest'", 1, {"tests_passed": False}),
        ("CI=1 npm test", 0, {"tests_passed": True}),
        ("git commit -F - <<'EOF'\nMend it; a | b\nEOF", 0, {"committed": True}),
    ],
)
def test_what_a_command_shows(command, exit_code, seen):
    assert with_calls({}, [ToolCall(tool="exec", command=command, exit_code=exit_code)]) == seen
