"""Numbers in another library's `info`, as metrics of an episode."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.experience import RESERVED

Names = str | Sequence[str]


class LogsInfo:
    """The arguments `last_info` and `summed_info`, which every adapter takes."""

    last_info: tuple[str, ...] = ()
    summed_info: tuple[str, ...] = ()

    def keep_info_names(self, last_info: Names, summed_info: Names) -> None:
        """Store the names that are given. A string may hold several, separated by commas."""
        for argument, given in (("last_info", last_info), ("summed_info", summed_info)):
            names = re.findall(r"[^\s,]+", given) if isinstance(given, str) else given
            if not isinstance(names, Sequence) or not all(isinstance(x, str) for x in names):
                raise InputError(
                    f"{argument} takes keys of the environment's info, got {given!r}. "
                    f"Try {argument}=('score',)."
                )
            if names:
                setattr(self, argument, tuple(names))

    @property
    def info_names(self) -> tuple[str, ...]:
        """All keys that are logged."""
        return tuple(dict.fromkeys(self.last_info + self.summed_info))

    def check_info(self, numbers: Mapping[str, Any]) -> None:
        """Refuse a name that is not among the numbers of a step's `info`."""
        for name in self.info_names:
            if name not in numbers:
                raise unknown("number in info:", name, numbers)

    def info_metrics(self, numbers: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics after a step, from its numbers and the metrics before it."""
        last = {f"last_{k}" if k in RESERVED else k: numbers[k] for k in self.last_info}
        sums = {f"total_{k}": before.get(f"total_{k}", 0) + numbers[k] for k in self.summed_info}
        return last | sums


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The numbers and arrays of numbers in an `info`. A nested one is called `OUTER/INNER`."""
    found: dict[str, Any] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) or (
            isinstance(getattr(value, "dtype", None), np.dtype) and value.dtype.kind in "biuf"
        ):
            found[f"{prefix}{key}"] = value
    return found
