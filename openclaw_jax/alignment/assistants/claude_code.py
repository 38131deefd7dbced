"""Claude Code's hook events as the messages of the OpenClaw plugin, and the answers back."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openclaw_jax.core.errors import InputError

# Each event, and the tools that it is wanted for.
_CHANGING = "Bash|PowerShell|Edit|MultiEdit|Write|NotebookEdit"
EVENTS = {
    "SessionStart": None,
    "UserPromptSubmit": None,
    "PreToolUse": f"{_CHANGING}|mcp__.*",
    "PostToolUse": _CHANGING,
    "PostToolUseFailure": _CHANGING,
    "Stop": None,
    "SessionEnd": None,
}
_TOOLS = {"Bash": "exec", "PowerShell": "exec", "Write": "write"}
_TOOLS |= dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit"), "edit")
_WRITING = re.compile(r"(?:write|edit|create|move)_(?:file|directory)")  # as MCP tools are named
_PATH_KEYS = "path", "file_path", "source", "destination"
_UNASKED_MODES = "bypassPermissions", "dontAsk"  # in which the person wants no ordinary questions
_MOST_CHARACTERS = 20_001  # one more than the engine judges
_NEW_COMMIT = re.compile(r"^\[[^\]\n]+ [0-9a-f]{7,40}\] ", re.MULTILINE)
_EXIT_CODE = re.compile(r"(?i)(?:exit|status) code (\d+)")
Fields = dict[str, Any]


def configuration_folder() -> Path:
    """Where Claude Code keeps the user's settings."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()


def answer(payload: Fields, ask: Callable[[Fields], Fields], remember: str) -> Fields:
    """What a hook prints.

    Args:
        payload: What Claude Code has sent.
        ask: Gives the engine's answer to a message.
        remember: The command by which the assistant keeps a standing preference.
    """
    event, session = payload.get("hook_event_name"), payload.get("session_id")
    if event not in EVENTS or not isinstance(session, str):
        raise InputError(f"This needs a session_id, and a hook_event_name of {', '.join(EVENTS)}.")
    here = os.path.abspath(str(payload.get("cwd") or "."))
    message: Fields = {
        "conversation": f"claude-code:{session}",
        "folder": os.environ.get("CLAUDE_PROJECT_DIR") or here,
        "own_folders": [str(configuration_folder() / name) for name in ("plans", "projects")],
    }
    if event == "UserPromptSubmit":
        message |= {"request": str(payload.get("prompt") or "")[:1000], "shows_notices": True}
        message["approvals"] = payload.get("permission_mode") not in _UNASKED_MODES
        found = ask(message | {"event": "turn_start"})
        advice = f"{found['advice']}\nIf they state a lasting habit, run: {remember}"
        advice += "\nAdd `--project .` if it is for this project only."
        notice = {"systemMessage": found["notice"]} if "notice" in found else {}
        return notice | _output(event, additionalContext=advice)
    if event == "PreToolUse":
        found = ask(message | {"event": "before_call", "calls": [_call(payload, here)]})
        if danger := found.get("danger"):
            return _asking(f"This {danger}.")
        return _asking("Go ahead with this task?") if found.get("ask_first") else {}
    if event.startswith("PostToolUse"):
        ask(message | {"event": "after_call", "calls": [_call(payload, here) | _outcome(payload)]})
    else:
        names = {"SessionStart": "wake", "Stop": "turn_end", "SessionEnd": "conversation_end"}
        ask(message | {"event": names[event]})
    return {}


def failure(payload: Fields, problem: str) -> Fields:
    """What a hook prints if the engine cannot answer. A call is then asked about."""
    if payload.get("hook_event_name") == "PreToolUse":
        return _asking(problem)
    return {"systemMessage": f"Workflow alignment: {problem}"}


def _asking(reason: str) -> Fields:
    """Have Claude Code ask the person. We never allow anything, so its own rules still hold."""
    reason = f"Workflow alignment: {reason}"
    return _output("PreToolUse", permissionDecision="ask", permissionDecisionReason=reason)


def _output(event: str, **fields: str) -> Fields:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def _call(payload: Fields, here: str) -> Fields:
    name, given = str(payload.get("tool_name")), _fields(payload.get("tool_input"))
    call: Fields = {
        "tool": _TOOLS.get(name, name),
        "id": payload.get("tool_use_id") or "",
        "folder": here,
    }
    if call["tool"] == "exec":
        return call | {"command": str(given.get("command", ""))[:_MOST_CHARACTERS]}
    if name not in _TOOLS:
        if _WRITING.search(name.rpartition("__")[2]):
            call["paths"] = [x for key in _PATH_KEYS if isinstance(x := given.get(key), str)]
        return call | {"command": json.dumps(given).replace("\\n", " ")[: _MOST_CHARACTERS - 1]}
    lines = sum(
        max(
            str(edit.get(key) or "").count("\n") + 1
            for key in ("content", "old_string", "new_string", "new_source")
        )
        for edit in map(_fields, given.get("edits") or [given])
    )
    return call | {"path": given.get("file_path") or given.get("notebook_path"), "lines": lines}


def _outcome(payload: Fields) -> Fields:
    """A command that fails has an event of its own, whose error names the exit code."""
    given, response = _fields(payload.get("tool_input")), _fields(payload.get("tool_response"))
    failed = payload["hook_event_name"] == "PostToolUseFailure"
    if "command" not in given:
        return {"failed": failed}
    if failed:
        code = _EXIT_CODE.search(str(payload.get("error"))[:300])
        return {"failed": True, "exit_code": code and int(code[1])}
    goes_on = given.get("run_in_background") or response.get("backgroundTaskId")
    committed = "commit" in str(given["command"]) and _NEW_COMMIT.search(
        str(response.get("stdout"))
    )
    exit_code = None if goes_on or response.get("interrupted") else 0
    return {"ran": True, "exit_code": exit_code, "committed": bool(committed)}


def _fields(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}
