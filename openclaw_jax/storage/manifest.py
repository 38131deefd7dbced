"""Agents and environments as JSON, for checkpoints. Nothing here runs stored code."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import jax
import numpy as np

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import registry
from openclaw_jax.core.construction import arguments, as_stored, is_ours, is_same, parameters
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.node import Node, attributes
from openclaw_jax.core.paths import looks_like_a_path
from openclaw_jax.core.pytree import detached, is_key
from openclaw_jax.core.settings import Settings, fields, fixed_by_storage
from openclaw_jax.envs.base import Adapter, Env
from openclaw_jax.envs.python_env import External
from openclaw_jax.wrappers.base import Wrapper, wrapper_arguments
from openclaw_jax.wrappers.by_name import built_in_wrappers, labelled_layers

Tensors = dict[str, np.ndarray]


def describe(
    thing: Node, role: str, tensors: Tensors, *, all_arrays: bool = False
) -> dict[str, Any]:
    """The class and settings of an agent or environment. Array settings go into `tensors`.

    A user's own class is given again on loading, so its arrays are stored only with `all_arrays`.
    The arguments of a wrapper are among the settings, as `LABEL.NAME`. Those that a user's class
    does not keep unchanged in an attribute of their name are under `arguments`.
    """
    name, layers = registry.name_of(thing), {}
    if isinstance(thing, Wrapper):
        layers, thing = labelled_layers(thing), thing.unwrapped

    def encode(values: Mapping[str, Any], prefix: str, place: str = role) -> dict[str, Any]:
        kept = tensors if name is not None or all_arrays else None
        return {prefix + k: _encoded(x, f"{place}/{prefix}{k}", kept) for k, x in values.items()}

    own = attributes(thing)
    if name is not None and ":" in name:
        # An adapter's source is in its name, and what it made of that is made again.
        own = {k: x for k, x in own.items() if k != "source" and not k.startswith("_")}
    if name is None and role == "env":
        own["max_steps"] = getattr(thing, "max_steps", None)
    settings, unkept = encode(own, ""), encode(_unkept(thing), "", f"{role}/arguments")
    record: dict[str, Any] = {"name": name, "class": type(thing).__name__, "settings": settings}
    if layers:
        record["wrappers"] = [_describe_wrapper(*pair) for pair in layers.items()]
    for label, layer in layers.items():
        settings |= encode(wrapper_arguments(layer), f"{label}.")
        unkept |= encode(_unkept(layer), f"{label}.", f"{role}/arguments")
    return record | ({"arguments": unkept} if unkept else {})


def _unkept(thing: Node) -> dict[str, Any]:
    if is_ours(type(thing)):
        return {}
    own, usual = attributes(thing), defaults_of(type(thing))
    return {
        name: os.path.abspath(x) if looks_like_a_path(x) and os.path.exists(x) else x
        for name, x in arguments(thing).items()
        if not (isinstance(thing, Wrapper) and isinstance(x, Env))
        if not is_same(x, own.get(name, usual.get(name, ...)))
    }


def defaults_of(kind: Any) -> dict[str, Any]:
    """The default arguments of a class's constructor."""
    found = inspect.signature(kind.__init__).parameters.values()
    return {p.name: p.default for p in found if p.default is not p.empty}


def _encoded(value: Any, path: str, tensors: Tensors | None) -> Any:
    if isinstance(value, list | tuple):
        return [_encoded(item, f"{path}/{i}", tensors) for i, item in enumerate(value)]
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        if value.ndim == 0:
            return _encoded(value.item(), path, tensors)
        if tensors is not None and value.dtype.kind not in "OSU":
            tensors[path] = np.asarray(value)
            return {"tensor": path, "crc32": checksum(tensors[path])}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, PurePath):
        return _stand_in(value) | {"path": str(value)}
    if type(value) is dict and all(isinstance(key, str | int) for key in value):
        items = [[key, _encoded(value[key], f"{path}/{i}", tensors)] for i, key in enumerate(value)]
        return _stand_in(value) | {"items": items}
    return _stand_in(value)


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
    described.pop("arguments", None)
    thing = thing.unwrapped if isinstance(thing, Wrapper) else thing
    if isinstance(thing, Settings) and is_ours(type(thing)):
        for field in fields(type(thing)):
            value = getattr(thing, field.name)
            is_default = type(value) is type(field.default) and value == field.default
            if is_default and "if_not_stored" not in field.metadata:
                del described["settings"][field.name]
    for name, value in _if_not_stored(thing).items():
        if described["settings"].get(name) == value:
            del described["settings"][name]
    return described


