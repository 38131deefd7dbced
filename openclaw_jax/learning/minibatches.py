"""Gradient descent over shuffled minibatches."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree, count_numbers, take
from openclaw_jax.core.records import Metrics
from openclaw_jax.core.shards import over_shards
from openclaw_jax.learning.optimizers import AdamState, adam_step
from openclaw_jax.learning.shuffle import permutations

Batch = TypeVar("Batch")

# The minibatches of all epochs are gathered at once if they fit in this many numbers.
_GATHER_AT_ONCE = 2**22


class Order(NamedTuple):
    """The order in which samples are learned from. By default, all at once and one time."""

    epochs: int = 1
    indices: jax.Array | None = None  # [epochs, minibatches, size]; None for whole batches

    @classmethod
    def shuffled(cls, key: jax.Array, samples: int, epochs: int, minibatches: int) -> "Order":
        """Each epoch visits every sample once."""
        if minibatches == 1:
            return cls(epochs)
        return cls(epochs, permutations(key, epochs, samples).reshape(epochs, minibatches, -1))


def check_minibatches(name: str, minibatches: int, num_envs: int, rollout_steps: int) -> None:
    """Refuse a number of minibatches that would leave samples over."""
    size = num_envs * rollout_steps
    if size % minibatches:
        fitting = next(n for n in range(min(minibatches, size, 65_536), 0, -1) if size % n == 0)
        raise InputError(
            f"{name}={minibatches} does not divide the {size} samples of an iteration "
            f"(num_envs={num_envs} × rollout_steps={rollout_steps}). Try {name}={fitting}."
        )


def descend(
    loss: Callable[[PyTree, Batch], tuple[jax.Array, Metrics]],
    params: PyTree,
    optimizer: Any,
    samples: Batch,
    order: Order,
    *,
    rate: Any,
    max_grad_norm: Any,
    prepare: Callable[[Batch], Batch] | None = None,
) -> tuple[PyTree, AdamState, Metrics]:
    """One Adam step per minibatch of `samples`, whose leaves are `[N, ...]`.

    `loss` returns its diagnostics per sample, and their means come back. `prepare` edits each
    minibatch first; it runs outside the sequential loop, where it costs least.
    """
    names: list[str] = []
    prepare = prepare or (lambda batch: batch)

    def step(carry: Any, batch: Batch) -> tuple[Any, jax.Array]:
        grads, metrics = jax.grad(loss, has_aux=True)(carry[0], batch)
        names[:] = metrics
        carry = adam_step(carry[0], grads, carry[1], rate=rate, max_grad_norm=max_grad_norm)
        return carry, jnp.stack(list(metrics.values()))

    def group(carry: Any, indices: jax.Array) -> tuple[Any, jax.Array]:
        batches = jax.vmap(lambda rows: prepare(take(samples, rows)))(indices)
        return jax.lax.scan(step, carry, over_shards(batches, 1))

    carry, indices = (params, optimizer), order.indices
    if indices is None:
        whole = prepare(samples)
        carry, table = jax.lax.scan(lambda carry, _: step(carry, whole), carry, length=order.epochs)
    elif order.epochs * count_numbers(samples) <= _GATHER_AT_ONCE:
        carry, table = group(carry, indices.reshape(-1, indices.shape[-1]))
    else:
        carry, table = jax.lax.scan(group, carry, indices)
    means = table.reshape(-1, *table.shape[-2:]).mean((0, 2))
    return *carry, dict(zip(names, means, strict=True))
