"""What each of Gymnasium's wrappers does to observations and actions, as plain data.

A function is recognised by its results, so that a served policy can do the same without its code.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from openclaw_jax.envs.adapters.gymnasium_layers import Patches, layers
from openclaw_jax.envs.adapters.gymnasium_statistics import estimators

_FUNCTIONS = ("TransformObservation", "RescaleObservation", "DtypeObservation")
_OF_THE_WORLD = ("StickyAction", "DelayObservation")
Found = tuple[str, tuple[Any, ...]]


class Effect(NamedTuple):
    """One layer of an environment.

    Attributes:
        origin: Its class's name.
        kind: "none", "unknown", "declared", "normalize", "standardize", "flatten", "stack",
            "stretch" or "hold".
        numbers: The arguments of that kind.
        spaces: Gymnasium's observation and action space on its inner side.
        estimators: The attributes in which it keeps running statistics.
    """

    origin: str
    kind: str
    numbers: tuple[Any, ...]
    spaces: tuple[Any, Any]
    estimators: tuple[str, ...]


def effects_of(env: Any) -> list[Effect]:
    """Those of a single or vector environment's layers, from the innermost."""
    stack, effects = layers(env), []
    for i, layer in enumerate(stack):
        own = tuple(name for name, _ in estimators(stack[: i + 1])[len(estimators(stack[:i])) :])
        inner = stack[max(i - 1, 0)]
        found = _recognised(layer, inner, own) if i else ("none", ())
        effects.append(Effect(type(layer).__name__, *found, _spaces(inner), own))
    is_users = [not type(layer).__module__.startswith("gymnasium.") for layer in stack]
    unsure = [i for i in range(1, len(stack)) if is_users[i] and effects[i].kind == "none"]
    seen = _first_observations(env) if unsure else {}
    for i in unsure:
        if not _are_equal(seen.get(i), seen.get(i - 1)):
            effects[i] = effects[i]._replace(kind="unknown")
    return effects


def _first_observations(env: Any) -> dict[int, Any]:
    """By its depth, the last observation that each layer gives in a reset."""
    seen: dict[int, Any] = {}

    def watched(depth: int, method: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        seen[depth] = copy.deepcopy(result[0])
        return result

    patches = Patches(env, None)
    try:
        for (depth, layer), name in itertools.product(enumerate(layers(env)), ("reset", "step")):
            patches.set(layer, name, functools.partial(watched, depth, getattr(layer, name)))
        env.reset(seed=0)
    finally:
        patches.undo()
    return seen


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_equal(first[k], second[k]) for k in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return first is None or second is None or np.array_equal(first, second)


def _spaces(layer: Any) -> tuple[Any, Any]:
    prefix = "single_" if hasattr(layer, "single_action_space") else ""
    return getattr(layer, f"{prefix}observation_space"), getattr(layer, f"{prefix}action_space")


def _recognised(layer: Any, inner: Any, own: tuple[str, ...]) -> Found:
    import gymnasium as gym

    if hasattr(type(layer), "policy_conversions"):
        return "declared", tuple(layer.policy_conversions())
    if type(layer).__module__.startswith("gymnasium."):
        with contextlib.suppress(Exception):  # a function may refuse what it is tried on
            if found := _built_in(layer, _spaces(inner), _spaces(layer)):
                return found
    changers = gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.MaxAndSkipObservation
    changers += gym.vector.VectorObservationWrapper, gym.vector.VectorActionWrapper
    if isinstance(layer, changers) or _spaces(layer) != _spaces(inner):
        return "unknown", ()
    return "unknown" if any("ob" in name for name in own) else "none", ()


def _built_in(layer: Any, inner: tuple[Any, Any], outer: tuple[Any, Any]) -> Found | None:
    # A vector's wrapper may apply a single environment's to each.
    single = getattr(layer, "wrapper", layer)
    name = type(single).__name__

    def function(x: np.ndarray) -> np.ndarray:
        if hasattr(single, "num_envs"):
            return np.asarray(single.func(np.stack([x] * single.num_envs))[0], float)
        return np.asarray(single.func(copy.copy(x)), float)

    if name in _OF_THE_WORLD:
        return "none", ()
    if name == "NormalizeObservation":
        return "normalize", (layer.epsilon,)
    if name == "FlattenObservation" and _is_sorted(inner[0]):
        return "flatten", ()
    if name == "FrameStackObservation" and layer.padding_type == "reset":
        return "stack", (layer.stack_size,)
    if name == "RepeatAction":
        return "hold", (layer.num_repeats,)
    if name == "ClipAction":
        return "stretch", (1.0, 0.0)
    if name in ("RescaleAction", "TransformAction"):
        return _as_stretch(function, inner[1], outer[1])
    return _as_standardization(function, inner[0].shape) if name in _FUNCTIONS else None


def _is_sorted(space: Any) -> bool:
    """Whether Gymnasium flattens its parts in the order in which JAX does."""
    parts = getattr(space, "spaces", ())
    if isinstance(parts, dict):
        return list(parts) == sorted(parts) and all(map(_is_sorted, parts.values()))
    return all(map(_is_sorted, parts))


def _samples(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(0)
    for scale in (0.1, 1, 3, 10, 100, 10_000):
        x = scale * generator.uniform(-1, 1, shape)
        yield from (x, -x)


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-5)


def _as_standardization(function: Callable[..., np.ndarray], shape: Any) -> Found | None:
    """The mean, variance and limit, if it is a rising line that may be clipped to ±limit."""
    offset = function(np.zeros(shape))
    far = np.abs(function(np.full(shape, 1e12))).max()
    limit = far if far == np.abs(function(np.full(shape, 1e13))).max() else np.inf
    for run in (1024.0, 1.0, 2.0**-6):
        slope = (function(np.full(shape, run)) - offset) / run
        if (slope > 0).all() and all(
            _are_close(function(x), np.clip(slope * x + offset, -limit, limit))
            for x in _samples(shape)
        ):
            return "standardize", (-offset / slope, slope**-2, float(limit))
    return None


def _as_stretch(function: Callable[..., np.ndarray], inner: Any, outer: Any) -> Found | None:
    """The scale and shift, if it maps the outer bounds along a line into the inner ones."""
    low, high = outer.low.astype(float), outer.high.astype(float)
    if not outer.is_bounded() or inner.dtype.kind != "f":
        return None
    scale = (function(high) - function(low)) / (high - low)
    shift = function(low) - scale * low
    tried = (low + (high - low) * (np.abs(x) % 1) for x in _samples(outer.shape))
    if all(_are_close(function(x), (scale * x + shift).clip(inner.low, inner.high)) for x in tried):
        return "stretch", (scale, shift)
    return None
