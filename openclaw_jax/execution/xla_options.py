"""Compiler options for the CPU, chosen from a program's matrix products.

They depend on shapes alone, so a resumed run gets the same code, and with it the same rounding.
"""

import math
from collections.abc import Iterator
from typing import Any

# For a program that runs for a moment, compiling costs more than running.
BRIEF: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
# Higher levels take longer to compile, and run no faster.
LASTING: dict[str, Any] = {"xla_backend_optimization_level": 1}


def for_training(jaxpr: Any) -> dict[str, Any]:
    """The options for a training program."""
    products, options = list(_products(jaxpr)), dict(LASTING)
    if all(outputs * depth <= 2**22 for outputs, depth in products):
        options["xla_cpu_multi_thread_eigen"] = False  # handing work to a thread costs more
    if any(depth >= 512 and 32 * 32 <= outputs <= 128 * 128 for outputs, depth in products):
        # YNNPACK is the faster library, except on a small layer's gradient over a long batch.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


def _products(jaxpr: Any) -> Iterator[tuple[int, int]]:
    """For each matrix product or convolution: how many sums it makes, and of how many terms."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left = equation.invars[0].aval.shape
            yield equation.outvars[0].aval.size, math.prod(left[axis] for axis in summed)
        elif equation.primitive.name == "conv_general_dilated":
            kernel, spec = equation.invars[1].aval, equation.params["dimension_numbers"].rhs_spec
            yield equation.outvars[0].aval.size, kernel.size // kernel.shape[spec[0]]
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from _products(inner)
