"""What a turn's tool calls show about a task. Whatever they do not show stays unreported."""

import re
from collections.abc import Iterable
from typing import Any

from openclaw_jax.alignment.records import Input
from openclaw_jax.alignment.technologies import is_test

_EDITING_TOOLS = ("write", "edit", "apply_patch")
_COMMIT = re.compile(r"git(?: -[Cc] \S+)* commit\b(?!.*--dry-run)")
_TESTS = re.compile(
    r"(?:(?:uv|poetry) run |npx |bundle exec )?(?:\S*/)?"
    r"(?:(?:python[\d.]* -m )?(?:pytest|unittest)|tox|jest|vitest|rspec|phpunit|ctest"
    r"|(?:npm|pnpm|yarn|bun)(?: run)? test|(?:cargo|go|make|mvn|gradlew?|dotnet|mix|swift) test)\b"
    r"(?!.* --?(?:version|help|h|collect-only|co|no-run|list)\b)"
)
_VARIABLES = re.compile(r"^(?:\w+=\S* )+")
_HERE_DOCUMENT = re.compile(r"""<<-? *(["']?)(\w+)\1(.*)\n(?:.*\n)*?\s*\2$""", re.MULTILINE)
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*\"""")


class ToolCall(Input):
    """One call, as the plugin reports it."""

    tool: str
    command: str = ""
    path: str = ""
    assistant: str | None = None  # to which the task was handed
    exit_code: int | None = None
    failed: bool = False


def is_work(call: ToolCall) -> bool:
    """Whether a call did something, so that the conversation is a task and not only talk."""
    ran = call.exit_code is not None
    return ran or (not call.failed and (call.tool in _EDITING_TOOLS or call.assistant is not None))


def with_calls(result: dict[str, Any], calls: Iterable[ToolCall]) -> dict[str, Any]:
    """A task's result so far, updated with what these calls show."""
    result = dict(result)
    for call in calls:
        steps = _steps(call.command)
        if call.exit_code == 0 and any(map(_COMMIT.match, steps)):
            result["committed"] = True
        if call.exit_code == 0 and any(map(_TESTS.match, steps)):
            result["tests_passed"] = True
        elif call.exit_code and steps and _TESTS.match(steps[-1]):
            result["tests_passed"] = False
        if (
            call.tool == "write"
            and not call.failed
            and is_test("/".join(call.path.split("/")[-2:]))
        ):
            result["test_files_created"] = True
        if call.assistant is not None and not call.failed:
            result["agent"] = call.assistant.lower()
    return result


def _steps(command: str) -> list[str]:
    """The commands that must all have succeeded if the exit code is 0.

    A pipe, a `;` or an `||` can hide a failure, so only what follows the last of them counts.
    """
    plain = _QUOTED.sub("TEXT", _HERE_DOCUMENT.sub(r"\3", command.strip()))
    if "||" in plain:
        return []
    last = re.split(r"[;|\n]", plain)[-1]
    return [_VARIABLES.sub("", " ".join(step.split())) for step in last.split("&&")]
