"""What a turn's tool calls show about a task. Whatever they do not show stays unreported."""

import contextlib
import re
import shlex
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from openclaw_jax.alignment.records import Input
from openclaw_jax.alignment.technologies import is_test

_EDITING_TOOLS = ("write", "edit", "apply_patch")
_COMMIT = re.compile(r"git(?: -[Cc] \S+)* commit\b(?!.*--dry-run)")
_REVERT = re.compile(
    r"git (?:revert (?!.*--(?:abort|continue|quit)).+|reset --hard(?: HEAD(?:\^|~\d?)?)?"
    r"|checkout (?:HEAD )?(?:-- .+|\.|\S+\.[A-Za-z]+)|restore (?!--staged|--source).+)"
)
_TESTS = re.compile(
    r"(?:(?:uv|poetry) run |npx |bundle exec )?(?:\S*/)?"
    r"(?:(?:python[\d.]* -m )?(?:pytest|unittest)|tox|jest|vitest|rspec|phpunit|ctest"
    r"|(?:npm|pnpm|yarn|bun)(?: run)? test|(?:cargo|go|make|mvn|gradlew?|dotnet|mix|swift) test)\b"
    r"(?!.* --?(?:version|help|h|collect-only|co|no-run|list)\b)"
)
_LOOKING = re.compile(
    r"(?:cd|ls|cat|head|tail|grep|rg|wc|pwd|tree|which|sort|nl|sed -n|find(?!.* -(?:delete|exec))"
    r"|echo|jq|stat|du|df|file|diff|cut|uniq|fd|dir|type|date|whoami|\S+ --(?:version|help)"
    r"|Get-\w+|Select-String|gh (?:pr|issue|run) (?:view|list|diff|checks)"
    r"|git(?: -C \S+| --no-pager)* (?:status|log|diff|show|blame|grep|ls-files|rev-parse|remote -v"
    r"|branch(?: -[arv]+| --show-current| --list)*$))(?: (?:[^>]|>(?=/dev/null|&))*)?"
)
_IN_A_SHELL = re.compile(r"\S*\b(?:ba|z|da)?sh -l?c ")
_WRAPPERS = re.compile(r"^(?:time |env |timeout \S+ |\w+=\S* )+")
HERE_DOCUMENT = re.compile(r"""<<-? *(["']?)(\w+)\1(.*)\n(?:.*\n)*?\s*\2$""", re.MULTILINE)
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*\"""")


class ToolCall(Input):
    """One call, as the plugin reports it."""

    tool: str
    command: str = ""
    path: str = ""
    paths: list[str] = Field(default_factory=list)  # further files that it changes
    folder: str = ""  # in which it runs, if that is not the conversation's
    lines: int = Field(default=0, ge=0, le=10**9)  # that it writes or replaces
    deleted: bool = False  # it is a patch that deletes a file
    id: str | None = None  # from an assistant that leaves it to the engine to notice approvals
    assistant: str | None = None  # to which the task was handed
    exit_code: int | None = None
    failed: bool = False
    created: list[str] = Field(default_factory=list)  # the files that a patch adds
    ran: bool = False  # a command did run, though its exit code may be unknown
    committed: bool = False  # its output holds git's line about a new commit
    # A slow command is reported when it starts and when it ends, both times with this id.
    session: str | None = None


def is_work(call: ToolCall) -> bool:
    """Whether a call did something, so that the conversation is a task and not only talk."""
    ran = call.ran or call.exit_code is not None
    return ran or (not call.failed and (call.tool in _EDITING_TOOLS or call.assistant is not None))


def only_looks(call: ToolCall) -> bool:
    """Whether a call is a command that only reads, as one does to answer a question."""
    steps = re.split(r"&&|[;|\n]+", _plain(call.command))
    return all(is_looking(step.strip()) for step in steps)


def is_looking(step: str) -> bool:
    """Whether one program, with its arguments, only reads."""
    return bool(_LOOKING.fullmatch(step))


def is_change(call: ToolCall) -> bool:
    """Whether a call edits a file, or is a command that does more than read."""
    return call.tool in _EDITING_TOOLS or (call.tool == "exec" and not only_looks(call))


def reverts(call: ToolCall) -> bool:
    """Whether a command has thrown the latest work away."""
    steps = re.split(r"&&|[;\n]", _plain(call.command))
    return call.exit_code == 0 and any(_REVERT.fullmatch(step.strip()) for step in steps)


def task_type(lines: int, dangerous: bool) -> str | None:
    """The type of a task that has changed this many lines; None if nothing shows its type."""
    if dangerous or not lines:
        return "T4" if dangerous else None
    return "T1" if lines < 20 else "T2" if lines <= 200 else "T3"


def joined(running: list[str], calls: Iterable[ToolCall]) -> tuple[list[str], list[ToolCall]]:
    """Match the ends of slow commands with their starts.

    Returns:
        The ids of the task's commands that still run, and the calls that belong to this task.
    """
    running, own = list(running), []
    for call in calls:
        if call.session is not None and call.exit_code is None:
            running.append(call.session)
        elif call.session in running:
            running.remove(call.session)
        elif call.session is not None:
            continue
        own.append(call)
    return running, own


def with_calls(result: dict[str, Any], calls: Iterable[ToolCall]) -> dict[str, Any]:
    """A task's result so far, updated with what these calls show."""
    result = dict(result)
    for call in calls:
        steps = _steps(call.command)
        if call.committed or (call.exit_code == 0 and any(map(_COMMIT.match, steps))):
            result["committed"] = True
        if call.exit_code == 0 and any(map(_TESTS.match, steps)):
            result["tests_passed"] = True
        elif call.exit_code and steps and _TESTS.match(steps[-1]):
            result["tests_passed"] = False
        written = [call.path] if call.tool == "write" else call.created
        if not call.failed and any(is_test("/".join(re.split(r"[/\\]", x)[-2:])) for x in written):
            result["test_files_created"] = True
        if call.assistant is not None and not call.failed:
            result["agent"] = call.assistant.lower()
    return result


def _plain(command: str) -> str:
    """A command without its quoted text, or the `bash -lc` that Codex puts around it."""
    if _IN_A_SHELL.match(command):
        with contextlib.suppress(ValueError):
            _, _, command = shlex.split(command)
    return _QUOTED.sub("TEXT", HERE_DOCUMENT.sub(r"\3", command.strip()))


def _steps(command: str) -> list[str]:
    """The commands that must all have succeeded if the exit code is 0.

    A pipe, a `;` or an `||` can hide a failure, so only what follows the last of them counts.
    """
    plain = _plain(command)
    if "||" in plain:
        return []
    last = re.split(r"[;|\n]", plain)[-1]
    return [_WRAPPERS.sub("", " ".join(step.split())) for step in last.split("&&")]
