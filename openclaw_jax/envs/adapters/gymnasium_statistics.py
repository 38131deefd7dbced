"""The running statistics of wrappers such as `NormalizeObservation` and `NormalizeReward`."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.envs.adapters.gymnasium_layers import Patches, layers

Moments = dict[str, np.ndarray]  # float64 "mean", "var" and "count"
_FIELDS = ("mean", "var", "count")


class Reading(NamedTuple):
    """What one `RunningMeanStd` holds."""

    attribute: str  # such as "obs_rms"
    identity: tuple[int, int]  # the same for environments that share the object
    moments: Moments


def estimators(stack: Sequence[Any]) -> list[tuple[str, Any]]:
    """The attributes of these layers that are like Gymnasium's `RunningMeanStd`."""
    found = {
        id(x): (name, x)
        for layer in stack
        for name, x in vars(layer).items()
        if all(
            isinstance(getattr(x, "__dict__", {}).get(field), int | float | np.ndarray | np.number)
            for field in _FIELDS
        )
        and hasattr(x, "update")
    }
    return list(found.values())


def names_for(attributes: Sequence[str]) -> list[str]:
    """The names under which they are stored. If an attribute appears twice, it gets a number.

    >>> names_for(["obs_rms", "return_rms", "obs_rms"])
    ['obs_rms', 'return_rms', 'obs_rms2']
    """
    counts = [attributes[: i + 1].count(name) for i, name in enumerate(attributes)]
    return [f"{name}{n if n > 1 else ''}" for name, n in zip(attributes, counts, strict=True)]


def read(env: Any) -> list[Reading]:
    """All of an environment's, from the innermost."""
    return [
        Reading(name, (os.getpid(), id(x)), {k: np.array(getattr(x, k), float) for k in _FIELDS})
        for name, x in estimators(layers(env))
    ]


def write(env: Any, values: Sequence[Moments]) -> None:
    """Set them, in the order of `read`."""
    for (_, estimator), moments in zip(estimators(layers(env)), values, strict=True):
        vars(estimator).update(_as_attributes(moments))


def hold(env: Any, values: Sequence[Moments]) -> None:
    """Set them for as long as the environment is in use, and freeze those that have been trained.

    Without training there is nothing to freeze, so the wrapper estimates them as it goes.
    """
    patches = Patches.on(env)
    assert patches is not None
    for (_, estimator), moments in zip(estimators(layers(env)), values, strict=True):
        frozen = {"update": _ignore} if is_trained(moments) else {}
        for name, value in (_as_attributes(moments) | frozen).items():
            patches.set(estimator, name, value)


def is_trained(moments: Moments) -> bool:
    """Whether they rest on more than one observation."""
    return bool(np.all(moments["count"] >= 2))


def _ignore(*arguments: Any, **options: Any) -> None:
    pass


def _as_attributes(moments: Moments) -> dict[str, Any]:
    return {field: np.array(moments[field], float)[()] for field in _FIELDS}


def pooled(before: Moments, readings: Sequence[Reading]) -> Moments:
    """The moments of all that was seen by several estimators, which each started from `before`."""
    parts = list({reading.identity: reading.moments for reading in readings}.values())
    # Each part holds `before` too, which is to count once.
    weighted = [(x["count"], x) for x in parts] + [((1 - len(parts)) * before["count"], before)]
    count = sum(weight for weight, _ in weighted)
    if len(parts) == 1 or np.any(count <= before["count"]):
        return parts[0]
    shift = sum(weight * (x["mean"] - before["mean"]) for weight, x in weighted) / count
    mean = before["mean"] + shift
    var = sum(weight * (x["var"] + (x["mean"] - mean) ** 2) for weight, x in weighted) / count
    return {"mean": np.array(mean), "var": np.array(np.maximum(var, 0)), "count": np.array(count)}
