"""An Equinox module as a torso."""

import contextlib
import inspect
import sys
from typing import Any

import flax.linen as nn
import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.leaf_paths import named_leaves
from openclaw_jax.core.pytree import PyTree, leading_size, structure_of
from openclaw_jax.learning.heads import WithAction, call_as_asked


def is_equinox(network: Any) -> bool:
    """Whether it is an Equinox module, or a function that makes one from a key."""
    if (eqx := sys.modules.get("equinox")) is None:
        return False
    if isinstance(network, eqx.Module):
        return True
    with contextlib.suppress(TypeError, ValueError, AttributeError):  # as from a function for NNX
        if "key" in inspect.signature(network).parameters:
            return True  # so that a fault in it is shown as it is
        made = eqx.filter_eval_shape(lambda: _Source(network).make(jax.random.key(0)))
        return isinstance(made, eqx.Module)
    return False


class _Source:
    """Makes the module. Unlike a module that holds arrays, it can be hashed and compared."""

    def __init__(self, given: Any) -> None:
        self.given = given
        leaves, structure = jax.tree.flatten(given)
        self._key = structure, value_key(leaves)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self._key == other._key

    def make(self, key: jax.Array) -> Any:
        if isinstance(self.given, sys.modules["equinox"].Module):
            return self.given
        by_name = "key" in inspect.signature(self.given).parameters
        return self.given(key=key) if by_name else self.given(key)


class EquinoxTorso(nn.Module):
    """Holds an Equinox module's floats as the parameters of a linen module.

    The module sees one observation at a time, as is usual in Equinox.
    """

    source: _Source

    @classmethod
    def of(cls, network: Any) -> "EquinoxTorso":
        """From a function of a key, with which every seed draws its own initial weights; or from
        the module itself, whose weights every seed starts from."""
        return cls(_Source(network), parent=None)

    @nn.compact
    def __call__(
        self, inputs: PyTree, action: jax.Array | None = None, training: bool = False
    ) -> PyTree:
        eqx = sys.modules["equinox"]

        def parts(key: jax.Array) -> tuple[Any, Any]:
            return eqx.partition(self.source.make(key), eqx.is_inexact_array)

        # Only the structure of these floats is used, so a compiler drops their making.
        floats, rest = parts(jax.random.key(0))
        layers = jax.tree.leaves(rest, is_leaf=lambda x: isinstance(x, eqx.nn.StateIndex))
        if any(isinstance(x, eqx.nn.StateIndex) for x in layers):
            raise InputError(
                "An Equinox network cannot hold state, as its BatchNorm does. Try "
                "eqx.nn.LayerNorm, or a Flax module."
            )
        weights = self.param("equinox", lambda key: _by_name(parts(key)[0]))
        floats = structure_of(floats).unflatten(weights[name] for name in _by_name(floats))
        module = eqx.nn.inference_mode(eqx.combine(floats, rest), not training)
        takes_key = "key" in inspect.signature(module.__call__).parameters

        def call(*arguments: PyTree, **flags: bool) -> PyTree:
            keys = {}
            if takes_key:
                keys["key"] = jax.random.split(self.make_rng("dropout"), leading_size(arguments))
            return jax.vmap(lambda own, keys: module(*own, **keys, **flags))(arguments, keys)

        inputs = inputs if action is None else WithAction(inputs, action)
        return call_as_asked(module, inputs, training, call)


def _by_name(floats: PyTree) -> dict[str, jax.Array]:
    return {path.replace("/", "."): x for path, x in named_leaves(floats).items()}
