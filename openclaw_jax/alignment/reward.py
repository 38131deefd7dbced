"""The eleven signals, their changing weights, and the reward."""

import functools
from typing import NamedTuple

import numpy as np

from openclaw_jax.alignment.terms import Array, Facts, first_reported, namespace

BASE_WEIGHTS = {
    "test_coverage": 0.15,
    "code_quality": 0.10,
    "bug_count": 0.10,
    "task_time": 0.05,
    "acceptance_rate": 0.15,
    "adoption_rate": 0.10,
    "rewrite_rate": 0.05,
    "user_rating": 0.15,
    "feedback_count": 0.05,
    "agent_preference": 0.05,
    "workflow_preference": 0.05,
}
SIGNALS = tuple(BASE_WEIGHTS)
MATURE_AFTER = 20  # tasks
_LEAST_WEIGHT = 0.005

# The values of the two preference signals while there is no past reward to average.
AGENT_FALLBACKS = {
    ("T1", "claude"): 0.9,
    ("T2", "claude"): 0.8,
    ("T3", "codex"): 0.9,
    ("T4", "codex"): 0.95,
}
WORKFLOW_FALLBACKS = {"tdd": 0.9, "test_first": 0.85}


def _factors(**factors: float) -> np.ndarray:
    return np.array([factors.get(name, 1.0) for name in SIGNALS])


_AT_START = _factors(acceptance_rate=1.5, adoption_rate=1.3, user_rating=1.5)
_WHEN_MATURE = _factors(
    test_coverage=1.5, code_quality=1.3, agent_preference=1.5, workflow_preference=1.3
)
_ON_COMPLAINT = _factors(
    agent_preference=0.8,
    workflow_preference=0.8,
    user_rating=1.3,
    feedback_count=1.2,
    code_quality=1.2,
    test_coverage=1.2,
)


def fallbacks(task_type: str, agent: str | None, workflow: str) -> tuple[float, float]:
    """The agent's and the workflow's preference signal before any reward was seen for them."""
    return AGENT_FALLBACKS.get((task_type, agent or ""), 0.5), WORKFLOW_FALLBACKS.get(workflow, 0.6)


def signals(facts: Facts, past_rewards: tuple[Array, Array]) -> Array:
    """The signals `[11]`, each in 0..1, in the order of `SIGNALS`.

    Args:
        facts: What was reported.
        past_rewards: The mean past reward of this task type with this agent, and with this
            workflow; or their `fallbacks`.
    """
    f, xp, first = facts, namespace(*facts, *past_rewards), first_reported
    estimated = 0.5 * (f.test_files_created > 0) + 0.3 * (f.tests_passed > 0)
    quality = (
        5
        + 0.3 * (10 - first(f.complexity, 5.0))
        + 2 * (1 - first(f.duplication, 0.1))
        + 1.5 * first(f.lint_score, 0.8)
    )
    acceptance = first(f.accepted, 1 - 0.2 * f.revisions, 1.0)
    values = [
        xp.where(f.coverage > 0, f.coverage / 100, estimated),
        quality / 10,
        1 - (first(f.failed, 0.0) + first(f.errors, 0.0)) / 10,
        1 - first(f.duration, 0.0) / 3600,
        acceptance,
        first(f.code_adoption, f.committed, 1.0),
        1 - first(f.rewrite_percentage, f.revisions / 3, 0.0),
        (first(f.rating, xp.where(acceptance == 1, 4.0, 2.0)) - 1) / 4,
        first(f.positive_comments, 0.0) / 10,
        *past_rewards,
    ]
    return xp.clip(xp.stack(values), 0, 1)


class Scorer(NamedTuple):
    """What scoring carries from task to task."""

    weights: Array  # [11], summing to 1
    tasks: Array  # how many have been scored
    performance: Array  # a running mean of their rewards

    @classmethod
    def create(cls) -> "Scorer":
        """The scorer before the first task."""
        return cls(_scaled(np.array(list(BASE_WEIGHTS.values())), _AT_START), 0, 0.5)

    def reward(self, signals: Array) -> Array:
        """The weighted sum of the signals `[..., 11]`."""
        return (self.weights * signals).sum(-1)

    def after_task(self, reward: Array) -> "Scorer":
        """The scorer after one more task with this reward."""
        xp, tasks = namespace(reward, *self), self.tasks + 1
        weights = xp.where(tasks == MATURE_AFTER, _scaled(self.weights, _WHEN_MATURE), self.weights)
        return Scorer(weights, tasks, 0.7 * self.performance + 0.3 * reward)

    def after_complaint(self) -> "Scorer":
        """The scorer after a correction or a poor rating. No weight falls below 0.005."""
        weights = _scaled(self.weights, _ON_COMPLAINT)
        allowed = weights.min() >= _LEAST_WEIGHT
        return self._replace(weights=namespace(weights).where(allowed, weights, self.weights))


def steady_reward(signals: np.ndarray) -> np.ndarray:
    """The reward of signals `[..., 11]` at the initial weights, so that tasks are comparable.

    The two preference signals are left out, since they are means of past rewards.
    """
    weights = Scorer.create().weights[:-2]
    return signals[..., :-2] @ weights / weights.sum()


def rebuilt(tasks: int, complaints: list[int], performance: float, rewards: list[float]) -> Scorer:
    """The scorer after `tasks` tasks.

    Args:
        tasks: How many tasks were scored.
        complaints: For each complaint, how many had been scored when it came.
        performance: Recent performance before `rewards`.
        rewards: The rewards of the latest tasks, the oldest first.
    """
    scorer, early = Scorer.create(), sum(at < MATURE_AFTER for at in complaints)
    for _ in range(early):
        scorer = scorer.after_complaint()
    if tasks >= MATURE_AFTER:
        scorer = scorer._replace(weights=_scaled(scorer.weights, _WHEN_MATURE))
    for _ in complaints[early:]:
        scorer = scorer.after_complaint()
    recent = functools.reduce(Scorer.after_task, rewards, Scorer(scorer.weights, 0, performance))
    return Scorer(scorer.weights, tasks, recent.performance)


def _scaled(weights: Array, factors: np.ndarray) -> Array:
    return weights * factors / (weights * factors).sum()
