"""Reading and changing the equations of a traced program."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend

from openclaw_jax.core.pytree import PyTree, structure_of

# XLA ends the process when one device has waited 40 seconds for another. This much arithmetic in
# one iteration takes a few seconds, and its products are large enough for XLA's own threads.
_MOST_TERMS_REPEATED = 2**36


class Product(NamedTuple):
    """A matrix product or a convolution."""

    outputs: int  # how many sums it makes
    depth: int  # of how many terms
    times: int  # how often it runs, counting a loop of unknown length once


def products(jaxpr: Any) -> Iterator[Product]:
    """Each matrix product and convolution."""
    for equation, times in equations(jaxpr):
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        elif equation.primitive.name == "conv_general_dilated":
            kernel, spec = equation.invars[1].aval, equation.params["dimension_numbers"].rhs_spec
            depth = kernel.size // kernel.shape[spec[0]]
        else:
            continue
        yield Product(equation.outvars[0].aval.size, depth, times)


def can_be_repeated(jaxpr: Any) -> bool:
    """Whether two devices may both run it: it is short, and calls no Python, not even to print.

    A foreign function may be Python too, as those of Warp are.
    """
    names = {equation.primitive.name for equation, _ in equations(jaxpr)}
    if "ffi_call" in names or any("callback" in name or "print" in name for name in names):
        return False
    return sum(map(math.prod, products(jaxpr))) <= _MOST_TERMS_REPEATED


def branch_for(platform: str, equation: Any) -> Any:
    """What a `lax.platform_dependent` runs on a platform; None for any other equation."""
    if not (platforms := equation.params.get("branches_platforms")):
        return None
    pairs = zip(platforms, equation.params["branches"], strict=True)
    return next(branch for names, branch in pairs if not names or platform in names)


def equations(jaxpr: Any, platform: str = "cpu", times: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation that runs on a platform, with how often it does."""
    for equation in jaxpr.eqns:
        yield equation, times
        params = equation.params
        inside = list(params.values())
        if (branch := branch_for(platform, equation)) is not None:
            inside = [branch]
        for value in inside:
            for inner in value if isinstance(value, tuple) else (value,):
                if hasattr(inner, "eqns"):
                    yield from equations(inner, platform, times * params.get("length", 1))


def as_function(jaxpr: Any, result_types: PyTree) -> Callable[..., Any]:
    """A closed jaxpr as the function of pytrees from which it was traced."""
    flat, results = jax.extend.core.jaxpr_as_fun(jaxpr), structure_of(result_types)
    return lambda *arguments: results.unflatten(flat(*jax.tree.leaves(arguments)))


def rewritten(value: Any, change: Callable[[Any], Any]) -> Any:
    """A jaxpr, or any parameter of an equation, with `change(equation)` for each at any depth.

    What does not change stays the same object, so JAX still lowers it only once.
    """
    if isinstance(value, tuple):
        parts = [rewritten(part, change) for part in value]
        if all(map(operator.is_, parts, value)):
            return value
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if not hasattr(value, "eqns"):
        return value
    if (inner := getattr(value, "jaxpr", value)) is not value:
        new = rewritten(inner, change)
        return value if new is inner else value.replace(jaxpr=new)
    found = []
    for equation in value.eqns:
        params = {name: rewritten(x, change) for name, x in equation.params.items()}
        is_same = all(map(operator.is_, params.values(), equation.params.values()))
        found.append(change(equation if is_same else equation.replace(params=params)))
    return value if all(map(operator.is_, found, value.eqns)) else value.replace(eqns=found)
