"""The statistics that a network may hold beside its parameters, as batch normalisation does.

They travel with the parameters, so they are saved, swept, exported and averaged into target
networks with them. An optimiser leaves them alone.
"""

from typing import Any

import jax

from openclaw_jax.core.pytree import Params, PyTree
from openclaw_jax.core.record import Record, marked_field


class Stateful(Record):
    """What stands in the place of a network's parameters if the network also holds statistics."""

    params: Params
    statistics: dict[str, PyTree] = marked_field(exact=True)  # by Flax's name of the collection


def _is_stateful(node: Any) -> bool:
    return isinstance(node, Stateful)


def statistics_of(params: Params) -> dict[str, PyTree] | None:
    """The statistics among one network's parameters, or None if it holds none."""
    nodes = jax.tree.leaves(params, is_leaf=_is_stateful)
    return next((node.statistics for node in nodes if _is_stateful(node)), None)


def with_statistics(params: Params, statistics: dict[str, PyTree] | None) -> Params:
    """One network's parameters with other statistics. None leaves them as they are."""
    if statistics is None:
        return params
    return jax.tree.map(
        lambda node: Stateful(node.params, statistics) if _is_stateful(node) else node,
        params,
        is_leaf=_is_stateful,
    )


def trainable(params: Params) -> Params:
    """Parameters, or their gradients, without the statistics.

    >>> trainable({"network": Stateful({"w": 2.0}, {"batch_stats": 7.0})})
    {'network': {'w': 2.0}}
    """
    return jax.tree.map(lambda x: x.params if _is_stateful(x) else x, params, is_leaf=_is_stateful)


def with_trainable(params: Params, trained: Params) -> Params:
    """Undo `trainable`: `trained`, with the statistics of `params`."""
    return jax.tree.map(
        lambda node, new: node.replace(params=new) if _is_stateful(node) else new,
        params,
        trained,
        is_leaf=_is_stateful,
    )
