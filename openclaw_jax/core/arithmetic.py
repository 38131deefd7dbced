"""Arithmetic on whole numbers."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """The quotient of two ints or integer arrays, rounded up.

    >>> ceil_div(7, 2)
    4
    """
    return (dividend + divisor - 1) // divisor


def largest_divisor(number: int, most: int) -> int:
    """The largest divisor of `number` that is no larger than `most`.

    >>> largest_divisor(12, 5)
    4
    """
    return next(n for n in range(min(number, most), 0, -1) if number % n == 0)
