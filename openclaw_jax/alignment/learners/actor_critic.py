"""The multi-head actor-critic of openclaw-alignment 1.0.0, as a learner."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from openclaw_jax.alignment.learners.learner import Model
from openclaw_jax.alignment.learners.networks import Networks
from openclaw_jax.alignment.terms import Array, Lesson, namespace, normalized


@dataclasses.dataclass(frozen=True)
class ActorCritic(Networks):
    """Draws from the actor's softmax. JAX is imported only to initialise or train a model."""

    def init(self, seed: Array = 0) -> Model:
        from openclaw_jax.alignment.learners.gradients import initial

        return initial(self, seed)

    def learn(self, model: Model, lesson: Lesson) -> Model:
        """Learn a task as an episode of one step. Heads with an unknown option do not change."""
        from openclaw_jax.alignment.learners.gradients import learn_task

        return learn_task(self, model, lesson)

    def amend(self, model: Model, before: Lesson, after: Lesson) -> Model:
        """A gradient step cannot be taken back, so the task is learned once more."""
        return model if after.reward == before.reward else self.learn(model, after)

    def permitted(self, model: Model, state: Array, allowed: Array) -> Array:
        """Every allowed option: like openclaw-alignment, it does not start cautiously."""
        return allowed

    def prepared(self, model: Model, technologies: Sequence[str]) -> Model:
        return model

    def state(self, model: Model, state: Array, technologies: Sequence[str]) -> Array:
        """The state `[17]` as it is, since openclaw-alignment's networks take nothing else."""
        return state

    def confidence(self, model: Model, state: Array) -> Array:
        """The softmax itself, which is not calibrated."""
        logs = self.log_probabilities(model, state)
        return namespace(logs).exp(logs)

    def probabilities(self, model: Model, state: Array, allowed: Array) -> Array:
        uniform = normalized(allowed.astype(np.float32), self.sizes)
        softmax = normalized((self.confidence(model, state) + 1e-30) * allowed, self.sizes)
        return (1 - self.exploration) * softmax + self.exploration * uniform
