"""Recurrent layers over sequences in which episodes end."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.learning.layers import dense, orthogonal

Cell = Literal["gru", "lstm", "mingru", "transformer"]


class Sequences(Record):
    """Says that `N` samples are `S` sequences of `T` steps each, laid end to end."""

    memory: jax.Array  # [S, memory]: the memory before each sequence
    first: jax.Array  # [S, T] bool: the step starts an episode, which resets the memory

    @classmethod
    def of_one_step(cls, memory: jax.Array, first: jax.Array | None = None) -> "Sequences":
        """Each sample is a sequence of its own."""
        return cls(memory, jnp.zeros((len(memory), 1), bool) if first is None else first[:, None])

    @classmethod
    def blank(cls, count: int, memory_size: int) -> "Sequences":
        """Each sample is the first step of an episode."""
        return cls.of_one_step(jnp.zeros((count, memory_size), jnp.float32))

    def run(
        self, step: Callable[[jax.Array, jax.Array], tuple[jax.Array, PyTree]], x: jax.Array
    ) -> PyTree:
        """Apply `step(memory, input)`, which gives the next memory and a result, step by step.

        Inputs and results are `[N, ...]`. The memory is zero when an episode starts.
        """

        def advance(
            memory: jax.Array, now: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, PyTree]:
            return step(jnp.where(now[1][:, None], 0, memory), now[0])

        if self.first.shape[1] == 1:  # acting needs no loop
            return advance(self.memory, (x, self.first[:, 0]))[1]
        by_time = x.reshape(*self.first.shape, -1).swapaxes(0, 1), self.first.T
        results = jax.lax.scan(advance, self.memory, by_time)[1]
        return jax.tree.map(lambda y: y.swapaxes(0, 1).reshape(len(x), -1), results)


class Recurrent(nn.Module):
    """A GRU (Cho et al. 2014) or an LSTM (Hochreiter and Schmidhuber 1997).

    It maps inputs `[N, features]` to its outputs `[N, size]` and its memory after each step. The
    memory is one vector: a GRU's h, or an LSTM's h followed by its c. It is zero when an episode
    starts. The inputs of all steps are projected at once, outside the loop over time.

    >>> two_of_three_steps = Sequences(jnp.zeros((2, 8)), jnp.zeros((2, 3), bool))
    >>> layer, inputs = Recurrent("lstm", 4), jnp.ones((6, 5))
    >>> (h, memory), _ = layer.init_with_output(jax.random.key(0), inputs, two_of_three_steps)
    >>> h.shape, memory.shape
    ((6, 4), (6, 8))
    """

    cell: Literal["gru", "lstm"]
    size: int

    @property
    def memory_size(self) -> int:
        """The length of the memory."""
        return 2 * self.size if self.cell == "lstm" else self.size

    @nn.compact
    def __call__(
        self, x: jax.Array, sequences: Sequences | None = None
    ) -> tuple[jax.Array, jax.Array]:
        gates, update = (4, _lstm) if self.cell == "lstm" else (3, _gru)
        projected = dense(gates * self.size, 1.0, "input")(x)
        kernel = self.param("kernel", orthogonal(1.0), (self.size, gates * self.size))

        def step(memory: jax.Array, projected: jax.Array) -> tuple[jax.Array, jax.Array]:
            memory = update(memory, projected, kernel)
            return memory, memory

        memories = (sequences or Sequences.blank(len(x), self.memory_size)).run(step, projected)
        return memories[:, : self.size], memories


class MinGRU(nn.Module):
    """The minimal GRU (Feng et al. 2024), in which hₜ = (1 − zₜ) hₜ₋₁ + zₜ cₜ.

    The gate z and the candidate c depend on the step's input alone, so whole sequences take one
    matrix product and a parallel scan. The units start with time scales from 2 to 100 steps. Since
    the slow ones hardly show the present step, the output is h followed by the input.

    >>> layer, inputs = MinGRU(4), jnp.ones((6, 5))
    >>> (outputs, memory), _ = layer.init_with_output(jax.random.key(0), inputs)
    >>> outputs.shape, memory.shape
    ((6, 9), (6, 4))
    """

    memory_size: int

    @nn.compact
    def __call__(
        self, x: jax.Array, sequences: Sequences | None = None
    ) -> tuple[jax.Array, jax.Array]:
        sequences = sequences or Sequences.blank(len(x), self.memory_size)
        gate, candidate = _parts(dense(2 * self.memory_size, 1.0, "input")(x), 2)
        z = jax.nn.sigmoid(gate - np.linspace(0, np.log(100), self.memory_size, dtype=np.float32))
        shape = (*sequences.first.shape, self.memory_size)
        keep = jnp.where(sequences.first[..., None], 0, (1 - z).reshape(shape))
        h = _linear_recurrence(keep, (z * candidate).reshape(shape), sequences.memory)
        h = h.reshape(len(x), -1)
        return jnp.concatenate([h, x], axis=1), h


def _linear_recurrence(keep: jax.Array, added: jax.Array, start: jax.Array) -> jax.Array:
    """hₜ = keepₜ hₜ₋₁ + addedₜ along the second axis.

    As the solution of a linear system, its derivative is one more such scan, backwards.
    """
    if keep.shape[1] == 1:
        return keep * start[:, None] + added

    def earlier(x: jax.Array, first: jax.Array) -> jax.Array:
        return jnp.concatenate([first[:, None], x[:, :-1]], axis=1)

    def scan(keep: jax.Array, added: jax.Array, reverse: bool) -> jax.Array:
        def join(a: Any, b: Any) -> Any:
            return a[0] * b[0], a[1] * b[0] + b[1]

        return jax.lax.associative_scan(join, (keep, added), reverse, axis=1)[1]

    zero = jnp.zeros_like(start)
    return jax.lax.custom_linear_solve(
        lambda h: h - keep * earlier(h, zero),
        added + keep * earlier(jnp.zeros_like(added), start),
        lambda _, added: scan(keep, added, False),
        lambda _, added: scan(jnp.roll(keep, -1, axis=1), added, True),
    )


def _parts(x: jax.Array, count: int) -> list[jax.Array]:
    size = x.shape[1] // count
    return [x[:, i * size : (i + 1) * size] for i in range(count)]


def _gru(h: jax.Array, projected: jax.Array, kernel: jax.Array) -> jax.Array:
    x, earlier = _parts(projected, 3), _parts(h @ kernel, 3)
    reset, keep = jax.nn.sigmoid(x[0] + earlier[0]), jax.nn.sigmoid(x[1] + earlier[1])
    return keep * h + (1 - keep) * jnp.tanh(x[2] + reset * earlier[2])


def _lstm(memory: jax.Array, projected: jax.Array, kernel: jax.Array) -> jax.Array:
    h, c = _parts(memory, 2)
    write, keep, candidate, read = _parts(projected + h @ kernel, 4)
    # A forget-gate bias of 1 makes an untrained cell remember (Jozefowicz et al. 2015).
    c = jax.nn.sigmoid(keep + 1) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jnp.concatenate([jax.nn.sigmoid(read) * jnp.tanh(c), c], axis=1)
