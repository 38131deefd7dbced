"""The engine's side of the OpenClaw plugin: from turns of conversations to tasks.

A task begins with a message from the person, and lasts over as many turns as it takes. It ends with
a commit, the person's verdict, the conversation's end, or a pause. A task in which no work was done
or judged is deleted. Each conversation's state is in the store, so it survives a restart.
"""

import dataclasses
import datetime as dt
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from openclaw_jax.alignment import tasks
from openclaw_jax.alignment.assistants import observations, prompt
from openclaw_jax.alignment.projects import is_same, project_of
from openclaw_jax.alignment.records import Amount, Feedback, Input, storable
from openclaw_jax.alignment.store import standing_preferences
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.technologies import is_detected, technologies_in
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.core.errors import InputError

PAUSE_SECONDS = 30 * 60
_LONGEST_TURN_SECONDS = 12 * 3600  # after this, a turn's end is assumed to have been lost
_KEPT_SECONDS = 7 * 24 * 3600  # how long feedback without an id finds a conversation's last task
_NOTE_CHARACTERS = 100
# A task is named by the first request that led to a change. Until there is one, it is named by the
# latest that led to reading, or that was commented on; and until then, by the latest of all.
_TALK, _READING, _CHANGE = range(3)
# A message that only agrees to what was proposed. The request before it led to the work.
_ASSENT = re.compile(
    r"(?:\b(?:yes|yeah|yep|y|ok|okay|sure|fine|good|great|please|thanks|go|ahead|on|for|do|it|that"
    r"|sounds|looks|lgtm|proceed|continue|approved|option|the|first|second|one|\d|[abc])\b"
    r"|\b(?:yup|k|alright|all|right|perfect|cool|nice|agreed|exactly|correct|thank|you|let['’]?s"
    r"|to|me|make|so|fix|apply|implement|try|again|keep|going|carry|both|this|them|those|with|then"
    r"|and|now|works|plan|ja|bitte|gerne|oui|s[ií]|да)\b"
    r"|好的?|是的?|可以|没问题|就这样|谢谢|行|对|嗯|继续|开始|做|改|吧|请|\W)*+",
    re.IGNORECASE,
)


class Message(Input):
    """What the plugin sends."""

    event: str
    conversation: str
    folder: str | None = None
    request: str = ""
    can_hand_over: bool = False
    approvals: bool | list[str] = True  # at a turn's start: enabled; at its end: the answers
    calls: list[observations.ToolCall] = Field(default_factory=list)
    seconds: Amount = 0.0
    fields: dict[str, Any] = Field(default_factory=dict)  # a tool's arguments


@dataclasses.dataclass
class State:
    """Where a conversation stands."""

    task: str | None = None  # the open decision
    last_task: str | None = None
    turns: int = 0  # how many turns of the open task have ended
    worked: bool = False
    approved: bool = False
    result: dict[str, Any] = dataclasses.field(default_factory=dict)
    turn: dict[str, Any] | None = None  # the context of a turn that is under way
    advised: bool = True  # whether the open task's advice was in the prompt when it began
    shown: dict[str, Any] | None = None  # the draw that is in the prompt of the turn under way
    request: str = ""  # the latest message that asked for something
    named_for: int = _TALK  # what the request in the open task's note led to
    running: list[str] = dataclasses.field(default_factory=list)  # its slow commands' ids


