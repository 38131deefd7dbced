"""Gradient descent over shuffled minibatches."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import largest_divisor
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.pytree import Key, Params, merge_time_and_batch, take
from openclaw_jax.core.record import Record
from openclaw_jax.core.shards import over_shards
from openclaw_jax.learning.optimizers import Optimizer, OptimizerState
from openclaw_jax.learning.shuffle import permutations

Samples = TypeVar("Samples")


class Minibatches(Record):
    """The order in which samples are learned from."""

    keys: Key  # [epochs, minibatches]: one for each gradient step
    indices: jax.Array  # [epochs, minibatches, size]


def shuffled_minibatches(key: Key, samples: int, epochs: int, minibatches: int) -> Minibatches:
    """An order in which each epoch visits every sample once.

    >>> shuffled_minibatches(jax.random.key(0), 12, epochs=2, minibatches=3).indices.shape
    (2, 3, 4)
    """
    check_divides(minibatches, samples, f"{samples} samples")
    keys = draws.split(draws.split(key, 1)[0], epochs * minibatches).reshape(epochs, minibatches)
    if minibatches == 1:  # a shuffle would change only the rounding
        return Minibatches(keys, jnp.broadcast_to(jnp.arange(samples), (epochs, 1, samples)))
    return Minibatches(keys, permutations(key, epochs, samples).reshape(epochs, minibatches, -1))


def check_divides(minibatches: int, count: int, counted: str) -> None:
    """Refuse a number of minibatches that would leave some of `count` things over."""
    if count % minibatches:
        fitting = largest_divisor(count, min(minibatches, 65_536))
        raise InputError(
            f"minibatches={minibatches} does not divide the {counted}. Try minibatches={fitting}."
        )


def run_epochs(
    loss: Callable[[Params, Samples, Key], tuple[Any, ...]],
    params: Params,
    optimizer: Optimizer | Mapping[str, Optimizer],
    state: OptimizerState,
    samples: Samples,
    order: Minibatches,
    *,
    prepare: Callable[[Samples], Samples] = lambda batch: batch,
    stop: Callable[[Metrics], jax.Array] | None = None,
) -> tuple[Params, OptimizerState, Metrics]:
    """One gradient step for each minibatch: the parameters, the state, and the metrics' means.

    >>> def loss(x, batch, key):
    ...     return 0.5 * ((x - batch) ** 2).mean(), {"seen": batch}
    >>> sgd, data = Optimizer("sgd", rate=0.5), jnp.array([2.0, 6.0])
    >>> order = shuffled_minibatches(jax.random.key(0), 2, epochs=2, minibatches=1)
    >>> x, _, metrics = run_epochs(loss, jnp.zeros(()), sgd, sgd.init(jnp.zeros(())), data, order)
    >>> float(x), float(metrics["seen"]), float(metrics["grad_norm"])
    (3.0, 4.0, 3.0)

    Args:
        loss: From parameters, a minibatch and a key to one number, and metrics to take the
            mean of. A third result is the parameters with the statistics that the minibatch has
            moved, from `with_statistics`.
        params: The parameters to start from.
        optimizer: One optimiser, or a dict with one for each entry of `params` and `state`. With
            a dict, each gradient's norm is reported as `NAME_grad_norm`.
        state: The optimiser's state.
        samples: Every leaf is `[N, ...]`.
        order: From `shuffled_minibatches`.
        prepare: Edits each minibatch before the loss sees it.
        stop: Given a minibatch's metrics, whether to leave out its step and all later ones. The
            metrics then also count the `gradient_steps` that were taken.
    """

    def with_rest(params: Params, batch: Samples, key: Key) -> tuple[jax.Array, Any]:
        total, metrics, *moved = loss(params, batch, key)
        return total, (metrics, moved)

    def step(carry: Any, minibatch: Minibatches) -> tuple[Any, Metrics]:
        params, state, going = carry
        batch = over_shards(prepare(take(samples, minibatch.indices)))
        gradient = jax.grad(with_rest, has_aux=True, allow_int=True)
        grads, (metrics, moved) = gradient(params, batch, minibatch.keys)
        *stepped, norms = _step(optimizer, moved[0] if moved else params, grads, state)
        if stop is not None:
            going = ~stop(metrics)
            stepped = optax.tree.where(going, stepped, [params, state])
            norms |= {"measured": jnp.ones(()), "gradient_steps": going}
        means = {name: jnp.mean(x, dtype=jnp.float32) for name, x in {**metrics, **norms}.items()}
        return (*stepped, going), means

    def step_unless_stopped(carry: Any, minibatch: Minibatches) -> tuple[Any, Metrics]:
        traced = jax.jit(step)  # so that finding the metrics' names costs no second trace
        nothing = jax.tree.map(jnp.zeros_like, traced.eval_shape(carry, minibatch)[1])
        return jax.lax.cond(carry[2], traced, lambda carry, _: (carry, nothing), carry, minibatch)

    (params, state, _), by_step = jax.lax.scan(
        step if stop is None else step_unless_stopped,
        (params, state, None if stop is None else jnp.bool(True)),
        merge_time_and_batch(order),
    )
    totals = {name: x.sum() for name, x in by_step.items()}
    measured = totals.pop("measured", order.keys.size)
    means = {name: x if name == "gradient_steps" else x / measured for name, x in totals.items()}
    return params, state, means


def _step(
    optimizer: Optimizer | Mapping[str, Optimizer], params: Params, grads: Params, state: Any
) -> tuple[Params, OptimizerState, Metrics]:
    if isinstance(optimizer, Optimizer):
        params, state, norm = optimizer.step(params, grads, state)
        return params, state, {"grad_norm": norm}
    params, state, norms = dict(params), dict(state), {}
    for name, own in optimizer.items():
        params[name], state[name], norms[f"{name}_grad_norm"] = own.step(
            params[name], grads[name], state[name]
        )
    return params, state, norms
