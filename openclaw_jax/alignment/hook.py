"""Answers to an assistant's hooks, and to the tools that the OpenClaw plugin offers the model."""

import contextlib
import json
from pathlib import Path
from typing import Any

from openclaw_jax.alignment import feedback
from openclaw_jax.alignment.assistants.conversations import Conversation, finish_paused
from openclaw_jax.alignment.assistants.danger import Places, danger_of
from openclaw_jax.alignment.assistants.protocol import Message
from openclaw_jax.alignment.engine import AlignmentEngine
from openclaw_jax.alignment.projects import project_of
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.words.understanding import Listener
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.io.files import PathLike

# OpenClaw links to this folder by its path, so moving it would break installed plugins.
PLUGIN = Path(__file__).with_name("plugin")
# These need the conversation's state. The other tools need only the engine.
_EVENTS = {"wake", "turn_start", "before_call", "after_call", "turn_end", "command_end"}
_EVENTS |= {"conversation_end", "alignment_feedback"}


class Hook:
    """Answers the messages for one profile. Between messages, it keeps the store closed."""

    def __init__(self, home: PathLike | None, profile: str) -> None:
        self.profile = Profile(home, profile)
        self._may_be_behind = True

    def answer(self, given: Any, seed: int | None) -> dict[str, Any]:
        """Handle one message."""
        message, self._may_be_behind = Message.parse(given, "message"), True
        _check_arguments(message)
        if message.event not in _EVENTS or message.fields.get("undo"):
            with AlignmentEngine(self.profile.home, seed, profile=self.profile.name) as engine:
                return _tool(engine.in_project(message.folder or ""), message)
        with contextlib.closing(self.profile.database):
            if message.event == "before_call":
                return self._before_call(message)
            return self._in_conversation(message, seed)

    def _in_conversation(self, message: Message, seed: int | None) -> dict[str, Any]:
        # The words are read first, since loading the model would keep others from the store.
        listener, result = Listener(self.profile.rules().settings.embeddings), dict[str, Any]()
        meaning = listener.meaning(message.request) if message.event == "turn_start" else None
        fields = feedback.with_meaning(message.fields, listener)
        fields.pop("undo", None)
        with self.profile.log(flush=message.event != "after_call") as log:
            finish_paused(self.profile, log, message)
            if message.event == "wake":
                return result
            conversation = Conversation(self.profile, log, message.conversation)
            if message.event == "turn_start":
                result = conversation.start_turn(message, meaning, seed)
            elif message.event == "after_call":
                conversation.observe(message)
            elif message.event == "turn_end":
                conversation.end_turn(message)
            elif message.event == "command_end":
                conversation.end_commands(message)
            elif message.event == "conversation_end":
                conversation.end_interrupted_turn()
                conversation.finish()
            else:
                result = conversation.feedback(fields, message.folder)
            conversation.save()
        return result

    def _before_call(self, message: Message) -> dict[str, Any]:
        """Whether to ask the person. Danger is judged even if the store is damaged."""
        if len(message.calls) != 1:
            raise InputError(f"before_call takes one call, got {len(message.calls)}.")
        [call], danger, ask_first = message.calls, None, False
        if self.profile.rules().settings.confirm_dangerous:
            danger = danger_of(call, Places(message.folders))
        if call.id is not None:
            with contextlib.suppress(InputError), self.profile.log(flush=False) as log:
                conversation = Conversation(self.profile, log, message.conversation)
                ask_first = conversation.before_call(call, danger is not None)
                conversation.save()
        return {"danger": danger, "ask_first": ask_first}

    def prepare(self) -> None:
        """Fetch and load the model for words."""
        with contextlib.suppress(InputError):
            Listener(self.profile.rules().settings.embeddings).load(download=True)

    def use_idle_time(self) -> None:
        """Replay some more of the log, if the model is still catching up after a forgotten task."""
        if self._may_be_behind and self.profile.database.path.exists():
            self._may_be_behind = False
            with (
                contextlib.suppress(InputError),
                contextlib.closing(self.profile.database),
                self.profile.log(flush=False) as log,
            ):
                self._may_be_behind = self.profile.catch_up(log)

    def may_stay(self) -> bool:
        """Whether the settings allow a resident process."""
        try:
            return self.profile.rules().settings.resident
        except InputError:
            return False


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
    if message.event == "alignment_feedback":
        return engine.undo_feedback()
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
