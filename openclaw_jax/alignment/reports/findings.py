"""The report on what was learned about the person. It states only what the log supports."""

import collections
from typing import Any

import numpy as np

from openclaw_jax.alignment import reward, terms
from openclaw_jax.alignment.learners import evidence
from openclaw_jax.alignment.learners.adviser import Adviser
from openclaw_jax.alignment.reports.leads import leads
from openclaw_jax.alignment.reports.practice import BEST_GUESS, in_words, practice, wishes
from openclaw_jax.alignment.reports.wording import Beliefs, phrase, topic
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.terms import Task

ALL = "all tasks"
_FEWEST_TASKS, _TASKS_PER_GROUP, _MOST_TECHNOLOGIES = 5, 100, 16
# By how many standard deviations an option must lead its rivals. There are many groups, so a lead
# in one of them more often arises by chance. Both were set on simulated users without a preference.
LEAD_OVERALL, LEAD_IN_A_GROUP = 2.3, 2.6
_MOST_EXCEPTIONS = 0.4  # the share of tasks beyond which no option is "mostly" preferred


def summary(
    adviser: Adviser, tasks: list[Task], corrected: list[Task], preferences: Any
) -> dict[str, Any]:
    """The result of `AlignmentEngine.report`. A group's beliefs average its newest tasks'."""
    groups = {name: group for name, group in _groups(tasks).items() if len(group) >= _FEWEST_TASKS}
    newest = {name: group[-_TASKS_PER_GROUP:] for name, group in groups.items()}
    looked_at = {task.id: task for group in newest.values() for task in group}
    confidence = {name: adviser.confidence(task) for name, task in looked_at.items()}
    beliefs = {
        name: adviser.rules.by_option(np.mean([confidence[task.id] for task in group], 0))
        for name, group in newest.items()
    }
    usual, asked = practice(adviser, tasks, corrected), wishes(corrected)
    # What the person has said or shown needs no proof from the results.
    settled = {head for head, _ in asked} | adviser.rules.pinned.keys()
    settled |= set() if adviser.trust.asks is None else {"confirmation_needed"}
    findings = [f"With {len(tasks)} completed task(s), it is too early for findings."]
    sources = _channel_shares(adviser)
    if groups:
        findings = _findings(adviser.rules, groups, beliefs, settled)
        if sources:
            findings.append(f"Most of this was learned from: {', '.join(list(sources)[:3])}.")
    for head, found in usual.items():
        if found["why"] == BEST_GUESS and _favourite_sentence(head, found["option"]) in findings:
            found["why"] = "it has clearly gone best"
    findings = [*(in_words(*item) for item in usual.items() if tasks), *findings]
    # The advice holds everywhere, but only the corrections of these tasks are listed.
    if listed := ", ".join(f"{phrase(*item)} ({n})" for item, n in wishes(tasks).most_common(8)):
        findings.append(f"In corrections, you chose {listed}.")
    if preferences:
        stack, workflow = preferences["tech_stack"], preferences["workflow"]
        findings.append(
            f"In git history, the main technology is {stack['primary']}, and "
            f"{workflow['test_ratio']:.0%} of commits touch tests."
        )
    steady = [reward.steady_reward(np.array(list(task.signals.values()))) for task in tasks]
    usage = collections.Counter(task.action["agent"] for task in tasks if "agent" in task.action)
    return {
        "learner": adviser.name,
        "tasks": len(tasks),
        "agent_usage": dict(usage),
        "findings": findings,
        "practice": usual,
        "groups": {name: {"tasks": len(groups[name]), "best": x} for name, x in beliefs.items()},
        "evidence": sources,
        "rewards": [round(task.reward, 3) for task in tasks],
        "steady_rewards": [round(float(x), 3) for x in steady],
        "latest": [task.id for task in tasks[:-6:-1]],
        "preferences": preferences,
    }


def _groups(tasks: list[Task]) -> dict[str, list[Task]]:
    groups = {ALL: tasks}
    for name in terms.TASK_TYPES:
        groups[f"{name} tasks"] = [task for task in tasks if task.task_type == name]
    usual = collections.Counter(name for task in tasks for name in task.stack)
    for name, _ in usual.most_common(_MOST_TECHNOLOGIES):
        groups.setdefault(f"{name} tasks", [task for task in tasks if name in task.stack])
    for i, mood in enumerate(terms.MOODS):
        groups[f"when {mood}"] = [task for task in tasks if task.state[terms.MOOD][i]]
    return groups


def _findings(
    rules: Rules, groups: dict[str, list[Task]], beliefs: dict[str, Beliefs], settled: set[str]
) -> list[str]:
    tasks, names = groups[ALL], [name for name in groups if name != ALL]
    if len({repr(task.all_facts) for task in tasks}) == 1:
        alike = "Every task was reported in the same way, which shows no preference."
        return [] if settled else [alike]
    ids = [{task.id for task in groups[name]} for name in names]
    in_group = np.array([[task.id in group for group in ids] for task in tasks], bool)
    by_group = dict(zip([ALL, *names], leads(rules, tasks, in_group), strict=True))

    def favourite(group: str, head: str) -> Any:
        """The option that the log shows to be best, if the learner still agrees; else None."""
        option, lead = by_group[group][head]
        needed = LEAD_OVERALL if group == ALL else LEAD_IN_A_GROUP
        return option if lead >= needed and beliefs[group][head][option] >= 0.5 else None

    def open_question(head: str, why: str = "") -> list[str]:
        return [] if head in settled else [f"For {topic(head)}, I cannot tell yet{why}."]

    findings = []
    for head in by_group[ALL]:
        if len({task.action[head] for task in tasks if head in task.action}) < 2:
            findings += open_question(head, ": no two options were compared")
            continue
        usual, in_groups = favourite(ALL, head), [favourite(name, head) for name in names]
        excepted = in_group[:, [option not in (None, usual) for option in in_groups]].any(1)
        if excepted.mean() > _MOST_EXCEPTIONS:
            usual = None
        sentences = [] if usual is None else [_favourite_sentence(head, usual)]
        for name, option in zip(names, in_groups, strict=True):
            if option not in (None, usual):
                where = name.capitalize() if name.startswith("when ") else f"For {name}"
                sentences.append(f"{where}, you prefer {phrase(head, option)}.")
        findings += sentences or open_question(head)
    return findings


def _favourite_sentence(head: str, option: Any) -> str:
    return f"You mostly prefer {phrase(head, option)}."


def _channel_shares(adviser: Adviser) -> dict[str, float]:
    """Each reported channel's share of the recent information, largest first."""
    sums = adviser.model.get("channels")
    if sums is None or not sums[0].any():
        return {}
    slope, noise = evidence.fit(sums)
    shares = sums[0] * slope**2 / noise
    named = zip(evidence.CHANNELS, (shares / shares.sum()).tolist(), strict=True)
    return {name: x for name, x in sorted(named, key=lambda item: -item[1]) if x >= 0.005}
