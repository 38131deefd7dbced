"""An agent and its task as a settings file, with a task file beside it for any data."""

import contextlib
import json
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from openclaw_jax.agents.base import Agent
from openclaw_jax.core import registry
from openclaw_jax.core.construction import arguments, is_same
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.settings import values
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Adapter, Env
from openclaw_jax.experiments import settings_file
from openclaw_jax.experiments.settings_file import ARRAY, IMPORT, JSON, OBJECT, tag_of, typable
from openclaw_jax.experiments.task import Task, anchored
from openclaw_jax.io.documents import parse_json
from openclaw_jax.storage import manifest, tensor_file

FORMAT_VERSION, TASK = 1, "task.safetensors"
_NOT_PLAIN = object()


def files_for(agent: Agent, task: Task, spec: Spec, steps: int) -> tuple[bytes, bytes | None]:
    """The content of a settings file, and of the file `TASK` if the task needs one."""
    usual = manifest.defaults_of(type(agent))
    own = {
        k: x
        for k, x in values(agent).items()
        if k in typable(type(agent)) or not is_same(x, usual[k])
    }
    # A function or a network that is its class's default needs no line, and could have none.
    own = {k: x for k, x in own.items() if not (callable(x) and x is usual[k])}
    # A preset may hold a setting that these spaces have no use for, but a file may not.
    idle = [name for name, why in agent.unused_settings(spec).items() if why.cause is None]
    own = {k: x for k, x in own.items() if k not in idle}
    top: dict[str, Any] = {"preset": "none", "steps": steps}
    env, data = _env_files(task)
    top |= {} if data is None else {"task": TASK}
    wrappers = [
        {k: _written(x, settings_file.wrapper_argument, inline=True) for k, x in _named(x).items()}
        for x in anchored(list(task.wrappers))
    ]
    tables = {"agent": _table(own, type(agent), inline=True), "env": env, "wrappers": wrappers}
    return tomli_w.dumps(top | {k: x for k, x in tables.items() if x}).encode(), data


def _env_files(task: Task) -> tuple[dict[str, Any], bytes | None]:
    """The table `[env]`, and a task file if that table cannot hold all."""
    env = task.made
    if env is None:
        return _table(anchored(dict(task.settings)), registry.env_class(task.name)), None
    name, table = registry.name_of(env), {}
    make = type(env) if name is None else registry.env_class(name)
    if isinstance(getattr(make, "func", make), type):  # a function's arguments are not recorded
        table = _table(anchored(_arguments(env, getattr(make, "keywords", {}))), make)
        if not any(tag_of(x) == ARRAY for x in table.values()):
            return table, None
    tensors: manifest.Tensors = {}
    record = {"kind": "task", "env": manifest.describe(env, "env", tensors, all_arrays=True)}
    data = tensor_file.to_bytes(json.dumps(record), tensors, FORMAT_VERSION)
    return {k: x for k, x in table.items() if tag_of(x) not in (ARRAY, JSON)}, data


def _arguments(env: Env, registered: dict[str, Any]) -> dict[str, Any]:
    """What `make_env` needs beside the environment's name."""
    given, usual = arguments(env), manifest.defaults_of(type(env))
    if isinstance(env, Adapter) and isinstance(env.source, str | type):
        given.pop("source", None)
    both = usual, usual | registered
    return {k: x for k, x in given.items() if not all(is_same(x, y.get(k, ...)) for y in both)}


def _named(table: Mapping[str, Any]) -> dict[str, Any]:
    kind = table["name"]
    return {**table, "name": _import_path(kind) or kind} if isinstance(kind, type) else dict(table)


def _table(settings: Mapping[str, Any], kind: Any, *, inline: bool = False) -> dict[str, Any]:
    hints = {name: hint for name, (_, hint) in typable(kind).items()}

    def reader(name: str) -> Callable[[Any], Any]:
        if name in hints or not settings_file.declares_settings(kind):
            return lambda value: settings_file.from_file(value, hints.get(name, str))
        return lambda value: _NOT_PLAIN

    return {name: _written(x, reader(name), inline=inline) for name, x in settings.items()}


