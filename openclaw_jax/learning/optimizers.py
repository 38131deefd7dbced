"""Gradient steps with a traced rate, weight decay and a limit on the gradient's norm."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from openclaw_jax.core.differentiation import finite_sqrt
from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.pytree import Params, PyTree, structure_of
from openclaw_jax.core.record import Record, static_field
from openclaw_jax.learning.stateful import trainable, with_trainable

OptimizerName = Literal["adam", "adamw", "rmsprop", "sgd", "muon"]
OptimizerFactory = Callable[..., Any]  # from a rate to an optax transformation
OptimizerState = PyTree

# Smaller leaves are joined into one vector, to save kernels; joining larger ones costs more than
# it saves. This decides the layout of stored optimiser states.
_LARGE = 2**14


class _Method(NamedTuple):
    """The parts of one kind of optimiser."""

    make: OptimizerFactory
    elementwise: bool = False  # it treats each number alone, so it can work on the joined vector
    decays_gradient: bool = False  # weight decay is an L2 penalty, and not decoupled
    default_decay: float | None = None


def _descend(direction: optax.GradientTransformation) -> OptimizerFactory:
    """Scale `direction`'s updates by −rate. Unlike `optax.chain`, this adds no stored state."""

    def make(rate: ArrayLike) -> optax.GradientTransformation:
        def update(grads: Params, state: OptimizerState, params: Params) -> tuple[Params, PyTree]:
            steps, state = direction.update(grads, state)
            return jax.tree.map(lambda x: -x * rate, steps), state

        return optax.GradientTransformation(direction.init, update)

    return make


def _scale_by_rms(epsilon: float) -> optax.GradientTransformation:
    """optax's, with a step that can be differentiated where a gradient has always been 0."""
    rms = optax.scale_by_rms(decay=0.99, eps=epsilon, eps_in_sqrt=False)

    def update(grads: Params, state: OptimizerState, params: Params = None) -> tuple[Params, Any]:
        state = rms.update(grads, state)[1]
        scales = jax.tree.map(lambda x: 1 / (finite_sqrt(x) + epsilon), state.nu)
        return jax.tree.map(jnp.multiply, scales, grads), state

    return optax.GradientTransformation(rms.init, update)


def _methods(epsilon: float) -> dict[str, _Method]:
    # `eps_root` is lost in rounding beside `eps`. It keeps the derivative of a step finite.
    adam = _descend(optax.scale_by_adam(eps=epsilon, eps_root=1e-36))
    rmsprop = _descend(_scale_by_rms(epsilon))
    return {
        "adam": _Method(adam, elementwise=True, decays_gradient=True),
        "adamw": _Method(adam, elementwise=True, default_decay=1e-4),
        "rmsprop": _Method(rmsprop, elementwise=True, decays_gradient=True),
        "sgd": _Method(_descend(optax.identity()), elementwise=True, decays_gradient=True),
        "muon": _Method(optax.contrib.muon),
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
        epsilon: What Adam and RMSProp add to the root of the mean squared gradient.
        constrain: A function that is applied to the parameters after each step, such as
            `unit_norms`.
    """

    method: OptimizerName | OptimizerFactory = static_field(default="adam")
    rate: ArrayLike = 3e-4
    weight_decay: ArrayLike | None = None
    max_grad_norm: ArrayLike | None = None
    epsilon: float = static_field(default=1e-5)
    constrain: Callable[[Params], Params] | None = static_field(default=None)

    def init(self, params: Params) -> OptimizerState:
        """The state before the first step."""
        method, transformation = self._parts()
        params = trainable(params)
        return transformation.init(_pack(params)[0] if method.elementwise else params)

    def step(
        self, params: Params, grads: Params, state: OptimizerState
    ) -> tuple[Params, OptimizerState, jax.Array]:
        """One descent step: the parameters, the state, and the gradient's norm before its limit."""
        method, transformation = self._parts()
        whole, params, grads = params, trainable(params), trainable(grads)
        decay = method.default_decay if self.weight_decay is None else self.weight_decay
        if decay is not None and method.decays_gradient:
            grads, decay = optax.tree.add_scale(grads, decay, params), None
        grads, unpack = _pack(grads) if method.elementwise else (grads, lambda x: x)
        norm = optax.tree.norm(grads)
        if self.max_grad_norm is not None:
            limit = optax.clip_by_global_norm(self.max_grad_norm)
            grads, _ = limit.update(grads, optax.EmptyState())
        updates, state = transformation.update(grads, state, params)
        updates = unpack(updates)
        if decay is not None:
            updates = optax.tree.add_scale(updates, -jnp.multiply(self.rate, decay), params)
        return (
            self.constrained(with_trainable(whole, optax.apply_updates(params, updates))),
            state,
            norm,
        )

    def constrained(self, params: Params) -> Params:
        """The parameters as `constrain` leaves them."""
        if self.constrain is None:
            return params
        return with_trainable(params, self.constrain(trainable(params)))

    def _parts(self) -> tuple[_Method, optax.GradientTransformation]:
        methods = _methods(self.epsilon)
        if isinstance(self.method, str) and self.method not in methods:
            raise unknown("optimizer", self.method, methods)
        method = methods[self.method] if isinstance(self.method, str) else _Method(self.method)
        advice = "Try optimizer=optax.lion, or lambda rate: optax.sgd(rate, momentum=0.9)."
        try:
            made = method.make(self.rate)
        except TypeError as error:
            raise InputError(f"optimizer must take one rate: {error}. {advice}") from error
        if not hasattr(made, "init") or not hasattr(made, "update"):
            raise InputError(f"optimizer must return an optax transformation. {advice}")
        return method, made


def _pack(tree: PyTree) -> tuple[list[jax.Array], Callable[[list[jax.Array]], PyTree]]:
    leaves = jax.tree.leaves(tree)
    joined, unravel = ravel_pytree([x for x in leaves if x.size < _LARGE])

    def unpack(packed: list[jax.Array]) -> PyTree:
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return structure_of(tree).unflatten(
            next(small if x.size < _LARGE else large) for x in leaves
        )

    return [joined, *(x for x in leaves if x.size >= _LARGE)], unpack
