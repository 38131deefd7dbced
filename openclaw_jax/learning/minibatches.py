"""Gradient descent over shuffled minibatches."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from openclaw_jax.core import draws
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Metrics
from openclaw_jax.core.pytree import Key, Params, count_numbers, merge_time_and_batch, take
from openclaw_jax.core.record import Record
from openclaw_jax.core.shards import over_shards
from openclaw_jax.learning.optimizers import Optimizer, OptimizerState
from openclaw_jax.learning.shuffle import permutations

Samples = TypeVar("Samples")

# The minibatches of all epochs, or else of one, are gathered at once if they fit in this many
# numbers. Larger ones are gathered as they are needed, while they still fit in the cache.
_GATHER_AT_ONCE = 2**22


class Minibatches(Record):
    """The order in which samples are learned from."""

    keys: Key  # [epochs, minibatches]: one for each gradient step
    indices: jax.Array | None  # [epochs, minibatches, size]; None for whole batches


def shuffled_minibatches(key: Key, samples: int, epochs: int, minibatches: int) -> Minibatches:
    """An order in which each epoch visits every sample once.

    >>> shuffled_minibatches(jax.random.key(0), 12, epochs=2, minibatches=3).indices.shape
    (2, 3, 4)
    """
    check_divides(minibatches, samples, f"{samples} samples")
    keys = draws.split(draws.split(key, 1)[0], epochs * minibatches).reshape(epochs, minibatches)
    if minibatches == 1:
        return Minibatches(keys, None)
    return Minibatches(keys, permutations(key, epochs, samples).reshape(epochs, minibatches, -1))


def check_divides(minibatches: int, count: int, counted: str) -> None:
    """Refuse a number of minibatches that would leave some of `count` things over."""
    if count % minibatches:
        fitting = next(n for n in range(min(minibatches, count, 65_536), 0, -1) if count % n == 0)
        raise InputError(
            f"minibatches={minibatches} does not divide the {counted}. Try minibatches={fitting}."
        )


def run_epochs(
    loss: Callable[[Params, Samples, Key], tuple[jax.Array, Metrics]],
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
        loss: From parameters, a minibatch and a key to one number, and metrics of any shape.
        params: Where to start.
        optimizer: One for all; or a dict, with one for each entry of `params` and `state`. The
            gradient's norm is then reported as `NAME_grad_norm`.
        state: The optimiser's.
        samples: Every leaf is `[N, ...]`.
        order: From `shuffled_minibatches`.
        prepare: Edits each minibatch first. For small ones it runs outside the sequential loop,
            where it costs least.
        stop: Given a minibatch's metrics, whether to leave out its step and all later ones. The
            metrics then also count the `gradient_steps` that were taken.
    """
    sizes: dict[str, int] = {}

    def step(carry: Any, inputs: tuple[Samples, Key]) -> tuple[Any, jax.Array]:
        params, state, going = carry
        grads, metrics = jax.grad(loss, has_aux=True)(params, *inputs)
        *stepped, norms = _step(optimizer, params, grads, state)
        if stop is not None:
            going = ~stop(metrics)
            stepped = optax.tree.where(going, stepped, [params, state])
            norms |= {"measured": jnp.ones(()), "gradient_steps": going}
        metrics = {**metrics, **norms}
        sizes.update({name: jnp.size(x) for name, x in metrics.items()})
        # One row for all metrics, averaged after the loop, saves kernels inside it.
        row = jnp.concatenate([jnp.ravel(x) for x in metrics.values()], dtype=jnp.float32)
        return (*stepped, going), row

    def step_unless_stopped(carry: Any, inputs: tuple[Samples, Key]) -> tuple[Any, jax.Array]:
        if stop is None:
            return step(carry, inputs)
        traced = jax.jit(step)  # so that finding the row's length costs no second trace
        nothing = jnp.zeros_like(traced.eval_shape(carry, inputs)[1])
        return jax.lax.cond(carry[2], traced, lambda carry, _: (carry, nothing), carry, inputs)

    def group(carry: Any, part: Minibatches) -> tuple[Any, jax.Array]:
        batches = jax.vmap(lambda rows: prepare(take(samples, rows)))(part.indices)
        return jax.lax.scan(step_unless_stopped, carry, (over_shards(batches, 1), part.keys))

    def single(carry: Any, part: Minibatches) -> tuple[Any, jax.Array]:
        batch = over_shards(prepare(take(samples, part.indices)))
        return step_unless_stopped(carry, (batch, part.keys))

    carry = (params, state, None if stop is None else jnp.bool(True))
    if order.indices is None:
        whole = prepare(samples)
        carry, table = jax.lax.scan(
            lambda carry, key: step_unless_stopped(carry, (whole, key)), carry, order.keys[:, 0]
        )
    elif len(order.keys) * count_numbers(samples) <= _GATHER_AT_ONCE:
        carry, table = group(carry, merge_time_and_batch(order))
    elif count_numbers(samples) <= _GATHER_AT_ONCE:
        carry, table = jax.lax.scan(group, carry, order)
    else:
        carry, table = jax.lax.scan(single, carry, merge_time_and_batch(order))
    return carry[0], carry[1], _means(table, sizes)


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


def _means(table: jax.Array, sizes: dict[str, int]) -> Metrics:
    """Each metric's mean over the steps that measured it. `table` has a row for every step."""
    columns = jnp.split(
        table.reshape(-1, table.shape[-1]).sum(0), np.cumsum([*sizes.values()])[:-1]
    )
    totals = {name: x.mean() for name, x in zip(sizes, columns, strict=True)}
    measured = totals.pop("measured", math.prod(table.shape[:-1]))
    return {name: x if name == "gradient_steps" else x / measured for name, x in totals.items()}
