"""TransE (Bordes et al. 2013): vectors in which head + relation lies near tail."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.learning.shuffle import permutations

SIZE, EPOCHS, BATCH, RATE = 64, 30, 4096, 0.1
_LEAST_BATCHES = 8  # per epoch, so that a small catalogue gets enough updates


def pretrain(triples: np.ndarray, spans: np.ndarray, seed: int) -> np.ndarray:
    """Unit vectors `[entities, SIZE]`, by row-wise Adagrad on max(0, 1 + ‖h+r−t‖ − ‖h′+r−t′‖).

    Args:
        triples: Rows of head, tail and relation.
        spans: `[relations, 2, 2]`: for each relation, the ranges of entities from which a
            corrupted head h′ and a corrupted tail t′ are drawn.
        seed: Decides the initial vectors, the order of the triples and the corruptions.
    """
    fit = jax.jit(_fit, static_argnums=3)
    return np.asarray(fit(jax.random.key(np.uint32(seed)), triples, spans, int(spans.max())))


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-12)


def margin_loss(head: jax.Array, tail: jax.Array, relation: jax.Array) -> jax.Array:
    """The summed loss; heads and tails are `[2, N, SIZE]`, the true ones first."""
    true, corrupted = jnp.sqrt(((head + relation - tail) ** 2).sum(-1) + 1e-12)
    return jax.nn.relu(1 + true - corrupted).sum()


def _fit(key: jax.Array, triples: jax.Array, spans: jax.Array, entities: int) -> jax.Array:
    size = max(1, min(BATCH, len(triples) // _LEAST_BATCHES))
    batches = len(triples) // size
    start_key, key = draws.split(key, 2)

    def step(carry: tuple[jax.Array, jax.Array], drawn: tuple[jax.Array, jax.Array]) -> tuple:
        (table, squares), (key, rows) = carry, drawn
        head, tail, relation = triples[rows].T
        coin, share = draws.uniform(key, (2, size))
        low, high = spans[relation, (coin < 0.5).astype(jnp.int32)].T
        other = low + draws.below(share, high - low)
        used = jnp.stack([head, tail, other, entities + relation])

        def loss(vectors: jax.Array) -> jax.Array:
            h, t, o, r = jnp.unstack(vectors)
            swap_tail = (coin < 0.5)[:, None]
            heads, tails = [h, jnp.where(swap_tail, h, o)], [t, jnp.where(swap_tail, o, t)]
            return margin_loss(jnp.stack(heads), jnp.stack(tails), r)

        # Gradients are summed over each row's uses, in the place of its first use.
        used = used.ravel()
        first = jnp.full(len(table), len(used)).at[used].min(jnp.arange(len(used)))[used]
        vectors = table[used]
        grads = jax.grad(loss)(vectors.reshape(4, size, SIZE)).reshape(-1, SIZE)
        grads = jax.ops.segment_sum(grads, first, len(used))[first]
        total = squares[used] + (grads**2).mean(1)
        moved = vectors - RATE * grads * jax.lax.rsqrt(total + 1e-8)[:, None]
        moved = jnp.where((used < entities)[:, None], _unit(moved), moved)
        return (table.at[used].set(moved), squares.at[used].set(total)), None

    def epoch(carry: tuple[jax.Array, jax.Array], key: jax.Array) -> tuple:
        keys = draws.split(key, batches + 1)
        order = permutations(keys[0], 1, len(triples))[0, : batches * size]
        return jax.lax.scan(step, carry, (keys[1:], order.reshape(batches, size)))

    table = _unit(draws.normal(start_key, (entities + len(spans), SIZE)))
    start = table, jnp.zeros(len(table), jnp.float32)
    return jax.lax.scan(epoch, start, draws.split(key, EPOCHS))[0][0][:entities]
