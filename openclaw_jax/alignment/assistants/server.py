"""The engine as a Model Context Protocol server."""

import contextvars
import functools
import os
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
    "time_of_day: hours from 0 to 24; project: its folder or name; note: a few words by which the "
    "person can find the task again."
)
_RESULT = (
    "decision_id from the advice, and what was observed. user_feedback: {accepted, revisions, "
    "rating 1-5, rewrite_percentage 0-1, positive_comments, negative_comments}; test_result: "
    "{coverage 0-100, failed}; metrics: {complexity, duplication 0-1, lint_score 0-1}; duration in "
    "seconds; errors; committed. If the advice was not followed, also the agent, "
    "automation_level, communication_style or confirmation_needed that was really used, or "
    "not_followed: a list of those names."
)
_CORRECTION = (
    "The options that would have been right. Turn the person's words into them: 'too wordy' is "
    '{"communication_style": "brief"}. Of text, only plain corrections are understood.'
)
Fields = dict[str, Any]
Scope = Annotated[str | None, Field(description="Only for this one. Leave it out for all.")]
Project = Annotated[
    str | None,
    Field(description="The folder that you work in, as in recommend. Never name another project."),
]
TopLevel = Annotated[str | float | list[str] | None, Field(description="May also be given here.")]
_undeclared: contextvars.ContextVar[Fields] = contextvars.ContextVar("undeclared")
_TAKE_ANY_FIELD = ("recommend", "complete")  # they add it to the context or the result


class _Server(MCPServer):
    """A server that passes on or refuses undeclared arguments, which `mcp` would drop."""

    async def call_tool(self, name: str, arguments: Fields, context: Any = None) -> Any:
        schemas = {tool.name: tool.input_schema for tool in await self.list_tools()}
        declared = schemas[name].get("properties", {}) if name in schemas else arguments
        beside = {key: x for key, x in arguments.items() if key not in declared and x is not None}
        if beside and name not in _TAKE_ANY_FIELD:
            raise ToolError(
                f"{name} does not take {', '.join(beside)[:200]}, and did nothing. "
                f"It takes: {', '.join(declared) or 'no arguments'}."
            )
        token = _undeclared.set(beside)
        try:
            return await super().call_tool(name, arguments, context)
        finally:
            _undeclared.reset(token)


def make_server(open_engine: Callable[[], AlignmentEngine]) -> MCPServer:
    """A server that opens its engine on first use, so that a damaged store cannot stop it."""
    server = _Server(
        "openclaw-jax-alignment",
        instructions=_INSTRUCTIONS,
        version=openclaw_jax.__version__,
        log_level="WARNING",
    )
    opened = functools.cache(open_engine)
    lock = threading.Lock()  # warnings are caught for the whole process

    def ask(call: Callable[[AlignmentEngine], Fields]) -> Fields:
        with lock, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                answer = call(opened())
            except InputError as error:
                raise ToolError(str(error)) from None
        heard = [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
        return answer | {"warnings": heard} if heard else answer

    def ask_in(project: str | None, call: Callable[[AlignmentEngine], Fields]) -> Fields:
        """Ask within a project: by default, the one that the client started the server in."""
        return ask(lambda engine: call(engine.in_project(project or os.getcwd())))

    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    adds = ToolAnnotations(destructive_hint=False, open_world_hint=False)
    replaces = ToolAnnotations(destructive_hint=True, open_world_hint=False)

    # Some clients never show a server's instructions, so each description says when to call.
    @server.tool(annotations=adds)
    def recommend(
        context: Annotated[Fields | None, Field(description=_CONTEXT)] = None,
        task_type: TopLevel = None,
        tech_stack: TopLevel = None,
        user_mood: TopLevel = None,
        time_of_day: TopLevel = None,
    ) -> Fields:
        """Call before each coding task, and follow the advice and the standing preferences."""
        given = {"context": context, "task_type": task_type, "tech_stack": tech_stack}
        given |= {"user_mood": user_mood, "time_of_day": time_of_day, **_undeclared.get()}
        return ask_in(None, lambda engine: engine.on_task_start(unwrapped(given, "context")))

    @server.tool(annotations=adds)
    def complete(
        result: Annotated[Fields | None, Field(description=_RESULT)] = None,
        context: Annotated[
            Fields | None, Field(description="Needed without a decision_id.")
        ] = None,
        decision_id: TopLevel = None,
    ) -> Fields:
        """Call after each task, with only what you observed. Never invent a rating."""
        given = {"result": result, "decision_id": decision_id, **_undeclared.get()}
        return ask_in(None, lambda x: x.on_task_complete(context, unwrapped(given, "result")))

    @server.tool(annotations=adds)
    def feedback(
        decision_id: str,
        rating: Annotated[float | None, Field(description="From 1 to 5.", strict=True)] = None,
        correction: Annotated[Fields | str | None, Field(description=_CORRECTION)] = None,
        words: Annotated[str | None, Field(description="What the person said.")] = None,
    ) -> Fields:
        """Call when the person rates or corrects an earlier task."""
        given: Fields = {"rating": rating, "correction": correction, "words": words}
        return ask(lambda engine: engine.record_feedback(decision_id, **given))

    @server.tool(annotations=adds)
    def remember(
        text: str, project: Scope = None, technology: Scope = None, task_type: Scope = None
    ) -> Fields:
        """Call when the person states a lasting habit. Give it in their own words."""
        scopes = {"project": project, "technology": technology, "task_type": task_type}
        return ask(
            lambda engine: engine.remember(text, **{k: x or None for k, x in scopes.items()})
        )

    @server.tool(annotations=reads)
    def preferences(project: Project = None) -> Fields:
        """List the standing preferences that hold in this project, with their ids."""
        return ask_in(project, lambda x: {"standing_preferences": x.standing_preferences()})

    @server.tool(annotations=replaces)
    def change_preference(
        preference_id: str,
        text: str | None = None,
        project: str | None = None,
        technology: str | None = None,
        task_type: str | None = None,
    ) -> Fields:
        """Change a standing preference's text or scopes. An empty scope removes it."""
        scopes = {"project": project, "technology": technology, "task_type": task_type}
        return ask(lambda engine: engine.change_preference(preference_id, text=text, **scopes))

    @server.tool(annotations=reads)
    def find_tasks(words: str = "", limit: int = 10, project: Project = None) -> Fields:
        """Find this project's earlier tasks by words in their notes, to correct or forget one."""
        return ask_in(project, lambda engine: {"tasks": engine.find_tasks(words, limit=limit)})

    @server.tool(annotations=replaces)
    def forget(decision_id: str) -> Fields:
        """When the person asks for it, delete a task, or the standing preference with this id."""
        return ask(lambda engine: engine.forget(decision_id))

    @server.tool(annotations=reads)
    def status() -> Fields:
        """How many tasks were learned from, and which files are in use."""
        return ask(AlignmentEngine.get_training_progress)

    @server.tool(annotations=reads)
    def report(project: Project = None) -> Fields:
        """What this project's tasks show about the person, in plain words."""
        return ask_in(project, AlignmentEngine.report)

    return server
