"""Reads the annotations of the commands that still declare their arguments with tyro's markers."""

import typing
from typing import Annotated, Any

COUNT = object()  # every whole number may be typed as 1e5 or 100k


def translated(hint: Any, option: Any, positional: Any) -> Any:
    """The same type, annotated with one `Option` or `Positional`."""
    kind, *marks = typing.get_args(hint)
    if isinstance(marks[0], option):
        return hint
    texts = {k: getattr(x, k) for x in marks for k in ("metavar", "help") if getattr(x, k, None)}
    return Annotated[kind, (positional if "Positional" in map(repr, marks) else option)(**texts)]