def _if_not_stored(thing: Node) -> dict[str, Any]:
    """What an adapter was stored with, for those of its options that a release did not have."""
    earlier = getattr(thing, "if_not_stored", {}) if isinstance(thing, Adapter) else {}
    return {name: x for name, x in earlier.items() if name in attributes(thing)}


@as_stored()
def rebuild(stored: dict[str, Any], role: str, tensors: Tensors, given: Any) -> Any:
    """The stored agent or environment, or the one `given` in its place.

    An environment that is given without wrappers gets the stored ones.
    """
    if isinstance(given, Wrapper):
        return detached(given)
    thing = _rebuild_bare(stored, role, tensors, given)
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
        own = {
            key.removeprefix(prefix): _decoded(value, tensors, name, advice)
            for key, value in (stored["settings"] | stored.get("arguments", {})).items()
            if key.startswith(prefix)
        }
        thing = kind(thing, **own)
    return thing


def _rebuild_bare(stored: dict[str, Any], role: str, tensors: Tensors, given: Any) -> Any:
    if isinstance(given, Settings):
        fixed = fixed_by_storage(type(given), stored["settings"])
        if any(getattr(given, name) != value for name, value in fixed.items()):
            given = given.replace(**fixed)
    if given is not None:
        return detached(given)
    make, advice = maker(stored, role), _how_to_pass(stored, role)
    if role == "agent":
        advice += " That module must register a class that has it as the setting's default."
    taken = {key: _decoded(x, tensors, role, advice) for key, x in _taken_by(make, stored).items()}
    kind = getattr(make, "func", make)
    if ":" in (stored["name"] or "") and hasattr(kind, "stored_arguments"):
        taken = kind.stored_arguments(stored["name"].partition(":")[2], taken)
    made = make(**taken)
    return (
        made if isinstance(kind, type) else with_stored_arguments(made.unwrapped, stored, tensors)
    )


def with_stored_arguments(env: Env, stored: dict[str, Any], tensors: Tensors) -> Env:
    """A user's environment, made again with those of its arguments that a run has stored."""
    given, own = arguments(env), attributes(env)
    changes = {
        name: x
        for name, x in stored_arguments(type(env), stored, tensors).items()
        if name in given and not is_same(x, given[name])
        # What is stored under an argument's name may be what the constructor made of it.
        if name in stored.get("arguments", ()) or not is_same(x, own.get(name))
    }
    return env.replace(**changes) if changes else env