class Conversation:
    """One conversation, inside a transaction."""

    def __init__(self, profile: Profile, log: Log, name: str) -> None:
        self._profile, self._log, self._name = profile, log, name
        query = "SELECT state FROM conversations WHERE id = ?"
        row = log.connection.execute(query, (name,)).fetchone()
        self.state = State(**log.decode("conversation", row[0])) if row else State()
        if (task := self._find(self.state.task)) is None or task.outcome is not None:
            self._close(self.state.task or self.state.last_task)

    def save(self) -> None:
        """Store the state."""
        stored = self._name, time.time(), self.state.task is not None, json.dumps(vars(self.state))
        self._log.connection.execute("REPLACE INTO conversations VALUES (?, ?, ?, ?)", stored)

    def start_turn(self, message: Message, seed: int | None) -> dict[str, Any]:
        """Return the advice for the prompt, and whether to ask before the first change."""
        project, now = project_of(message.folder), dt.datetime.now()
        self._move_to(project)
        request = " ".join(storable(message.request, _NOTE_CHARACTERS).split())[:_NOTE_CHARACTERS]
        if not (self.state.request and _ASSENT.fullmatch(request)):
            self.state.request = request
        # A worktree can have other build files than its repository's main folder.
        places = {Path(x) for x in (project, message.folder) if x}
        stack = sorted({name for place in places for name in technologies_in(place)})
        self.state.turn = context = {
            "tech_stack": stack or ["general"],
            "time_of_day": now.hour + now.minute / 60,
            "note": self.state.request,
            "project": project,
        }
        if self.state.task is None:
            self.state.task = tasks.advise(self._profile, self._log, context, seed)["decision_id"]
        task, rules = self._log.task(self.state.task), self._profile.rules()
        self.state.shown = {
            "draw": [task.advice, task.chances, task.probability],
            "instead": {head: x for head, x in self.state.result.items() if head in task.advice},
        }
        self.state.shown["instead"].pop("agent", None)
        advice = task.advice | self.state.shown["instead"]
        advice = {head: x for head, x in advice.items() if x in rules.options.get(head, ())}
        advice |= rules.pinned
        # Build files do not show a framework, so the assistant gets such a scope as a condition.
        habits = [
            x
            for x in standing_preferences.in_force(self._log, message.folder or "")
            if x["technology"] in (None, *stack) or not is_detected(x["technology"])
        ]
        must_ask = advice["confirmation_needed"] and not self.state.approved
        asking: Literal["approval", "words", None] = None
        if must_ask:
            asking = "approval" if message.approvals else "words"
        text = prompt.advice_text(rules, advice, habits, asking, message.can_hand_over)
        return {
            "advice": text,
            "ask_first": asking == "approval",
            "hints": prompt.tool_hints(rules),
        }

    def end_turn(self, message: Message) -> None:
        """Note what was observed. A commit ends the task."""
        state, context, shown = self.state, self.state.turn, self.state.shown
        state.turn = state.shown = None
        answers = message.approvals if isinstance(message.approvals, list) else []
        state.running, calls = observations.joined(state.running, message.calls)
        work = list(filter(observations.is_work, calls))
        if state.task is None:
            # A verdict has ended the last task, but the same message may have asked for more.
            if context is None or not (answers or work):
                return
            state.task = self._follow_up(context, shown)
        state.turns += 1
        self._name_task(work, answers)
        state.worked |= bool(work)
        state.approved |= any(answer.startswith("allow") for answer in answers)
        state.result = observations.with_calls(state.result, calls)
        state.result["duration"] = state.result.get("duration", 0) + message.seconds
        # A denial shows that asking was right. "Allow always" shows that it was not needed.
        for answer in answers:
            if answer in ("deny", "allow-always"):
                self._give(state.task, {"correction": {"confirmation_needed": answer == "deny"}})
        task = self._log.task(state.task)
        corrected = set(task.correction or ()) - {"confirmation_needed"}  # set by approvals
        if state.result.get("committed") or task.rating or corrected:
            self.finish()

    def end_commands(self, message: Message) -> None:
        """Note how slow commands ended between two turns."""
        state = self.state
        state.running, calls = observations.joined(state.running, message.calls)
        state.result = observations.with_calls(state.result, calls)
        if state.result.get("committed") and state.turn is None:
            self.finish()

    def feedback(self, message: Message) -> dict[str, Any]:
        """Record a verdict on the open task's work or, if it has none yet, on the last task."""
        state, fields = self.state, dict(message.fields)
        accepted, name = fields.pop("accepted", None), fields.pop("decision_id", None)
        is_judgement = accepted is not None or fields.get("rating") is not None
        if name is not None:
            name = self._own(str(name).strip().lower(), message.folder)
        else:
            # A rating or acceptance refers to the latest work. A correction can refer to talk too.
            is_about_last = not state.turns or (is_judgement and not state.worked)
            if is_about_last and self._find(state.last_task) is not None:
                name = state.last_task
            elif state.turns or not is_judgement:
                name = state.task
        if name is None:
            return {"error": "There is no task yet. Find an earlier one with alignment_show."}
        answer: dict[str, Any] = {"decision_id": name}
        if accepted is None or any(x is not None for x in fields.values()):
            answer = self._give(name, fields)
        if accepted is not None:
            answer = answer | {"accepted": self._accept(name, accepted)}
        if state.shown is not None:
            # The assistant heeds a correction at once, but a hand-over has to be observed.
            understood = answer.get("understood", {}).items()
            state.shown["instead"] |= {head: x for head, x in understood if head != "agent"}
        is_verdict = accepted is not None or fields.get("rating") or answer.get("understood")
        if name == state.task and state.turns and is_verdict:
            self.finish()
        elif name != state.task and state.task and not state.worked and is_verdict:
            self.finish()  # the open task's advice was drawn before this verdict
        return answer

    def finish(self) -> None:
        """Complete the open task, or delete it if there is nothing to learn from it."""
        state = self.state
        if state.task is None:
            return
        task, result = self._log.task(state.task), dict(state.result)
        if not (
            state.worked
            or task.rating
            or task.correction
            or task.words
            or "user_feedback" in result
        ):
            tasks.delete(self._profile, self._log, task)
            self._close(state.last_task)
            return
        rules = self._profile.rules()
        if result.get("agent") not in rules.options["agent"]:
            result.pop("agent", None)
        for head in task.advice.keys() & result.keys() - {"agent"}:
            if result[head] not in rules.options.get(head, ()):  # the settings have changed
                del result[head]
        pinned = {head: x for head, x in rules.pinned.items() if head != "agent"}
        result |= {"decision_id": task.id, "not_followed": list(_unobserved(task.advice, state))}
        tasks.complete(self._profile, self._log, {}, result | pinned)
        self._close(task.id)

    def _move_to(self, project: str) -> None:
        """A conversation that goes on in another project takes nothing along."""
        task = self._find(self.state.task or self.state.last_task)
        if project and task and task.project and not is_same(task.project, project):
            self.finish()
            self.state = State()

    def _own(self, name: str, folder: str | None) -> str:
        project = self._log.task(name).project
        if project and folder and not is_same(project, project_of(folder)):
            raise InputError(f"The task {name} belongs to another project.")
        return name

    def _follow_up(self, context: dict[str, Any], shown: dict[str, Any] | None) -> str:
        """Open a task for the work after a verdict, with the options that it was done with."""
        name = tasks.advise(self._profile, self._log, context, None)["decision_id"]
        if shown is None:
            self.state.advised = False
        else:
            self._log.set_advice(self._log.task(name), *shown["draw"])
            self.state.result |= shown["instead"]
        return name

    def _name_task(self, work: list[observations.ToolCall], answers: list[str]) -> None:
        state, task = self.state, self._log.task(self.state.task or "")
        changed = not all(map(observations.only_looks, work)) or bool(answers and not work)
        led_to = _CHANGE if changed else _READING if work else _TALK
        if state.worked and state.named_for == _TALK:  # stored before this was kept
            state.named_for = _CHANGE
        if task.words or task.correction:
            state.named_for = max(state.named_for, _READING)
        if state.request and state.named_for <= led_to and state.named_for != _CHANGE:
            self._log.revise(task, task._replace(note=state.request))
            state.named_for = led_to

    def _close(self, last_task: str | None) -> None:
        state = self.state
        self.state = State(last_task=last_task, turn=state.turn, shown=state.shown)
        if state.turn is not None:
            self.state.request = state.request

    def _accept(self, name: str, accepted: Any) -> bool:
        value = Feedback.parse({"accepted": accepted}, "feedback").accepted
        if name == self.state.task:
            self.state.result["user_feedback"] = {"accepted": value}
        else:
            tasks.set_acceptance(self._profile, self._log, self._log.task(name), bool(value))
        return bool(value)

    def _give(self, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        return tasks.give_feedback(self._profile, self._log, fields | {"decision_id": name})

    def _find(self, name: str | None) -> Task | None:
        return None if name is None else self._log.find(name)


def finish_paused(profile: Profile, log: Log, message: Message) -> None:
    """End the tasks of conversations that have paused, and drop those that are long over."""
    query, now = "SELECT id, seen FROM conversations WHERE seen < ? AND open", time.time()
    for name, seen in log.connection.execute(query, (now - PAUSE_SECONDS,)).fetchall():
        conversation = Conversation(profile, log, name)
        starts_anew = name == message.conversation and message.event == "turn_start"
        if conversation.state.turn and seen > now - _LONGEST_TURN_SECONDS and not starts_anew:
            continue  # a long turn is no pause
        conversation.finish()
        conversation.save()
    log.connection.execute("DELETE FROM conversations WHERE seen < ?", (now - _KEPT_SECONDS,))


def _unobserved(advice: Action, state: State) -> Iterator[str]:
    """The heads whose advice gets no credit.

    The assistant gets credit only through an observed hand-over. If no work was done, only the
    communication style had any effect.
    """
    yield "agent"
    if not state.advised:
        yield from (head for head in advice if head != "agent")
    elif not state.worked:
        yield from (head for head in advice if head not in ("agent", "communication_style"))
