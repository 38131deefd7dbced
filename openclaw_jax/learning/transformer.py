"""A gated transformer whose memory is a window of its last inputs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.learning.layers import dense, orthogonal
from openclaw_jax.learning.recurrence import Sequences

_GATE_BIAS = 2.0  # so that an untrained block nearly passes its input on


class GatedTransformer(nn.Module):
    """A transformer with the gates of GTrXL (Parisotto et al. 2020), as a layer of memory.

    In each block, a step attends to itself and to the `window` steps before it in its episode.
    Position is a learned bias for each head and distance. The memory holds those steps' normalised
    inputs, each with a 1 that marks it as present.

    >>> layer, inputs = GatedTransformer(8, window=3), jnp.ones((6, 5))
    >>> (outputs, memory), _ = layer.init_with_output(jax.random.key(0), inputs)
    >>> outputs.shape, memory.shape
    ((6, 8), (6, 27))

    Attributes:
        size: The width of the blocks, and of the output.
        window: How many earlier steps a block sees.
        heads: Heads of attention.
        blocks: How many blocks there are. Each reaches one more window back.
    """

    size: int
    window: int = 32
    heads: int = 4
    blocks: int = 1

    @property
    def memory_size(self) -> int:
        """The length of the memory."""
        for name in ("size", "window", "heads", "blocks"):
            whole_number(name, getattr(self, name), example=4)
        if self.size % self.heads:
            raise InputError(
                f"A transformer's width of {self.size} does not divide between {self.heads} heads. "
                f"Try {self.size + -self.size % self.heads}."
            )
        return self.blocks * self.window * (self.size + 1)

    @nn.compact
    def __call__(
        self, x: jax.Array, sequences: Sequences | None = None
    ) -> tuple[jax.Array, jax.Array]:
        sequences = sequences or Sequences.blank(len(x), self.memory_size)
        windows = sequences.memory.reshape(-1, self.blocks, self.window, self.size + 1)
        x, memories = dense(self.size, 1.0, "input")(x), []
        for i in range(self.blocks):
            attention = _Attention(self.heads, name=f"attention_{i}")
            y, memory = attention(_normalized(x), windows[:, i], sequences.first)
            x = _Gate(name=f"attention_gate_{i}")(x, nn.relu(y))
            y = nn.relu(dense(self.size, 2**0.5, f"hidden_{i}")(_normalized(x)))
            x = _Gate(name=f"hidden_gate_{i}")(x, y)
            memories.append(memory.reshape(len(x), -1))
        return x, jnp.concatenate(memories, axis=1)


def _normalized(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-6)


class _Gate(nn.Module):
    """Mixes a block's result y into its input x, as a GRU would."""

    @nn.compact
    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        size = x.shape[1]
        gates = dense(2 * size, 1.0, "gates")(jnp.concatenate([x, y], axis=1))
        reset, write = nn.sigmoid(gates[:, :size]), nn.sigmoid(gates[:, size:] - _GATE_BIAS)
        new = jnp.tanh(dense(size, 1.0, "candidate")(jnp.concatenate([reset * x, y], axis=1)))
        return (1 - write) * x + write * new


class _Attention(nn.Module):
    """Maps inputs `[N, size]` to results of that shape, and the window after each step."""

    heads: int

    @nn.compact
    def __call__(
        self, x: jax.Array, earlier: jax.Array, first: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        (count, steps), (_, window, _), size = first.shape, earlier.shape, x.shape[1]
        own = jnp.concatenate([x, jnp.ones((len(x), 1))], axis=1).reshape(count, steps, -1)
        seen = jnp.concatenate([earlier, own], axis=1)  # [S, window + T, size + 1]
        query = dense(size, 1.0, "query")(x).reshape(count, steps, self.heads, -1)
        to_keys, to_values = (
            self.param(name, orthogonal(1.0), (size, size)).reshape(size, self.heads, -1)
            for name in ("keys", "values")
        )
        by_distance = self.param("position", nn.initializers.zeros, (self.heads, window + 1))
        query, inputs = query * query.shape[-1] ** -0.5, seen[..., :-1]
        if steps == 1:
            # For a single step, it is less work to project its query than the whole window.
            is_own = np.arange(window + 1) == window
            visible = (seen[..., -1] > 0) & (is_own | ~first)
            probes = jnp.einsum("shd,fhd->shf", query[:, 0], to_keys)
            scores = jnp.einsum("shf,skf->shk", probes, inputs) + by_distance
            weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -1e30))
            result = jnp.einsum(
                "shf,fhd->shd", jnp.einsum("shk,skf->shf", weights, inputs), to_values
            )
            return result.reshape(x.shape), jnp.where(visible[..., None], seen, 0)[:, 1:]

        place = np.arange(window + steps) - np.arange(steps)[:, None]  # in each step's window
        episode = jnp.pad(jnp.cumsum(first, axis=1), ((0, 0), (window, 0)))
        visible = (episode[:, window:, None] == episode[:, None]) & (seen[:, None, :, -1] > 0)
        visible &= (place >= 0) & (place <= window)  # [S, T, window + T]
        keys, values = (jnp.einsum("skf,fhd->shkd", inputs, x) for x in (to_keys, to_values))
        scores = jnp.einsum("sthd,shkd->shtk", query, keys) + by_distance[:, place.clip(0, window)]
        weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -1e30))
        result = jnp.einsum("shtk,shkd->sthd", weights, values)
        kept = np.arange(steps)[:, None] + np.arange(1, window + 1)  # [T, window]
        is_kept = visible[:, np.arange(steps)[:, None], kept]
        return result.reshape(x.shape), jnp.where(is_kept[..., None], seen[:, kept], 0)
