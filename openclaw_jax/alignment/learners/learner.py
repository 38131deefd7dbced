"""What the engine and the simulation need of a learner."""

from collections.abc import Sequence
from typing import Protocol

from openclaw_jax.alignment.terms import Array, Lesson

Model = dict[str, Array]


class Learner(Protocol):
    """Settings, with pure functions over a model. `[options]` holds the heads end to end."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many options each head has."""

    @property
    def memory(self) -> int | None:
        """How many of the newest tasks a model is rebuilt from; None for all."""

    def init(self, seed: Array) -> Model:
        """The model before any task."""

    def confidence(self, model: Model, state: Array) -> Array:
        """`[options]`: the model's probability that each is its head's best."""

    def probabilities(self, model: Model, state: Array, allowed: Array) -> Array:
        """`[options]`: the distribution of each head, from which it is drawn independently."""

    def learn(self, model: Model, lesson: Lesson) -> Model:
        """The model after one more task."""

    def amend(self, model: Model, before: Lesson, after: Lesson) -> Model:
        """The model after new feedback on a task that it learned long ago."""

    def permitted(self, model: Model, state: Array, allowed: Array) -> Array:
        """`[options]`: those of the allowed options that may be advised with what is known."""

    def prepared(self, model: Model, technologies: Sequence[str]) -> Model:
        """The model with room for a task's technologies."""

    def state(self, model: Model, state: Array, technologies: Sequence[str]) -> Array:
        """A task as this model sees it, from the 17 numbers and all its technologies."""
