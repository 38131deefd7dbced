"""What the engine does with a task: advise, complete, revise and delete.

Each function works inside the caller's transaction, so that the plugin can combine several.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from openclaw_jax.alignment import reward, terms
from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.projects import project_of, spelled_out
from openclaw_jax.alignment.records import MAX_NOTE, Context, Result, digest, shortened
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.alignment.reports import wording
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.store import standing_preferences
from openclaw_jax.alignment.store.log import Log
from openclaw_jax.alignment.store.profile import Profile
from openclaw_jax.alignment.technologies import technologies
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.core.errors import unknown

Fields = Mapping[str, Any]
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
    advice = draw(adviser, log, task, entropy)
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
    return with_ignored(answer, Context.unused(given, "context"))


def draw(adviser: Adviser, log: Log, task: Task, entropy: list[int] | None) -> Action:
    """Draw an open task's advice, and store it."""
    rules, chances = adviser.rules, adviser.chances(task)
    uniform = np.random.default_rng(entropy).random(len(rules.sizes))
    heads = zip(rules.options.items(), terms.pick(chances, uniform, rules.sizes), strict=True)
    advice = {head: options[pick] for (head, options), pick in heads}
    log.set_advice(task, advice, rules.by_option(chances), chances[rules.marks(advice) > 0].prod())
    return advice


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
            task = revise(profile, log, task, task._replace(facts=outcome.facts() | task.facts))
        return with_ignored(_stats(task, repeated=True), ignored)
    note = shortened(outcome.note or context.note, "the note", MAX_NOTE) or task.note
    opened, scorer = task, log.scorer()
    task = task._replace(
        action=_followed(adviser.rules, task.advice | task.once, outcome.not_followed) | used,
        approved=outcome.approved if task.approved is None else task.approved,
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
    return with_ignored(_stats(task, repeated=False), ignored)


def revise(profile: Profile, log: Log, old: Task, task: Task) -> Task:
    """Store a task whose feedback or facts have changed, and score and learn it anew."""
    scorer = log.scorer()
    if task.outcome is not None and old.complained_at is None and task.complained_at is not None:
        log.set_scorer(scorer := scorer.after_complaint())  # an open task counts once completed
    elif old.complained_at is not None and task.complained_at is None:
        log.revise(old, old := old._replace(complained_at=None))
        scorer = _rebuild_scorer(log, scorer.tasks)
    is_rescored = (task.facts, task.rating, task.accepted) != (old.facts, old.rating, old.accepted)
    if task.outcome is not None and is_rescored:
        task = _scored(task, scorer, tuple(task.signals.values())[-2:])
    log.revise(old, task)
    if task.outcome is not None and (is_rescored or task.correction != old.correction):
        profile.relearn(log, old, task)
    return task


def empty(profile: Profile, log: Log, folder: str | None) -> Task:
    """A completed task in which nothing was advised or done."""
    task = _opened(log, _context({}, folder), {})
    complete(profile, log, {}, {"decision_id": task.id})
    return log.task(task.id)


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
        "options": task.advice | task.once if task.outcome is None else task.action,
        "rating": task.rating or task.facts.get("rating"),
        "accepted": task.accepted,
        "approved": task.approved,
        "correction": task.correction,
        "words": list(map(redacted, task.words)),
    }


def _followed(rules: Rules, advice: Action, not_followed: list[str]) -> Action:
    left_out = [name.strip().lower().replace("-", "_") for name in not_followed]
    for head in left_out:
        if head not in rules.options | advice:
            raise unknown("choice in result.not_followed:", head, rules.options)
    return {head: option for head, option in advice.items() if head not in left_out}


def with_ignored(answer: dict[str, Any], ignored: list[str]) -> dict[str, Any]:
    """An answer that lists the fields which had no effect."""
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
    scorer = reward.rebuilt(tasks, log.complaints(), imported["performance"], rewards)
    log.set_scorer(scorer)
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
