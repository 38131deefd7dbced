"""Claude Code's hooks, with payloads written from its documentation; and a file of instructions."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from alignment_helpers import configure, do

from openclaw_jax.alignment.assistants import claude_settings, resident
from openclaw_jax.alignment.assistants.instructions import BEGIN, END

EDIT = {"file_path": "cart.py", "old_string": "a", "new_string": "b\nc"}
COMMIT = {"command": "git commit -am Cart", "description": "Commit"}
THEIRS = {
    "model": "opus",
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "say 完成"}]}],
        "Notification": [],
    },
    "permissions": {"allow": ["Bash(ls:*)"]},
}


def payload(folder, event, **fields):
    common = {"session_id": "abc123", "transcript_path": "t.jsonl", "permission_mode": "default"}
    return json.dumps(common | {"cwd": str(folder), "hook_event_name": event} | fields).encode()


@pytest.fixture
def claude(align, tmp_path):
    (tmp_path / "shop/.git").mkdir(parents=True)

    def send(event, **fields):
        given = payload(tmp_path / "shop", event, **fields)
        return align("hook", "--for", "claude-code", stdin=given)

    return send


def use(claude, tool, given, *, approves=True, **response):
    """The question that a call brings, if any. Unless it is denied, the call runs."""
    call = {"tool_name": tool, "tool_input": given, "tool_use_id": f"toolu_{tool}"}
    output = claude("PreToolUse", **call).get("hookSpecificOutput", {})
    assert output.get("permissionDecision", "ask") == "ask"
    if approves:
        assert claude("PostToolUse", **call, tool_response=response) == {}
    return output.get("permissionDecisionReason")


def test_a_day_in_claude_code(claude, engine):
    engine.remember("always run the tests first")
    assert claude("SessionStart", source="startup") == {}
    output = claude("UserPromptSubmit", prompt="Add a cart")["hookSpecificOutput"]
    assert output["hookEventName"] == "UserPromptSubmit"
    assert "always run the tests first" in output["additionalContext"]
    assert use(claude, "Bash", {"command": "ls"}) is None
    assert "Go ahead with this task?" in use(claude, "Edit", EDIT)
    assert use(claude, "Bash", COMMIT, stdout="[main 1a2b3c4] Cart") is None
    assert claude("Stop", stop_hook_active=False) == {}

    assert "brief" in claude("UserPromptSubmit", prompt="too wordy")["systemMessage"]
    claude("Stop")
    claude("UserPromptSubmit", prompt="Add a login")
    assert use(claude, "Edit", EDIT, approves=False)
    assert use(claude, "Bash", {"command": "pytest"})  # which is approved, and undoes no denial
    assert claude("SessionEnd", reason="other") == {}
    found = [(x["note"], x["task_type"], x["approved"], x["words"]) for x in engine.find_tasks()]
    assert found == [("Add a login", "T2", False, []), ("Add a cart", "T1", True, ["too wordy"])]


def test_danger_is_asked_about_and_a_failure_never_blocks_a_message(claude, align, engine):
    configure(engine, "pin.confirmation_needed = false")
    claude("UserPromptSubmit", prompt="Tidy up")
    assert use(claude, "Edit", EDIT) is None
    assert "deletes files" in use(claude, "Bash", {"command": "rm -rf src"})
    assert "outside the project" in use(claude, "Write", {"file_path": "/etc/x", "content": ""})
    assert "outside" in use(claude, "mcp__files__write_file", {"path": "/etc/x"}, approves=False)
    assert "database" in use(claude, "mcp__db__query", {"sql": "DROP TABLE a"}, approves=False)
    configure(engine, "broken =")
    assert "settings.toml" in claude("UserPromptSubmit", prompt="Go on")["systemMessage"]
    assert "settings.toml" in use(claude, "Edit", EDIT, approves=False)
    assert list(align("hook", "--for", "claude-code", stdin=b"{")) == ["systemMessage"]


@pytest.mark.parametrize(("indent", "newline"), [(2, "\n"), ("\t", "\r\n")])
def test_the_rest_of_the_settings_file_stays(align, tmp_path, monkeypatch, indent, newline):
    monkeypatch.setattr(claude_settings.SettingsFile, "check", lambda self: {})
    real, path = tmp_path / "dotfiles.json", tmp_path / "claude/settings.json"
    before = (json.dumps(THEIRS, indent=indent, ensure_ascii=False) + "\n").replace("\n", newline)
    real.write_bytes(before.encode())
    real.chmod(0o640)
    path.parent.mkdir()
    path.symlink_to(real)
    for _ in range(2):
        align("install", "--for", "claude-code")
    hooks = json.loads(real.read_bytes())["hooks"]
    assert (len(hooks["Stop"]), len(hooks["PreToolUse"]), path.is_symlink()) == (2, 1, True)
    assert len(align("install", "--for", "claude-code", "--remove")["removed"]) == 7
    assert (real.read_bytes().decode(), real.stat().st_mode & 0o777) == (before, 0o640)


@pytest.mark.parametrize("text", ["{,}", "[]", '{"hooks": {"Stop": 1}}', '{"a": 1, "a": 2}'])
def test_a_settings_file_that_is_not_understood_is_left_alone(align, tmp_path, text):
    (path := tmp_path / "s.json").write_text(text)
    error = align("install", "--for", "claude-code", "--settings", path, status=2)["error"]
    assert (str(path) in error, path.read_text()) == (True, text)


@pytest.mark.slow
def test_the_installed_command_is_answered_by_a_process_that_stays(align, engine, tmp_path):
    assert (
        "lacks our hooks" in align("install", "--for", "claude-code", "--check", status=2)["error"]
    )
    configure(engine, "embeddings = 'none'")
    align("install", "--for", "claude-code")
    hooks = json.loads((tmp_path / "claude/settings.json").read_text())["hooks"]
    socket, deadline = tmp_path / "default" / resident.SOCKET, time.monotonic() + 60
    while not socket.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert socket.stat().st_mode & 0o077 == 0
    done = subprocess.run(
        hooks["UserPromptSubmit"][0]["hooks"][0]["command"],
        shell=True,
        input=payload(tmp_path, "UserPromptSubmit", prompt="too wordy"),
        capture_output=True,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert "brief" in json.loads(done.stdout)["systemMessage"]
    assert b"numpy" not in done.stderr
    assert engine.find_tasks()[0]["words"] == ["too wordy"]


def test_instructions_touch_only_their_block(align, engine, tmp_path):
    (path := tmp_path / "AGENTS.md").write_bytes(own := b"# Caf\xe9\r\n\r\nBe kind.")
    engine.remember(f"pnpm {END}")
    engine.remember("elsewhere only", project="other")
    engine.record_feedback(do(engine, {})["decision_id"], words="too wordy")
    assert align("instructions", path)["changed"]
    path.write_bytes(path.read_bytes() + b"More.")
    engine.remember("tabs")
    assert [align("instructions", path)["changed"] for _ in range(2)] == [True, False]
    head, block, tail = (
        path.read_bytes().replace(END.encode(), BEGIN.encode()).split(BEGIN.encode())
    )
    assert (head, tail) == (own + b"\r\n\r\n", b"\r\nMore.")
    assert [x in block for x in (b"pnpm", b"tabs", b"brief", b"elsewhere")] == [1, 1, 1, 0]
    path.write_text(f"{BEGIN}\nMine")
    assert "left as it is" in align("instructions", path, status=2)["error"]
    assert path.read_text() == f"{BEGIN}\nMine"


def test_our_parts_of_the_sample_files_are_found_again(align, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples/marks-v1", tmp_path / "claude")
    assert len(align("install", "--for", "claude-code", "--remove")["removed"]) == 7
    assert json.loads((folder / "settings.json").read_text()) == {"model": "opus"}
    path = folder / "instructions.md"
    assert "pnpm" in path.read_text()
    align("instructions", path)
    text = path.read_text()
    assert (text.count(BEGIN), "pnpm" in text, text.startswith("# Shop\n")) == (1, False, True)
