"""The engine's side of an assistant's hooks: from turns of conversations to tasks.

A task begins with a message from the person, and lasts over as many turns as it takes. It ends with
a commit, the person's verdict, the conversation's end, or a pause. A task in which no work was done
or judged is deleted. Each conversation's state is in the store, so it survives a restart.
"""

import collections
import datetime as dt
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openclaw_jax.alignment import feedback, tasks, terms
from openclaw_jax.alignment.assistants import observations, prompt
from openclaw_jax.alignment.assistants.danger import Places, danger_of, sounds_dangerous
from openclaw_jax.alignment.assistants.protocol import Message
from openclaw_jax.alignment.projects import is_same, project_of
from openclaw_jax.alignment.records import storable
from openclaw_jax.alignment.reports import wording
from openclaw_jax.alignment.store import standing_preferences
from openclaw_jax.alignment.store.conversation_state import CHANGE, READING, TALK, ConversationState
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.technologies import is_detected, technologies_in
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.alignment.words.understanding import Meaning

PAUSE_SECONDS = 30 * 60
_LONGEST_TURN_SECONDS = 12 * 3600  # after this, a turn's end is assumed to have been lost
_KEPT_SECONDS = 7 * 24 * 3600  # how long feedback without an id finds a conversation's last task
_NOTE_CHARACTERS = 100
_TYPICAL_OF = 20  # a new task is assumed to have the commonest type of this many latest ones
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

_TAKING_BACK = re.compile(r"(?i)(?:undo(?: that| it)?|take that back|撤销|撤回)\W*")


