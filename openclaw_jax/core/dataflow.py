"""Which inputs of a traced function can reach its results."""

from typing import Any

from jax.extend import core


def used_inputs(jaxpr: Any, wanted: list[bool] | None = None) -> list[bool]:
    """For each input of a jaxpr, whether the `wanted` outputs (by default, all) may depend on it.

    Loops and branches count as using all that they are given.
    """
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    outputs = zip(jaxpr.outvars, wanted or [True] * len(jaxpr.outvars), strict=True)
    live = {x for x, is_wanted in outputs if is_wanted and not isinstance(x, core.Literal)}
    for equation in reversed(jaxpr.eqns):
        if any(needed := [x in live for x in equation.outvars]):
            used = [True] * len(equation.invars)
            if equation.primitive.name in ("jit", "pjit"):
                used = used_inputs(equation.params["jaxpr"], needed)
            inputs = zip(equation.invars, used, strict=True)
            live.update(x for x, is_used in inputs if is_used and not isinstance(x, core.Literal))
    return [x in live for x in jaxpr.invars]
