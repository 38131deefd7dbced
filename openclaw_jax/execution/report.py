"""What one iteration tells the host: episodes' results, diagnostics, and bad numbers."""

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import (
    RESERVED,
    Average,
    Diagnostics,
    Metrics,
    Transition,
    check_metrics,
)
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import choice_sizes
from openclaw_jax.core.spec import Spec

EMPTY_MASKS = "empty_masks"


class Report(Record):
    """What happened in one iteration; every leaf is a float32 scalar."""

    results: dict[str, Average]  # of the episodes that ended
    diagnostics: dict[str, Average]  # the reward per step, and the agent's own
    bad_obs: jax.Array  # how many observations held NaN or infinity


def make_report(
    spec: Spec, rollout: Transition, results: Metrics, ended: jax.Array, diagnostics: Diagnostics
) -> Report:
    """Summarise a rollout `[T, B]`. `results` count only where an episode `ended`."""
    if rollout.action_mask is not None:
        diagnostics = {**diagnostics, EMPTY_MASKS: _count_empty(rollout, spec)}
    if clash := sorted({*results, *RESERVED} & set(diagnostics)):
        raise InputError(
            f"{clash[0]!r} names both one of the run's metrics and a diagnostic of the agent. "
            f"Call the diagnostic 'my_{clash[0]}'."
        )
    check_metrics(diagnostics, *rollout.reward.shape)
    size = rollout.reward.size
    columns = [jnp.where(ended, x, 0) for x in (ended, *results.values())]
    columns += [x.reshape(ended.size, -1).sum(1) for x in (rollout.reward, _non_finite(rollout))]
    sums = jnp.stack([x.ravel() for x in columns], dtype=jnp.float32).sum(1)
    count, *totals, reward, bad_obs = sums
    return Report(
        results={name: Average(total, count) for name, total in zip(results, totals, strict=True)},
        diagnostics={k: Average.of(v) for k, v in {"reward": reward / size, **diagnostics}.items()},
        bad_obs=bad_obs,
    )


def offline_report(diagnostics: Diagnostics) -> Report:
    """The report of an iteration that collected nothing."""
    averages = {name: Average.of(value) for name, value in diagnostics.items()}
    return Report(results={}, diagnostics=averages, bad_obs=jnp.float32(0))


def _count_empty(rollout: Transition, spec: Spec) -> jax.Array:
    """In how many steps some choice had no legal option."""
    assert rollout.action_mask is not None
    heads = jnp.split(rollout.action_mask, np.cumsum(choice_sizes(spec.action_space))[:-1], axis=-1)
    return (~jnp.stack([head.any(-1) for head in heads]).all(0)).sum(where=rollout.active)


def _non_finite(rollout: Transition) -> jax.Array:
    """`[T × B]`: which next observations hold NaN or infinity."""
    size = rollout.reward.size
    floats = [x for x in jax.tree.leaves(rollout.next_obs) if jnp.issubdtype(x.dtype, jnp.floating)]
    rows = [x.reshape(size, -1).astype(jnp.float32) for x in floats]
    # NaN and infinity survive a product, which is quicker than testing each number. The weights
    # are so small that finite numbers cannot overflow.
    return ~jnp.isfinite(sum((x @ jnp.full(x.shape[1], 2.0**-32) for x in rows), jnp.zeros(size)))
