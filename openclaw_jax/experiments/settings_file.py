"""Settings as text: TOML files, and the words that stand for values."""

import contextlib
import dataclasses
import os
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.paths import looks_like_a_path
from openclaw_jax.core.whole_numbers import read_whole_number
from openclaw_jax.io.documents import parse_json

MONITOR_KEYS = ("evaluate_every", "episodes", "patience", "min_gain", "target")
RUN_KEYS = ("steps", "seed", "seeds", "preset", "shards", "log", "task", "wrappers", *MONITOR_KEYS)
# A table with just one of these keys stands for a value that TOML has no form for.
JSON, ARRAY, IMPORT, OBJECT = TAGS = "python_json", "python_array", "python_import", "python_object"
_WORDS = dict.fromkeys(("none", "null")) | dict.fromkeys(("true", "yes", "on"), True)
_WORDS |= dict.fromkeys(("false", "no"), False)
BUDGET = "steps"  # which a search for a target may vary beside the settings


class Overrides(NamedTuple):
    """Settings, sorted by what they apply to. `grid` and `space` hold several values for each."""

    run: dict[str, Any]
    agent: dict[str, Any]
    env: dict[str, Any]
    grid: dict[str, Any]
    space: dict[str, Any]

    @classmethod
    def nothing(cls) -> "Overrides":
        """No setting at all."""
        return cls({}, {}, {}, {}, {})

    def overridden(self, other: "Overrides") -> "Overrides":
        """Both merged. Where both have a value, that of `other` is kept."""
        return Overrides(*(mine | theirs for mine, theirs in zip(self, other, strict=True)))

    def files_in(self, folders: Sequence[Path], env: Any) -> dict[str, str]:
        """The files and folders that these settings name, each in the first folder that has it."""
        # Elsewhere, a bare word such as "random" is no path, even if a folder has that name.
        optional = {name for name, (field, _) in typable(env).items() if field.default is None}
        paths = {name for name, (_, hint) in typable(env).items() if Path in typing.get_args(hint)}
        named = [("task", self.run.get("task")), *self.env.items()]
        named += [x for table in self.run.get("wrappers", ()) for x in table.items()]
        for name, values in (self.grid | self.space).items():
            named += [(name.removeprefix("env."), x) for x in _listed(values)]
        found: dict[str, str] = {}
        for name, text in ((name, x) for name, value in named for x in _listed(value)):
            is_path = looks_like_a_path(text) or name == "task" or name in paths & optional
            exists = os.path.exists if is_path else os.path.isfile
            if isinstance(text, str) and (is_path or name in paths):
                places = (os.path.join(folder, text) for folder in folders)
                if place := next(filter(exists, places), None):
                    found[text] = place
        return {text: os.path.normpath(place) for text, place in found.items()}

    def with_files(self, files: Mapping[str, str]) -> "Overrides":
        """These settings with the places that `files_in` found.

        A grid keeps its words, which name its folders, and finds the places under `files`.
        """
        run = self.run | {
            k: located(self.run[k], files) for k in ("task", "wrappers") if k in self.run
        }
        run |= {"files": dict(files)} if self.grid and files else {}
        return self._replace(
            run=run, env=located(self.env, files), space=located(self.space, files)
        )


