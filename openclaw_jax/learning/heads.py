"""Whole networks: a torso, perhaps a memory, and linear heads. The torso may be a user's."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Key, Params, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.learning.layers import dense
from openclaw_jax.learning.networks import flatten_features
from openclaw_jax.learning.precision import Precision, call_with_precision
from openclaw_jax.learning.recurrence import Sequences
from openclaw_jax.learning.stateful import Stateful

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
    estimate: PyTree = None  # of a critic: what its `ValueHead` makes each value from
    statistics: PyTree = None  # in a gradient step: the network's, after this batch


class WithAction(NamedTuple):
    """The inputs of a critic that values an action."""

    obs: PyTree
    action: jax.Array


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
    recurrent: nn.Module | None = None
    auxiliary: tuple[tuple[str, int], ...] = ()
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, inputs: PyTree, sequences: Sequences | None = None) -> Outputs:
        features = call_with_precision(call_torso, self.torso, inputs, self.precision)
        x, memory = flatten_features(features), None
        if self.recurrent is not None:
            size = self.recurrent.memory_size
            x, memory = self.recurrent(x, sequences or Sequences.blank(len(x), size))
            if memory.shape != (len(x), size):
                raise InputError(
                    f"{type(self.recurrent).__name__} must give its outputs, and then its memory "
                    f"after each step, of the shape {(len(x), size)}; got {memory.shape}."
                )
        heads = {name: dense(size, 1.0, f"{name}_head")(x) for name, size in self.auxiliary}
        return Outputs(dense(self.outputs, self.gain, "head")(x), x, heads, memory)


def memory_size(network: nn.Module) -> int:
    """The length of a network's memory; 0 if it has none."""
    recurrent = getattr(network, "recurrent", None)
    return 0 if recurrent is None else recurrent.memory_size


def call_torso(torso: nn.Module, inputs: PyTree) -> PyTree:
    """Call a bound module, telling it whether it is being trained if it asks."""
    return call_as_asked(torso, inputs, torso.has_rng(_LEARNING))


def call_as_asked(
    module: Any, inputs: PyTree, training: bool, call: Callable[..., Any] | None = None
) -> PyTree:
    """Call a user's module, or `call` in its place, with the arguments that the module declares.

    A critic gets the observation and the action as two arguments. If it takes only one, it gets
    them joined into one vector, or as a pair if the observation has an image.
    """
    flags, kind = _training_flags(module, training), type(module).__name__
    call = call or module
    _, *others = inspect.signature(module.__call__).parameters.values()
    others = [
        x for x in others if x.kind == x.POSITIONAL_OR_KEYWORD and x.name not in (*_FLAGS, "key")
    ]
    needs_action = bool(others) and others[0].default is inspect.Parameter.empty
    if not isinstance(inputs, WithAction):
        if needs_action:
            raise InputError(
                f"The network {kind} takes {others[0].name!r} after the observation. Only a "
                "critic_network of TD3, SAC or FlashSAC gets the action, if that is not Discrete. "
                "Let it take the observation alone."
            )
        return call(inputs, **flags)
    if needs_action or (others and others[0].name == "action"):
        return call(*inputs, **flags)
    if all(x.ndim <= 2 for x in jax.tree.leaves(inputs)):
        return call(flatten_features(inputs), **flags)
    return call(inputs, **flags)


def _training_flags(module: Any, training: bool) -> dict[str, Any]:
    asked = inspect.signature(module.__call__).parameters
    return {name: training == value for name, value in _FLAGS.items() if name in asked}


def run_network(
    network: nn.Module,
    params: Params,
    inputs: PyTree,
    sequences: Sequences | None = None,
    key: Key | None = None,
) -> Outputs:
    """Apply a network.

    Gradient steps and target critics give a `key`. Only then is dropout active, and does batch
    normalisation use the batch's own statistics, and report new running ones.
    """
    rngs = {"dropout": jax.random.key(0)} if key is None else {"dropout": key, _LEARNING: key}
    arguments = (inputs,) if sequences is None else (inputs, sequences)
    held = params if isinstance(params, Stateful) else Stateful(params, {})
    with nn.intercept_methods(_switch_modes):
        result, moved = network.apply(
            {"params": held.params, **held.statistics},
            *arguments,
            rngs=rngs,
            mutable=list(held.statistics),
            **_training_flags(network, key is not None),
        )
    outputs = result if isinstance(result, Outputs) else Outputs(result, None, {}, None)
    return outputs.replace(statistics=moved) if moved and key is not None else outputs


def init_params(network: nn.Module, key: Key, inputs: PyTree, outputs: int | None = None) -> Params:
    """The initial parameters of a network, as a `Stateful` if it has other variables too.

    If `outputs` is given, the network must give that many numbers for each observation.
    """
    with nn.intercept_methods(_switch_modes):
        result, variables = network.init_with_output(
            {"params": key, "dropout": key}, inputs, **_training_flags(network, False)
        )
    shape = getattr(result.main if isinstance(result, Outputs) else result, "shape", None)
    if outputs is not None and (shape is None or shape[1:] != (outputs,)):
        raise InputError(
            f"For a batch of 1 observation, the network {type(network).__name__} gives the shape "
            f"{shape}, where (1, {outputs}) is needed. Try ending it with nn.Dense({outputs})."
        )
    statistics = {k: x for k, x in variables.items() if k != "params" and not _is_sown(x)}
    return Stateful(variables["params"], statistics) if statistics else variables["params"]


def _is_sown(collection: PyTree) -> bool:
    """Whether a collection is a log that `sow` adds to, which would grow with every call."""
    nodes = jax.tree.leaves(collection, is_leaf=lambda node: type(node) is tuple)
    return all(type(node) is tuple for node in nodes)


def _switch_modes(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Outside gradient steps, switch off dropout and batch statistics, whatever a network says."""
    module = context.module
    if context.method_name != "__call__":
        return call(*args, **kwargs)
    if isinstance(module, nn.BatchNorm):
        said = args[1] if len(args) > 1 else kwargs.pop("use_running_average", None)
        declared = module.use_running_average
        running = not module.has_rng(_LEARNING) or bool(said or declared)
        object.__setattr__(module, "use_running_average", running)  # on this call's own copy
        try:
            return call(*args[:1], **kwargs)
        finally:
            object.__setattr__(module, "use_running_average", declared)
    if isinstance(module, nn.Dropout):
        if not module.has_rng(_LEARNING):
            return args[0]
        if module.deterministic is None and len(args) == 1 and kwargs.get("deterministic") is None:
            kwargs = kwargs | {"deterministic": False}
    return call(*args, **kwargs)
