"""The nodes and constants of an ONNX graph that is being built."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from onnx import helper, numpy_helper

from openclaw_jax.core.errors import InputError
from openclaw_jax.serving.policy_file import packed

Value = str | np.ndarray  # the name of a node's output, or a constant


def onnx_type(dtype: Any) -> int:
    """ONNX's number for a type."""
    return helper.np_dtype_to_tensor_dtype(_widened(np.zeros((), dtype)).dtype)


def _widened(x: np.ndarray) -> np.ndarray:
    """ONNX Runtime has few operations for bfloat16, so that arithmetic is done in float32."""
    return x.astype(np.float32) if x.dtype == jax.numpy.bfloat16 else x


def at_batch_of_one(sizes: Sequence[Any]) -> tuple[int, ...]:
    """A symbolic size is a multiple of the batch, and prints as `batch` or `4*batch`."""
    return tuple(
        x if isinstance(x, int) else int(str(x).removesuffix("batch").rstrip("*") or 1)
        for x in sizes
    )


def is_rare_integer(dtype: np.dtype[Any]) -> bool:
    """Whether ONNX Runtime has few operations for this type."""
    return dtype.kind in "iu" and dtype.name not in ("uint8", "int32", "int64")


def unsupported(what: str) -> InputError:
    """The error for something that cannot be translated."""
    return InputError(
        f"This policy or one of its wrappers uses {what}, which the ONNX export does not cover. "
        "Save it as policy.jaxexport, which takes any policy."
    )


class Nodes:
    """A graph whose first input gives the size of the batch."""

    def __init__(self, first_input: str, rows_per_unit: int, bits: int) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._numbers = itertools.count()
        self._bits, self._batch = bits, self.op("Shape", first_input, end=1)
        if rows_per_unit > 1:
            self._batch = self.op("Div", self._batch, np.array(rows_per_unit, np.int64))

    def name(self, value: Value) -> str:
        """That of a node's output, or of a constant, which is added."""
        if isinstance(value, str):
            return value
        self.constants.append(
            numpy_helper.from_array(_widened(np.asarray(value)), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        """Add an operation with one output."""
        return self.several(kind, 1, *inputs, **attributes)[0]

    def several(self, kind: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        """Add an operation with so many outputs."""
        outputs = [self.new_name() for _ in range(count)]
        self.nodes.append(
            helper.make_node(kind, list(map(self.name, inputs)), outputs, **attributes)
        )
        return outputs

    def new_name(self) -> str:
        """One that no other value has, in a loop's body either."""
        return f"n{next(self._numbers)}"

    def cast(self, value: Value, dtype: Any) -> str:
        """A value as another type."""
        return self.op("Cast", value, to=onnx_type(dtype))

    def choose(self, where: Value, chosen: Value, otherwise: Value, dtype: np.dtype[Any]) -> str:
        """Where, which ONNX Runtime has for only a few types."""
        if dtype.kind == "b" or is_rare_integer(dtype):
            wide = (self.cast(x, np.int64) for x in (chosen, otherwise))
            return self.cast(self.op("Where", where, *wide), dtype)
        return self.op("Where", where, chosen, otherwise)

    def counting(self, shape: Sequence[Any], axis: int) -> Value:
        """0, 1, 2, … along one axis of a shape, with a size of 1 in the others."""
        end = self.op("Squeeze", self.shape([shape[axis]]))
        numbers = self.op("Range", np.array(0, np.int64), end, np.array(1, np.int64))
        return self.op("Reshape", numbers, np.where(np.arange(len(shape)) == axis, -1, 1))

    def shape(self, sizes: Sequence[Any]) -> Value:
        """Some sizes as a vector. They may be symbolic."""
        fixed = np.array(at_batch_of_one(sizes), np.int64)
        grows = [not isinstance(x, int | np.integer) for x in sizes]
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
        return self.op("Mul", self.cast(whole, np.float32), scale)
