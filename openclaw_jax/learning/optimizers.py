"""Gradient steps with a traced rate, weight decay and a limit on the gradient's norm."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.pytree import Params, PyTree, structure_of
from openclaw_jax.core.record import Record, static_field

OptimizerName = Literal["adam", "adamw", "rmsprop", "sgd", "muon"]
OptimizerFactory = Callable[..., Any]  # from a rate to an optax transformation
OptimizerState = PyTree

_EPSILON, _ADAMW_DECAY = 1e-5, 1e-4
# Smaller leaves are joined into one vector, to save kernels; joining larger ones costs more than
# it saves. This decides the layout of stored optimiser states.
_LARGE = 2**14
# These treat each number on its own, and so can work on the joined vector.
_DIRECTIONS = {
    "adam": optax.scale_by_adam(eps=_EPSILON),
    "adamw": optax.scale_by_adam(eps=_EPSILON),
    "rmsprop": optax.scale_by_rms(decay=0.99, eps=_EPSILON, eps_in_sqrt=False),
    "sgd": optax.identity(),
}


class Optimizer(Record):
    """An optimiser whose numbers are traced, so that they can follow a schedule or be swept.

    >>> optimizer, params = Optimizer("sgd", rate=0.5), {"w": jnp.array([3.0, 4.0])}
    >>> params, state, norm = optimizer.step(params, params, optimizer.init(params))
    >>> params["w"].tolist(), float(norm)
    ([1.5, 2.0], 5.0)

    Attributes:
        method: "adam", "adamw", "rmsprop", "sgd", "muon", or any function from a rate to an optax
            transformation. Muon and functions get the parameters in their own shapes.
        rate: The learning rate.
        weight_decay: For adam, rmsprop and sgd, the gradient gains `weight_decay × params`. For
            the others it is decoupled: each step takes away `rate × weight_decay × params`
            (Loshchilov and Hutter 2019). None means no decay, but 10⁻⁴ for adamw.
        max_grad_norm: A gradient with a larger global norm is scaled down to it.
    """

    method: OptimizerName | OptimizerFactory = static_field(default="adam")
    rate: ArrayLike = 3e-4
    weight_decay: ArrayLike | None = None
    max_grad_norm: ArrayLike | None = None

    def init(self, params: Params) -> OptimizerState:
        """The state before the first step."""
        if self._is_elementwise:
            return self._transformation().init(_pack(params)[0])
        return self._transformation().init(params)

    def step(
        self, params: Params, grads: Params, state: OptimizerState
    ) -> tuple[Params, OptimizerState, jax.Array]:
        """One descent step: the parameters, the state, and the gradient's norm before its limit."""
        decay = self.weight_decay
        if decay is None and self.method == "adamw":
            decay = _ADAMW_DECAY
        if decay is not None and self.method in ("adam", "rmsprop", "sgd"):
            grads, decay = optax.tree.add_scale(grads, decay, params), None
        if self._is_elementwise:
            grads, unpack = _pack(grads)
        norm = optax.tree.norm(grads)
        if self.max_grad_norm is not None:
            grads, _ = optax.clip_by_global_norm(self.max_grad_norm).update(
                grads, optax.EmptyState()
            )
        if self._is_elementwise:
            direction, state = self._transformation().update(grads, state)
            updates = jax.tree.map(lambda x: -x * self.rate, unpack(direction))
        else:
            updates, state = self._transformation().update(grads, state, params)
        if decay is not None:
            updates = optax.tree.add_scale(updates, -jnp.multiply(self.rate, decay), params)
        return optax.apply_updates(params, updates), state, norm

    @property
    def _is_elementwise(self) -> bool:
        return isinstance(self.method, str) and self.method in _DIRECTIONS

    def _transformation(self) -> optax.GradientTransformation:
        if self.method == "muon":
            return optax.contrib.muon(self.rate)
        if isinstance(self.method, str):
            if self.method not in _DIRECTIONS:
                raise unknown("optimizer", self.method, get_args(OptimizerName))
            return _DIRECTIONS[self.method]
        advice = "Try optimizer=optax.lion, or lambda rate: optax.sgd(rate, momentum=0.9)."
        try:
            made = self.method(self.rate)
        except TypeError as error:
            raise InputError(f"optimizer must take one rate: {error}. {advice}") from error
        if not hasattr(made, "init") or not hasattr(made, "update"):
            raise InputError(f"optimizer must return an optax transformation. {advice}")
        return made


def _pack(tree: PyTree) -> tuple[list[jax.Array], Callable[[list[jax.Array]], PyTree]]:
    leaves = jax.tree.leaves(tree)
    joined, unravel = ravel_pytree([x for x in leaves if x.size < _LARGE])

    def unpack(packed: list[jax.Array]) -> PyTree:
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return structure_of(tree).unflatten(
            next(small if x.size < _LARGE else large) for x in leaves
        )

    return [joined, *(x for x in leaves if x.size >= _LARGE)], unpack
