"""An agent's and an environment's settings, from flags and from a TOML file."""

import dataclasses
import re
import tomllib
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.files import read_text

_RUN_KEYS = ("steps", "seed", "seeds", "preset")
_WORDS = {
    "none": None,
    "null": None,
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
}


class Given(NamedTuple):
    """Settings by where they apply."""

    run: dict[str, Any]
    agent: dict[str, Any]
    env: dict[str, Any]


def typable(kind: Any) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """The settings of a class that text can express, each with its field and its type."""

    def simple(hint: Any) -> bool:
        if typing.get_origin(hint) is typing.Literal:
            return True
        if str in (parts := typing.get_args(hint)):
            return True
        return (
            all(map(simple, parts))
            if parts
            else hint in (int, float, bool, str, Path, type(None), ...)
        )

    hints = typing.get_type_hints(kind)
    return {f.name: (f, hints[f.name]) for f in dataclasses.fields(kind) if simple(hints[f.name])}


def flag(name: str, prefix: str = "") -> str:
    """The flag of a setting."""
    return f"--{prefix}{name.replace('_', '-')}"


def from_flags(words: Sequence[str], agent: Any, env: Any, other_flags: Sequence[str]) -> Given:
    """Read `--name value ...` for the agent and `--env.name value ...` for the environment.

    Values are only converted here. The classes check them, so that a mistake gets the same
    message from a flag, a file and Python.
    """
    given = Given({}, {}, {})
    known = {flag(name): (given.agent, name, hint) for name, (_, hint) in typable(agent).items()}
    known |= {
        flag(name, "env."): (given.env, name, hint) for name, (_, hint) in typable(env).items()
    }
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        else:
            groups[-1].append(word)
    for typed, *values in groups:
        name = typed.replace("_", "-").lower()
        positive = re.sub(r"^--(env\.)?no-", r"--\1", name)
        if name not in known and known.get(positive, [None])[-1] is bool and not values:
            name, values = positive, ["false"]
        if name not in known:
            raise unknown("option", typed, [*other_flags, *known])
        target, setting, hint = known[name]
        target[setting] = _from_words(name, values, hint)
    return given


def _from_words(name: str, words: list[str], hint: Any) -> Any:
    if typing.get_origin(hint) is tuple:
        if typing.get_origin(typing.get_args(hint)[0]) is tuple:  # ranges, such as 1-3 4-6
            ranges = re.findall(r"[^\s,]+", " ".join(words))
            return tuple(tuple(_from_text(end, int) for end in item.split("-")) for item in ranges)
        return tuple(
            _from_text(item, int) for item in re.findall(r"[^\s,()\[\]]+", " ".join(words))
        )
    if hint is bool and not words:
        return True
    if len(words) != 1:
        raise InputError(f"{name} takes one value, got {' '.join(words) or 'none'}.")
    return _from_text(words[0], hint)


def _from_text(text: str, hint: Any) -> Any:
    if typing.get_origin(hint) is typing.Literal:
        return text.lower().replace("-", "_")
    if {str, Path} & {hint, *typing.get_args(hint)}:
        return text
    if hint is bool and text.lower() in ("0", "1", "off"):
        return text == "1"
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def from_file(path: Path, agent_name: str, agent: Any, env: Any) -> Given:
    """Read a TOML file: run options and agent settings at the top, `[agent]` and `[env]` below."""
    try:
        content = _normalized(tomllib.loads(read_text(path, limit_mb=1)), path)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write lines like `gamma = 0.9`."
        ) from None
    run = {key: content.pop(key) for key in _RUN_KEYS if key in content}
    run = {
        k: _from_text(v, int) if isinstance(v, str) and k != "preset" else v for k, v in run.items()
    }
    tables = {name: content.pop(name, {}) for name in ("agent", agent_name, "env")}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(
                f"In {path}, {name} must be a table of settings, headed [{name}]. "
                "Its name goes on the command line."
            )

    def read(table: dict[str, Any], kind: Any, also: Sequence[str]) -> dict[str, Any]:
        known = typable(kind)
        for key in table:
            if key not in known:
                raise unknown(f"setting in {path}:", key, [*known, *also])
        return {
            k: _from_text(v, known[k][1]) if isinstance(v, str) else v for k, v in table.items()
        }

    settings = read(content, agent, (*_RUN_KEYS, *tables)) | read(
        tables["agent"] | tables[agent_name], agent, ()
    )
    return Given(run, settings, read(tables["env"], env, ()))


def _normalized(table: dict[str, Any], path: Path) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in result:
            raise InputError(f"{path} sets {name} twice, spelt in two ways. Keep one.")
        result[name] = _normalized(value, path) if isinstance(value, dict) else value
    return result


def _as_typed(value: Any, separator: str = " ") -> str:
    if isinstance(value, tuple):
        return separator.join(_as_typed(item, "-") for item in value)
    return str(value).lower()


def describe(title: str, kind: Any, values: dict[str, Any], prefix: str = "") -> str:
    """Help for the settings of a class, showing the `values` that would apply."""
    lines = [f"{title}:"]
    for name, (field, hint) in typable(kind).items():
        value = values.get(name, field.default)
        shown = _as_typed(value)
        options = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
        choices = f" One of: {', '.join(options)}." if options else ""
        lines.append(
            f"  {flag(name, prefix)} {shown}\n      {field.metadata.get('doc', '')}{choices}"
        )
    return "\n".join(lines)
