"""Whole networks: a torso, perhaps a memory, and linear heads. The torso may be a user's."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Key, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.learning.layers import dense
from openclaw_jax.learning.networks import flatten_features
from openclaw_jax.learning.precision import Precision, call_with_precision
from openclaw_jax.learning.recurrence import Recurrent, Sequences

# A network has a random stream of this name only during gradient steps.
_LEARNING = "learning"
# The arguments by which networks commonly ask whether they are being trained, and the answer if so.
_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}


class Outputs(Record):
    """What a network gives for `N` samples."""

    main: jax.Array  # [N, outputs]: logits, means or values
    features: jax.Array | None  # [N, features]: what the heads read
    heads: dict[str, jax.Array]  # the auxiliary ones, each [N, its size]
    memory: jax.Array | None  # [N, memory]: after each step, if the network is recurrent


class Headed(nn.Module):
    """A torso with a linear head of `outputs` numbers.

    Attributes:
        gain: The scale of the head's initial weights.
        recurrent: A layer between the torso and the heads.
        auxiliary: The name and size of each further head.
        precision: The type of the torso's arithmetic. The memory and the heads are always float32.
    """

    torso: nn.Module
    outputs: int
    gain: float
    recurrent: Recurrent | None = None
    auxiliary: tuple[tuple[str, int], ...] = ()
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, inputs: PyTree, sequences: Sequences | None = None) -> Outputs:
        features = call_with_precision(call_torso, self.torso, inputs, self.precision)
        x, memory = flatten_features(features), None
        if self.recurrent is not None:
            x, memory = self.recurrent(x, sequences)
        heads = {name: dense(size, 1.0, f"{name}_head")(x) for name, size in self.auxiliary}
        return Outputs(dense(self.outputs, self.gain, "head")(x), x, heads, memory)


def memory_size(network: nn.Module) -> int:
    """The length of a network's memory; 0 if it has none."""
    recurrent = getattr(network, "recurrent", None)
    return 0 if recurrent is None else recurrent.memory_size


def call_torso(torso: nn.Module, inputs: PyTree) -> PyTree:
    """Call a bound module, telling it whether it is being trained if it asks."""
    return torso(inputs, **training_flags(torso.__call__, torso.has_rng(_LEARNING)))


def training_flags(function: Callable[..., Any], training: bool) -> dict[str, bool]:
    """The keyword arguments that tell a network's `__call__` whether it is being trained."""
    asked = inspect.signature(function).parameters
    return {name: training == value for name, value in _FLAGS.items() if name in asked}


def run_network(
    network: nn.Module,
    params: Params,
    inputs: PyTree,
    sequences: Sequences | None = None,
    key: Key | None = None,
) -> Outputs:
    """Apply a network. Dropout is active only in gradient steps, which give a `key`."""
    rngs = {"dropout": jax.random.key(0)} if key is None else {"dropout": key, _LEARNING: key}
    arguments = (inputs,) if sequences is None else (inputs, sequences)
    with nn.intercept_methods(_switch_dropout):
        result: Any = network.apply({"params": params}, *arguments, rngs=rngs)
    return result if isinstance(result, Outputs) else Outputs(result, None, {}, None)


def init_params(network: nn.Module, key: Key, inputs: PyTree, outputs: int | None = None) -> Params:
    """The initial parameters of a network, which must have no other variables.

    If `outputs` is given, the network must give that many numbers for each observation.
    """
    with nn.intercept_methods(_switch_dropout):
        result, variables = network.init_with_output({"params": key, "dropout": key}, inputs)
    shape = getattr(result.main if isinstance(result, Outputs) else result, "shape", None)
    if outputs is not None and (shape is None or shape[1:] != (outputs,)):
        raise InputError(
            f"For a batch of 1 observation, the network {type(network).__name__} gives the shape "
            f"{shape}, where (1, {outputs}) is needed. Try ending it with nn.Dense({outputs})."
        )
    if extra := sorted(set(variables) - {"params"}):
        raise keeps_statistics(", ".join(extra))
    return variables["params"]


def keeps_statistics(what: str) -> InputError:
    """The error for a network with mutable state, such as batch statistics."""
    return InputError(
        f"The network keeps {what} beside its parameters, as batch normalisation (BatchNorm) "
        "does. That is not supported, because it would differ between acting and learning. Use "
        "LayerNorm or GroupNorm in its place."
    )


def _switch_dropout(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    module = context.module
    if isinstance(module, nn.BatchNorm):
        raise keeps_statistics("batch_stats")
    if isinstance(module, nn.Dropout) and context.method_name == "__call__":
        if not module.has_rng(_LEARNING):
            return args[0]
        if module.deterministic is None and len(args) == 1 and kwargs.get("deterministic") is None:
            kwargs = kwargs | {"deterministic": False}
    return call(*args, **kwargs)
