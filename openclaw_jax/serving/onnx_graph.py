"""A jaxpr as an ONNX graph, for the primitives of dense, convolutional and recurrent policies.

One dimension, the batch, may be symbolic. Whatever does not depend on an input is computed here.
"""

import string
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from openclaw_jax.core.errors import InputError
from openclaw_jax.execution.programs import branch_for
from openclaw_jax.serving.policy_file import packed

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
Value = str | np.ndarray  # the name of a node's output, or a constant


def to_onnx(
    closed: Any,
    input_names: Sequence[str],
    output_names: Sequence[str],
    bits: int,
    facts: dict[str, Any],
) -> bytes:
    """The model's file. With 8 or 16 bits, matrices are kept packed. `facts` are its metadata."""

    def described(name: str, aval: Any) -> Any:
        return helper.make_tensor_value_info(name, _type(aval.dtype), ["batch", *aval.shape[1:]])

    graph = _Graph(input_names[0], _at_batch_of_one(closed.in_avals[0].shape)[0], bits)
    results = graph.run(closed.jaxpr, closed.consts, list(input_names))
    for name, result in zip(output_names, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(result)], [name]))
    inputs, outputs = (
        map(described, input_names, closed.in_avals),
        list(map(described, output_names, closed.out_avals)),
    )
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
        raise _unsupported(f"an operation on an unusual type ({str(error).strip()})") from error
    return model.SerializeToString()


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(_widened(np.zeros((), dtype)).dtype)


def _widened(x: np.ndarray) -> np.ndarray:
    """ONNX Runtime has few operations for bfloat16, so that arithmetic is done in float32."""
    return x.astype(np.float32) if x.dtype == jax.numpy.bfloat16 else x


def _at_batch_of_one(sizes: Sequence[Any]) -> tuple[int, ...]:
    """A symbolic size is a multiple of the batch, and prints as `batch` or `4*batch`."""
    return tuple(
        x if isinstance(x, int) else int(str(x).removesuffix("batch").rstrip("*") or 1)
        for x in sizes
    )


def _is_rare_integer(dtype: np.dtype[Any]) -> bool:
    """Whether ONNX Runtime cannot choose between arrays of this type."""
    return dtype.kind in "iu" and dtype.name not in ("uint8", "int32", "int64")


def _unsupported(what: str) -> InputError:
    return InputError(
        f"This policy or one of its wrappers uses {what}, which the ONNX export does not cover. "
        "Save it as policy.jaxexport, which takes any policy."
    )


