"""A Flax NNX module as a torso."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.learning.heads import keeps_statistics, training_flags

_ADVICE = "Try network=lambda rngs: MyNetwork(rngs=rngs)."


class NNXTorso(nn.Module):
    """Holds an NNX module's parameters as those of a linen module.

    Attributes:
        source: A function from `nnx.Rngs` to the module, with which every seed draws its own
            initial weights; or the module itself, whose weights every seed starts from.
    """

    source: Any

    @nn.compact
    def __call__(self, inputs: PyTree, training: bool = False) -> PyTree:
        graph, *states = nnx.split(
            nnx.eval_shape(lambda: self._make(jax.random.key(0))), nnx.Param, nnx.RngState, ...
        )
        shapes, random, rest = states
        if jax.tree.leaves(rest):
            raise keeps_statistics(
                ", ".join("/".join(map(str, p)) for p, _ in nnx.to_flat_state(rest))
            )

        def initial(key: jax.Array) -> dict[str, jax.Array]:
            leaves = jax.tree.leaves(nnx.state(self._make(key), nnx.Param))
            return dict(zip(names, leaves, strict=True))

        names = [".".join(map(str, path)) for path, _ in nnx.to_flat_state(shapes)]
        weights = self.param("nnx", initial)
        params = jax.tree.unflatten(jax.tree.structure(shapes), [weights[name] for name in names])
        module = nnx.merge(graph, params, jax.tree.map(self._fresh, random), rest)
        if training:
            module.train()
        else:
            module.eval()
        return module(inputs, **training_flags(module.__call__, training))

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