def located(value: Any, files: Mapping[str, str]) -> Any:
    """A value in which each text that is among `files` has given way to its place."""
    if isinstance(value, dict):
        return {name: located(item, files) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(located(item, files) for item in value)
    return files.get(value, value) if isinstance(value, str) else value


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def tag_of(value: Any) -> str | None:
    """Which of `TAGS` a value of a settings file is written with, if any."""
    is_tagged = isinstance(value, dict) and value and next(iter(value)) in TAGS
    return next(iter(value)) if is_tagged else None


def setting_name(typed: str, env: Any) -> str:
    """A name in a grid or a space. The names of a constructor's arguments keep their case."""
    name = typed.replace("-", "_")
    is_argument = name.count(".") > 1 or not declares_settings(env)
    return f"env.{name[4:]}" if name[:4].lower() == "env." and is_argument else name.lower()


def declares_settings(kind: Any) -> bool:
    """Whether a class lists its settings. If not, any name is passed on to it."""
    return dataclasses.is_dataclass(kind)


def typable(kind: Any) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """The settings of a class that text can express, each with its field and its type."""

    def simple(hint: Any) -> bool:
        if _has_choices(hint) or str in (parts := typing.get_args(hint)):
            return True
        plain = (int, float, bool, str, Path, type(None), ...)
        return all(map(simple, parts)) if parts else hint in plain

    if not declares_settings(kind):
        return {}
    # Text can switch on a setting that in Python also takes a function.
    hints = {
        name: bool if hint == bool | Callable[..., Any] else hint
        for name, hint in typing.get_type_hints(kind).items()
    }
    return {f.name: (f, hints[f.name]) for f in dataclasses.fields(kind) if simple(hints[f.name])}


def _has_choices(hint: Any) -> bool:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    hints = typing.get_args(hint) if is_union else (hint,)
    return any(typing.get_origin(each) is typing.Literal for each in hints)


def from_text(text: str, hint: Any) -> Any:
    """What a word stands for in a setting of type `hint`. The setting's class checks it."""
    if _has_choices(hint):
        word = text.lower().replace("-", "_")
        return None if word == "none" and type(None) in typing.get_args(hint) else word
    if hint == tuple[int, ...] | None:
        return None if text.lower() == "none" else from_text(text, tuple[int, ...])
    if hint == tuple[str, ...]:
        return tuple(re.findall(r"[^\s,]+", text))
    if {str, Path} & {hint, *typing.get_args(hint)}:
        return None if text.lower() == "none" and type(None) in typing.get_args(hint) else text
    if hint is Any and text[:1] in ("{", "["):
        with contextlib.suppress(InputError):
            return parse_json(text, "A setting", "")
    if typing.get_origin(hint) is tuple:
        if typing.get_origin(typing.get_args(hint)[0]) is tuple:  # ranges, such as 1-3 4-6
            ranges = re.findall(r"[^\s,]+", text)
            return tuple(tuple(from_text(end, int) for end in item.split("-")) for item in ranges)
        return tuple(from_text(item, int) for item in re.findall(r"[^\s,x()\[\]]+", text))
    if hint is bool and text.lower() in ("0", "1", "off"):
        return text == "1"
    for convert in (read_whole_number if hint in (int, int | None) else int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def hint_of(name: str, agent: Any, env: Any, where: str) -> Any:
    """The type of an agent's setting, or of `env.NAME`."""
    known = {key: hint for key, (_, hint) in typable(agent).items()}
    known |= {f"env.{key}": hint for key, (_, hint) in typable(env).items()}
    known.setdefault(BUDGET, int)
    is_of_wrapper = name.count(".") > 1  # as in env.FrameStack.frames
    takes_any = name.startswith("env.") and (is_of_wrapper or not declares_settings(env))
    if name not in known and not takes_any:
        raise unknown(f"setting in {where}:", name, known)
    return known.get(name, Any)


def from_table(
    table: dict[str, Any], where: str, agent_name: str, agent: Any, env: Any
) -> Overrides:
    """Read the content of a settings file. `where` names the file in messages.

    Its top level holds run options and the agent's settings. It may also have the tables `agent`,
    `env`, `grid` and `space`, and one named after the agent.
    """
    content = normalized(table, where)
    run = {key: content.pop(key) for key in RUN_KEYS if key in content}
    texts = ("preset", "log", "task")
    run = {
        k: from_text(v, int) if isinstance(v, str) and k not in texts else v for k, v in run.items()
    }
    if not isinstance(run.get("task", ""), str):
        raise InputError(f'In {where}, task must name a file. Try task = "task.safetensors".')
    if "wrappers" in run:
        run["wrappers"] = _wrapper_tables(run["wrappers"])
    tables = {name: content.pop(name, {}) for name in ("agent", "env", "grid", "space")}
    is_setting = agent_name in typable(agent) and not isinstance(content.get(agent_name), dict)
    tables[agent_name] = {} if is_setting else content.pop(agent_name, {})
    for name, inner in tables.items():
        if not isinstance(inner, dict):
            raise InputError(
                f"In {where}, {name} must be a table of settings, headed [{name}]. "
                "Its name goes on the command line."
            )

    def read(table: dict[str, Any], kind: Any, also: Sequence[str]) -> dict[str, Any]:
        known = {name: hint for name, (_, hint) in typable(kind).items()}
        for key, value in table.items():
            if key not in known and declares_settings(kind) and not tag_of(value):
                raise unknown(f"setting in {where}:", key, [*known, *also])
        return {k: from_file(v, known.get(k, str)) for k, v in table.items()}

    def several(table: dict[str, Any]) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, values in table.items():  # TOML reads env.gravity as a table
            for typed, x in (
                _dotted(key, values) if key.lower() == "env" else {key: values}
            ).items():
                if (name := setting_name(typed, env)) in flat:
                    raise _twice(where, name)
                flat[name] = normalized(x, where) if isinstance(x, dict) else x
        hints = {name: hint_of(name, agent, env, where) for name in flat}
        return {
            name: [from_file(v, hints[name]) for v in values]
            if isinstance(values, list)
            else values
            for name, values in flat.items()
        }

    settings = read(content, agent, (*RUN_KEYS, *tables))
    for name in ("agent", agent_name):
        settings |= read(normalized(tables[name], where), agent, ())
    if declares_settings(env):
        own = normalized(tables["env"], where)
    else:  # the names of a constructor's arguments keep their case
        own = {name.replace("-", "_"): x for name, x in tables["env"].items()}
    searched = several(tables["grid"]), several(tables["space"])
    return Overrides(run, settings, read(own, env, ()), *searched)


def from_file(value: Any, hint: Any) -> Any:
    """What a value in a file stands for in a setting of type `hint`."""
    return from_text(value, hint) if isinstance(value, str) else value


def _dotted(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or {"low", "high"} <= {key.lower() for key in value}:
        return {name: value}
    return {k: x for key, item in value.items() for k, x in _dotted(f"{name}.{key}", item).items()}


def _wrapper_tables(listed: Any) -> list[Any]:
    """One table for each wrapper. A single table, or a bare name, is accepted too."""
    tables = [x if isinstance(x, dict) else {"name": x} for x in _listed(listed)]

    def key(name: str) -> str:
        return "name" if name.lower() == "name" else name.replace("-", "_")

    return [{key(name): wrapper_argument(x) for name, x in table.items()} for table in tables]


def wrapper_argument(value: Any) -> Any:
    """What a value in a wrapper's table stands for."""
    return list(map(wrapper_argument, value)) if isinstance(value, list) else from_file(value, Any)


def normalized(table: dict[str, Any], where: str) -> dict[str, Any]:
    """The table with its own keys in lower case, and underscores for hyphens."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) in result:
            raise _twice(where, name)
        result[name] = value
    return result


def _twice(where: str, name: str) -> InputError:
    return InputError(f"{where} sets {name} twice, spelt in two ways. Keep one.")
