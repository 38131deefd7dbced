"""Simulated users as a table of every action's outcome, so that all learners meet the same ones."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

Fields = dict[str, Any]
OPTIONS = {
    "agent": ("claude", "codex", "gemini"),
    "automation_level": ("low", "medium", "high"),
    "communication_style": ("brief", "detailed", "interactive"),
    "confirmation_needed": (False, True),
}
ACTIONS = [dict(zip(OPTIONS, row, strict=True)) for row in itertools.product(*OPTIONS.values())]
_STACK = ("react", "vue", "fastapi", "express", "python", "javascript", "typescript", "go")
_GROUPS = {
    "test_result": ("coverage", "failed"),
    "metrics": ("lint_score",),
    "user_feedback": ("accepted", "revisions", "rewrite_percentage", "rating", "positive_comments"),
}
# Two functions: one gives advice for a context; the other learns from context, result and reward.
Learner = tuple[Callable[[Fields], Fields], Callable[[Fields, Fields, float], object]]


def context_of(state: np.ndarray) -> Fields:
    return {
        "task_type": f"T{state[:4].argmax() + 1}",
        "tech_stack": list(itertools.compress(_STACK, state[4:12])),
        "user_mood": ("focused", "relaxed", "stressed")[state[12:15].argmax()],
        "time_of_day": float(24 * state[15]),
    }


def result_of(names: np.ndarray, facts: np.ndarray) -> Fields:
    result = {str(k): float(x) for k, x in zip(names, facts, strict=True) if not np.isnan(x)}
    if "positive_comments" in result:
        result["positive_comments"] = ["good"] * int(result["positive_comments"])
    groups = {
        group: {k: result.pop(k) for k in keys if k in result} for group, keys in _GROUPS.items()
    }
    return result | groups


def scores(table: dict[str, np.ndarray], new_learner: Callable[[int], Learner]) -> np.ndarray:
    """`[2, users]`: the score over the first 50 tasks, and over the last 50."""
    satisfaction = table["satisfaction"]
    got = np.zeros(satisfaction.shape[:2])
    for user, states in enumerate(table["states"]):
        advise, tell = new_learner(user)
        for task, context in enumerate(map(context_of, states)):
            advice = advise(context)
            action = {head: advice[head] for head in OPTIONS}
            at = user, task, ACTIONS.index(action)
            result = result_of(table["names"], table["facts"][at])
            tell(context, result | action, float(table["reward"][at]))
            got[user, task] = satisfaction[at]
    gained, possible = (x - satisfaction.mean(-1) for x in (got, satisfaction.max(-1)))
    return np.array(
        [gained[:, s].sum(1) / possible[:, s].sum(1) for s in (np.s_[:50], np.s_[-50:])]
    )
