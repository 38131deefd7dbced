"""Operations on whole numbers and their bits, for which ONNX Runtime has few types."""

import functools
from typing import Any

import numpy as np

from openclaw_jax.serving.onnx_nodes import Nodes, Value, is_rare_integer

_WIDENED = {x: x.capitalize() for x in ("add", "sub", "mul", "div", "min", "max")}
_WIDENED |= {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less"}
_WIDENED |= {"le": "LessOrEqual"}
_POWERS = 2 ** np.arange(33, dtype=np.int64)


def translate(graph: Nodes, equation: Any, *x: Value) -> Value | None:
    """The result, by way of 64 bits; None if the operation needs no such care."""
    name, out, op = equation.primitive.name, equation.outvars[0].aval, graph.op
    given = equation.invars[0].aval if x else None
    if given is None or given.dtype.kind not in "iu" or given.dtype.itemsize > 4:
        return None
    bits = 8 * given.dtype.itemsize
    is_rare = is_rare_integer(given.dtype) or given.dtype.kind == "u"
    wide = (graph.cast(operand, np.int64) for operand in x)
    match name:
        case _ if name in _WIDENED and is_rare:
            result = op(_WIDENED[name], *wide)
        case "ne" if is_rare:
            result = op("Not", op("Equal", *wide))
        case "reduce_sum" | "reduce_max" | "reduce_min" if is_rare:
            axes, kind = np.array(equation.params["axes"], np.int64), name[7:].capitalize()
            result = op(f"Reduce{kind}", *wide, axes, keepdims=0, noop_with_empty_axes=1)
        case "reduce_or" | "reduce_and":
            result, kind = next(wide), f"Bitwise{name[7:].capitalize()}"
            for axis in sorted(equation.params["axes"], reverse=True):
                places = map(np.array, np.arange(given.shape[axis], dtype=np.int64))
                rows = [op("Gather", result, place, axis=axis) for place in places]
                result = functools.reduce(functools.partial(op, kind), rows)
        case "shift_left":
            number, count = wide
            result = op("Mul", number, _power(graph, count))
        case "shift_right_logical" | "shift_right_arithmetic":
            number, count = wide
            if name == "shift_right_logical":
                number = op("Mod", number, np.array(2**bits, np.int64))
            power = _power(graph, count)
            result = op("Div", op("Sub", number, op("Mod", number, power)), power)
        case "population_count":
            last = np.array([-1], np.int64)
            each = op("BitwiseAnd", op("Unsqueeze", *wide, last), _POWERS[:bits])
            result = op("ReduceSum", op("Sign", each), last, keepdims=0)
        case _:
            return None
    return graph.cast(result, out.dtype)


def _power(graph: Nodes, count: Value) -> Value:
    """2 to the power of a shift's count. A count that is out of range shifts all bits out."""
    unsigned = graph.op("Mod", count, _POWERS[-1:].reshape(()))
    return graph.op("Gather", _POWERS, graph.op("Min", unsigned, np.array(32, np.int64)))
