"""A jaxpr as an ONNX graph, for the primitives that policies and their wrappers commonly use.

One dimension, the batch, may be symbolic. Whatever does not depend on an input is computed here.
"""

import string
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper

from openclaw_jax.execution.programs import branch_for
from openclaw_jax.serving import onnx_indexing, onnx_integers
from openclaw_jax.serving.onnx_nodes import Nodes, Value, at_batch_of_one, onnx_type, unsupported

_OPSET, _IR_VERSION = 18, 9
_ELEMENTWISE = {
    **{n: n.capitalize() for n in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign")},
    **{n: n.capitalize() for n in ("exp", "log", "sqrt", "pow", "floor", "ceil", "erf", "tanh")},
    **{n: n.capitalize() for n in ("sin", "cos", "tan", "asin", "acos", "atan", "asinh", "atanh")},
    **{"logistic": "Sigmoid", "eq": "Equal"},
    **{"gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"},
    **dict.fromkeys(("stop_gradient", "copy"), "Identity"),
}
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "or": "Max", "and": "Min", "prod": "Prod"}
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat")


def to_onnx(
    closed: Any,
    input_names: Sequence[str],
    output_names: Sequence[str],
    bits: int,
    facts: dict[str, Any],
) -> bytes:
    """The model's file. With 8 or 16 bits, matrices are kept packed. `facts` are its metadata."""

    def described(name: str, aval: Any) -> Any:
        return helper.make_tensor_value_info(
            name, onnx_type(aval.dtype), ["batch", *aval.shape[1:]]
        )

    graph = _Graph(input_names[0], at_batch_of_one(closed.in_avals[0].shape)[0], bits)
    results = graph.run(closed.jaxpr, closed.consts, list(input_names))
    for name, result in zip(output_names, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(result)], [name]))
    inputs = map(described, input_names, closed.in_avals)
    outputs = list(map(described, output_names, closed.out_avals))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", list(inputs), outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="openclaw-jax",
    )
    helper.set_model_props(model, {name: str(fact) for name, fact in facts.items()})
    model.doc_string = facts.get("note", "")
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError as error:  # no runtime would open the file
        raise unsupported(f"an operation on an unusual type ({str(error).strip()})") from error
    return model.SerializeToString()


