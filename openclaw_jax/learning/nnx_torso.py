"""A Flax NNX module as a torso."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.learning.heads import WithAction, call_as_asked

_ADVICE = "Try network=lambda rngs: MyNetwork(rngs=rngs)."


class NNXTorso(nn.Module):
    """Holds an NNX module's parameters and statistics as those of a linen module.

    Attributes:
        source: A function from `nnx.Rngs` to the module, with which every seed draws its own
            initial weights; or the module itself, whose weights every seed starts from.
    """

    source: Any

    @nn.compact
    def __call__(
        self, inputs: PyTree, action: jax.Array | None = None, training: bool = False
    ) -> PyTree:
        graph, params, random, rest = _split(nnx.eval_shape(lambda: self._make(jax.random.key(0))))
        weights = self.param("nnx", lambda key: _by_name(_split(self._make(key))[1]))
        held = None
        if jax.tree.leaves(rest):
            held = self.variable(
                "batch_stats", "nnx", lambda: _by_name(_split(self._make(self.make_rng()))[3])
            )
            rest = _filled(rest, held.value)
        module = nnx.merge(graph, _filled(params, weights), jax.tree.map(self._fresh, random), rest)
        if training:
            module.train()
        else:
            module.eval()
        inputs = inputs if action is None else WithAction(inputs, action)
        features = call_as_asked(module, inputs, training)
        if held is not None and training:
            moved = _by_name(_split(module)[3])
            held.value = {name: moved[name] for name in held.value}
        return features

    def _fresh(self, like: jax.ShapeDtypeStruct) -> jax.Array:
        """A new key or a zero count for one of the module's random streams."""
        if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
            return jax.random.split(self.make_rng("dropout"), like.shape)
        return jnp.zeros(like.shape, like.dtype)

    def _make(self, key: jax.Array) -> Any:
        if isinstance(self.source, nnx.Module):
            return nnx.clone(self.source)
        try:
            by_name = "rngs" in inspect.signature(self.source).parameters
            made = self.source(rngs=nnx.Rngs(key)) if by_name else self.source(nnx.Rngs(key))
        except TypeError as error:
            raise InputError(f"network must take one nnx.Rngs: {error}. {_ADVICE}") from error
        if not isinstance(made, nnx.Module):
            raise InputError(f"network gave a {type(made).__name__}, and no NNX module. {_ADVICE}")
        return made


def _split(module: Any) -> tuple[Any, ...]:
    """A module's structure, its parameters, its random streams, and all its other variables."""
    return nnx.split(module, nnx.Param, nnx.RngState, ...)


def _by_name(state: Any) -> dict[str, Any]:
    names = [".".join(map(str, path)) for path, _ in nnx.to_flat_state(state)]
    return dict(zip(names, jax.tree.leaves(state), strict=True))


def _filled(state: Any, values: dict[str, jax.Array]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(state), [values[name] for name in _by_name(state)])
