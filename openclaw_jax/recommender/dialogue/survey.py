"""Sums over the candidates' attributes, and the top-k selection that makes shortlists."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.special import entr

from openclaw_jax.core.pytree import take
from openclaw_jax.recommender.data.world import SHORTLIST, World

_CHUNK = 128  # rows of attributes that are summed at once


class _Catalogue(NamedTuple):
    """The arrays of a `World` that a survey reads."""

    rows: jax.Array
    row_starts: jax.Array
    vectors: jax.Array  # of the items
    zeros: jax.Array  # [attributes]: the sums before any item is added


def survey(
    world: World, items: jax.Array, weights: jax.Array, accepted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Sum over the candidates, which are the `items` whose weight is above 0.

    Returns:
        `[attributes]`: the total weight of the candidates that have each attribute; and
        `[accepted, D]`: the sum of the vectors of the candidates that have each accepted one.
    """
    zeros = jnp.zeros(len(world.types), jnp.float32)
    catalogue = _Catalogue(world.rows, world.row_starts, world.item_vectors, zeros)
    return jax.lax.platform_dependent(
        catalogue, items, weights, accepted, cpu=_survey_candidates, default=_survey_all_rows
    )


def _survey_all_rows(
    catalogue: _Catalogue, items: jax.Array, weights: jax.Array, accepted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`survey` without a loop, for an accelerator. Other items get the weight 0."""
    rows, row_starts, vectors, zeros = catalogue
    owner = jnp.repeat(
        jnp.arange(len(vectors)), jnp.diff(row_starts), total_repeat_length=len(rows)
    )
    weight = jnp.zeros(len(vectors), jnp.float32).at[items].add(weights)[owner]
    has = (rows.T[:, None] == accepted[:, None]).any(0) & (weight > 0)
    shares = zeros.at[rows].add(weight[:, None], mode="drop")
    return shares, has.astype(jnp.float32) @ take(vectors, owner)


@sequential_vmap
def _survey_candidates(
    catalogue: _Catalogue, items: jax.Array, weights: jax.Array, accepted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`survey` over only the rows of candidates, which are few after a turn or two.

    A batch runs one conversation at a time. Otherwise, each would take as long as the one with the
    most candidates.
    """
    rows, row_starts, vectors, zeros = catalogue
    counts = jnp.where(weights > 0, row_starts[items + 1] - row_starts[items], 0)
    ends = jnp.cumsum(counts)

    def visit(chunk: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        places = chunk * _CHUNK + jnp.arange(_CHUNK, dtype=jnp.int32)
        inside, places = places < ends[-1], jnp.minimum(places, ends[-1] - 1)
        slot = jnp.searchsorted(ends, places, side="right", method="scan_unrolled")
        item = take(items, slot)
        held = take(rows, take(row_starts, item + 1) + places - take(ends, slot))
        shares = sums[0].at[held].add((take(weights, slot) * inside)[:, None], mode="drop")
        has = (held.T[:, None] == accepted[:, None]).any(0) & inside
        return shares, sums[1] + has.astype(jnp.float32) @ take(vectors, item)

    local = jnp.zeros((len(accepted), vectors.shape[1]), jnp.float32)
    return jax.lax.fori_loop(0, (ends[-1] + _CHUNK - 1) // _CHUNK, visit, (zeros, local))


def best(scores: jax.Array, allowed: jax.Array, count: int = SHORTLIST) -> jax.Array:
    """The indices of the best allowed scores, padded with −1. Ties go to the lower index."""
    short = max(0, count - len(scores))
    scores = jnp.pad(jnp.where(allowed, scores, -jnp.inf), (0, short), constant_values=-jnp.inf)
    values, indices = jax.lax.top_k(scores, count)
    return jnp.where(values > -jnp.inf, indices, -1)


def entropy(share: jax.Array) -> jax.Array:
    """The entropy, in nats, of an answer that is yes with this probability."""
    share = jnp.clip(share, 0, 1)
    return entr(share) + entr(1 - share)
