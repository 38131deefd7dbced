"""Spaces as JSON, so that a policy opens without its environment."""

from typing import Any

import numpy as np

from openclaw_jax.core.spaces import Box, Discrete, MultiDiscrete
from openclaw_jax.core.spec import Spec


def describe_spec(spec: Spec) -> dict[str, Any] | None:
    """A spec as JSON, or None if its spaces nest in anything but dicts, tuples and lists."""

    def bound(x: np.ndarray) -> Any:  # as text, since JSON has no infinity
        return (
            str(x.flat[0].item())
            if (x == x.flat[0]).all()
            else [str(v) for v in x.ravel().tolist()]
        )

    def describe(space: Any) -> Any:
        if isinstance(space, Box):
            return {"box": [bound(space.low), bound(space.high), space.shape, space.dtype.name]}
        if isinstance(space, Discrete):
            return {"discrete": [space.n, space.start, space.dtype.name]}
        if isinstance(space, MultiDiscrete):
            sizes, starts = (np.reshape(x, space.shape).tolist() for x in (space.nvec, space.start))
            return {"multi_discrete": [sizes, starts, space.dtype.name]}
        if type(space) is dict and all(isinstance(name, str) for name in space):
            return {"dict": {name: describe(inner) for name, inner in space.items()}}
        if type(space) in (tuple, list):
            return {type(space).__name__: [describe(inner) for inner in space]}
        raise TypeError

    try:
        spaces = describe(spec.observation_space), describe(spec.action_space)
    except TypeError:
        return None
    return {"observation": spaces[0], "action": spaces[1], "masked": spec.masked}


def rebuild_spec(stored: dict[str, Any]) -> Spec:
    """The inverse of `describe_spec`."""

    def bound(texts: Any, shape: list[int]) -> np.ndarray:
        words = np.char.replace(np.char.replace(texts, "True", "1"), "False", "0")
        return words.astype(float).reshape(shape if isinstance(texts, list) else ())

    def rebuild(space: dict[str, Any]) -> Any:
        [(kind, parts)] = space.items()
        if kind == "box":
            low, high, shape, dtype = parts
            return Box(bound(low, shape), bound(high, shape), shape, dtype)
        if kind in ("discrete", "multi_discrete"):
            sizes, start, dtype = [*parts, "int32"][:3]
            choices: Any = Discrete if kind == "discrete" else MultiDiscrete
            return choices(sizes, start=start, dtype=dtype)
        if kind == "dict":
            return {name: rebuild(inner) for name, inner in parts.items()}
        return (tuple if kind == "tuple" else list)(map(rebuild, parts))

    return Spec(rebuild(stored["observation"]), rebuild(stored["action"]), stored["masked"])
