"""Recurrent layers over sequences in which episodes end."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from openclaw_jax.core.record import Record
from openclaw_jax.learning.layers import dense, orthogonal

Cell = Literal["gru", "lstm"]


class Sequences(Record):
    """Says that `N` samples are `S` sequences of `T` steps each, laid end to end."""

    memory: jax.Array  # [S, memory]: the memory before each sequence
    first: jax.Array  # [S, T] bool: the step starts an episode, which resets the memory

    @classmethod
    def of_one_step(cls, memory: jax.Array, first: jax.Array | None = None) -> "Sequences":
        """Each sample is a sequence of its own."""
        return cls(memory, jnp.zeros((len(memory), 1), bool) if first is None else first[:, None])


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

    cell: Cell
    size: int

    @property
    def memory_size(self) -> int:
        """The length of the memory."""
        return 2 * self.size if self.cell == "lstm" else self.size

    @nn.compact
    def __call__(
        self, x: jax.Array, sequences: Sequences | None = None
    ) -> tuple[jax.Array, jax.Array]:
        if sequences is None:
            sequences = Sequences.of_one_step(jnp.zeros((len(x), self.memory_size), jnp.float32))
        gates, update = (4, _lstm) if self.cell == "lstm" else (3, _gru)
        projected = dense(gates * self.size, 1.0, "input")(x).reshape(*sequences.first.shape, -1)
        kernel = self.param("kernel", orthogonal(1.0), (self.size, gates * self.size))

        def step(
            memory: jax.Array, now: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            memory = update(jnp.where(now[1][:, None], 0, memory), now[0], kernel)
            return memory, memory

        if sequences.first.shape[1] == 1:  # acting needs no loop
            memories, _ = step(sequences.memory, (projected[:, 0], sequences.first[:, 0]))
        else:
            by_time = projected.swapaxes(0, 1), sequences.first.T
            memories = jax.lax.scan(step, sequences.memory, by_time)[1].swapaxes(0, 1)
            memories = memories.reshape(len(x), -1)
        return memories[:, : self.size], memories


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
