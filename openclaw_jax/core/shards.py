"""One run over several devices.

Such a run is the same program as on one device. XLA partitions it, and adds the sums across
devices that gradients, moments and Fisher products then need. Code only says what to split.
"""

from typing import TypeVar

import jax
from jax.sharding import PartitionSpec

T = TypeVar("T")
AXIS = "shards"


def over_shards(tree: T, axis: int = 0) -> T:
    """Split the samples along `axis` between the run's devices, if it has several."""
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return tree
    split = PartitionSpec(*[None] * axis, AXIS)
    return jax.tree.map(
        lambda x: jax.lax.with_sharding_constraint(x, split) if x.ndim > axis else x, tree
    )
