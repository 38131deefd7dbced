"""Agents and environments as JSON, for checkpoints. Nothing here runs stored code."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import registry
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.node import Node, attributes
from openclaw_jax.core.pytree import detached, is_key
from openclaw_jax.core.settings import Settings, fields, fixed_by_storage
from openclaw_jax.wrappers.base import Wrapper, wrapper_arguments
from openclaw_jax.wrappers.by_name import built_in_wrappers, labelled_layers

Tensors = dict[str, np.ndarray]


def describe(thing: Node, role: str, tensors: Tensors) -> dict[str, Any]:
    """The class and settings of an agent or environment. Array settings go into `tensors`.

    A user's own class is given again on loading, so its arrays are not stored. The arguments of a
    wrapper are among the settings, as `LABEL.NAME`.
    """
    name, layers = registry.name_of(thing), {}
    if isinstance(thing, Wrapper):
        layers, thing = labelled_layers(thing), thing.unwrapped

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, list | tuple):
            return [encode(item, f"{path}/{i}") for i, item in enumerate(value)]
        if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
            if value.ndim == 0:
                return encode(value.item(), path)
            if name is not None:
                tensors[path] = np.asarray(value)
                return {"tensor": path, "crc32": checksum(tensors[path])}
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        return _stand_in(value)

    settings = {key: encode(value, f"{role}/{key}") for key, value in attributes(thing).items()}
    if name is not None and ":" in name:
        # An adapter's source is in its name, and what it made of that is made again.
        settings = {k: x for k, x in settings.items() if k != "source" and not k.startswith("_")}
    if name is None and role == "env":
        settings["max_steps"] = encode(getattr(thing, "max_steps", None), "")
    record: dict[str, Any] = {"name": name, "class": type(thing).__name__, "settings": settings}
    if layers:
        record["wrappers"] = [_describe_wrapper(*pair) for pair in layers.items()]
    for label, layer in layers.items():
        for key, value in wrapper_arguments(layer).items():
            settings[f"{label}.{key}"] = encode(value, f"{role}/{label}.{key}")
    return record


def _stand_in(value: Any) -> dict[str, Any]:
    """What is stored in place of a function, a class or another object."""
    return {"object": type(value).__name__, "crc32": checksum(value)}


def _has_a_name(code: Any) -> bool:
    """Whether its stand-in tells it from others. All lambdas share one, as do all partials."""
    return dataclasses.is_dataclass(code) or getattr(code, "__name__", "").isidentifier()


def _describe_wrapper(label: str, wrapper: Wrapper) -> dict[str, Any]:
    is_built_in = type(wrapper) in built_in_wrappers().values()
    return {"label": label, "class": type(wrapper).__name__, "built_in": is_built_in}


def outline(thing: Node, role: str) -> dict[str, Any]:
    """`describe` for a plan, which must stay the same when a later release adds a setting.

    It leaves out the defaults of this library's classes. It keeps those of a user's classes,
    because the user may edit them.
    """
    described = describe(thing, role, {})
    thing = thing.unwrapped if isinstance(thing, Wrapper) else thing
    if isinstance(thing, Settings) and type(thing).__module__.startswith("openclaw_jax."):
        for field in fields(type(thing)):
            value = getattr(thing, field.name)
            is_default = type(value) is type(field.default) and value == field.default
            if is_default and "if_not_stored" not in field.metadata:
                del described["settings"][field.name]
    return described


def rebuild(stored: dict[str, Any], role: str, tensors: Tensors, given: Any) -> Any:
    """The stored agent or environment, or the one `given` in its place.

    An environment that is given without wrappers gets the stored ones.
    """
    if isinstance(given, Wrapper):
        return detached(given)
    own = {key: value for key, value in stored["settings"].items() if "." not in key}
    thing = _rebuild_bare(stored | {"settings": own}, role, tensors, given)
    for wrapper in stored.get("wrappers", ()):
        name, prefix = wrapper["class"], f"{wrapper['label']}."
        kind = (
            built_in_wrappers().get(name)
            if wrapper["built_in"]
            else registry.named_class(name, Wrapper)
        )
        advice = f"Pass the wrapped environment, as openclaw_jax.load(folder, env={name}(...))."
        if kind is None:
            raise InputError(
                f"This run used your own wrapper {name}. {advice} In a command: --import MODULE."
            )
        arguments = {
            key.removeprefix(prefix): _decoded(value, tensors, name, advice)
            for key, value in stored["settings"].items()
            if key.startswith(prefix)
        }
        thing = kind(thing, **arguments)
    return thing


def _rebuild_bare(stored: dict[str, Any], role: str, tensors: Tensors, given: Any) -> Any:
    if isinstance(given, Settings):
        fixed = fixed_by_storage(type(given), stored["settings"])
        if any(getattr(given, name) != value for name, value in fixed.items()):
            given = given.replace(**fixed)
    if given is not None:
        return detached(given)
    make = maker(stored, role)
    settings, kind = stored["settings"], getattr(make, "func", make)
    if isinstance(kind, type) and issubclass(kind, Settings):
        settings = settings | fixed_by_storage(kind, settings)
        for field in fields(kind):  # code is never stored, but the class may have it as a default
            if _has_a_name(field.default) and settings.get(field.name) == _stand_in(field.default):
                del settings[field.name]
    elif ":" not in stored["name"]:
        # A user's class may keep more attributes than it has arguments, and under other names.
        taken = inspect.signature(make).parameters
        settings = {key: value for key, value in settings.items() if key in taken}
    advice = _how_to_pass(stored, role)
    if role == "agent":
        advice += " That module must register a class that has it as the setting's default."
    return make(**{key: _decoded(x, tensors, role, advice) for key, x in settings.items()})


def _decoded(value: Any, tensors: Tensors, holder: str, advice: str) -> Any:
    match value:
        case list():
            return tuple(_decoded(item, tensors, holder, advice) for item in value)
        case {"tensor": path}:
            return tensors[path]
        case {"float": text}:
            return float(text)
        case {"object": held}:
            raise InputError(
                f"This run's {holder} holds your own {held}, so it must be passed. {advice}"
            )
    return value


def known_name(stored: dict[str, Any]) -> str | None:
    """The stored name of an agent or environment, if using it imports nothing that it names."""
    return stored["name"] if stored["name"] and registry.is_safe_to_load(stored["name"]) else None


def maker(stored: dict[str, Any], role: str) -> Any:
    """The class or function that makes a stored agent or environment."""
    if name := known_name(stored):
        return (registry.agent_class if role == "agent" else registry.env_class)(name)
    if stored["name"] is not None:
        raise InputError(
            f"This run's {role} {stored['name']!r} is not registered, and a stored run cannot "
            f"import anything. Import the module that registers it (in a command: --import "
            f"MODULE), or pass it. {_how_to_pass(stored, role)}"
        )
    if role == "agent" and (kind := registry.named_class(stored["class"], Agent)):
        return kind
    raise InputError(
        f"This run used your own {role} class, which must be passed. {_how_to_pass(stored, role)}"
    )


def _how_to_pass(stored: dict[str, Any], role: str) -> str:
    kind = stored["class"]
    flag = "--import MODULE" if role == "agent" else f"--env module:{kind}"
    return f"In Python: openclaw_jax.load(folder, {role}={kind}(...)). In a command: {flag}."


def differences(stored: dict[str, Any], thing: Node, role: str) -> list[str]:
    """In words, how an agent or environment departs from a stored one."""

    def flat(side: dict[str, Any]) -> dict[str, Any]:
        wrappers = [wrapper["class"] for wrapper in side.get("wrappers", ())]
        return {"class": side["class"], "the list of wrappers": wrappers, **side["settings"]}

    old, new = flat(stored), flat(describe(thing, role, {}))
    return [
        f"{name} holds other data"
        if isinstance(old[name], dict)
        else f"{name} was {old[name]!r}, now {new[name]!r}"
        for name in old
        if name in new and old[name] != new[name]
    ]


def joined_settings(record: dict[str, Any]) -> dict[str, Any]:
    """The described agent's settings, and the environment's as `env.NAME`."""
    theirs = {f"env.{name}": value for name, value in record["env"]["settings"].items()}
    return record["agent"]["settings"] | theirs


def settings_of(run: Any) -> dict[str, Any]:
    """`joined_settings` of a run."""
    return joined_settings({k: describe(getattr(run, k), k, {}) for k in ("agent", "env")})
