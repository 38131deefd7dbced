"""What the engine and the simulation need of a learner."""

from collections.abc import Sequence
from typing import Protocol

from openclaw_jax.alignment.terms import Array, Lesson

Model = dict[str, Array]


class Learner(Protocol):
    """A learner's settings, with pure functions of a model, which is a dictionary of arrays."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many options each head has."""

    @property
    def memory(self) -> int | None:
        """How many of the newest tasks a model is rebuilt from; None for all."""

    def init(self, seed: Array) -> Model:
        """The model before any task."""

    def confidence(self, model: Model, state: Array) -> Array:
        """`[options]`: the probability that each option is the best of its head."""

    def probabilities(self, model: Model, state: Array, allowed: Array) -> Array:
        """`[options]`: the distribution of each head, from which it is drawn independently."""

    def learn(self, model: Model, lesson: Lesson) -> Model:
        """The model after one more task."""

    def amend(self, model: Model, before: Lesson, after: Lesson) -> Model:
        """The model after new feedback on a task that is too old to replay."""

    def permitted(self, model: Model, state: Array, allowed: Array) -> Array:
        """`[options]`: the allowed options, less those that it is too early to advise."""

    def prepared(self, model: Model, technologies: Sequence[str]) -> Model:
        """The model, extended with coefficients for any technologies that are new to it."""

    def state(self, model: Model, state: Array, technologies: Sequence[str]) -> Array:
        """The model's input for a task, from its state `[17]` and all its technologies."""
