"""Feedback on a task: a rating, a verdict or a correction, also from words; and taking it back."""

import time
from typing import Any

from openclaw_jax.alignment import tasks
from openclaw_jax.alignment.records import MAX_WORDS, Choice, LaterFeedback, shortened, tidied
from openclaw_jax.alignment.reports import wording
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.tasks import Fields
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.alignment.words.understanding import Listener
from openclaw_jax.core.errors import InputError

_MOST_REMARKS = 10  # a task keeps the words of only this many pieces of feedback
_UNDONE = "rating", "accepted", "approved", "correction", "once", "words", "complained_at"


def with_meaning(given: Fields, listener: Listener) -> dict[str, Any]:
    """Feedback, with what its words mean in the fields that it leaves open."""
    fields = tidied(given)
    correction = fields.get("correction")
    words = correction if isinstance(correction, str) else fields.get("words")
    if not isinstance(words, str) or (correction and not isinstance(correction, str)):
        return fields
    if (meaning := listener.meaning(words)) is None:
        return fields
    if fields.get("rating") is not None and not meaning.correction:
        return fields  # which says the same more precisely
    kept = {name: x for name, x in fields.items() if name != "correction"}
    return meaning.fields() | {"words": words} | kept


def give(profile: Profile, log: Log, given: Fields, *, can_undo: bool = True) -> dict[str, Any]:
    """The result of `AlignmentEngine.record_feedback`."""
    feedback, rules = LaterFeedback.parse(given, "feedback"), profile.rules()
    named, said, ignored = _read_correction(feedback, rules)
    verdicts = feedback.model_dump(include={"rating", "accepted", "approved"}, exclude_none=True)
    is_unnamed = isinstance(feedback.correction, str) and bool(feedback.correction)
    if not (verdicts or named or said):
        raise InputError(
            "feedback needs a rating or a correction. Try rating=4, or a correction that "
            f"names one of {', '.join(rules.options)}."
        )
    old = log.task(feedback.decision_id)
    went_unasked = (old.action or old.advice | old.once).get("confirmation_needed") is False
    if feedback.accepted is False and went_unasked and old.approved is None:
        verdicts.setdefault("approved", False)  # asking might have spared that work
    task = old._replace(words=list(dict.fromkeys([*old.words, *said]))[-_MOST_REMARKS:], **verdicts)
    if feedback.once:
        task = task._replace(once=old.once | named)
    else:
        once = {head: option for head, option in old.once.items() if head not in named}
        task = task._replace(correction=old.correction | named, once=once)
    corrected = not feedback.once and bool(named or is_unnamed)
    if task.complained_at is None and (corrected or (feedback.rating or 5) <= 2):
        task = task._replace(complained_at=log.scorer().tasks)
    elif (old.rating or 5) <= 2 < (task.rating or 5) and not (corrected or task.correction):
        task = task._replace(complained_at=None)  # the complaint is withdrawn
    if can_undo and task._replace(words=old.words) != old:
        before = {name: getattr(old, name) for name in _UNDONE}
        log.set_before(old, before | {"at": time.time(), "last": log.last_decision()})
    task = tasks.revise(profile, log, old, task)
    answer = {"decision_id": task.id, "reward": task.reward, "understood": named}
    answer["message"] = wording.feedback_message(rules, task, feedback, named, bool(said))
    return tasks.with_ignored(answer, LaterFeedback.unused(given, "feedback") + ignored)


def undo(profile: Profile, log: Log, old: Task | None) -> dict[str, Any] | None:
    """Take back a task's latest feedback. Returns None if there is no such task or feedback."""
    if old is None or (before := log.before(old)) is None:
        return None
    task = old._replace(**{name: before[name] for name in _UNDONE})
    is_rejection = old.accepted is False and before["accepted"] is None and old.approved is False
    if before["approved"] is None and not is_rejection:  # an answer that came later
        task = task._replace(approved=old.approved)
    log.set_before(old, None)
    tasks.revise(profile, log, old, task)
    if task.correction != old.correction:  # advice that was drawn since then rests on it
        for later in log.open_after(before["last"]):
            tasks.draw(profile.adviser(log), log, later, None)
    return {"decision_id": task.id, "message": wording.undo_message(old, task)}


def latest(profile: Profile, log: Log, project: str | None, folder: str | None) -> Task:
    """The task that feedback without an id is about. If there is none, an empty one holds it."""
    return log.latest(project) or tasks.empty(profile, log, folder)


def _read_correction(feedback: LaterFeedback, rules: Rules) -> tuple[Action, list[str], list[str]]:
    """The options that a correction names, the person's words, and the unknown fields."""
    is_text, what = isinstance(feedback.correction, str), "feedback.correction"
    texts = [feedback.correction if is_text else None, feedback.words]
    said = list(filter(None, (shortened(text, "the words", MAX_WORDS) for text in texts)))
    if isinstance(feedback.correction, str | None):
        return {}, said, []
    named = rules.checked(Choice.parse(feedback.correction, what, rules.own_choices))
    return named, said, Choice.unused(feedback.correction, what, rules.own_choices)
