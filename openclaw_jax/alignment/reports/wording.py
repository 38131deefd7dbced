"""Advice and feedback in plain words."""

from typing import Any

from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.learners.trust import Trust
from openclaw_jax.alignment.records import LaterFeedback
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.terms import Action, Task
from openclaw_jax.alignment.words.understanding import Meaning

Beliefs = dict[str, dict[Any, float]]  # the probability that each option is its head's best
_TOPICS = {
    "agent": "the assistant",
    "automation_level": "automation",
    "communication_style": "communication",
    "confirmation_needed": "confirmation",
}


def topic(head: str) -> str:
    """A head's name as it reads in a sentence."""
    return _TOPICS.get(head, head.replace("_", " "))


def phrase(head: str, option: Any) -> str:
    """One option as a noun phrase."""
    if head == "confirmation_needed":
        return "asking for confirmation" if option else "going ahead unasked"
    if head == "agent":
        return option
    return f"{option} {topic(head)}" if head in _TOPICS else f"{option} for {topic(head)}"


def options_in_words(rules: Rules) -> str:
    """Every head with its options, as a correction names them."""
    return "; ".join(
        f"{head}: {', '.join(str(option).lower() for option in options)}"
        for head, options in rules.options.items()
    )


def reasons(adviser: Adviser, task: Task, advice: Action, best: Beliefs) -> list[str]:
    """One sentence for each head of a piece of advice."""
    rules = adviser.rules
    allowed, permitted = map(
        rules.by_option, (rules.allowed(task.task_type), adviser.permitted(task))
    )

    def reason(head: str, option: Any) -> str:
        rivals = {other: best[head][other] for other, open_ in allowed[head].items() if open_}
        chance, leader = best[head][option], max(rivals, key=rivals.__getitem__)
        if head == "confirmation_needed" and rules.must_confirm(task.task_type):
            return "a T4 task is dangerous"
        if len(rivals) == 1:
            return "the settings allow nothing else"
        if head == "confirmation_needed" and adviser.trust.asks is option:
            return trust_reason(adviser.trust)
        withheld = [other for other in rivals if not permitted[head][other]]
        if withheld and rivals[withheld[0]] > chance - 0.1:
            return f"{phrase(head, withheld[0])} has not been earned yet"
        if rivals[leader] - min(rivals.values()) < 0.1:
            return "no preference is known yet for such a task"
        if rivals[leader] > chance:
            return f"a trial; {phrase(head, leader)} is likelier to be best ({rivals[leader]:.0%})"
        return f"likeliest to be best for such a task ({chance:.0%})"

    return [f"{phrase(*item)}: {reason(*item)}." for item in advice.items()]


def trust_reason(trust: Trust) -> str:
    """Why the person is asked or not, if their approvals decide that."""
    if not trust.asks:
        return f"you let the last {trust.run} tasks through"
    return (
        f"you denied, rejected or reverted {trust.objections} recent task(s); that ends once "
        f"{trust.needed - trust.run} more go through"
    )


def feedback_message(
    rules: Rules, task: Task, feedback: LaterFeedback, named: Action, has_words: bool
) -> str:
    """What a piece of feedback has changed, and what it has not."""
    parts = _parts(feedback.rating, feedback.accepted, named)
    when = "" if task.outcome is not None else ", which is learned when the task ends"
    when = ", for this task only" if feedback.once and named else when
    sentences = [f"Recorded {' and '.join(parts)}{when}."] if parts else []
    if has_words and not named and feedback.accepted is None:
        sentences.append(
            "The words were kept, but not understood, so they change no option. For that, send "
            f"a correction that names what the person wants ({options_in_words(rules)}), or "
            "remember the words as a standing preference."
        )
    return " ".join(sentences)


def notice(meaning: Meaning) -> str:
    """What a person is told when their words were taken as feedback."""
    what = " and ".join(_parts(None, meaning.accepted, meaning.correction))
    when = ", for this task only" if meaning.once else ""
    return f"Noted {what}{when}. `openclaw-jax align undo` takes that back."


def undo_message(old: Task, new: Task) -> str:
    """What undoing a piece of feedback took back."""
    named = dict(
        old.correction.items() - new.correction.items() | old.once.items() - new.once.items()
    )
    rating, accepted = (
        getattr(old, x) if getattr(old, x) != getattr(new, x) else None
        for x in ("rating", "accepted")
    )
    return f"Took back {' and '.join(_parts(rating, accepted, named)) or 'the last feedback'}."


def _parts(rating: float | None, accepted: bool | None, named: Action) -> list[str]:
    parts = [f"the rating of {rating:g}"] if rating is not None else []
    if accepted is not None:
        parts.append(f"that the work was {'good' if accepted else 'not right'}")
    return parts + [f"the wish for {phrase(*item)}" for item in named.items()]