class _Graph:
    def __init__(self, first_input: str, rows_per_unit: int, bits: int) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._bits, self._batch = bits, self.op("Shape", first_input, end=1)
        if rows_per_unit > 1:
            self._batch = self.op("Div", self._batch, np.array(rows_per_unit, np.int64))

    def name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(
            numpy_helper.from_array(_widened(np.asarray(value)), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        names = list(map(self.name, inputs))
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def shape(self, sizes: Sequence[Any]) -> Value:
        fixed, grows = (
            np.array(_at_batch_of_one(sizes), np.int64),
            [not isinstance(x, int | np.integer) for x in sizes],
        )
        return (
            self.op("Where", np.array(grows), self.op("Mul", fixed, self._batch), fixed)
            if any(grows)
            else fixed
        )

    def weights(self, value: Value) -> Value:
        """A matrix in few bits, if it was rounded to them. One in a wrapper was not."""
        if isinstance(value, str):
            return value
        whole, scale = packed(exact := _widened(value), self._bits)
        if scale is None or not (exact is not value or np.allclose(whole * scale, exact, 1e-6, 0)):
            return value
        return self.op("Mul", self.op("Cast", whole, to=_type(np.float32)), scale)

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
            elif primitive.name in ("split", "unstack"):
                results = self._split(equation, *values)
            else:
                results = [self.translate(equation, *values)]
            known |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def translate(self, equation: Any, *x: Value) -> Value:
        name, p, out, op = (
            equation.primitive.name,
            equation.params,
            equation.outvars[0].aval,
            self.op,
        )
        one = np.ones((), out.dtype)
        if name in ("min", "max") and (out.dtype.itemsize < 4 or out.dtype.kind == "u"):
            # ONNX Runtime compares few of the small types.
            wide = (op("Cast", operand, to=_type(np.float64)) for operand in x)
            return op("Cast", op(_ELEMENTWISE[name], *wide), to=_type(out.dtype))
        if name in _ELEMENTWISE:
            return op(_ELEMENTWISE[name], *x)
        if name.startswith("reduce_") and name[7:] in _REDUCTIONS:
            kind, axes = f"Reduce{_REDUCTIONS[name[7:]]}", np.array(p["axes"], np.int64)
            operand = op("Cast", x[0], to=_type(np.int32)) if out.dtype == bool else x[0]
            return op(
                "Cast",
                op(kind, operand, axes, keepdims=0, noop_with_empty_axes=1),
                to=_type(out.dtype),
            )
        if name == "select_n" and equation.invars[0].aval.dtype != bool:  # as from `lax.cond`
            x = op("Cast", x[0], to=_type(bool)), *x[1:]
        match name:
            case "convert_element_type":
                return op("Cast", x[0], to=_type(out.dtype))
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
            case "select_n" if len(x) == 3 and out.dtype == bool:
                return op("Or", op("And", x[0], x[2]), op("And", op("Not", x[0]), x[1]))
            case "select_n" if len(x) == 3 and _is_rare_integer(out.dtype):
                wide = (op("Cast", operand, to=_type(np.int64)) for operand in (x[2], x[1]))
                return op("Cast", op("Where", x[0], *wide), to=_type(out.dtype))
            case "select_n" if len(x) == 3:
                return op("Where", x[0], x[2], x[1])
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
            case "scatter" | "scatter-add" | "scatter-mul" if not isinstance(x[1], str):
                return self._scatter(equation, *x)
            case "atan2":
                return self._angle(x[0], x[1], one)
            case "argmax" | "argmin":
                index = op(f"Arg{name[3:].capitalize()}", x[0], axis=p["axes"][0], keepdims=0)
                return op("Cast", index, to=_type(out.dtype))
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
            case "gather" if not isinstance(x[1], str):
                return self._gather(equation, *x)
            case "gather" if not isinstance(x[0], str):
                return self._look_up(equation, *x)
        raise _unsupported(f"the operation {name}")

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

    def _look_up(self, equation: Any, table: Any, indices: Value) -> Value:
        """Parts of a constant table, as in a list of the actions to choose from."""
        numbers, out = equation.params["dimension_numbers"], equation.outvars[0].aval
        axes, sizes = list(numbers.start_index_map), equation.params["slice_sizes"]
        if numbers.operand_batching_dims:
            raise _unsupported("indexing across the batch")
        windows = np.lib.stride_tricks.sliding_window_view(table, sizes)
        windows = np.moveaxis(windows, axes, range(len(axes)))
        windows = windows[(slice(None),) * len(axes) + (0,) * (table.ndim - len(axes))]
        last = np.array(windows.shape[: len(axes)], np.int64) - 1
        index = self.op("Cast", indices, to=_type(np.int64))
        index = self.op("Min", self.op("Max", index, 0 * last), last)
        order = [x for x in range(out.ndim) if x not in numbers.offset_dims]
        order += numbers.offset_dims
        picked = self.op("GatherND", windows, index)
        picked = self.op("Reshape", picked, self.shape([out.shape[axis] for axis in order]))
        return self.op("Transpose", picked, perm=np.argsort(order).tolist())

    def _product(self, equation: Any, left: Value, right: Value) -> Value:
        (summed, batched), ranks = (
            equation.params["dimension_numbers"],
            [v.aval.ndim for v in equation.invars],
        )
        if (tuple(map(tuple, summed)), ranks[1]) == (((ranks[0] - 1,), (0,)), 2) and not batched[0]:
            return self.op("MatMul", left, self.weights(right))
        first, second = (
            list(string.ascii_lowercase[: ranks[0]]),
            list(string.ascii_lowercase[13:][: ranks[1]]),
        )
        for a, b in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
            second[b] = first[a]
        free = [c for c in first if c not in second] + [c for c in second if c not in first]
        result = "".join([first[a] for a in batched[0]] + free)
        return self.op(
            "Einsum", left, right, equation=f"{''.join(first)},{''.join(second)}->{result}"
        )

    def _convolution(self, p: dict[str, Any], image: Value, kernel: Value) -> Value:
        if set(p["lhs_dilation"]) != {1} or p["batch_group_count"] != 1:
            raise _unsupported("a transposed convolution")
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

    def _gather(self, equation: Any, operand: Value, indices: Value) -> Value:
        """Constant indices pick the same positions in every row. Gathering a range finds them."""
        source, out = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        if not all(str(shape[0]) == "batch" for shape in (source, out)):
            raise _unsupported("indexing across the batch")
        places = jax.numpy.arange(np.prod(source[1:], dtype=int)).reshape(1, *source[1:])
        params = equation.params | {"slice_sizes": _at_batch_of_one(equation.params["slice_sizes"])}
        picked = equation.primitive.bind(places.astype(np.float32), indices, **params)
        rows = self.op("Reshape", operand, self.shape((source[0], places.size)))
        return self.op("Gather", rows, np.asarray(picked[0], np.int64), axis=1)

    def _scatter(self, equation: Any, operand: Value, indices: Value, updates: Value) -> Value:
        """`x.at[...]` with constant indices. Scattering a range finds where each update goes."""
        whole, _, part = (x.aval.shape for x in equation.invars)
        if not all(shape and str(shape[0]) == "batch" for shape in (whole, part)):
            raise _unsupported("indexing across the batch")
        places = np.arange(np.prod(part[1:], dtype=int), dtype=np.int32).reshape(1, *part[1:])
        empty = np.full((1, *whole[1:]), -1, np.int32)
        numbers = equation.params["dimension_numbers"]
        found = np.asarray(jax.lax.scatter(empty, np.asarray(indices), places, numbers), np.int64)[
            0
        ]
        if (found >= 0).sum() != places.size:
            raise _unsupported("repeated indices, or ones out of range")
        rows = self.op("Reshape", updates, self.shape((part[0], places.size)))
        new = self.op("Gather", rows, np.maximum(found, 0), axis=1)
        if kind := equation.primitive.name.partition("-")[2]:
            new = self.op(kind.capitalize(), operand, new)
        return self.op("Where", found >= 0, new, operand)


def _needed_equations(jaxpr: Any) -> list[Any]:
    """The equations that lead to an output. Others, as for an unused key, need no translation."""
    needed, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            kept.append(equation)
            needed.update(map(id, equation.invars))
    return kept[::-1]
