"""What the engine acts on today, and why. That needs less evidence than a finding does."""

import collections
from typing import Any

import numpy as np

from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.reports.wording import phrase, trust_reason
from openclaw_jax.alignment.terms import Task

BEST_GUESS = "that is my best guess so far"
_USUAL = 0.75  # the share of the draws from which an option is the usual advice
_NEWEST = 20  # tasks whose contexts count


def practice(adviser: Adviser, tasks: list[Task], corrected: list[Task]) -> dict[str, Any]:
    """For each head that has a usual option in ordinary tasks: that `option`, and `why`.

    Args:
        adviser: The one whose advice is described.
        tasks: Completed tasks, which give the contexts.
        corrected: The tasks with corrections, in any project, since all of them shape the advice.
    """
    rules, ordinary = adviser.rules, [x for x in tasks if x.task_type != "T4"][-_NEWEST:]
    shown = ordinary or [x for x in corrected if x.task_type != "T4"][-_NEWEST:]
    chances = rules.by_option(np.mean([adviser.chances(x) for x in shown], 0)) if shown else {}
    asked, found = wishes(corrected), {}
    for head in rules.options:
        option = max(chances[head], key=chances[head].__getitem__) if chances else None
        if head in rules.pinned:
            found[head] = rules.pinned[head], "you pinned it"
        elif option is None or chances[head][option] < _USUAL:
            continue
        elif head == "confirmation_needed" and adviser.trust.asks is option:
            found[head] = option, trust_reason(adviser.trust)
        elif count := asked[head, option]:
            times = {1: "once", 2: "twice"}.get(count, f"{count} times")
            found[head] = option, f"you asked for that {times}"
        elif sum(rules.by_option(adviser.permitted(shown[-1]))[head].values()) == 1:
            is_early = sum(rules.by_option(rules.allowed("T2"))[head].values()) > 1
            why = "it is too early for anything bolder" if is_early else "you allow no other"
            found[head] = option, why
        else:
            found[head] = option, BEST_GUESS
    return {head: {"option": option, "why": why} for head, (option, why) in found.items()}


def wishes(corrected: list[Task]) -> collections.Counter[tuple[str, Any]]:
    """How often each option was asked for. A denied approval is no such wish."""
    return collections.Counter(
        (head, option)
        for task in corrected
        for head, option in task.correction.items()
        if not (option is True and task.approved is False)
    )


def in_words(head: str, usual: dict[str, Any]) -> str:
    """One entry of `practice` as a sentence."""
    limit = ", except for what is dangerous" if usual["option"] is False else ""
    return f"I advise {phrase(head, usual['option'])}{limit}, since {usual['why']}."
