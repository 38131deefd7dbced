"""Telling a path from other text, where no type says which it is."""

import os
from pathlib import PurePath
from typing import Any


def looks_like_a_path(value: Any) -> bool:
    """Whether a value is a path, or one line of text with an ending or a folder in it.

    >>> [looks_like_a_path(x) for x in ("counts.csv", "data/shop", "random", 0.5)]
    [True, True, False, False]
    """
    if not isinstance(value, str) or "\n" in value:
        return isinstance(value, PurePath)
    return bool(os.path.splitext(value)[1] or os.path.dirname(value))
