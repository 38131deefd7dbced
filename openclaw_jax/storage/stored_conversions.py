"""Conversions as JSON and tensors. Of one that holds code, only a sample of its results is kept."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.conversion import Conversion, Standardize, Undeclared
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.policy import conform_memory
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Choices
from openclaw_jax.storage.manifest import Tensors
from openclaw_jax.storage.stored_spaces import describe_spec, rebuild_spec
from openclaw_jax.wrappers import conversions as built_in
from openclaw_jax.wrappers.from_gymnasium import Stretch

_STORABLE: dict[str, type[Conversion]] = {
    kind.__name__: kind
    for kind in (
        Standardize,
        Stretch,
        built_in.Stack,
        built_in.Flatten,
        built_in.AddPrevious,
        built_in.Rescale,
        built_in.Hold,
        built_in.Scale,
        built_in.Clip,
        built_in.AddAgent,
        built_in.AddAllObservations,
        built_in.AddHiddenWorld,
    )
}
_SHARED = "spec", "outer_spec", "origin"
_TRIED, _SAMPLED = 8, 64  # inputs on which code is tried, and numbers kept of each result


class Unstored(Conversion):
    """Stands for a conversion that held code, and so must be given again."""

    sample: np.ndarray


def describe(conversions: Sequence[Conversion], tensors: Tensors) -> list[dict[str, Any]]:
    """One entry for each conversion. Their arrays go into `tensors`."""

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {"dict": {key: encode(x, f"{path}/{key}") for key, x in value.items()}}
        if isinstance(value, tuple):
            return [encode(x, f"{path}/{i}") for i, x in enumerate(value)]
        if isinstance(value, int):
            return value
        tensors[path] = np.asarray(value, np.float32)
        return {"tensor": path}

    def entry(one: Conversion, path: str) -> dict[str, Any]:
        if isinstance(one, Undeclared):
            return {"origin": one.origin}
        specs = {name: describe_spec(getattr(one, name)) for name in ("spec", "outer_spec")}
        if not _is_data(one) or None in specs.values():
            return {"origin": one.origin, "sample": encode(_sample(one), f"{path}/sample")}
        fields = {name: encode(x, f"{path}/{name}") for name, x in _own_fields(one).items()}
        return {"origin": one.origin, "class": type(one).__name__, "fields": fields, **specs}

    return [entry(one, f"conversions/{index}") for index, one in enumerate(conversions)]


def rebuild(entries: Sequence[dict[str, Any]], tensors: Tensors) -> tuple[Conversion, ...]:
    """The inverse of `describe`, with `Unstored` in the place of code."""

    def decode(value: Any) -> Any:
        match value:
            case {"dict": items}:
                return {key: decode(x) for key, x in items.items()}
            case {"tensor": path}:
                return tensors[path]
            case list():
                return tuple(map(decode, value))
        return value

    def one(entry: dict[str, Any]) -> Conversion:
        if "sample" in entry:
            return Unstored(decode(entry["sample"]), origin=entry["origin"])
        if "class" not in entry:
            return Undeclared(origin=entry["origin"])
        if entry["class"] not in _STORABLE:
            raise InputError(
                f"This release cannot serve a policy under {entry['origin']}. Upgrade openclaw_jax."
            )
        specs = {name: rebuild_spec(entry[name]) for name in ("spec", "outer_spec")}
        fields = {name: decode(x) for name, x in entry["fields"].items()}
        return _STORABLE[entry["class"]](**fields, **specs, origin=entry["origin"])

    return tuple(map(one, entries))


def are_alike(first: Conversion, second: Conversion) -> bool:
    """Whether two conversions do the same. Code is compared by its results on fixed inputs."""

    def close(a: Any, b: Any, tolerance: float) -> bool:
        a, b = (np.concatenate([[0], *map(np.ravel, jax.tree.leaves(x))]) for x in (a, b))
        return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance / 100, equal_nan=True)

    if isinstance(first, Undeclared) or isinstance(second, Undeclared):
        return first.origin == second.origin
    if _is_data(first) and _is_data(second):
        return type(first) is type(second) and close(_own_fields(first), _own_fields(second), 1e-6)
    if type(first) is type(second) and value_key(vars(first)) == value_key(vars(second)):
        return True
    if first.origin != second.origin:
        return False
    if first.spec is not None:  # so that both get the same inputs, even if their bounds differ
        second = second.replace(spec=first.spec, outer_spec=first.outer_spec)
    try:
        return close(_sample(first), _sample(second), 1e-3)
    except (InputError, TypeError, ValueError, LookupError):  # it is for other spaces
        return False


def _is_data(conversion: Conversion) -> bool:
    return type(conversion) in _STORABLE.values()


def _own_fields(conversion: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(conversion)]
    return {name: getattr(conversion, name) for name in names if name not in _SHARED}


def _sample(conversion: Conversion) -> np.ndarray:
    """Some results of an episode of fixed inputs. These inputs are part of the stored format."""
    if isinstance(conversion, Unstored):
        return conversion.sample
    generator, axes = np.random.RandomState(0), (_TRIED, *conversion.agent_shape)

    def draw(space: Any) -> np.ndarray:
        share = generator.random_sample(axes + space.shape)
        if isinstance(space, Choices):
            return space.from_index((share * np.reshape(space.sizes, space.shape)).astype(int))
        low, high = space.low.astype(float), space.high.astype(float)
        low = np.where(low > -1e6, low, np.minimum(high, 10) - 20)
        high = np.where(high < 1e6, high, np.maximum(low, -10) + 20)
        return (low + share * (high - low)).astype(space.dtype)

    spaces = conversion.spec.observation_space, conversion.outer_spec.action_space
    rewards = generator.uniform(-3, 3, axes).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        results = _results(conversion, *jax.tree.map(draw, spaces), rewards)
    flat = [np.asarray(x, np.float32).ravel() for x in jax.tree.leaves(results)]
    return np.concatenate([x[np.linspace(0, x.size - 1, _SAMPLED, dtype=int)] for x in flat])


@jax.jit
def _results(conversion: Conversion, *inputs: PyTree) -> PyTree:
    initial = jax.tree.map(jnp.asarray, conversion.initial_memory())

    def step(memory: PyTree, given: PyTree) -> tuple[PyTree, PyTree]:
        obs, action, reward = given
        memory, obs, reward = conversion.observe(memory, obs, reward)
        memory, action = conversion.act(memory, action)
        return conform_memory(initial, memory, conversion.agent_shape), (obs, action, reward)

    return jax.lax.scan(step, conform_memory(initial, initial, conversion.agent_shape), inputs)[1]
