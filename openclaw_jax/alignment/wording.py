"""What was learned, in plain words and as the figures behind them."""

from typing import Any

import numpy as np

from openclaw_jax.alignment import evidence, terms
from openclaw_jax.alignment.log import Action, Task
from openclaw_jax.alignment.profile import Adviser
from openclaw_jax.alignment.settings import Rules

Beliefs = dict[str, dict[Any, float]]  # the probability that each option is its head's best
_SURE = 0.65
_FEWEST_TASKS, _TASKS_PER_GROUP = 5, 100
_GROUPS = [
    *(f"{name} tasks" for name in terms.TASK_TYPES),
    *(f"{name} tasks" for name in terms.TECHNOLOGIES),
    *(f"when {mood}" for mood in terms.MOODS),
]
_TOPICS = ("the assistant", "automation", "communication", "confirmation")


def phrase(head: str, option: Any) -> str:
    """One option as a noun phrase."""
    if head == "confirmation_needed":
        return "asking for confirmation" if option else "going ahead unasked"
    return {
        "automation_level": f"{option} automation",
        "communication_style": f"{option} communication",
    }.get(head, option)


def reasons(rules: Rules, task_type: str, advice: Action, best: Beliefs) -> list[str]:
    """One sentence for each head of a piece of advice."""
    allowed = rules.by_option(rules.allowed(task_type))

    def reason(head: str, option: Any) -> str:
        rivals = {other: best[head][other] for other, open_ in allowed[head].items() if open_}
        chance, leader = best[head][option], max(rivals, key=rivals.__getitem__)
        if head == "confirmation_needed" and rules.must_confirm(task_type):
            return "a T4 task is dangerous"
        if len(rivals) == 1:
            return "the settings allow nothing else"
        if rivals[leader] - min(rivals.values()) < 0.1:
            return "no preference is known yet for such a task"
        if rivals[leader] > chance:
            return f"a trial; {phrase(head, leader)} is likelier to be best ({rivals[leader]:.0%})"
        return f"likeliest to be best for such a task ({chance:.0%})"

    return [f"{phrase(*item)}: {reason(*item)}." for item in advice.items()]


def summary(adviser: Adviser, tasks: list[Task], preferences: Any) -> dict[str, Any]:
    """The report. A group's beliefs are the mean over its newest tasks' contexts."""
    states = np.array([task.state for task in tasks], np.float32).reshape(-1, terms.STATE_SIZE)
    groups = {"all tasks": states} | {g: states[states[:, i] > 0] for i, g in enumerate(_GROUPS)}
    beliefs, counts = {}, {}
    for name, members in groups.items():
        if len(members) >= _FEWEST_TASKS:
            newest = members[-_TASKS_PER_GROUP:]
            mean = np.mean([adviser.learner.confidence(adviser.model, x) for x in newest], 0)
            beliefs[name], counts[name] = adviser.rules.by_option(mean), len(members)
    findings = (
        _findings(beliefs, adviser.rules, tasks)
        if beliefs
        else [f"{len(tasks)} completed task(s) say too little."]
    )
    trust = _trust(adviser)
    if beliefs and trust:
        findings.append(f"Most of this was learned from: {', '.join(list(trust)[:3])}.")
    if preferences:
        stack, workflow = preferences["tech_stack"], preferences["workflow"]
        findings.append(
            f"In git history, the main technology is {stack['primary']}, and "
            f"{workflow['test_ratio']:.0%} of commits touch tests."
        )
    return {
        "learner": adviser.name,
        "tasks": len(tasks),
        "findings": findings,
        "groups": {name: {"tasks": counts[name], "best": best} for name, best in beliefs.items()},
        "evidence": trust,
        "rewards": [round(task.reward, 3) for task in tasks],
        "latest": [task.id for task in tasks[:-6:-1]],
        "preferences": preferences,
    }


def _findings(beliefs: dict[str, Beliefs], rules: Rules, tasks: list[Task]) -> list[str]:
    if len({repr(task.known) for task in tasks}) == 1 and not any(t.correction for t in tasks):
        return ["Every task was reported in the same way, which shows no preference."]
    findings = []
    for head, topic in zip(terms.HEADS, _TOPICS, strict=True):
        if len(rules.options[head]) == 1:
            continue
        tried = {part[head] for t in tasks for part in (t.action, t.correction) if head in part}
        if len(tried) < 2:
            findings.append(f"For {topic}, no two options have been compared.")
            continue
        leaders = {
            group: max(best[head].items(), key=lambda item: item[1])
            for group, best in beliefs.items()
        }
        usual, chance = leaders.pop("all tasks")
        if chance >= _SURE:
            findings.append(f"You mostly prefer {phrase(head, usual)} ({chance:.0%} likely).")
        else:
            usual = None
            findings.append(f"For {topic}, no option is clearly best overall.")
        findings += [
            f"{group.capitalize() if group.startswith('when') else f'For {group}'}, you prefer "
            f"{phrase(head, option)} ({chance:.0%} likely)."
            for group, (option, chance) in leaders.items()
            if option != usual and chance >= _SURE
        ]
    return findings


def _trust(adviser: Adviser) -> dict[str, float]:
    """Each reported channel's share of the recent information, largest first."""
    sums = adviser.model.get("channels")
    if sums is None or not sums[0].any():
        return {}
    slope, noise = evidence.fit(sums)
    shares = sums[0] * slope**2 / noise
    named = zip(evidence.CHANNELS, (shares / shares.sum()).tolist(), strict=True)
    return {name: x for name, x in sorted(named, key=lambda item: -item[1]) if x >= 0.005}
