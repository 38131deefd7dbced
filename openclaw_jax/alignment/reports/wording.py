"""Advice and feedback in plain words."""

from typing import Any

from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.terms import Action, Task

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
        withheld = [other for other in rivals if not permitted[head][other]]
        if withheld and rivals[withheld[0]] > chance - 0.1:
            return f"{phrase(head, withheld[0])} has not been earned yet"
        if rivals[leader] - min(rivals.values()) < 0.1:
            return "no preference is known yet for such a task"
        if rivals[leader] > chance:
            return f"a trial; {phrase(head, leader)} is likelier to be best ({rivals[leader]:.0%})"
        return f"likeliest to be best for such a task ({chance:.0%})"

    return [f"{phrase(*item)}: {reason(*item)}." for item in advice.items()]


def feedback_message(
    rules: Rules, task: Task, rating: float | None, named: Action, has_words: bool
) -> str:
    """What a piece of feedback has changed, and what it has not."""
    parts = [f"the rating of {rating:g}"] if rating is not None else []
    parts += [f"the wish for {phrase(*item)}" for item in named.items()]
    when = "" if task.outcome is not None else ", which counts from the task's end"
    sentences = [f"Recorded {' and '.join(parts)}{when}."] if parts else []
    if not named and (has_words or rating is None):
        sentences.append(
            "The words were kept, but not understood, so they change no option. For that, send "
            f"a correction that names what the person wants ({options_in_words(rules)}), or "
            "remember the words as a standing preference."
        )
    return " ".join(sentences)
