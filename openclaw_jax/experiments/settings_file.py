"""Settings as text: TOML files, and the words that stand for values."""

import dataclasses
import re
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from openclaw_jax.core.errors import InputError, unknown

MONITOR_KEYS = ("evaluate_every", "episodes", "patience", "min_gain", "target")
RUN_KEYS = ("steps", "seed", "seeds", "preset", "shards", "log", "wrappers", *MONITOR_KEYS)
_WORDS = dict.fromkeys(("none", "null")) | dict.fromkeys(("true", "yes", "on"), True)
_WORDS |= dict.fromkeys(("false", "no"), False)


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
    hints = typing.get_type_hints(kind)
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
    if hint == tuple[str, ...]:
        return tuple(re.findall(r"[^\s,]+", text))
    if {str, Path} & {hint, *typing.get_args(hint)}:
        return text
    if typing.get_origin(hint) is tuple:
        if typing.get_origin(typing.get_args(hint)[0]) is tuple:  # ranges, such as 1-3 4-6
            ranges = re.findall(r"[^\s,]+", text)
            return tuple(tuple(from_text(end, int) for end in item.split("-")) for item in ranges)
        return tuple(from_text(item, int) for item in re.findall(r"[^\s,x()\[\]]+", text))
    if hint is bool and text.lower() in ("0", "1", "off"):
        return text == "1"
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def hint_of(name: str, agent: Any, env: Any, where: str) -> Any:
    """The type of an agent's setting, or of `env.NAME`."""
    known = {key: hint for key, (_, hint) in typable(agent).items()}
    known |= {f"env.{key}": hint for key, (_, hint) in typable(env).items()}
    is_of_wrapper = name.count(".") == 2  # as in env.FrameStack.frames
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
    texts = ("preset", "log")
    run = {
        k: from_text(v, int) if isinstance(v, str) and k not in texts else v for k, v in run.items()
    }
    if "wrappers" in run:
        run["wrappers"] = _wrapper_tables(run["wrappers"], where)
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
        for key in table:
            if key not in known and declares_settings(kind):
                raise unknown(f"setting in {where}:", key, [*known, *also])
        return {
            k: from_text(v, known.get(k, str)) if isinstance(v, str) else v
            for k, v in table.items()
        }

    def several(table: dict[str, Any]) -> dict[str, Any]:
        if isinstance(table.get("env"), dict):  # TOML reads env.gravity as a table
            table |= _dotted("env", table.pop("env"))
        hints = {name: hint_of(name, agent, env, where) for name in table}
        return {
            name: [from_text(v, hints[name]) if isinstance(v, str) else v for v in values]
            if isinstance(values, list)
            else values
            for name, values in table.items()
        }

    settings = read(content, agent, (*RUN_KEYS, *tables))
    settings |= read(tables["agent"] | tables[agent_name], agent, ())
    if not declares_settings(env):  # the names of a constructor's arguments keep their case
        tables["env"] = next((x for name, x in table.items() if name.lower() == "env"), {})
    searched = several(tables["grid"]), several(tables["space"])
    return Overrides(run, settings, read(tables["env"], env, ()), *searched)


def _dotted(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {name: value}
    return {k: x for key, item in value.items() for k, x in _dotted(f"{name}.{key}", item).items()}


def _wrapper_tables(listed: Any, where: str) -> list[Any]:
    """One table for each wrapper. A single table, or a bare name, is accepted too."""
    listed = listed if isinstance(listed, list) else [listed]
    tables = [normalized(x, where) if isinstance(x, dict) else {"name": x} for x in listed]

    def typed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(typed, value))
        return from_text(value, Any) if isinstance(value, str) else value

    return [{name: typed(value) for name, value in table.items()} for table in tables]


def normalized(table: dict[str, Any], where: str) -> dict[str, Any]:
    """The table with all keys in lower case, and underscores for hyphens."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in result:
            raise InputError(f"{where} sets {name} twice, spelt in two ways. Keep one.")
        result[name] = normalized(value, where) if isinstance(value, dict) else value
    return result


def to_toml(tables: Mapping[str, Mapping[str, Any]]) -> str:
    """The text that `from_table` reads. The table named "" goes on top."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        return value if isinstance(value, int | float) else str("none" if value is None else value)

    content = {title: {k: plain(x) for k, x in table.items()} for title, table in tables.items()}
    return tomli_w.dumps(content.pop("", {}) | {k: table for k, table in content.items() if table})
