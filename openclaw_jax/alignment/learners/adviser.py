"""The adviser, which applies a learner and its model to the tasks of a profile."""

import json
import math
from typing import NamedTuple

import numpy as np

from openclaw_jax.alignment.learners.actor_critic import ActorCritic
from openclaw_jax.alignment.learners.bayesian import Bayesian
from openclaw_jax.alignment.learners.learner import Learner, Model
from openclaw_jax.alignment.learners.trust import Trust
from openclaw_jax.alignment.settings import Rules
from openclaw_jax.alignment.terms import OPTIONS, Lesson, Task, by_head

# Raise this when a learner's arrays or arithmetic change, so that stored models are rebuilt.
_REVISION = 3


def make_learner(name: str, rules: Rules) -> Learner:
    """The learner of this name, configured by the settings."""
    settings, own = rules.settings, rules.settings.actor_critic
    shared: dict = {} if settings.exploration is None else {"exploration": settings.exploration}
    if name == "bayesian":
        return Bayesian(rules.sizes, **shared)
    hidden = (128, 128) if own.network == "mlp" else ()
    return ActorCritic(
        rules.sizes, hidden, own.replay, own.learning_rate, own.critic_learning_rate, **shared
    )


def fits_reference(rules: Rules) -> bool:
    """Whether the actor-critic has the layout of openclaw-alignment's files."""
    return rules.options == OPTIONS and rules.settings.actor_critic.network == "linear"


class Adviser(NamedTuple):
    """A learner with its model and the profile's rules."""

    rules: Rules
    name: str
    learner: Learner
    explores: bool
    model: Model
    trust: Trust = Trust()

    @property
    def recipe(self) -> str:
        """Everything but the log that the model depends on, as text that is stored with it."""
        settings = self.rules.settings
        own = settings.actor_critic.model_dump() if self.name == "actor_critic" else {}
        return json.dumps([_REVISION, self.name, self.rules.options, own])

    def state(self, task: Task) -> np.ndarray:
        """A task's context, as the model sees it."""
        return self.learner.state(self.model, np.array(task.state, np.float32), task.technologies)

    def confidence(self, task: Task) -> np.ndarray:
        """`[options]`: the probability that each is the best of its head for this task."""
        return self.learner.confidence(self.model, self.state(task))

    def permitted(self, task: Task) -> np.ndarray:
        """`[options]`: those that the settings allow, less any that it is too early to advise."""
        allowed = self.rules.allowed(task.task_type)
        if (asks := self.trust.asks) is not None:
            kept, other = (
                self.rules.marks({"confirmation_needed": x}) > 0 for x in (asks, not asks)
            )
            allowed = allowed & ~(other & (allowed & kept).any())
        return self.learner.permitted(self.model, self.state(task), allowed)

    def chances(self, task: Task) -> np.ndarray:
        """`[options]`: the distribution that each head is drawn from in a task's context."""
        chances = self.learner.probabilities(self.model, self.state(task), self.permitted(task))
        heads = by_head(np.asarray(chances, float), self.rules.sizes)
        if not self.explores:
            heads = [np.eye(len(head))[head.argmax()] for head in heads]
        return np.concatenate([head / head.sum() for head in heads])

    def taught(self, tasks: list[Task]) -> "Adviser":
        """The adviser after learning from these completed tasks."""
        adviser = self
        for task in tasks:
            adviser = adviser._with(self.learner.prepared(adviser.model, task.technologies))
            adviser = adviser._with(self.learner.learn(adviser.model, adviser._lesson(task)))
        return adviser

    def amended(self, old: Task, new: Task) -> "Adviser":
        """The adviser after new feedback on a task that it has already learned."""
        adviser = self._with(self.learner.prepared(self.model, new.technologies))
        lessons = adviser._lesson(old), adviser._lesson(new)
        return adviser._with(self.learner.amend(adviser.model, *lessons))

    def _with(self, model: Model) -> "Adviser":
        return self._replace(model={name: np.asarray(x) for name, x in model.items()})

    def _lesson(self, task: Task) -> Lesson:
        return Lesson(
            state=self.state(task),
            chosen=self.rules.marks(task.action),
            facts=task.all_facts,
            reward=task.reward,
            probability=task.probability if task.followed else math.nan,
            preferred=self.rules.marks(task.correction),
            advised=self.rules.marks(task.advice),
        )
