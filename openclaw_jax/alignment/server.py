"""The engine as a Model Context Protocol server."""

import threading
import warnings
from collections.abc import Callable
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

import openclaw_jax
from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.records import unwrapped
from openclaw_jax.core.errors import InputError

_INSTRUCTIONS = (
    "Call recommend before each coding task and follow its advice. Afterwards call complete with "
    "its decision_id and only what you really observed. Never invent a rating."
)
_CONTEXT = (
    "All optional. task_type: T1 (under 20 lines), T2 (20-200), T3 (over 200) or T4 (dangerous, "
    "core system); tech_stack: a list of names; user_mood: focused, relaxed or stressed; "
    "time_of_day: hours from 0 to 24."
)
_RESULT = (
    "decision_id from the advice, and what was observed. user_feedback: {accepted, revisions, "
    "rating 1-5, rewrite_percentage 0-1, positive_comments, negative_comments}; test_result: "
    "{coverage 0-100, failed}; metrics: {complexity, duplication 0-1, lint_score 0-1}; duration in "
    "seconds; errors; committed. If the advice was not followed, also the agent, "
    "automation_level, communication_style or confirmation_needed that was really used."
)
_CORRECTION = 'The options that would have been right, such as {"communication_style": "brief"}.'
Fields = dict[str, Any]
# The protocol's library drops unknown arguments silently, and a dropped T4 would be dangerous.
Beside = Annotated[str | float | list[str] | None, Field(description="May stand here too.")]


def make_server(open_engine: Callable[[], AlignmentEngine]) -> MCPServer:
    """A server that opens its engine on first use, so that a damaged store cannot stop it."""
    server = MCPServer(
        "openclaw-jax-alignment",
        instructions=_INSTRUCTIONS,
        version=openclaw_jax.__version__,
        log_level="WARNING",
    )
    engines: list[AlignmentEngine] = []
    lock = threading.Lock()  # warnings are caught for the whole process

    def ask(call: Callable[[AlignmentEngine], Fields]) -> Fields:
        with lock, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                engines[:] = engines or [open_engine()]
                answer = call(engines[0])
            except InputError as error:
                raise ToolError(str(error)) from None
        return answer | {"warnings": [str(w.message) for w in caught]} if caught else answer

    reads, adds = ToolAnnotations(read_only_hint=True), ToolAnnotations(destructive_hint=False)

    @server.tool(annotations=adds)
    def recommend(
        context: Annotated[Fields | None, Field(description=_CONTEXT)] = None,
        task_type: Beside = None,
        tech_stack: Beside = None,
        user_mood: Beside = None,
        time_of_day: Beside = None,
    ) -> Fields:
        """Before a coding task: which assistant, automation and style, and whether to ask."""
        given = {"context": context, "task_type": task_type, "tech_stack": tech_stack}
        given |= {"user_mood": user_mood, "time_of_day": time_of_day}
        return ask(lambda engine: engine.on_task_start(unwrapped(given, "context")))

    @server.tool(annotations=adds)
    def complete(
        result: Annotated[Fields, Field(description=_RESULT)],
        context: Annotated[
            Fields | None, Field(description="Needed without a decision_id.")
        ] = None,
        decision_id: Beside = None,
    ) -> Fields:
        """After a task: report how it went. Reporting it twice is harmless."""
        given = {"result": result, "decision_id": decision_id}
        return ask(lambda engine: engine.on_task_complete(context, unwrapped(given, "result")))

    @server.tool(annotations=adds)
    def feedback(
        decision_id: str,
        rating: Annotated[float | None, Field(description="From 1 to 5.", strict=True)] = None,
        correction: Annotated[Fields | str | None, Field(description=_CORRECTION)] = None,
    ) -> Fields:
        """Record the person's own rating or correction of an earlier task."""
        return ask(lambda e: e.record_feedback(decision_id, rating=rating, correction=correction))

    @server.tool(annotations=ToolAnnotations(destructive_hint=True))
    def forget(decision_id: str) -> Fields:
        """Delete one task and unlearn it, when the person asks for that."""
        return ask(lambda engine: engine.forget(decision_id))

    @server.tool(annotations=reads)
    def status() -> Fields:
        """How many tasks were learned from, and which files are in use."""
        return ask(AlignmentEngine.get_training_progress)

    @server.tool(annotations=reads)
    def report() -> Fields:
        """What has been learned about the person, in plain words."""
        return ask(AlignmentEngine.report)

    return server
