"""Tasks, actions and results, and the array functions that all parts of alignment share.

An action has several *heads*, such as the assistant and the level of automation, and takes one
*option* for each. An array of shape `[options]` holds the options of all heads, head after head.
A *state* is a task's context as 17 numbers.

The mathematics is written once, for JAX and NumPy arrays alike. Simulations run it under `jit` and
`vmap`. The engine runs it on NumPy, so that it starts without importing JAX or compiling.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # of JAX or of NumPy
Action = dict[str, Any]  # an option for some or all of the heads

TASK_TYPES = ("T1", "T2", "T3", "T4")
TECHNOLOGIES = ("react", "vue", "fastapi", "express", "python", "javascript", "typescript", "go")
MOODS = ("focused", "relaxed", "stressed")
DANGEROUS = TASK_TYPES.index("T4")

# Where each part of the context lies in a state.
TASK, TECH, MOOD, TIME, PERFORMANCE, STATE_SIZE = slice(4), slice(4, 12), slice(12, 15), 15, 16, 17

OPTIONS: dict[str, tuple[Any, ...]] = {
    "agent": ("claude", "codex", "gemini"),
    "automation_level": ("low", "medium", "high"),
    "communication_style": ("brief", "detailed", "interactive"),
    "confirmation_needed": (False, True),
}
HEADS = tuple(OPTIONS)
SIZES = tuple(map(len, OPTIONS.values()))


class Facts(NamedTuple):
    """The numbers of a task's result. NaN stands for one that was not reported."""

    coverage: Array = math.nan  # per cent
    failed: Array = math.nan
    test_files_created: Array = math.nan
    tests_passed: Array = math.nan
    errors: Array = math.nan
    duration: Array = math.nan  # seconds
    complexity: Array = math.nan
    duplication: Array = math.nan
    lint_score: Array = math.nan
    code_adoption: Array = math.nan
    committed: Array = math.nan
    accepted: Array = math.nan
    revisions: Array = math.nan
    rewrite_percentage: Array = math.nan  # a fraction
    rating: Array = math.nan
    positive_comments: Array = math.nan  # how many
    negative_comments: Array = math.nan


class Task(NamedTuple):
    """A decision, the feedback given on it, and its outcome if it has one."""

    number: int
    id: str
    time: str
    context_key: str
    state: list[float]
    technologies: list[str]  # if empty, the flags in `state` name them all
    note: str | None
    project: str | None  # "" if it had none; None if it was stored without a record of that
    advice: Action  # empty if the result came without a request for advice
    chances: dict[str, dict[str, float]]  # the probability of drawing each option, by head
    probability: float | None  # of drawing the whole advice
    rating: float | None
    accepted: bool | None  # as the person said afterwards
    approved: bool | None  # False if they denied it, or reverted what was done unasked
    correction: Action
    once: Action  # a correction that holds for this task alone
    words: list[str]  # what the person said with their feedback
    complained_at: int | None  # how many tasks had been scored when negative feedback came
    outcome: int | None  # its place in the order of completion; None while it is open
    action: Action  # what was really used
    workflow: str
    facts: dict[str, float]
    signals: dict[str, float]
    reward: float

    @property
    def task_type(self) -> str:
        """The task's type, T1 to T4."""
        return TASK_TYPES[int(np.argmax(self.state[TASK]))]

    @property
    def stack(self) -> list[str]:
        """All of the task's technologies."""
        return self.technologies or list(itertools.compress(TECHNOLOGIES, self.state[TECH]))

    @property
    def followed(self) -> bool:
        """Whether the action that was used is the one that was advised."""
        return bool(self.advice) and self.advice == self.action

    @property
    def all_facts(self) -> Facts:
        """The numbers of the result, with any later verdict in place of the result's own."""
        later = {"rating": self.rating, "accepted": self.accepted}
        return Facts(**self.facts | {name: float(x) for name, x in later.items() if x is not None})


class Lesson(NamedTuple):
    """A completed task as arrays, which is what a learner learns from."""

    state: Array  # [17]
    chosen: Array  # [options]: 1 for those used; all 0 in a head whose option is unknown
    facts: Facts
    reward: Array
    probability: Array  # with which the whole action was drawn; NaN if it was not drawn
    preferred: Array  # [options]: 1 for those that a correction names
    advised: Array = 0.0  # [options]: 1 for those advised, where they can differ from those used


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    spaces = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((xp for xp in spaces if xp is not np), np)


def first_reported(*values: Array) -> Array:
    """The first of the values that is not NaN."""
    xp, result = namespace(*values), values[-1]
    for value in values[-2::-1]:
        result = xp.where(xp.isnan(value), result, value)
    return result


def head_matrix(sizes: Sequence[int]) -> np.ndarray:
    """`[heads, options]`: 1 where an option belongs to a head."""
    return np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)


def by_head(values: Array, sizes: Sequence[int]) -> list[Array]:
    """`[..., options]` cut into one array for each head."""
    ends = np.cumsum(sizes)
    return [values[..., end - size : end] for size, end in zip(sizes, ends, strict=True)]


def normalized(weights: Array, sizes: Sequence[int]) -> Array:
    """`[..., options]`, scaled to sum to 1 in each head."""
    heads = head_matrix(sizes)
    return weights / (weights[..., None, :] * (heads.T @ heads)).sum(-1)


def one_hot(action: Array, sizes: Sequence[int]) -> Array:
    """Encode an index per head `[..., heads]` as `[..., options]`. −1 gives zeros in its head."""
    heads = np.repeat(np.arange(len(sizes)), sizes)
    within = np.concatenate([np.arange(size) for size in sizes])
    return (action[..., heads] == within).astype(np.float32)


def pick(probabilities: Array, uniform: Array, sizes: Sequence[int]) -> Array:
    """An index per head, drawn with one uniform number in [0, 1) for each."""
    xp = namespace(probabilities, uniform)
    ends = [xp.cumsum(head) for head in by_head(probabilities, sizes)]
    return xp.stack([(end <= uniform[i] * end[-1]).sum() for i, end in enumerate(ends)])


def state_vector(task: Array, stack: Array, mood: Array, hour: Array, performance: Array) -> Array:
    """The state `[17]`, from the indices of task type and mood and a flag for each technology."""
    xp = namespace(task, stack, mood, hour, performance)
    stack = xp.where(xp.any(stack), stack, np.array(TECHNOLOGIES) == "python")
    parts = [np.arange(len(TASK_TYPES)) == task, stack, np.arange(len(MOODS)) == mood]
    return xp.concatenate([*parts, xp.stack([hour / 24, performance])], dtype=np.float32)
