"""Answers to the OpenClaw plugin: to its hooks, and to the tools that it offers the model."""

import json
from pathlib import Path
from typing import Any

from openclaw_jax.alignment.assistants.conversations import Conversation, Message, finish_paused
from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.projects import project_of
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike

# OpenClaw links to this folder by its path, so moving it would break installed plugins.
PLUGIN = Path(__file__).with_name("plugin")
_EVENTS = ("turn_start", "turn_end", "command_end", "conversation_end", "alignment_feedback")


def answer(
    given: Any, home: PathLike | None, profile_name: str, seed: int | None
) -> dict[str, Any]:
    """Handle one message of the plugin."""
    message = Message.parse(given, "message")
    _check_arguments(message)
    if message.event not in _EVENTS:
        with AlignmentEngine(home, seed, profile=profile_name) as engine:
            return _tool(engine.in_project(message.folder or ""), message)
    profile, result = Profile(home, profile_name), {}
    try:
        with profile.log() as log:
            finish_paused(profile, log, message)
            conversation = Conversation(profile, log, message.conversation)
            if message.event == "turn_start":
                result = conversation.start_turn(message, seed)
            elif message.event == "turn_end":
                conversation.end_turn(message)
            elif message.event == "command_end":
                conversation.end_commands(message)
            elif message.event == "conversation_end":
                conversation.finish()
            else:
                result = conversation.feedback(message)
            conversation.save()
    finally:
        profile.database.close()
    return result


def _check_arguments(message: Message) -> None:
    tools = json.loads((PLUGIN / "tools.json").read_text("utf-8"))
    taken = {tool["name"]: tool["parameters"]["properties"] for tool in tools}
    if message.event not in (*taken, *_EVENTS):
        raise unknown("event", message.event, {*taken, *_EVENTS})
    for name in message.fields:
        if name not in (known := taken.get(message.event, {})):
            raise InputError(
                f"{message.event} does not take {name[:100]}, and did nothing. "
                f"It takes: {', '.join(known)}."
            )


def _tool(engine: AlignmentEngine, message: Message) -> dict[str, Any]:
    fields = dict(message.fields)
    if message.event == "alignment_forget":
        return engine.forget(fields.get("id", ""))
    if message.event == "alignment_show":
        return {
            "findings": engine.report()["findings"],
            "standing_preferences": engine.standing_preferences(),
            "tasks": engine.find_tasks(fields.get("words") or ""),
            "scope": "Only this project. `openclaw-jax align` in a terminal shows all of them.",
        }
    name, here = fields.pop("id", None), fields.pop("this_project", None)
    if here and not message.folder:
        raise InputError("The current project is not known. Leave this_project out.")
    if here is not None:
        fields["project"] = project_of(message.folder) if here else ""
    if name:
        return engine.change_preference(name, **fields)
    text = fields.pop("text", None)
    kept = engine.remember(text, **{scope: x or None for scope, x in fields.items()})
    others = [x for x in engine.standing_preferences() if x["id"] != kept["id"]]
    if others:
        kept["also_holding"] = {x["id"]: x["text"] for x in others}
        kept["next"] = "If the person has just taken one of those back, forget it."
    return kept