class Conversation:
    """One conversation, inside a transaction."""

    def __init__(self, profile: Profile, log: Log, name: str) -> None:
        self._profile, self._log, self._name = profile, log, name
        query = "SELECT state FROM conversations WHERE id = ?"
        row = log.connection.execute(query, (name,)).fetchone()
        self.state = ConversationState(**(log.decode("conversation", row[0]) if row else {}))
        if (task := self._find(self.state.task)) is None or task.outcome is not None:
            self._close(self.state.task or self.state.last_task)

    def save(self) -> None:
        """Store the state."""
        stored = self._name, time.time(), self.state.task is not None, json.dumps(vars(self.state))
        self._log.connection.execute("REPLACE INTO conversations VALUES (?, ?, ?, ?)", stored)

    def start_turn(
        self, message: Message, meaning: Meaning | None, seed: int | None
    ) -> dict[str, Any]:
        """Return the advice for the prompt, and whether to ask before the first change.

        Args:
            message: The hook's message, with the person's request.
            meaning: What the request means, if it is feedback.
            seed: Makes the draws repeatable.
        """
        self.end_interrupted_turn()
        self._move_to(project_of(message.folder))
        if self.state.turns and self._is_judged():  # from a terminal, since the last turn
            self.finish()
        request, noticed, self.state.noticed = self.state.request, self.state.noticed, None
        if noticed and _TAKING_BACK.fullmatch(message.request[:100].strip()):
            notice: str | None = self._take_back(noticed)
        else:
            notice = meaning and self._hear(meaning, message, seed)
        context = self._context(message)
        if request and meaning and meaning.correction and meaning.words == message.request.strip():
            context["note"] = self.state.request = request  # "just do it" names no task
        if self.state.task is None:
            self.state.task = tasks.advise(self._profile, self._log, context, seed)["decision_id"]
        state, rules = self.state, self._profile.rules()
        state.turn, state.folders, state.began = context, message.folders, time.time()
        advice = self._show_advice(self._log.task(self.state.task))

        must_ask = advice["confirmation_needed"] and not state.approved
        must_ask |= rules.settings.confirm_dangerous and sounds_dangerous(message.request[:1000])
        state.asking = bool(must_ask and message.approvals)
        asking = None if advice["confirmation_needed"] else "never"
        if must_ask:
            asking = "approval" if state.asking else "words"
        # Build files do not show a framework, so the assistant gets such a scope as a condition.
        habits = [
            x
            for x in standing_preferences.in_force(self._log, message.folder or "")
            if x["technology"] in (None, *context["tech_stack"]) or not is_detected(x["technology"])
        ]
        points = prompt.points(rules, advice, habits, asking, message.can_hand_over)
        return ({"notice": notice} if notice else {}) | {
            "advice": prompt.advice_text(points, None if message.shows_notices else notice),
            "ask_first": state.asking,
            "hints": prompt.tool_hints(rules),
        }

    def _show_advice(self, task: Task) -> Action:
        """The open task's advice, as corrections and settings overrule it. The state notes it."""
        state, rules, heeded = self.state, self._profile.rules(), self._find(self.state.heeds)
        instead = (heeded.correction if heeded else {}) | state.result | task.once
        state.instead = {x: instead[x] for x in task.advice if x in instead and x != "agent"}
        draw = [task.advice, task.chances, task.probability]
        state.shown = {"draw": draw, "instead": dict(state.instead)}
        advice = task.advice | state.instead
        known = {head: x for head, x in advice.items() if x in rules.options.get(head, ())}
        return known | rules.pinned

    def _take_back(self, name: str) -> str:
        """Undo the feedback that a notice was about, and return what to tell the person."""
        self.state.heeds = None
        answer = feedback.undo(self._profile, self._log, self._find(name))
        return answer["message"] if answer else "That feedback was already taken back."

    def _context(self, message: Message) -> dict[str, Any]:
        """The context of a task that begins with this message. The state notes its request."""
        project, now = project_of(message.folder), dt.datetime.now()
        request = " ".join(storable(message.request, _NOTE_CHARACTERS).split())[:_NOTE_CHARACTERS]
        if not (self.state.request and _ASSENT.fullmatch(request)):
            self.state.request = request
        # A worktree can have other build files than its repository's main folder.
        places = {Path(x) for x in (project, message.folder) if x}
        stack = sorted({name for place in places for name in technologies_in(place)})
        types = [x.task_type for x in self._log.finished(_TYPICAL_OF) if x.task_type != "T4"]
        return {
            "task_type": collections.Counter(["T2", *types]).most_common(1)[0][0],
            "tech_stack": stack or ["general"],
            "time_of_day": now.hour + now.minute / 60,
            "note": self.state.request,
            "project": project,
        }

    def _hear(self, meaning: Meaning, message: Message, seed: int | None) -> str | None:
        """Record a message that is feedback. Returns a notice, unless no task could take it."""
        is_proposed = self.state.turns and not self.state.worked
        if meaning.accepted and is_proposed and _ASSENT.fullmatch(message.request[:1000]):
            return None  # "perfect, do it" praises no work
        has_none = self.state.task is None and (
            meaning.once or not self._find(self.state.last_task)
        )
        if has_none and meaning.correction:
            context = self._context(message)
            self.state.task = tasks.advise(self._profile, self._log, context, seed)["decision_id"]
        answer = self.feedback(meaning.fields() | {"words": meaning.words}, message.folder)
        if "error" in answer:
            return None
        if meaning.correction:
            self.state.noticed = answer["decision_id"]
        if meaning.correction and not meaning.once:
            self.state.heeds = answer["decision_id"]
        self.state.approved &= not meaning.correction.get("confirmation_needed")
        return wording.notice(meaning)

    def before_call(self, call: observations.ToolCall, is_dangerous: bool) -> bool:
        """Whether a call is its task's first change, and needs an approval for that."""
        state = self.state
        is_first = state.asking and observations.is_change(call)
        if call.id is not None and is_first:
            state.pending[call.id] = not is_dangerous
        return is_first

    def observe(self, message: Message) -> None:
        """Note some calls of the turn under way, and the answers to approvals."""
        answers = list(message.approvals) if isinstance(message.approvals, list) else []
        for call in (x for x in message.calls if x.id in self.state.pending):
            self.state.asking = False  # it ran, so it was approved
            if self.state.pending.pop(call.id or ""):
                answers.append("allow-once")
        calls = self._after_a_revert(message.calls)
        state = self.state
        state.running, calls = observations.joined(state.running, calls)
        work = list(filter(observations.is_work, calls))
        if state.task is None:
            # A verdict has ended the last task, but the same message may have asked for more.
            if state.turn is None or not (answers or work):
                return
            state.task = self._follow_up(state.turn, state.shown)
        self._name_task(work, answers)
        state.worked |= bool(work)
        if any(map(observations.is_change, work)):
            state.noticed = None
        state.lines += sum(call.lines for call in work)
        places = Places(state.folders)
        state.dangerous |= any(danger_of(call, places) for call in work)
        state.approved |= any(answer.startswith("allow") for answer in answers)
        state.result = observations.with_calls(state.result, calls)
        for answer in (x for x in answers if x == "deny" or x.startswith("allow")):
            is_denied = answer == "deny" or self._log.task(state.task).approved is False
            fields: dict[str, Any] = {"decision_id": state.task, "approved": not is_denied}
            # A denial shows that asking was right. "Allow always" shows that it was not needed.
            if answer != "allow-once":
                fields["correction"] = {"confirmation_needed": answer == "deny"}
            feedback.give(self._profile, self._log, fields, can_undo=answer == "allow-always")

    def end_turn(self, message: Message) -> None:
        """Note what was observed. A commit ends the task."""
        if any(self.state.pending.values()):  # a call that never ran
            message = message.model_copy(update={"approvals": ["deny"]})
        self.observe(message)
        state = self.state
        is_timed = state.turn is not None and state.began > 0
        seconds = time.time() - state.began if is_timed else 0.0
        state.turn = state.shown = None
        state.asking, state.has_changed, state.pending = False, False, {}
        if state.task is None:
            return
        state.turns += 1
        seconds = max(seconds, 0) if message.seconds is None else message.seconds
        state.result["duration"] = state.result.get("duration", 0) + seconds
        if state.result.get("committed") or self._is_judged():
            self.finish()

    def end_interrupted_turn(self) -> None:
        """End a turn that is still under way, as it is when the person has stopped it."""
        if self.state.turn is not None:
            self.end_turn(Message(event="turn_end", conversation=self._name, seconds=0))

    def _is_judged(self) -> bool:
        """Whether the open task has a verdict. An answer to an approval is none."""
        if (task := self._find(self.state.task)) is None:
            return False
        answered = {"confirmation_needed"} if task.approved is not None else set()
        return bool(task.rating or task.accepted is not None or task.correction.keys() - answered)

    def _after_a_revert(self, calls: list[observations.ToolCall]) -> list[observations.ToolCall]:
        """The calls, less a revert that is the turn's first change and so rejects earlier work."""
        state, changes = self.state, list(filter(observations.is_change, calls))
        is_revert = bool(changes) and not state.has_changed and observations.reverts(changes[0])
        state.has_changed |= bool(changes)
        earlier = self._find(state.task if state.named_for == CHANGE else state.last_task)
        if not is_revert or earlier is None:
            return calls
        feedback.give(self._profile, self._log, {"decision_id": earlier.id, "accepted": False})
        if earlier.id == state.task or not state.worked:  # the open advice predates the revert
            self.finish()
        return [call for call in calls if call is not changes[0]]

    def end_commands(self, message: Message) -> None:
        """Note how slow commands ended between two turns."""
        state = self.state
        state.running, calls = observations.joined(state.running, message.calls)
        state.result = observations.with_calls(state.result, calls)
        if state.result.get("committed") and state.turn is None:
            self.finish()

    def feedback(self, given: dict[str, Any], folder: str | None) -> dict[str, Any]:
        """Record a verdict on the open task's work or, if it has none yet, on the last task."""
        state, fields = self.state, dict(given)
        name, once = fields.pop("decision_id", None), fields.get("once")
        is_judgement = fields.get("accepted") is not None or fields.get("rating") is not None
        if name is not None:
            name = self._log.task(str(name).strip().lower(), project_of(folder) or None).id
        else:
            # A rating or acceptance refers to the latest work. A correction can refer to talk too.
            is_about_last = not state.turns or (is_judgement and not state.worked)
            if once and state.task:
                name = state.task
            elif is_about_last and self._find(state.last_task) is not None:
                name = state.last_task
            elif state.turns or not is_judgement:
                name = state.task
        if name is None:
            return {"error": "There is no task yet. Find an earlier one with alignment_show."}
        answer = feedback.give(self._profile, self._log, fields | {"decision_id": name})
        if fields.get("accepted") is not None:
            answer["accepted"] = self._log.task(name).accepted
        if state.shown is not None:
            # The assistant heeds a correction at once, but a hand-over has to be observed.
            understood = answer["understood"].items()
            state.shown["instead"] |= {head: x for head, x in understood if head != "agent"}
        is_verdict = is_judgement or (answer["understood"] and not once)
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
        task, result = self._log.task(state.task), state.result | state.instead
        has_feedback = task.correction or task.words or self._is_judged()
        if not (state.worked or has_feedback or "user_feedback" in result):
            tasks.delete(self._profile, self._log, task)
            self._close(state.last_task)
            return
        if kind := observations.task_type(state.lines, state.dangerous):
            flags = [float(x == kind) for x in terms.TASK_TYPES]
            self._log.revise(task, task._replace(state=[*flags, *task.state[terms.TASK.stop :]]))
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
            self.state = ConversationState()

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
        """Make the latest request the open task's note, unless an earlier one led to more."""
        state, task = self.state, self._log.task(self.state.task or "")
        changed = not all(map(observations.only_looks, work)) or bool(answers and not work)
        led_to = CHANGE if changed else READING if work else TALK
        if state.worked and state.named_for == TALK:  # a state of format 2 has no `named_for`
            state.named_for = CHANGE
        if task.words or task.correction:
            state.named_for = max(state.named_for, READING)
        if state.request and state.named_for <= led_to and state.named_for != CHANGE:
            self._log.revise(task, task._replace(note=state.request))
            state.named_for = led_to

    def _close(self, last_task: str | None) -> None:
        self.state = self.state.for_the_next_task(last_task)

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


def _unobserved(advice: Action, state: ConversationState) -> Iterator[str]:
    """The heads whose advice gets no credit.

    The assistant gets credit only through an observed hand-over. If no work was done, only the
    communication style had any effect.
    """
    yield "agent"
    if not state.advised:
        yield from (head for head in advice if head != "agent")
    elif not state.worked:
        yield from (head for head in advice if head not in ("agent", "communication_style"))
