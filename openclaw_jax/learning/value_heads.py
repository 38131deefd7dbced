"""What a critic's outputs mean: one number, quantiles, a histogram, or a form of your own."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from openclaw_jax.core.construction import method_owner
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.core.shapes import check_shapes
from openclaw_jax.learning.heads import Outputs
from openclaw_jax.learning.losses import cross_entropy_loss, quantile_loss, regression_loss


class ValueHead(Record):
    """A critic's estimate of one value, and how it becomes a number. By default, it is that number.

    For another form, subclass it, and return an instance from the agent's `value_head`. Acting,
    targets, evaluation and export all use its `value`.

    >>> class MeanAndSpread(ValueHead):
    ...     shape = {"mean": (), "log_std": ()}
    ...     def value(self, estimate):
    ...         return estimate["mean"]
    >>> MeanAndSpread().size
    2
    """

    @property
    def shape(self) -> PyTree:
        """The shape of one estimate, or a pytree of shapes. A subclass may simply assign it."""
        return ()

    def value(self, estimate: PyTree) -> jax.Array:
        """The numbers `[N]` that `N` estimates stand for."""
        return estimate

    def loss(self, estimate: PyTree, target: PyTree) -> jax.Array:
        """The loss `[N]` of `N` estimates. By default, ½ (value − target)²."""
        return regression_loss(self.value(estimate), target)

    def validate(self) -> None:
        """Raise `InputError` if the head's own fields cannot work."""

    @property
    def regresses(self) -> bool:
        """Whether `loss` is the default one."""
        return method_owner(type(self), "loss") is ValueHead

    @property
    def size(self) -> int:
        """How many of a network's outputs make one estimate."""
        return sum(map(math.prod, self._shapes()[0]))

    def read(self, outputs: Outputs) -> Outputs:
        """Outputs `[N, K × size]` as `K` estimates `[N, K, ...]`, and their values `[N, K]`."""
        rows, count = outputs.main.reshape(-1, self.size), len(outputs.main)
        shapes, structure = self._shapes()
        ends = np.cumsum([0, *map(math.prod, shapes)])
        estimate = structure.unflatten(
            rows[:, start:end].reshape(-1, *shape)
            for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
        )
        value = self.value(estimate)
        if (shape := getattr(value, "shape", None)) != (len(rows),):
            raise InputError(
                f"For {len(rows)} estimates, {type(self).__name__}.value gives the shape {shape}. "
                "It must give one number for each, as estimate.mean(-1) does."
            )
        value, estimate = jax.tree.map(
            lambda x: x.reshape(count, -1, *x.shape[1:]), (value, estimate)
        )
        return outputs.replace(main=value, estimate=estimate)

    def _shapes(self) -> tuple[list[tuple[int, ...]], Any]:
        def is_shape(node: Any) -> bool:
            return isinstance(node, tuple) and all(isinstance(x, int) and x > 0 for x in node)

        shapes, structure = jax.tree.flatten(self.shape, is_leaf=is_shape)
        if not shapes or not all(map(is_shape, shapes)):
            raise InputError(
                f"{type(self).__name__}.shape must be a tuple of sizes, or a dict of such tuples, "
                f"got {self.shape!r}. Try shape = (51,), without an annotation."
            )
        return shapes, structure


class Quantiles(ValueHead):
    """`count` evenly spaced quantiles of the return, whose mean is the value (Dabney et al. 2018).

    >>> Quantiles(2).value(jnp.array([[1.0, 5.0]])).tolist()
    [3.0]
    """

    count: int = static_field()

    @property
    def shape(self) -> tuple[int]:
        return (whole_number("count", self.count, example=8),)

    def value(self, estimate: jax.Array) -> jax.Array:
        return estimate.mean(-1)

    def loss(self, estimate: jax.Array, target: jax.Array) -> jax.Array:
        """`quantile_loss`, against one return `[N]` or several equally likely ones `[N, M]`."""
        return quantile_loss(estimate, target.reshape(len(target), -1))


class Atoms(ValueHead):
    """Logits of `count` evenly spaced returns from `low` to `high` (Bellemare et al. 2017).

    >>> Atoms(3, 0.0, 4.0).project(jnp.array([[0.5, 9.0]]), jnp.array([[0.5, 0.5]])).tolist()
    [[0.375, 0.125, 0.5]]
    """

    count: int = static_field()
    low: ArrayLike
    high: ArrayLike

    def validate(self) -> None:
        bounds = self.low, self.high
        if all(isinstance(x, int | float) for x in bounds) and not np.less(*bounds):
            raise InputError(f"Atoms needs low below high, got {bounds}. Try Atoms(51, 0, 100).")

    @property
    def shape(self) -> tuple[int]:
        return (whole_number("count", self.count, low=2, example=51),)

    @property
    def spacing(self) -> jax.Array:
        """The distance between two neighbouring atoms."""
        return jnp.subtract(self.high, self.low) / (self.count - 1)

    @property
    def support(self) -> jax.Array:
        """The returns `[count]` that the atoms stand for."""
        return self.spacing * np.arange(self.count, dtype=np.float32) + self.low

    def value(self, estimate: jax.Array) -> jax.Array:
        return (jax.nn.softmax(estimate) * self.support).sum(-1)

    def project(self, returns: jax.Array, chances: jax.Array) -> jax.Array:
        """The atoms' probabilities `[N, count]`, for returns and their chances `[N, M]`.

        A return's chance is split between the two atoms around it, so that the mean stays the
        same. A return beyond the support counts as its nearest end.
        """
        check_shapes("project", rank=2, returns=returns, chances=chances)
        place = jnp.clip((returns - self.low) / self.spacing, 0, self.count - 1)
        below = jnp.minimum(place.astype(jnp.int32), self.count - 2)
        upper = chances * (place - below)
        rows, empty = jnp.arange(len(place))[:, None], jnp.zeros((len(place), self.count))
        return empty.at[rows, below].add(chances - upper).at[rows, below + 1].add(upper)

    def loss(self, estimate: jax.Array, target: jax.Array) -> jax.Array:
        """The cross-entropy with probabilities `[N, count]`, or with projected returns `[N]`."""
        if target.ndim == 1:
            target = self.project(target[:, None], jnp.ones((len(target), 1)))
        return cross_entropy_loss(estimate, target)