def _written(value: Any, read: Callable[[Any], Any], *, inline: bool) -> Any:
    """A value as TOML holds it: plain if `read` then gives it back, and otherwise with a tag.

    Arrays are only marked, unless they are to be `inline`.
    """
    leaves = jax.tree.leaves(value)
    if any(isinstance(x, np.ndarray | jax.Array) and x.ndim for x in leaves):
        if not inline and all(_plain(x) is not _NOT_PLAIN or hasattr(x, "dtype") for x in leaves):
            return {ARRAY: []}
        if hasattr(value, "dtype"):
            return {ARRAY: value.tolist(), "dtype": str(value.dtype)}
    elif (plain := _plain(value)) is not _NOT_PLAIN:
        text = "none" if plain is None else plain
        has_none = None in jax.tree.leaves(text, is_leaf=lambda x: x is None)
        is_exact = not has_none and not tag_of(text) and _plain(read(text)) == plain
        return text if is_exact else {JSON: json.dumps(plain)}
    if path := _import_path(value):
        return {IMPORT: path}
    return {OBJECT: getattr(value, "__name__", type(value).__name__)}


def _plain(value: Any) -> Any:
    """A value in the types of JSON, or `_NOT_PLAIN`."""
    if isinstance(value, list | tuple):
        items = list(map(_plain, value))
        return _NOT_PLAIN if _NOT_PLAIN in items else items
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        items = _plain(list(value.values()))
        return items if items is _NOT_PLAIN else dict(zip(value, items, strict=True))
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    if isinstance(value, Path):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else _NOT_PLAIN


def _import_path(code: Any) -> str | None:
    """`module:name`, if a command finds this very function or class there."""
    path = registry.path_of(code) if callable(code) else ""
    with contextlib.suppress(ValueError, ImportError, AttributeError):
        is_top_level = "." not in path.partition(":")[2] and not path.startswith("__main__:")
        if is_top_level and pkgutil.resolve_name(path) is code:
            return path
    return None


def untagged(table: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from a file, with the values that their tags stand for."""
    return {name: _untagged(name, value) for name, value in table.items()}


def _untagged(name: str, value: Any) -> Any:
    tag = tag_of(value)
    try:
        if tag == JSON:
            return parse_json(value[tag], f"The value of {name}", "Write it as plain TOML.")
        if tag == ARRAY:
            return np.array(value[tag], value.get("dtype"))
        if tag == IMPORT:
            return registry.imported(value[tag])
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The value of {name} cannot be read: {error}.") from None
    if tag == OBJECT:
        raise InputError(
            f"{name} was {value[tag]}, which a settings file cannot hold. Train in Python, with "
            f'tuning.agent and tuning.env, or write {name} = {{ {IMPORT} = "module:name" }}.'
        )
    return value


def read_task(path: Path, name: str, settings: Mapping[str, Any]) -> Task:
    """The task in a task file, without wrappers. `settings` give any code that it needs."""
    if not path.is_file():
        raise InputError(
            f"The settings name the task file {path}, which is missing. It holds the task's data, "
            "so copy it along with them."
        )
    record, tensors = tensor_file.read(path, FORMAT_VERSION)
    if not isinstance(record, dict) or record.get("kind") != "task":
        raise InputError(f"{path} is no task file. Name one that tuning wrote, such as {TASK}.")
    make, stored = registry.env_class(name), record["env"]
    kind = getattr(make, "func", make)
    if stored["name"] != name and getattr(kind, "__name__", None) != stored["class"]:
        raise InputError(
            f"{path} holds a task of {stored['name'] or stored['class']}, not of {name}. To use "
            "only the agent's settings, remove task and [env] from the settings file."
        )
    given = manifest.stored_arguments(make, stored, tensors)
    code = {key: x for key, x in settings.items() if callable(x)}
    made = registry.make_env(name, **given | code)
    if not isinstance(kind, type):
        made = manifest.with_stored_arguments(made.unwrapped, stored, tensors)
        if changed := manifest.differences(stored, made, "env"):
            raise InputError(
                f"{name} cannot be made as it is in {path}: {'; '.join(changed)}. Remove task from "
                "the settings file, and give the function's arguments under [env]."
            )
    return Task(name, made=made)