def _taken_by(make: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored values that a class or function takes as its arguments."""
    if has_only_spaces(stored):
        return {}
    kind, settings = getattr(make, "func", make), stored["settings"]
    if isinstance(kind, type):
        settings = settings | stored.get("arguments", {})
    settings = {key: x for key, x in settings.items() if not _is_of_wrapper(key, stored)}
    if isinstance(kind, type) and issubclass(kind, Settings):
        settings |= fixed_by_storage(kind, settings)
        for field in fields(kind):  # code is never stored, but the class may have it as a default
            if _has_a_name(field.default) and settings.get(field.name) == _stand_in(field.default):
                del settings[field.name]
    if isinstance(kind, type) and issubclass(kind, Adapter):
        return {k: x for k, x in settings.items() if k != "source" and not k.startswith("_")}
    if isinstance(kind, type) and is_ours(kind):
        return settings
    # A user's class may keep more attributes than it has arguments.
    taken = parameters(kind) if isinstance(kind, type) else inspect.signature(make).parameters
    return {key: x for key, x in settings.items() if key in taken}


def _is_of_wrapper(name: str, stored: dict[str, Any]) -> bool:
    return any(name.startswith(f"{x['label']}.") for x in stored.get("wrappers", ()))


def stored_arguments(make: Any, stored: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """The arguments for a class or function that the user has named, apart from any code."""
    found = {}
    for name, value in _taken_by(make, stored).items():
        with contextlib.suppress(InputError, KeyError):
            found[name] = _decoded(value, tensors, name, "")
    return found


def _decoded(value: Any, tensors: Tensors, holder: str, advice: str) -> Any:
    match value:
        case list():
            return tuple(_decoded(item, tensors, holder, advice) for item in value)
        case {"tensor": path}:
            return tensors[path]
        case {"float": text}:
            return float(text)
        case {"path": text}:
            return Path(text)
        case {"items": items}:
            return {key: _decoded(item, tensors, holder, advice) for key, item in items}
        case {"object": held}:
            raise InputError(
                f"This run's {holder} holds your own {held}, so it must be passed. {advice}"
            )
    return value


def has_only_spaces(stored: dict[str, Any]) -> bool:
    """Whether a stored environment is that of a `Trainer`, or of an offline run that had none."""
    return stored["name"] is None and stored["class"] == External.__name__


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
    if role == "agent":
        flag = "--import MODULE"
    else:
        flag = f"--env module:{kind}. To resume: train AGENT module:{kind} --resume FOLDER"
    return f"In Python: openclaw_jax.load(folder, {role}={kind}(...)). In a command: {flag}."


def differences(stored: dict[str, Any], thing: Node, role: str) -> list[str]:
    """In words, how an agent or environment departs from a stored one."""
    return list(departures(stored, thing, role).values())


def departures(stored: dict[str, Any], thing: Node, role: str) -> dict[str, str]:
    """`differences`, by the name of each setting. `stored` may be an outline.

    A setting that was not stored counts unless it has its default, since a later release may have
    added it. Notes on where data came from do not count.
    """

    def flat(side: dict[str, Any]) -> dict[str, Any]:
        wrappers = [wrapper["class"] for wrapper in side.get("wrappers", ())]
        return {"class": side["class"], "the list of wrappers": wrappers, **side["settings"]}

    described, bare = describe(thing, role, {}), getattr(thing, "unwrapped", thing)
    old, new, chosen = _if_not_stored(bare) | flat(stored), flat(described), _chosen(bare)

    def counts(name: str) -> bool:
        if name in old and name in new:
            return not agrees(old[name], new[name])
        if _is_of_wrapper(name, stored) and _is_of_wrapper(name, described):
            return True
        if name in new:  # an adapter may keep an argument under its library's name for it
            return name in chosen or (isinstance(bare, Adapter) and new[name] in chosen.values())
        is_option = not name.startswith("_") and not _is_of_wrapper(name, stored)
        return isinstance(bare, Adapter) and is_option and name not in parameters(type(bare))

    def words(name: str) -> str:
        if holds_data([old.get(name), new.get(name)]):
            return f"{name} holds other data"
        was, now = (repr(side[name]) if name in side else "the default" for side in (old, new))
        return f"{name} was {was}, now {now}"

    notes = notes_of(bare)
    return {name: words(name) for name in old | new if name not in notes and counts(name)}


def _chosen(thing: Node) -> dict[str, Any]:
    """The arguments that are not their defaults, and that a stored run does not decide."""
    usual = defaults_of(type(thing))
    fixed = fixed_by_storage(type(thing), {}) if isinstance(thing, Settings) else {}
    return {
        name: _encoded(x, "", None)
        for name, x in arguments(thing).items()
        if name not in fixed and not is_same(x, usual.get(name, ...))
    }


def agrees(stored: Any, described: Any) -> bool:
    """Whether a stored value is a described one. An earlier release may have stored less of it."""
    if isinstance(stored, dict) and isinstance(described, dict):
        if stored.keys() & described.keys() >= {"crc32"} and "path" not in stored:
            return stored["crc32"] == described["crc32"]
        return all(agrees(x, described.get(name)) for name, x in stored.items())
    if isinstance(stored, list) and isinstance(described, list):
        return len(stored) == len(described) and all(map(agrees, stored, described))
    if looks_like_a_path(stored) and isinstance(described, str):
        return os.path.abspath(stored) == os.path.abspath(described)
    return bool(stored == described)


def holds_data(described: Any) -> bool:
    """Whether a described value holds an array, an object or the text of a file."""
    if isinstance(described, list):
        return any(map(holds_data, described))
    return "crc32" in described if isinstance(described, dict) else "\n" in str(described)


def notes_of(thing: Node) -> set[str]:
    """The settings that only hold sentences on where an environment's data came from."""
    notes = getattr(thing, "data_notes", ())
    texts = {k: x for k, x in attributes(thing).items() if isinstance(x, tuple) and x}
    return {k for k, x in texts.items() if all(isinstance(y, str) and y in notes for y in x)}


def joined_settings(record: dict[str, Any]) -> dict[str, Any]:
    """The described agent's settings, and the environment's as `env.NAME`."""
    theirs = {f"env.{name}": value for name, value in record["env"]["settings"].items()}
    return record["agent"]["settings"] | theirs


def settings_of(run: Any) -> dict[str, Any]:
    """`joined_settings` of a run."""
    return joined_settings({k: describe(getattr(run, k), k, {}) for k in ("agent", "env")})
