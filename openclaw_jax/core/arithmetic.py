"""Arithmetic on whole numbers."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """The quotient of two ints or integer arrays, rounded up.

    >>> ceil_div(7, 2)
    4
    """
    return (dividend + divisor - 1) // divisor