class _Graph(Nodes):
    def run(self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Value]) -> list[Value]:
        known: dict[Any, Value] = dict(
            zip(jaxpr.constvars, map(np.asarray, constants), strict=True)
        )
        known |= zip(jaxpr.invars, inputs, strict=True)

        def read(x: Any) -> Value:
            dtype = x.aval.dtype
            return np.asarray(x.val, dtype) if isinstance(x, core.Literal) else known[x]

        for equation in _needed_equations(jaxpr):
            values = list(map(read, equation.invars))
            primitive, params = equation.primitive, equation.params
            fixed = all(isinstance(size, int) for x in equation.outvars for size in x.aval.shape)
            inner = params.get("jaxpr", params.get("call_jaxpr"))
            if (branch := branch_for("onnx", equation)) is not None:
                inner, values = branch, values[1:]
            if primitive.name in _CALLS or branch is not None:
                results = self.run(
                    getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), values
                )
            elif fixed and not any(isinstance(x, str) for x in values):
                found = primitive.bind(*values, **params)
                results = list(map(np.asarray, found if primitive.multiple_results else [found]))
            elif primitive.name == "scan":
                results = self._scan(equation, values)
            elif primitive.name == "top_k":
                count, axis = np.array([params["k"]], np.int64), params.get("axis", -1)
                best, places = self.several("TopK", 2, values[0], count, axis=axis)
                results = [best, self.cast(places, np.int32)]
            elif primitive.name in ("split", "unstack"):
                results = self._split(equation, *values)
            else:
                results = [self.translate(equation, *values)]
            known |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def translate(self, equation: Any, *x: Value) -> Value:
        name = equation.primitive.name
        p = equation.params
        out = equation.outvars[0].aval
        op = self.op
        one = np.ones((), out.dtype)
        if (result := onnx_integers.translate(self, equation, *x)) is not None:
            return result
        if name in _ELEMENTWISE:
            return op(_ELEMENTWISE[name], *x)
        if name.startswith("reduce_") and name[7:] in _REDUCTIONS:
            kind, axes = f"Reduce{_REDUCTIONS[name[7:]]}", np.array(p["axes"], np.int64)
            operand = self.cast(x[0], np.int32) if out.dtype == bool else x[0]
            return self.cast(op(kind, operand, axes, keepdims=0, noop_with_empty_axes=1), out.dtype)
        match name:
            case "convert_element_type":
                return self.cast(x[0], out.dtype)
            case "and" | "or" | "xor" | "not":
                return op(("" if out.dtype == bool else "Bitwise") + name.capitalize(), *x)
            case "ne":
                return op("Not", op("Equal", *x))
            case "rsqrt":
                return op("Reciprocal", op("Sqrt", x[0]))
            case "expm1":
                return op("Sub", op("Exp", x[0]), one)
            case "log1p":
                return op("Log", op("Add", x[0], one))
            case "square" | "integer_pow":
                return op("Pow", x[0], one * np.asarray(p.get("y", 2), out.dtype))
            case "select_n":
                which, chosen = self.cast(x[0], np.int64), x[1]
                for number, case in enumerate(x[2:], 1):
                    is_it = op("Equal", which, np.array(number, np.int64))
                    chosen = self.choose(is_it, case, chosen, out.dtype)
                return chosen
            case "clamp":
                return op("Min", op("Max", x[1], x[0]), x[2])
            case "rem":
                return op("Mod", *x, fmod=1)
            case "round" if p["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
                return op("Round", x[0])
            case "round":
                return op("Mul", op("Sign", x[0]), op("Floor", op("Add", op("Abs", x[0]), one / 2)))
            case "cumsum":
                return op("CumSum", x[0], np.array(p["axis"], np.int64), reverse=int(p["reverse"]))
            case "pad" if not any(inner for *_, inner in p["padding_config"]):
                sides = [sizes[end] for end in (0, 1) for sizes in p["padding_config"]]
                return op("Pad", x[0], self.shape(sides), x[1])
            case "gather":
                return onnx_indexing.gather(self, equation, *x)
            case "scatter" | "scatter-add" | "scatter-mul":
                return onnx_indexing.scatter(self, equation, *x)
            case "dynamic_slice":
                return onnx_indexing.dynamic_slice(self, equation, *x)
            case "iota":
                counted = self.cast(self.counting(out.shape, p["dimension"]), out.dtype)
                return op("Expand", counted, self.shape(out.shape))
            case "atan2":
                return self._angle(x[0], x[1], one)
            case "argmax" | "argmin":
                is_float = jax.numpy.issubdtype(equation.invars[0].aval.dtype, np.floating)
                numbers = x[0] if is_float else self.cast(x[0], np.float64)
                index = op(f"Arg{name[3:].capitalize()}", numbers, axis=p["axes"][0], keepdims=0)
                return self.cast(index, out.dtype)
            case "reshape" | "squeeze" | "expand_dims" if (
                p.get("dimensions") is None or name != "reshape"
            ):
                return op("Reshape", x[0], self.shape(out.shape))
            case "transpose":
                return op("Transpose", x[0], perm=list(p["permutation"]))
            case "concatenate":
                return op("Concat", *x, axis=p["dimension"])
            case "stack":
                axis = np.array([p["axis"]], np.int64)
                return op("Concat", *(op("Unsqueeze", part, axis) for part in x), axis=p["axis"])
            case "tile":
                return op("Tile", x[0], self.shape(p["reps"]))
            case "rev":
                ends = ([end] * len(p["dimensions"]) for end in (-1, -(2**62)))
                steps = [-1] * len(p["dimensions"])
                return op("Slice", x[0], *map(self.shape, (*ends, p["dimensions"], steps)))
            case "broadcast_in_dim":
                kept = dict(
                    zip(p["broadcast_dimensions"], equation.invars[0].aval.shape, strict=True)
                )
                aligned = self.shape([kept.get(axis, 1) for axis in range(out.ndim)])
                return op("Expand", op("Reshape", x[0], aligned), self.shape(out.shape))
            case "slice":
                steps, every = p["strides"] or [1] * out.ndim, range(out.ndim)
                return op(
                    "Slice",
                    x[0],
                    *map(self.shape, (p["start_indices"], p["limit_indices"], every, steps)),
                )
            case "dot_general":
                return self._product(equation, *x)
            case "conv_general_dilated":
                return self._convolution(p, *x)
        raise unsupported(f"the operation {name}")

    def _scan(self, equation: Any, values: list[Value]) -> list[Value]:
        """As ONNX's Loop, whose body can read the values around it."""
        p, flag = equation.params, np.array(True)
        fixed, start, rows = _scan_parts(equation, values)
        avals, body = [x.aval for x in equation.outvars], p["jaxpr"]
        inputs = [self.new_name() for _ in range(2 + len(start))]
        around, self.nodes = self.nodes, []
        turn: Value = inputs[0]
        if p["reverse"]:
            turn = self.op("Sub", np.array(p["length"] - 1, np.int64), turn)
        given = [*fixed, *inputs[2:], *(self.op("Gather", x, turn, axis=0) for x in rows)]
        found = self.run(getattr(body, "jaxpr", body), getattr(body, "consts", ()), given)
        outputs = [self.op("Identity", x) for x in (inputs[1], *found)]
        types = [(np.int64, ()), (bool, ()), *((x.dtype, None) for x in avals)]

        def described(names: list[str], types: list[Any]) -> list[Any]:
            pairs = zip(names, types, strict=False)
            return [helper.make_tensor_value_info(x, onnx_type(y[0]), y[1]) for x, y in pairs]

        ends = described(inputs, types), described(outputs, types[1:])
        graph, self.nodes = helper.make_graph(self.nodes, self.new_name(), *ends), around
        length = np.array(p["length"], np.int64)
        results = self.several("Loop", len(avals), length, flag, *start, body=graph)
        if p["reverse"]:
            backwards = np.arange(p["length"], dtype=np.int64)[::-1]
            results[len(start) :] = [self.op("Gather", x, backwards) for x in results[len(start) :]]
        return [
            self.op("Reshape", x, self.shape(aval.shape))
            for x, aval in zip(results, avals, strict=True)
        ]

    def _split(self, equation: Any, whole: Value) -> list[Value]:
        axis, parts, end = equation.params["axis"], [], 0
        sizes = equation.params.get("sizes", [1] * len(equation.outvars))
        for size, out in zip(map(int, sizes), equation.outvars, strict=True):
            part = self.op("Slice", whole, *map(self.shape, ([end], [end + size], [axis])))
            parts.append(self.op("Reshape", part, self.shape(out.aval.shape)))
            end += size
        return list(parts)

    def _angle(self, y: Value, x: Value, one: np.ndarray) -> Value:
        """atan2, which ONNX lacks."""
        op, zero, half_turn = self.op, 0 * one, np.pi * one
        is_origin = op("And", op("Equal", x, zero), op("Equal", y, zero))
        acute = op("Where", is_origin, zero, op("Atan", op("Div", op("Abs", y), op("Abs", x))))
        upper = op("Where", op("Less", x, zero), op("Sub", half_turn, acute), acute)
        return op("Where", op("Less", y, zero), op("Neg", upper), upper)

    def _product(self, equation: Any, left: Value, right: Value) -> Value:
        summed, batched = equation.params["dimension_numbers"]
        ranks = [v.aval.ndim for v in equation.invars]
        if (tuple(map(tuple, summed)), ranks[1]) == (((ranks[0] - 1,), (0,)), 2) and not batched[0]:
            return self.op("MatMul", left, self.weights(right))
        first = list(string.ascii_lowercase[: ranks[0]])
        second = list(string.ascii_lowercase[13:][: ranks[1]])
        for a, b in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
            second[b] = first[a]
        free = [c for c in first if c not in second] + [c for c in second if c not in first]
        result = "".join([first[a] for a in batched[0]] + free)
        return self.op(
            "Einsum", left, right, equation=f"{''.join(first)},{''.join(second)}->{result}"
        )

    def _convolution(self, p: dict[str, Any], image: Value, kernel: Value) -> Value:
        if set(p["lhs_dilation"]) != {1} or p["batch_group_count"] != 1:
            raise unsupported("a transposed convolution")
        layouts = p["dimension_numbers"]
        result = self.op(
            "Conv",
            self.op("Transpose", image, perm=list(layouts.lhs_spec)),
            self.op("Transpose", self.weights(kernel), perm=list(layouts.rhs_spec)),
            strides=list(p["window_strides"]),
            pads=[int(side[end]) for end in (0, 1) for side in p["padding"]],
            dilations=list(p["rhs_dilation"]),
            group=p["feature_group_count"],
        )
        return self.op("Transpose", result, perm=np.argsort(layouts.out_spec).tolist())


def _scan_parts(equation: Any, values: list[Value]) -> tuple[list[Value], ...]:
    """A scan's constants, the start of its carry, and what it runs over."""
    body = getattr(equation.params["jaxpr"], "jaxpr", equation.params["jaxpr"])
    # Whatever it runs over, or gives for each turn, has one more axis than inside its body.
    end, count = (
        sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))
        for outer, inner in ((equation.invars, body.invars), (equation.outvars, body.outvars))
    )
    return values[: end - count], values[end - count : end], values[end:]


def _needed_equations(jaxpr: Any) -> list[Any]:
    """The equations that lead to an output. Others, as for an unused key, need no translation."""
    needed, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            kept.append(equation)
            needed.update(map(id, equation.invars))
    return kept[::-1]
