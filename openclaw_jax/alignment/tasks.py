"""What the engine does with a task: advise, complete, take feedback and delete.

Each function works inside the caller's transaction, so that the plugin can combine several.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from openclaw_jax.alignment import reward, terms
from openclaw_jax.alignment.projects import project_of, spelled_out
from openclaw_jax.alignment.records import (
    MAX_NOTE,
    MAX_WORDS,
    Choice,
    Context,
    LaterFeedback,
    Result,
    digest,
    shortened,
)
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.alignment.reports import wording
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.store import standing_preferences
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.technologies import technologies
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.core.errors import InputError, unknown

Fields = Mapping[str, Any]
_MOST_REMARKS = 10  # a task keeps the words of only this many pieces of feedback
_SAME_AGAIN = (
    "This very context and result came before, so they count once. For another task, ask for "
    "advice first, or add a field of your own such as task_id."
)
_ALREADY_COMPLETED = (
    "This task was completed before with another result, which stands: only facts that it "
    "lacked were added. To change it, send a rating or a correction as feedback, or forget it."
)


def advise(
    profile: Profile, log: Log, given: Fields, seed: int | None, project: str | None = None
) -> dict[str, Any]:
    """The result of `AlignmentEngine.on_task_start`, in `project` if the context names none."""
    context, adviser = _context(given, project), profile.adviser(log)
    entropy = None if seed is None else [seed, log.last_decision()]
    rules, task = adviser.rules, _opened(log, context, given)
    chances = adviser.chances(task)
    picks = terms.pick(
        chances, np.random.default_rng(entropy).random(len(rules.sizes)), rules.sizes
    )
    heads = zip(rules.options.items(), picks, strict=True)
    advice = {head: options[pick] for (head, options), pick in heads}
    log.set_advice(task, advice, rules.by_option(chances), chances[rules.marks(advice) > 0].prod())
    best = rules.by_option(adviser.confidence(task))
    stack = [*task.stack, *technologies(context.tech_stack)]
    answer = advice | {
        "confidence": {head: best[head][option] for head, option in advice.items()},
        "decision_id": task.id,
        "reasons": wording.reasons(adviser, task, advice, best),
        "standing_preferences": standing_preferences.applying(
            log, context.project, stack, task.task_type
        ),
    }
    return _with_ignored(answer, Context.unused(given, "context"))


def complete(
    profile: Profile, log: Log, described: Fields, result: Fields, project: str | None = None
) -> dict[str, Any]:
    """The result of `AlignmentEngine.on_task_complete`."""
    context, adviser = _context(described, project), profile.adviser(log)
    own = adviser.rules.own_choices
    outcome = Result.parse(result, "result", own)
    used, result_key = adviser.rules.checked(outcome), digest([digest(described), digest(result)])
    ignored = Context.unused(described, "context") + Result.unused(result, "result", own)
    if outcome.decision_id is not None:
        task = log.task(outcome.decision_id)
        if described and context.key() != task.context_key:
            warnings.warn("The context that came with the advice counts, not this.", stacklevel=3)
    else:
        place = project_of(context.project) or None
        task = (
            log.open_task("exact_key", digest(described), place)
            or log.repeated(result_key, place)
            or log.open_task("context_key", context.key(), place)
            or _unadvised(log, context, described)
        )
    if task.outcome is not None:
        if outcome.decision_id is None:
            warnings.warn(_SAME_AGAIN, stacklevel=3)
        elif outcome.facts() != task.facts or not used.items() <= task.action.items():
            warnings.warn(_ALREADY_COMPLETED, stacklevel=3)
            task = _with_facts(profile, log, task, outcome.facts() | task.facts)
        return _with_ignored(_stats(task, repeated=True), ignored)
    note = shortened(outcome.note or context.note, "the note", MAX_NOTE) or task.note
    opened, scorer = task, log.scorer()
    task = task._replace(
        action=_followed(adviser.rules, task.advice, outcome.not_followed) | used,
        workflow=outcome.workflow,
        facts=outcome.facts(),
        note=note,
    )
    if task.complained_at is not None:
        scorer = _rebuild_scorer(log, scorer.tasks).after_complaint()
        task = task._replace(complained_at=scorer.tasks)
    task = _scored(task, scorer, _past_rewards(log, task))
    log.revise(opened, task)
    log.add_outcome(task, result_key)
    log.set_scorer(scorer.after_task(task.reward))
    profile.learn(log, adviser, task)
    return _with_ignored(_stats(task, repeated=False), ignored)


def give_feedback(profile: Profile, log: Log, given: Fields) -> dict[str, Any]:
    """The result of `AlignmentEngine.record_feedback`."""
    feedback, rules = LaterFeedback.parse(given, "feedback"), profile.rules()
    named, said, ignored = _read_correction(feedback, rules)
    corrected = bool(named or (isinstance(feedback.correction, str) and feedback.correction))
    if feedback.rating is None and not (corrected or said):
        raise InputError(
            "feedback needs a rating or a correction. Try rating=4, or a correction that "
            f"names one of {', '.join(rules.options)}."
        )
    old, scorer = log.task(feedback.decision_id), log.scorer()
    task = old._replace(
        rating=feedback.rating or old.rating,
        correction=old.correction | named,
        words=list(dict.fromkeys([*old.words, *said]))[-_MOST_REMARKS:],
    )
    if task.complained_at is None and (corrected or (feedback.rating or 5) <= 2):
        task = task._replace(complained_at=scorer.tasks)
        if task.outcome is not None:  # otherwise it counts once the task is completed
            log.set_scorer(scorer := scorer.after_complaint())
    elif (old.rating or 5) <= 2 < (task.rating or 5) and not (corrected or task.correction):
        log.revise(old, task := task._replace(complained_at=None))  # the complaint is withdrawn
        scorer = _rebuild_scorer(log, scorer.tasks)
    if task.outcome is not None and task.rating != old.rating:
        task = _scored(task, scorer, tuple(task.signals.values())[-2:])
    log.revise(old, task)
    if task.outcome is not None and (task.rating, task.correction) != (old.rating, old.correction):
        profile.relearn(log, old, task)
    answer = {"decision_id": task.id, "reward": task.reward, "understood": named}
    answer["message"] = wording.feedback_message(rules, task, feedback.rating, named, bool(said))
    return _with_ignored(answer, LaterFeedback.unused(given, "feedback") + ignored)


def set_acceptance(profile: Profile, log: Log, old: Task, accepted: bool) -> None:
    """Record that the person accepted or rejected a task after it was completed."""
    if old.outcome is None:
        raise InputError(f"The task {old.id} is still open in another conversation.")
    _with_facts(profile, log, old, old.facts | {"accepted": float(accepted)})


def _with_facts(profile: Profile, log: Log, old: Task, facts: dict[str, float]) -> Task:
    """A completed task with other facts, scored and learned anew."""
    if facts == old.facts:
        return old
    task = _scored(old._replace(facts=facts), log.scorer(), tuple(old.signals.values())[-2:])
    log.revise(old, task)
    profile.relearn(log, old, task)
    return task


def delete(profile: Profile, log: Log, task: Task) -> None:
    """Remove a task, and unlearn it."""
    count = log.scorer().tasks
    log.delete(task)
    if task.outcome is not None:
        _rebuild_scorer(log, count - 1)
        profile.relearn(log, task, None)


def described(task: Task) -> dict[str, Any]:
    """The fields by which the person can recognise a task."""
    return {
        "decision_id": task.id,
        "time": task.time,
        "note": task.note and redacted(task.note),
        "project": task.project or None,
        "task_type": task.task_type,
        "tech_stack": task.stack,
        "completed": task.outcome is not None,
        "options": task.advice if task.outcome is None else task.action,
        "rating": task.rating or task.facts.get("rating"),
        "correction": task.correction,
        "words": list(map(redacted, task.words)),
    }


def _read_correction(feedback: LaterFeedback, rules: Rules) -> tuple[Action, list[str], list[str]]:
    """The options that a correction names, the person's words, and the unknown fields."""
    is_text, what = isinstance(feedback.correction, str), "feedback.correction"
    texts = [feedback.correction if is_text else None, feedback.words]
    said = list(filter(None, (shortened(text, "the words", MAX_WORDS) for text in texts)))
    if isinstance(feedback.correction, str | None):
        return {}, said, []
    named = rules.checked(Choice.parse(feedback.correction, what, rules.own_choices))
    return named, said, Choice.unused(feedback.correction, what, rules.own_choices)


