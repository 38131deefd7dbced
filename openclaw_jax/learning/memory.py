"""The layer of memory that an agent's `recurrent` stands for."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.learning.recurrence import MinGRU, Recurrent, Sequences
from openclaw_jax.learning.transformer import GatedTransformer

_ADVICE = "Try flax.linen.GRUCell(64), or a linen module with its methods."


def memory_layer(recurrent: Any, size: int) -> nn.Module:
    """A module with a `memory_size`, from inputs and `Sequences` to outputs and memories."""
    if recurrent in ("gru", "lstm"):
        return Recurrent(recurrent, size, parent=None)
    if isinstance(recurrent, str):
        return (MinGRU if recurrent == "mingru" else GatedTransformer)(size, parent=None)
    if not isinstance(recurrent, nn.Module):
        raise InputError(
            f"recurrent must be a name or a Flax linen module, got {recurrent!r}. {_ADVICE}"
        )
    if not hasattr(recurrent, "memory_size") and not hasattr(recurrent, "initialize_carry"):
        raise InputError(
            f"{type(recurrent).__name__} must say what it remembers, by a memory_size or a method "
            f"initialize_carry. {_ADVICE}"
        )
    if "sequences" in inspect.signature(recurrent.__call__).parameters:
        return recurrent
    return StepByStep(recurrent, parent=None)


class StepByStep(nn.Module):
    """Runs a cell that maps `(carry, inputs)` to `(carry, outputs)`, as Flax's own do.

    The memory is the carry as one vector, less the initial carry, so that it starts as zeros.
    """

    cell: Any

    @property
    def memory_size(self) -> int:
        """The length of the memory."""
        return sum(x.size for x in jax.tree.leaves(jax.eval_shape(self._initial)))

    @nn.nowrap
    def _initial(self) -> PyTree:
        """The carry of one sequence at an episode's start."""
        if not hasattr(self.cell, "initialize_carry"):
            return jnp.zeros(whole_number("memory_size", self.cell.memory_size, example=64))
        carry = self.cell.initialize_carry(jax.random.key(0), (1, 1))
        return jax.tree.map(lambda x: x[0], carry)

    @nn.compact
    def __call__(
        self, x: jax.Array, sequences: Sequences | None = None
    ) -> tuple[jax.Array, jax.Array]:
        initial, unravel = ravel_pytree(self._initial())
        sequences = sequences or Sequences.blank(len(x), len(initial))

        def step(call: Any, memory: jax.Array, x: jax.Array) -> tuple[jax.Array, PyTree]:
            carry = jax.vmap(unravel)((memory + initial).astype(initial.dtype))
            result = call(carry, x)
            shapes = jax.tree.map(np.shape, carry)
            if (
                not isinstance(result, tuple)
                or len(result) != 2
                or jax.tree.map(np.shape, result[0]) != shapes
            ):
                raise InputError(
                    f"{type(self.cell).__name__} must map (carry, inputs) to (carry, outputs), "
                    f"with a carry of {shapes}; it gives {jax.tree.map(np.shape, result)}."
                )
            memory = (jax.vmap(lambda x: ravel_pytree(x)[0])(result[0]) - initial).astype(
                jnp.float32
            )
            return memory, (result[1].reshape(len(x), -1), memory)

        if sequences.first.shape[1] == 1:
            return sequences.run(lambda *now: step(self.cell, *now), x)
        cell, variables = self.cell.unbind()  # a loop of JAX's takes no bound module
        return sequences.run(lambda *now: step(lambda *x: cell.apply(variables, *x), *now), x)
