"""JAX's indexing in ONNX. Each element's place in the flattened array is worked out."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from openclaw_jax.serving.onnx_nodes import Nodes, Value

_FLAT = np.array([-1], np.int64)
_ZERO = np.array(0, np.int64)
_REDUCTIONS = {"scatter": "none", "scatter-add": "add", "scatter-mul": "mul"}


def gather(graph: Nodes, equation: Any, operand: Value, indices: Value) -> Value:
    """`x[...]`."""
    p, out = equation.params, equation.outvars[0].aval
    places, inside = _places(graph, equation, indices, out.shape, p["dimension_numbers"])
    picked = graph.op("Gather", graph.op("Reshape", operand, _FLAT), places)
    if p["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        picked = graph.choose(inside, picked, np.array(p["fill_value"], out.dtype), out.dtype)
    return graph.op("Reshape", picked, graph.shape(out.shape))


def scatter(graph: Nodes, equation: Any, operand: Value, indices: Value, updates: Value) -> Value:
    """`x.at[...]`. Updates that are out of range go to a spare element at the end."""
    p, out, op = equation.params, equation.outvars[0].aval, graph.op
    shape = equation.invars[2].aval.shape
    places, inside = _places(graph, equation, indices, shape, p["dimension_numbers"])
    if p["mode"] != jax.lax.GatherScatterMode.CLIP:
        places = op("Where", inside, places, _FLAT)
    longer = op("Concat", op("Reshape", operand, _FLAT), np.zeros(1, out.dtype), axis=0)
    flat = (op("Reshape", x, _FLAT) for x in (places, updates))
    changed = op("ScatterElements", longer, *flat, reduction=_REDUCTIONS[equation.primitive.name])
    return op("Reshape", op("Slice", changed, 0 * _FLAT, _FLAT), graph.shape(out.shape))


def dynamic_slice(graph: Nodes, equation: Any, operand: Value, *starts: Value) -> Value:
    """A window whose start is moved so that it fits."""
    whole, sizes, op = equation.invars[0].aval.shape, equation.params["slice_sizes"], graph.op
    first = op("Concat", *(op("Reshape", graph.cast(x, np.int64), _FLAT) for x in starts), axis=0)
    first = op("Min", op("Max", first, _ZERO), op("Sub", graph.shape(whole), graph.shape(sizes)))
    return op("Slice", operand, first, op("Add", first, graph.shape(sizes)))


def _places(
    graph: Nodes, equation: Any, indices: Value, shape: Sequence[Any], numbers: Any
) -> tuple[Value, Value]:
    """The flat place of each element of `shape`, and whether its window lay within the array.

    The dimension numbers of a gather and of a scatter have the same five fields.
    """
    window_axes, dropped, indexed, batched, batched_indices = map(list, numbers)
    (whole, index_shape), op = (x.aval.shape for x in equation.invars[:2]), graph.op
    outer = [axis for axis in range(len(shape)) if axis not in window_axes]
    aligned = [index_shape[outer.index(x)] if x in outer else 1 for x in range(len(shape))]
    windowed = [axis for axis in range(len(whole)) if axis not in dropped + batched]
    # For each axis of the array, the axis of `shape` that counts along it.
    along = dict(zip(windowed, window_axes, strict=True))
    along |= {axis: outer[x] for axis, x in zip(batched, batched_indices, strict=True)}
    places: Value = _ZERO
    inside: Value = np.array(True)
    for axis, size in enumerate(whole):
        places = op("Mul", places, graph.shape([size]))
        if axis in along:
            places = op("Add", places, graph.counting(shape, along[axis]))
        if axis in indexed:
            start = op("Gather", indices, np.array(indexed.index(axis), np.int64), axis=-1)
            start = op("Reshape", graph.cast(start, np.int64), graph.shape(aligned))
            width = shape[along[axis]] if axis in windowed else 1
            last = op("Sub", graph.shape([size]), graph.shape([width]))
            fitted = op("Min", op("Max", start, _ZERO), last)
            places = op("Add", places, fitted)
            inside = op("And", inside, op("Equal", start, fitted))
    return op("Expand", places, graph.shape(shape)), inside
