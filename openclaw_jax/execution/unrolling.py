"""Unrolling short loops, for an accelerator.

A GPU takes about a microsecond for the smallest kernel, and one turn of a rollout has some twenty.
With several turns in a row, XLA joins the kernels that count and store, and runs those side by
side that do not depend on each other. Each copy of a turn must be compiled, so long ones stay.
"""

from typing import Any

from openclaw_jax.core.arithmetic import largest_divisor
from openclaw_jax.execution import programs

PLATFORMS = ("gpu",)  # on which it has been measured to gain
_MOST_EQUATIONS, _MOST_TURNS = 400, 16


def unrolled(jaxpr: Any) -> Any:
    """The program, with several turns at once in each short innermost loop of a known length."""

    def change(equation: Any) -> Any:
        params = equation.params
        if equation.primitive.name != "scan" or params["unroll"] != 1:
            return equation
        names = [x.primitive.name for x, _ in programs.equations(params["jaxpr"], "cuda")]
        if "scan" in names or "while" in names:
            return equation
        most = min(_MOST_TURNS, _MOST_EQUATIONS // max(len(names), 1), params["length"])
        # A remainder would be compiled as further copies.
        turns = largest_divisor(params["length"], most) if most > 1 else 1
        return equation.replace(params=params | {"unroll": turns}) if turns > 1 else equation

    return programs.rewritten(jaxpr, change)