def _followed(rules: Rules, advice: Action, not_followed: list[str]) -> Action:
    left_out = [name.strip().lower().replace("-", "_") for name in not_followed]
    for head in left_out:
        if head not in rules.options | advice:
            raise unknown("choice in result.not_followed:", head, rules.options)
    return {head: option for head, option in advice.items() if head not in left_out}


def _with_ignored(answer: dict[str, Any], ignored: list[str]) -> dict[str, Any]:
    return answer | {"ignored": ignored[:200]} if ignored else answer


def _context(given: Fields, project: str | None) -> Context:
    context = Context.parse(given, "context")
    return context.model_copy(update={"project": spelled_out(context.project or project)})


def _opened(log: Log, context: Context, given: Fields) -> Task:
    """Store a new decision that has no advice yet, and return it."""
    project = project_of(context.project)
    preferences = log.git_preferences(project or None)
    if preferences is None and not log.note("analyzed"):
        preferences = log.git_preferences(None)  # they were imported, and are of no one project
    usual = [preferences["tech_stack"]["primary"]] if preferences else []
    decision_id = log.add_decision(
        (context.key(), digest(given)),
        state=context.state(log.scorer().performance, usual).tolist(),
        technologies=context.technologies(usual),
        note=shortened(context.note, "the note", MAX_NOTE),
        project=project,
    )
    return log.task(decision_id)


def _rebuild_scorer(log: Log, tasks: int) -> reward.Scorer:
    imported = log.note("imported") or {"after": 0, "performance": 0.5}
    rewards = [task.reward for task in log.finished(100, imported["after"])]
    log.set_scorer(
        scorer := reward.rebuilt(tasks, log.complaints(), imported["performance"], rewards)
    )
    return scorer


def _unadvised(log: Log, context: Context, given: Fields) -> Task:
    warnings.warn(
        "No open decision has this context, so only the options that the result names get credit.",
        stacklevel=4,
    )
    return _opened(log, context, given)


def _past_rewards(log: Log, task: Task) -> tuple[float, ...]:
    names = {"agent": task.action.get("agent"), "workflow": task.workflow}
    fallbacks = reward.fallbacks(task.task_type, names["agent"], task.workflow)
    means = (log.mean_reward(task.task_type, kind, name) for kind, name in names.items())
    return tuple(b if a is None else a for a, b in zip(means, fallbacks, strict=True))


def _scored(task: Task, scorer: reward.Scorer, past_rewards: Any) -> Task:
    signals = reward.signals(task.all_facts, past_rewards)
    named = dict(zip(reward.SIGNALS, signals.tolist(), strict=True))
    return task._replace(signals=named, reward=min(float(scorer.reward(signals)), 1.0))


def _stats(task: Task, *, repeated: bool) -> dict[str, Any]:
    scores = {"reward": task.reward, "signals": task.signals}
    return scores | {"decision_id": task.id, "action": task.action, "repeated": repeated}
